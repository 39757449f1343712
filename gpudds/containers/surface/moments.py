"""Sums, means and variances, in float64 whatever the array's type."""

from functools import partial
from math import prod
from typing import Any

import numpy as np

from gpudds.containers.blocks import block_values, is_aligned, packed
from gpudds.containers.layout import by_columns
from gpudds.containers.numpy_protocol import OVERRIDES, implements
from gpudds.containers.surface.reductions import (
    Reduction,
    accumulator,
    checked_axes,
    fold,
    lane_length,
    plain,
    reduce,
    reduced_shape,
    result_dtype,
    without_nan,
)
from gpudds.containers.surface.templates import Shape, Summary, add_summaries, distributed, operand, shape_of
from gpudds.summaries.moments import MOST_CANCELLED, ORIGIN_SAMPLE
from gpudds_kernels.array_operations import column_sums, column_totals
from gpudds_kernels.arrays import KERNEL_DTYPES, Array, namespace, to_host

FEW_TERMS = 256
"""Sums this short need no levels to stay accurate, and BLAS adds them faster than the kernel."""


def _as_columns(block: Array, axes: Shape) -> Array:
    """A column for each result, with no copy of a matrix or of a contiguous array."""
    block = packed(block) if block.ndim > 2 else block
    if len(axes) == block.ndim:
        return (block.T if by_columns(block) else block).reshape(-1, 1)
    order = (*axes, *(axis for axis in range(block.ndim) if axis not in axes))
    return block.transpose(order).reshape(prod(block.shape[axis] for axis in axes), -1)


def _reads_in_place(x: Any, axis: Any) -> bool:
    return x.dtype in KERNEL_DTYPES and (x.ndim == 1 or (x.ndim == 2 and len(checked_axes(axis, 2)) == 1))


def _lanes(block: Array, axes: Shape) -> tuple[Array, bool]:
    """`_real_columns`, or for a whole matrix, which is then not copied, columns whose results must be added.

    The choice goes by shape and order alone, since a shard has gaps on some backends and none on others.
    """
    if not (len(axes) == block.ndim == 2 and block.dtype in KERNEL_DTYPES):
        return _real_columns(block, axes), False
    rows = block.T if by_columns(block) else block
    return rows.T if rows.shape[1] > FEW_TERMS else rows, True


def _totals(skip_nan: bool, axes: Shape, start: int, block: Array) -> Summary:
    """The counts and the sums."""
    if block.dtype.kind == "c" or block.dtype.itemsize > 8:
        counts = fold("sum", block == block, axes) if skip_nan else prod(block.shape[axis] for axis in axes)
        values = packed(without_nan(block, 0) if skip_nan else block)
        return counts, fold("sum", values, axes, dtype=np.promote_types(block.dtype, np.float64))
    columns, whole = _lanes(block, axes)
    if skip_nan:
        found = column_sums(columns, None, True)[:2]
        return tuple(found.sum(axis=1) if whole else found)
    if len(columns) <= FEW_TERMS and columns.dtype == np.float64 and block.size <= block_values(False):
        readable = columns.itemsize in columns.strides and min(columns.strides) > 0 and min(columns.shape) > 1
        sums = namespace(block).ones(len(columns)) @ (
            columns if readable and is_aligned(columns) else packed(columns)
        )
    else:
        sums = column_totals(columns)
    return (block.size, sums.sum()) if whole else (len(columns), sums)


def _real_columns(block: Array, axes: Shape) -> Array:
    return _as_columns(block if block.dtype in KERNEL_DTYPES else block.astype(np.float64), axes)


def _total(counts: Array, sums: Array) -> Array:
    return sums


def _mean(counts: Array, sums: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return sums / counts


def _sum_or_mean(
    function: Any,
    skip_nan: bool,
    finish: Any,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
) -> Any:
    x = distributed(a)
    result = result_dtype(function, x.dtype, None if dtype is None else np.dtype(dtype))
    if result.kind in "fc":
        in_place = x.dtype in KERNEL_DTYPES and x.ndim <= 2 and axis != ()
        reduction = Reduction(partial(_totals, skip_nan), add_summaries, finish, in_place)
    elif finish is _total:
        reduction = plain("sum", np.add, 0 if skip_nan else None, dtype=result)
    else:
        raise TypeError(f"the dtype of {function.__name__} must be a floating-point type, not {result}")
    return reduce(partial(function, dtype=dtype), reduction, x, axis, keepdims, result)


def _spread(skip_nan: bool, axes: Shape, start: int, block: Array) -> Summary:
    """Counts, means as origin plus offset, and centred sums of squares. See `summaries.moments`."""
    xp, columns = namespace(block), _real_columns(block, axes)
    with np.errstate(all="ignore"):
        counts, sums, _ = column_sums(columns[:: max(len(columns) // ORIGIN_SAMPLE, 1)], None, True)
        origin = sums / counts
        origin = xp.where(xp.isfinite(origin), origin, 0.0)
        counts, sums, squares = column_sums(columns, origin, skip_nan)
        offset = sums / xp.maximum(counts, 1)
        if (far := sums * offset > MOST_CANCELLED * squares).any():
            origin = xp.where(far, origin + offset, origin)
            counts, sums, squares = column_sums(columns, origin, skip_nan)
            offset = sums / xp.maximum(counts, 1)
        return counts, origin, offset, xp.maximum(squares - sums * offset, 0)


def _merge_spreads(a: Summary, b: Summary) -> Summary:
    swap = a[0] < b[0]  # The larger group's origin is the nearer to the mean.
    (count, origin, offset, squares), small = np.where(swap, b, a), np.where(swap, a, b)
    with np.errstate(all="ignore"):
        difference = (small[1] - origin) + (small[2] - offset)
        step = difference * (small[0] / np.maximum(count + small[0], 1))
        return count + small[0], origin, offset + step, squares + small[3] + step * difference * count


def _variance(ddof: float, skip_nan: bool, root: bool, *summary: Array) -> Array:
    counts, _, _, squares = summary
    xp = namespace(counts)
    with np.errstate(all="ignore"):
        variance = squares / xp.where(counts > ddof, counts - ddof, np.nan if skip_nan else 0.0)
    return xp.sqrt(variance) if root else variance


def _var_or_std(
    function: Any,
    skip_nan: bool,
    root: bool,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    correction: float | None = None,
) -> Any:
    x = distributed(a)
    if correction is not None and ddof:
        raise ValueError("ddof and correction cannot both be given")
    ddof = ddof if correction is None else correction
    result = result_dtype(function, x.dtype, None if dtype is None else np.dtype(dtype))
    if x.dtype.kind == "c":
        z = np.where(np.isnan(x), complex(np.nan, np.nan), x)
        variance = partial(
            np.nanvar if skip_nan else np.var, axis=axis, dtype=float, ddof=ddof, keepdims=keepdims
        )
        total = variance(z.real) + variance(z.imag)
        return (np.sqrt(total) if root else total).astype(result)
    finish = partial(_variance, ddof, skip_nan, root)
    reduction = Reduction(partial(_spread, skip_nan), _merge_spreads, finish, _reads_in_place(x, axis))
    return reduce(partial(function, dtype=dtype, ddof=ddof), reduction, x, axis, keepdims, result)


_template: Any
for _prefix in ("", "nan"):
    for _name, _template, _variant in [
        ("sum", _sum_or_mean, _total),
        ("mean", _sum_or_mean, _mean),
        ("var", _var_or_std, False),
        ("std", _var_or_std, True),
    ]:
        _function = getattr(np, _prefix + _name)
        OVERRIDES[_function] = partial(_template, _function, bool(_prefix), _variant)
OVERRIDES[np.add, "reduce"] = OVERRIDES[np.sum]


@implements(np.average)
def average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    x = distributed(a)
    if weights is None:
        return x.mean(axis, keepdims=keepdims)
    weights = operand(weights)
    weights = distributed(weights) if shape_of(weights) == x.shape else weights
    if shape_of(weights) != x.shape:
        axes = checked_axes(axis, x.ndim)
        if axis is None or len(axes) != 1 or shape_of(weights) != (lane_length(x, axis),):
            raise ValueError(
                "weights must have the array's shape, or one value for each place along one axis"
            )
    result = np.result_type(x.dtype, weights.dtype, *[np.float64] * (x.dtype.kind in "biu"))
    weights, whole = weights.astype(accumulator(result), copy=False), weights.shape == x.shape
    scale = weights.sum(axis, keepdims=keepdims) if whole else weights.sum()
    if np.any(scale == 0):
        raise ZeroDivisionError("the weights sum to zero, so they cannot be normalised")
    if whole:
        total = (x * weights).sum(axis, keepdims=keepdims)
    elif x.ndim == 2:
        total = (x @ weights if axes == (1,) else weights @ x).reshape(reduced_shape(x.shape, axes, keepdims))
    else:
        weights = weights.reshape([-1 if k in axes else 1 for k in range(x.ndim)])
        total = (x * weights).sum(axis, keepdims=keepdims)
    return (total / (scale if whole else to_host(scale))).astype(result, copy=False)


def _squares(axes: Shape, start: int, block: Array) -> Summary:
    columns, whole = _lanes(block, axes)
    squares = column_sums(columns, None, False)[2]
    return (squares.sum() if whole else squares,)


def _root(squares: Array) -> Array:
    return namespace(squares).sqrt(squares)


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = distributed(x)
    vectors = len(checked_axes(axis, x.ndim)) == 1
    if not (ord is None or (ord in (1, 2, np.inf) if vectors else ord == "fro")):
        raise TypeError(f"norm takes a DArray with ord 1, 2 or inf for vectors, or 'fro', not {ord!r}")
    result = result_dtype(np.linalg.norm, x.dtype)
    if ord not in (1, np.inf) and x.dtype in KERNEL_DTYPES:
        reduction = Reduction(_squares, add_summaries, _root, x.ndim <= 2 and axis != ())
        return reduce(np.linalg.norm, reduction, x, axis, keepdims, result)
    sizes = abs(x.astype(np.promote_types(x.dtype, np.float64), copy=False))
    if ord in (1, np.inf):
        return (np.sum if ord == 1 else np.max)(sizes, axis, keepdims=keepdims).astype(result, copy=False)
    return np.sqrt(np.square(sizes).sum(axis, keepdims=keepdims)).astype(result, copy=False)
