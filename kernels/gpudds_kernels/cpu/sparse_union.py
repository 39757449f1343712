"""Lay two sparse matrices over each other, by merging their rows."""

from functools import cache
from typing import Any

import numpy as np

from gpudds_kernels.cpu.compiler import kernel, reads, writes
from gpudds_kernels.csr import Csr


def _merge(
    a: Any,
    a_indices: Any,
    a_indptr: Any,
    b: Any,
    b_indices: Any,
    b_indptr: Any,
    left: Any,
    right: Any,
    indices: Any,
    indptr: Any,
) -> None:
    i = j = size = np.uint64(0)
    for row in range(1, len(indptr)):
        a_stop, b_stop = np.uint64(a_indptr[row]), np.uint64(b_indptr[row])
        while i < a_stop and j < b_stop:
            # Both are read and one is dropped, which costs less than a branch that cannot be predicted.
            own, other, value, beside = a_indices[i], b_indices[j], a[i], b[j]
            left[size] = value if own <= other else a.dtype.type(0)
            right[size] = beside if other <= own else b.dtype.type(0)
            indices[size] = min(own, other)
            i, j, size = i + np.uint64(own <= other), j + np.uint64(other <= own), size + np.uint64(1)
        while i < a_stop:
            left[size], right[size], indices[size] = a[i], 0, a_indices[i]
            i, size = i + np.uint64(1), size + np.uint64(1)
        while j < b_stop:
            left[size], right[size], indices[size] = 0, b[j], b_indices[j]
            j, size = j + np.uint64(1), size + np.uint64(1)
        indptr[row] = size


@cache
def _merge_of(a: np.dtype, b: np.dtype) -> Any:
    places = reads("i4"), reads("i8")
    return kernel(reads(a), *places, reads(b), *places, *map(writes, (a, b, "i4", "i8")))(_merge)


def overlaid(a: Csr, b: Csr) -> tuple[Csr, Csr]:
    left, right, indices = (np.empty(a.nnz + b.nnz, dtype) for dtype in (a.dtype, b.dtype, np.int32))
    indptr = np.zeros(len(a) + 1, np.int64)
    merge = _merge_of(a.dtype, b.dtype)
    merge(a.data, a.indices, a.indptr, b.data, b.indices, b.indptr, left, right, indices, indptr)
    first = Csr(left[: indptr[-1]], indices[: indptr[-1]], indptr, a.shape[1])
    return first, first.with_data(right[: indptr[-1]])
