"""Copy chosen sparse rows straight out of the pieces that hold them. Values are moved as bytes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpudds_kernels.cpu.compiler import kernel, reads, writes
from gpudds_kernels.cpu.emitting import load
from gpudds_kernels.cpu.simd import I64, address, pointer, prefetch
from gpudds_kernels.csr import Csr

FIRST_ROW, DATA, INDICES, INDPTR = range(4)
"""A piece's fields. The last three are addresses."""

ROWS_AHEAD = 8


@intrinsic
def _int64_at(typing: Any, place: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, _, given: load(builder, I64, given[0])


@intrinsic
def _copy_bytes(typing: Any, target: Any, source: Any, count: Any) -> Any:
    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        ends = (pointer(builder, place, ir.IntType(8)) for place in arguments[:2])
        cgutils.raw_memcpy(builder, *ends, arguments[2], 1)

    return types.void(*[types.int64] * 3), build


@kernel(reads("i8", 2), reads("i8"), types.int64, writes("i8", 2), writes("i8"))
def _locate(pieces: Any, rows: Any, itemsize: int, sources: Any, indptr: Any) -> None:
    """Write the addresses of each row's values and indices, and where it stops in the result."""
    total = 0
    for i in range(len(rows)):
        place, choices = 0, len(pieces)
        while choices > 1:
            place += choices // 2 * (pieces[np.uint64(place + choices // 2), FIRST_ROW] <= rows[i])
            choices -= choices // 2
        k = np.uint64(place)
        bounds = pieces[k, INDPTR] + 8 * (rows[i] - pieces[k, FIRST_ROW])
        start = _int64_at(bounds)
        total += _int64_at(bounds + 8) - start
        sources[i, 0], sources[i, 1] = pieces[k, DATA] + itemsize * start, pieces[k, INDICES] + 4 * start
        indptr[i + 1] = total


@kernel(reads("i8", 2), reads("i8"), types.int64, writes("u1"), writes("i4"))
def _copy_rows(sources: Any, indptr: Any, itemsize: int, data: Any, indices: Any) -> None:
    for i in range(len(sources)):
        later = np.uint64(min(i + ROWS_AHEAD, len(sources) - 1))
        prefetch(sources[later, 0])
        prefetch(sources[later, 1])
        start, length = indptr[i], indptr[i + 1] - indptr[i]
        _copy_bytes(address(data) + itemsize * start, sources[i, 0], itemsize * length)
        _copy_bytes(address(indices) + 4 * start, sources[i, 1], 4 * length)


def take_rows(pieces: Sequence[Csr], rows: np.ndarray) -> Csr:
    table, first, dtype = [], 0, pieces[0].dtype
    for x in pieces:
        if x.dtype != dtype:
            raise TypeError("sparse pieces must have one type to be joined")
        table.append((first, x.data.ctypes.data, x.indices.ctypes.data, x.indptr.ctypes.data))
        first += len(x)
    sources, indptr = np.empty((len(rows), 2), np.int64), np.zeros(len(rows) + 1, np.int64)
    _locate(np.array(table, np.int64), np.ascontiguousarray(rows, np.int64), dtype.itemsize, sources, indptr)
    data, indices = np.empty(indptr[-1], dtype), np.empty(indptr[-1], np.int32)
    _copy_rows(sources, indptr, dtype.itemsize, data.view(np.uint8), indices)
    return Csr(data, indices, indptr, pieces[0].shape[1])
