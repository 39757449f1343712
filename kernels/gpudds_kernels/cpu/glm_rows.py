"""A generalised linear model's values for each row: its linear predictor, mean and residuals."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from gpudds_kernels.common.families import inlined, inverse_link, row_value
from gpudds_kernels.cpu.blocks import VECTOR, _at
from gpudds_kernels.cpu.compiler import kernel, reads, writes
from gpudds_kernels.cpu.emitting import gather, load, store
from gpudds_kernels.cpu.gram import row_weights
from gpudds_kernels.cpu.simd import F64, I64, LANES, address, emit_prefetch, multiply_add, splat
from gpudds_kernels.glm_operations import LOG, LOGIT, MEAN, Model

COLUMN_ROWS = 2048
"""Columns are added this many rows at a time, so that the sums stay in the first cache."""

BYTES_AHEAD = 2048
"""Rows that are read side by side hide their order from the processor, so later ones are fetched by hand."""

FLOATS = reads("f8", 2, "A"), reads("f4", 2, "A")
_NO_DOUBLES, _NO_SINGLES = np.empty((0, 0)), np.empty((0, 0), np.float32)


def either(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A kernel takes a matrix of each float type, one of them empty, so that it is compiled only once."""
    return (x, _NO_SINGLES) if x.dtype == np.float64 else (_NO_DOUBLES, x)


@intrinsic
def _packed(typing: Any, like: Any, start: Any) -> Any:
    """A pointer to adjacent values of an array's type. The compiler cannot tell that from its strides."""
    kind = types.CPointer(like.dtype)

    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return builder.inttoptr(arguments[1], context.get_value_type(kind))

    return kind(like, types.int64), build


@intrinsic
def _add_to_lanes(typing: Any, x: Any, row: Any, origin: Any, coef: Any, out: Any) -> Any:
    """`_add_predictor` for LANES rows, each in a lane of its own. The last three are addresses."""

    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        matrix, (row, origin, coef, out) = (
            context.make_array(x)(context, builder, arguments[0]),
            arguments[1:],
        )
        row_stride, column_stride = cgutils.unpack_tuple(builder, matrix.strides)
        first, place = (
            _at(builder, builder.ptrtoint(matrix.data, I64), row, row_stride),
            _at(builder, out, row, I64(8)),
        )
        ahead = builder.add(_at(builder, first, I64(LANES), row_stride), I64(BYTES_AHEAD))
        totals = cgutils.alloca_once_value(builder, load(builder, VECTOR, place))
        with cgutils.for_range(builder, builder.extract_value(matrix.shape, 1)) as loop:
            top = _at(builder, first, loop.index, column_stride)
            emit_prefetch(builder, _at(builder, ahead, loop.index, builder.mul(column_stride, I64(LANES))), 3)
            places = [_at(builder, top, I64(lane), row_stride) for lane in range(LANES)]
            values = builder.fpext(gather(builder, context.get_data_type(x.dtype), places), VECTOR)
            middle, slope = (
                splat(builder, load(builder, F64, _at(builder, start, loop.index, I64(8))))
                for start in (origin, coef)
            )
            builder.store(
                multiply_add(builder, builder.fsub(values, middle), slope, builder.load(totals)), totals
            )
        store(builder, builder.load(totals), place)

    return types.void(x, *[types.int64] * 4), build


@register_jitable(_nrt=False, fastmath={"contract"})
def _add_predictor(x: Any, origin: Any, coef: Any, out: Any) -> None:
    """Each row's terms are added in the columns' order, so the bits are the same for any strides."""
    (n, p), (row_stride, column_stride) = x.shape, x.strides
    if row_stride == x.itemsize:
        for row in range(0, n, COLUMN_ROWS):
            for j in range(p):
                values, middle, slope = _packed(x, address(x) + j * column_stride), origin[j], coef[j]
                for i in range(row, min(row + COLUMN_ROWS, n)):
                    out[np.uint64(i)] += (values[i] - middle) * slope
        return
    for row in range(0, n - LANES + 1, LANES):
        _add_to_lanes(x, row, address(origin), address(coef), address(out))
    for i in range(n - n % LANES, n):
        for j in range(p):
            out[i] += (x[i, j] - origin[j]) * coef[j]


@kernel(*FLOATS, reads("f8"), reads("f8"), writes("f8"))
def _predict(doubles: Any, singles: Any, origin: Any, coef: Any, out: Any) -> None:
    _add_predictor(doubles, origin, coef, out)
    _add_predictor(singles, origin, coef, out)


def add_predictor(x: np.ndarray, origin: np.ndarray, coef: np.ndarray, out: np.ndarray) -> None:
    _predict(*either(x), origin, np.ascontiguousarray(coef), out)


@inlined
def _write_means(link: int, eta: Any, out: Any) -> None:
    for i in range(len(out)):
        out[i] = inverse_link(link, eta[i])[0]


@kernel(*[reads("f8")] * 3, *[types.int64] * 3, writes("f8"))
def _row_values(eta: Any, y: Any, weights: Any, family: int, link: int, what: int, out: Any) -> None:
    """A constant link makes a loop with no branch in it, which compiles to vectors."""
    if what == MEAN and link == LOGIT:
        _write_means(np.int64(LOGIT), eta, out)
    elif what == MEAN and link == LOG:
        _write_means(np.int64(LOG), eta, out)
    else:
        for i in range(len(out)):
            out[i] = row_value(family, link, what, eta[i], y[i], weights[i] if len(weights) else 1.0)


def row_values(eta: np.ndarray, y: np.ndarray, weights: Any, model: Model, what: int) -> np.ndarray:
    out = np.empty(len(eta))
    _row_values(eta, y, row_weights(weights), model.family, model.link, what, out)
    return out
