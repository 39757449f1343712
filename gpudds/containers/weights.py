"""Values that go with the data's rows, such as a response or frequency weights."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import isfinite, prod
from operator import add
from typing import Any

import numpy as np

from gpudds.bsp.mapping import map_merge
from gpudds.containers import layout
from gpudds.containers.conversion import local_data
from gpudds.containers.darray import DArray
from gpudds.containers.dask_arrays import is_dask_array
from gpudds.containers.grouping import grouped
from gpudds.containers.observations import Observations, first_found, observations
from gpudds.containers.sparse.views import USUAL_ROW_ENTRIES, grouped_sparse
from gpudds.containers.zipping import zip_tasks
from gpudds.runtime.sharded import Sharded
from gpudds.runtime.tiles import as_array, tiles
from gpudds.runtime.worker import make_resident
from gpudds.summaries.weighted import Weighted
from gpudds_kernels.arrays import Array, namespace


def aligned(rows: Observations, values: Any, name: str) -> Observations:
    """`values`, which has a row for each of `rows`, in the same shards. `name` is for errors."""
    backend, sizes = rows.sharded.backend, rows.sharded.sizes
    try:
        other = observations(values, least_rows=0)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name}: {error}") from None
    if other.n != rows.n:
        raise ValueError(f"{name} has {other.n} rows, but the data has {rows.n}")
    distributed = isinstance(values, DArray) or is_dask_array(values)
    if other.sharded.backend is backend and other.sharded.sizes == sizes:
        return other
    if distributed and other.sharded.backend is backend:
        return replace(other, sharded=layout.reshard(other.sharded, 0, 0, sizes))
    source = np.asarray(values) if distributed else local_data(values)[0]
    return replace(other, sharded=layout.scatter(backend, source, sizes, 0, resident=False))


def _first_bad(missing_allowed: bool, shard: Any, first_row: int) -> tuple[int, float] | None:
    for row, tile in tiles(shard, first_row, scratch_columns=1):
        bad = (tile < 0) | (tile == np.inf) if missing_allowed else ~((tile >= 0) & (tile < np.inf))
        if bad.any():
            place = int(bad.argmax())
            return row + place, float(tile[place, 0])
    return None


def _total(shard: Any, first_row: int) -> float:
    with np.errstate(over="ignore"):
        return sum(float(tile.sum(dtype=np.float64)) for _, tile in tiles(shard))


def checked_weights(rows: Observations, weights: Any, *, missing_allowed: bool = False) -> Observations:
    """`aligned`, for one finite weight of 0 or more for each row."""
    column = aligned(rows, weights, "weights")
    if column.p != 1:
        raise ValueError(f"weights must be one number for each row, not {column.p}")
    if found := map_merge(column.sharded, partial(_first_bad, missing_allowed), first_found):
        raise ValueError(f"weights must be finite and at least 0, but row {found[0]} has {found[1]}")
    return column


def with_weights(rows: Observations, weights: Observations) -> Observations:
    """`rows`, each counted as often as its checked weight says."""
    total = map_merge(weights.sharded, _total, add)
    if not isfinite(total):
        raise ValueError("the weights are too large: their sum overflows float64")
    return replace(rows, weights=weights.sharded, total_weight=total)


def map_pairs(function: Callable[[Any, Any], Any], first: Sharded, second: Sharded) -> Sharded:
    """New shards, `function` of each pair of shards that hold the same rows."""
    return replace(first, refs=first.backend.keep(zip_tasks(function, first, second)))


def weighted_shards(rows: Observations) -> Sharded:
    """The shards to summarise: with their weights, if they have any."""
    if rows.weights is None and len(rows.sharded.sizes) == 1:
        return rows.sharded
    data = grouped_sparse(rows.sharded) if rows.sparse else grouped(rows.sharded, rows.p)
    if rows.weights is None:
        return data
    return map_pairs(Weighted, data, grouped(rows.weights, USUAL_ROW_ENTRIES if rows.sparse else rows.p))


class _SideBySide:
    """The columns of two shards. They are copied a tile at a time, as they are read."""

    def __init__(self, left: Any, right: Any) -> None:
        self._shards = left, right
        self.shape = (left.shape[0], prod(left.shape[1:]) + prod(right.shape[1:]))

    def __getitem__(self, rows: slice) -> Array:
        left, right = (make_resident(as_array(shard[rows])) for shard in self._shards)
        return namespace(left).column_stack([left, right])


def side_by_side(rows: Observations, other: Observations) -> Observations:
    """`rows`, followed by the columns of `other`, which is `aligned` with it. Nothing is copied."""
    sharded = map_pairs(_SideBySide, rows.sharded, other.sharded)
    return replace(rows, sharded=sharded, p=rows.p + other.p, names=None, ndim=2)
