"""The weights that replicates give to chosen units."""

from typing import Any

import numpy as np
from numba import types

from gpudds_kernels.common.philox import Key
from gpudds_kernels.common.weights import exponential_weight, poisson_weight, unit_uniform
from gpudds_kernels.cpu.compiler import KEY, kernel, reads, writes
from gpudds_kernels.cpu.walk import count_block, new_walk, new_words, units_before, walk_to
from gpudds_kernels.operations import BLOCK_ROWS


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


@kernel(writes("f8", 2), reads("i8"), KEY, reads("i8"), types.boolean)
def fill_independent(out: Any, units: Any, key: Key, replicates: Any, poisson: bool) -> None:
    for r in range(len(replicates)):
        row, replicate = out[r], replicates[r]
        for j in range(len(units)):
            row[j] = unit_uniform(key, replicate, units[j])
        if poisson:
            for j in range(len(units)):
                row[j] = poisson_weight(row[j])
        else:
            for j in range(len(units)):
                row[j] = exponential_weight(row[j])
