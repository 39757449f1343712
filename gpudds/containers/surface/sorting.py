"""Sorts. Along the split axis, a sort makes copies of the shards and sends pieces between all the workers."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gpudds.bsp.mapping import map_keep, shard_tasks
from gpudds.containers.blocks import read, worker_namespace
from gpudds.containers.brief import keep_brief, run_brief
from gpudds.containers.darray import DArray
from gpudds.containers.layout import MANY_SHARDS, is_small, reshard
from gpudds.containers.numpy_protocol import OVERRIDES
from gpudds.containers.selection import ranks_of_sorted
from gpudds.containers.surface.templates import Result, few_shards, map_blocks, operand
from gpudds.runtime.backend import Task
from gpudds.runtime.worker import make_resident
from gpudds_kernels.array_operations import merge_runs, sorted_along, stable_order
from gpudds_kernels.arrays import Array, namespace, to_host


def widest_other_axis(x: DArray, axis: int) -> int:
    return max((k for k in range(x.ndim) if k != axis), key=x.shape.__getitem__)


def _sort_lanes(with_places: bool, axis: int, block: Array) -> Array:
    return stable_order(block, axis) if with_places else sorted_along(block, axis)


def _sort_alone(with_places: bool, shard: Any, start: int) -> Array:
    return _sort_lanes(with_places, 0, read(shard))


def _in_order(shard: Any, order: Array) -> Array:
    return read(shard)[order]


def _ties(splitters: np.ndarray, values: Array, start: int) -> list[np.ndarray]:
    xp = namespace(values)
    return [to_host(xp.searchsorted(values, xp.asarray(splitters), side)) for side in ("left", "right")]


def _cut(first: int, stop: int, values: Array) -> Array:
    return values[first:stop]


def _merge(starts: list[int], *pieces: Array) -> Array:
    """A piece of each shard's sorted values and then, for `argsort`, of their places within those shards."""
    local = [make_resident(piece) for piece in pieces]
    values, places = local[: len(starts)], local[len(starts) :]
    if not places:
        return merge_runs([[run] for run in values])[0]
    return merge_runs([[run, own + start] for run, own, start in zip(values, places, starts, strict=True)])[1]


def _cuts(ranks: np.ndarray, ties: Sequence[Any], sizes: Sequence[int]) -> np.ndarray:
    """Where to cut each run. Equal values are dealt out in shard order, which keeps the sort stable."""
    below, through = np.moveaxis(np.array(ties), 1, 0)
    equal = through - below
    earlier = equal.cumsum(axis=0) - equal
    inner = below + np.clip(ranks - below.sum(axis=0) - earlier, 0, equal)
    return np.column_stack([np.zeros(len(sizes), int), inner, sizes])


def _sort_vector(x: DArray, with_places: bool, dtype: np.dtype) -> DArray:
    """Sort each shard, cut the runs at exact splitters, and merge the pieces."""
    if x.dtype.kind == "c" and max(x.shard_sizes) < len(x):
        raise TypeError("complex values cannot be sorted across shards")
    sharded = (x.repartition(1) if is_small(x.nbytes) else few_shards(x)).sharded
    backend, columns = sharded.backend, [map_keep(sharded, partial(_sort_alone, with_places))]
    if max(sharded.sizes) == len(x):
        return DArray(columns[0], x.shape, dtype)
    if with_places:
        shards = zip(sharded.owners, sharded.refs, columns[0].refs, strict=True)
        values = backend.keep([Task(owner, _in_order, refs) for owner, *refs in shards])
        columns.insert(0, replace(sharded, refs=values))
    ranks = np.array(sharded.starts[1:])
    splitters = ranks_of_sorted(columns[0], np.minimum(ranks, len(x) - 1))
    cuts = _cuts(ranks, run_brief(backend, shard_tasks(columns[0], partial(_ties, splitters))), sharded.sizes)
    pieces = keep_brief(
        backend,
        [
            Task(owner, partial(_cut, first, stop), (ref,))
            for column in columns
            for owner, ref, places in zip(column.owners, column.refs, cuts.tolist(), strict=True)
            for first, stop in pairwise(places)
        ],
    )
    merge = partial(_merge, sharded.starts)
    merges = [Task(owner, merge, pieces[k :: len(cuts)]) for k, owner in enumerate(sharded.owners)]
    sizes = tuple(np.diff(cuts.sum(axis=0)).tolist())
    return DArray(replace(sharded, refs=backend.keep(merges), sizes=sizes), x.shape, dtype)


def _join_lanes(cut: int, order: str, *pieces: Array) -> Array:
    """Left to NumPy, the order in memory would follow from the pieces' widths, and so from the workers."""
    xp = worker_namespace()
    return xp.asarray(xp.concatenate([read(piece) for piece in pieces], cut), order=order)


def _sort(with_places: bool, a: DArray, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> DArray:
    """`argsort` is always stable."""
    np.sort([], kind=kind, stable=stable)
    x = operand(a)
    x, axis = (x.ravel(), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))
    dtype = np.dtype(np.intp) if with_places else x.dtype
    if axis == x.axis and x.size == x.shape[axis] and (x.size or x.ndim == 1):
        vector = x.ravel()
        ordered = _sort_vector(vector, with_places, dtype)
        return ordered.repartition(vector.shard_sizes).reshape(x.shape)
    cut = widest_other_axis(x, axis) if axis == x.axis else x.axis
    result = Result(x.shape, dtype, cut, x.names if axis == 0 else None)
    source = x if cut == x.axis else few_shards(x)
    ordered = map_blocks(
        partial(_sort_lanes, with_places, axis), [source], [cut], result, "returns" if with_places else "lean"
    )
    if cut == x.axis or len(x.shard_sizes) <= MANY_SHARDS:
        return ordered.repartition(x.shard_sizes, x.axis)
    join = partial(_join_lanes, cut, "C" if axis else "F")
    sharded = reshard(ordered.sharded, cut, axis, x.shard_sizes, join=join)
    return DArray(sharded, x.shape, ordered.dtype, axis, result.names)


OVERRIDES[np.sort], OVERRIDES[np.argsort] = partial(_sort, False), partial(_sort, True)
