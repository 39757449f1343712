"""Which rows a bootstrap replicate draws.

The rows form a binary tree. A node splits at the largest power of two below its size, and a binomial draw
divides its draws between the halves. A node is a block once its size is a power of two up to `BLOCK_ROWS`, so
the rows after the last full block make a few shorter ones. Inside a block each position is a bit field of a
random word, which is unbiased with no rejection.
"""

import numpy as np
from numba.extending import register_jitable

from gpudds_kernels.common.philox import POSITIONS, Key, Word, random_words
from gpudds_kernels.common.samplers import binomial
from gpudds_kernels.operations import BLOCK_ROWS

FIELD_BITS = BLOCK_ROWS.bit_length() - 1
FIELDS_PER_WORD = 64 // FIELD_BITS
DRAWS_PER_CALL = 2 * FIELDS_PER_WORD


@register_jitable
def is_block(size: int) -> bool:
    return size <= BLOCK_ROWS and size & (size - 1) == 0


@register_jitable
def left_size(size: int) -> int:
    """The largest power of two below `size`."""
    bits = size - 1
    bits |= bits >> 1
    bits |= bits >> 2
    bits |= bits >> 4
    bits |= bits >> 8
    bits |= bits >> 16
    bits |= bits >> 32
    return (bits >> 1) + 1


@register_jitable
def right_draws(draws: int, start: int, size: int, key: Key, replicate: int) -> int:
    """How many of a node's draws go to its right half. The row at the split names the node."""
    left = left_size(size)
    return binomial(draws, (size - left) / size, key, replicate, start + left)


@register_jitable
def block_around(row: int, n: int) -> tuple[int, int]:
    """The start and size of the block that holds `row`."""
    size = BLOCK_ROWS
    while (row & -size) + size > n:
        size >>= 1
    return row & -size, size


@register_jitable
def block_draws(row: int, n: int, key: Key, replicate: int) -> int:
    """How many draws land in the block that holds `row`, by a walk from the root."""
    start, size, draws = 0, n, n
    while not is_block(size):
        left = left_size(size)
        right = right_draws(draws, start, size, key, replicate)
        if row < start + left:
            size, draws = left, draws - right
        else:
            start, size, draws = start + left, size - left, right
    return draws


@register_jitable(forceinline=True)
def position_words(key: Key, replicate: int, start: int, call: int) -> tuple[Word, Word]:
    """The words that hold draws `call * DRAWS_PER_CALL` onward of the block at `start`."""
    return random_words(key, POSITIONS, replicate, start, call)


@register_jitable
def position(word: Word, field: int, size: int) -> Word:
    """The row, within a block of `size`, that one field of a word draws."""
    return (word >> np.uint64(field * FIELD_BITS)) & np.uint64(size - 1)
