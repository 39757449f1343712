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

_PIECE = 1024


@register_jitable(forceinline=True)
def _permute(places: Any, count: int, half_bits: Word, round_keys: Any) -> None:
    """Two rounds at a time for all the places, since a round waits for the one before."""
    mask, unused = (np.uint64(1) << half_bits) - np.uint64(1), np.uint64(64) - half_bits
    for k in range(0, _ROUNDS, 2):
        first, second = round_keys[k], round_keys[k + 1]
        for j in range(count):
            left, right = places[j] >> half_bits, places[j] & mask
            left ^= _mixed(right + first) >> unused
            right ^= _mixed(left + second) >> unused
            places[j] = (left << half_bits) | right


@register_jitable(forceinline=True)
def _mixed(word: Word) -> Word:
    word *= np.uint64(0xBF58476D1CE4E5B9)
    return (word ^ (word >> np.uint64(29))) * np.uint64(0x94D049BB133111EB)


@kernel(reads("i8"), KEY, reads("i8"), types.int64, writes("i8", 2))
def _balanced_indices(offsets: Any, key: Key, replicates: Any, count: int, out: Any) -> None:
    round_keys, flat = np.zeros(_ROUNDS, np.uint64), out.reshape(-1)
    waiting, values = np.zeros(_PIECE, np.uint64), np.zeros(_PIECE, np.uint64)
    for stratum in range(len(offsets) - 1):
        first, n = offsets[stratum], offsets[stratum + 1] - offsets[stratum]
        length, half_bits = np.uint64(n * count), np.uint64(_LEAST_HALF_BITS)
        while length >> half_bits >> half_bits:
            half_bits += np.uint64(1)
        for k in range(_ROUNDS):
            round_keys[k] = random_words(key_of_stratum(key, stratum), BALANCE, 0, k, 0)[0]
        r, unit, left = 0, 0, 0
        while n and (left or r < len(replicates)):
            while left < _PIECE and r < len(replicates):  # New places join those still outside the length.
                more = min(_PIECE - left, n - unit)
                target, place = r * out.shape[1] + first + unit, replicates[r] * n + unit
                for j in range(more):
                    waiting[np.uint64(left + j)], values[np.uint64(left + j)] = target + j, place + j
                left, unit = left + more, unit + more
                r, unit = (r + 1, 0) if unit == n else (r, unit)
            _permute(values, left, half_bits, round_keys)
            outside = 0
            for j in range(left):
                flat[waiting[j]] = values[j]
                waiting[np.uint64(outside)], values[np.uint64(outside)] = waiting[j], values[j]
                outside += values[np.uint64(outside)] >= length
            left = outside
        for r in range(len(replicates)):
            row = out[r, first:]
            for j in range(n):
                # The quotient is below 2^32, so floats miss it by at most 1, and spare a division.
                rest = row[j] - n * np.int64(row[j] * (1 / n))
                row[j] = first + rest + n * ((rest < 0) - np.int64(rest >= n))


def balanced_indices(offsets: np.ndarray, key: Key, replicates: np.ndarray, count: int) -> np.ndarray:
    out = np.empty((len(replicates), offsets[-1]), np.int64)
    _balanced_indices(offsets, key, replicates, count, out)
    return out
