"""The rows that a block bootstrap draws."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import register_jitable

from gpudds_kernels.common.philox import UNIFORM, Key
from gpudds_kernels.common.samplers import stream_words, uniform
from gpudds_kernels.cpu.compiler import KEY, kernel, reads, writes

_PIECE = 1024


@register_jitable(forceinline=True)
def _uniform_at(key: Key, place: int) -> float:
    """Element `place` of `fill_uniform`'s stream."""
    even, odd = stream_words(key, UNIFORM, 0, place >> 1)
    return uniform(odd if place & 1 else even)


@kernel(writes("i8", 2), types.int64, types.int64, types.int64, KEY, reads("i8"))
def fill_fixed_blocks(out: Any, n: int, block: int, choices: int, key: Key, replicates: Any) -> None:
    length = out.shape[1]
    starts = np.empty(-(-length // block), np.int64)
    for r in range(len(replicates)):
        first = replicates[r] * len(starts)
        for k in range(len(starts)):
            starts[k] = np.int64(_uniform_at(key, first + k) * choices)
        for k in range(len(starts)):
            for i in range(min(block, length - k * block)):
                row = starts[k] + i
                out[r, np.uint64(k * block + i)] = row - n if row >= n else row


@kernel(writes("f8", 2), types.int64, types.int64, types.int64, types.int64, types.int64, KEY, reads("i8"))
def count_fixed_blocks(
    out: Any, low: int, n: int, length: int, block: int, choices: int, key: Key, replicates: Any
) -> None:
    """Places run round the circle from `low`. The count steps up at a block's start, and down at its end."""
    width, blocks = out.shape[1], -(-length // block)
    starts, near, steps = (
        np.empty(_PIECE, np.int64),
        np.empty(_PIECE, np.int64),
        np.zeros(width + 1, np.int32),
    )
    for r in range(len(replicates)):
        for done in range(0, blocks, _PIECE):
            count, first, found = min(_PIECE, blocks - done), replicates[r] * blocks + done, 0
            for k in range(count):
                start = np.int64(_uniform_at(key, first + k) * choices) - low
                starts[k] = start + n if start < 0 else start
            for k in range(count):
                near[np.uint64(found)] = k
                found += (starts[k] < width) | (starts[k] + block > n)
            for j in range(found):
                start = starts[np.uint64(near[j])]
                stop = start + min(block, length - (done + near[j]) * block)
                steps[np.uint64(min(start, width))] += 1
                steps[np.uint64(min(stop, width))] -= 1
                if stop > n:
                    steps[0] += 1
                    steps[np.uint64(min(stop - n, width))] -= 1
        total = 0
        for i in range(width):
            total += steps[i]
            out[r, i], steps[i] = total, 0


@kernel(writes("i8", 2), types.int64, types.float64, KEY, reads("i8"))
def fill_geometric_blocks(out: Any, n: int, mean: float, key: Key, replicates: Any) -> None:
    """Each place has a uniform for a block's start, and a later one for whether a block begins there."""
    length = out.shape[1]
    jumps = np.empty(_PIECE, np.int64)
    for r in range(len(replicates)):
        first, row = 2 * length * replicates[r], 0
        for done in range(0, length, _PIECE):
            count = min(_PIECE, length - done)
            for i in range(count):
                begins = (_uniform_at(key, first + length + done + i) * mean < 1) | (done + i == 0)
                start = np.int64(_uniform_at(key, first + done + i) * n)
                jumps[i] = start if begins else -1
            for i in range(count):
                row = max(jumps[i], (row + 1) * ((jumps[i] < 0) & (row + 1 < n)))
                out[r, np.uint64(done + i)] = row
