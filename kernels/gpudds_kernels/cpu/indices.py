"""Replicates' draws, spelled out as counts or as indices."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from gpudds_kernels.common.draws import FIELDS_PER_WORD, position
from gpudds_kernels.common.philox import SHUFFLE, Key
from gpudds_kernels.common.samplers import below
from gpudds_kernels.cpu.compiler import KEY, kernel, reads, writes
from gpudds_kernels.cpu.random import STREAM_WORDS, fill_stream
from gpudds_kernels.cpu.walk import draw_words, new_walk, new_words, walk_to
from gpudds_kernels.resampling import stratum_key

key_of_stratum = register_jitable(stratum_key)


@register_jitable
def _write_positions(words: Any, first_row: int, size: int, out: Any) -> None:
    whole = len(out) // FIELDS_PER_WORD
    for i in range(whole):
        for field in range(FIELDS_PER_WORD):
            out[np.uint64(i * FIELDS_PER_WORD + field)] = first_row + np.int64(
                position(words[i], field, size)
            )
    for field in range(len(out) - whole * FIELDS_PER_WORD):
        out[whole * FIELDS_PER_WORD + field] = first_row + np.int64(position(words[whole], field, size))


@kernel(writes("i8", 2), reads("i8"), KEY, reads("i8"))
def _draw_by_block(rows: Any, offsets: Any, key: Key, replicates: Any) -> None:
    words = new_words()
    filled = np.zeros(len(replicates), np.int64)
    for stratum in range(len(offsets) - 1):
        first, n, own_key = (
            offsets[stratum],
            offsets[stratum + 1] - offsets[stratum],
            key_of_stratum(key, stratum),
        )
        walk = new_walk(n, len(replicates))
        row = 0
        while row < n:
            start, size, draws = walk_to(walk, row, own_key, replicates)
            for r in range(len(replicates)):
                draw_words(own_key, replicates[r], start, draws[r], words)
                _write_positions(words, first + start, size, rows[r, filled[r] : filled[r] + draws[r]])
                filled[r] += draws[r]
            row = start + size


@kernel(writes("i8", 2), reads("i8"), KEY, reads("i8"))
def shuffle(rows: Any, offsets: Any, key: Key, replicates: Any) -> None:
    """Fisher and Yates's shuffle. Choosing a batch of swaps first lets their cache misses overlap."""
    words = np.zeros(STREAM_WORDS, np.uint64)
    for r in range(len(replicates)):
        replicate = replicates[r]
        for stratum in range(len(offsets) - 1):
            part, own_key = rows[r, offsets[stratum] : offsets[stratum + 1]], key_of_stratum(key, stratum)
            for first in range(0, len(part), STREAM_WORDS):
                count = min(STREAM_WORDS, len(part) - first)
                fill_stream(own_key, SHUFFLE, replicate, first, first + count, words)
                for i in range(count):
                    words[i] = below(
                        words[i], np.uint64(first + i + 1), own_key, SHUFFLE, replicate, first + i
                    )
                for i in range(count):
                    here, there = np.uint64(first + i), words[i]
                    part[here], part[there] = part[there], part[here]


def _rows_by_block(offsets: np.ndarray, key: Key, replicates: np.ndarray) -> np.ndarray:
    rows = np.empty((len(replicates), offsets[-1]), np.int64)
    _draw_by_block(rows, offsets, key, replicates)
    return rows


def ordinary_indices(offsets: np.ndarray, key: Key, replicates: np.ndarray) -> np.ndarray:
    rows = _rows_by_block(offsets, key, replicates)
    shuffle(rows, offsets, key, replicates)
    return rows


def drawn_counts(n: int, key: Key, replicate: int) -> np.ndarray:
    return np.bincount(_rows_by_block(np.array([0, n]), key, np.array([replicate]))[0], minlength=n)


def drawn_indices(n: int, key: Key, replicate: int) -> np.ndarray:
    return ordinary_indices(np.array([0, n]), key, np.array([replicate]))[0]
