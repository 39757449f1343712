"""Approximate quantiles of each column of a stream."""

import copy
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from gpudds.bsp.mapping import map_merge
from gpudds.containers.darray import Names
from gpudds.containers.grouping import grouped
from gpudds.containers.missing import omits
from gpudds.containers.observations import observations
from gpudds.linalg.inputs import counted_rows
from gpudds.runtime.arguments import checked_integer
from gpudds.runtime.tiles import tiles
from gpudds.stream.columns import (
    Columns,
    common,
    matched,
    restored_columns,
    rows_to_wait_for,
    small_rows,
    stored_columns,
)
from gpudds.stream.kll import LEAST_K, MOST_K, Sketches, sketch_type
from gpudds.stream.sketch import Sketch, check_not_empty, option


class _State(NamedTuple):
    columns: Columns | None = None
    sketches: Sketches | None = None
    dropped: int = 0

    @property
    def count(self) -> int:  # type: ignore[override]
        return self.sketches.each[0].n if self.sketches else 0


def _shard_sketches(k: int, shard: Any, first_row: int) -> Sketches:
    sketches = Sketches.empty(k, prod(shard.shape[1:]))
    # A tile of this length is sorted within the cache.
    for _, tile in tiles(shard, scratch_columns=8, min_rows=32 * k):
        sketches.add(tile)
    return sketches


def _numbers(name: str, given: Any) -> np.ndarray:
    values = np.asarray(given)
    if values.dtype.kind not in "iuf" or np.isnan(values).any():
        raise ValueError(f"{name} must be a number or an array of numbers, not {given!r}")
    return values.astype(np.float64)


class Quantiles(Sketch[_State]):
    """Each column's quantiles, to within `error_bound` in rank, from Apache DataSketches' KLL sketch.

    It holds about `3 * k` float64 values for each column, and is exact up to `k` rows. Beyond that it is
    random and takes no seed, so two runs agree only within the bound. It needs the `stream` extra.
    `nan_policy="omit"` leaves out the rows that have a NaN, and `n_dropped` counts them.
    """

    k = option("k")
    nan_policy = option("nan_policy")

    def __init__(self, k: int = 1024, *, nan_policy: str = "raise") -> None:
        omits(nan_policy)
        super().__init__(_State(), k=checked_integer("k", k, LEAST_K, MOST_K), nan_policy=nan_policy)
        sketch_type()

    def _patience(self, state: _State) -> int:
        return rows_to_wait_for(state.columns)

    def _small(self, state: _State, batch: Any) -> np.ndarray | None:
        return small_rows(state.columns, batch, self._patience(state) // 4)

    def _added(self, state: _State, batch: Any) -> _State:
        batch, columns, _ = matched(state.columns, batch)
        if columns is None:
            return state
        given = observations(batch, least_rows=0, columns=columns.names)
        rows = counted_rows(given, None, self.nan_policy, least_rows=0)
        sketches = None
        if rows.n:
            sketches = map_merge(
                grouped(rows.sharded, rows.p), partial(_shard_sketches, self.k), Sketches.merged
            )
            if not sketches.are_finite(rows.n):
                rows.check_finite()
        # Merging is random, and processes that run a script in step must hold the same sketch.
        return rows.sharded.backend.agree(self._merged(state, _State(columns, sketches, rows.n_dropped)))

    def _merged(self, state: _State, other: _State) -> _State:
        columns, a, b = common(state.columns, other.columns), state.sketches, other.sketches
        return _State(columns, a.merged(b) if a and b else a or b, state.dropped + other.dropped)

    def _stored(self, state: _State) -> dict[str, Any]:
        kll = state.sketches.to_bytes() if state.sketches else None
        return {"columns": stored_columns(state.columns), "kll": kll, "dropped": state.dropped}

    def _restored(self, stored: dict[str, Any]) -> _State:
        sketches = stored["kll"] and Sketches.from_bytes(stored["kll"])
        return _State(restored_columns(stored["columns"]), sketches, stored["dropped"])

    def _filled(self) -> tuple[Sketches, tuple[int, ...]]:
        """The sketches, and the shape of one row."""
        state = self._state
        check_not_empty(state.count)
        assert state.columns is not None
        assert state.sketches is not None
        return state.sketches, (state.columns.width,) * (state.columns.ndim - 1)

    @property
    def names(self) -> Names:
        columns = self._state.columns
        return columns.names if columns else None

    @property
    def n_dropped(self) -> int:
        return self._state.dropped

    @property
    def error_bound(self) -> float:
        """With 99% confidence, the true rank of `quantile(q)` is within this of q. It is 0 while exact."""
        sketches = self._state.sketches
        thinned = sketches and sketches.each[0].is_estimation_mode()
        return sketch_type().get_normalized_rank_error(self.k, False) if thinned else 0.0

    def quantile(self, q: Any) -> Any:
        """`np.quantile(rows, q, axis=0)`, approximately. The least and the greatest value are exact."""
        shares = _numbers("q", q)
        if ((shares < 0) | (shares > 1)).any():
            raise ValueError(f"q must be from 0 to 1, not {q!r}")
        sketches, row = self._filled()
        ranks = shares.ravel() * (sketches.each[0].n - 1)
        low, high = sketches.at_ranks(np.floor(ranks)), sketches.at_ranks(np.ceil(ranks))
        part = (ranks % 1)[:, None]
        return (low * (1 - part) + high * part).clip(low, high).reshape(shares.shape + row)[()]

    def bounds(self, q: Any) -> tuple[Any, Any]:
        """Values between which the true quantile lies, with 99% confidence."""
        snapshot = self.copy()
        snapshot.quantile(q)
        error, shares = snapshot.error_bound, np.asarray(q)
        return snapshot.quantile((shares - error).clip(0)), snapshot.quantile((shares + error).clip(max=1))

    def rank(self, value: Any) -> Any:
        """The share of each column's values that are at most `value`, to within `error_bound`."""
        values = _numbers("value", value)
        sketches, row = self._filled()
        shares = [[each.get_rank(v, inclusive=True) for each in sketches.each] for v in values.ravel()]
        return np.reshape(shares, values.shape + row)[()]

    def to_datasketches(self) -> list[Any]:
        """A `datasketches.kll_doubles_sketch` for each column, for systems that read that format."""
        return [copy.copy(sketch) for sketch in self._filled()[0].each]
