"""Read many small shards as a few larger ones, since each shard's summary has a fixed cost."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from gpudds.containers.blocks import join_lazily
from gpudds.containers.darray import DArray
from gpudds.containers.layout import of_groups, short_runs
from gpudds.runtime.backend import Task
from gpudds.runtime.sharded import Sharded

LEAST_GROUPED = 64
GROUP_VALUES = 1 << 18


def grouped(sharded: Sharded, columns: int, join: Callable[..., Any] | None = None) -> Sharded:
    """The same rows, with runs of small shards read as one. Those of dense arrays need no `join`.

    The runs depend on the sizes alone, so the bits of a result do not depend on the workers. Where a run
    straddles two workers, its few small shards travel to the first.
    """
    count, most_rows = len(sharded.sizes), GROUP_VALUES // columns
    if count < LEAST_GROUPED or 2 * len(groups := short_runs(sharded.sizes, most_rows)) > count:
        return sharded
    layout, join = of_groups(sharded, groups), join or partial(join_lazily, 0, most_rows)
    tasks = [Task(owner, join, sharded.refs[run]) for owner, run in zip(layout.owners, groups, strict=True)]
    return replace(layout, refs=sharded.backend.keep(tasks))


def grouped_rows(x: Any) -> Any:
    """A dense array that is split by rows, `grouped`. Anything else stays as it is."""
    if type(x) is not DArray or x.axis or not x.size or len(x.shard_sizes) < LEAST_GROUPED:
        return x
    return DArray(grouped(x.sharded, x.size // len(x)), x.shape, x.dtype, names=x.names)
