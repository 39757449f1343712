"""Visit the resampler's blocks in order for many replicates, and make each block's draws."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from gpudds_kernels.common.draws import FIELDS_PER_WORD, is_block, left_size, position
from gpudds_kernels.common.philox import POSITIONS, Key, State, first_state, philox
from gpudds_kernels.cpu.simd import address
from gpudds_kernels.cpu.splits import split_node
from gpudds_kernels.cpu.words import WORD_LANES, counting, store_in_turn
from gpudds_kernels.operations import BLOCK_ROWS

BATCH_WORDS = 2 * WORD_LANES
BATCH_DRAWS = BATCH_WORDS * FIELDS_PER_WORD
"""The generator runs in whole vectors: a few spare calls cost less than a scalar remainder."""

MOST_DRAWS = 4 * BLOCK_ROWS
"""A block expects at most BLOCK_ROWS draws. The chance of four times that is below 1e-2000."""


@register_jitable
def new_walk(n: int, replicates: int) -> Any:
    """A stack of the subtrees not yet visited: its height, their starts and sizes, and their draws."""
    levels = 2
    while n >> (levels - 2):
        levels += 1
    nodes = np.zeros((levels + 1, 2), np.int64)
    draws = np.zeros((levels, replicates), np.int64)
    nodes[0, 1] = n
    for r in range(replicates):
        draws[0, r] = n
    return nodes, draws


@register_jitable
def walk_to(walk: Any, row: int, key: Key, replicates: Any) -> tuple[int, int, Any]:
    """The start and size of the block that holds `row`, and each replicate's draws in it.

    Rows must be asked for in rising order. Each split above them is then drawn once, and no other split is.
    """
    nodes, draws = walk
    top = nodes[-1, 0]
    while True:
        start, size = nodes[top, 0], nodes[top, 1]
        if start + size <= row:
            top -= 1
        elif is_block(size):
            nodes[-1, 0] = top
            return start, size, draws[top]
        else:
            split_node(draws[top], start, size, key, replicates, draws[top + 1])
            for r in range(len(replicates)):
                right = draws[top + 1, r]
                draws[top + 1, r] = draws[top, r] - right
                draws[top, r] = right
            left = left_size(size)
            nodes[top, 0], nodes[top, 1] = start + left, size - left
            nodes[top + 1, 0], nodes[top + 1, 1] = start, left
            top += 1


@register_jitable
def new_words() -> Any:
    return np.zeros(MOST_DRAWS // FIELDS_PER_WORD + 2 * BATCH_WORDS, np.uint64)


@register_jitable(forceinline=True)
def batch_state(key: Key, replicate: int, start: int, batch: int) -> State:
    """The generator's first state for one batch of `position_words` calls."""
    c0, c1, c2, c3, k0, k1 = first_state(key, POSITIONS, replicate, start, batch * WORD_LANES)
    return counting(c0, 1), counting(c1, 0), counting(c2, 0), counting(c3, 0), k0, k1


@register_jitable(forceinline=True)
def store_batch(even: Any, odd: Any, words: Any, batch: int) -> None:
    store_in_turn(even, odd, address(words) + 8 * BATCH_WORDS * batch)


@register_jitable
def draw_words(key: Key, replicate: int, start: int, draws: int, words: Any, first_batch: int) -> None:
    """Fill `words`, from a batch on, with enough position words for `draws` draws in the block at `start`."""
    for batch in range(first_batch, -(-min(draws, MOST_DRAWS) // BATCH_DRAWS)):
        even, odd = philox(batch_state(key, replicate, start, batch))
        store_batch(even, odd, words, batch)


@register_jitable
def count_block(key: Key, replicate: int, start: int, size: int, draws: int, words: Any, counts: Any) -> None:
    """Set `counts[:size]` to the number of times that each row of a block is drawn."""
    draw_words(key, replicate, start, draws, words, 0)
    for i in range(size):
        counts[i] = 0
    whole = draws // FIELDS_PER_WORD
    for i in range(whole):
        word = words[i]
        for field in range(FIELDS_PER_WORD):
            counts[position(word, field, size)] += 1
    for field in range(draws - whole * FIELDS_PER_WORD):
        counts[position(words[whole], field, size)] += 1


@register_jitable
def units_before(units: Any, first: int, limit: int) -> int:
    """The first place from `first` at which the rising `units` reach `limit`."""
    while first < len(units) and units[first] < limit:
        first += 1
    return first
