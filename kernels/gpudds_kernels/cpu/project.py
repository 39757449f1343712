"""Centre rows and multiply them by a small matrix, a cache-sized tile at a time."""

from typing import Any

import numpy as np

from gpudds_kernels.cpu.blocks import centre_tile, line_offsets, multiply
from gpudds_kernels.cpu.compiler import any_matrix, kernel, reads, writes
from gpudds_kernels.cpu.simd import address, aligned_zeros, keep_alive, padded_width

TILE_ROWS = 32


@kernel(any_matrix, reads("f8"), reads("f8"), reads("f8", 2), writes("f8", 2))
def _project(x: Any, origin: Any, offset: Any, matrix: Any, out: Any) -> None:
    n, p = x.shape
    k = matrix.shape[1]
    tile = aligned_zeros(TILE_ROWS, padded_width(p))
    centre = aligned_zeros(2, padded_width(p))
    unused_sums = aligned_zeros(1, padded_width(p))
    right = aligned_zeros(p, padded_width(k))
    product = aligned_zeros(TILE_ROWS, padded_width(k))
    for i in range(p):
        centre[0, i], centre[1, i] = origin[i], offset[i]
        for j in range(k):
            right[i, j] = matrix[i, j]
    lines = np.zeros(TILE_ROWS * (p // 8 + 2), np.int64)
    line_count = line_offsets(x, TILE_ROWS, lines)
    for row in range(0, n, TILE_ROWS):
        rows = min(TILE_ROWS, n - row)
        centre_tile(x, row, rows, centre, tile, unused_sums)
        next_tile = address(x) + (row + rows) * x.strides[0]
        multiply(tile, rows, p, right, k, product, (next_tile, address(lines), line_count))
        for i in range(rows):
            for j in range(k):
                out[np.uint64(row + i), j] = product[i, j]
        product.fill(0.0)
    keep_alive(lines)


def project(
    x: np.ndarray, origin: np.ndarray, offset: np.ndarray, matrix: np.ndarray, out: np.ndarray
) -> None:
    _project(x, *map(np.ascontiguousarray, (origin, offset, matrix)), out)
