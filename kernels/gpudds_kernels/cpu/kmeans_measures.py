"""Exact distances. A row is float64, padded with zeros to whole vectors, and is named by its address."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpudds_kernels.cpu.blocks import VECTOR, VECTOR_BYTES, _at
from gpudds_kernels.cpu.emitting import lane_sum, load, store
from gpudds_kernels.cpu.simd import F64, I64, multiply_add, splat

BLOCK_ROWS = 8


def _measure(builder: ir.IRBuilder, row: Any, centre: Any, size: Any, use: Callable[..., None]) -> ir.Value:
    total = cgutils.alloca_once_value(builder, VECTOR(None))
    with cgutils.for_range_slice(builder, I64(0), size, I64(VECTOR_BYTES)) as (at, _):
        difference = builder.fsub(*(load(builder, VECTOR, builder.add(a, at)) for a in (row, centre)))
        builder.store(multiply_add(builder, difference, difference, builder.load(total)), total)
        use(at, difference)
    return lane_sum(builder, builder.load(total))


@intrinsic
def squared_distance(typing: Any, row: Any, centre: Any, size: Any) -> Any:
    """`size` is a padded row's bytes."""

    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        row, centre, size = arguments
        return _measure(builder, row, centre, size, lambda at, difference: None)

    return types.float64(*[types.int64] * 3), build


@intrinsic
def add_difference(typing: Any, row: Any, centre: Any, size: Any, weight: Any, sums: Any) -> Any:
    """`squared_distance`, which also adds `weight * (row - centre)` to `sums`."""

    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        row, centre, size, weight, sums = arguments

        def add(at: ir.Value, difference: ir.Value) -> None:
            place = builder.add(sums, at)
            total = multiply_add(builder, splat(builder, weight), difference, load(builder, VECTOR, place))
            store(builder, total, place)

        return _measure(builder, row, centre, size, add)

    return types.float64(*[types.int64] * 3, types.float64, types.int64), build


@intrinsic
def square_block(typing: Any, rows: Any, points: Any, width: Any, out: Any) -> Any:
    """Write the squared distances from BLOCK_ROWS rows to LANES points, which have a vector for each column.

    `rows` and `out` are (address, row stride).
    """

    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        (rows, row_stride), (out, out_stride) = (cgutils.unpack_tuple(builder, arguments[k]) for k in (0, 3))
        totals = [cgutils.alloca_once_value(builder, VECTOR(None)) for _ in range(BLOCK_ROWS)]
        with cgutils.for_range(builder, arguments[2]) as loop:
            points = load(builder, VECTOR, _at(builder, arguments[1], loop.index, I64(VECTOR_BYTES)))
            top = _at(builder, rows, loop.index, I64(8))
            for i, total in enumerate(totals):
                value = splat(builder, load(builder, F64, _at(builder, top, I64(i), row_stride)))
                difference = builder.fsub(points, value)
                builder.store(multiply_add(builder, difference, difference, builder.load(total)), total)
        for i, total in enumerate(totals):
            store(builder, builder.load(total), _at(builder, out, I64(i), out_stride))

    pair = types.UniTuple(types.int64, 2)
    return types.void(pair, types.int64, types.int64, pair), build
