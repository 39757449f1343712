"""The Gram matrix of sparse rows, one of its own rows at a time.

A run of rows is first listed by column. All the additions to one row of the result then come together, in
the first-level cache, where taking the data's rows in turn would scatter them over the whole matrix.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from gpudds_kernels.cpu.compiler import kernel, reads, writes
from gpudds_kernels.cpu.simd import I32, address, pointer
from gpudds_kernels.cpu.sparse_folds import CSR, entries
from gpudds_kernels.csr import Csr

ENTRIES_PER_COLUMN = 128
"""In a run, on average. Fewer would not repay a sweep over the result, and more would round more."""

AHEAD = 6
"""How many rows ahead to prefetch."""


@intrinsic
def _prefetch(typing: Any, place: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target = pointer(builder, arguments[0], ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [target.type, I32, I32, I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [target, I32(0), I32(3), I32(1)])

    return types.void(types.int64), build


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
            column = np.uint32(indices[entry])
            slot = np.uint64(stops[column])
            listed[slot, 0], listed[slot, 1] = row - first, np.int64(entry) - indptr[row]
            stops[column] += 1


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
                        _prefetch(address(indices) + 4 * soon + 64 * line)
                    for line in range(4):
                        _prefetch(address(data) + data.itemsize * soon + 64 * line)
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


@kernel(*CSR, reads("i8"), writes("f8"), writes("i4"), writes("i8"), writes("f8", 2))
def _split(
    data: Any, indices: Any, indptr: Any, slots: Any, values: Any, columns: Any, stops: Any, dense: Any
) -> None:
    kept = np.uint64(0)
    for row in range(len(dense)):
        for entry in entries(indptr, row):
            # Both are written, which costs less than a branch that cannot be predicted.
            slot = np.uint64(slots[np.uint32(indices[entry])])
            dense[row, slot] = values[kept] = data[entry]
            columns[kept] = indices[entry]
            kept += np.uint64(slot == dense.shape[1] - 1)
        stops[row + 1] = kept


def split(x: Csr, full: np.ndarray) -> tuple[Csr, np.ndarray]:
    slots = np.full(x.shape[1], len(full))
    slots[full] = np.arange(len(full))
    values, columns, stops = np.empty(x.nnz), np.empty(x.nnz, np.int32), np.zeros(len(x) + 1, np.int64)
    dense = np.zeros((len(x), len(full) + 1))
    _split(x.data, x.indices, x.indptr, slots, values, columns, stops, dense)
    return Csr(values[: stops[-1]], columns[: stops[-1]], stops, x.shape[1]), dense[:, :-1]
