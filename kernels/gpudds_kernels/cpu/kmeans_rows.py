"""Read chosen rows of a source into scratch, which is named by its address."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.extending import intrinsic

from gpudds_kernels.cpu.blocks import VECTOR, VECTOR_BYTES, _at, _to_float64
from gpudds_kernels.cpu.emitting import first_lanes, gather, load, load_some, shuffle, step, store
from gpudds_kernels.cpu.kmeans_source import (
    ADDRESS,
    COLUMN_STRIDE,
    DOUBLE,
    DTYPES,
    FIELDS,
    POSITION,
    ROW_STRIDE,
    SINGLE,
    WIDTH,
)
from gpudds_kernels.cpu.simd import F64, I64, LANES, LINE, prefetch, splat

F32 = ir.FloatType()
GROUP = 2 * LANES
"""Rows that share a vector, at 32 bits each."""


SOURCE = types.UniTuple(types.int64, 2)
"""A source's address, and its number of columns."""


@contextmanager
def _short_loop(
    builder: ir.IRBuilder, count: ir.Value, stride: Callable[[ir.Value], ir.Value] = lambda index: I64(1)
) -> Iterator[ir.Value]:
    """A loop of at least one turn that LLVM leaves as it is. Unrolled for each type, it compiles slowly."""
    before, body = builder.block, builder.append_basic_block("loop.body")
    builder.branch(body)
    builder.position_at_end(body)
    index = builder.phi(I64)
    index.add_incoming(I64(0), before)
    yield index
    index.add_incoming(following := builder.add(index, stride(index)), builder.block)
    end, module = builder.append_basic_block("loop.end"), builder.module
    branch = builder.cbranch(builder.icmp_signed("<", following, count), body, end)
    hint = module.add_metadata([ir.MetaDataString(module, "llvm.loop.disable_nonforced")])
    loop = ir.MDValue(module, [hint], name=str(len(module.metadata)))
    loop.operands = (loop, hint)
    branch.set_metadata("llvm.loop", loop)
    builder.position_at_end(end)


def _transposed(builder: ir.IRBuilder, rows: list[ir.Value]) -> list[ir.Value]:
    rows, size = list(rows), len(rows)
    for jump in (1 << bit for bit in range(size.bit_length() - 1)):
        low = [size + lane - jump if lane & jump else lane for lane in range(size)]
        for i in (i for i in range(size) if not i & jump):
            a, b = rows[i], rows[i + jump]
            rows[i] = shuffle(builder, a, b, low)
            rows[i + jump] = shuffle(builder, a, b, [lane + jump for lane in low])
    return rows


class _Run(NamedTuple):
    """The fields of a run's first column, and where they are."""

    address: ir.Value
    position: ir.Value
    row_stride: ir.Value
    column_stride: ir.Value
    width: ir.Value
    code: ir.Value
    entry: ir.Value

    def column(self, builder: ir.IRBuilder, j: ir.Value) -> list[ir.Value]:
        """The address and position of its column `j`."""
        entry = _at(builder, self.entry, j, I64(8 * FIELDS))
        return [load(builder, I64, entry, 8 * field) for field in (ADDRESS, POSITION)]


def _each_run(
    builder: ir.IRBuilder,
    source: ir.Value,
    vectors_allowed: Callable[[_Run], ir.Value],
    adjacent: Callable[[_Run, ir.Type], None],
    apart: Callable[[_Run, Any], None],
) -> None:
    """Emit `adjacent(run, element)` for an array of floats in gapless rows, else `apart(run, Numba type)`."""
    table, count = cgutils.unpack_tuple(builder, source)

    def width(first: ir.Value) -> ir.Value:
        return load(builder, I64, _at(builder, table, first, I64(8 * FIELDS)), 8 * WIDTH)

    with _short_loop(builder, count, width) as first:
        entry = _at(builder, table, first, I64(8 * FIELDS))
        run = _Run._make([*(load(builder, I64, entry, 8 * field) for field in range(FIELDS)), entry])
        floats = builder.icmp_signed("<=", run.code, I64(DOUBLE))
        gapless = builder.icmp_signed("==", run.column_stride, builder.shl(I64(4), run.code))
        fast = builder.and_(builder.and_(floats, gapless), vectors_allowed(run))
        end = builder.append_basic_block("type.end")
        switch = builder.switch(builder.select(fast, builder.not_(run.code), run.code), end)
        cases = [(~SINGLE, adjacent, F32), (~DOUBLE, adjacent, F64)]
        for number, emit, kind in [*cases, *((k, apart, from_dtype(each)) for k, each in enumerate(DTYPES))]:
            switch.add_case(I64(number), block := builder.append_basic_block("type.case"))
            builder.position_at_end(block)
            emit(run, kind)
            builder.branch(end)
        builder.position_at_end(end)


@intrinsic
def read_row(typing: Any, source: Any, row: Any, out: Any) -> Any:
    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        (source, row, out), at = arguments, partial(_at, builder)

        def adjacent(run: _Run, element: ir.Type) -> None:
            start = at(run.address, row, run.row_stride)
            with cgutils.for_range_slice(builder, I64(0), run.width, I64(LANES)) as (column, _):
                mask = first_lanes(builder, builder.sub(run.width, column), LANES)
                values = load_some(builder, element, at(start, column, run.column_stride), mask)
                store(builder, builder.fpext(values, VECTOR), at(out, column, I64(8)))

        def apart(run: _Run, dtype: Any) -> None:
            with _short_loop(builder, run.width) as j:
                top, column = run.column(builder, j)
                value = load(builder, context.get_data_type(dtype), at(top, row, run.row_stride))
                store(builder, context.cast(builder, value, dtype, types.float64), at(out, column, I64(8)))

        _each_run(builder, source, lambda run: cgutils.true_bit, adjacent, apart)

    return types.void(SOURCE, types.int64, types.int64), build


@intrinsic
def read_group(typing: Any, source: Any, rows: Any, origin: Any, scale: Any, out: Any) -> Any:
    """Write `(row - origin) * scale` for GROUP rows: a float32 vector for each column.

    The row numbers at `rows` rise, but the last may repeat. `origin` and `out` are padded to a multiple of
    GROUP columns. Float32 rows may round `origin` to their type.
    """

    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        (source, rows, origin, scale, out), at = arguments, partial(_at, builder)

        def adjacent(run: _Run, element: ir.Type) -> None:
            starts = [at(run.address, load(builder, I64, rows, 8 * i), run.row_stride) for i in range(GROUP)]
            kind, singles = ir.VectorType(element, GROUP), ir.VectorType(F32, GROUP)
            factor = splat(builder, builder.fptrunc(scale, element), GROUP)
            with cgutils.for_range_slice(builder, I64(0), run.width, I64(GROUP)) as (column, _):
                mask = first_lanes(builder, builder.sub(run.width, column), GROUP)
                shift = load(builder, ir.VectorType(F64, GROUP), at(origin, column, I64(8)))
                shift, offset = builder.fptrunc(shift, kind), builder.mul(column, run.column_stride)
                values = [load_some(builder, element, builder.add(start, offset), mask) for start in starts]
                values = [builder.fmul(builder.fsub(vector, shift), factor) for vector in values]
                for j, vector in enumerate(
                    _transposed(builder, [builder.fptrunc(v, singles) for v in values])
                ):
                    store(builder, vector, at(out, column, I64(VECTOR_BYTES)), j * VECTOR_BYTES)

        def sweep(run: _Run, dtype: Any, target: ir.Value, read: Callable[[ir.Value], ir.Value]) -> None:
            with _short_loop(builder, run.width) as j:
                top, column = run.column(builder, j)
                values = _to_float64(builder, read(top), dtype)
                values = builder.fsub(values, splat(builder, load(builder, F64, at(origin, column, I64(8)))))
                values = builder.fptrunc(
                    builder.fmul(values, splat(builder, scale)), ir.VectorType(F32, LANES)
                )
                store(builder, values, at(target, column, I64(VECTOR_BYTES)))

        def apart(run: _Run, dtype: Any) -> None:
            element = context.get_data_type(dtype)
            # Half a group at a time, since the addresses of a whole one would not fit the registers.
            with _short_loop(builder, I64(2)) as half:
                numbers, target = at(rows, half, I64(VECTOR_BYTES)), at(out, half, I64(VECTOR_BYTES // 2))
                offsets = [
                    builder.mul(load(builder, I64, numbers, 8 * i), run.row_stride) for i in range(LANES)
                ]
                spans = [
                    builder.icmp_signed(
                        "==", builder.sub(offsets[i], offsets[0]), I64(i * dtype.bitwidth // 8)
                    )
                    for i in (LANES - 2, LANES - 1)
                ]
                whole = ir.VectorType(element, LANES)
                with builder.if_else(builder.and_(*spans)) as (consecutive, scattered):
                    with consecutive:
                        sweep(
                            run, dtype, target, lambda top: load(builder, whole, builder.add(top, offsets[0]))
                        )
                    with scattered:
                        sweep(
                            run,
                            dtype,
                            target,
                            lambda top: gather(builder, element, [builder.add(top, o) for o in offsets]),
                        )

        moderate = builder.and_(
            builder.fcmp_ordered(">", scale, F64(1e-30)), builder.fcmp_ordered("<", scale, F64(1e30))
        )

        def wide(run: _Run) -> ir.Value:
            return builder.and_(moderate, builder.icmp_signed(">", run.width, I64(GROUP // 4)))

        _each_run(builder, source, wide, adjacent, apart)

    return types.void(SOURCE, types.int64, types.int64, types.float64, types.int64), build


@intrinsic
def _number(typing: Any, numbers: Any, i: Any) -> Any:
    """An array argument would have its references counted, and that waits for every prefetch."""
    return types.int64(types.int64, types.int64), lambda _, builder, __, given: load(
        builder, I64, _at(builder, given[0], given[1], I64(8))
    )


@step
def even_pace(source: Any, rows: int, count: int, steps: int) -> tuple[int, int]:
    """The address and pace at which `steps` prefetches cover some rows. The pace is 0 if they cannot."""
    table, width = source
    base, stride = _number(table, ADDRESS), _number(table, ROW_STRIDE)
    low, size = _number(rows, 0) * stride, width * _number(table, COLUMN_STRIDE)
    span = _number(rows, count - 1) * stride + size - low
    fits = 0 < size <= stride and span <= min(steps * LINE, 2 * count * size)
    return base + low, span // steps + 1 if fits else 0


@step
def fetch_rows(source: Any, rows: int, count: int, done: int, share: int) -> None:
    """Prefetch a share of the `count` row numbers at `rows`, or of their columns if those are gapless."""
    table, width = source
    base, row_stride = _number(table, ADDRESS), _number(table, ROW_STRIDE)
    column_stride = _number(table, COLUMN_STRIDE)
    if 0 < column_stride <= 8:
        stop, size = min(done + share, count), width * column_stride
        if done < stop:
            low, high = _number(rows, done) * row_stride, _number(rows, stop - 1) * row_stride
            if 0 <= high - low < (stop - done) * (size + LINE // 2):
                for at in range(base + low, base + high + size, LINE):
                    prefetch(at)
            else:
                for i in range(done, stop):
                    start = base + _number(rows, i) * row_stride
                    for at in range(start & -LINE, start + size, LINE):
                        prefetch(at)
    elif 0 < row_stride <= 8:
        for column in range(done, min(done + share, width)):
            entry = table + 8 * FIELDS * column
            top, stride = _number(entry, ADDRESS), _number(entry, ROW_STRIDE)
            start = top + _number(rows, 0) * stride
            for at in range(
                start, min(top + _number(rows, count - 1) * stride + LINE, start + count * LINE), LINE
            ):
                prefetch(at)
