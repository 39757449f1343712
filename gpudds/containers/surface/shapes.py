"""Transposes, which move no data, and reshapes, which move it only where a row would straddle shards."""

from dataclasses import replace
from functools import partial
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from gpudds.bsp.mapping import shard_tasks
from gpudds.containers.blocks import Transposed, read
from gpudds.containers.brief import keep_brief
from gpudds.containers.creation import asarray
from gpudds.containers.darray import DArray
from gpudds.containers.numpy_protocol import OVERRIDES, implements
from gpudds.containers.surface.templates import Shape, operand, split_along, with_length
from gpudds_kernels.arrays import Array, is_array


def outline(x: DArray) -> np.ndarray:
    """A NumPy array of the same shape and type that takes no memory. NumPy checks arguments against it."""
    return np.ndarray(x.shape, x.dtype, bytes(x.dtype.itemsize), strides=(0,) * x.ndim)


def _on_outlines(function: Any, *arguments: Any, **options: Any) -> Any:
    return function(*(outline(x) if isinstance(x, DArray) else x for x in arguments), **options)


_function: Any
for _function in (np.shape, np.ndim, np.size, np.result_type, np.can_cast, np.iscomplexobj, np.isrealobj):
    OVERRIDES[_function] = partial(_on_outlines, _function)


def _transpose_shard(order: Shape, shard: Any, start: int) -> Any:
    if isinstance(shard, Transposed):
        shard, order = shard.base, tuple(shard.order[axis] for axis in order)
    if order == tuple(sorted(order)):
        return shard
    return shard.transpose(order) if is_array(shard) else Transposed(shard, order)


@implements(np.transpose)
def transpose(a: DArray, axes: Any = None) -> DArray:
    x = operand(a)
    order = tuple(range(x.ndim))[::-1] if axes is None else normalize_axis_tuple(axes, x.ndim)
    if len(order) != x.ndim:
        raise ValueError(f"axes must name each of the array's {x.ndim} axes, not {axes}")
    if order == tuple(range(x.ndim)):
        return x
    tasks = shard_tasks(x.sharded, partial(_transpose_shard, order))
    sharded = replace(x.sharded, refs=keep_brief(x.sharded.backend, tasks))
    return DArray(sharded, tuple(x.shape[axis] for axis in order), x.dtype, order.index(x.axis))


def _reorder(function: Any, a: DArray, *arguments: Any, **options: Any) -> DArray:
    """Read the new order of the axes off an empty array whose lengths are their numbers."""
    return transpose(a, function(np.empty(range(a.ndim)), *arguments, **options).shape)


moveaxis = OVERRIDES[np.moveaxis] = partial(_reorder, np.moveaxis)
for _function in (np.swapaxes, np.matrix_transpose):
    OVERRIDES[_function] = partial(_reorder, _function)


def _reshape_shard(shape: Shape, axis: int, shard: Any, start: int) -> Array:
    length = prod(shard.shape) // prod(with_length(shape, axis, 1))
    return read(shard).reshape(with_length(shape, axis, length))


def _reshape_in_place(x: DArray, shape: Shape) -> DArray | None:
    """The reshape, if each shard becomes a whole number of rows along some axis."""
    before, inner = prod(x.shape[: x.axis]), prod(x.shape[x.axis + 1 :])
    axis = max((k for k in range(len(shape)) if prod(shape[:k]) == before), default=None)
    if axis is None:
        return None
    row = prod(shape[axis + 1 :])
    if any(size * inner % row for size in x.shard_sizes):
        return None
    backend, tasks = x.sharded.backend, shard_tasks(x.sharded, partial(_reshape_shard, shape, axis))
    same_axes = [n for n in x.shape if n != 1] == [n for n in shape if n != 1]
    views = same_axes or all(is_array(ref) and ref.flags.c_contiguous for ref in x.sharded.refs)
    refs, sizes = (
        keep_brief(backend, tasks) if views else backend.keep(tasks),
        tuple(size * inner // row for size in x.shard_sizes),
    )
    return DArray(replace(x.sharded, refs=refs, sizes=sizes), shape, x.dtype, axis)


@implements(np.reshape)
def reshape(a: DArray, shape: Any) -> Any:
    x = operand(a)
    shape = outline(x).reshape(shape).shape
    if shape == x.shape:
        return x
    if not shape:
        return x[(0,) * x.ndim]
    if not x.size:
        return asarray(np.empty(shape, x.dtype))
    if (result := _reshape_in_place(x, shape)) is not None:
        return result
    flat, row = ravel(split_along(x, 0)), x.size // next((length for length in shape if length > 1), 1)
    cuts = [stop // row * row for stop in accumulate(flat.shard_sizes, initial=0)]
    return _reshape_in_place(flat.repartition(np.diff(cuts).tolist()), shape)


@implements(np.ravel)
def ravel(a: DArray) -> DArray:
    return reshape(a, -1)


def elements(x: DArray) -> DArray:
    """A vector of all the values, in whichever order moves none."""
    return ravel(moveaxis(x, x.axis, 0))


def _reshape_like(function: Any, a: DArray, *arguments: Any, **options: Any) -> Any:
    return reshape(a, function(outline(a), *arguments, **options).shape)


for _function in (np.squeeze, np.expand_dims):
    OVERRIDES[_function] = partial(_reshape_like, _function)
