"""Reductions: summarise each block, merge, finish.

One that removes the split axis gives a NumPy array. Any other needs no merge, and gives a DArray.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from gpudds.containers.blocks import block_values, is_aligned, packed, unlocked
from gpudds.containers.darray import DArray
from gpudds.containers.numpy_protocol import OVERRIDES, implements
from gpudds.containers.surface.templates import (
    Result,
    Shape,
    Summary,
    add_summaries,
    distributed,
    from_nothing,
    map_blocks,
    merge_with,
    numeric,
    summarise_blocks,
)
from gpudds_kernels.arrays import Array, is_cuda, namespace

FOLDED_WIDTH = 1024
"""NumPy pays for each row that it reduces, so short rows are laid end to end up to this length."""

SHORT_ROW = 32
LONG_LANE = 4096


def _only(values: Array) -> Array:
    return values


class Reduction(NamedTuple):
    """`summarise(axes, first row, block)` drops `axes`. `finish(*summary)` runs on any device."""

    summarise: Callable[[Shape, int, Array], Summary]
    merge: Callable[[Summary, Summary], Summary]
    finish: Callable[..., Array] = _only
    in_place: bool | Callable[[Array], bool] = False
    """Whether `summarise` needs no scratch of a block's size, on any shard or on a given one."""


def checked_axes(axis: Any, ndim: int) -> Shape:
    return tuple(range(ndim)) if axis is None else tuple(sorted(normalize_axis_tuple(axis, ndim)))


def reduced_shape(shape: Shape, axes: Shape, keepdims: bool) -> Shape:
    return tuple(1 if k in axes else length for k, length in enumerate(shape) if keepdims or k not in axes)


def kept_axis(x: DArray, axes: Shape, keepdims: bool) -> int | None:
    """Where the split axis ends up, if it survives."""
    return None if x.axis in axes else x.axis - (not keepdims) * sum(axis < x.axis for axis in axes)


@lru_cache(maxsize=1024)
def result_dtype(
    function: Callable[..., Any], dtype: np.dtype, requested: np.dtype | None = None
) -> np.dtype:
    options = {} if requested is None else {"dtype": requested}
    return numeric(np.asarray(function(np.ones(1, dtype), **options)).dtype)


def accumulator(dtype: np.dtype) -> np.dtype:
    """Floating-point sums are float64 at least."""
    return np.promote_types(dtype, np.float64) if dtype.kind in "fc" else dtype


def _reduce_block(reduction: Reduction, axes: Shape, keepdims: bool, block: Array) -> Array:
    values = reduction.finish(*reduction.summarise(axes, 0, block))
    return values.reshape(reduced_shape(block.shape, axes, keepdims))


def reduce(
    function: Callable[..., Any], reduction: Reduction, x: DArray, axis: Any, keepdims: bool, dtype: np.dtype
) -> Any:
    """`function` is the NumPy call that this stands for."""
    axes = checked_axes(axis, x.ndim)
    shape, kept = reduced_shape(x.shape, axes, keepdims), kept_axis(x, axes, keepdims)
    if not x.size:
        return from_nothing(x, partial(function, axis=axis, keepdims=keepdims), kept)
    if kept is not None:
        work = partial(_reduce_block, reduction, axes, keepdims)
        return map_blocks(work, [x], [x.axis], Result(shape, dtype, kept))
    summarise = partial(reduction.summarise, axes)
    summary = summarise_blocks(summarise, reduction.merge, [x], [x.axis], in_place=reduction.in_place)
    return np.asarray(reduction.finish(*summary)).astype(dtype, copy=False).reshape(shape)[()]


def without_nan(block: Array, replacement: Any) -> Array:
    xp = namespace(block)
    return (
        xp.where(xp.isnan(block), block.dtype.type(replacement), block) if block.dtype.kind in "fc" else block
    )


def _has_short_rows(block: Array) -> bool:
    """Whether it pays, and takes no more than a block of scratch, to turn the rows into columns."""
    short = block.shape[1] <= SHORT_ROW and abs(block.strides[1]) < abs(block.strides[0])
    return short and 16 * FOLDED_WIDTH < block.size <= block_values(in_place=False)


def fold(name: str, block: Array, axes: Shape, **options: Any) -> Array:
    """The block's method `name`, which must be associative, over `axes`."""
    if axes == (0,) and block.ndim == 2 and block.flags.c_contiguous and block.size > 16 * FOLDED_WIDTH:
        count, (rows, width) = FOLDED_WIDTH // block.shape[1], block.shape
        if count > 3 and width > 1:
            head = rows - rows % count
            folded = getattr(block[:head].reshape(-1, count * width), name)(axis=0, **options)
            rest = block[head:].astype(folded.dtype)
            block = namespace(block).concatenate([folded.reshape(count, width), rest])
    elif axes == (1,) and block.ndim == 2 and _has_short_rows(block):
        block, axes = block.T.copy(), (0,)
    return getattr(block, name)(axis=axes, **options)


def _rounds(options: dict[str, Any]) -> bool:
    return "dtype" in options and options["dtype"].kind in "fc"


def _folded(name: str, options: dict[str, Any], nan: Any, axes: Shape, start: int, block: Array) -> Summary:
    block = packed(block) if _rounds(options) else block
    return (fold(name, block if nan is None else without_nan(block, nan), axes, **options),)


def plain(name: str, ufunc: np.ufunc, nan: Any = None, **options: Any) -> Reduction:
    """The reduction by `ufunc`, whose array method is `name`. Each NaN counts as `nan`, if that is given."""
    in_place = nan is None and not _rounds(options)
    return Reduction(partial(_folded, name, options, nan), partial(merge_with, ufunc), in_place=in_place)


def _product(
    function: Any, nan: Any, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False
) -> Any:
    x = distributed(a)
    result = result_dtype(function, x.dtype, None if dtype is None else np.dtype(dtype))
    reduction = plain("prod", np.multiply, nan, dtype=accumulator(result))
    return reduce(partial(function, dtype=dtype), reduction, x, axis, keepdims, result)


def _typed(function: Any, reduction: Reduction, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    x = distributed(a)
    return reduce(function, reduction, x, axis, keepdims, result_dtype(function, x.dtype))


def _holds_flags(shard: Array) -> bool:
    return shard.dtype == bool


def _count_nonzero(axes: Shape, start: int, block: Array) -> Summary:
    flags = block.astype(bool, copy=False)
    whole = len(axes) == block.ndim
    return (namespace(block).count_nonzero(flags) if whole else fold("sum", flags, axes),)


def _extreme_number(name: str, worst: float, axes: Shape, start: int, block: Array) -> Summary:
    xp, values = namespace(block), fold(name, block, axes)
    if values.dtype.kind in "fc" and xp.isnan(values).any():
        none = fold("all", xp.isnan(block), axes)
        values = xp.where(none, values, fold(name, without_nan(block, worst), axes))
    return (values,)


OVERRIDES[np.prod] = OVERRIDES[np.multiply, "reduce"] = partial(_product, np.prod, None)
OVERRIDES[np.nanprod] = partial(_product, np.nanprod, 1)
_ufunc: Any
_summarise: Any
for _function, _ufunc, _aliases in [
    (np.min, np.minimum, [np.amin]),
    (np.max, np.maximum, [np.amax]),
    (np.any, np.logical_or, []),
    (np.all, np.logical_and, []),
]:
    implements(_function, (_ufunc, "reduce"), *_aliases)(
        partial(_typed, _function, plain(_function.__name__, _ufunc))
    )
for _function, _summarise, _ufunc in [
    (np.nanmin, partial(_extreme_number, "min", np.inf), np.fmin),
    (np.nanmax, partial(_extreme_number, "max", -np.inf), np.fmax),
]:
    OVERRIDES[_function] = partial(_typed, _function, Reduction(_summarise, partial(merge_with, _ufunc)))
OVERRIDES[np.count_nonzero] = partial(
    _typed, np.count_nonzero, Reduction(_count_nonzero, add_summaries, in_place=_holds_flags)
)


def _both_ends(start: int, block: Array) -> Summary:
    return block.min(), block.max()


def _merge_ends(a: Summary, b: Summary) -> Summary:
    return np.minimum(a[0], b[0]), np.maximum(a[1], b[1])


def extremes(x: Any) -> Summary:
    """The least and the greatest value of an array, distributed or not, that has some."""
    if not isinstance(x, DArray):
        return _both_ends(0, x)
    return summarise_blocks(_both_ends, _merge_ends, [x], [x.axis], in_place=True)


@implements(np.ptp)
def ptp(a: DArray, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.subtract(a.max(axis, keepdims=keepdims), a.min(axis, keepdims=keepdims))


def _has_long_lanes(axis: int, block: Array) -> bool:
    """Whether a host matrix's lanes are contiguous, and long enough to be worth a call each."""
    lengthwise = block.ndim == 2 and block.strides[axis] == block.itemsize and block.shape[axis] >= LONG_LANE
    return lengthwise and not is_cuda(block)


def _is_searched_in_place(axis: int | None, shard: Array) -> bool:
    if not (shard.dtype.isnative and is_aligned(shard)):
        return False
    return shard.flags.c_contiguous if axis is None or shard.ndim == 1 else _has_long_lanes(axis, shard)


def _places(name: str, axis: int, block: Array) -> Array:
    if _has_long_lanes(axis, block):  # NumPy would copy lanes that have gaps between them.
        return np.array([getattr(lane, name)() for lane in (block if axis else block.T)])
    return getattr(namespace(block), name)(block, axis=axis)


def _locate(name: str, nan: Any, shape: Shape, split: int, axes: Shape, start: int, block: Array) -> Summary:
    """The extreme values, their positions in the whole array, and whether each lane is all NaN."""
    xp = namespace(block)
    if nan is not None and (holes := xp.isnan(block)).any():
        block, empty = without_nan(block, nan), holes.all(axis=axes)
    else:
        block, empty = unlocked(block), xp.asarray(False)
    if len(axes) == 1 < block.ndim:
        places = _places(name, axes[0], block)
        if split not in axes:  # Nothing will be merged, so the values are not needed.
            return None, places, empty
        lanes = xp.indices(places.shape)
        return block[*lanes[: axes[0]], places, *lanes[axes[0] :]], places + start, empty
    place = list(map(int, np.unravel_index(int(getattr(xp, name)(block)), block.shape)))
    value = block[tuple(place)]
    place[split] += start
    return value, np.ravel_multi_index(place, shape), empty


def _merge_located(better: np.ufunc, a: Summary, b: Summary) -> Summary:
    """As in NumPy, a NaN beats any number, and the first of equals wins."""
    (left, at_left, left_empty), (right, at_right, right_empty) = a, b
    left_nan, right_nan = left != left, right != right
    tied = (left == right) | (left_nan & right_nan)
    wins = np.where(tied, at_right < at_left, better(right, left) | right_nan)
    return np.where(wins, right, left), np.where(wins, at_right, at_left), left_empty & right_empty


def _position(values: Array, places: Array, empty: Array) -> Array:
    if empty.any():
        raise ValueError("All-NaN slice encountered")
    return places


def _arg(function: Any, name: str, nan: Any, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    x = distributed(a)
    axis = None if axis is None else normalize_axis_index(axis, x.ndim)
    nan = nan if x.dtype.kind in "fc" else None
    summarise = partial(_locate, name, nan, x.shape, x.axis)
    merge = partial(_merge_located, np.less if name == "argmin" else np.greater)
    in_place = partial(_is_searched_in_place, axis) if nan is None and not x.axis else False
    return reduce(
        function, Reduction(summarise, merge, _position, in_place), x, axis, keepdims, np.dtype(np.intp)
    )


OVERRIDES[np.argmin] = partial(_arg, np.argmin, "argmin", None)
OVERRIDES[np.argmax] = partial(_arg, np.argmax, "argmax", None)
OVERRIDES[np.nanargmin] = partial(_arg, np.nanargmin, "argmin", np.inf)
OVERRIDES[np.nanargmax] = partial(_arg, np.nanargmax, "argmax", -np.inf)


def lane_length(x: DArray, axis: Any) -> int:
    """How many values each result of a reduction stands for."""
    return prod(x.shape[k] for k in checked_axes(axis, x.ndim))
