"""Replicates' draws, spelled out as counts or as indices."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from gpudds_kernels.common.draws import DRAWS_PER_CALL, FIELDS_PER_WORD, position, position_words
from gpudds_kernels.common.philox import HALF, LOW, SHUFFLE, Key, Word
from gpudds_kernels.common.samplers import below, stream_words
from gpudds_kernels.cpu.compiler import KEY, kernel, reads, writes
from gpudds_kernels.cpu.random import STREAM_WORDS, fill_stream
from gpudds_kernels.cpu.simd import round_up
from gpudds_kernels.cpu.walk import BATCH_WORDS, draw_words, new_walk, new_words, walk_to
from gpudds_kernels.resampling import stratum_key

key_of_stratum = register_jitable(stratum_key)

SHORT = 64
"""A block or a stratum this short cannot fill vectors, so they run across the replicates instead."""

ABREAST = 64
"""The words of this many short blocks fit in `new_words`."""


@register_jitable(inline="always")
def _write_draws(
    words: Any, first_word: int, step: int, first_row: int, size: int, items: Any, out: Any, at: int,
    stop: int, draws: int,
) -> None:  # fmt: skip
    """Write the drawn rows' `items`, or with no items their numbers. Spare fields spill, up to `stop`."""
    whole = min(draws + FIELDS_PER_WORD - 1, stop - at) // FIELDS_PER_WORD
    start, place = np.uint64(first_row), np.uint64(at)
    for i in range(whole):
        word = words[np.uint64(first_word + i * step)]
        for field in range(FIELDS_PER_WORD):
            row = start + position(word, field, size)
            out[place + np.uint64(i * FIELDS_PER_WORD + field)] = items[row] if len(items) else np.int64(row)
    for i in range(whole * FIELDS_PER_WORD, draws):
        row = start + position(words[np.uint64(first_word + whole * step)], i - whole * FIELDS_PER_WORD, size)
        out[place + np.uint64(i)] = items[row] if len(items) else np.int64(row)


@register_jitable
def words_abreast(key: Key, replicates: Any, start: int, draws: int, words: Any) -> None:
    """`draw_words` for up to `ABREAST` replicates, whose words alternate."""
    for call in range(-(-draws // DRAWS_PER_CALL)):
        for r in range(len(replicates)):
            first, second = position_words(key, replicates[r], start, call)
            words[np.uint64(2 * call * ABREAST + r)] = first
            words[np.uint64((2 * call + 1) * ABREAST + r)] = second


@kernel(writes("i8", 2), reads("i8"), KEY, reads("i8"), reads("i8"))
def _draw_by_block(rows: Any, offsets: Any, key: Key, replicates: Any, items: Any) -> None:
    flat, width = rows.reshape(-1), rows.shape[1]
    words = new_words()
    filled = np.arange(len(replicates)) * width
    for stratum in range(len(offsets) - 1):
        first, own_key = offsets[stratum], key_of_stratum(key, stratum)
        n = offsets[stratum + 1] - first
        walk = new_walk(n, len(replicates))
        row = 0
        while row < n:
            start, size, draws = walk_to(walk, row, own_key, replicates)
            for low in range(0, len(replicates), ABREAST):
                high = min(low + ABREAST, len(replicates))
                most = draws[low:high].max()
                abreast = most <= SHORT
                if abreast and size > 1:
                    words_abreast(own_key, replicates[low:high], start, most, words)
                for r in range(low, high):
                    if not abreast:
                        draw_words(own_key, replicates[r], start, draws[r], words, 0)
                    word, step, stop = (r - low) * abreast, ABREAST if abreast else 1, (r + 1) * width
                    _write_draws(
                        words, word, step, first + start, size, items, flat, filled[r], stop, draws[r]
                    )
                    filled[r] += draws[r]
            row = start + size


@register_jitable(forceinline=True)
def _swap_partner(word: Word, place: int) -> tuple[Word, bool]:
    """`below(word, place + 1)` for a place under 2^32, and whether that might reject the word instead."""
    bound = np.uint64(place + 1) & LOW
    middle = (word >> HALF) * bound + ((word & LOW) * bound >> HALF)
    return middle >> HALF, middle & LOW == 0


@register_jitable(forceinline=True)
def _choose_swaps(key: Key, replicate: int, first: int, count: int, words: Any, swaps: Any) -> None:
    padded = round_up(count, BATCH_WORDS)
    fill_stream(key, SHUFFLE, replicate, first, first + padded, words)
    doubtful = first + padded >= 1 << 32
    for i in range(padded):
        swaps[np.uint64(i)], doubt = _swap_partner(words[np.uint64(i)], first + i)
        doubtful |= doubt
    if doubtful:
        for i in range(count):
            swaps[i] = below(words[i], np.uint64(first + i + 1), key, SHUFFLE, replicate, first + i)


@register_jitable
def _shuffle_abreast(
    flat: Any, start: int, width: int, n: int, key: Key, replicates: Any, swaps: Any
) -> None:
    """`_shuffle_run` for up to `ABREAST` replicates, whose runs of `n` lie `width` apart."""
    for pair in range((n + 1) // 2):
        doubtful = False
        for r in range(len(replicates)):
            even, odd = stream_words(key, SHUFFLE, replicates[r], pair)
            swaps[np.uint64(r)], even_doubt = _swap_partner(even, 2 * pair)
            swaps[np.uint64(ABREAST + r)], odd_doubt = _swap_partner(odd, 2 * pair + 1)
            doubtful |= even_doubt | odd_doubt
        for place in range(max(2 * pair, 1), min(2 * pair + 2, n)):
            side = place % 2
            for r in range(len(replicates) * doubtful):
                word = stream_words(key, SHUFFLE, replicates[r], pair)[side]
                swaps[side * ABREAST + r] = below(
                    word, np.uint64(place + 1), key, SHUFFLE, replicates[r], place
                )
            for r in range(len(replicates)):
                run = np.uint64(start + r * width)
                here, there = run + np.uint64(place), run + swaps[np.uint64(side * ABREAST + r)]
                flat[here], flat[there] = flat[there], flat[here]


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
    flat, width = rows.reshape(-1), rows.shape[1]
    for low in range(0, len(replicates), ABREAST):
        some = replicates[low : low + ABREAST]
        for stratum in range(len(offsets) - 1):
            start, n = low * width + offsets[stratum], offsets[stratum + 1] - offsets[stratum]
            own_key = key_of_stratum(key, stratum)
            if n <= SHORT:
                _shuffle_abreast(flat, start, width, n, own_key, some, swaps)
                continue
            for r in range(len(some)):
                _shuffle_run(flat, start + r * width, start + r * width + n, own_key, some[r], words, swaps)


@kernel(writes("i8"), reads("i8"), KEY, reads("i8"))
def shuffle_runs(flat: Any, starts: Any, key: Key, replicates: Any) -> None:
    words, swaps = np.zeros(STREAM_WORDS, np.uint64), np.zeros(STREAM_WORDS, np.uint64)
    for r in range(len(replicates)):
        _shuffle_run(flat, starts[r], starts[r + 1], key, replicates[r], words, swaps)


@kernel(reads("i8", 2), writes("f8", 2))
def count_rows(drawn: Any, counts: Any) -> None:
    for r in range(len(drawn)):
        for j in range(drawn.shape[1]):
            counts[r, np.uint64(drawn[r, j])] += 1.0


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
