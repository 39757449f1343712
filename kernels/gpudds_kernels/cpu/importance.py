"""Draws with unequal chances: the tree splits by weight, and a block inverts its cumulative weights."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from gpudds_kernels.common.draws import block_around, is_block, left_size, position_words
from gpudds_kernels.common.philox import Key
from gpudds_kernels.common.samplers import binomial, uniform
from gpudds_kernels.cpu.compiler import KEY, kernel, reads, writes
from gpudds_kernels.cpu.indices import key_of_stratum
from gpudds_kernels.cpu.strata import FEW_TRIALS, new_split_scratch, split_few
from gpudds_kernels.cpu.walk import units_before
from gpudds_kernels.operations import BLOCK_ROWS

_GUIDES = 4 * BLOCK_ROWS

_MOST_COMPARED = 16
"""Comparing a vector of draws with this many rows' ends is quicker than a search for each draw."""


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
def _fill_ends(cumulative: Any, start: int, size: int, ends: Any) -> None:
    """Set each row's end on a scale of 0 to 1."""
    total = cumulative[start + size] - cumulative[start]
    for i in range(size):
        ends[i] = (cumulative[start + i + 1] - cumulative[start]) / total if total > 0 else 1.0


@register_jitable
def _fill_guide(ends: Any, size: int, guide: Any) -> int:
    """Set the first row in each equal slice of the ends' scale."""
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
        _fill_ends(cumulative, start, size, ends)
        slices = _fill_guide(ends, size, guide)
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


@register_jitable(forceinline=True)
def _count_abreast(
    ends: Any,
    size: int,
    draws: Any,
    key: Key,
    start: int,
    replicates: Any,
    uniforms: Any,
    out: Any,
    first: int,
) -> None:
    """Every replicate makes the most draws, and a spare one adds 0, so no branch is left to chance."""
    (current, following), most = uniforms, 0
    for r in range(len(replicates)):
        most = max(most, draws[r])
    for draw in range(most):
        if draw % 2 == 0:
            for r in range(len(replicates)):
                even, odd = position_words(key, replicates[r], start, draw // 2)
                current[r], following[r] = uniform(even), uniform(odd)
        if size <= _MOST_COMPARED:
            for i in range(size):
                low, high, row = ends[i - 1] if i else 0.0, ends[i], np.uint64(first + i)
                for r in range(len(replicates)):
                    out[row, r] += (
                        1.0 if (low <= current[r]) & (current[r] < high) & (draw < draws[r]) else 0.0
                    )
        else:
            for r in range(len(replicates)):
                place, step = 0, size >> 1
                while step:
                    place += step * (ends[np.uint64(place + step - 1)] <= current[r])
                    step >>= 1
                out[np.uint64(first + place), r] += np.float64(draw < draws[r])
        current, following = following, current


@kernel(writes("f8", 2), reads("f8"), reads("i8"), reads("i8"), KEY, reads("i8"))
def count_strata(out: Any, cumulative: Any, origins: Any, offsets: Any, key: Key, replicates: Any) -> None:
    """As for equal chances, down the chain of each small stratum's blocks."""
    count = len(replicates)
    ends, uniforms, scratch = (
        np.zeros(BLOCK_ROWS),
        (np.zeros(count), np.zeros(count)),
        new_split_scratch(count),
    )
    draws, rest, lighter = np.zeros(count, np.int64), np.zeros(count, np.int64), np.zeros(count, np.int64)
    for stratum in range(len(offsets) - 1):
        first, origin, own_key = offsets[stratum], origins[stratum], key_of_stratum(key, stratum)
        n, stop = offsets[stratum + 1] - first, 0
        for r in range(count):
            rest[r] = n
        while stop < n:
            start, stop = stop, n if is_block(n - stop) else stop + left_size(n - stop)
            below = cumulative[origin + stop] - cumulative[origin + start]
            above = cumulative[origin + n] - cumulative[origin + stop]
            p = min(below, above) / (below + above) if above > 0 else 0.0
            if n < FEW_TRIALS and p:
                split_few(rest, n, p, own_key, stop, replicates, scratch, lighter)
            else:
                for r in range(count):
                    lighter[r] = binomial(rest[r], p, own_key, replicates[r], stop) if p else 0
            for r in range(count):
                draws[r] = rest[r] - lighter[r] if above <= below else lighter[r]
                rest[r] -= draws[r]
            if stop - start == 1:
                for r in range(count):
                    out[np.uint64(first + start), r] = draws[r]
                continue
            _fill_ends(cumulative, origin + start, stop - start, ends)
            _count_abreast(
                ends, stop - start, draws, own_key, start, replicates, uniforms, out, first + start
            )


@kernel(reads("f8"), reads("i8"), writes("f8"))
def fill_running_sums(values: Any, offsets: Any, out: Any) -> None:
    for stratum in range(len(offsets) - 1):
        for unit in range(offsets[stratum], offsets[stratum + 1]):
            out[unit + stratum + 1] = out[unit + stratum] + values[unit]


def weighted_counts(
    units: np.ndarray, cumulative: np.ndarray, key: Key, replicates: np.ndarray
) -> np.ndarray:
    out = np.empty((len(replicates), len(units)))
    _weighted_counts(units, cumulative, key, replicates, out)
    return out
