"""Bootstrap sums. Blocks are the outer loop and replicates the inner, so each block is read once."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import types
from numba.extending import register_jitable

from gpudds_kernels.common.draws import FIELDS_PER_WORD, position
from gpudds_kernels.common.philox import ROUNDS, Key, State, next_round, output
from gpudds_kernels.cpu.blocks import multiply
from gpudds_kernels.cpu.compiler import KEY, kernel, reads, writes
from gpudds_kernels.cpu.simd import (
    LANES,
    address,
    aligned_zeros,
    keep_alive,
    load_vector,
    padded_width,
    store_vector,
    zero_vector,
)
from gpudds_kernels.cpu.walk import (
    BATCH_DRAWS,
    BATCH_WORDS,
    batch_state,
    count_block,
    draw_words,
    new_walk,
    new_words,
    store_batch,
    walk_to,
)
from gpudds_kernels.operations import BLOCK_ROWS

GATHER_WIDTHS = (1, 2, 4, 8)
"""Rows this narrow are added as they are drawn. Wider ones are counted, then multiplied."""

COUNTED_REPLICATES = 4 * LANES

_SIGNATURE = (reads("f8", 2), types.int64, types.int64, KEY, reads("i8"), writes("f8", 2))


@register_jitable
def _load_block(values: Any, first_row: int, start: int, size: int, block: Any) -> None:
    """Rows that other shards hold become zeros, which add nothing."""
    for i in range(size):
        row = start + i - first_row
        for j in range(values.shape[1]):
            block[i, j] = values[row, j] if 0 <= row < len(values) else 0.0


@register_jitable
def _repeat_block(block: Any, size: int) -> None:
    """Fill the scratch with copies of a short block, since a field of fixed width is quicker to cut out."""
    for i in range(size, BLOCK_ROWS):
        for j in range(block.shape[1]):
            block[i, j] = block[i - size, j]


@register_jitable(forceinline=True)
def _row(zero: Any, block: int, word: Any, field: int) -> Any:
    return load_vector(zero, block, position(word, field, BLOCK_ROWS))


@register_jitable(forceinline=True)
def _add_words(chains: Any, block: int, words: Any, first: int, count: int) -> Any:
    """Add the rows that some words draw, in as many chains as a word has fields."""
    a, b, c, d, e = chains
    for i in range(count):
        word = words[np.uint64(first + i)]
        a, b, c = a + _row(a, block, word, 0), b + _row(a, block, word, 1), c + _row(a, block, word, 2)
        d, e = d + _row(a, block, word, 3), e + _row(a, block, word, 4)
    return a, b, c, d, e


@register_jitable(forceinline=True)
def _add_batch(chains: Any, block: int, words: Any, batch: int, state: State, following: Any) -> Any:
    """Add a batch's rows, between the generator's rounds for the following replicate.

    The rounds wait on each other and the rows on the cache, so together they take little longer than either.
    """
    first, share = batch * BATCH_WORDS, BATCH_WORDS // ROUNDS
    for step in range(ROUNDS):
        state = next_round(state)
        chains = _add_words(chains, block, words, first + step * share, share)
    even, odd = output(state)
    store_batch(even, odd, following, batch)
    return _add_words(chains, block, words, first + ROUNDS * share, BATCH_WORDS % ROUNDS)


@register_jitable(forceinline=True)
def _finish_sum(chains: Any, block: int, words: Any, first: int, draws: int) -> Any:
    whole = draws // FIELDS_PER_WORD
    a, b, c, d, e = _add_words(chains, block, words, first, whole - first)
    for field in range(draws - whole * FIELDS_PER_WORD):
        a = a + _row(a, block, words[whole], field)
    return (a + b) + (c + d) + e


@cache
def _gathering_kernel(width: int) -> Callable[..., None]:
    def gathered_sums(values: Any, first_row: int, n: int, key: Key, replicates: Any, sums: Any) -> None:
        zero = zero_vector(width)
        block = aligned_zeros(BLOCK_ROWS, width)
        walk = new_walk(n, len(replicates))
        words, following = new_words(), new_words()
        row = first_row
        while row < first_row + len(values):
            start, size, draws = walk_to(walk, row, key, replicates)
            _load_block(values, first_row, start, size, block)
            _repeat_block(block, size)
            batches = 0
            for r in range(len(replicates)):
                draw_words(key, replicates[r], start, draws[r], words, batches)
                chains, batches = (zero, zero, zero, zero, zero), draws[r] // BATCH_DRAWS
                for batch in range(batches):
                    state = batch_state(key, replicates[min(r + 1, len(replicates) - 1)], start, batch)
                    chains = _add_batch(chains, address(block), words, batch, state, following)
                total = _finish_sum(chains, address(block), words, batches * BATCH_WORDS, draws[r])
                store_vector(load_vector(zero, address(sums), r) + total, address(sums), r)
                words, following = following, words
            row = start + size
        keep_alive(block)

    gathered_sums.__qualname__ = f"gathered_sums_{width}"
    return kernel(*_SIGNATURE)(gathered_sums)


@kernel(*_SIGNATURE)
def _counted_sums(values: Any, first_row: int, n: int, key: Key, replicates: Any, sums: Any) -> None:
    block = aligned_zeros(BLOCK_ROWS, sums.shape[1])
    weights = aligned_zeros(COUNTED_REPLICATES, padded_width(BLOCK_ROWS))
    counts = np.zeros(BLOCK_ROWS, np.int32)
    walk = new_walk(n, len(replicates))
    words = new_words()
    row = first_row
    while row < first_row + len(values):
        start, size, draws = walk_to(walk, row, key, replicates)
        _load_block(values, first_row, start, size, block)
        for first in range(0, len(replicates), COUNTED_REPLICATES):
            batch = min(COUNTED_REPLICATES, len(replicates) - first)
            for r in range(batch):
                count_block(key, replicates[first + r], start, size, draws[first + r], words, counts)
                for i in range(size):
                    weights[r, i] = counts[i]
            nothing_ahead = (0, address(block), 0)
            multiply(weights, batch, size, block, values.shape[1], sums[first:], nothing_ahead)
        row = start + size


def resampled_sums(
    values: np.ndarray, first_row: int, n: int, key: Key, replicates: np.ndarray
) -> np.ndarray:
    columns = values.shape[1]
    width = next((width for width in GATHER_WIDTHS if width >= columns), 0)
    # The block product writes rows in pairs.
    sums = np.zeros((len(replicates) + 1, width or padded_width(columns)))
    (_gathering_kernel(width) if width else _counted_sums)(values, first_row, n, key, replicates, sums)
    return sums[:-1, :columns]
