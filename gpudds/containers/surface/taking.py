"""Pick along one axis, by position or by mask."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import inf, prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gpudds.containers.blocks import (
    are_resident,
    block_spans,
    block_values,
    blocks,
    pieces_of,
    read,
    unlocked,
    worker_namespace,
)
from gpudds.containers.creation import asarray
from gpudds.containers.darray import DArray
from gpudds.containers.layout import along, shard_sizes, spans
from gpudds.containers.numpy_protocol import implements
from gpudds.containers.pieces import on_each
from gpudds.containers.surface.reductions import extremes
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
from gpudds.runtime import recycling
from gpudds.runtime.backend import Ref, Task
from gpudds.runtime.sharded import Sharded
from gpudds_kernels.array_operations import LEAST_COMPILED, gather_rows
from gpudds_kernels.arrays import CPU, Array, is_array, namespace, to_host


def checked_positions(indices: Any, axis: int, length: int) -> Any:
    """`indices` as int64 from 0. Without this check, a GPU would wrap them around."""
    if not indices.size:
        return indices.astype(np.int64)
    if indices.dtype.kind not in "iu":
        raise IndexError(f"an index array must hold integers or booleans, not {indices.dtype}")
    least, most = map(int, extremes(indices))
    if least < -length or most >= length:
        bad = most if most >= length else least
        raise IndexError(f"index {bad} is out of bounds for axis {axis} with size {length}")
    indices = indices.astype(np.int64, copy=False)
    return indices % length if least < 0 else indices


def _take_block(axis: int, block: Array, indices: Array) -> Array:
    # `take` would first copy all of a block that is not in C order.
    return (
        block.take(unlocked(indices), axis)
        if block.flags.c_contiguous
        else block[(slice(None),) * axis + (indices,)]
    )


def _within(indices: Array, span: slice) -> Array:
    return namespace(indices).flatnonzero((indices >= span.start) & (indices < span.stop))


def _pick(axis: int, dtype: np.dtype, alone: bool, span: slice, shard: Any, wanted: Any) -> Array:
    """The rows of this shard that `wanted` names. Of a file, it reads only the blocks that hold any."""
    own = read(wanted)
    own = own if alone else own[_within(own, span)] - span.start
    if all(map(is_array, pieces_of(shard))):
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


def _in_one_memory(x: DArray) -> bool:
    """Whether any worker can read every shard's rows where they lie."""
    backend, plain = x.sharded.backend, x.axis == 0 and x.ndim <= 2 and x.dtype.isnative
    on_host = backend.shares_memory and set(backend.devices) == {CPU}
    return (
        plain and on_host and all(type(ref) is np.ndarray and ref.dtype == x.dtype for ref in x.sharded.refs)
    )


def _gather(wanted: Any, *shards: np.ndarray) -> np.ndarray:
    out = recycling.empty((wanted.shape[0], *shards[0].shape[1:]), shards[0].dtype)
    gather_rows(shards, read(wanted), out)
    return out


def _exchange(x: DArray, dtype: np.dtype, wanted: Sharded) -> list[Task]:
    """Every shard picks out its rows for every shard of positions. The tasks put those pieces in order."""
    axis, sources = x.axis, spans(x.shard_sizes)
    pieces = x.sharded.backend.keep(
        [
            Task(owner, partial(_pick, axis, dtype, len(sources) == 1, span), (shard, request))
            for request in wanted.refs
            for owner, span, shard in zip(x.sharded.owners, sources, x.sharded.refs, strict=True)
        ]
    )
    groups, assemble = (
        spans([len(sources)] * len(wanted.sizes)),
        partial(_assemble, axis, x.shape, dtype, sources),
    )
    return [
        Task(owner, assemble, (request, *pieces[group]))
        for owner, request, group in zip(wanted.owners, wanted.refs, groups, strict=True)
    ]


def _take_across(x: DArray, indices: Any) -> DArray:
    """Each shard of a vector of positions fetches its rows from the shards that hold them."""
    axis, backend = x.axis, x.sharded.backend
    shape, dtype = with_length(x.shape, axis, len(indices)), x.dtype.newbyteorder("=")
    if not isinstance(indices, DArray):
        indices = asarray(indices, shard_sizes(None, len(indices), prod(shape), backend.workers))
    wanted = indices.sharded
    if prod(shape) >= LEAST_COMPILED and len(x.shard_sizes) > 1 and _in_one_memory(x):
        requests = zip(wanted.owners, wanted.refs, strict=True)
        tasks = [Task(owner, _gather, (request, *x.sharded.refs)) for owner, request in requests]
    else:
        tasks = _exchange(coarsened(x), dtype, wanted)
    return DArray(
        replace(wanted, refs=backend.keep(tasks)), shape, dtype, axis, x.names if axis == 0 else None
    )


def take_along(x: DArray, indices: Any, axis: int) -> DArray:
    """`indices` are checked positions, in an array of any shape."""
    shape = x.shape[:axis] + indices.shape + x.shape[axis + 1 :]
    if axis == x.axis:
        wanted = few_shards(indices.ravel()) if isinstance(indices, DArray) else indices.ravel()
        return _take_across(x, wanted).reshape(shape)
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


def _measured(layout: Sharded, refs: Sequence[Ref], axis: int) -> Sharded:
    """New shards, on the workers of `layout`, whose lengths only those know."""
    sizes = on_each(layout.backend, refs, layout.owners, partial(_length, axis), brief=True)
    return replace(layout, refs=refs, sizes=tuple(sizes))


def _count_kept(mask: Any) -> int:
    return sum(
        int(namespace(flags).count_nonzero(flags)) for _, [flags] in blocks([mask], [0], in_place=True)
    )


def _keep_rows(axis: int, dtype: np.dtype, span: slice, shard: Any, mask: Any) -> Array:
    if are_resident([shard], inf) and are_resident([mask], block_values(in_place=False)):
        return _take_block(axis, shard, namespace(mask).flatnonzero(mask)).astype(dtype, copy=False)
    out, done = recycling.empty(with_length(shard.shape, axis, _count_kept(mask)), dtype), 0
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
    sharded = _measured(x.sharded, refs, axis)
    shape = with_length(x.shape, axis, sum(sharded.sizes))
    return DArray(sharded, shape, dtype, axis, x.names if axis == 0 else None)


def _places(span: slice, shard: Any) -> Array:
    flags = read(shard).astype(bool, copy=False)
    places = namespace(flags).flatnonzero(flags)
    places += span.start
    return places


@implements(np.flatnonzero)
def flatnonzero(a: DArray) -> DArray:
    mask = _for_masks(a.astype(bool, copy=False)).ravel()
    refs = mask.sharded.backend.keep(tasks_in_step(_places, [mask], [0], mask.sharded))
    sharded = _measured(mask.sharded, refs, 0)
    return DArray(sharded, (sum(sharded.sizes),), np.dtype(np.intp))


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
