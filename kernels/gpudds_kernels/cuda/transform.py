"""Rotate rows or solve them against a triangle: inside the fused Gram kernel, or a panel at a time."""

from collections.abc import Iterator

import cupy
import numpy as np

from gpudds_kernels.arrays import Array
from gpudds_kernels.cuda.gram import Transform, fused, shifted_gram, square_roots
from gpudds_kernels.cuda.launch import SCRATCH_BYTES
from gpudds_kernels.cuda.project import shifted_tiles
from gpudds_kernels.cuda.strips import FUSED_COLUMNS


def _solve_by_panels(tile: Array, unit: np.ndarray, on_device: Array) -> Array:
    """Overwrite `tile`. cuBLAS takes out the earlier panels, and the kernel solves the diagonal block."""
    for first in range(0, len(unit), FUSED_COLUMNS):
        panel = slice(first, first + FUSED_COLUMNS)
        if first:
            tile[:, panel] -= tile[:, :first] @ on_device[:first, panel]
        solved = cupy.empty(tile[:, panel].shape)
        zeros = np.zeros(solved.shape[1])
        solve_rows(tile[:, panel], zeros, zeros, unit[panel, panel], solved)
        tile[:, panel] = solved
    return tile


def _transformed_tiles(
    x: Array, origin: np.ndarray, offset: np.ndarray, matrix: np.ndarray, solve: bool
) -> Iterator[tuple[slice, Array]]:
    shift, on_device = cupy.asarray(offset, np.float64), cupy.asarray(matrix, np.float64)
    for rows, tile in shifted_tiles(x, origin):
        tile -= shift
        yield rows, _solve_by_panels(tile, matrix, on_device) if solve else tile @ on_device


def transformed_gram(
    x: Array, origin: np.ndarray, offset: np.ndarray, matrix: np.ndarray, solve: bool, weights: Array | None
) -> np.ndarray:
    p, k = matrix.shape
    with x.device:
        if p <= FUSED_COLUMNS:
            transform = Transform(offset, np.pad(matrix, ((0, 0), (0, p - k))), solve)
            return fused(x, origin, np.arange(p), square_roots(weights), transform)[1][:k, :k]
        gram = np.zeros((k, k))
        for rows, tile in _transformed_tiles(x, origin, offset, matrix, solve):
            gram += shifted_gram(tile, np.zeros(k), None if weights is None else weights[rows])[1]
        return gram


def solve_rows(x: Array, origin: np.ndarray, offset: np.ndarray, unit: np.ndarray, out: Array) -> None:
    with x.device:
        if len(unit) <= FUSED_COLUMNS:
            fused(x, origin, np.arange(len(unit)), None, Transform(offset, unit, True, out))
            return
        for rows, tile in _transformed_tiles(x, origin, offset, unit, True):
            out[rows] = tile


def solve_and_multiply(x: Array, unit: np.ndarray, matrix: np.ndarray, out: Array) -> None:
    zeros = np.zeros(len(unit))
    solve_rows(x, zeros, zeros, unit, out)
    with x.device:
        on_device, height = cupy.asarray(matrix, np.float64), max(SCRATCH_BYTES // (8 * len(unit)), 1)
        for start in range(0, len(out), height):
            out[start : start + height] = out[start : start + height] @ on_device
