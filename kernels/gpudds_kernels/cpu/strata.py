"""The counts of many small strata, with no call for each.

Below `BLOCK_ROWS` the tree of draws is a chain: each split parts one block from the rest of the stratum.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from gpudds_kernels.common.draws import FIELDS_PER_WORD, is_block, left_size, position
from gpudds_kernels.common.philox import SPLIT, Key, random_words
from gpudds_kernels.common.samplers import LEAST_REJECTION_MEAN, binomial, uniform
from gpudds_kernels.cpu.compiler import KEY, kernel, reads, writes
from gpudds_kernels.cpu.indices import ABREAST, SHORT, key_of_stratum, words_abreast
from gpudds_kernels.cpu.splits import DOUBT, TERMS, fill_distribution_functions, split_node
from gpudds_kernels.cpu.walk import count_block, new_words
from gpudds_kernels.operations import BLOCK_ROWS

FEW_TRIALS = int(2 * LEAST_REJECTION_MEAN)
"""A binomial of fewer trials is always drawn by inversion."""


@register_jitable
def new_split_scratch(replicates: int) -> Any:
    return np.zeros((FEW_TRIALS, TERMS)), np.zeros(replicates)


@register_jitable
def split_few(
    draws: Any, n: int, p: float, key: Key, node: int, replicates: Any, scratch: Any, out: Any
) -> None:
    """Each replicate's `binomial` of its `draws`, which are at most `n`, itself below `FEW_TRIALS`."""
    (table, uniforms), step, doubtful = scratch, left_size(n + 1), False
    fill_distribution_functions(p, 0, n, 2 * step, table)
    for r in range(len(replicates)):
        uniforms[r], out[r] = uniform(random_words(key, SPLIT, replicates[r], node, 0)[0]), 0
    while step:
        for r in range(len(replicates)):
            out[r] += step * (uniforms[r] - DOUBT > table[np.uint64(draws[r]), np.uint64(out[r] + step - 1)])
        step >>= 1
    for r in range(len(replicates)):
        doubtful |= uniforms[r] + DOUBT >= table[np.uint64(draws[r]), np.uint64(out[r])]
    for r in range(len(replicates) * doubtful):
        out[r] = binomial(draws[r], p, key, replicates[r], node)


@register_jitable(forceinline=True)
def _count_abreast(words: Any, size: int, draws: Any, most: int, out: Any, first: int, low: int) -> None:
    """Every replicate makes the most draws, and a spare one adds 0, so no branch is left to chance."""
    for draw in range(most):
        at, field = draw // FIELDS_PER_WORD * ABREAST, draw % FIELDS_PER_WORD
        for r in range(len(draws)):
            row = np.uint64(first) + position(words[np.uint64(at + r)], field, size)
            out[row, np.uint64(low + r)] += np.float64(draw < draws[r])


@register_jitable
def _split_many(draws: Any, start: int, size: int, key: Key, replicates: Any, right: Any) -> None:
    """Numba compiles a helper afresh for a kernel's own options. Called from here, the walk's is reused."""
    split_node(draws, start, size, key, replicates, right)


@kernel(writes("f8", 2), reads("i8"), KEY, reads("i8"))
def count_strata(out: Any, offsets: Any, key: Key, replicates: Any) -> None:
    """`out` is zeros, with a row for each unit."""
    words, counts, scratch = new_words(), np.zeros(BLOCK_ROWS, np.int32), new_split_scratch(len(replicates))
    draws, rest = np.zeros(len(replicates), np.int64), np.zeros(len(replicates), np.int64)
    for stratum in range(len(offsets) - 1):
        first, own_key = offsets[stratum], key_of_stratum(key, stratum)
        n, stop = offsets[stratum + 1] - first, 0
        for r in range(len(replicates)):
            rest[r] = n
        while stop < n:
            start, size = stop, n - stop
            for r in range(len(replicates)):
                draws[r] = rest[r]
            if not is_block(size):
                size = left_size(size)
                if n < FEW_TRIALS:
                    p = (n - start - size) / (n - start)
                    split_few(draws, n, p, own_key, start + size, replicates, scratch, rest)
                else:
                    _split_many(draws, start, n - start, own_key, replicates, rest)
                for r in range(len(replicates)):
                    draws[r] -= rest[r]
            stop += size
            if size == 1:
                for r in range(len(replicates)):
                    out[np.uint64(first + start), r] = draws[r]
                continue
            for low in range(0, len(replicates), ABREAST):
                high, most = min(low + ABREAST, len(replicates)), 0
                for r in range(low, high):
                    most = max(most, draws[np.uint64(r)])
                if most <= SHORT:
                    words_abreast(own_key, replicates[low:high], start, most, words)
                    _count_abreast(words, size, draws[low:high], most, out, first + start, low)
                    continue
                for r in range(low, high):
                    count_block(own_key, replicates[r], start, size, draws[r], words, counts)
                    for i in range(size):
                        out[first + start + i, r] = counts[i]
