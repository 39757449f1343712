"""Rearrange sparse rows. The kernels move values as unsigned integers, so types of one size share them."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numba import types

from gpudds_kernels.cpu.compiler import kernel, reads, writes
from gpudds_kernels.cpu.sparse_folds import entries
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


@kernel(writes, writes("i4"), writes("i8"), reads("u1"), reads("i4"), reads("i8"), types.int64)
def _append_to_rows(
    data: Any, indices: Any, ends: Any, old_bytes: Any, old_indices: Any, old_indptr: Any, shift: int
) -> None:
    old_data = old_bytes.view(data.dtype)
    for row in range(len(ends)):
        source, target = np.uint64(old_indptr[row]), np.uint64(ends[row])
        length = old_indptr[row + 1] - old_indptr[row]
        for k in range(np.uint64(length)):
            data[target + k], indices[target + k] = old_data[source + k], old_indices[source + k] + shift
        ends[row] += length


def side_by_side(pieces: Sequence[Csr], shifts: Sequence[int], width: int) -> Csr:
    dtype, indptr = pieces[0].dtype, reduce(np.add, (piece.indptr for piece in pieces))
    if any(piece.dtype != dtype for piece in pieces):
        raise TypeError("sparse pieces must have one type to be joined")
    data, indices = np.empty(indptr[-1], f"u{dtype.itemsize}"), np.empty(indptr[-1], np.int32)
    ends = indptr[:-1].copy()
    for x, shift in zip(pieces, shifts, strict=True):
        _append_to_rows(data, indices, ends, x.data.view(np.uint8), x.indices, x.indptr, shift)
    return Csr(data.view(dtype), indices, indptr, width)


@kernel(reads("i4"), reads("i8"), reads("i4"), writes("i8"))
def _count_kept(indices: Any, indptr: Any, places: Any, out: Any) -> None:
    count = 0
    for row in range(len(indptr) - 1):
        for entry in entries(indptr, row):
            count += places[np.uint32(indices[entry])] >= 0
        out[row + 1] = count


@kernel(writes, writes("i4"), reads("u1"), reads("i4"), reads("i4"))
def _copy_kept(data: Any, indices: Any, old_bytes: Any, old_indices: Any, places: Any) -> None:
    old_data, size = old_bytes.view(data.dtype), np.uint64(0)
    for entry in range(len(old_indices)):
        # Each is written and some are then written over, which spares a branch that cannot be predicted.
        place = places[np.uint32(old_indices[entry])]
        data[size], indices[size] = old_data[entry], place
        size += np.uint64(place >= 0)


def _rising_columns(x: Csr, columns: np.ndarray) -> Csr:
    places, indptr = np.full(x.shape[1], -1, np.int32), np.zeros(len(x) + 1, np.int64)
    places[columns] = np.arange(len(columns))
    _count_kept(x.indices, x.indptr, places, indptr)
    data, indices = (np.empty(indptr[-1] + 1, dtype) for dtype in (f"u{x.dtype.itemsize}", np.int32))
    _copy_kept(data, indices, x.data.view(np.uint8), x.indices, places)
    return Csr(data[:-1].view(x.dtype), indices[:-1], indptr, len(columns))


def take_columns(x: Csr, columns: np.ndarray) -> Csr:
    if (columns[1:] > columns[:-1]).all():
        return _rising_columns(x, columns)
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
