"""Work on runs of small shards as one, where the workers share the caller's memory.

Each Arrow call has a fixed cost, and passes the GIL to another thread. Results are cut back into views.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain, pairwise
from typing import Any

from gpudds.bsp.mapping import map_keep
from gpudds.containers.layout import spans
from gpudds.containers.tables.rows import Held, adjoin, coalesced, pieces_of
from gpudds.runtime.backend import Task
from gpudds.runtime.sharded import Sharded

MOST_ROWS = 1 << 16

MOST_VALUES_ALONE = 1 << 21
"""One thread is done with this many sooner than several that share the GIL."""


def runs_of(sharded: Sharded, columns: int, joins: Callable[[Any, Any], bool] = adjoin) -> list[slice]:
    """Short runs of shards, each of which `joins` the next. There are no runs if no shard does.

    A run stays within a worker, or, if the frame is small, within a device. Work that reads no `columns` is
    always small.
    """
    backend, refs, sizes, total = sharded.backend, sharded.refs, sharded.sizes, sum(sharded.sizes)
    if not backend.shares_memory or len(sizes) == 1:
        return []
    most_rows = MOST_ROWS if columns else total
    small = total <= most_rows and total * columns <= MOST_VALUES_ALONE
    homes = [backend.devices[owner] for owner in sharded.owners] if small else sharded.owners
    starts, rows = [0], sizes[0]
    for k in range(1, len(sizes)):
        rows += sizes[k]
        if rows > most_rows or homes[k] != homes[k - 1] or not joins(refs[k - 1], refs[k]):
            starts.append(k)
            rows = sizes[k]
    return [slice(*ends) for ends in pairwise([*starts, len(sizes)])] if len(starts) < len(sizes) else []


def alone_if_small(sharded: Sharded, columns: float) -> Sharded:
    """The same shards, all with the first worker if they are small and in this process's memory."""
    if sum(sharded.sizes) * columns > MOST_VALUES_ALONE or not all(isinstance(r, Held) for r in sharded.refs):
        return sharded
    return Sharded(sharded.backend, sharded.refs, sharded.sizes, (0,) * len(sharded.sizes))


def map_runs(
    sharded: Sharded, runs: Sequence[slice], function: Callable[..., Sequence[Any]], *others: Sharded
) -> Sharded:
    """New shards, a run at a time: `function(their sizes, its first row, its shards, those of others)`."""
    starts = [0, *accumulate(sharded.sizes)]
    tasks = [
        Task(
            sharded.owners[run.start],
            partial(
                function, sharded.sizes[run], starts[run.start], *(x.refs[run] for x in (sharded, *others))
            ),
        )
        for run in runs
    ]
    return replace(sharded, refs=list(chain.from_iterable(sharded.backend.run(tasks))))


def _cut_up(function: Callable[[Any, int], Any], sizes: Sequence[int], first: int, shards: Any) -> list[Any]:
    whole = function(coalesced(shards)[0], first)
    if len(sizes) == 1:
        return [whole]
    return pieces_of(whole, sizes) if isinstance(whole, Held) else [whole[span] for span in spans(sizes)]


def map_rows(sharded: Sharded, function: Callable[[Any, int], Any], columns: int = 1) -> Sharded:
    """`map_keep`, for a function that makes each row of a vector or a table from that row alone."""
    if runs := runs_of(sharded, columns):
        return map_runs(sharded, runs, partial(_cut_up, function))
    return map_keep(sharded, function)
