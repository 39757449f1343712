"""How long each shard is, and how to move from one layout to another."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, groupby
from typing import Any, TypeAlias

import numpy as np

from gpudds.containers.brief import keep_brief
from gpudds.runtime.arguments import checked_integer
from gpudds.runtime.backend import Backend, Task
from gpudds.runtime.sharded import Sharded, contiguous_owners
from gpudds.runtime.tiles import as_array
from gpudds.runtime.worker import make_resident
from gpudds_kernels.arrays import Array, is_array, namespace

Shards: TypeAlias = int | Sequence[int] | None
"""A number of shards, each shard's length, or None for the default."""

LEAST_SHARD_VALUES = 1 << 17
"""With fewer values than this, handing a shard to a worker takes longer than its work."""

MANY_SHARDS = 16


def shard_sizes(shards: Shards, length: int, values: int, workers: int) -> tuple[int, ...]:
    """Each shard's length along an axis of `length`, for an array of `values` elements."""
    if shards is None:
        shards = max(min(workers, length, values // LEAST_SHARD_VALUES), 1)
    if type(shards) is int or np.ndim(shards) == 0:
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


def planned(backend: Backend, sizes: tuple[int, ...]) -> Sharded:
    """A layout that has no shards yet."""
    return Sharded(backend, (), sizes, contiguous_owners(len(sizes), backend.workers))


def is_small(nbytes: int) -> bool:
    """Whether a pass over this much is over before the workers could wake."""
    return nbytes <= 8 * LEAST_SHARD_VALUES


def group_rows(length: int, values: int, share: float = 2) -> int:
    """The rows in a group of small shards, which holds that `share` of the least shard's values."""
    return int(share * LEAST_SHARD_VALUES) * length // max(values, 1)


def of_groups(layout: Sharded, groups: Sequence[slice]) -> Sharded:
    """A layout with one shard for each run of neighbours, where the first of them is."""
    owners = tuple(layout.owners[group.start] for group in groups)
    return Sharded(layout.backend, (), tuple(sum(layout.sizes[group]) for group in groups), owners)


def in_groups(layout: Sharded, values: int) -> Sharded:
    """With many small shards, their calls cost more than their work, so neighbours are taken together.

    The groups follow from the sizes alone, so the bits of a result do not depend on the workers.
    """
    sizes = layout.sizes
    if len(sizes) <= MANY_SHARDS or not 0 < 2 * values <= len(sizes) * LEAST_SHARD_VALUES:
        return layout
    return of_groups(layout, short_runs(sizes, group_rows(sum(sizes), values)))


def by_worker(layout: Sharded, values: int, most_rows: int = 0) -> Sharded:
    """One shard for each worker's run of many small ones, to be made at once and then cut into views.

    That saves their calls, and the system maps one large array's pages many times faster than small ones'.
    The `short_runs` of `most_rows` are not divided, so they are the same whatever the workers.
    """
    sizes, owners = layout.sizes, layout.owners
    if len(sizes) <= MANY_SHARDS or not 0 < values <= 4 * len(sizes) * LEAST_SHARD_VALUES:
        return layout
    runs = groupby(short_runs(sizes, most_rows), lambda group: owners[group.start])
    rows = {owner: sum(sum(sizes[group]) for group in groups) for owner, groups in runs}
    return Sharded(layout.backend, (), tuple(rows.values()), tuple(rows))


def spans(sizes: Sequence[int]) -> list[slice]:
    return [slice(stop - size, stop) for size, stop in zip(sizes, accumulate(sizes), strict=True)]


def along(axis: int, span: slice) -> tuple[slice, ...]:
    return (slice(None),) * axis + (span,)


def by_columns(shard: Any) -> bool:
    """Some rows of an array in Fortran order are not contiguous, so this goes by the strides."""
    if not is_array(shard):
        return False
    strides = [abs(stride) for stride, n in zip(shard.strides, shard.shape, strict=True) if n > 1]
    return len(strides) > 1 and strides[0] < strides[-1]


def scatter(backend: Backend, data: Any, sizes: tuple[int, ...], axis: int, *, resident: bool) -> Sharded:
    """Cut the caller's array into shards and hand them out."""
    pieces = [data[along(axis, span) if axis else span] for span in spans(sizes)]
    owners = contiguous_owners(len(sizes), backend.workers)
    return Sharded(backend, backend.put(pieces, owners, resident=resident), sizes, owners)


def generate(make: Callable[[slice], Array], layout: Sharded, axis: int, values: int) -> Sharded:
    """Shards that the workers make for themselves: `make(span)` is that span of the array along `axis`."""
    backend, made = layout.backend, by_worker(layout, values)
    tasks = [Task(o, partial(make, span)) for o, span in zip(made.owners, spans(made.sizes), strict=True)]
    sharded = Sharded(backend, backend.keep(tasks), made.sizes, made.owners)
    return sharded if made is layout else reshard(sharded, axis, axis, layout.sizes)


def _cut(where: tuple[slice, ...], shard: Any) -> Array:
    if type(shard) is np.ndarray:
        return shard[where]
    return as_array(shard[where[0]])[(slice(None), *where[1:])]


def _join(axis: int, *pieces: Any) -> Array:
    local = [make_resident(as_array(piece)) for piece in pieces]
    return local[0] if len(local) == 1 else namespace(local[0]).concatenate(local, axis=axis)


def _cut_and_join(cut: Any, join: Any, places: Sequence[Any], *pieces: Any) -> Any:
    """A piece that has no place is wanted whole, or was cut before it travelled."""
    return join(*[p if where is None else cut(where, p) for where, p in zip(places, pieces, strict=True)])


def _overlaps(stops: list[int], span: slice) -> list[tuple[int, slice]]:
    """The old shards under `span`, and the part of each. An empty span takes an empty part of one."""
    number, end = min(bisect_right(stops, span.start), len(stops) - 1), span.stop
    start = stops[number - 1] if number else 0
    found = [(number, slice(span.start - start, end - start))]
    while (start := stops[number]) < end:
        number += 1
        found.append((number, slice(0, end - start)))
    return found


def reshard(
    sharded: Sharded,
    axis: int,
    new_axis: int,
    sizes: tuple[int, ...],
    cut: Any = _cut,
    join: Any = None,
    *,
    owners: tuple[int, ...] | None = None,
    copies: bool = True,
) -> Sharded:
    """The same array in shards of `sizes` along `new_axis`. Pieces travel between workers directly.

    Shards that are not dense arrays bring their own `cut(where, shard)` and `join(*pieces)`. `copies` is
    false for a `join` that only lists its pieces.
    """
    backend, homes, refs, old = sharded.backend, sharded.owners, sharded.refs, sharded.sizes
    stops, owners = list(accumulate(old)), owners or contiguous_owners(len(sizes), backend.workers)
    sources = [
        _overlaps(stops, span) if axis == new_axis else [(number, span) for number in range(len(old))]
        for span in spans(sizes)
    ]
    cuts = [
        Task(homes[number], partial(cut, along(new_axis, part)), (refs[number],))
        for owner, source in zip(owners, sources, strict=True)
        for number, part in source
        if homes[number] != owner
    ]
    brief = not copies or (join is None and all(len(source) == 1 for source in sources))
    sent, join, joins = iter(keep_brief(backend, cuts) if cuts else ()), join or partial(_join, axis), []
    may_be_whole = cut is _cut and axis == new_axis
    for owner, source in zip(owners, sources, strict=True):
        places, pieces = [], []
        for number, part in source:
            local, whole = (
                homes[number] == owner,
                may_be_whole and not part.start and part.stop >= old[number],
            )
            places.append(along(new_axis, part) if local and not whole else None)
            pieces.append(refs[number] if local else next(sent))
        joins.append(Task(owner, partial(_cut_and_join, cut, join, places), pieces))
    return Sharded(backend, keep_brief(backend, joins) if brief else backend.keep(joins), sizes, owners)
