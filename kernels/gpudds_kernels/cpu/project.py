"""Centre rows and multiply them by a small matrix, a cache-sized tile at a time."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from gpudds_kernels.cpu.blocks import centre_tile, line_offsets, multiply
from gpudds_kernels.cpu.compiler import any_matrix, kernel, reads, writes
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

TILE_ROWS = 32
PANEL_COLUMNS = 512
"""A tile this wide stays in the second-level cache, with the next one beside it."""


@register_jitable
def store_rows(tile: Any, rows: int, out: Any, first: int) -> None:
    """Copy rows to `out[first:]` in whole vectors. Each overwrites what the one before has spilt."""
    k, like = out.shape[1], zero_vector(LANES)
    spilling = max(rows - -(-LANES // max(k, 1)), 0)
    for i in range(spilling):
        source, target = address(tile) + i * tile.strides[0], address(out) + 8 * k * (first + i)
        for j in range(-(-k // LANES)):
            store_vector(load_vector(like, source, j), target, j)
    for i in range(spilling, rows):
        for j in range(k):
            out[np.uint64(first + i), j] = tile[i, j]


@kernel(any_matrix, reads("f8"), reads("f8"), reads("f8", 2), writes("f8", 2))
def _project(x: Any, origin: Any, offset: Any, matrix: Any, out: Any) -> None:
    n, p = x.shape
    k = matrix.shape[1]
    widest = min(p, PANEL_COLUMNS)
    tile = aligned_zeros(TILE_ROWS, padded_width(widest))
    centre = aligned_zeros(2, padded_width(widest))
    unused_sums = aligned_zeros(1, padded_width(widest))
    right = aligned_zeros(widest, padded_width(k))
    product = aligned_zeros(TILE_ROWS, padded_width(k))
    lines = np.zeros(TILE_ROWS * (widest // 8 + 2), np.int64)
    for first in range(0, max(p, 1), PANEL_COLUMNS):
        panel = x[:, first : first + PANEL_COLUMNS]
        columns = panel.shape[1]
        for i in range(columns):
            centre[0, i], centre[1, i] = origin[first + i], offset[first + i]
            for j in range(k):
                right[i, j] = matrix[np.uint64(first + i), j]
        line_count = line_offsets(panel, TILE_ROWS, lines)
        for row in range(0, n, TILE_ROWS):
            rows = min(TILE_ROWS, n - row)
            centre_tile(panel, row, rows, centre, tile, unused_sums)
            for i in range(rows if first else 0):
                for j in range(k):
                    product[i, j] = out[np.uint64(row + i), j]
            next_tile = address(panel) + (row + rows) * x.strides[0]
            multiply(tile, rows, columns, right, k, product, (next_tile, address(lines), line_count))
            store_rows(product, rows, out, row)
            product.fill(0.0)
    keep_alive(lines)


def project(
    x: np.ndarray, origin: np.ndarray, offset: np.ndarray, matrix: np.ndarray, out: np.ndarray
) -> None:
    _project(x, *map(np.ascontiguousarray, (origin, offset, matrix)), out)
