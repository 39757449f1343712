"""Exact medians and quantiles.

A few long lanes are searched where they lie (see `selection`). Many are dealt out among the workers, which
takes a copy of the array, and partly sorted there.
"""

from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from gpudds.containers.blocks import read
from gpudds.containers.darray import DArray
from gpudds.containers.numpy_protocol import OVERRIDES
from gpudds.containers.pieces import on_each
from gpudds.containers.selection import sort_stretch, values_at_ranks
from gpudds.containers.surface.reductions import checked_axes, kept_axis, reduced_shape
from gpudds.containers.surface.shapes import elements, moveaxis
from gpudds.containers.surface.templates import (
    Result,
    Shape,
    coarsened,
    few_shards,
    from_nothing,
    map_blocks,
    operand,
)
from gpudds_kernels.arrays import Array, namespace, to_host

FEW_LANES = 4

COPIED_VALUES = 1 << 18
"""A lone shard of this many values is quicker to copy and reorder than to search lane by lane."""

_PLOTTING_POSITIONS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (0.5, 0.5),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
"""Alpha and beta of the continuous definitions in Hyndman and Fan (1996)."""


class _Request(NamedTuple):
    q: np.ndarray
    method: str
    """One of NumPy's, or "median", which rounds as `np.median` does."""
    skip_nan: bool
    dtype: np.dtype


def _positions(method: str, q: Array, n: Array) -> Array:
    """The fractional ranks of the quantiles among `n` values."""
    xp, linear = namespace(q), (n - 1) * q
    if method in _PLOTTING_POSITIONS:
        alpha, beta = _PLOTTING_POSITIONS[method]
        ranks = n * q + (alpha + q * (1 - alpha - beta)) - 1
    elif method == "closest_observation":
        ranks = xp.rint(n * q) - 1
    elif method == "inverted_cdf":
        ranks = xp.ceil(n * q - 1)
    elif method == "averaged_inverted_cdf":
        ranks = (xp.ceil(n * q - 1) + xp.floor(n * q)) / 2
    elif method == "midpoint":
        ranks = (xp.floor(linear) + xp.ceil(linear)) / 2
    else:
        rounding = {"lower": xp.floor, "higher": xp.ceil, "nearest": xp.rint}.get(method)
        ranks = linear if rounding is None else rounding(linear)
    return xp.maximum(xp.minimum(ranks, n - 1), 0)


def _interpolate(request: _Request, ranks: Array, low: Array, high: Array, missing: Any) -> Array:
    if request.dtype.kind != "f":
        return low
    xp, weight = namespace(ranks), ranks % 1
    low, high = (values.astype(np.promote_types(values.dtype, np.float64)) for values in (low, high))
    with np.errstate(all="ignore"):
        values, gap = low * (1 - weight) + high * weight, high - low
        if request.method != "median":
            from_nearer_end = xp.where(weight < 0.5, low + gap * weight, high - gap * (1 - weight))
            values = xp.where(xp.isfinite(gap), from_nearer_end, values)
    values = xp.where(low == high, low, values)
    return values if missing is False else xp.where(missing, np.nan, values)


def _neighbours(ranks: Array) -> list[Array]:
    xp = namespace(ranks)
    return [xp.floor(ranks).astype(np.int64), xp.ceil(ranks).astype(np.int64)]


def _of_vector(request: _Request, x: DArray) -> np.ndarray:
    floats = x.dtype.kind == "f"
    n = len(x) - int(np.count_nonzero(np.isnan(x))) if request.skip_nan and floats else len(x)
    ranks = _positions(request.method, request.q, n)
    last = [max(n - 1, 0)] if floats else []  # A NaN there means that the answer is NaN.
    values = values_at_ranks(x.sharded, np.concatenate([*_neighbours(ranks), last]))
    low, high = values[: 2 * len(ranks)].reshape(2, -1)
    return _interpolate(request, ranks, low, high, floats and np.isnan(values[-1]))


def _of_lanes(request: _Request, axes: Shape, block: Array) -> Array:
    xp, kept = namespace(block), [axis for axis in range(block.ndim) if axis not in axes]
    lanes = block.transpose(*kept, *axes).copy(order="C")
    shape = lanes.shape[: len(kept)]
    lanes = lanes.reshape(prod(shape), -1)
    counts, may_be_nan = lanes.shape[1], lanes.dtype.kind == "f"
    missing = xp.isnan(lanes).any(axis=1, keepdims=True) if may_be_nan and xp.isnan(lanes.max()) else False
    if request.skip_nan and missing is not False:
        counts = (lanes == lanes).sum(axis=1, keepdims=True)
        missing = counts == 0
    ranks = _positions(request.method, xp.asarray(request.q[None]), counts)
    below, above = _neighbours(ranks)
    if ranks.size:
        sort_stretch(lanes, int(below.min()), int(above.max()))
    rows = xp.arange(len(lanes))[:, None]
    low, high = lanes[rows, below], lanes[rows, above]
    return _interpolate(request, ranks, low, high, missing).T.reshape(len(request.q), *shape)


def _of_shard(request: _Request, axes: Shape, shard: Any) -> np.ndarray:
    return to_host(_of_lanes(request, axes, read(shard))).astype(request.dtype, copy=False)


def _by_lanes(request: _Request, x: DArray, axes: Shape) -> Any:
    """The quantiles, along a new first axis."""
    lengths, kept = reduced_shape(x.shape, axes, False), [k for k in range(x.ndim) if k not in axes]
    if x.axis in axes and len(x.shard_sizes) == 1 and x.size <= COPIED_VALUES:
        sharded = x.sharded
        return on_each(sharded.backend, sharded.refs, sharded.owners, partial(_of_shard, request, axes))[0]
    if x.axis in axes and prod(lengths) <= max(FEW_LANES, len(set(x.sharded.owners)) // 2):
        lanes = moveaxis(x, kept, range(len(kept)))
        found = [_of_vector(request, coarsened(elements(lanes[place]))) for place in np.ndindex(lengths)]
        return np.stack(found, axis=1).astype(request.dtype)
    x, cut = (few_shards(x), max(kept, key=x.shape.__getitem__)) if x.axis in axes else (x, x.axis)
    result = Result((len(request.q), *lengths), request.dtype, 1 + kept.index(cut))
    values = map_blocks(partial(_of_lanes, request, axes), [x], [cut], result)
    return values.collect() if x.axis in axes else values


def _quantiles(
    function: Any, q: np.ndarray, method: str, skip_nan: bool, a: Any, axis: Any, keepdims: bool
) -> Any:
    """`function` is the NumPy call that this stands for. It checks `q` and `method`, and gives the type."""
    x = operand(a)
    if x.dtype.kind == "c":
        raise TypeError(f"quantiles take real values, not {x.dtype}")
    dtype, axes = function(np.zeros(2, x.dtype)).dtype, checked_axes(axis, x.ndim)
    if not x.size:
        kept = kept_axis(x, axes, keepdims)
        return from_nothing(
            x, partial(function, axis=axis, keepdims=keepdims), None if kept is None else kept + q.ndim
        )
    values = _by_lanes(_Request(q.ravel(), method, skip_nan, dtype), x, axes)
    values = values.reshape(q.shape + reduced_shape(x.shape, axes, keepdims))
    return values if isinstance(values, DArray) else values[()]


def _median(
    function: Any, a: Any, axis: Any = None, *, overwrite_input: bool = False, keepdims: bool = False
) -> Any:
    return _quantiles(function, np.array(0.5), "median", function is np.nanmedian, a, axis, keepdims)


def _quantile(
    function: Any,
    a: Any,
    q: Any,
    axis: Any = None,
    *,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Any:
    if isinstance(q, DArray):
        raise TypeError("q must be a number or a local array, not a DArray")
    q = q if np.isscalar(q) else to_host(q)
    call, skip_nan = partial(function, q=q, method=method), function.__name__.startswith("nan")
    shares = np.divide(q, 100 if function.__name__.endswith("percentile") else 1, dtype=np.float64)
    return _quantiles(call, np.asarray(shares), method, skip_nan, a, axis, keepdims)


_template: Any
for _prefix in ("", "nan"):
    for _name, _template in [("median", _median), ("quantile", _quantile), ("percentile", _quantile)]:
        _function = getattr(np, _prefix + _name)
        OVERRIDES[_function] = partial(_template, _function)
