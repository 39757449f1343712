"""The counts of many small strata, with no call for each."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from gpudds_kernels.common.draws import FIELDS_PER_WORD, position
from gpudds_kernels.common.philox import Key
from gpudds_kernels.cpu.compiler import KEY, kernel, reads, writes
from gpudds_kernels.cpu.indices import ABREAST, SHORT, key_of_stratum, words_abreast
from gpudds_kernels.cpu.walk import count_block, new_walk, new_words, walk_to
from gpudds_kernels.operations import BLOCK_ROWS


@register_jitable(forceinline=True)
def _count_abreast(words: Any, size: int, draws: Any, most: int, out: Any, first: int, low: int) -> None:
    """Every replicate makes the most draws, and a spare one adds 0, so no branch is left to chance."""
    for draw in range(most):
        at, field = draw // FIELDS_PER_WORD * ABREAST, draw % FIELDS_PER_WORD
        for r in range(len(draws)):
            row = np.uint64(first) + position(words[np.uint64(at + r)], field, size)
            out[row, np.uint64(low + r)] += np.float64(draw < draws[r])


@kernel(writes("f8", 2), reads("i8"), KEY, reads("i8"))
def count_strata(out: Any, offsets: Any, key: Key, replicates: Any) -> None:
    """`out` is zeros, with a row for each unit."""
    words, counts = new_words(), np.zeros(BLOCK_ROWS, np.int32)
    for stratum in range(len(offsets) - 1):
        first, own_key = offsets[stratum], key_of_stratum(key, stratum)
        n, row = offsets[stratum + 1] - first, 0
        if not n:
            continue
        walk = new_walk(n, len(replicates))
        while row < n:
            start, size, draws = walk_to(walk, row, own_key, replicates)
            row = start + size
            if size == 1:
                for r in range(len(replicates)):
                    out[first + start, r] = draws[r]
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
