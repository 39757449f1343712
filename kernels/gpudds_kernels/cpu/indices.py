"""Replicates' draws, spelled out as counts or as indices."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from gpudds_kernels.common.draws import FIELDS_PER_WORD, position
from gpudds_kernels.common.philox import HALF, LOW, SHUFFLE, Key
from gpudds_kernels.common.samplers import below
from gpudds_kernels.cpu.compiler import KEY, kernel, reads, writes
from gpudds_kernels.cpu.random import STREAM_WORDS, fill_stream
from gpudds_kernels.cpu.simd import round_up
from gpudds_kernels.cpu.walk import CALLS_AT_ONCE, draw_words, new_walk, new_words, walk_to
from gpudds_kernels.resampling import stratum_key

key_of_stratum = register_jitable(stratum_key)


@register_jitable(forceinline=True)
def _write_draws(words: Any, first_row: int, size: int, items: Any, out: Any, at: int, draws: int) -> None:
    """Write the drawn rows' `items`, or with no items their numbers. Spare fields spill over, if they fit."""
    whole = min(-(-draws // FIELDS_PER_WORD), (len(out) - at) // FIELDS_PER_WORD)
    start, place = np.uint64(first_row), np.uint64(at)
    for i in range(whole):
        word = words[np.uint64(i)]
        for field in range(FIELDS_PER_WORD):
            row = start + position(word, field, size)
            out[place + np.uint64(i * FIELDS_PER_WORD + field)] = items[row] if len(items) else np.int64(row)
    for field in range(draws - whole * FIELDS_PER_WORD):
        row = start + position(words[whole], field, size)
        out[at + whole * FIELDS_PER_WORD + field] = items[row] if len(items) else np.int64(row)


@kernel(writes("i8", 2), reads("i8"), KEY, reads("i8"), reads("i8"))
def _draw_by_block(rows: Any, offsets: Any, key: Key, replicates: Any, items: Any) -> None:
    words = new_words()
    filled = np.zeros(len(replicates), np.int64)
    for stratum in range(len(offsets) - 1):
        first, own_key = offsets[stratum], key_of_stratum(key, stratum)
        n = offsets[stratum + 1] - first
        walk = new_walk(n, len(replicates))
        row = 0
        while row < n:
            start, size, draws = walk_to(walk, row, own_key, replicates)
            for r in range(len(replicates)):
                if size > 1:
                    draw_words(own_key, replicates[r], start, draws[r], words)
                _write_draws(words, first + start, size, items, rows[r], filled[r], draws[r])
                filled[r] += draws[r]
            row = start + size


@register_jitable(forceinline=True)
def _choose_swaps(key: Key, replicate: int, first: int, count: int, words: Any, swaps: Any) -> None:
    """`below(word, place + 1)` for `count` places from `first`, in vectors unless one might be rejected."""
    padded = round_up(count, 2 * CALLS_AT_ONCE)
    fill_stream(key, SHUFFLE, replicate, first, first + padded, words)
    doubtful = first + padded >= 1 << 32
    for i in range(padded):
        word, bound = words[np.uint64(i)], np.uint64(first + i + 1) & LOW
        middle = (word >> HALF) * bound + ((word & LOW) * bound >> HALF)
        swaps[np.uint64(i)] = middle >> HALF
        doubtful |= middle & LOW == 0
    if doubtful:
        for i in range(count):
            swaps[i] = below(words[i], np.uint64(first + i + 1), key, SHUFFLE, replicate, first + i)


@register_jitable(forceinline=True)
def _shuffle_run(flat: Any, start: int, stop: int, key: Key, replicate: int, words: Any, swaps: Any) -> None:
    """Fisher and Yates's shuffle. Choosing a batch of swaps first lets their cache misses overlap."""
    for first in range(0, stop - start, STREAM_WORDS):
        count = min(STREAM_WORDS, stop - start - first)
        _choose_swaps(key, replicate, first, count, words, swaps)
        for i in range(count):
            here, there = np.uint64(start + first + i), np.uint64(start) + swaps[np.uint64(i)]
            flat[here], flat[there] = flat[there], flat[here]


@kernel(writes("i8", 2), reads("i8"), KEY, reads("i8"))
def shuffle(rows: Any, offsets: Any, key: Key, replicates: Any) -> None:
    words, swaps = np.zeros(STREAM_WORDS, np.uint64), np.zeros(STREAM_WORDS, np.uint64)
    flat = rows.reshape(-1)
    for r in range(len(replicates)):
        for stratum in range(len(offsets) - 1):
            start, stop = r * rows.shape[1] + offsets[stratum], r * rows.shape[1] + offsets[stratum + 1]
            _shuffle_run(flat, start, stop, key_of_stratum(key, stratum), replicates[r], words, swaps)


@kernel(writes("i8"), reads("i8"), KEY, reads("i8"))
def shuffle_runs(flat: Any, starts: Any, key: Key, replicates: Any) -> None:
    words, swaps = np.zeros(STREAM_WORDS, np.uint64), np.zeros(STREAM_WORDS, np.uint64)
    for r in range(len(replicates)):
        _shuffle_run(flat, starts[r], starts[r + 1], key, replicates[r], words, swaps)


def _rows_by_block(offsets: np.ndarray, key: Key, replicates: np.ndarray) -> np.ndarray:
    rows = np.empty((len(replicates), offsets[-1]), np.int64)
    _draw_by_block(rows, offsets, key, replicates, np.empty(0, np.int64))
    return rows


def fill_resamples(out: np.ndarray, items: np.ndarray, key: Key, replicates: np.ndarray) -> None:
    offsets = np.array([0, out.shape[1]])
    _draw_by_block(out, offsets, key, replicates, items)
    shuffle(out, offsets, key, replicates)


def ordinary_indices(offsets: np.ndarray, key: Key, replicates: np.ndarray) -> np.ndarray:
    rows = _rows_by_block(offsets, key, replicates)
    shuffle(rows, offsets, key, replicates)
    return rows


def drawn_counts(n: int, key: Key, replicate: int) -> np.ndarray:
    return np.bincount(_rows_by_block(np.array([0, n]), key, np.array([replicate]))[0], minlength=n)


def drawn_indices(n: int, key: Key, replicate: int) -> np.ndarray:
    return ordinary_indices(np.array([0, n]), key, np.array([replicate]))[0]
