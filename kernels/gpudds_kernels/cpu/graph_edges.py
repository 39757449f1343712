"""Pick edges out of rows, and put rows together."""

from functools import cache
from typing import Any

import numpy as np
from numba import types

from gpudds_kernels.cpu.compiler import kernel, reads, writes
from gpudds_kernels.cpu.sparse_folds import CSR, entries
from gpudds_kernels.csr import Csr
from gpudds_kernels.graph_operations import NO_VERTEX


@kernel(reads("i8"), reads("i8"))
def _count_edges(indptr: Any, rows: Any) -> int:
    count = 0
    for row in rows:
        count += indptr[row + 1] - indptr[row]
    return count


@kernel(reads("i8"), reads("i8"), writes("i8"), writes("i8"))
def _list_edges(indptr: Any, rows: Any, edges: Any, sources: Any) -> None:
    place = np.uint64(0)
    for row in rows:
        for edge in entries(indptr, row):
            edges[place], sources[place] = edge, row
            place += np.uint64(1)


def edges_of(edges: Csr, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    places, sources = np.empty((2, _count_edges(edges.indptr, rows)), np.int64)
    _list_edges(edges.indptr, rows, places, sources)
    return places, sources


def _copy_rows(data: Any, indices: Any, indptr: Any, starts: Any, new_data: Any, new_indices: Any) -> None:
    for row in range(len(indptr) - 1):
        place = np.uint64(starts[row])
        for edge in entries(indptr, row):
            new_data[place], new_indices[place] = data[edge], indices[edge]
            place += np.uint64(1)


@cache
def _row_copier(dtype: np.dtype) -> Any:
    return kernel(reads(dtype), reads("i4"), reads("i8"), reads("i8"), writes(dtype), writes("i4"))(
        _copy_rows
    )


def interleaved(one: Csr, other: Csr) -> Csr:
    indptr, count = one.indptr + other.indptr, one.nnz + other.nnz
    data, indices, copy = np.empty(count, one.dtype), np.empty(count, np.int32), _row_copier(one.dtype)
    copy(one.data, one.indices, one.indptr, indptr, data, indices)
    copy(other.data, other.indices, other.indptr, one.indptr[1:] + other.indptr[:-1], data, indices)
    return Csr(data, indices, indptr, one.shape[1])


@kernel(*CSR, types.int64, types.int64, reads("f8"), reads("f8"), types.int64, writes("i4"))
def _find_before(
    weights: Any,
    targets: Any,
    indptr: Any,
    first: int,
    unweighted: int,
    distances: Any,
    depths: Any,
    name: int,
    out: Any,
) -> None:
    """The rows come last to first, so the least stays. An edge that does not count writes past the slots."""
    spare = np.uint32(len(distances))
    for row in range(len(indptr) - 2, -1, -1):
        distance, depth = distances[np.uint32(first + row)], depths[np.uint32(first + row)]
        for edge in entries(indptr, np.uint32(row)) if distance < np.inf else range(np.uint64(0)):
            slot = np.uint32(targets[edge])
            through = distance + (1.0 if unweighted else np.float64(weights[edge]))
            chosen = (through == distances[slot]) & (through < np.inf) & (depth < depths[slot])
            out[slot if chosen else spare] = name + row


def least_before(
    edges: Csr, first: int, unweighted: bool, distances: np.ndarray, depths: np.ndarray, name: int
) -> np.ndarray:
    out = np.full(len(distances) + 1, NO_VERTEX, np.int32)
    _find_before(
        edges.data, edges.indices, edges.indptr, first, int(unweighted), distances, depths, name, out
    )
    return out[:-1]
