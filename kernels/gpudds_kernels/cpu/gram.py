"""Column sums and the Gram matrix in one pass: centre a tile into the cache, then multiply it by itself."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from gpudds_kernels.cpu.blocks import (
    BLOCK_VECTORS,
    VECTOR_BYTES,
    add_product,
    centre_tile,
    line_offsets,
    prefetch_pace,
)
from gpudds_kernels.cpu.compiler import any_matrix, kernel, reads, writes
from gpudds_kernels.cpu.simd import LANES, address, aligned_zeros, keep_alive, padded_width

TILE_ROWS = 128
"""A block's three vectors of this many rows stay in the first-level cache."""

TILES_PER_FLUSH = 64
"""Sums are added in three levels, so that rounding does not grow with the number of rows."""

_UNWEIGHTED = np.empty(0)


@register_jitable
def add_lower_gram(tile: Any, rows: int, columns: int, gram: Any, ahead: Any) -> None:
    vectors = -(-columns // LANES)
    groups = -(-vectors // BLOCK_VECTORS)
    blocks = groups * vectors - BLOCK_VECTORS * groups * (groups - 1) // 2
    pace = prefetch_pace(ahead[2], blocks * rows)
    cursor = 0
    for j in range(0, vectors, BLOCK_VECTORS):
        for i in range(j, vectors):
            add_product(
                (address(tile) + i * VECTOR_BYTES, 8, tile.strides[0]),
                (address(tile) + j * VECTOR_BYTES, tile.strides[0]),
                (address(gram) + i * LANES * gram.strides[0] + j * VECTOR_BYTES, gram.strides[0]),
                min(LANES, columns - i * LANES),
                min(BLOCK_VECTORS, i + 1 - j),
                rows,
                (ahead[0], ahead[1], cursor, pace),
            )
            cursor += rows * pace


@register_jitable
def weigh_tile(tile: Any, weights: Any, sums: Any) -> None:
    """Add the weighted rows to `sums`, and scale each row by its weight's square root."""
    for i in range(len(weights)):
        weight, root = weights[i], np.sqrt(weights[i])
        for j in range(tile.shape[1]):
            sums[0, j] += weight * tile[i, j]
            tile[i, j] *= root


@register_jitable
def flush_is_due(done: int, rows: int) -> bool:
    return done == rows or done % (TILE_ROWS * TILES_PER_FLUSH) == 0


@register_jitable
def flush(recent: Any, gram: Any, last: bool) -> None:
    """Move the lower triangle of `recent` into `gram`, and mirror it at the end."""
    for i in range(len(gram)):
        for j in range(i + 1):
            gram[i, j] += recent[i, j]
            recent[i, j] = 0.0
    for i in range(len(gram) if last else 0):
        for j in range(i):
            gram[j, i] = gram[i, j]


@kernel(any_matrix, reads("f8"), reads("f8"), writes("f8"), writes("f8", 2))
def _shifted_gram(x: Any, origin: Any, weights: Any, sums: Any, gram: Any) -> None:
    n, p = x.shape
    width = padded_width(p)
    tile_rows = min(TILE_ROWS, n)
    tile = aligned_zeros(tile_rows, width)
    centre = aligned_zeros(2, width)
    recent_sums = aligned_zeros(1, width)
    plain_sums = aligned_zeros(1, width) if len(weights) else recent_sums
    recent_gram = aligned_zeros(width, width)
    for j in range(p):
        centre[0, j] = origin[j]
    lines = np.zeros(tile_rows * (width // 8 + 1), np.int64)
    line_count = line_offsets(x, tile_rows, lines)
    for row in range(0, n, TILE_ROWS):
        rows = min(TILE_ROWS, n - row)
        centre_tile(x, row, rows, centre, tile, plain_sums)
        if len(weights):
            weigh_tile(tile, weights[row : row + rows], recent_sums)
        next_tile = address(x) + (row + rows) * x.strides[0]
        add_lower_gram(tile, rows, p, recent_gram, (next_tile, address(lines), line_count))
        if flush_is_due(row + rows, n):
            for i in range(p):
                sums[i] += recent_sums[0, i]
                recent_sums[0, i] = 0.0
            flush(recent_gram, gram, row + rows == n)
    keep_alive(lines)


def row_weights(weights: np.ndarray | None) -> np.ndarray:
    """The kernels take an empty array for no weights."""
    return _UNWEIGHTED if weights is None else np.ascontiguousarray(weights)


def shifted_gram(x: np.ndarray, origin: np.ndarray, weights: Any = None) -> tuple[np.ndarray, np.ndarray]:
    sums, gram = np.zeros(len(origin)), np.zeros((len(origin), len(origin)))
    _shifted_gram(x, origin, row_weights(weights), sums, gram)
    return sums, gram
