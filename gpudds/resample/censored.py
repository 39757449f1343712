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
from gpudds_kernels.resampling import hazard_guide, invert_hazards

SIMS = ("ordinary", "cond", "model", "weird")


class _Law(NamedTuple):
    """A survivor function of some rows, as its cumulative hazard at each time that it falls."""

    rows: np.ndarray
    times: np.ndarray
    """They end with infinity, where the mass that is left over lies."""
    hazard: np.ndarray

    def hazard_before(self, times: np.ndarray) -> np.ndarray:
        return np.append(0.0, self.hazard)[self.times.searchsorted(times)]


class _Laws(NamedTuple):
    """Several laws end to end, each closed by an infinite hazard, as `invert_hazards` takes them."""

    times: np.ndarray
    hazards: np.ndarray
    offsets: np.ndarray
    scales: np.ndarray
    guide: np.ndarray
    of_draws: np.ndarray

    @classmethod
    def of(cls, failure: list[_Law], censoring: list[_Law], n: int) -> "_Laws":
        """For a draw of each row's failure, and then one of each row's censoring."""
        laws, of_draws = failure + censoring, np.empty((2, n), np.int64)
        for number, law in enumerate(laws):
            of_draws[int(number >= len(failure)), law.rows] = number
        sizes = np.array([len(law.times) for law in laws])
        tops = [law.hazard.max(where=law.hazard < np.inf, initial=1.0) for law in laws]
        hazards = np.concatenate([part for law in laws for part in (law.hazard, [np.inf])])
        slots = hazards, np.append(0, sizes.cumsum()), sizes / tops
        return cls(
            np.concatenate([law.times for law in laws]), *slots, hazard_guide(*slots), of_draws.ravel()
        )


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
    laws: _Laws
    risks: np.ndarray | None
    survived: np.ndarray | None
    """In the conditional bootstrap, the hazard of censoring that each row has come through."""
    earliest: np.ndarray | None
    latest: np.ndarray | float
    """The limits of each row's censoring time."""

    def __call__(self, data: Any, replicate: int) -> Any:
        draws = self.generators.of(replicate).standard_exponential(len(self.laws.of_draws))
        failure, censoring = draws[: len(draws) // 2], draws[len(draws) // 2 :]
        if self.risks is not None:
            failure /= self.risks
        if self.survived is not None:
            censoring += self.survived
        invert_hazards(*self.laws, draws)
        if self.earliest is not None:
            np.maximum(censoring, self.earliest, out=censoring)
        np.minimum(censoring, self.latest, out=censoring)
        return _with_columns(data, self.columns, (np.minimum(failure, censoring), failure <= censoring))


def _censoring_limits(
    laws: list[_Law], times: np.ndarray, failed: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A censored row keeps its censoring time, and another's lies beyond its failure."""
    survived = np.empty(len(times))
    for law in laws:
        survived[law.rows] = law.hazard_before(times[law.rows])
    return survived, np.where(failed, -np.inf, times), np.where(failed, times.max(), times)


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


@dataclass(frozen=True)
class _Weird:
    """Andersen, Borgan, Gill and Keiding (1993): a binomial number of failures from each fixed risk set."""

    generators: Generators
    censored: np.ndarray
    """1 for each censored row, and 0 for the others."""
    rows: np.ndarray
    """A row that stands for each time's failures."""
    at_risk: np.ndarray
    shares: np.ndarray

    def __call__(self, data: Any, replicate: int) -> Any:
        counts = self.censored.copy()
        counts[self.rows] = self.generators.of(replicate).binomial(self.at_risk, self.shares)
        return take_rows(data, np.arange(len(counts)).repeat(counts))


def _weird_sets(rows: np.ndarray, times: np.ndarray, failed: np.ndarray) -> np.ndarray:
    """For each time of failure: the first row to fail then, the number that do, and the number at risk."""
    failures = rows[failed[rows]]
    failures = failures[np.argsort(times[failures])]
    starts = np.flatnonzero(np.diff(times[failures], prepend=-np.inf))
    at_risk = len(rows) - np.sort(times[rows]).searchsorted(times[failures[starts]])
    return np.array([np.minimum.reduceat(failures, starts), np.diff(starts, append=len(failures)), at_risk])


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
        rows, deaths, at_risk = np.hstack([_weird_sets(rows, times, failed) for rows in groups])
        simulate = _Weird(
            Generators(key_of(seed)), (~failed).astype(np.int64), rows, at_risk, deaths / at_risk
        )
    else:
        risks = None
        if linear_predictor is not None:
            scores = _finite_column(table, linear_predictor, "linear_predictor")
            risks = np.exp(scores - scores.max())
        others = (
            groups if censoring_strata is None else _strata_rows(table, censoring_strata, "censoring_strata")
        )
        censoring = [_censoring_law(rows, times, failed) for rows in others]
        laws = _Laws.of([_failure_law(rows, times, failed, risks) for rows in groups], censoring, table.n)
        limits = _censoring_limits(censoring, times, failed) if sim == "cond" else (None, None, times.max())
        simulate = _Lifetimes(Generators(key_of(seed)), columns, laws, risks, *limits)
    t0, t, names = Simulation(statistic, statistic_kwargs, table.data, simulate).run(count, seed)
    title = {"cond": "CONDITIONAL", "model": "MODEL-BASED", "weird": "WEIRD"}[
        sim
    ] + " BOOTSTRAP FOR CENSORED DATA"
    return Boot(t0, t, seed=seed, title=title, source=Source("the replicates are simulated"), names=names)
