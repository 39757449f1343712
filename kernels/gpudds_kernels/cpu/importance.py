"""Draws with unequal chances: the tree splits by weight, and a block inverts its cumulative weights."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from gpudds_kernels.common.draws import block_around, is_block, left_size, position_words
from gpudds_kernels.common.philox import Key
from gpudds_kernels.common.samplers import binomial, uniform
from gpudds_kernels.cpu.compiler import KEY, kernel, reads, writes
from gpudds_kernels.cpu.walk import units_before
from gpudds_kernels.operations import BLOCK_ROWS

_GUIDES = 4 * BLOCK_ROWS


@register_jitable
def _block_draws(row: int, cumulative: Any, key: Key, replicate: int) -> int:
    start, size = 0, len(cumulative) - 1
    draws = size
    while draws and not is_block(size):
        split = start + left_size(size)
        below, above = cumulative[split] - cumulative[start], cumulative[start + size] - cumulative[split]
        lighter = binomial(draws, min(below, above) / (below + above), key, replicate, split)
        right = lighter if above <= below else draws - lighter
        start, size, draws = (
            (start, split - start, draws - right) if row < split else (split, start + size - split, right)
        )
    return draws


@register_jitable
def _fill_guide(cumulative: Any, start: int, size: int, ends: Any, guide: Any) -> int:
    """Set each row's end on a scale of 0 to 1, and the first row in each equal slice of that."""
    total = cumulative[start + size] - cumulative[start]
    for i in range(size):
        ends[i] = (cumulative[start + i + 1] - cumulative[start]) / total if total > 0 else 1.0
    slices, row = _GUIDES // BLOCK_ROWS * size, 0
    for k in range(slices):
        while ends[row] <= k / slices:
            row += 1
        guide[k] = row
    return slices


@kernel(reads("i8"), reads("f8"), KEY, reads("i8"), writes("f8", 2))
def _weighted_counts(units: Any, cumulative: Any, key: Key, replicates: Any, out: Any) -> None:
    ends, guide, counts = np.zeros(BLOCK_ROWS), np.zeros(_GUIDES, np.uint16), np.zeros(BLOCK_ROWS)
    uniforms = np.zeros(BLOCK_ROWS)
    first = 0
    while first < len(units):
        start, size = block_around(units[first], len(cumulative) - 1)
        stop = units_before(units, first, start + size)
        slices = _fill_guide(cumulative, start, size, ends, guide)
        for r in range(len(replicates)):
            replicate = replicates[r]
            draws = _block_draws(start, cumulative, key, replicate)
            counts[:size] = 0.0
            for done in range(0, draws, BLOCK_ROWS):
                batch = min(BLOCK_ROWS, draws - done)
                for call in range((batch + 1) // 2):
                    even, odd = position_words(key, replicate, start, done // 2 + call)
                    uniforms[np.uint64(2 * call)], uniforms[np.uint64(2 * call + 1)] = (
                        uniform(even),
                        uniform(odd),
                    )
                for u in uniforms[:batch]:
                    row = np.int64(guide[np.uint64(u * slices)])
                    while ends[np.uint64(row)] <= u:
                        row += 1
                    counts[np.uint64(row)] += 1.0
            for j in range(first, stop):
                out[r, j] = counts[units[j] - start]
        first = stop


def weighted_counts(
    units: np.ndarray, cumulative: np.ndarray, key: Key, replicates: np.ndarray
) -> np.ndarray:
    out = np.empty((len(replicates), len(units)))
    _weighted_counts(units, cumulative, key, replicates, out)
    return out
