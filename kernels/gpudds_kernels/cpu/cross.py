"""Sums down the columns that make no columns x columns matrix: squares, and products with other columns."""

from typing import Any

import numpy as np

from gpudds_kernels.cpu.blocks import (
    BLOCK_VECTORS,
    VECTOR_BYTES,
    add_product,
    centre_tile,
    line_offsets,
    prefetch_pace,
)
from gpudds_kernels.cpu.compiler import any_matrix, kernel, reads, writes
from gpudds_kernels.cpu.gram import row_weights
from gpudds_kernels.cpu.project import PANEL_COLUMNS
from gpudds_kernels.cpu.simd import LANES, address, aligned_zeros, keep_alive, padded_width

TILE_ROWS = 64


@kernel(any_matrix, reads("f8"), reads("f8"), writes("f8", 2))
def _shifted_squares(x: Any, origin: Any, weights: Any, totals: Any) -> None:
    n, p = x.shape
    width = padded_width(min(p, PANEL_COLUMNS))
    tile, centre = aligned_zeros(TILE_ROWS, width), aligned_zeros(2, width)
    recent, unused_sums = aligned_zeros(2, width), aligned_zeros(1, width)
    sums, squares = recent[0], recent[1]
    for row in range(0, n, TILE_ROWS):
        rows = min(TILE_ROWS, n - row)
        for first in range(0, p, PANEL_COLUMNS):
            panel = x[:, first : first + PANEL_COLUMNS]
            for j in range(panel.shape[1]):
                centre[0, j] = origin[np.uint64(first + j)]
            centre_tile(panel, row, rows, centre, tile, unused_sums)
            recent.fill(0.0)
            for i in range(rows):
                weight = weights[row + i] if len(weights) else 1.0
                for j in range(width):
                    sums[j] += weight * tile[i, j]
                    squares[j] += weight * tile[i, j] * tile[i, j]
            for j in range(panel.shape[1]):
                totals[0, np.uint64(first + j)] += sums[j]
                totals[1, np.uint64(first + j)] += squares[j]


def shifted_squares(x: np.ndarray, origin: np.ndarray, weights: Any) -> tuple[np.ndarray, np.ndarray]:
    totals = np.zeros((2, len(origin)))
    _shifted_squares(x, origin, row_weights(weights), totals)
    return totals[0], totals[1]


@kernel(any_matrix, reads("f8"), reads("f8"), reads("f8", 2), writes("f8", 2))
def _cross_product(x: Any, origin: Any, offset: Any, y: Any, out: Any) -> None:
    n, p = x.shape
    k = y.shape[1]
    vectors, width = -(-k // LANES), padded_width(min(p, PANEL_COLUMNS))
    tile, centre, unused_sums = (
        aligned_zeros(TILE_ROWS, width),
        aligned_zeros(2, width),
        aligned_zeros(1, width),
    )
    right, product = aligned_zeros(TILE_ROWS, padded_width(k)), aligned_zeros(width, padded_width(k))
    lines = np.zeros(TILE_ROWS * (width // 8 + 1), np.int64)
    for first in range(0, p, PANEL_COLUMNS):
        panel = x[:, first : first + PANEL_COLUMNS]
        columns = panel.shape[1]
        for j in range(columns):
            centre[0, j], centre[1, j] = origin[first + j], offset[first + j]
        line_count = line_offsets(panel, TILE_ROWS, lines)
        product.fill(0.0)
        for row in range(0, n, TILE_ROWS):
            rows = min(TILE_ROWS, n - row)
            centre_tile(panel, row, rows, centre, tile, unused_sums)
            for i in range(rows):
                for j in range(k):
                    right[i, j] = y[np.uint64(row + i), j]
            next_tile = address(panel) + (row + rows) * x.strides[0]
            pace = prefetch_pace(line_count, -(-vectors // BLOCK_VECTORS) * -(-columns // LANES) * rows)
            cursor = 0
            for j in range(0, vectors, BLOCK_VECTORS):
                for i in range(0, columns, LANES):
                    add_product(
                        (address(tile) + 8 * i, 8, tile.strides[0]),
                        (address(right) + j * VECTOR_BYTES, right.strides[0]),
                        (address(product) + i * product.strides[0] + j * VECTOR_BYTES, product.strides[0]),
                        min(LANES, columns - i),
                        min(BLOCK_VECTORS, vectors - j),
                        rows,
                        (next_tile, address(lines), cursor, pace),
                    )
                    cursor += rows * pace
        for i in range(columns):
            for j in range(k):
                out[first + i, j] = product[i, j]
    keep_alive((lines, tile, right))


def cross_product(x: np.ndarray, origin: np.ndarray, offset: np.ndarray, y: np.ndarray) -> np.ndarray:
    out = np.empty((x.shape[1], y.shape[1]))
    _cross_product(x, *map(np.ascontiguousarray, (origin, offset, y)), out)
    return out
