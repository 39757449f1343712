"""Sums, extremes and deviations of the stored values in each sparse row or column."""

from functools import cache
from typing import Any

import numpy as np
from numba import types
from numba.extending import register_jitable

from gpudds_kernels.common.folds import folded
from gpudds_kernels.cpu.compiler import kernel, reads, writes
from gpudds_kernels.csr import LEAST, MOST, SUM, Csr

CSR = (reads, reads("i4"), reads("i8"))
"""The types of a kernel's first three arguments: `data`, `indices` and `indptr`."""

LONG_ROW = 32
"""Beyond this many entries a row, NumPy's vectors find its extremes sooner than a plain loop does."""


@register_jitable
def entries(indptr: Any, row: int) -> range:
    """Unsigned positions spare each access Numba's check for a negative index."""
    return range(np.uint64(indptr[row]), np.uint64(indptr[row + 1]))


@register_jitable(forceinline=True)
def _fold_by(how: int, data: Any, indices: Any, indptr: Any, axis: int, out: Any) -> None:
    if axis == 0:
        for entry in range(len(data)):
            column = np.uint32(indices[entry])
            out[column] = folded(how, out[column], out.dtype.type(data[entry]))
    else:
        for row in range(len(out)):
            total = out[row]
            for entry in entries(indptr, row):
                total = folded(how, total, out.dtype.type(data[entry]))
            out[row] = total


def _fold(data: Any, indices: Any, indptr: Any, axis: int, how: int, out: Any) -> None:
    if how == SUM:
        _fold_by(SUM, data, indices, indptr, axis, out)
    elif how == LEAST:
        _fold_by(LEAST, data, indices, indptr, axis, out)
    else:
        _fold_by(MOST, data, indices, indptr, axis, out)


@cache
def _fold_into(dtype: np.dtype) -> Any:
    return kernel(*CSR, types.int64, types.int64, writes(dtype))(_fold)


def fold(x: Csr, axis: int, how: int, start: np.generic) -> np.ndarray:
    out = np.full(x.shape[1 - axis], start)
    if axis and how != SUM and x.nnz > LONG_ROW * len(x):
        filled = np.flatnonzero(np.diff(x.indptr))
        out[filled] = (np.minimum if how == LEAST else np.maximum).reduceat(x.data, x.indptr[filled])
    else:
        _fold_into(out.dtype)(x.data, x.indices, x.indptr, axis, how, out)
    return out


@kernel(*CSR, types.int64, reads("f8"), writes("f8", 2))
def _deviations(data: Any, indices: Any, indptr: Any, axis: int, centres: Any, out: Any) -> None:
    if axis == 0:
        for entry in range(len(data)):
            column = np.uint32(indices[entry])
            deviation = data[entry] - centres[column]
            out[column, 0] += 1.0
            out[column, 1] += deviation
            out[column, 2] += deviation * deviation
    else:
        for row in range(len(out)):
            total = squares = 0.0
            for entry in entries(indptr, row):
                deviation = data[entry] - centres[row]
                total += deviation
                squares += deviation * deviation
            out[row, 0], out[row, 1], out[row, 2] = indptr[row + 1] - indptr[row], total, squares


def deviations(x: Csr, axis: int, centres: np.ndarray) -> np.ndarray:
    out = np.zeros((len(centres), 3))
    _deviations(x.data, x.indices, x.indptr, axis, centres, out)
    return out.T


@kernel(reads("i4"), writes("i8"))
def _count(indices: Any, out: Any) -> None:
    for entry in range(len(indices)):
        out[np.uint32(indices[entry])] += 1


def column_lengths(x: Csr) -> np.ndarray:
    out = np.zeros(x.shape[1], np.int64)
    _count(x.indices, out)
    return out
