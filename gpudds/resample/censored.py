"""Bootstraps of right-censored data (Davison and Hinkley 1997, sections 3.5 and 7.3)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpudds.containers.labels import gather
from gpudds.containers.seeds import Seed, key_of, resolve_seed
from gpudds.resample.boot import boot
from gpudds.resample.functions import Generators, whole_sample
from gpudds.resample.result import MOST_REPLICATES, Boot
from gpudds.resample.simulation import Simulation, take_rows
from gpudds.resample.sources import Source
from gpudds.resample.table import Column, Table, is_column
from gpudds.runtime.arguments import checked_choice, checked_integer
from gpudds.runtime.caching import cached_property

SIMS = ("ordinary", "cond", "model", "weird")


class _Law(NamedTuple):
    """A survivor function of some rows, as its cumulative hazard at each time that it falls."""

    rows: np.ndarray
    times: np.ndarray
    """They end with infinity, where the mass that is left over lies."""
    hazard: np.ndarray

    def hazard_before(self, times: np.ndarray) -> np.ndarray:
        return np.append(0.0, self.hazard)[self.times.searchsorted(times)]


def _lifetimes(laws: list[_Law], hazards: np.ndarray) -> np.ndarray:
    """The time at which each row's cumulative hazard passes its value in `hazards`."""
    times = np.empty_like(hazards)
    for law in laws:
        rows = law.rows if len(laws) > 1 else slice(None)
        times[rows] = law.times[law.hazard.searchsorted(hazards[rows])]
    return times


def _strata_rows(table: Table, strata: Any, what: str) -> list[np.ndarray]:
    if strata is None:
        return [np.arange(table.n)]
    codes = gather(table.labels(strata, what).codes)
    return np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])


def _risk_sets(
    times: np.ndarray, ended: np.ndarray, risks: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The times at which some rows end, how many do, and the total risk of the rows that last until then."""
    when, events = np.unique(times[ended], return_counts=True)
    order = np.argsort(times)
    return when, events, risks[order][::-1].cumsum()[::-1][times[order].searchsorted(when)]


def _failure_law(rows: np.ndarray, times: np.ndarray, failed: np.ndarray, risks: np.ndarray | None) -> _Law:
    """Kaplan and Meier's estimate, or Breslow's baseline under proportional hazards."""
    when, events, at_risk = _risk_sets(
        times[rows], failed[rows], np.ones(len(rows)) if risks is None else risks[rows]
    )
    with np.errstate(divide="ignore"):
        steps = -np.log1p(-events / at_risk) if risks is None else events / at_risk
    return _Law(rows, np.append(when, np.inf), steps.cumsum())


def _censoring_law(rows: np.ndarray, times: np.ndarray, failed: np.ndarray) -> _Law:
    """A failure comes just before a censoring at the same time."""
    return _failure_law(rows, np.where(failed, np.nextafter(times, -np.inf), times), ~failed, None)


@dataclass(frozen=True)
class _Lifetimes:
    """Algorithms 3.1 and 7.2: draw each row's failure time and censoring time, and observe the earlier."""

    generators: Generators
    columns: tuple[int, int]
    times: np.ndarray
    failed: np.ndarray
    risks: np.ndarray
    failure_laws: list[_Law]
    censoring_laws: list[_Law]
    conditional: bool

    @cached_property
    def _censoring_limits(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The hazard of censoring that each row has survived, and its earliest and latest censoring time."""
        survived, kept = np.zeros(len(self.times)), ~self.failed & self.conditional
        for law in self.censoring_laws * self.conditional:
            survived[law.rows] = law.hazard_before(self.times[law.rows])
        return survived, np.where(kept, self.times, -np.inf), np.where(kept, self.times, self.times.max())

    def __call__(self, data: Any, replicate: int) -> Any:
        draws = self.generators.of(replicate).standard_exponential((2, len(self.times)))
        survived, earliest, latest = self._censoring_limits
        failure = _lifetimes(self.failure_laws, draws[0] / self.risks)
        censoring = _lifetimes(self.censoring_laws, draws[1] + survived)
        censoring = np.minimum(np.maximum(censoring, earliest), latest)
        return _with_columns(data, self.columns, (np.minimum(failure, censoring), failure <= censoring))


def _with_columns(data: Any, positions: tuple[int, int], columns: tuple[np.ndarray, np.ndarray]) -> Any:
    if isinstance(data, np.ndarray):
        changed = data.copy()
        changed[:, positions[0]], changed[:, positions[1]] = columns
        return changed
    import narwhals as nw

    table = nw.from_native(data)
    for position, values in zip(positions, columns, strict=True):
        old = table[:, position]
        table = table.with_columns(
            nw.new_series(old.name, values, backend=table.implementation).cast(old.dtype)
        )
    return table.to_native()


def _weird(generators: Generators, censored: np.ndarray, sets: np.ndarray, data: Any, replicate: int) -> Any:
    """Andersen, Borgan, Gill and Keiding (1993): a binomial number of failures from each fixed risk set."""
    row, events, at_risk = sets
    failures = np.repeat(row, generators.of(replicate).binomial(at_risk, events / at_risk))
    return take_rows(data, np.sort(np.concatenate([censored, failures])))


def _weird_sets(rows: np.ndarray, times: np.ndarray, failed: np.ndarray) -> np.ndarray:
    _, events, at_risk = _risk_sets(times[rows], failed[rows], np.ones(len(rows), np.int64))
    failures = rows[failed[rows]]
    return np.array([failures[np.unique(times[failures], return_index=True)[1]], events, at_risk])


def _of_cases(statistic: Callable[..., Any], options: dict[str, Any], data: Any, rows: np.ndarray) -> Any:
    return statistic(take_rows(data, rows), **options)


def _finite_column(table: Table, source: Any, what: str) -> np.ndarray:
    values = table.side_column(source) if is_column(source) else np.asarray(source, float)
    if values.shape != (table.n,):
        raise ValueError(
            f"{what} must have a value for each of the {table.n} rows, not the shape {values.shape}"
        )
    if not np.isfinite(values).all():
        raise ValueError(f"{what} is missing or infinite at row {np.isfinite(values).argmin()}")
    return values


def censboot(
    data: Any,
    statistic: Callable[..., Any],
    R: int,
    sim: str = "ordinary",
    *,
    time: Column = 0,
    event: Column = 1,
    strata: Any = None,
    censoring_strata: Any = None,
    linear_predictor: Any = None,
    seed: Seed = None,
    **statistic_kwargs: Any,
) -> Boot:
    """`R` replicates of `statistic(data, **statistic_kwargs)` for right-censored data, like R's `censboot`.

    The `event` column is 1 where `time` is a failure, and 0 where it is censored. `sim` is one of:

    - "ordinary": resample the rows;
    - "model": draw failure and censoring times from their Kaplan-Meier estimates, within `strata` and
      `censoring_strata` (by default the same);
    - "cond": the same, but a censored row keeps its censoring time, and another's lies beyond its failure;
    - "weird": keep the risk sets, and draw each time's number of failures. `strata` must be a column.

    For a Cox model, pass its `linear_predictor` (a column or an array) with "model" or "cond". Each worker
    gets the whole sample.
    """
    count, sim = checked_integer("R", R, 1, MOST_REPLICATES), checked_choice("sim", sim, SIMS)
    if not callable(statistic):
        raise TypeError(f"censboot's statistic must be a function of the data, not {statistic!r}")
    if sim in ("ordinary", "weird") and (censoring_strata is not None or linear_predictor is not None):
        raise ValueError(f'censoring_strata and linear_predictor cannot be used with sim="{sim}"')
    if sim == "weird" and not (strata is None or is_column(strata)):
        raise ValueError('sim="weird" changes the number of rows, so strata must be a column of the data')
    table = Table(whole_sample(data))
    columns = table.position(time), table.position(event)
    times, events = _finite_column(table, time, "time"), _finite_column(table, event, "event")
    if (odd := (events != 0) & (events != 1)).any():
        raise ValueError(f"event must be 0 or 1, but it is {events[odd][0]:g} at row {odd.argmax()}")
    if sim == "ordinary":
        return boot(
            table.data, partial(_of_cases, statistic, statistic_kwargs), count, strata=strata, seed=seed
        )

    seed, failed, groups = resolve_seed(seed), events == 1, _strata_rows(table, strata, "strata")
    simulate: Callable[[Any, int], Any]
    if sim == "weird":
        sets = np.hstack([_weird_sets(rows, times, failed) for rows in groups])
        simulate = partial(_weird, Generators(key_of(seed)), np.flatnonzero(~failed), sets)
    else:
        risks = None
        if linear_predictor is not None:
            scores = _finite_column(table, linear_predictor, "linear_predictor")
            risks = np.exp(scores - scores.max())
        others = (
            groups if censoring_strata is None else _strata_rows(table, censoring_strata, "censoring_strata")
        )
        laws = (
            [_failure_law(rows, times, failed, risks) for rows in groups],
            [_censoring_law(rows, times, failed) for rows in others],
        )
        simulate = _Lifetimes(
            Generators(key_of(seed)),
            columns,
            times,
            failed,
            np.ones(table.n) if risks is None else risks,
            *laws,
            sim == "cond",
        )
    t0, t, names = Simulation(statistic, statistic_kwargs, table.data, simulate).run(count, seed)
    title = {"cond": "CONDITIONAL", "model": "MODEL-BASED", "weird": "WEIRD"}[
        sim
    ] + " BOOTSTRAP FOR CENSORED DATA"
    return Boot(t0, t, seed=seed, title=title, source=Source("the replicates are simulated"), names=names)
