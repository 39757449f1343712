"""The rows that a decomposition reads: checked, weighted, and without the incomplete ones."""

from collections.abc import Hashable, Sequence
from math import prod
from typing import Any

from gpudds.containers.darray import DArray
from gpudds.containers.layout import shard_sizes
from gpudds.containers.missing import drop_incomplete, omits
from gpudds.containers.observations import Observations, observations
from gpudds.containers.sparse.array import SparseArray
from gpudds.containers.weights import checked_weights, with_weights
from gpudds.runtime.caching import cached_property
from gpudds.runtime.selection import inline_backend
from gpudds.runtime.sharded import Sharded, contiguous_owners
from gpudds.runtime.worker import current_device
from gpudds.summaries.weighted import Weighted


class RowsOnDemand(Sequence[Any]):
    """The refs of an array's row shards, made at first use from `columns`, which is split by columns.

    Work on wide data reads the columns where they are, and never asks.
    """

    def __init__(self, columns: DArray, sizes: tuple[int, ...]) -> None:
        self.columns, self._sizes = columns, sizes

    @cached_property
    def _refs(self) -> Sequence[Any]:
        return self.columns.repartition(self._sizes, axis=0).sharded.refs

    def __getitem__(self, key: Any) -> Any:
        return self._refs[key]

    def __len__(self) -> int:
        return len(self._sizes)


def column_shards(rows: Observations) -> Sharded | None:
    """The data's own shards, if it came split by columns."""
    refs = rows.sharded.refs
    return refs.columns.sharded if isinstance(refs, RowsOnDemand) else None


def read_rows(
    x: Any, least_rows: int = 2, columns: Sequence[Hashable] | None = None, *, sparse: bool = False
) -> Observations:
    """`observations`, which leaves a wide array that is split by columns where it is."""
    wide = (
        isinstance(x, DArray)
        and not isinstance(x, SparseArray)
        and x.ndim == 2
        and x.axis == 1
        and max(least_rows, 1) <= len(x) <= x.shape[1]
    )
    if not wide or x.dtype.kind == "c" or (columns is not None and x.names not in (None, tuple(columns))):
        return observations(x, least_rows=least_rows, columns=columns, sparse=sparse)
    x.sharded.check_current()
    backend = x.sharded.backend
    sizes = shard_sizes(len(x.shard_sizes), len(x), x.size, backend.workers)
    sharded = Sharded(backend, RowsOnDemand(x, sizes), sizes, contiguous_owners(len(sizes), backend.workers))
    return Observations(sharded, len(x), x.shape[1], x.names, 2, x)


def counted_rows(rows: Observations, weights: Any, nan_policy: str, least_rows: int = 2) -> Observations:
    """`rows` with their weights, and under `nan_policy="omit"` without the incomplete ones."""
    omit = omits(nan_policy)
    if weights is None and not omit:
        return rows
    columns = [] if weights is None else [checked_weights(rows, weights, missing_allowed=omit)]
    if omit:
        rows, *columns = drop_incomplete(rows, *columns)
        if rows.n < least_rows:
            raise ValueError(
                f"only {rows.n} of the {rows.n + rows.n_dropped} rows have no missing value; "
                f"at least {least_rows} are needed"
            )
    return with_weights(rows, *columns) if columns else rows


def check_weights_exceed_one(rows: Observations) -> None:
    if rows.count <= 1:
        raise ValueError(
            f"weights count repeated rows, so they must add up to more than 1, not {rows.count:g}; "
            "multiply shares by the number of observations"
        )


def local_rows(shard: Any) -> Observations:
    """One shard, weighted or not, as data of its own for the calling thread."""
    data, *weights = shard if isinstance(shard, Weighted) else (shard,)

    def alone(values: Any) -> Observations:
        sharded = Sharded(inline_backend(current_device()), [values], (values.shape[0],), (0,))
        return Observations(sharded, values.shape[0], prod(values.shape[1:]), None, 2, None)

    return with_weights(alone(data), *map(alone, weights)) if weights else alone(data)
