"""The balanced bootstrap, with no table of all its draws.

Its draws are one permutation of R copies of the units. A keyed Feistel network is a permutation that can be
read at any place, and walking its cycles (Black and Rogaway 2002) fits it to any length.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import register_jitable

from gpudds_kernels.common.philox import BALANCE, Key, Word, random_words
from gpudds_kernels.cpu.compiler import KEY, kernel, reads, writes
from gpudds_kernels.cpu.indices import key_of_stratum

_ROUNDS = 12

_LEAST_HALF_BITS = 4
"""A network on fewer bits reaches too few of the permutations."""


@register_jitable(forceinline=True)
def _permuted(place: Word, half_bits: Word, round_keys: Any) -> Word:
    mask = (np.uint64(1) << half_bits) - np.uint64(1)
    left, right = place >> half_bits, place & mask
    for k in range(_ROUNDS):
        mixed = (right + round_keys[k]) * np.uint64(0xBF58476D1CE4E5B9)
        mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0x94D049BB133111EB)
        left, right = right, left ^ (mixed >> (np.uint64(64) - half_bits))
    return (left << half_bits) | right


@kernel(reads("i8"), KEY, reads("i8"), types.int64, writes("i8", 2))
def _balanced_indices(offsets: Any, key: Key, replicates: Any, count: int, out: Any) -> None:
    round_keys = np.zeros(_ROUNDS, np.uint64)
    waiting, values = np.zeros(out.shape[1], np.uint64), np.zeros(out.shape[1], np.uint64)
    for stratum in range(len(offsets) - 1):
        first, n = offsets[stratum], offsets[stratum + 1] - offsets[stratum]
        length, half_bits = np.uint64(n * count), np.uint64(_LEAST_HALF_BITS)
        while length >> half_bits >> half_bits:
            half_bits += np.uint64(1)
        for k in range(_ROUNDS):
            round_keys[k] = random_words(key_of_stratum(key, stratum), BALANCE, 0, k, 0)[0]
        for r in range(len(replicates)):
            row = out[r, first:]
            for j in range(n):
                waiting[j], values[j] = j, replicates[r] * n + j
            left = n
            while left:
                for j in range(left):
                    values[j] = _permuted(values[j], half_bits, round_keys)
                outside = 0
                for j in range(left):
                    row[waiting[j]] = values[j]
                    waiting[outside], values[outside] = waiting[j], values[j]
                    outside += values[j] >= length
                left = outside
            for j in range(n):
                row[j] = first + np.int64(np.uint64(row[j]) % np.uint64(n))


def balanced_indices(offsets: np.ndarray, key: Key, replicates: np.ndarray, count: int) -> np.ndarray:
    out = np.empty((len(replicates), offsets[-1]), np.int64)
    _balanced_indices(offsets, key, replicates, count, out)
    return out
