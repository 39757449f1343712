"""Sums down the columns that make no columns x columns matrix: a tile at a time, into cuBLAS."""

import cupy
import numpy as np

from gpudds_kernels.arrays import Array
from gpudds_kernels.cuda.project import shifted_tiles


def shifted_squares(x: Array, origin: np.ndarray, weights: Array | None) -> tuple[np.ndarray, np.ndarray]:
    with x.device:
        sums, squares = cupy.zeros(len(origin)), cupy.zeros(len(origin))
        for rows, tile in shifted_tiles(x, origin):
            counts = cupy.ones(len(tile)) if weights is None else weights[rows]
            sums += counts @ tile
            tile *= tile
            squares += counts @ tile
        return sums.get(), squares.get()


def cross_product(x: Array, origin: np.ndarray, offset: np.ndarray, y: Array) -> np.ndarray:
    with x.device:
        total, shift = cupy.zeros((len(origin), y.shape[1])), cupy.asarray(offset, np.float64)
        for rows, tile in shifted_tiles(x, origin):
            tile -= shift
            total += tile.T @ y[rows]
        return total.get()
