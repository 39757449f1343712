"""From checked inputs to a fitted model."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import nan
from typing import Any

import numpy as np

from gpudds.containers.missing import drop_incomplete
from gpudds.containers.observations import Observations
from gpudds.models.glm.coordinates import Coordinates, uncentred
from gpudds.models.glm.families import Family
from gpudds.models.glm.prediction import Predictor
from gpudds.models.glm.problem import Problem
from gpudds.models.glm.result import Glm, GlmWarning
from gpudds.models.glm.rows import FittedRows
from gpudds.models.glm.scoring import BOUNDARY, CONVERGED, SEPARATED, NoStart, Solution, maximise
from gpudds.models.glm.shards import Part, Tables, parts_of, sample_of, totals_of
from gpudds.runtime.selection import inline_backend
from gpudds.runtime.sharded import Sharded
from gpudds.summaries.moments import sample_median
from gpudds_kernels.arrays import CPU
from gpudds_kernels.glm_operations import IDENTITY

ORIGIN_ROWS = 63

SAMPLE_STEP = 31
"""A prime, so that the sample does not keep step with a short cycle in the rows."""
MOST_SAMPLED_VALUES = 1 << 21
LEAST_SAMPLED_ROWS = 500
SAMPLED_ROWS_PER_COLUMN = 30
SAMPLE_ITERATIONS = 9

WORSE_THAN_NULL = 1.2
"""With a deviance above this many times the null model's, a start is no help."""


def _sample(problem: Problem, x: Observations, wanted: bool) -> tuple[np.ndarray, Part | None]:
    """A few rows of the design, and a sample that is large enough for a warm start, if there is one."""
    every = partial(sample_of, problem.parts, in_tiles=x.n_dropped > 0)
    step = max(SAMPLE_STEP, x.n * (x.p + 3) // MOST_SAMPLED_VALUES | 1)
    if wanted and x.n // step >= max(LEAST_SAMPLED_ROWS, SAMPLED_ROWS_PER_COLUMN * x.p):
        sample = part = every(step)
    else:
        sample, part = every(max(x.n // ORIGIN_ROWS, 1)), None
    weights = sample.response.weights
    rows = sample.x if weights is None or not weights.any() else sample.x[weights > 0]
    return rows[:: max(len(rows) // ORIGIN_ROWS, 1)].astype(np.float64), part


def _first_coordinates(rows: np.ndarray, intercept: bool) -> Coordinates:
    """Columns about their medians, and rescaled if their squares might leave float64's range."""
    coordinates = Coordinates.plain(sample_median(rows) if intercept else np.zeros(rows.shape[1]), intercept)
    sizes = abs(rows).max(axis=0)
    if (odd := (sizes > 1e60) | ((sizes < 1e-60) & (sizes > 0))).any():
        return coordinates.times(np.diag(np.r_[[1.0] * intercept, 1 / np.where(odd, sizes, 1.0)]))
    return coordinates


def _warm_start(problem: Problem, coordinates: Coordinates, sample: Part) -> np.ndarray | None:
    """The sample's own estimates. They spare the full data its first few passes."""
    count = len(sample.x)
    parts = Sharded(inline_backend(CPU), [sample], (count,), (0,))
    totals = problem.totals._replace(rows=count)
    with suppress(NoStart):
        found = maximise(
            replace(problem, parts=parts, totals=totals),
            coordinates,
            None,
            SAMPLE_ITERATIONS,
            0.1 / count**0.5,
        )
        if found.outcome == CONVERGED:
            return coordinates.scaled(found.coef)
    return None


def _null_deviance(problem: Problem, max_iter: int, tol: float) -> float:
    """That of the intercept and the offset alone."""
    empty, family, mean = (
        Coordinates.plain(np.zeros(0), problem.intercept),
        problem.family,
        problem.totals.mean,
    )
    if not problem.intercept:
        return problem.at(empty, np.zeros(0)).deviance
    if family.on_edge(mean):
        return 0.0
    if not problem.with_offset:
        return problem.at(empty, np.array([mean]), family.model._replace(link=IDENTITY)).deviance
    with suppress(NoStart):
        return maximise(problem, empty, None, max(max_iter, 100), tol).point.deviance
    return nan


def _solve(
    problem: Problem, x: Observations | None, start: np.ndarray | None, max_iter: int, tol: float, null: float
) -> Solution:
    rows, sample = (
        _sample(problem, x, start is None and not problem.family.linear) if x else (np.zeros((1, 0)), None)
    )
    if not np.isfinite(rows).all():
        raise NoStart
    coordinates = _first_coordinates(rows, problem.intercept)
    ceiling = WORSE_THAN_NULL * null if problem.intercept else np.inf
    if start is not None:
        slopes = start[problem.intercept :]
        centred = np.r_[slopes, (start[0] + coordinates.origin @ slopes) * problem.intercept]
        start, ceiling = coordinates.scaled(centred), np.inf
    elif sample is not None and (warm := _warm_start(problem, coordinates, sample)) is not None:
        with suppress(NoStart):
            return maximise(problem, coordinates, warm, max_iter, tol, ceiling)
    return maximise(problem, coordinates, start, max_iter, tol, ceiling)


def _listed(names: Sequence[Hashable], positions: np.ndarray) -> str:
    return ", ".join(repr(names[j]) for j in positions[:8]) + f" and {len(positions) - 8} more" * (
        len(positions) > 8
    )


def _problems(
    solution: Solution, problem: Problem, names: Sequence[Hashable], aliased: np.ndarray
) -> list[str]:
    found, coordinates, family = [], solution.coordinates, problem.family
    if aliased.any():
        found.append(
            f"aliased columns, each a combination of earlier ones, have NaN coefficients: "
            f"{_listed(names, np.flatnonzero(aliased))}"
        )
    if solution.outcome == SEPARATED:
        direction = uncentred(coordinates.origin, coordinates.matrix @ solution.step, problem.intercept)
        coef = uncentred(coordinates.origin, solution.coef, problem.intercept)
        # A coefficient that has run very far dwarfs its next step.
        shares = abs(direction) / np.maximum(abs(coef), 1e-100)
        found.append(
            "the data is separated: some responses are predicted perfectly, so no finite estimates exist for "
            f"{_listed(names, np.flatnonzero(shares >= min(1e-4, shares.max())))}"
        )
    elif solution.outcome == BOUNDARY:
        found.append(
            f"the fit stopped at the edge of the {family.name} family's range, where standard errors do not "
            f"hold; a link other than {family.link!r} may suit the data"
        )
    elif solution.outcome != CONVERGED:
        found.append(f"the fit did not converge in {solution.iterations} iterations")
    return found


def fit(
    given: Tables,
    family: Family,
    predictor: Predictor,
    original: Any,
    start: np.ndarray | None,
    max_iter: int,
    tol: float,
    tick: Callable[[], None],
) -> Glm:
    """`predictor` describes the columns, and gets its coefficients here. `original` is the user's data."""
    tables, intercept, names = given, predictor.intercept, predictor.names
    every_row = parts = parts_of(given, family, omit=predictor.omit)
    if predictor.omit:
        complete = iter(drop_incomplete(*filter(None, given)))
        tables = Tables(*(table and next(complete) for table in given))  # type: ignore[arg-type]
        if not tables.y.n:
            raise ValueError("every row has a missing value")
        parts = parts_of(tables, family, omit=False)
    problem = Problem(parts, family, totals_of(parts), intercept, given.offset is not None, tick)
    null_deviance = _null_deviance(problem, max_iter, tol)
    try:
        solution = _solve(problem, tables.x, start, max_iter, tol, null_deviance)
    except NoStart:
        if tables.x:
            tables.x.check_finite(may_omit=not predictor.omit)
        if family.linear:
            raise ValueError("the data is too large: its squares overflow float64; rescale it") from None
        cause = "no starting values were found that keep" if start is None else "start does not keep"
        raise ValueError(
            f"{cause} every mean within the range of the {family.name} family with the {family.link!r} link; "
            "pass coefficients that do as start, or rescale very large data"
        ) from None

    coordinates, point, totals = solution.coordinates, solution.point, problem.totals
    aliased = np.ones(len(names), bool)
    aliased[coordinates.kept] = False
    rank, rows = len(coordinates.kept), int(totals.rows)
    dispersion = 1.0 if family.unit_dispersion else point.pearson / (rows - rank) if rows > rank else nan
    predictor = replace(
        predictor,
        origin=coordinates.origin,
        coef=solution.coef,
        root=coordinates.matrix @ solution.root * dispersion**0.5,
    )
    root = uncentred(predictor.origin, predictor.root, intercept)
    root[aliased] = nan
    problems = _problems(solution, problem, names, aliased)
    for text in problems:
        warnings.warn(text, GlmWarning, stacklevel=3)
    deviance = max(point.deviance, 0.0)
    return Glm(
        coef=np.where(aliased, nan, uncentred(predictor.origin, predictor.coef, intercept)),
        se=np.hypot.reduce(root, axis=1, initial=0.0) + np.where(aliased, nan, 0.0),
        vcov=root @ root.T,
        aliased=aliased,
        deviance=deviance,
        null_deviance=null_deviance,
        loglik=family.log_likelihood(totals, deviance),
        dispersion=dispersion,
        df_residual=rows - rank,
        df_null=rows - intercept,
        converged=solution.outcome == CONVERGED,
        iterations=solution.iterations,
        problems=tuple(problems),
        n_dropped=tables.y.n_dropped,
        _predictor=predictor,
        _rows=FittedRows.of(every_row, predictor.origin, predictor.coef, original),
    )
