"""Rearrange sparse rows. The kernels move values as unsigned integers, so types of one size share them."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numba import types

from gpudds_kernels.cpu.compiler import kernel, reads, writes
from gpudds_kernels.cpu.emitting import step
from gpudds_kernels.cpu.sparse_folds import entries
from gpudds_kernels.csr import MOST_COLUMNS, Csr

REPEATED = 16


def _unsigned(count: Any, x: Csr) -> np.ndarray:
    """Room for values of the type of `x`."""
    return np.empty(count, f"u{x.dtype.itemsize}")


@step
def _first_from(indices: Any, indptr: Any, row: int, column: int) -> Any:
    """The position of a row's first entry in `column` or after it, or else of the row's end."""
    place, choices = indptr[row], indptr[row + 1] - indptr[row] + 1
    if column <= 0 or column >= MOST_COLUMNS:
        return np.uint64(place if column <= 0 else indptr[row + 1])
    while choices > 1:
        place += choices // 2 * (indices[np.uint64(place + choices // 2 - 1)] < column)
        choices -= choices // 2
    return np.uint64(place)


@kernel(reads("i4"), reads("i8"))
def _index_faults(indices: Any, indptr: Any) -> tuple[Any, int]:
    """The largest index, with negative ones as very large, and how many fail to rise within their rows."""
    most, falls = np.uint32(indices[0]), 0
    for entry in range(np.uint64(1), np.uint64(len(indices))):
        most = max(most, np.uint32(indices[entry]))
        falls += indices[entry] <= indices[entry - np.uint64(1)]
    for row in range(1, len(indptr) - 1):
        start = indptr[np.uint64(row)]
        if start and start < indptr[np.uint64(row + 1)]:
            falls -= indices[np.uint64(start)] <= indices[np.uint64(start - 1)]
    return np.int64(most), falls


def inspect_indices(x: Csr) -> tuple[int, bool]:
    most, falls = _index_faults(x.indices, x.indptr)
    return most, not falls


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
    data, indices = _unsigned(indptr[-1], pieces[0]), np.empty(indptr[-1], np.int32)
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
    data, indices = _unsigned(indptr[-1] + 1, x), np.empty(indptr[-1] + 1, np.int32)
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


@kernel(writes, reads("u1"), reads("i4"), reads("i8"), types.int64)
def _pick_column(out: Any, old_bytes: Any, indices: Any, indptr: Any, column: int) -> None:
    data, last = old_bytes.view(out.dtype), np.uint64(len(indices) - 1)
    for row in range(len(out)):
        entry = _first_from(indices, indptr, row, column)
        safe = min(entry, last)
        out[row] = data[safe] * ((np.int64(entry) < indptr[row + 1]) & (indices[safe] == column))


def dense_column(x: Csr, column: int) -> np.ndarray:
    if not x.nnz:
        return np.zeros(len(x), x.dtype)
    _pick_column(out := _unsigned(len(x), x), x.data.view(np.uint8), x.indices, x.indptr, column)
    return out.view(x.dtype)


@kernel(writes, writes("i4"), writes("i8"), reads("u1"), reads("i4"), reads("i8"), reads("?"))
def _copy_marked(
    data: Any, indices: Any, indptr: Any, old_bytes: Any, old_indices: Any, old_indptr: Any, marks: Any
) -> None:
    old_data, size = old_bytes.view(data.dtype), np.uint64(0)
    for row in range(len(indptr) - 1):
        for entry in entries(old_indptr, row):
            data[size], indices[size] = old_data[entry], old_indices[entry]
            size += np.uint64(marks[entry])
        indptr[row + 1] = size


def marked_entries(x: Csr, marks: np.ndarray) -> Csr:
    room, indptr = np.count_nonzero(marks) + 1, np.zeros(len(x) + 1, np.int64)
    data, indices = _unsigned(room, x), np.empty(room, np.int32)
    _copy_marked(data, indices, indptr, x.data.view(np.uint8), x.indices, x.indptr, marks)
    return Csr(data[:-1].view(x.dtype), indices[:-1], indptr, x.shape[1])


@kernel(reads("i4"), reads("i8"), types.int64, types.int64, writes("i8"))
def _count_columns(indices: Any, indptr: Any, first: int, stop: int, out: Any) -> None:
    """Set `out[j + 1]` to the number of entries in the j columns from `first` on."""
    whole = first == 0 and stop == MOST_COLUMNS
    for entry in range(len(indices) if whole else 0):
        out[np.uint64(indices[entry] + 2)] += 1
    for row in range(0 if whole else len(indptr) - 1):
        for place in range(_first_from(indices, indptr, row, first), _first_from(indices, indptr, row, stop)):
            out[np.uint64(indices[place] - first + 2)] += 1
    total = 0
    for j in range(len(out)):
        total += out[j]
        out[j] = total


@kernel(writes, writes("i4"), writes("i8"), reads("u1"), reads("i4"), reads("i8"), types.int64, types.int64)
def _scatter_columns(
    data: Any,
    indices: Any,
    ends: Any,
    old_bytes: Any,
    old_indices: Any,
    old_indptr: Any,
    first: int,
    stop: int,
) -> None:
    old_data = old_bytes.view(data.dtype)
    for row in range(len(old_indptr) - 1):
        start = _first_from(old_indices, old_indptr, row, first)
        for entry in range(start, _first_from(old_indices, old_indptr, row, stop)):
            column = np.uint64(old_indices[entry] - first)
            target = np.uint64(ends[column])
            data[target], indices[target] = old_data[entry], row
            ends[column] += 1


def transposed(x: Csr, columns: slice) -> Csr:
    first, stop, _ = columns.indices(x.shape[1])
    indptr = np.zeros(stop - first + 2, np.int64)
    stop = MOST_COLUMNS if stop == x.shape[1] else stop  # It needs no search.
    _count_columns(x.indices, x.indptr, first, stop, indptr)
    data, indices = _unsigned(indptr[-1], x), np.empty(indptr[-1], np.int32)
    _scatter_columns(data, indices, indptr[1:], x.data.view(np.uint8), x.indices, x.indptr, first, stop)
    return Csr(data.view(x.dtype), indices, indptr[:-1], len(x))


def expanded(x: Csr) -> np.ndarray:
    return x.matrix().toarray()


def entry_rows(x: Csr) -> np.ndarray:
    return per_entry(x, 1, np.arange(len(x)))


@kernel(writes, reads("u1"), reads("i8"))
def _repeat(out: Any, vector_bytes: Any, indptr: Any) -> None:
    """`out` has REPEATED spare places, since a fixed count spares each short row a mispredicted branch."""
    vector = vector_bytes.view(out.dtype)
    for row in range(len(vector)):
        start, value = np.uint64(indptr[row]), vector[row]
        for k in range(REPEATED):
            out[start + np.uint64(k)] = value
        for entry in range(start + np.uint64(REPEATED), np.uint64(indptr[row + 1])):
            out[entry] = value


def per_entry(x: Csr, axis: int, vector: np.ndarray) -> np.ndarray:
    if not axis:
        return vector.take(x.indices, mode="wrap")
    out = np.empty(x.nnz + REPEATED, f"u{vector.itemsize}")
    _repeat(out, np.ascontiguousarray(vector).view(np.uint8), x.indptr)
    return out[: x.nnz].view(vector.dtype)
