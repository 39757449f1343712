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
from gpudds_kernels.cpu.emitting import first_lanes, lane_sum, load, load_some
from gpudds_kernels.cpu.gram import row_weights
from gpudds_kernels.cpu.simd import F64, I64, LANES, address, multiply_add
from gpudds_kernels.glm_operations import LOG, LOGIT, MEAN, Model

COLUMN_ROWS = 2048
"""Columns are added this many rows at a time, so that the sums stay in the first cache."""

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
def _centred_dot(typing: Any, like: Any, row: Any, origin: Any, coef: Any, count: Any) -> Any:
    """`(row - origin) @ coef`, by their addresses. The row's values are adjacent, and of an array's type."""

    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        _, *starts, count = arguments
        elements = context.get_data_type(like.dtype), F64, F64
        total = cgutils.alloca_once_value(builder, VECTOR(None))

        def add(column: ir.Value, read: Any) -> None:
            values, origin, coef = (
                read(element, _at(builder, start, column, I64(context.get_abi_sizeof(element))))
                for start, element in zip(starts, elements, strict=True)
            )
            centred = builder.fsub(builder.fpext(values, VECTOR), origin)
            builder.store(multiply_add(builder, centred, coef, builder.load(total)), total)

        last = builder.and_(builder.sub(count, I64(1)), I64(-LANES))
        with cgutils.for_range_slice(builder, I64(0), last, I64(LANES)) as (column, _):
            add(column, lambda element, at: load(builder, ir.VectorType(element, LANES), at))
        mask = first_lanes(builder, builder.sub(count, last), LANES)
        add(last, lambda element, at: load_some(builder, element, at, mask))
        return lane_sum(builder, builder.load(total))

    return types.float64(like, *[types.int64] * 4), build


@register_jitable(_nrt=False, fastmath={"contract"})
def _add_predictor(x: Any, origin: Any, coef: Any, out: Any) -> None:
    (n, p), (row_stride, column_stride) = x.shape, x.strides
    if row_stride == x.itemsize:
        for row in range(0, n, COLUMN_ROWS):
            for j in range(p):
                values, middle, slope = _packed(x, address(x) + j * column_stride), origin[j], coef[j]
                for i in range(row, min(row + COLUMN_ROWS, n)):
                    out[np.uint64(i)] += (values[i] - middle) * slope
    elif column_stride == x.itemsize and p:
        for i in range(n):
            out[i] += _centred_dot(x, address(x) + i * row_stride, address(origin), address(coef), p)
    else:
        for i in range(n):
            total = 0.0
            for j in range(p):
                total += (x[i, j] - origin[j]) * coef[j]
            out[i] += total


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
