"""Pick along one axis, by position or by mask."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gpudds.containers.creation import asarray
from gpudds.containers.darray import DArray
from gpudds.containers.layout import along, shard_sizes, spans
from gpudds.containers.numpy_protocol import implements
from gpudds.containers.pieces import on_each
from gpudds.containers.surface.blocks import (
    are_resident,
    block_spans,
    block_values,
    blocks,
    read,
    worker_namespace,
)
from gpudds.containers.surface.templates import (
    Result,
    Shape,
    coarsened,
    distributed,
    few_shards,
    map_blocks,
    operand,
    shape_of,
    tasks_in_step,
    with_length,
)
from gpudds.runtime.backend import Task
from gpudds_kernels.arrays import Array, is_array, namespace, to_host


def checked_positions(indices: Any, axis: int, length: int) -> Any:
    """`indices` as int64 from 0. Without this check, a GPU would wrap them around."""
    if not indices.size:
        return indices.astype(np.int64)
    if indices.dtype.kind not in "iu":
        raise IndexError(f"an index array must hold integers or booleans, not {indices.dtype}")
    least, most = int(indices.min()), int(indices.max())
    if least < -length or most >= length:
        bad = most if most >= length else least
        raise IndexError(f"index {bad} is out of bounds for axis {axis} with size {length}")
    indices = indices.astype(np.int64, copy=False)
    return indices % length if least < 0 else indices


def _take_block(axis: int, block: Array, indices: Array) -> Array:
    # `take` would first copy all of a block that is not in C order.
    return (
        block.take(indices, axis) if block.flags.c_contiguous else block[(slice(None),) * axis + (indices,)]
    )


def _within(indices: Array, span: slice) -> Array:
    return namespace(indices).flatnonzero((indices >= span.start) & (indices < span.stop))


def _pick(axis: int, dtype: np.dtype, alone: bool, span: slice, shard: Any, wanted: Any) -> Array:
    """The rows of this shard that `wanted` names. Of a file, it reads only the blocks that hold any."""
    own = read(wanted)
    own = own if alone else own[_within(own, span)] - span.start
    if is_array(shard):
        return _take_block(axis, read(shard), own)
    xp = namespace(own)
    out, order = xp.empty(with_length(shard.shape, axis, len(own)), dtype), xp.argsort(own)
    ascending = to_host(own[order])
    for rows in block_spans(shard.shape[axis] if len(own) else 0, out.size // max(len(own), 1)):
        first, stop = np.searchsorted(ascending, [rows.start, rows.stop]).tolist()
        if first < stop:
            found = _take_block(axis, read(shard, axis, rows), own[order[first:stop]] - rows.start)
            out[(slice(None),) * axis + (order[first:stop],)] = found
    return out


def _assemble(
    axis: int, shape: Shape, dtype: np.dtype, sources: list[slice], wanted: Any, *pieces: Array
) -> Array:
    wanted = read(wanted)
    if whole := [piece for piece in pieces if piece.shape[axis] == len(wanted)]:
        return read(whole[0])
    out = worker_namespace().empty(with_length(shape, axis, len(wanted)), dtype)
    for span, piece in zip(sources, pieces, strict=True):
        out[(slice(None),) * axis + (_within(wanted, span),)] = read(piece)
    return out


def _take_across(x: DArray, indices: Any) -> DArray:
    """Each shard of a vector of positions fetches its rows from the shards that hold them."""
    axis, backend, sources = x.axis, x.sharded.backend, spans(x.shard_sizes)
    shape, dtype = with_length(x.shape, axis, len(indices)), x.dtype.newbyteorder("=")
    if not isinstance(indices, DArray):
        values = len(indices) * x.size // max(x.shape[axis], 1)
        indices = asarray(indices, shard_sizes(None, len(indices), values, backend.workers))
    wanted = indices.sharded
    pieces = backend.keep(
        [
            Task(owner, partial(_pick, axis, dtype, len(sources) == 1, span), (shard, request))
            for request in wanted.refs
            for owner, span, shard in zip(x.sharded.owners, sources, x.sharded.refs, strict=True)
        ]
    )
    groups, assemble = (
        spans([len(sources)] * len(wanted.sizes)),
        partial(_assemble, axis, shape, dtype, sources),
    )
    tasks = [
        Task(owner, assemble, (request, *pieces[group]))
        for owner, request, group in zip(wanted.owners, wanted.refs, groups, strict=True)
    ]
    return DArray(
        replace(wanted, refs=backend.keep(tasks)), shape, dtype, axis, x.names if axis == 0 else None
    )


def take_along(x: DArray, indices: Any, axis: int) -> DArray:
    """`indices` are checked positions, in an array of any shape."""
    shape = x.shape[:axis] + indices.shape + x.shape[axis + 1 :]
    if axis == x.axis:
        wanted = few_shards(indices.ravel()) if isinstance(indices, DArray) else indices.ravel()
        return _take_across(coarsened(x), wanted).reshape(shape)
    names = x.names if axis == 0 and indices.ndim == 1 else None
    if x.names is not None and axis == 1 and x.ndim == 2 and indices.ndim == 1 and is_array(indices):
        names = tuple(x.names[j] for j in indices.tolist())
    result = Result(shape, x.dtype, x.axis + (indices.ndim - 1) * (axis < x.axis), names)
    return map_blocks(partial(_take_block, axis), [x, indices], [x.axis, None], result, "lean")


@implements(np.take)
def take(a: Any, indices: Any, axis: int | None = None) -> Any:
    x, indices = distributed(a), operand(indices)
    x, axis = (x.ravel(), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))
    if not shape_of(indices):
        return x[(slice(None),) * axis + (indices,)]
    return take_along(x, checked_positions(indices, axis, x.shape[axis]), axis)


def _length(axis: int, shard: Array) -> int:
    return shard.shape[axis]


def _count_kept(mask: Any) -> int:
    return sum(
        int(namespace(flags).count_nonzero(flags)) for _, [flags] in blocks([mask], [0], in_place=True)
    )


def _keep_rows(axis: int, dtype: np.dtype, span: slice, shard: Any, mask: Any) -> Array:
    if are_resident([shard, mask], block_values(in_place=False)):
        return _take_block(axis, shard, namespace(mask).flatnonzero(mask)).astype(dtype, copy=False)
    out, done = worker_namespace().empty(with_length(shard.shape, axis, _count_kept(mask)), dtype), 0
    for _, [block, flags] in blocks([shard, mask], [axis, 0]):
        places = namespace(flags).flatnonzero(flags)
        out[along(axis, slice(done, done + len(places)))] = _take_block(axis, block, places)
        done += len(places)
    return out


def _for_masks(x: DArray) -> DArray:
    """A mask's result has new sizes, so groups of shards stay joined. A worker's only shard must not move."""
    return coarsened(x) if len(x.shard_sizes) > x.sharded.backend.workers else x


def compress_along(x: DArray, mask: Any, axis: int) -> DArray:
    """Keep the places that a vector of flags marks. Along the split axis, they stay on their workers."""
    if axis != x.axis:
        return take_along(x, np.flatnonzero(mask), axis)
    x, backend, dtype = _for_masks(x), x.sharded.backend, x.dtype.newbyteorder("=")
    refs = backend.keep(tasks_in_step(partial(_keep_rows, axis, dtype), [x, mask], [axis, 0], x.sharded))
    sizes = tuple(on_each(backend, refs, x.sharded.owners, partial(_length, axis)))
    shape = with_length(x.shape, axis, sum(sizes))
    return DArray(
        replace(x.sharded, refs=refs, sizes=sizes), shape, dtype, axis, x.names if axis == 0 else None
    )


def _places(span: slice, shard: Any) -> Array:
    flags = read(shard).astype(bool, copy=False)
    places = namespace(flags).flatnonzero(flags)
    places += span.start
    return places


@implements(np.flatnonzero)
def flatnonzero(a: DArray) -> DArray:
    mask = _for_masks(a.astype(bool, copy=False)).ravel()
    backend, owners = mask.sharded.backend, mask.sharded.owners
    refs = backend.keep(tasks_in_step(_places, [mask], [0], mask.sharded))
    sizes = tuple(on_each(backend, refs, owners, len))
    return DArray(replace(mask.sharded, refs=refs, sizes=sizes), (sum(sizes),), np.dtype(np.intp))


def _remainder(length: int, places: Array, rows: Array, out: Array) -> Array:
    """NumPy divides by a constant much faster than it takes a remainder."""
    xp = namespace(places)
    return xp.subtract(places, xp.multiply(rows, length, out=out), out=out)


@implements(np.nonzero)
def nonzero(a: DArray) -> tuple[DArray, ...]:
    places, found = flatnonzero(a), []
    for length in a.shape[:0:-1]:
        rows, result = places // max(length, 1), Result(places.shape, places.dtype, 0)
        found.append(map_blocks(partial(_remainder, length), [places, rows], [0, 0], result, "writes"))
        places = rows
    return places, *found[::-1]
