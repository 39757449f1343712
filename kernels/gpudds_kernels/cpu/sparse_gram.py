"""The Gram matrix of sparse rows, one of its own rows at a time.

A run of rows is first listed by column. All the additions to one row of the result then come together, in
the first-level cache, where taking the data's rows in turn would scatter them over the whole matrix.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from gpudds_kernels.cpu.compiler import kernel, reads, writes
from gpudds_kernels.cpu.simd import address, prefetch
from gpudds_kernels.cpu.sparse_folds import CSR, entries
from gpudds_kernels.csr import Csr

ENTRIES_PER_COLUMN = 128
"""In a run, on average. Fewer would not repay a sweep over the result, and more would round more."""

AHEAD = 6
"""How many rows ahead to prefetch."""


@register_jitable
def _list_by_column(indices: Any, indptr: Any, first: int, last: int, stops: Any, listed: Any) -> None:
    """List each entry's row and its place in that row, by column. Column j's part ends at `stops[j]`."""
    stops[:] = 0
    for entry in range(np.uint64(indptr[first]), np.uint64(indptr[last])):
        stops[np.uint32(indices[entry] + 1)] += 1
    for column in range(1, len(stops)):
        stops[column] += stops[column - 1]
    for row in range(first, last):
        for entry in entries(indptr, row):
            own = np.uint32(indices[entry])
            slot = np.uint64(stops[own])
            listed[slot, 0], listed[slot, 1] = row - first, np.int64(entry) - indptr[row]
            stops[own] += 1


@kernel(*CSR, reads("f8"), writes("f8"), writes("f8", 2))
def _add_lower_gram(data: Any, indices: Any, indptr: Any, weights: Any, sums: Any, gram: Any) -> None:
    p, n = len(sums), len(indptr) - 1
    run = max(ENTRIES_PER_COLUMN * p, 1 << 12)
    listed, stops = np.zeros((min(run, len(data)) + AHEAD, 2), np.uint32), np.zeros(p + 1, np.int64)
    recent = np.zeros(p)
    first = 0
    while first < n:
        last = np.searchsorted(indptr, indptr[first] + run, side="right") - 1
        _list_by_column(indices, indptr, first, last, stops, listed)
        starts, begin = indptr[first:], 0
        for column in range(p):
            total = 0.0
            for slot in range(np.uint64(begin), np.uint64(stops[column])):
                if listed[slot + np.uint64(AHEAD), 0] < last - first:
                    soon = starts[listed[slot + np.uint64(AHEAD), 0]]
                    for line in range(2):
                        prefetch(address(indices) + 4 * soon + 64 * line)
                    for line in range(4):
                        prefetch(address(data) + data.itemsize * soon + 64 * line)
                row = listed[slot, 0]
                start = np.uint64(starts[row])
                own = start + np.uint64(listed[slot, 1])
                factor = np.float64(data[own]) * (weights[first + row] if len(weights) else 1.0)
                total += factor
                for entry in range(start, own + np.uint64(1)):
                    recent[np.uint32(indices[entry])] += factor * data[entry]
            if stops[column] > begin:
                sums[column] += total
                for j in range(column + 1):
                    gram[column, j] += recent[j]
                    recent[j] = 0.0
            begin = stops[column]
        first = last


def add_lower_gram(x: Csr, weights: np.ndarray | None, sums: np.ndarray, gram: np.ndarray) -> None:
    weights = np.empty(0) if weights is None else np.ascontiguousarray(weights)
    _add_lower_gram(x.data, x.indices, x.indptr, weights, sums, gram)


@kernel(writes("f8", 2))
def mirror_lower(gram: Any) -> None:
    for top in range(0, len(gram), 16):
        for j in range(top + 16):
            for i in range(max(top, j + 1), min(top + 16, len(gram))):
                gram[j, i] = gram[i, j]


@kernel(*CSR, reads("i4"), writes("f8", 2))
def _spread_out(data: Any, indices: Any, indptr: Any, slots: Any, dense: Any) -> None:
    for row in range(len(dense)):
        for entry in entries(indptr, row):
            dense[row, np.uint32(slots[np.uint32(indices[entry])])] = data[entry]


def dense_block(x: Csr, slots: np.ndarray, width: int) -> np.ndarray:
    dense = np.zeros((len(x), width + 1))
    _spread_out(x.data, x.indices, x.indptr, slots, dense)
    return dense[:, :-1]


@kernel(*CSR, reads("?"), writes("f8"), writes("i4"), writes("i8"))
def _keep(data: Any, indices: Any, indptr: Any, kept: Any, values: Any, columns: Any, stops: Any) -> None:
    size = np.uint64(0)
    for row in range(len(indptr) - 1):
        for entry in entries(indptr, row):
            # Writing every entry costs less than a branch that cannot be predicted.
            values[size], columns[size] = data[entry], indices[entry]
            size += np.uint64(kept[np.uint32(indices[entry])])
        stops[row + 1] = size


def only_columns(x: Csr, kept: np.ndarray) -> Csr:
    values, columns, stops = np.empty(x.nnz), np.empty(x.nnz, np.int32), np.zeros(len(x) + 1, np.int64)
    _keep(x.data, x.indices, x.indptr, kept, values, columns, stops)
    return Csr(values[: stops[-1]], columns[: stops[-1]], stops, x.shape[1])
