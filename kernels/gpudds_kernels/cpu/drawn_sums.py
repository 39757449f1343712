"""Add up the rows of one block that each replicate draws. Rows are as wide as the vector `zero`."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from gpudds_kernels.common.draws import DRAWS_PER_CALL, FIELD_BITS, FIELDS_PER_WORD, position, position_words
from gpudds_kernels.common.philox import ROUNDS, Key, Word, next_round, output
from gpudds_kernels.cpu.simd import I64, address, load_vector, pointer, store_vector
from gpudds_kernels.cpu.walk import BATCH_DRAWS, BATCH_WORDS, batch_state, draw_words, store_batch
from gpudds_kernels.operations import BLOCK_ROWS

MOST_TINY_ROWS = 32
"""A block this short would leave most of a batch of the generator unused."""

_WORDS_PER_ROUND, _SPARE_WORDS = divmod(BATCH_WORDS, ROUNDS)

_ONE_IN_EACH_FIELD = np.uint64(sum(1 << FIELD_BITS * field for field in range(FIELDS_PER_WORD)))


@intrinsic(prefer_literal=True)
def _add_rows(typing: Any, chains: Any, block: Any, words: Any, count: Any) -> Any:
    """Add the rows that `count` words draw, in as many chains as a word has fields. It takes addresses."""

    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        sums = cgutils.unpack_tuple(builder, arguments[0])
        rows, first = pointer(builder, arguments[1], sums[0].type), pointer(builder, arguments[2], I64)
        for i in range(count.literal_value):
            word = builder.load(builder.gep(first, [I64(i)]))
            for field in range(FIELDS_PER_WORD):
                row = builder.and_(builder.lshr(word, I64(field * FIELD_BITS)), I64(BLOCK_ROWS - 1))
                # Hidden from the address arithmetic, the shift and the mask can become one instruction.
                row = builder.asm(ir.FunctionType(I64, [I64]), "", "=r,0", [row], side_effect=False)
                sums[field] = builder.fadd(sums[field], builder.load(builder.gep(rows, [row]), align=8))
        return context.make_tuple(builder, chains, sums)

    return chains(chains, types.int64, types.int64, count), build


@register_jitable(forceinline=True)
def _add_total(chains: Any, sums: int, r: int) -> None:
    a, b, c, d, e = chains
    store_vector(load_vector(a, sums, r) + ((a + b) + (c + d) + e), sums, r)


@register_jitable
def add_block(
    zero: Any, block: Any, start: int, key: Key, replicates: Any, draws: Any, scratch: Any, sums: Any
) -> None:
    """Each replicate's rows are added between the generator's rounds for the following one.

    The rounds wait on each other and the rows on the cache, so together they take little longer than either.
    `block` repeats itself up to `BLOCK_ROWS`, since a field of fixed width is quicker to cut out.
    """
    (words, following), rows, batches = scratch, address(block), 0
    for r in range(len(replicates)):
        draw_words(key, replicates[r], start, draws[r], words, batches)
        chains, batches, at = (zero, zero, zero, zero, zero), draws[r] // BATCH_DRAWS, address(words)
        for batch in range(batches):
            state = batch_state(key, replicates[min(r + 1, len(replicates) - 1)], start, batch)
            for _ in range(ROUNDS):
                state = next_round(state)
                chains = _add_rows(chains, rows, at, _WORDS_PER_ROUND)
                at += 8 * _WORDS_PER_ROUND
            even, odd = output(state)
            store_batch(even, odd, following, batch)
            chains = _add_rows(chains, rows, at, _SPARE_WORDS)
            at += 8 * _SPARE_WORDS
        whole = draws[r] // FIELDS_PER_WORD
        for i in range(batches * BATCH_WORDS, whole):
            chains = _add_rows(chains, rows, address(words) + 8 * i, 1)
        a, b, c, d, e = chains
        for field in range(draws[r] - whole * FIELDS_PER_WORD):
            a = a + load_vector(zero, rows, position(words[whole], field, BLOCK_ROWS))
        _add_total((a, b, c, d, e), address(sums), r)
        words, following = following, words


@register_jitable(forceinline=True)
def _only_first(word: Word, fields: int, size: int) -> Word:
    """The word's first positions in a block of `size`, with the row after the block in its other fields."""
    live = (np.uint64(1) << np.uint64(FIELD_BITS * min(max(fields, 0), FIELDS_PER_WORD))) - np.uint64(1)
    past = _ONE_IN_EACH_FIELD * np.uint64(size)
    return (word & (past - _ONE_IN_EACH_FIELD) & live) | (past & ~live)


@register_jitable
def add_tiny_block(
    zero: Any, block: Any, start: int, size: int, key: Key, replicates: Any, draws: Any, words: Any, sums: Any
) -> None:
    """The generator's vectors run across the replicates, and no branch depends on a replicate's draws.

    The row after the block holds zeros.
    """
    for first in range(0, len(replicates), 4 * BATCH_WORDS):
        count, most = min(4 * BATCH_WORDS, len(replicates) - first), 0
        for j in range(count):
            most = max(most, draws[np.uint64(first + j)])
        for call in range(-(-most // DRAWS_PER_CALL)):
            for j in range(count):
                r = np.uint64(first + j)
                even, odd = position_words(key, replicates[r], start, call)
                left = draws[r] - call * DRAWS_PER_CALL
                words[np.uint64(2 * j)] = _only_first(even, left, size)
                words[np.uint64(2 * j + 1)] = _only_first(odd, left - FIELDS_PER_WORD, size)
            for j in range(count):
                chains = _add_rows((zero, zero, zero, zero, zero), address(block), address(words) + 16 * j, 2)
                _add_total(chains, address(sums), first + j)
