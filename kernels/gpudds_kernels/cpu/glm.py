"""A step of Fisher scoring in one pass: a tile is centred, predicted, weighed and squared while cached."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from gpudds_kernels.common.families import (
    checked_predictor,
    inlined,
    inverse_link,
    scoring_terms,
    starting_predictor,
    working_value,
)
from gpudds_kernels.cpu.blocks import VECTOR, centre_tile, line_offsets, multiply
from gpudds_kernels.cpu.compiler import kernel, reads, writes
from gpudds_kernels.cpu.emitting import lane_sum
from gpudds_kernels.cpu.glm_rows import FLOATS, add_predictor, either, row_values
from gpudds_kernels.cpu.gram import TILE_ROWS, add_lower_gram, flush, flush_is_due, row_weights
from gpudds_kernels.cpu.simd import (
    LANES,
    address,
    aligned_zeros,
    keep_alive,
    multiply_add,
    padded_width,
    pointer,
    prefetch,
    round_up,
    splat,
)
from gpudds_kernels.glm_operations import (
    BINOMIAL,
    CLOGLOG,
    FITTED,
    GAMMA,
    GAUSSIAN,
    IDENTITY,
    INVERSE_GAUSSIAN,
    LOG,
    LOGIT,
    POISSON,
    Model,
    Response,
)

__all__ = ["add_predictor", "row_values", "score_sums", "scoring_sums"]

Y, WEIGHT, OFFSET, ETA, MU, REST, SLOPE, ROOT, PEARSON, DEVIANCE, SIZE, END = range(
    0, 12 * TILE_ROWS, TILE_ROWS
)
"""Where a tile's values start in one scratch vector. At fixed distances, loops need no overlap checks."""

SCORE_ROWS = 16
"""The height of a tile that is not squared. A short one stays in the first cache."""

_NO_BASIS = np.empty((0, 0))


@intrinsic
def _dot(typing: Any, a: Any, b: Any, vectors: Any) -> Any:
    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        starts = [pointer(builder, start, VECTOR) for start in arguments[:2]]
        total = cgutils.alloca_once_value(builder, VECTOR(None))
        with cgutils.for_range(builder, arguments[2]) as loop:
            left, right = (builder.load(builder.gep(start, [loop.index]), align=8) for start in starts)
            builder.store(multiply_add(builder, left, right, builder.load(total)), total)
        return lane_sum(builder, builder.load(total))

    return types.float64(*[types.int64] * 3), build


@intrinsic
def _scale(typing: Any, row: Any, vectors: Any, factor: Any) -> Any:
    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        start, factors = pointer(builder, arguments[0], VECTOR), splat(builder, arguments[2])
        with cgutils.for_range(builder, arguments[1]) as loop:
            place = builder.gep(start, [loop.index])
            builder.store(builder.fmul(builder.load(place, align=8), factors), place, align=8)

    return types.void(types.int64, types.int64, types.float64), build


@intrinsic
def _add_scaled(typing: Any, row: Any, vectors: Any, factor: Any, sums: Any) -> Any:
    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        starts = [pointer(builder, arguments[k], VECTOR) for k in (0, 3)]
        factors = splat(builder, arguments[2])
        with cgutils.for_range(builder, arguments[1]) as loop:
            places = [builder.gep(start, [loop.index]) for start in starts]
            total = multiply_add(builder, factors, *(builder.load(place, align=8) for place in places))
            builder.store(total, places[1], align=8)

    return types.void(types.int64, types.int64, types.float64, types.int64), build


@inlined
def _link_loop(link: int, work: Any, rows: int) -> None:
    for i in range(rows):
        work[MU + i], work[REST + i], work[SLOPE + i] = inverse_link(
            link, checked_predictor(link, work[ETA + i])
        )


@inlined
def _family_loop(family: int, work: Any, rows: int) -> None:
    for i in range(rows):
        work[ROOT + i], work[PEARSON + i], deviance, size = scoring_terms(
            family,
            work[Y + i],
            work[WEIGHT + i],
            work[ETA + i],
            work[MU + i],
            work[REST + i],
            work[SLOPE + i],
        )
        work[DEVIANCE + i] += deviance
        work[SIZE + i] += size


@register_jitable
def _weigh(family: int, link: int, work: Any, rows: int) -> None:
    """Each constant makes a loop with no branch in it, which compiles to vectors."""
    if link == LOGIT:
        _link_loop(np.int64(LOGIT), work, rows)
    elif link == LOG:
        _link_loop(np.int64(LOG), work, rows)
    elif link == CLOGLOG:
        _link_loop(np.int64(CLOGLOG), work, rows)
    elif link == IDENTITY:
        _link_loop(np.int64(IDENTITY), work, rows)
    else:
        _link_loop(link, work, rows)
    if family == GAUSSIAN:
        _family_loop(np.int64(GAUSSIAN), work, rows)
    elif family == BINOMIAL:
        _family_loop(np.int64(BINOMIAL), work, rows)
    elif family == POISSON:
        _family_loop(np.int64(POISSON), work, rows)
    elif family == GAMMA:
        _family_loop(np.int64(GAMMA), work, rows)
    else:
        _family_loop(np.int64(INVERSE_GAUSSIAN), work, rows)


@register_jitable
def _take(values: Any, row: int, rows: int, work: Any, start: int) -> None:
    for i in range(rows if len(values) else 0):
        work[np.uint64(start + i)] = values[np.uint64(row + i)]


_MODEL = types.Tuple([types.int64] * 3 + [types.float64] * 2)


@register_jitable
def _centre(doubles: Any, singles: Any, row: int, rows: int, centre: Any, tile: Any, sums: Any) -> int:
    """Fill `tile`, and return the address of the next rows."""
    if len(doubles):
        centre_tile(doubles, row, rows, centre, tile, sums)
        return address(doubles) + (row + rows) * doubles.strides[0]
    centre_tile(singles, row, rows, centre, tile, sums)
    return address(singles) + (row + rows) * singles.strides[0]


@kernel(*FLOATS, reads("f8"), reads("f8", 2), *[reads("f8")] * 4, _MODEL, writes("f8", 2), writes("f8"))
def _scoring_sums(
    doubles: Any, singles: Any, origin: Any, basis: Any, coef: Any, y: Any, weights: Any, offset: Any,
    model: Any, gram: Any, totals: Any,
) -> None:  # fmt: skip
    """A `gram` of one row gets only the last row of the matrix."""
    family, link, mode, mean, level = model
    n, p, k = len(y), len(origin), len(coef)
    squared = len(gram) > k
    height = min(TILE_ROWS if squared else SCORE_ROWS, round_up(n, 2))
    width, vectors = padded_width(k + 1), -(-k // LANES)
    tile = aligned_zeros(height, padded_width(p + 2))
    design = aligned_zeros(height, width) if len(basis) else tile
    centre, unused_sums = aligned_zeros(2, padded_width(p + 2)), aligned_zeros(1, padded_width(p + 2))
    right, beta = aligned_zeros(len(basis), width), aligned_zeros(1, width)
    recent, work = aligned_zeros(width if squared else 1, width), np.zeros(END)
    for j in range(p):
        centre[0, j] = origin[j]
    for j in range(k):
        beta[0, j] = coef[j]
        for i in range(len(basis)):
            right[i, j] = basis[i, j]
    for i in range(TILE_ROWS):
        work[WEIGHT + i] = 1.0
    lines = np.zeros(height * (p // 8 + 2), np.int64)
    line_count = (
        line_offsets(doubles, height, lines) if len(doubles) else line_offsets(singles, height, lines)
    )
    first, stride = address(design), design.strides[0]
    for row in range(0, n, height):
        rows = min(height, n - row)
        next_tile = _centre(doubles, singles, np.int64(row), rows, centre, tile, unused_sums)
        for i in range(rows):
            tile[i, np.uint64(p)] = 1.0
        if len(basis):
            design.fill(0.0)
            multiply(tile, rows, p + 1, right, k, design, (first, address(lines), 0))
        _take(y, row, rows, work, np.int64(Y))
        _take(weights, row, rows, work, np.int64(WEIGHT))
        _take(offset, row, rows, work, np.int64(OFFSET))
        if mode == FITTED:
            for i in range(rows):
                work[ETA + i] = work[OFFSET + i] + _dot(first + i * stride, address(beta), vectors)
        else:
            for i in range(rows):
                work[ETA + i] = starting_predictor(link, mode, work[Y + i], mean, level)
        _weigh(family, link, work, rows)
        if not squared:
            for i in range(rows):
                for line in range(i * line_count // rows, (i + 1) * line_count // rows):
                    prefetch(next_tile + lines[np.uint64(line)])
                _add_scaled(first + i * stride, vectors, work[ROOT + i] * work[PEARSON + i], address(recent))
                gram[0, np.uint64(k)] += work[PEARSON + i] * work[PEARSON + i]
            continue
        for i in range(rows):
            root = work[ROOT + i]
            _scale(first + i * stride, vectors, root)
            design[i, np.uint64(k)] = working_value(
                mode, root, work[PEARSON + i], work[ETA + i] - work[OFFSET + i]
            )
        add_lower_gram(design, rows, k + 1, recent, (next_tile, address(lines), line_count))
        if flush_is_due(row + rows, n):
            flush(recent, gram, row + rows == n)
    for j in range(0 if squared else k):
        gram[0, j] = recent[0, j]
    for i in range(TILE_ROWS):
        totals[0] += work[DEVIANCE + i]
        totals[1] += work[SIZE + i]
    if not totals[0] < math.inf:
        totals[0] = math.inf
    keep_alive((lines, right, beta, tile, design))


def _sums(
    x: np.ndarray, origin: Any, basis: Any, coef: Any, response: Response, model: Model, gram: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    totals = np.zeros(2)
    _scoring_sums(*either(x), origin, basis, coef, *map(row_weights, response), tuple(model), gram, totals)
    return gram, totals


def scoring_sums(
    x: np.ndarray, origin: np.ndarray, basis: Any, coef: np.ndarray, response: Response, model: Model
) -> tuple[np.ndarray, np.ndarray]:
    basis = _NO_BASIS if basis is None else np.ascontiguousarray(basis)
    return _sums(x, origin, basis, coef, response, model, np.zeros((len(coef) + 1,) * 2))


def score_sums(
    x: np.ndarray, origin: np.ndarray, coef: np.ndarray, response: Response, model: Model
) -> tuple[np.ndarray, np.ndarray]:
    return _sums(x, origin, _NO_BASIS, coef, response, model, np.zeros((1, len(coef) + 1)))
