"""Lay two sparse matrices over each other, by sorting their entries' places."""

import cupy
import numpy as np

from gpudds_kernels.csr import Csr
from gpudds_kernels.cuda.sparse_layout import entry_rows


def overlaid(a: Csr, b: Csr) -> tuple[Csr, Csr]:
    columns = a.shape[1]
    keys = cupy.concatenate([entry_rows(x) * columns + x.indices for x in (a, b)])
    order = cupy.argsort(keys, kind="stable")
    keys, first = keys[order], cupy.ones(len(keys), bool)
    first[1:] = keys[1:] != keys[:-1]
    union, slots = keys[first], cupy.empty(len(keys), np.int64)
    slots[order] = first.cumsum() - 1
    indices = (union % max(columns, 1)).astype(np.int32)
    indptr = cupy.searchsorted(union, cupy.arange(len(a) + 1) * columns)
    left, right = cupy.zeros(len(union), a.dtype), cupy.zeros(len(union), b.dtype)
    left[slots[: a.nnz]], right[slots[a.nnz :]] = a.data, b.data
    return Csr(left, indices, indptr, columns), Csr(right, indices, indptr, columns)
