"""Sorts. Along the split axis, a sort makes copies of the shards and sends pieces between all the workers."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gpudds.bsp.mapping import map_keep, shard_tasks
from gpudds.containers.darray import DArray
from gpudds.containers.numpy_protocol import OVERRIDES
from gpudds.containers.selection import values_at_ranks
from gpudds.containers.surface.blocks import blocks, read
from gpudds.containers.surface.templates import Result, few_shards, map_blocks, operand
from gpudds.runtime.backend import Task
from gpudds.runtime.worker import make_resident
from gpudds_kernels.arrays import Array, is_cuda, namespace, to_host
from gpudds_kernels.operations import stable_order

FEW_SHARDS = 3
"""So few workers gain nothing by sorting both before and after the exchange, so they partition before it."""

Run = tuple[Array, ...]
"""Ordered values and, for `argsort`, where each came from."""


def widest_other_axis(x: DArray, axis: int) -> int:
    return max((k for k in range(x.ndim) if k != axis), key=x.shape.__getitem__)


def _sort_lanes(with_places: bool, axis: int, block: Array) -> Array:
    return stable_order(block, axis) if with_places else namespace(block).sort(block, axis)


def _first_run(with_places: bool, shard: Any, start: int) -> Run:
    values = read(shard)
    ordered = _sort_lanes(with_places, 0, values)
    return (values[ordered], ordered + start) if with_places else (ordered,)


def _ties(splitters: np.ndarray, run: Run, start: int) -> list[np.ndarray]:
    xp = namespace(run[0])
    return [to_host(xp.searchsorted(run[0], xp.asarray(splitters), side)) for side in ("left", "right")]


def _count_ties(splitters: np.ndarray, shard: Any, start: int) -> np.ndarray:
    """`_ties`, for a shard that is not sorted."""
    counts = np.zeros((2, len(splitters)), np.int64)
    for _, [block] in blocks([shard], [0]):
        for k, value in enumerate(splitters):
            sides = (block < value, block <= value) if value == value else (block == block, ~(block < block))
            counts[:, k] += [int(namespace(block).count_nonzero(side)) for side in sides]
    return counts


def _partition(cuts: list[int], shard: Any) -> Run:
    values = read(shard).copy()
    if is_cuda(values):  # A NaN misleads CuPy's partition.
        values.sort()
        return (values,)
    for first, stop in pairwise(cuts):
        if first < stop < len(values):
            values[first:].partition(stop - first)
    return (values,)


def _cut(first: int, stop: int, run: Run) -> Run:
    return tuple(array[first:stop] for array in run)


def _merge_runs(*runs: Run) -> Array:
    columns = [[make_resident(array) for array in column] for column in zip(*runs, strict=True)]
    xp = namespace(columns[0][0])
    values, *places = map(xp.concatenate, columns)
    if places:
        return places[0][xp.argsort(values, kind="stable")]
    values.sort()
    return values


def _cuts(ranks: np.ndarray, ties: Sequence[Any], sizes: Sequence[int]) -> np.ndarray:
    """Where to cut each run. Equal values are dealt out in shard order, which keeps the sort stable."""
    below, through = np.moveaxis(np.array(ties), 1, 0)
    equal = through - below
    earlier = equal.cumsum(axis=0) - equal
    inner = below + np.clip(ranks - below.sum(axis=0) - earlier, 0, equal)
    return np.column_stack([np.zeros(len(sizes), int), inner, sizes])


def _sort_vector(x: DArray, with_places: bool, dtype: np.dtype) -> DArray:
    """Exact splitters give each new shard the length of the old one."""
    sharded, backend = x.sharded, x.sharded.backend
    if max(sharded.sizes) == len(x):
        return DArray(map_keep(sharded, partial(_sort_alone, with_places)), x.shape, dtype)
    if x.dtype.kind == "c":
        raise TypeError("complex values cannot be sorted across shards")
    ranks = np.array(sharded.starts[1:])
    splitters = values_at_ranks(sharded, np.minimum(ranks, len(x) - 1)).astype(x.dtype.newbyteorder("="))
    if with_places or len(sharded.sizes) > FEW_SHARDS:
        runs = map_keep(sharded, partial(_first_run, with_places))
        cuts = _cuts(ranks, backend.run(shard_tasks(runs, partial(_ties, splitters))), sharded.sizes)
    else:
        cuts = _cuts(ranks, backend.run(shard_tasks(sharded, partial(_count_ties, splitters))), sharded.sizes)
        shards = zip(sharded.owners, cuts.tolist(), sharded.refs, strict=True)
        tasks = [Task(owner, partial(_partition, places), (ref,)) for owner, places, ref in shards]
        runs = replace(sharded, refs=backend.keep(tasks))
    pieces = backend.keep(
        [
            Task(owner, partial(_cut, first, stop), (run,))
            for owner, run, places in zip(runs.owners, runs.refs, cuts.tolist(), strict=True)
            for first, stop in pairwise(places)
        ]
    )
    merges = [Task(owner, _merge_runs, pieces[k :: len(cuts)]) for k, owner in enumerate(runs.owners)]
    sizes = tuple(np.diff(cuts.sum(axis=0)).tolist())
    return DArray(replace(sharded, refs=backend.keep(merges), sizes=sizes), x.shape, dtype)


def _sort_alone(with_places: bool, shard: Any, start: int) -> Array:
    return _sort_lanes(with_places, 0, read(shard))


def _sort(with_places: bool, a: DArray, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> DArray:
    """`argsort` is always stable."""
    np.sort([], kind=kind, stable=stable)
    x = operand(a)
    x, axis = (x.ravel(), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))
    dtype = np.dtype(np.intp) if with_places else x.dtype
    if axis == x.axis and x.size == x.shape[axis] and (x.size or x.ndim == 1):
        vector = x.ravel()
        ordered = _sort_vector(few_shards(vector), with_places, dtype)
        return ordered.repartition(vector.shard_sizes).reshape(x.shape)
    cut = widest_other_axis(x, axis) if axis == x.axis else x.axis
    result = Result(x.shape, dtype, cut, x.names if axis == 0 else None)
    source = x if cut == x.axis else few_shards(x)
    ordered = map_blocks(
        partial(_sort_lanes, with_places, axis), [source], [cut], result, "returns" if with_places else "lean"
    )
    return ordered.repartition(x.shard_sizes, x.axis)


OVERRIDES[np.sort], OVERRIDES[np.argsort] = partial(_sort, False), partial(_sort, True)
