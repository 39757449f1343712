"""Rule out far centres with 16-bit products, which run at four times the rate of float64's.

Rows and centres are shifted and scaled alike, then each is rounded to whole numbers at a length of RADIUS.
A centre c scores |c|^2 - 2 x.c for a row x, less the most that rounding can have added. So a score is a
strict lower bound, and only centres that score below the best one's upper bound can be the nearest.

Each lane of a vector belongs to one row. The functions take addresses.
"""

from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from gpudds_kernels.cpu.blocks import VECTOR_BYTES, _at
from gpudds_kernels.cpu.compiler import TARGET
from gpudds_kernels.cpu.emitting import call, gather, load, store
from gpudds_kernels.cpu.kmeans_rows import F32, GROUP
from gpudds_kernels.cpu.simd import I32, I64, emit_prefetch, splat

SINGLES, WORDS = ir.VectorType(F32, GROUP), ir.VectorType(I32, GROUP)

TILE_GROUPS = GROUP // 4
TILE_ROWS = TILE_GROUPS * GROUP
BLOCK_CENTRES = 4
"""The sums of a tile and this many centres fill half of the registers."""

RADIUS = 32000.0
FLOOR = 1e-30
"""Added to each squared length. It outweighs whatever underflows."""

SQUARE, UNIT, BEST, SECOND, NEAREST, CEILING, LEAST, SLACK = range(8)
"""A tile's table, with TILE_ROWS values in each row. A unit is the length that the whole number 1 means."""
TABLE_ROW = 4 * TILE_ROWS

_ROUNDER = 1.5 * 2**23
"""Adding it to a float32 leaves the nearest whole number in the low bits."""

_FEATURES = TARGET[2].split(",")


@register_jitable
def rounding(columns: int) -> tuple[float, float]:
    """The relative error of a squared length, and the error of a product of whole-number rows."""
    relative = (columns + 16) * 2.0**-23
    return relative, RADIUS * (columns**0.5 + 1) * (1 + relative) + columns + RADIUS**2 * 2.0**-20


def _all(value: float) -> ir.Value:
    return SINGLES([value] * GROUP)


def _fused(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    return call(builder, f"llvm.fmuladd.v{GROUP}f32", SINGLES, a, b, c)


def _root(builder: ir.IRBuilder, a: ir.Value) -> ir.Value:
    return call(builder, f"llvm.sqrt.v{GROUP}f32", SINGLES, a)


def _pick(builder: ir.IRBuilder, comparison: str, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


def _pair_products(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    """Each word holds two int16 values. Multiply them by the other word's two, and add."""
    if "+avx512bw" in _FEATURES or (GROUP == 8 and "+avx2" in _FEATURES):
        name = "llvm.x86.avx512.pmaddw.d.512" if GROUP == 16 else "llvm.x86.avx2.pmadd.wd"
        halves = ir.VectorType(ir.IntType(16), 2 * GROUP)
        return call(builder, name, WORDS, builder.bitcast(a, halves), builder.bitcast(b, halves))
    sixteen = WORDS([16] * GROUP)
    low = builder.mul(*(builder.ashr(builder.shl(word, sixteen), sixteen) for word in (a, b)))
    return builder.add(low, builder.mul(*(builder.ashr(word, sixteen) for word in (a, b))))


@intrinsic
def round_group(typing: Any, columns: Any, pairs: Any, words: Any, squares: Any, units: Any) -> Any:
    """Turn what `read_group` wrote into a vector of words for each pair of columns."""

    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        columns, pairs, words, squares, units = arguments

        def pair(index: ir.Value) -> list[ir.Value]:
            first = _at(builder, columns, index, I64(2 * VECTOR_BYTES))
            return [load(builder, SINGLES, first, offset) for offset in (0, VECTOR_BYTES)]

        totals = [cgutils.alloca_once_value(builder, _all(start)) for start in (FLOOR, 0.0)]
        with cgutils.for_range(builder, pairs) as loop:
            for total, values in zip(totals, pair(loop.index), strict=True):
                builder.store(_fused(builder, values, values, builder.load(total)), total)
        square = builder.fadd(*map(builder.load, totals))
        unit = builder.fmul(_root(builder, square), _all(1 / RADIUS))
        store(builder, square, squares)
        store(builder, unit, units)
        factor = builder.fdiv(_all(1.0), unit)
        with cgutils.for_range(builder, pairs) as loop:
            low, high = (
                builder.bitcast(_fused(builder, values, factor, _all(_ROUNDER)), WORDS)
                for values in pair(loop.index)
            )
            word = builder.or_(
                builder.and_(low, WORDS([0xFFFF] * GROUP)), builder.shl(high, WORDS([16] * GROUP))
            )
            store(builder, word, _at(builder, words, loop.index, I64(VECTOR_BYTES)))

    return types.void(*[types.int64] * 5), build


@intrinsic
def score_block(
    typing: Any,
    tile: Any,
    centres: Any,
    pairs: Any,
    terms: Any,
    first: Any,
    error: Any,
    table: Any,
    scores: Any,
    ahead: Any,
) -> Any:
    """Score centres `first` onward for a tile's words, and update the table's best two scores.

    `terms` has two float32 values for each centre: its least squared length, and -2 times its unit. `ahead`
    is (address, pace): each pair of columns prefetches one place, `pace` bytes after the last.
    """

    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        tile, centres, pairs, terms, first, error, table, scores = arguments[:-1]
        ahead, pace = cgutils.unpack_tuple(builder, arguments[-1])
        start, group_bytes = splat(builder, error, GROUP), builder.mul(pairs, I64(VECTOR_BYTES))
        sums = [
            [cgutils.alloca_once_value(builder, start) for _ in range(BLOCK_CENTRES)]
            for _ in range(TILE_GROUPS)
        ]
        with cgutils.for_range_slice(builder, I64(0), group_bytes, I64(VECTOR_BYTES)) as (at, pair):
            emit_prefetch(builder, _at(builder, ahead, pair, pace))
            top = builder.add(tile, at)
            rows = [load(builder, WORDS, _at(builder, top, I64(g), group_bytes)) for g in range(TILE_GROUPS)]
            for j in range(BLOCK_CENTRES):
                word = splat(builder, load(builder, I32, builder.add(centres, at), 4 * j), GROUP)
                for totals, row in zip(sums, rows, strict=True):
                    total = builder.add(builder.load(totals[j]), _pair_products(builder, row, word))
                    builder.store(total, totals[j])
        values = [splat(builder, load(builder, F32, terms, 4 * j), GROUP) for j in range(2 * BLOCK_CENTRES)]
        number = builder.trunc(first, I32)
        for g, totals in enumerate(sums):
            own = builder.add(table, I64(g * VECTOR_BYTES))
            unit, best, second = (
                load(builder, SINGLES, own, row * TABLE_ROW) for row in (UNIT, BEST, SECOND)
            )
            nearest = load(builder, WORDS, own, NEAREST * TABLE_ROW)
            for j, total in enumerate(totals):
                product = builder.fmul(builder.sitofp(builder.load(total), SINGLES), unit)
                score = _fused(builder, product, values[2 * j + 1], values[2 * j])
                store(builder, score, scores, j * TABLE_ROW + g * VECTOR_BYTES)
                second = _pick(builder, "<", _pick(builder, ">", score, best), second)
                label = splat(builder, builder.add(number, I32(j)), GROUP)
                nearest = builder.select(builder.fcmp_ordered("<", score, best), label, nearest)
                best = _pick(builder, "<", score, best)
            for row, value in ((BEST, best), (SECOND, second), (NEAREST, nearest)):
                store(builder, value, own, row * TABLE_ROW)

    pair_type = types.UniTuple(types.int64, 2)
    return types.void(*[types.int64] * 5, types.int32, types.int64, types.int64, pair_type), build


@intrinsic
def bound_group(typing: Any, table: Any, units: Any, relative: Any, error: Any) -> Any:
    """Fill in the ceiling on the nearest centre's score, its least squared distance, and the slack.

    `units` are the centres'. The slack is negative if another centre is not ruled out, or after an overflow.
    """

    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        table, units, *scalars = arguments
        relative, error = (splat(builder, scalar, GROUP) for scalar in scalars)
        square, unit, best, second = (
            load(builder, SINGLES, table, row * TABLE_ROW) for row in (SQUARE, UNIT, BEST, SECOND)
        )
        labels = (
            builder.sext(load(builder, I32, table, NEAREST * TABLE_ROW + 4 * i), I64) for i in range(GROUP)
        )
        theirs = gather(builder, F32, [_at(builder, units, label, I64(4)) for label in labels])
        times, fused = builder.fmul, partial(_fused, builder)
        # The score was lowered by each error once, and the truth may be as far above.
        lengths = times(times(theirs, theirs), times(relative, _all(3 * RADIUS**2)))
        ceiling = fused(times(unit, theirs), times(error, _all(4.0)), builder.fadd(best, lengths))
        ceiling = fused(square, _all(1e-10), builder.fadd(ceiling, _all(10 * FLOOR)))
        doubt = fused(square, relative, _all(10 * FLOOR))
        near = _root(builder, builder.fadd(builder.fadd(square, doubt), ceiling))
        far = _root(
            builder, _pick(builder, ">", builder.fadd(builder.fsub(square, doubt), second), _all(0.0))
        )
        slack = _pick(builder, ">", builder.fsub(times(far, _all(1 - 2.0**-20)), near), _all(0.0))
        slack = _pick(builder, "<", slack, _all(1e19))
        store(builder, ceiling, table, CEILING * TABLE_ROW)
        store(builder, builder.fadd(builder.fsub(square, doubt), best), table, LEAST * TABLE_ROW)
        for row in (BEST, SECOND):  # Ready for the next tile.
            store(builder, _all(float("inf")), table, row * TABLE_ROW)
        certain = builder.fcmp_ordered(">", second, ceiling)
        store(builder, builder.select(certain, slack, _all(-1.0)), table, SLACK * TABLE_ROW)

    return types.void(types.int64, types.int64, types.float32, types.float32), build
