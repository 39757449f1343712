"""Read many small shards as a few larger ones, since each shard's summary has a fixed cost."""

from collections.abc import Callable
from typing import Any

from gpudds.containers.darray import DArray
from gpudds.containers.layout import short_runs
from gpudds.runtime.backend import Task
from gpudds.runtime.sharded import Sharded
from gpudds.runtime.tiles import as_array
from gpudds.runtime.worker import make_resident
from gpudds_kernels.arrays import Array, namespace

LEAST_GROUPED = 64
GROUP_VALUES = 1 << 18


class _Stacked:
    """Small shards, one below the other. They are joined each time that they are read."""

    def __init__(self, *shards: Any) -> None:
        self._shards = shards
        self.shape = (sum(shard.shape[0] for shard in shards), *shards[0].shape[1:])

    def __getitem__(self, rows: slice) -> Array:
        pieces = [make_resident(as_array(shard)) for shard in self._shards]
        return namespace(pieces[0]).concatenate(pieces)[rows]


def _stacked(*shards: Any) -> Any:
    return shards[0] if len(shards) == 1 else _Stacked(*shards)


def grouped(sharded: Sharded, columns: int, join: Callable[..., Any] = _stacked) -> Sharded:
    """The same rows, with runs of small shards read as one. Those of dense arrays need no `join`.

    The runs depend on the sizes alone, so the bits of a result do not depend on the workers. Where a run
    straddles two workers, its few small shards travel to the first.
    """
    sizes = sharded.sizes
    if len(sizes) < LEAST_GROUPED or 2 * len(groups := short_runs(sizes, GROUP_VALUES // columns)) > len(
        sizes
    ):
        return sharded
    owners = tuple(sharded.owners[group.start] for group in groups)
    tasks = [Task(owner, join, sharded.refs[group]) for owner, group in zip(owners, groups, strict=True)]
    return Sharded(sharded.backend, sharded.backend.keep(tasks), tuple(sum(sizes[g]) for g in groups), owners)


def grouped_rows(x: Any) -> Any:
    """A dense array that is split by rows, `grouped`. Anything else stays as it is."""
    if type(x) is not DArray or x.axis or not x.size or len(x.shard_sizes) < LEAST_GROUPED:
        return x
    return DArray(grouped(x.sharded, x.size // len(x)), x.shape, x.dtype, names=x.names)
