"""A replicate's k-th smallest draw, from one walk down the tree and one block."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import register_jitable

from gpudds_kernels.common.draws import is_block, left_size, right_draws
from gpudds_kernels.common.philox import Key
from gpudds_kernels.cpu.compiler import KEY, kernel, reads, writes
from gpudds_kernels.cpu.walk import count_block, new_words
from gpudds_kernels.operations import BLOCK_ROWS

_STRIDE = 32


@register_jitable
def _block_of_rank(n: int, key: Key, replicate: int, rank: int) -> tuple[int, int, int, int]:
    """The start, size and draws of the block that holds the draw of this rank, and the draws before it."""
    start, size, draws, before = 0, n, n, 0
    while not is_block(size):
        left = left_size(size)
        right = right_draws(draws, start, size, key, replicate)
        if rank < before + draws - right:
            size, draws = left, draws - right
        else:
            start, size, draws, before = start + left, size - left, right, before + draws - right
    return start, size, draws, before


@register_jitable
def _row_of_rank(counts: Any, size: int, rank: int) -> int:
    row = 0
    while row + _STRIDE < size:
        passed = np.int32(0)
        for i in range(_STRIDE):
            passed = np.int32(passed + counts[np.uint64(row + i)])
        if rank < passed:
            break
        row, rank = row + _STRIDE, rank - int(passed)
    while rank >= counts[row]:
        row, rank = row + 1, rank - counts[row]
    return row


@kernel(types.int64, KEY, reads("i8"), reads("i8"), writes("i8", 2))
def _order_statistics(n: int, key: Key, replicates: Any, ranks: Any, out: Any) -> None:
    words = new_words()
    counts = np.zeros(BLOCK_ROWS, np.int32)
    for r in range(len(replicates)):
        start = size = draws = before = 0
        for k in range(len(ranks)):
            if not before <= ranks[k] < before + draws:
                start, size, draws, before = _block_of_rank(n, key, replicates[r], ranks[k])
                count_block(key, replicates[r], start, size, draws, words, counts)
            out[r, k] = start + _row_of_rank(counts, size, ranks[k] - before)


def order_statistics(n: int, key: Key, replicates: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    out = np.empty((len(replicates), len(ranks)), np.int64)
    _order_statistics(n, key, replicates, ranks, out)
    return out
