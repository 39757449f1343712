"""Sparse rows times dense columns, with no atomic sums: their bits would vary between runs."""

import cupy

from gpudds_kernels.arrays import Array
from gpudds_kernels.csr import SUM, Csr
from gpudds_kernels.cuda.sparse_folds import fold_into
from gpudds_kernels.cuda.sparse_layout import transposed


def multiply(x: Csr, matrix: Array, out: Array) -> None:
    fold_into(out, x, SUM, out.dtype.type(0), cupy.ascontiguousarray(matrix))


def multiply_transposed(x: Csr, y: Array) -> Array:
    out = cupy.empty((x.shape[1], y.shape[1]), y.dtype)
    multiply(transposed(x), y, out)
    return out
