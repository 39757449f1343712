"""One replicate's draws, spelled out as counts or as indices."""

from typing import Any

import numpy as np
from numba import types

from gpudds_kernels.common.draws import FIELDS_PER_WORD, position
from gpudds_kernels.common.philox import SHUFFLE, Key
from gpudds_kernels.common.samplers import below
from gpudds_kernels.cpu.compiler import KEY, kernel, reads, writes
from gpudds_kernels.cpu.random import STREAM_WORDS, fill_stream
from gpudds_kernels.cpu.walk import draw_words, new_walk, new_words, walk_to


@kernel(KEY, reads("i8"), writes("i8"))
def _draw_rows(key: Key, replicate: Any, rows: Any) -> None:
    walk = new_walk(len(rows), 1)
    words = new_words()
    row = filled = 0
    while row < len(rows):
        start, size, draws = walk_to(walk, row, key, replicate)
        draw_words(key, replicate[0], start, draws[0], words)
        for draw in range(draws[0]):
            word = words[draw // FIELDS_PER_WORD]
            rows[filled + draw] = start + np.int64(position(word, draw % FIELDS_PER_WORD, size))
        row, filled = start + size, filled + draws[0]


@kernel(KEY, types.int64, writes("i8"))
def _shuffle(key: Key, replicate: int, rows: Any) -> None:
    """Fisher and Yates's shuffle."""
    words = np.zeros(STREAM_WORDS, np.uint64)
    for first in range(0, len(rows), STREAM_WORDS):
        stop = min(first + STREAM_WORDS, len(rows))
        fill_stream(key, SHUFFLE, replicate, first, stop, words)
        for i in range(first, stop):
            j = below(words[np.uint64(i - first)], np.uint64(i + 1), key, SHUFFLE, replicate, i)
            rows[np.uint64(i)], rows[j] = rows[j], rows[np.uint64(i)]


def _rows_by_block(n: int, key: Key, replicate: int) -> np.ndarray:
    rows = np.empty(n, np.int64)
    _draw_rows(key, np.array([replicate], np.int64), rows)
    return rows


def drawn_counts(n: int, key: Key, replicate: int) -> np.ndarray:
    return np.bincount(_rows_by_block(n, key, replicate), minlength=n)


def drawn_indices(n: int, key: Key, replicate: int) -> np.ndarray:
    rows = _rows_by_block(n, key, replicate)
    _shuffle(key, replicate, rows)
    return rows
