"""Bootstrap sums. Blocks are the outer loop and replicates the inner, so each block is read once."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import types
from numba.extending import register_jitable

from gpudds_kernels.common.draws import FIELD_BITS
from gpudds_kernels.common.philox import Key
from gpudds_kernels.cpu.blocks import multiply
from gpudds_kernels.cpu.compiler import KEY, kernel, reads, writes
from gpudds_kernels.cpu.drawn_sums import MOST_TINY_ROWS, add_block, add_tiny_block
from gpudds_kernels.cpu.simd import LANES, address, aligned_zeros, keep_alive, padded_width, zero_vector
from gpudds_kernels.cpu.walk import count_block, new_walk, new_words, walk_to
from gpudds_kernels.operations import BLOCK_ROWS

GATHER_WIDTHS = (1, 2, 4, 8)
"""Rows this narrow are added as they are drawn. Wider ones are counted, then multiplied."""

COUNTED_REPLICATES = 4 * LANES

ROWS_PER_WALK = 128 * BLOCK_ROWS
"""Enough that the splits above these rows, which each walk draws again, cost little."""

_SIGNATURE = (reads("f8", 2), types.int64, KEY, reads("i8"), reads("i8", 2), reads("i2", 2), writes("f8", 2))


@kernel(types.int64, types.int64, types.int64, KEY, reads("i8"), writes("i8", 2), writes("i2", 2))
def _list_blocks(row: int, stop: int, n: int, key: Key, replicates: Any, blocks: Any, draws: Any) -> int:
    """Write each block's start and size, and each replicate's draws in it. It returns how many there are.

    The first block is the largest. As a kernel of its own, the walk is compiled once for all widths.
    """
    walk, count = new_walk(n, len(replicates)), 0
    while row < stop:
        start, size, in_block = walk_to(walk, row, key, replicates)
        blocks[count, 0], blocks[count, 1] = start, size
        for r in range(len(replicates)):
            draws[count, r] = in_block[r]
        row, count = start + size, count + 1
    return count


@register_jitable
def _load_block(values: Any, first_row: int, start: int, size: int, block: Any) -> None:
    """Rows that other shards hold become zeros, which add nothing."""
    for i in range(size):
        row = start + i - first_row
        for j in range(values.shape[1]):
            block[i, j] = values[row, j] if 0 <= row < len(values) else 0.0


@cache
def _gathering_kernel(width: int) -> Callable[..., None]:
    def gathered_sums(
        values: Any, first_row: int, key: Key, replicates: Any, blocks: Any, draws: Any, sums: Any
    ) -> None:
        zero = zero_vector(width)
        block = aligned_zeros(BLOCK_ROWS if blocks[0, 1] > MOST_TINY_ROWS else MOST_TINY_ROWS + 1, width)
        scratch = new_words(), new_words()
        for b in range(len(blocks)):
            start, size = blocks[b, 0], blocks[b, 1]
            _load_block(values, first_row, start, size, block)
            if size <= MOST_TINY_ROWS:
                for j in range(width):
                    block[size, j] = 0.0
                add_tiny_block(zero, block, start, size, key, replicates, draws[b], scratch[0], sums)
            else:
                for i in range(size, BLOCK_ROWS):
                    for j in range(width):
                        block[i, j] = block[i - size, j]
                add_block(zero, block, start, key, replicates, draws[b], scratch, sums)
        keep_alive((block, scratch))

    gathered_sums.__qualname__ = f"gathered_sums_{width}"
    return kernel(*_SIGNATURE)(gathered_sums)


@kernel(*_SIGNATURE)
def _counted_sums(
    values: Any, first_row: int, key: Key, replicates: Any, blocks: Any, draws: Any, sums: Any
) -> None:
    block = aligned_zeros(blocks[0, 1], sums.shape[1])
    weights = aligned_zeros(COUNTED_REPLICATES, padded_width(blocks[0, 1]))
    counts = np.zeros(BLOCK_ROWS, np.int32)
    words = new_words()
    for b in range(len(blocks)):
        start, size = blocks[b, 0], blocks[b, 1]
        _load_block(values, first_row, start, size, block)
        for first in range(0, len(replicates), COUNTED_REPLICATES):
            batch = min(COUNTED_REPLICATES, len(replicates) - first)
            for r in range(batch):
                count_block(key, replicates[first + r], start, size, draws[b, first + r], words, counts)
                for i in range(size):
                    weights[r, i] = counts[i]
            nothing_ahead = (0, address(block), 0)
            multiply(weights, batch, size, block, values.shape[1], sums[first:], nothing_ahead)


def resampled_sums(
    values: np.ndarray, first_row: int, n: int, key: Key, replicates: np.ndarray
) -> np.ndarray:
    columns = values.shape[1]
    width = next((width for width in GATHER_WIDTHS if width >= columns), 0)
    add = _gathering_kernel(width) if width else _counted_sums
    # The block product writes rows in pairs.
    sums = np.zeros((len(replicates) + 1, width or padded_width(columns)))
    most = min(len(values), ROWS_PER_WALK) // BLOCK_ROWS + 2 + FIELD_BITS
    blocks, draws = np.empty((most, 2), np.int64), np.empty((most, len(replicates)), np.int16)
    row, end = first_row, first_row + len(values)
    while row < end:
        stop = min(row - row % ROWS_PER_WALK + ROWS_PER_WALK, end)
        count = _list_blocks(row, stop, n, key, replicates, blocks, draws)
        add(values, first_row, key, replicates, blocks[:count], draws, sums)
        row = stop
    return sums[:-1, :columns]
