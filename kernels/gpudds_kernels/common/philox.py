"""Philox4x32-10 (Salmon, Moraes, Dror and Shaw 2011), and the layout of its counter.

Every 32-bit word travels in a uint64 and every operand is cast: Numba, CUDA and NumPy promote mixed integer
types in different ways, and 64-bit lanes let the CPU's vector unit do the widening multiplications.
"""

from typing import Any, TypeAlias

import numpy as np
from numba.extending import register_jitable

Word: TypeAlias = Any
"""A uint64 scalar."""

Key: TypeAlias = tuple[Any, Any]

LOW = np.uint64(0xFFFFFFFF)
HALF = np.uint64(32)
_MULTIPLIER_0 = np.uint64(0xD2511F53)
_MULTIPLIER_1 = np.uint64(0xCD9E8D57)
_KEY_STEP_0 = np.uint64(0x9E3779B9)
_KEY_STEP_1 = np.uint64(0xBB67AE85)

# Purposes keep the streams of one key apart. Stored seeds depend on these numbers.
SPLIT, POSITIONS, SHUFFLE, UNIFORM, NORMAL, INTEGERS, WEIGHTS, BALANCE = range(8)


ROUNDS = 10

State: TypeAlias = tuple[Word, Word, Word, Word, Word, Word]
"""Four counter words, which may be vectors, and two key words."""


@register_jitable(forceinline=True)
def next_round(state: State) -> State:
    c0, c1, c2, c3, k0, k1 = state
    first = (c0 & LOW) * _MULTIPLIER_0
    second = (c2 & LOW) * _MULTIPLIER_1
    return (
        (second >> HALF) ^ c1 ^ k0,
        second,
        (first >> HALF) ^ c3 ^ k1,
        first,
        k0 + _KEY_STEP_0,
        k1 + _KEY_STEP_1,
    )


@register_jitable(forceinline=True)
def output(state: State) -> tuple[Word, Word]:
    """The four 32-bit words after the last round, as two 64-bit ones."""
    return (state[0] & LOW) | (state[1] << HALF), (state[2] & LOW) | (state[3] << HALF)


@register_jitable(forceinline=True)
def philox(state: State) -> tuple[Word, Word]:
    for _ in range(ROUNDS):
        state = next_round(state)
    return output(state)


@register_jitable(forceinline=True)
def first_state(key: Key, purpose: int, replicate: int, node: int, call: int) -> State:
    """`replicate` and `call` are below 2^32, and `node` is below 2^56."""
    place = np.uint64(node)
    return (
        np.uint64(call),
        np.uint64(replicate),
        place & LOW,
        (place >> HALF) | (np.uint64(purpose) << np.uint64(24)),
        np.uint64(key[0]),
        np.uint64(key[1]),
    )


@register_jitable(forceinline=True)
def random_words(key: Key, purpose: int, replicate: int, node: int, call: int) -> tuple[Word, Word]:
    """Two random 64-bit words."""
    return philox(first_state(key, purpose, replicate, node, call))
