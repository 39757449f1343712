"""The weights that replicates give to chosen units."""

from typing import Any

import numpy as np
from numba import types

from gpudds_kernels.common.philox import WEIGHTS, Key
from gpudds_kernels.common.samplers import stream_words
from gpudds_kernels.common.weights import open_uniform, poisson_weight, unit_uniform
from gpudds_kernels.cpu.compiler import KEY, kernel, reads, writes
from gpudds_kernels.cpu.indices import key_of_stratum
from gpudds_kernels.cpu.walk import count_block, new_walk, new_words, units_before, walk_to
from gpudds_kernels.operations import BLOCK_ROWS

_PIECE = 1024


@kernel(writes("f8", 2), reads("i8"), types.int64, KEY, reads("i8"))
def fill_counts(out: Any, units: Any, n: int, key: Key, replicates: Any) -> None:
    walk = new_walk(n, len(replicates))
    words = new_words()
    counts = np.zeros(BLOCK_ROWS, np.int32)
    first = 0
    while first < len(units):
        start, size, draws = walk_to(walk, units[first], key, replicates)
        stop = units_before(units, first, start + size)
        for r in range(len(replicates)):
            count_block(key, replicates[r], start, size, draws[r], words, counts)
            for j in range(first, stop):
                out[r, np.uint64(j)] = counts[np.uint64(units[np.uint64(j)] - start)]
        first = stop


@kernel(writes("f8", 2), reads("i8"), reads("i8"), KEY, reads("i8"), types.boolean)
def _fill_uniform_or_poisson(
    out: Any, strata: Any, units: Any, key: Key, replicates: Any, poisson: bool
) -> None:
    for r in range(len(replicates)):
        row, replicate = out[r], replicates[r]
        for j in range(len(units)):
            row[j] = unit_uniform(key_of_stratum(key, strata[j]), replicate, units[j])
        if poisson:
            for j in range(len(units)):
                row[j] = poisson_weight(row[j])


@kernel(writes("f8", 2), types.int64, KEY, reads("i8"), types.boolean)
def _fill_run(out: Any, first: int, key: Key, replicates: Any, poisson: bool) -> None:
    """For consecutive units, which use both words of each call of the generator."""
    words = np.zeros(_PIECE + 2, np.uint64)
    for r in range(len(replicates)):
        for done in range(0, out.shape[1], _PIECE):
            row, pair, skipped = out[r, done : done + _PIECE], (first + done) >> 1, first & 1
            for k in range((skipped + len(row) + 1) >> 1):
                even, odd = stream_words(key, WEIGHTS, replicates[r], pair + k)
                words[np.uint64(2 * k)], words[np.uint64(2 * k + 1)] = even, odd
            for j in range(len(row)):
                row[j] = open_uniform(words[np.uint64(skipped + j)])
            if poisson:
                for j in range(len(row)):
                    row[j] = poisson_weight(row[j])


def _make_exponential(uniforms: np.ndarray) -> None:
    """NumPy's logarithm runs in vectors, and Numba's does not."""
    np.negative(np.log(uniforms, out=uniforms), out=uniforms)


def fill_independent_in_strata(
    out: np.ndarray, strata: np.ndarray, units: np.ndarray, key: Key, replicates: np.ndarray, poisson: bool
) -> None:
    _fill_uniform_or_poisson(out, strata, units, key, replicates, poisson)
    if not poisson:
        _make_exponential(out)


def fill_independent(
    out: np.ndarray, units: np.ndarray, key: Key, replicates: np.ndarray, poisson: bool
) -> None:
    if not len(units) or (np.diff(units) != 1).any():
        fill_independent_in_strata(out, np.zeros_like(units), units, key, replicates, poisson)
        return
    _fill_run(out, units[0], key, replicates, poisson)
    if not poisson:
        _make_exponential(out)
