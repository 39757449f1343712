"""Random arrays, made on the workers. An element depends only on the seed and its position in row order."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from gpudds.containers.darray import DArray
from gpudds.containers.layout import Shards, generate, planned, shard_sizes
from gpudds.containers.seeds import Seed, key_of, resolve_seed
from gpudds.runtime import recycling
from gpudds.runtime.arguments import checked_integer, checked_number
from gpudds.runtime.selection import current_backend
from gpudds.runtime.tiles import tiles
from gpudds_kernels.arrays import Array, namespace
from gpudds_kernels.operations import Key, fill_below, fill_normal, fill_uniform

__all__ = ["integers", "normal", "uniform"]

Size = int | Sequence[int]
Fill = Callable[[Array, Key, int], None]


class RandomArray(DArray):
    """A random `DArray`, with the `seed` that makes it again."""

    seed: int


def _make_shard(fill: Fill, key: Key, row_shape: tuple[int, ...], dtype: np.dtype, rows: slice) -> Array:
    shape = (rows.stop - rows.start, *row_shape)
    shard = recycling.empty((prod(shape),), dtype)
    for first, tile in tiles(shard, rows.start * prod(row_shape), scratch_columns=8):
        fill(tile[:, 0], key, first)
    return shard.reshape(shape)


def _generate(fill: Fill, size: Size, dtype: np.dtype, seed: Seed, shards: Shards) -> RandomArray:
    shape = tuple(checked_integer("size", length, 0) for length in np.array(size, object, ndmin=1))
    if not shape:
        raise ValueError("size must have at least one dimension")
    backend, seed = current_backend(), resolve_seed(seed)
    layout = planned(backend, shard_sizes(shards, shape[0], prod(shape), backend.workers))
    make = partial(_make_shard, fill, key_of(seed), shape[1:], dtype)
    array = RandomArray(generate(make, layout, 0, prod(shape)), shape, dtype)
    array.seed = seed
    return array


def _float_dtype(dtype: Any) -> np.dtype:
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise TypeError(f"dtype must be float32 or float64, not {np.dtype(dtype)}")
    return np.dtype(dtype)


def _fill_scaled(fill: Fill, shift: float, scale: float, most: Any, out: Array, key: Key, first: int) -> None:
    xp = namespace(out)
    values = out if out.dtype == np.float64 else xp.empty(len(out))
    fill(values, key, first)
    if (shift, scale) != (0.0, 1.0):
        values *= scale
        values += shift
    if values is not out:
        out[:] = values
    if most is not None:
        xp.minimum(out, most, out=out)


def normal(
    size: Size,
    *,
    loc: float = 0.0,
    scale: float = 1.0,
    dtype: Any = np.float64,
    seed: Seed = None,
    shards: Shards = None,
) -> RandomArray:
    """Normal values with mean `loc` and standard deviation `scale`, split by rows."""
    fill = partial(
        _fill_scaled, fill_normal, checked_number("loc", loc), checked_number("scale", scale, 0), None
    )
    return _generate(fill, size, _float_dtype(dtype), seed, shards)


def uniform(
    size: Size,
    *,
    low: float = 0.0,
    high: float = 1.0,
    dtype: Any = np.float64,
    seed: Seed = None,
    shards: Shards = None,
) -> RandomArray:
    """Uniform values from `low` up to but not including `high`, split by rows."""
    low, dtype = checked_number("low", low), _float_dtype(dtype)
    width = checked_number("high - low", checked_number("high", high, low) - low)
    # Rounding could otherwise reach `high`.
    most = np.nextafter(dtype.type(high), dtype.type(low))
    return _generate(partial(_fill_scaled, fill_uniform, low, width, most), size, dtype, seed, shards)


def _fill_integers(low: int, bound: int, out: Array, key: Key, first: int) -> None:
    in_place = out.itemsize == 8
    values = out.view(np.uint64) if in_place else namespace(out).empty(len(out), np.uint64)
    fill_below(values, key, first, bound)
    if low:  # The sum wraps around, and so is right for a negative `low` once it is cast.
        values += np.uint64(low % (1 << 64))
    if not in_place:
        namespace(out).copyto(out, values, casting="unsafe")


def integers(
    low: int, high: int, size: Size, *, dtype: Any = np.int64, seed: Seed = None, shards: Shards = None
) -> RandomArray:
    """Unbiased integers from `low` up to but not including `high`, split by rows."""
    dtype = np.dtype(dtype)
    if dtype.kind not in "iu" or not dtype.isnative:
        raise TypeError(f"dtype must be an integer type, not {dtype}")
    limits = np.iinfo(dtype)
    low = checked_integer("low", low, limits.min, limits.max)
    high = checked_integer("high", high, low + 1, min(limits.max + 1, low + (1 << 64) - 1))
    return _generate(partial(_fill_integers, low, high - low), size, dtype, seed, shards)
