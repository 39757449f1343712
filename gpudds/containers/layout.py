"""How long each shard is, and how to move from one layout to another."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np

from gpudds.runtime.arguments import checked_integer
from gpudds.runtime.backend import Backend, Task
from gpudds.runtime.sharded import Sharded, contiguous_owners
from gpudds.runtime.tiles import as_array
from gpudds.runtime.worker import make_resident
from gpudds_kernels.arrays import Array, namespace

Shards: TypeAlias = int | Sequence[int] | None
"""A number of shards, each shard's length, or None for the default."""

LEAST_SHARD_VALUES = 1 << 17
"""With fewer values than this, handing a shard to a worker takes longer than its work."""


def shard_sizes(shards: Shards, length: int, values: int, workers: int) -> tuple[int, ...]:
    """Each shard's length along an axis of `length`, for an array of `values` elements."""
    if shards is None:
        shards = max(min(workers, length, values // LEAST_SHARD_VALUES), 1)
    if np.ndim(shards) == 0:
        count = checked_integer("shards", shards, 1)
        size, longer = divmod(length, count)
        return (size + 1,) * longer + (size,) * (count - longer)
    sizes = tuple(checked_integer("a shard's size", size, 0) for size in np.asarray(shards, object))
    if not sizes or sum(sizes) != length:
        raise ValueError(f"shards must be sizes that add up to {length}; these add up to {sum(sizes)}")
    return sizes


def spans(sizes: Sequence[int]) -> list[slice]:
    return [slice(stop - size, stop) for size, stop in zip(sizes, accumulate(sizes), strict=True)]


def along(axis: int, span: slice) -> tuple[slice, ...]:
    return (slice(None),) * axis + (span,)


def scatter(backend: Backend, data: Any, sizes: tuple[int, ...], axis: int, *, resident: bool) -> Sharded:
    """Cut the caller's array into shards and hand them out."""
    pieces = [data[along(axis, span) if axis else span] for span in spans(sizes)]
    owners = contiguous_owners(len(sizes), backend.workers)
    return Sharded(backend, backend.put(pieces, owners, resident=resident), sizes, owners)


def _cut(where: tuple[slice, ...], shard: Any) -> Array:
    rows = shard[where[0]]
    return as_array(rows)[(slice(None), *where[1:])]


def _join(axis: int, *pieces: Array) -> Array:
    local = [make_resident(piece) for piece in pieces]
    return local[0] if len(local) == 1 else namespace(local[0]).concatenate(local, axis=axis)


def _overlaps(old: list[slice], stops: list[int], span: slice) -> list[tuple[int, slice]]:
    """The old shards under `span`, and the part of each. An empty span takes an empty part of one."""
    number = min(bisect_right(stops, span.start), len(old) - 1)
    found: list[tuple[int, slice]] = []
    while not found or (number < len(old) and old[number].start < span.stop):
        start = old[number].start
        found.append((number, slice(max(span.start - start, 0), span.stop - start)))
        number += 1
    return found


def reshard(
    sharded: Sharded, axis: int, new_axis: int, sizes: tuple[int, ...], cut: Any = _cut, join: Any = None
) -> Sharded:
    """The same array in shards of `sizes` along `new_axis`. Pieces travel between workers directly.

    Shards that are not dense arrays bring their own `cut(where, shard)` and `join(*pieces)`.
    """
    backend, old = sharded.backend, spans(sharded.sizes)
    stops = [span.stop for span in old]
    sources = [
        _overlaps(old, stops, span) if axis == new_axis else [(number, span) for number in range(len(old))]
        for span in spans(sizes)
    ]
    cuts = [
        Task(sharded.owners[number], partial(cut, along(new_axis, part)), (sharded.refs[number],))
        for source in sources
        for number, part in source
    ]
    pieces = backend.keep(cuts)
    owners = contiguous_owners(len(sizes), backend.workers)
    groups = spans([len(source) for source in sources])
    join = join or partial(_join, axis)
    joins = [Task(owner, join, pieces[group]) for owner, group in zip(owners, groups, strict=True)]
    return Sharded(backend, backend.keep(joins), sizes, owners)
