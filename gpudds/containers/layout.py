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

MANY_SHARDS = 16


def shard_sizes(shards: Shards, length: int, values: int, workers: int) -> tuple[int, ...]:
    """Each shard's length along an axis of `length`, for an array of `values` elements."""
    if shards is None:
        shards = max(min(workers, length, values // LEAST_SHARD_VALUES), 1)
    if np.ndim(shards) == 0:
        count = checked_integer("shards", shards, 1)
        size, longer = divmod(length, count)
        return (size + 1,) * longer + (size,) * (count - longer)
    sizes = tuple(
        size if type(size) is int and size >= 0 else checked_integer("a shard's size", size, 0)
        for size in np.asarray(shards, object)
    )
    if not sizes or sum(sizes) != length:
        raise ValueError(f"shards must be sizes that add up to {length}; these add up to {sum(sizes)}")
    return sizes


def short_runs(sizes: Sequence[int], most_rows: int) -> list[slice]:
    """Runs of neighbouring shards, with at most `most_rows` rows unless one shard alone has more."""
    starts, rows = [0], sizes[0]
    for number, size in enumerate(sizes[1:], 1):
        if (rows := rows + size) > most_rows:
            starts.append(number)
            rows = size
    return [slice(start, stop) for start, stop in zip(starts, [*starts[1:], len(sizes)], strict=True)]


def coarser_sizes(sizes: tuple[int, ...], values: int) -> tuple[int, ...]:
    """With many tiny shards, their calls cost more than their work, so neighbours are taken together.

    The groups follow from the sizes alone, so the bits of a result do not depend on the workers.
    """
    if len(sizes) <= MANY_SHARDS or not 0 < values * MANY_SHARDS <= len(sizes) * LEAST_SHARD_VALUES:
        return sizes
    return tuple(sum(sizes[run]) for run in short_runs(sizes, LEAST_SHARD_VALUES * sum(sizes) // values))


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
    if type(shard) is np.ndarray:
        return shard[where]
    return as_array(shard[where[0]])[(slice(None), *where[1:])]


def _join(axis: int, *pieces: Array) -> Array:
    local = [make_resident(piece) for piece in pieces]
    return local[0] if len(local) == 1 else namespace(local[0]).concatenate(local, axis=axis)


def _cut_and_join(cut: Any, join: Any, places: Sequence[Any], *pieces: Any) -> Any:
    """A piece that has no place was cut before it travelled."""
    return join(*[p if where is None else cut(where, p) for where, p in zip(places, pieces, strict=True)])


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
    owners, homes, refs = contiguous_owners(len(sizes), backend.workers), sharded.owners, sharded.refs
    cuts = [
        Task(homes[number], partial(cut, along(new_axis, part)), (refs[number],))
        for owner, source in zip(owners, sources, strict=True)
        for number, part in source
        if homes[number] != owner
    ]
    sent, join, joins = iter(backend.keep(cuts) if cuts else ()), join or partial(_join, axis), []
    for owner, source in zip(owners, sources, strict=True):
        places = [along(new_axis, part) if homes[number] == owner else None for number, part in source]
        pieces = [refs[number] if homes[number] == owner else next(sent) for number, _ in source]
        joins.append(Task(owner, partial(_cut_and_join, cut, join, places), pieces))
    return Sharded(backend, backend.keep(joins), sizes, owners)
