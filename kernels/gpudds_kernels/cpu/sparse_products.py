"""Sparse rows times dense columns. The dense side is padded to whole vectors, which stay in registers."""

from functools import cache
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic, register_jitable

from gpudds_kernels.cpu.compiler import kernel, reads, writes
from gpudds_kernels.cpu.simd import (
    LANES,
    address,
    aligned_zeros,
    keep_alive,
    load_vector,
    multiply_add,
    round_up,
    splat,
    store_vector,
    zero_vector,
)
from gpudds_kernels.cpu.sparse_folds import CSR, entries
from gpudds_kernels.csr import Csr


@intrinsic
def _add_scaled(typing: Any, total: Any, factor: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return multiply_add(builder, splat(builder, arguments[1]), arguments[2], arguments[0])

    return total(total, types.float64, total), build


@register_jitable(forceinline=True)
def _combine_rows(data: Any, indices: Any, span: Any, source: int, stride: int, out: int, count: int) -> None:
    """Write `count` vectors, a constant up to four, of a sum of the dense rows at `source`."""
    a = b = c = d = zero_vector(LANES)
    for entry in span:
        value, row = np.float64(data[entry]), source + indices[entry] * stride
        a = _add_scaled(a, value, load_vector(a, row, 0))
        if count > 1:
            b = _add_scaled(b, value, load_vector(a, row, 1))
        if count > 2:
            c = _add_scaled(c, value, load_vector(a, row, 2))
        if count > 3:
            d = _add_scaled(d, value, load_vector(a, row, 3))
    store_vector(a, out, 0)
    store_vector(b, out, 1)
    store_vector(c, out, 2)
    store_vector(d, out, 3)


@kernel(*CSR, reads("f8", 2, "A"), writes("f8", 2))
def _multiply(data: Any, indices: Any, indptr: Any, matrix: Any, out: Any) -> None:
    p, k = matrix.shape
    width = round_up(k, LANES)
    padded, sums = aligned_zeros(p, width), aligned_zeros(1, width + 4 * LANES)
    for i in range(p):
        for j in range(k):
            padded[i, j] = matrix[i, j]
    for row in range(len(out)):
        span = entries(indptr, row)
        for j in range(0, width, 4 * LANES):
            source, target, left = address(padded) + 8 * j, address(sums) + 8 * j, (width - j) // LANES
            if left >= 4:
                _combine_rows(data, indices, span, source, 8 * width, target, 4)
            elif left == 3:
                _combine_rows(data, indices, span, source, 8 * width, target, 3)
            elif left == 2:
                _combine_rows(data, indices, span, source, 8 * width, target, 2)
            else:
                _combine_rows(data, indices, span, source, 8 * width, target, 1)
        for j in range(k):
            out[row, j] = sums[0, j]
    keep_alive(padded)


@kernel(*CSR, reads("f8", 2, "A"), writes("f8", 2))
def _multiply_transposed(data: Any, indices: Any, indptr: Any, y: Any, out: Any) -> None:
    p, k = out.shape
    width = round_up(k, LANES)
    sums, padded, like = aligned_zeros(p, width), aligned_zeros(1, width), zero_vector(LANES)
    for row in range(len(y)):
        for j in range(k):
            padded[0, j] = y[row, j]
        for entry in entries(indptr, row):
            value, target = np.float64(data[entry]), address(sums) + indices[entry] * 8 * width
            for j in range(width // LANES):
                total = _add_scaled(
                    load_vector(like, target, j), value, load_vector(like, address(padded), j)
                )
                store_vector(total, target, j)
    for i in range(p):
        for j in range(k):
            out[i, j] = sums[i, j]
    keep_alive(padded)


def _times_vector(data: Any, indices: Any, indptr: Any, turned: bool, vector: Any, out: Any) -> None:
    if turned:
        for row in range(len(vector)):
            factor = vector[row]
            for entry in entries(indptr, row):
                out[np.uint32(indices[entry])] += out.dtype.type(data[entry]) * factor
    else:
        for row in range(len(out)):
            total = out[row]
            for entry in entries(indptr, row):
                total += out.dtype.type(data[entry]) * vector[np.uint32(indices[entry])]
            out[row] = total


@cache
def _times_vector_of(dtype: np.dtype) -> Any:
    return kernel(*CSR, types.boolean, reads(dtype), writes(dtype))(_times_vector)


def _by_columns(x: Csr, turned: bool, dense: np.ndarray) -> np.ndarray:
    out = np.zeros((dense.shape[1], x.shape[turned]), dense.dtype)
    for column, result in zip(dense.T, out, strict=True):
        _times_vector_of(out.dtype)(x.data, x.indices, x.indptr, turned, np.ascontiguousarray(column), result)
    return out.T


def multiply(x: Csr, matrix: np.ndarray, out: np.ndarray) -> None:
    if matrix.shape[1] > 1 and matrix.dtype == np.float64:
        _multiply(x.data, x.indices, x.indptr, matrix, out)
    else:
        out[...] = _by_columns(x, False, matrix)


def multiply_transposed(x: Csr, y: np.ndarray) -> np.ndarray:
    if y.shape[1] == 1 or y.dtype != np.float64:
        return _by_columns(x, True, y)
    out = np.empty((x.shape[1], y.shape[1]))
    _multiply_transposed(x.data, x.indices, x.indptr, y, out)
    return out
