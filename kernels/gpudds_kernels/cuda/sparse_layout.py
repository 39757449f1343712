"""Rearrange sparse rows with CuPy's scans, searches and stable sorts."""

import cupy
import numpy as np

from gpudds_kernels.arrays import Array
from gpudds_kernels.csr import Csr


def pointers(lengths: Array) -> Array:
    """Where runs of these lengths start, and where the last one stops."""
    return cupy.concatenate([cupy.zeros(1, np.int64), lengths.cumsum(dtype=np.int64)])


def runs_of(indptr: Array, total: int) -> Array:
    """The run that each of `total` items falls in."""
    return cupy.searchsorted(indptr, cupy.arange(total, dtype=np.int64), side="right") - 1


def _gathered(starts: Array, lengths: Array) -> tuple[Array, Array, Array]:
    """For runs of items laid end to end: their pointers, and each item's run and old position."""
    indptr = pointers(lengths)
    runs = runs_of(indptr, int(indptr[-1]))
    return indptr, runs, (starts - indptr[:-1])[runs] + cupy.arange(len(runs), dtype=np.int64)


def entry_rows(x: Csr) -> Array:
    return runs_of(x.indptr, x.nnz)


def inspect_indices(x: Csr) -> tuple[int, bool]:
    rising = cupy.empty(x.nnz + 1, bool)
    cupy.greater(x.indices[1:], x.indices[:-1], out=rising[1:-1])
    rising[x.indptr] = True
    return int(x.indices.view(np.uint32).max()), bool(rising.all())


def marked_entries(x: Csr, marks: Array) -> Csr:
    kept = cupy.flatnonzero(marks)
    return Csr(x.data[kept], x.indices[kept], cupy.searchsorted(kept, x.indptr), x.shape[1])


def take_rows(x: Csr, rows: np.ndarray) -> Csr:
    chosen = cupy.asarray(rows, np.int64)
    starts = x.indptr[chosen]
    indptr, _, entries = _gathered(starts, x.indptr[chosen + 1] - starts)
    return Csr(x.data[entries], x.indices[entries], indptr, x.shape[1])


def take_columns(x: Csr, columns: np.ndarray) -> Csr:
    copies = np.bincount(columns, minlength=x.shape[1])
    firsts = cupy.asarray(copies.cumsum() - copies)
    stops, entries, slots = _gathered(firsts[x.indices], cupy.asarray(copies)[x.indices])
    indices = cupy.asarray(np.argsort(columns, kind="stable"), np.int32)[slots]
    if (np.diff(columns) < 0).any():
        order = (entry_rows(x)[entries] * len(columns) + indices).argsort()
        entries, indices = entries[order], indices[order]
    return Csr(x.data[entries], indices, stops[x.indptr], len(columns))


def by_columns(x: Csr) -> tuple[Array, Array]:
    """The entries in order of column and then of row, and where each column starts among them."""
    order = cupy.argsort(x.indices, kind="stable")
    return order, cupy.searchsorted(x.indices[order], cupy.arange(x.shape[1] + 1, dtype=np.int32))


def transposed(x: Csr, columns: slice = slice(None)) -> Csr:
    first, stop, _ = columns.indices(x.shape[1])
    if stop - first < x.shape[1]:
        x = take_columns(x, np.arange(first, stop))
    order, indptr = by_columns(x)
    return Csr(x.data[order], entry_rows(x)[order].astype(np.int32), indptr, len(x))


def expanded(x: Csr) -> Array:
    dense = cupy.zeros(x.shape, x.dtype)
    dense[entry_rows(x), x.indices] = x.data
    return dense


def dense_column(x: Csr, column: int) -> Array:
    dense, entries = cupy.zeros(len(x), x.dtype), cupy.flatnonzero(x.indices == column)
    dense[cupy.searchsorted(x.indptr, entries, side="right") - 1] = x.data[entries]
    return dense


def per_entry(x: Csr, axis: int, vector: Array) -> Array:
    return vector[entry_rows(x) if axis else x.indices]
