"""Read chosen rows of a matrix, and measure them against centres in float64.

The matrix's type and strides are run-time values, so one compiled kernel serves every input. A row in scratch
is float64, padded with zeros to whole vectors, and is named by its address.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.extending import intrinsic

from gpudds_kernels.cpu.blocks import VECTOR, VECTOR_BYTES, _at, _to_float64
from gpudds_kernels.cpu.simd import F64, I32, I64, LANES, multiply_add, pointer, splat

F32 = ir.FloatType()
GROUP = 2 * LANES
"""Rows that share a vector, at 32 bits each."""

BLOCK_ROWS = 8

_DTYPES = [np.dtype(code) for code in ("f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")]
_CODES = {np.dtype(bool): _DTYPES.index(np.dtype("u1"))} | {dtype: k for k, dtype in enumerate(_DTYPES)}
SINGLE, DOUBLE = 0, 1

SOURCE = types.UniTuple(types.int64, 5)
"""A matrix's address, row stride, column stride, width and type code."""


def source_of(x: np.ndarray) -> tuple[int, ...]:
    """The caller must keep `x` alive."""
    return x.__array_interface__["data"][0], *x.strides, x.shape[1], _CODES[x.dtype]


def load(builder: ir.IRBuilder, kind: ir.Type, address: ir.Value, offset: int = 0) -> ir.Value:
    return builder.load(pointer(builder, builder.add(address, I64(offset)), kind), align=1)


def store(builder: ir.IRBuilder, value: ir.Value, address: ir.Value, offset: int = 0) -> None:
    builder.store(value, pointer(builder, builder.add(address, I64(offset)), value.type), align=1)


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def gather(builder: ir.IRBuilder, element: ir.Type, addresses: list[ir.Value]) -> ir.Value:
    vector = ir.VectorType(element, len(addresses))(ir.Undefined)
    for lane, address in enumerate(addresses):
        vector = builder.insert_element(vector, load(builder, element, address), I32(lane))
    return vector


def _shuffle(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, lanes: Any) -> ir.Value:
    return builder.shuffle_vector(a, b, ir.VectorType(I32, len(lanes))(list(lanes)))


def _first_lanes(builder: ir.IRBuilder, count: ir.Value, lanes: int) -> ir.Value:
    numbers = ir.VectorType(I32, lanes)(list(range(lanes)))
    return builder.icmp_signed("<", numbers, splat(builder, builder.trunc(count, I32), lanes))


def _load_some(builder: ir.IRBuilder, element: ir.Type, address: ir.Value, mask: ir.Value) -> ir.Value:
    """Zeros in the other lanes, whose memory is not touched."""
    kind = ir.VectorType(element, mask.type.count)
    name = f"llvm.masked.load.v{kind.count}{element.intrinsic_name}.p0"
    return call(builder, name, kind, pointer(builder, address, kind), I32(1), mask, kind(None))


def _transposed(builder: ir.IRBuilder, rows: list[ir.Value]) -> list[ir.Value]:
    rows, size = list(rows), len(rows)
    for step in (1 << bit for bit in range(size.bit_length() - 1)):
        low = [size + lane - step if lane & step else lane for lane in range(size)]
        for i in (i for i in range(size) if not i & step):
            a, b = rows[i], rows[i + step]
            rows[i] = _shuffle(builder, a, b, low)
            rows[i + step] = _shuffle(builder, a, b, [lane + step for lane in low])
    return rows


def _by_type(
    builder: ir.IRBuilder,
    source: list[ir.Value],
    vectors_allowed: ir.Value,
    adjacent: Callable[[ir.Type], None],
    apart: Callable[[Any], None],
) -> None:
    """Emit `adjacent(element)` for floats in gapless rows, and `apart(Numba type)` for any matrix."""
    column_stride, code = source[2], source[4]
    floats = builder.icmp_signed("<=", code, I64(DOUBLE))
    gapless = builder.icmp_signed("==", column_stride, builder.shl(I64(4), code))
    fast = builder.and_(builder.and_(floats, gapless), vectors_allowed)
    end = builder.append_basic_block("type.end")
    switch = builder.switch(builder.select(fast, builder.not_(code), code), end)
    cases = [(~SINGLE, adjacent, F32), (~DOUBLE, adjacent, F64)]
    for number, emit, kind in [*cases, *((k, apart, from_dtype(dtype)) for k, dtype in enumerate(_DTYPES))]:
        switch.add_case(I64(number), block := builder.append_basic_block("type.case"))
        builder.position_at_end(block)
        emit(kind)
        builder.branch(end)
    builder.position_at_end(end)


@intrinsic
def read_row(typing: Any, source: Any, row: Any, out: Any) -> Any:
    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        fields, (row, out) = cgutils.unpack_tuple(builder, arguments[0]), arguments[1:]
        base, row_stride, column_stride, width, _ = fields
        start = _at(builder, base, row, row_stride)

        def adjacent(element: ir.Type) -> None:
            with cgutils.for_range_slice(builder, I64(0), width, I64(LANES)) as (column, _):
                mask = _first_lanes(builder, builder.sub(width, column), LANES)
                values = _load_some(builder, element, _at(builder, start, column, column_stride), mask)
                store(builder, builder.fpext(values, VECTOR), _at(builder, out, column, I64(8)))

        def apart(dtype: Any) -> None:
            with cgutils.for_range(builder, width) as loop:
                value = load(
                    builder, context.get_data_type(dtype), _at(builder, start, loop.index, column_stride)
                )
                store(
                    builder,
                    context.cast(builder, value, dtype, types.float64),
                    _at(builder, out, loop.index, I64(8)),
                )

        _by_type(builder, fields, cgutils.true_bit, adjacent, apart)

    return types.void(SOURCE, types.int64, types.int64), build


@intrinsic
def read_group(typing: Any, source: Any, rows: Any, origin: Any, scale: Any, out: Any) -> Any:
    """Write `(row - origin) * scale` for the GROUP row numbers at `rows`: a float32 vector for each column.

    `origin` and `out` are padded to a multiple of GROUP columns. Float32 rows round `origin` to their type.
    """

    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        fields, (rows, origin, scale, out) = cgutils.unpack_tuple(builder, arguments[0]), arguments[1:]
        base, row_stride, column_stride, width, _ = fields
        starts = [_at(builder, base, load(builder, I64, rows, 8 * i), row_stride) for i in range(GROUP)]
        singles, half = ir.VectorType(F32, GROUP), ir.VectorType(F32, LANES)

        def adjacent(element: ir.Type) -> None:
            kind = ir.VectorType(element, GROUP)
            factor = splat(builder, builder.fptrunc(scale, element), GROUP)
            with cgutils.for_range_slice(builder, I64(0), width, I64(GROUP)) as (column, _):
                mask = _first_lanes(builder, builder.sub(width, column), GROUP)
                shift = load(builder, ir.VectorType(F64, GROUP), _at(builder, origin, column, I64(8)))
                shift, offset = builder.fptrunc(shift, kind), builder.mul(column, column_stride)
                values = [_load_some(builder, element, builder.add(start, offset), mask) for start in starts]
                values = [
                    builder.fptrunc(builder.fmul(builder.fsub(v, shift), factor), singles) for v in values
                ]
                for j, vector in enumerate(_transposed(builder, values)):
                    store(builder, vector, _at(builder, out, column, I64(VECTOR_BYTES)), j * VECTOR_BYTES)

        def apart(dtype: Any) -> None:
            # Half a group at a time, since the addresses of a whole one would not fit the registers.
            with cgutils.for_range(builder, I64(2)) as part:
                numbers = _at(builder, rows, part.index, I64(VECTOR_BYTES))
                offsets = [builder.mul(load(builder, I64, numbers, 8 * i), row_stride) for i in range(LANES)]
                target = _at(builder, out, part.index, I64(VECTOR_BYTES // 2))
                with cgutils.for_range(builder, width) as loop:
                    top = _at(builder, base, loop.index, column_stride)
                    values = gather(
                        builder, context.get_data_type(dtype), [builder.add(top, o) for o in offsets]
                    )
                    shift = splat(builder, load(builder, F64, _at(builder, origin, loop.index, I64(8))))
                    values = builder.fsub(_to_float64(builder, values, dtype), shift)
                    values = builder.fptrunc(builder.fmul(values, splat(builder, scale)), half)
                    store(builder, values, _at(builder, target, loop.index, I64(VECTOR_BYTES)))

        moderate = builder.and_(
            builder.fcmp_ordered(">", scale, F64(1e-30)), builder.fcmp_ordered("<", scale, F64(1e30))
        )
        wide = builder.icmp_signed(">", width, I64(GROUP // 4))
        _by_type(builder, fields, builder.and_(moderate, wide), adjacent, apart)

    return types.void(SOURCE, types.int64, types.int64, types.float64, types.int64), build


def _measure(builder: ir.IRBuilder, row: Any, centre: Any, size: Any, use: Callable[..., None]) -> ir.Value:
    total = cgutils.alloca_once_value(builder, VECTOR(None))
    with cgutils.for_range_slice(builder, I64(0), size, I64(VECTOR_BYTES)) as (at, _):
        difference = builder.fsub(*(load(builder, VECTOR, builder.add(a, at)) for a in (row, centre)))
        builder.store(multiply_add(builder, difference, difference, builder.load(total)), total)
        use(at, difference)
    sums = builder.load(total)
    while (half := sums.type.count // 2) > 0:
        sums = builder.fadd(*(_shuffle(builder, sums, sums, range(k, k + half)) for k in (0, half)))
    return builder.extract_element(sums, I32(0))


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
