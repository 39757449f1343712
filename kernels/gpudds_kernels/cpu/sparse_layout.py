"""Rearrange sparse rows, mostly by SciPy."""

from typing import Any

import numpy as np

from gpudds_kernels.cpu.compiler import kernel, reads, writes
from gpudds_kernels.csr import Csr


@kernel(writes, writes("i4"), reads("i8"), reads("u1"), reads("i4"), reads("i8"))
def _copy_rows(data: Any, indices: Any, indptr: Any, old_bytes: Any, old_indices: Any, starts: Any) -> None:
    old_data = old_bytes.view(data.dtype)
    for row in range(len(starts)):
        source, target = np.uint64(starts[row]), np.uint64(indptr[row])
        for k in range(np.uint64(indptr[row + 1] - indptr[row])):
            data[target + k], indices[target + k] = old_data[source + k], old_indices[source + k]


def take_rows(x: Csr, rows: np.ndarray) -> Csr:
    starts, indptr = x.indptr.take(rows), np.zeros(len(rows) + 1, np.int64)
    np.cumsum(x.indptr[1:].take(rows) - starts, out=indptr[1:])
    data, indices = np.empty(indptr[-1], f"u{x.dtype.itemsize}"), np.empty(indptr[-1], np.int32)
    _copy_rows(data, indices, indptr, x.data.view(np.uint8), x.indices, starts)
    return Csr(data.view(x.dtype), indices, indptr, x.shape[1])


def take_columns(x: Csr, columns: np.ndarray) -> Csr:
    taken = x.matrix()[:, columns]
    if (np.diff(columns) < 0).any():
        taken.has_sorted_indices = False
        taken.sort_indices()
    return Csr.of(taken)


def transposed(x: Csr) -> Csr:
    return Csr.of(x.matrix().tocsc().T)


def expanded(x: Csr) -> np.ndarray:
    return x.matrix().toarray()


def entry_rows(x: Csr) -> np.ndarray:
    return np.repeat(np.arange(len(x)), np.diff(x.indptr))


def per_entry(x: Csr, axis: int, vector: np.ndarray) -> np.ndarray:
    return np.repeat(vector, np.diff(x.indptr)) if axis else vector.take(x.indices, mode="wrap")
