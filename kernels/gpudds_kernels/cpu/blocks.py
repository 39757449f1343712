"""The two inner loops of the dense kernels, in explicit vectors: centring a tile, and a block product.

Both take raw addresses and byte strides. They are written as LLVM IR because the product must keep a whole
block of sums in registers, which the automatic vectoriser does not do.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from gpudds_kernels.cpu.simd import (
    F64,
    I32,
    I64,
    LANES,
    LINE,
    address,
    emit_prefetch,
    multiply_add,
    pointer,
    splat,
)

VECTOR = ir.VectorType(F64, LANES)
VECTOR_BYTES = 8 * LANES

BLOCK_VECTORS = 3
"""A block is LANES rows of this many vectors: with its operands, that just fits the registers."""

PREFETCH_FRACTION_BITS = 16


def _at(builder: ir.IRBuilder, base: ir.Value, index: ir.Value, stride: ir.Value) -> ir.Value:
    return builder.add(base, builder.mul(index, stride))


def _to_float64(builder: ir.IRBuilder, vector: ir.Value, dtype: Any) -> ir.Value:
    if isinstance(dtype, types.Float):
        return builder.fpext(vector, VECTOR) if dtype.bitwidth < 64 else vector
    if isinstance(dtype, types.Boolean):
        return builder.uitofp(builder.icmp_unsigned("!=", vector, vector.type(None)), VECTOR)
    return builder.sitofp(vector, VECTOR) if dtype.signed else builder.uitofp(vector, VECTOR)


@intrinsic
def _centre_strip(
    typing: Any, x: Any, row: Any, rows: Any, column: Any, centre: Any, out: Any, stride: Any, sums: Any
) -> Any:
    """Write LANES columns of `x`, less the two vectors at `centre`, to `out`, and add them to `sums`.

    Lanes beyond the last column get other values of `x`, which the callers ignore.
    """

    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        array = context.make_array(x)(context, builder, arguments[0])
        row, rows, column, centre, out, out_stride, sums = arguments[1:]
        height, width = cgutils.unpack_tuple(builder, array.shape)
        row_stride, column_stride = cgutils.unpack_tuple(builder, array.strides)
        element = context.get_data_type(x.dtype)
        packed = ir.VectorType(element, LANES)
        first = _at(builder, builder.ptrtoint(array.data, I64), row, row_stride)
        origin = builder.load(pointer(builder, centre, VECTOR), align=8)
        offset = builder.load(pointer(builder, builder.add(centre, out_stride), VECTOR), align=8)
        total = cgutils.alloca_once_value(builder, VECTOR(None))

        def load_adjacent(address: ir.Value) -> ir.Value:
            return builder.load(
                pointer(builder, _at(builder, address, column, column_stride), packed), align=1
            )

        def load_apart(address: ir.Value) -> ir.Value:
            vector = packed(ir.Undefined)
            for lane in range(LANES):
                wanted = builder.add(column, I64(lane))
                source = builder.select(builder.icmp_signed("<", wanted, width), wanted, column)
                value = builder.load(pointer(builder, _at(builder, address, source, column_stride), element))
                vector = builder.insert_element(vector, value, I32(lane))
            return vector

        def sweep(load: Any) -> None:
            with cgutils.for_range(builder, rows) as loop:
                values = _to_float64(builder, load(_at(builder, first, loop.index, row_stride)), x.dtype)
                centred = builder.fsub(builder.fsub(values, origin), offset)
                builder.store(centred, pointer(builder, _at(builder, out, loop.index, out_stride), VECTOR), 8)
                builder.store(builder.fadd(builder.load(total), centred), total)

        # A whole-vector load may run past a row's end only into later rows of a gapless array.
        item = I64(context.get_abi_sizeof(element))
        whole = builder.icmp_signed("<=", builder.add(column, I64(LANES)), width)
        gapless = builder.icmp_signed("==", row_stride, builder.mul(width, item))
        rows_follow = builder.icmp_signed("<=", builder.add(builder.add(row, rows), I64(LANES)), height)
        adjacent = builder.and_(
            builder.icmp_signed("==", column_stride, item),
            builder.or_(whole, builder.and_(gapless, rows_follow)),
        )
        with builder.if_else(adjacent) as (then, otherwise):
            with then:
                sweep(load_adjacent)
            with otherwise:
                sweep(load_apart)
        running = pointer(builder, sums, VECTOR)
        builder.store(builder.fadd(builder.load(running, align=8), builder.load(total)), running, align=8)

    return types.void(x, *[types.int64] * 7), build


@register_jitable
def centre_tile(x: Any, row: int, rows: int, centre: Any, tile: Any, sums: Any) -> None:
    """Set `tile` to `(x[row : row + rows] - centre[0]) - centre[1]`, and add its rows to `sums`.

    `centre` has the same width as `tile`.
    """
    for column in range(0, x.shape[1], LANES):
        at = 8 * column
        _centre_strip(
            x,
            row,
            rows,
            column,
            address(centre) + at,
            address(tile) + at,
            tile.strides[0],
            address(sums) + at,
        )


def _build_product(builder: ir.IRBuilder, rows: int, vectors: int, operands: Any, depth: ir.Value) -> None:
    (a, a_row, a_step), (b, b_step), (c, c_row), (base, lines, cursor, pace) = operands
    sums = [[cgutils.alloca_once_value(builder, VECTOR(None)) for _ in range(vectors)] for _ in range(rows)]
    with cgutils.for_range(builder, depth) as loop:
        line = builder.lshr(_at(builder, cursor, loop.index, pace), I64(PREFETCH_FRACTION_BITS))
        ahead = builder.add(base, builder.load(builder.gep(pointer(builder, lines, I64), [line])))
        emit_prefetch(builder, ahead)
        b_row = pointer(builder, _at(builder, b, loop.index, b_step), VECTOR)
        right = [builder.load(builder.gep(b_row, [I64(j)]), align=8) for j in range(vectors)]
        a_column = _at(builder, a, loop.index, a_step)
        for i in range(rows):
            left = splat(builder, builder.load(pointer(builder, _at(builder, a_column, I64(i), a_row), F64)))
            for total, vector in zip(sums[i], right, strict=True):
                builder.store(multiply_add(builder, left, vector, builder.load(total)), total)
    for i in range(rows):
        out_row = pointer(builder, _at(builder, c, I64(i), c_row), VECTOR)
        for j, total in enumerate(sums[i]):
            out = builder.gep(out_row, [I64(j)])
            builder.store(builder.fadd(builder.load(out, align=8), builder.load(total)), out, align=8)


@intrinsic
def add_product(typing: Any, a: Any, b: Any, c: Any, rows: Any, vectors: Any, depth: Any, ahead: Any) -> Any:
    """Add A (rows x depth) times B (depth x `vectors` vectors) to C. `rows` is rounded up to be even.

    `a` is (address, row stride, column stride); `b` and `c` are (address, row stride). `ahead` keeps memory
    busy meanwhile: it is (base address, address of a table of offsets, cursor, pace), and step k prefetches
    the offset at the fixed-point position `cursor + k * pace` of the table.
    """

    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        operands = [cgutils.unpack_tuple(builder, arguments[k]) for k in (0, 1, 2, 6)]
        rows, vectors, depth = arguments[3:6]
        end = builder.append_basic_block("product.end")
        pairs = builder.lshr(builder.add(rows, I64(1)), I64(1))
        switch = builder.switch(_at(builder, vectors, pairs, I64(BLOCK_VECTORS)), end)
        for pair_count in range(1, LANES // 2 + 1):
            for vector_count in range(1, BLOCK_VECTORS + 1):
                case = builder.append_basic_block("product.case")
                switch.add_case(I64(vector_count + pair_count * BLOCK_VECTORS), case)
                builder.position_at_end(case)
                _build_product(builder, 2 * pair_count, vector_count, operands, depth)
                builder.branch(end)
        builder.position_at_end(end)

    def words(count: int) -> Any:
        return types.UniTuple(types.int64, count)

    return types.void(words(3), words(2), words(2), *[types.int64] * 3, words(4)), build


@register_jitable
def line_offsets(x: Any, rows: int, out: Any) -> int:
    """Fill `out` with the offsets of the cache lines under `rows` rows of `x`, and return their number."""
    runs, run_stride, items, item_stride = rows, x.strides[0], x.shape[1], x.strides[1]
    if run_stride == items * item_stride:
        runs, items = 1, rows * items
    elif abs(run_stride) < abs(item_stride):
        runs, run_stride, items, item_stride = items, item_stride, runs, run_stride
    skip = max(LINE // max(abs(item_stride), 1), 1)
    count = 0
    for run in range(runs):
        for item in range(0, items, skip):
            if count < len(out):
                out[count] = run * run_stride + item * item_stride
                count += 1
    return count


@register_jitable
def prefetch_pace(lines: int, steps: int) -> int:
    """The pace that spreads `lines` prefetches over `steps` steps, and stays inside the table."""
    return (lines << PREFETCH_FRACTION_BITS) // (steps + 1)


@register_jitable
def multiply(a: Any, rows: int, depth: int, b: Any, columns: int, c: Any, ahead: Any) -> None:
    """Add `a[:rows, :depth] @ b[:depth, :columns]` to `c`.

    `a` and `c` have an even number of rows, and `b` and `c` whole vectors. `ahead` is (base address, address
    of a table of offsets, their number): what to prefetch meanwhile.
    """
    vectors = -(-columns // LANES)
    pace = prefetch_pace(ahead[2], -(-vectors // BLOCK_VECTORS) * -(-rows // LANES) * depth)
    cursor = 0
    for j in range(0, vectors, BLOCK_VECTORS):
        for i in range(0, rows, LANES):
            add_product(
                (address(a) + i * a.strides[0], a.strides[0], 8),
                (address(b) + j * VECTOR_BYTES, b.strides[0]),
                (address(c) + i * c.strides[0] + j * VECTOR_BYTES, c.strides[0]),
                min(LANES, rows - i),
                min(BLOCK_VECTORS, vectors - j),
                depth,
                (ahead[0], ahead[1], cursor, pace),
            )
            cursor += depth * pace
