"""Random arrays, in which each element is a function of the key and its position."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import register_jitable

from gpudds_kernels.common.philox import INTEGERS, NORMAL, UNIFORM, Key
from gpudds_kernels.common.samplers import (
    NORMAL_CENTRE,
    central_normal,
    centred_uniform,
    integer,
    stream_words,
    tail_normal,
    uniform,
)
from gpudds_kernels.cpu.compiler import KEY, kernel, writes

STREAM_WORDS = 1024


@register_jitable
def fill_stream(key: Key, purpose: int, replicate: int, first: int, stop: int, words: Any) -> None:
    """Put a stream's words from the even position `first` up to `stop` at the start of `words`."""
    for pair in range((stop - first + 1) // 2):
        even, odd = stream_words(key, purpose, replicate, first // 2 + pair)
        words[np.uint64(2 * pair)] = even
        words[np.uint64(2 * pair + 1)] = odd


@register_jitable
def _piece(out: Any, start: int, key: Key, purpose: int, first: int, scratch: Any) -> tuple[Any, Any]:
    """The piece of `out` from `start`, and its words. A Numba generator would be neater, but leaks `out`."""
    piece, place = out[start : start + STREAM_WORDS], first + start
    fill_stream(key, purpose, 0, place - place % 2, place + len(piece), scratch)
    return piece, scratch[place % 2 :]


@kernel(writes("f8"), KEY, types.int64)
def fill_uniform(out: Any, key: Key, first: int) -> None:
    scratch = np.zeros(STREAM_WORDS + 2, np.uint64)
    for start in range(0, len(out), STREAM_WORDS):
        piece, words = _piece(out, start, key, UNIFORM, first, scratch)
        for i in range(len(piece)):
            piece[i] = uniform(words[i])


@kernel(writes("f8"), KEY, types.int64)
def fill_normal(out: Any, key: Key, first: int) -> None:
    tails = np.zeros(STREAM_WORDS + 1, np.uint64)
    scratch = np.zeros(STREAM_WORDS + 2, np.uint64)
    for start in range(0, len(out), STREAM_WORDS):
        piece, words = _piece(out, start, key, NORMAL, first, scratch)
        # Branch-free loops: the centre's formula for all, in vectors, and then the tail's for the few.
        for i in range(len(piece)):
            piece[i] = central_normal(centred_uniform(words[i]))
        found = 0
        for i in range(len(piece)):
            tails[np.uint64(found)] = i
            found += abs(centred_uniform(words[i])) > NORMAL_CENTRE
        for i in tails[:found]:
            piece[i] = tail_normal(centred_uniform(words[i]))


@kernel(writes("u8"), KEY, types.int64, types.uint64)
def _fill_below(out: Any, key: Key, first: int, bound: Any) -> None:
    scratch = np.zeros(STREAM_WORDS + 2, np.uint64)
    for start in range(0, len(out), STREAM_WORDS):
        piece, words = _piece(out, start, key, INTEGERS, first, scratch)
        for i in range(len(piece)):
            piece[i] = integer(words[i], bound, key, first + start + i)


def fill_below(out: np.ndarray, key: Key, first: int, bound: int) -> None:
    _fill_below(out, key, first, np.uint64(bound))
