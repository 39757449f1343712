"""The Poisson bootstrap of a stream (Oza and Russell 2001), with weights keyed by each row's position."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gpudds.bsp.mapping import map_merge_each
from gpudds.containers.grouping import grouped
from gpudds.containers.observations import Observations, observations
from gpudds.containers.seeds import Seed, key_of, resolve_seed
from gpudds.resample.design import make_design
from gpudds.resample.intervals import acceleration_of
from gpudds.resample.result import MOST_REPLICATES, Boot, names_to_report
from gpudds.resample.sample import Sample
from gpudds.resample.schemes import Poisson
from gpudds.resample.sharing import split_for_workers, workers_to_a_shard
from gpudds.resample.sources import Source, settled_ties
from gpudds.resample.statistics.named import as_statistic
from gpudds.resample.table import Table
from gpudds.runtime.arguments import checked_integer
from gpudds.runtime.blas import one_blas_thread
from gpudds.runtime.tiles import tiles
from gpudds.runtime.worker import execute
from gpudds.stream.columns import (
    Columns,
    common,
    is_safe,
    matched,
    restored_columns,
    small_rows,
    stored_columns,
)
from gpudds.stream.replicates import SAMPLE, Draws, Replicated
from gpudds.stream.sketch import Sketch, check_not_empty, option
from gpudds.stream.statistics import Part, calls_of
from gpudds_kernels.arrays import CPU, Array, namespace, to_host

MOST_POSITION = 1 << 56
MOST_SUMS = 1 << 26
KEPT_ROWS = 4096
WAITING_ROWS = 8192


class _Kept(NamedTuple):
    """The rows of least priority. That is a hash of the position, so batches do not change the choice."""

    priorities: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(cls, priorities: np.ndarray, rows: Array) -> "_Kept":
        chosen = _least(priorities)
        kept = to_host(rows[namespace(rows).asarray(chosen)])
        return cls(priorities[chosen], kept.astype(np.float64, copy=False))

    def merged(self, other: "_Kept") -> "_Kept":
        priorities = np.concatenate([self.priorities, other.priorities])
        chosen = _least(priorities)
        rows, own = np.empty((len(chosen), self.rows.shape[1])), chosen.searchsorted(len(self.rows))
        self.rows.take(chosen[:own], axis=0, out=rows[:own], mode="clip")  # The default mode copies `out`.
        other.rows.take(chosen[own:] - len(self.rows), axis=0, out=rows[own:], mode="clip")
        return _Kept(priorities[chosen], rows)


def _least(priorities: np.ndarray) -> np.ndarray:
    last = min(KEPT_ROWS, len(priorities)) - 1
    return np.flatnonzero(priorities <= np.partition(priorities, last)[last])


class _Summary(NamedTuple):
    parts: list[Replicated]
    kept: _Kept | None


class _NotFinite(ArithmeticError):
    pass


@dataclass(frozen=True)
class _Plan:
    """The statistics, and the columns that any of them reads."""

    parts: list[Part]
    used: list[int]

    @classmethod
    def of(cls, calls: list[Any], columns: Columns) -> "_Plan":
        parts = [Part.of(call, columns) for call in calls]
        return cls(parts, sorted({j for part in parts for j in part.positions}))

    @property
    def width(self) -> int:
        return sum(part.summariser.width for part in self.parts)

    def columns_for(self, part: Part, rows: Array) -> Array:
        if part.positions == self.used:
            return rows
        return rows.take(namespace(rows).asarray(np.searchsorted(self.used, part.positions)), axis=1)

    def _of_tile(self, draws: Draws, row: int, tile: Array) -> _Summary:
        if tile.dtype.kind == "f" and not namespace(tile).isfinite(tile).all():
            raise _NotFinite
        draws, kept = draws._replace(first=draws.first + row), None
        parts = [p.summariser.of_tile(p.prepared(self.columns_for(p, tile), row), draws) for p in self.parts]
        if draws.replicates[0] == SAMPLE:
            positions = np.arange(draws.first, draws.first + len(tile), dtype=np.uint64)
            kept = _Kept.of(positions * np.uint64(0x9E3779B97F4A7C15), tile)
        return _Summary(parts, kept)

    def of_shard(self, draws: Draws, shard: Any, first_row: int) -> _Summary | None:
        # With fewer rows than this, a tile's merge would cost as much as its sums.
        pieces = tiles(shard, first_row, scratch_columns=self.width + 2 * len(self.used), min_rows=2048)
        with np.errstate(all="ignore"):
            return reduce(self.merged, (self._of_tile(draws, *piece) for piece in pieces), None)

    def merged(self, a: _Summary | None, b: _Summary | None) -> _Summary | None:
        if a is None or b is None:
            return a or b
        with np.errstate(all="ignore"), one_blas_thread:
            parts = [
                part.summariser.merged(*pair)
                for part, *pair in zip(self.parts, a.parts, b.parts, strict=True)
            ]
        kept = a.kept and b.kept and a.kept.merged(b.kept)
        return _Summary(parts, kept)

    def acceleration(self, kept: _Kept, count: int) -> np.ndarray:
        """BCa's, from the skewness of the kept rows' influence values."""
        rows = kept.rows[np.argsort(kept.priorities)]
        design, found = make_design(len(rows), [], None), []
        sample = Sample(Table(rows), design, Poisson((0, 0), design.offsets), 0)
        for part in self.parts:
            try:
                estimate = part.statistic.estimate_at(
                    sample, np.searchsorted(self.used, part.positions).tolist(), None
                )
                found.append(acceleration_of(estimate.squares, estimate.cubes))
            except ValueError:  # These rows may be singular when the stream is not.
                found.append(np.full(len(part.statistic.output_names([*part.positions])), np.nan))
        return np.concatenate(found) * (len(rows) / count) ** 0.5


class _State(NamedTuple):
    position: int
    """That of the next row."""
    ranges: tuple[tuple[int, int], ...] = ()
    columns: Columns | None = None
    plan: _Plan | None = None
    summary: _Summary | None = None

    @property
    def count(self) -> int:  # type: ignore[override]
        return sum(stop - start for start, stop in self.ranges)


def _joined_ranges(a: _State, b: _State) -> tuple[tuple[int, int], ...]:
    ordered = sorted(a.ranges + b.ranges)
    joined = ordered[:1]
    for (_, end), (start, stop) in pairwise(ordered):
        if start < end:
            raise ValueError(
                f"both sketches hold positions {start:,} to {min(end, stop) - 1:,}, whose rows would share "
                "their weights; give each sketch its first row's position in the stream as start"
            )
        joined.append((joined.pop()[0] if start == end else start, stop))
    return tuple(joined)


class _Streamed(Source):
    def variances(self) -> np.ndarray:
        raise ValueError(f'there is no "stud" interval, because {self.reason}; use "bca"')


class _Sampled(_Streamed):
    """The acceleration costs more than the rest of a result, so it waits until it is wanted."""

    def __init__(self, acceleration: Callable[[], np.ndarray]) -> None:
        super().__init__("a stream does not keep its rows")
        self._acceleration = acceleration

    def acceleration(self) -> np.ndarray:
        return execute(CPU, self._acceleration, ())

    def detached(self) -> Source:
        return _Sampled(partial(np.array, self.acceleration()))


class Bootstrap(Sketch[_State]):
    """`R` bootstrap replicates of a stream: those of `gd.boot(rows, statistic, R, sim="poisson", seed=seed)`.

    `statistic` is a name, one from `gd.stats` or a list of those, among mean, sum, ratio, var, std, cov,
    corr, lm and pca_sdev. A row's weights depend only on the seed and its position, counted from `start`.
    Sketches with one seed merge if their positions do not overlap, and then go on from the last position.

    Besides the replicates' moments it keeps 4,096 rows, from which BCa's acceleration is estimated.
    """

    R = option("R")
    seed = option("seed")

    def __init__(self, statistic: Any, R: int, seed: Seed = None, start: int = 0) -> None:
        given, count = as_statistic(statistic), checked_integer("R", R, 1, MOST_REPLICATES)
        state = _State(checked_integer("start", start, 0, MOST_POSITION))
        super().__init__(state, statistic=calls_of(given), R=count, seed=resolve_seed(seed))

    @property
    def position(self) -> int:
        """The position that the next row will have."""
        held = self._held
        return held.state.position + held.rows

    def _plan(self, columns: Columns) -> _Plan:
        plan = _Plan.of(self._options["statistic"], columns)
        if (sums := plan.width * self.R) > MOST_SUMS:
            raise ValueError(f"this would keep {sums:,} sums, and the limit is {MOST_SUMS:,}; lower R")
        return plan

    def _patience(self, state: _State) -> int:
        return WAITING_ROWS

    def _can_wait(self, state: _State) -> bool:
        return not state.summary or all(is_safe(part.origin + part.offset) for part in state.summary.parts)

    def _small(self, state: _State, batch: Any) -> np.ndarray | None:
        rows = small_rows(state.columns, batch, WAITING_ROWS // 8)
        if rows is None or state.plan is None or state.position + 2 * WAITING_ROWS > MOST_POSITION:
            return None
        weights = [part.positions[-1] for part in state.plan.parts if part.weighted]
        return None if weights and (rows[:, weights] < 0).any() else rows

    def _summary(self, plan: _Plan, rows: Observations, first: int) -> _Summary:
        scheme = Poisson(key_of(self.seed), np.array([0, MOST_POSITION]))
        shares = split_for_workers(
            np.arange(self.R), rows.n, workers_to_a_shard(rows.sharded, rows.n * rows.p)
        )
        shares[0] = np.r_[SAMPLE, shares[0]]
        jobs = [partial(plan.of_shard, Draws(scheme, share, first)) for share in shares]
        try:
            found: list[Any] = map_merge_each(rows.sharded, jobs, plan.merged)
        except _NotFinite:
            rows.check_finite()
            raise
        by_part = zip(*(summary.parts for summary in found), strict=True)
        parts = [Replicated(*map(np.concatenate, zip(*each, strict=True))) for each in by_part]
        return _Summary(parts, found[0].kept)

    def _added(self, state: _State, batch: Any) -> _State:
        batch, columns, names = matched(state.columns, batch)
        if columns is None:
            return state
        plan = state.plan or self._plan(columns)
        if names:
            wanted = [(columns.names or names)[j] for j in plan.used]
            rows = observations(batch, least_rows=1, columns=wanted, passes=self.R)
        else:
            rows = observations(batch, least_rows=1, passes=self.R).select(plan.used)
        stop = checked_integer("the last position", state.position + rows.n, 0, MOST_POSITION)
        summary = self._summary(
            plan, replace(rows, sharded=grouped(rows.sharded, columns.width)), state.position
        )
        return self._merged(state, _State(stop, ((state.position, stop),), columns, plan, summary))

    def _merged(self, state: _State, other: _State) -> _State:
        if other.plan is None:
            return state
        columns, ranges = common(state.columns, other.columns), _joined_ranges(state, other)
        summary = other.plan.merged(state.summary, other.summary)
        assert summary is not None
        if not all(np.isfinite(array).all() for part in summary.parts for array in part):
            raise ValueError("the data is too large: its sums overflow float64; rescale it")
        return _State(max(state.position, other.position), ranges, columns, other.plan, summary)

    def _stored(self, state: _State) -> dict[str, Any]:
        stored = {
            "position": state.position,
            "ranges": state.ranges,
            "columns": stored_columns(state.columns),
        }
        if state.summary and state.summary.kept:
            parts = [part._asdict() for part in state.summary.parts]
            return {**stored, "parts": parts, "kept": state.summary.kept._asdict()}
        return stored

    def _restored(self, stored: dict[str, Any]) -> _State:
        if (columns := restored_columns(stored["columns"])) is None:
            return _State(stored["position"])
        summary = _Summary([Replicated(**part) for part in stored["parts"]], _Kept(**stored["kept"]))
        return _State(stored["position"], stored["ranges"], columns, self._plan(columns), summary)

    def result(self) -> Boot:
        """The bootstrap of all rows so far, with `gd.boot`'s `t0`, `t`, `se`, `bias`, `ci` and `plot`."""
        state = self._state
        check_not_empty(state.count, 2)
        columns, plan, summary = state.columns, state.plan, state.summary
        assert columns
        assert plan
        assert summary
        assert summary.kept
        values, names = [], list[Hashable]()
        for part, replicated in zip(plan.parts, summary.parts, strict=True):
            with np.errstate(all="ignore"), one_blas_thread:
                values.append(part.values(replicated))
            own = part.output_names(columns)
            if part.kind == "lm" and np.isnan(values[-1][0]).any():
                name = own[np.isnan(values[-1][0]).argmax()]
                raise ValueError(
                    f"so far, column {name!r} is constant or a combination of earlier predictors"
                )
            names += own if len(plan.parts) == 1 else [f"{part.kind}({name})" for name in own]
        t = settled_ties(np.hstack(values))
        return Boot(
            t[0].copy(),
            t[1:].copy(),
            seed=self.seed,
            title="POISSON BOOTSTRAP OF A STREAM",
            source=_Sampled(partial(plan.acceleration, summary.kept, state.count)),
            names=names_to_report(names, columns.names),
        )
