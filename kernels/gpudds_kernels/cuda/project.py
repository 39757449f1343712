"""Centred rows times a small matrix: a tile at a time, into cuBLAS."""

from collections.abc import Iterator

import cupy
import numpy as np

from gpudds_kernels.arrays import Array
from gpudds_kernels.cuda.launch import SCRATCH_BYTES


def shifted_tiles(x: Array, origin: np.ndarray) -> Iterator[tuple[slice, Array]]:
    """Yield runs of rows with `x[rows] - origin`, C-ordered float64, in a buffer that the next run reuses."""
    height = max(SCRATCH_BYTES // (8 * x.shape[1]), 1)
    buffer = cupy.empty((min(height, len(x)), x.shape[1]))
    shift = cupy.asarray(origin, np.float64)
    for start in range(0, len(x), height):
        rows = slice(start, start + height)
        yield rows, cupy.subtract(x[rows], shift, out=buffer[: len(x) - start])


def project(x: Array, origin: np.ndarray, offset: np.ndarray, matrix: np.ndarray, out: Array) -> None:
    if not out.size:
        return
    with x.device:
        shift, factor = cupy.asarray(offset, np.float64), cupy.asarray(matrix, np.float64)
        for rows, tile in shifted_tiles(x, origin):
            tile -= shift
            cupy.dot(tile, factor, out=out[rows])
