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


@register_jitable
def _add_lower_gram(tile: Any, rows: int, columns: int, gram: Any, ahead: Any) -> None:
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


@kernel(any_matrix, reads("f8"), writes("f8"), writes("f8", 2))
def _shifted_gram(x: Any, origin: Any, sums: Any, gram: Any) -> None:
    n, p = x.shape
    width = padded_width(p)
    tile_rows = min(TILE_ROWS, n)
    tile = aligned_zeros(tile_rows, width)
    centre = aligned_zeros(2, width)
    recent_sums = aligned_zeros(1, width)
    recent_gram = aligned_zeros(width, width)
    for j in range(p):
        centre[0, j] = origin[j]
    lines = np.zeros(tile_rows * (width // 8 + 1), np.int64)
    line_count = line_offsets(x, tile_rows, lines)
    for row in range(0, n, TILE_ROWS):
        rows = min(TILE_ROWS, n - row)
        centre_tile(x, row, rows, centre, tile, recent_sums)
        next_tile = address(x) + (row + rows) * x.strides[0]
        _add_lower_gram(tile, rows, p, recent_gram, (next_tile, address(lines), line_count))
        if row + rows == n or (row + rows) % (TILE_ROWS * TILES_PER_FLUSH) == 0:
            for i in range(p):
                sums[i] += recent_sums[0, i]
                recent_sums[0, i] = 0.0
                for j in range(i + 1):
                    gram[i, j] += recent_gram[i, j]
                    recent_gram[i, j] = 0.0
    for i in range(p):
        for j in range(i):
            gram[j, i] = gram[i, j]
    keep_alive(lines)


def shifted_gram(x: np.ndarray, origin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    sums, gram = np.zeros(len(origin)), np.zeros((len(origin), len(origin)))
    _shifted_gram(x, origin, sums, gram)
    return sums, gram
