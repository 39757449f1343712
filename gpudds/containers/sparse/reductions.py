"""Statistics of a sparse array. The zeros that are not stored count like any other value.

Along the split axis a result is small, and comes back as NumPy. With a value for each sharded row it is a
dense DArray.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpudds.containers.darray import DArray, checked_axis
from gpudds.containers.sparse.mapping import merge_all_tiles, zip_keep
from gpudds.runtime.arguments import checked_flag, checked_number
from gpudds.runtime.sparse_tiles import sparse_tiles
from gpudds.runtime.worker import current_device
from gpudds.summaries import sparse as summaries
from gpudds_kernels.arrays import Array, device_namespace, to_host
from gpudds_kernels.csr import Csr
from gpudds_kernels.sparse_operations import spread, wide_type

Finish = Callable[[Array], Array]


def _checked(x: DArray, axis: Any) -> tuple[int | None, int]:
    """The axis, or None for both, and how many values go into each result."""
    axes = [0, 1] if axis is None else axis if isinstance(axis, tuple) else [axis]
    axes = sorted(checked_axis(each, 2) for each in axes)
    if axes == [0, 1]:
        return None, x.size
    if len(axes) != 1:
        raise ValueError(f"axis must be 0, 1, both or None, not {axis}")
    return axes[0], x.shape[axes[0]]


def _row_values(of: Callable[[Csr], Array], finish: Finish, dtype: Any, new_axis: Any, shard: Any) -> Array:
    xp = device_namespace(current_device())
    out = xp.empty(shard.shape[0], dtype)
    with np.errstate(all="ignore"):
        for row, tile in sparse_tiles(shard):
            out[row : row + len(tile)] = finish(of(tile))
    return out if new_axis is None else out[:, None] if new_axis else out[None]


def _per_row(x: DArray, of: Callable[[Csr], Array], finish: Finish, dtype: Any, keepdims: bool) -> DArray:
    keepdims, n = checked_flag("keepdims", keepdims), x.shape[x.axis]
    sharded = zip_keep(partial(_row_values, of, finish, dtype, 1 - x.axis if keepdims else None), x.sharded)
    if not keepdims:
        return DArray(sharded, (n,), np.dtype(dtype))
    return DArray(sharded, (1, n) if x.axis else (n, 1), np.dtype(dtype), x.axis)


def _small(values: Any, finish: Finish, dtype: Any, axis: int | None, keepdims: bool) -> Any:
    with np.errstate(all="ignore"):
        result = np.asarray(finish(values)).astype(dtype)
    if checked_flag("keepdims", keepdims):
        return np.expand_dims(result, (0, 1) if axis is None else axis)
    return result[()]


def _column_values(fold: summaries.Fold, tile: Csr) -> np.ndarray:
    return to_host(fold.of(tile, 0))


def _row_fold(fold: summaries.Fold, tile: Csr) -> Array:
    return fold.of(tile, 1)


def _unchanged(values: Array) -> Array:
    return values


def _fold(
    x: DArray, fold: summaries.Fold, axis: int | None, dtype: Any, keepdims: bool, finish: Finish = _unchanged
) -> Any:
    if axis == 1 - x.axis:
        return _per_row(x, partial(_row_fold, fold), finish, dtype, keepdims)
    values = merge_all_tiles(x.sharded, partial(_column_values, fold), fold.merge)
    if values is None:
        values = np.zeros(x.shape[1 - x.axis], dtype)
    with np.errstate(all="ignore"):
        return _small(fold.merge.reduce(values) if axis is None else values, finish, dtype, axis, keepdims)


def _float_type(x: DArray, dtype: Any) -> np.dtype:
    chosen = np.dtype(dtype if dtype is not None else x.dtype if x.dtype.kind == "f" else np.float64)
    if chosen.kind != "f":
        raise TypeError(f"dtype must be a floating-point type, not {chosen}")
    return chosen


def _divided(divisor: float, root: bool, values: Array) -> Array:
    return (values / divisor) ** 0.5 if root else values / divisor


def _tile_sum(dtype: np.dtype, tile: Csr) -> np.ndarray:
    with np.errstate(all="ignore"):
        return to_host(tile.data.sum(dtype=dtype))


def _sums(x: DArray, axis: int | None, dtype: np.dtype, keepdims: bool, finish: Finish = _unchanged) -> Any:
    if axis is not None:
        return _fold(x, summaries.sums(dtype), axis, dtype, keepdims, finish)
    found = merge_all_tiles(x.sharded, partial(_tile_sum, wide_type(dtype)), np.add)
    return _small(0 if found is None else found, finish, dtype, None, keepdims)


def total(x: DArray, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    """The sums along `axis`, added up in 64 bits whatever the type."""
    dtype = np.zeros(1, x.dtype).sum(dtype=dtype).dtype
    if dtype.kind not in "iuf":
        raise TypeError(f"dtype must be an integer or floating-point type, not {dtype}")
    return _sums(x, _checked(x, axis)[0], dtype, keepdims)


def mean(x: DArray, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    """The means along `axis`, computed in float64."""
    (axis, n), dtype = _checked(x, axis), _float_type(x, dtype)
    return _sums(x, axis, dtype, keepdims, partial(_divided, np.float64(n), False))


def count_nonzero(x: DArray, axis: Any = None, *, keepdims: bool = False) -> Any:
    """How many values along `axis` are not zero."""
    return _fold(x, summaries.NON_ZEROS, _checked(x, axis)[0], np.int64, keepdims)


def _tile_extreme(merge: np.ufunc, tile: Csr) -> Any:
    zero = tile.dtype.type(0)
    found = to_host(tile.data.max() if merge is np.maximum else tile.data.min()) if tile.nnz else zero
    return merge(found, zero) if tile.nnz < len(tile) * tile.shape[1] else found


def _extreme(x: DArray, fold: summaries.Fold, axis: Any, keepdims: bool) -> Any:
    axis, n = _checked(x, axis)
    if not n:
        raise ValueError(f"there is no {fold.merge.__name__} of no values: the shape is {x.shape}")
    if axis is None:
        found = merge_all_tiles(x.sharded, partial(_tile_extreme, fold.merge), fold.merge)
        return _small(found, _unchanged, x.dtype, None, keepdims)
    return _fold(x, fold, axis, x.dtype, keepdims)


def minimum(x: DArray, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The smallest values along `axis`."""
    return _extreme(x, summaries.MINIMA, axis, keepdims)


def maximum(x: DArray, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The largest values along `axis`."""
    return _extreme(x, summaries.MAXIMA, axis, keepdims)


def _row_squares(tile: Csr) -> Array:
    return spread(tile, 1)[2]


def _variance(x: DArray, axis: Any, dtype: Any, ddof: float, keepdims: bool, root: bool) -> Any:
    (axis, n), dtype = _checked(x, axis), _float_type(x, dtype)
    if checked_number("ddof", ddof) >= n:
        raise ValueError(f"ddof must be below the number of values, {n}, not {ddof}")
    finish = partial(_divided, n - ddof, root)
    if axis == 1 - x.axis:
        return _per_row(x, _row_squares, finish, dtype, keepdims)
    found = merge_all_tiles(x.sharded, summaries.column_spread, summaries.merge_spreads)
    with np.errstate(all="ignore"):
        return _small(found.pooled() if axis is None else found.squares, finish, dtype, axis, keepdims)


def var(x: DArray, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    """The variances along `axis`, from deviations in float64, dividing by `n - ddof`."""
    return _variance(x, axis, dtype, ddof, keepdims, root=False)


def std(x: DArray, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    """The square roots of `var`."""
    return _variance(x, axis, dtype, ddof, keepdims, root=True)
