"""Fisher scoring, with step-halving, until the Newton decrement is lost in the residuals."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gpudds.models.glm.coordinates import Coordinates, inverse_root
from gpudds.models.glm.problem import Point, Problem
from gpudds.models.glm.shards import largest_moves
from gpudds_kernels.glm_operations import LEVEL

CONVERGED, SEPARATED, BOUNDARY, UNFINISHED = "converged", "separated", "boundary", "unfinished"

ROUNDING = 1e-29
"""A decrement below this share of the terms' squared size is their rounding."""

MOST_HALVINGS = 40
SECANTS = 8

FADED = 1e-8
"""A direction that keeps only this share of its first information is one in which the fit may run away."""

DAMPING = 1e-13
"""Near separation a direction may lose all its information. This share of the first lets the fit go on."""

HARMLESS_MOVE = 1e-6

ROUNDED_MOVE = 1e-14
"""A row's move below this share of the largest one may be only its rounding."""

LEAST_COASTING_COLUMNS = 128
"""From this width on, a pass for the information takes at least three times as long as one for the score."""

COLUMNS_PER_COASTING_STEP = 10
"""Coasting that fails to arrive then costs no more than a few whole passes."""

MOST_COASTING_INFLATION = 1e3
"""Variances that have grown more than this hint at separation, which scoring must approach by itself."""

Secants = list[tuple[np.ndarray, np.ndarray]]
"""Recent steps, each with the fall in the score that it made. They are scaled to a product of 1."""


class Solution(NamedTuple):
    coordinates: Coordinates
    point: Point
    root: np.ndarray
    """L, with `L @ L.T` the inverse of the information."""
    step: np.ndarray
    """The next step, which was not taken."""
    iterations: int
    outcome: str

    @property
    def coef(self) -> np.ndarray:
        """Those of `[x - origin, 1]`. The last step is too short to need a pass of its own."""
        return self.coordinates.matrix @ (self.point.theta + self.step * (self.outcome == CONVERGED))


class NoStart(ValueError):
    """The first pass is not finite, or no coefficients that were tried put every mean in its range."""


def _first_point(
    problem: Problem, coordinates: Coordinates, start: np.ndarray | None, ceiling: float, tol: float
) -> tuple[Coordinates, Point, np.ndarray]:
    """Drop the aliased columns, whiten the others if they need it, and find valid coefficients.

    The last result is the information from before any direction has faded.
    """
    model = problem.family.starting(problem.totals) if start is None else None
    theta = np.zeros(len(coordinates.kept)) if start is None else start
    point = problem.at(coordinates, theta, model)
    if not point.valid:
        raise NoStart
    if (root := inverse_root(point.information)) is None:
        if (change := problem.whitened(coordinates, point, model, drop=True)) is None:
            raise NoStart
        coordinates = change.coordinates
        point = problem.at(coordinates, change.forward @ theta, model)
        root = inverse_root(point.information, np.inf)
    if model is None and point.deviance > ceiling:
        raise NoStart
    if root is not None and _may_coast(problem, coordinates):
        theta = point.theta if model is None else root @ (point.score @ root)
        near = _coast(problem, coordinates, theta, root, tol)
        if near is not None and near.deviance <= ceiling:
            return coordinates, near, point.information
    if model is not None and root is not None:
        point = problem.at(coordinates, root @ (point.score @ root))
        if not point.valid or point.deviance > ceiling + 1e-14 * point.size:
            level = problem.at(coordinates, point.theta, model._replace(mode=LEVEL))
            if level.valid:
                other = problem.at(coordinates, np.linalg.lstsq(level.information, level.score)[0])
                point = (
                    other if not point.valid or (other.valid and other.deviance < point.deviance) else point
                )
    if root is None or not point.valid:
        raise NoStart
    return coordinates, point, point.information


def _added(secants: Secants, taken: np.ndarray, fall: np.ndarray) -> Secants:
    size = taken.dot(fall) ** 0.5
    return [*secants[1 - SECANTS :], (taken / size, fall / size)]


def _with_secants(root: np.ndarray, score: np.ndarray, secants: Secants) -> np.ndarray:
    """The scoring step, corrected by L-BFGS's two loops (Nocedal 1980).

    With a link that is not canonical, the information is not the curvature, and plain scoring gains only a
    fixed number of digits a pass, or even circles.
    """
    shares = []
    for step, fall in reversed(secants):
        shares.append(step.dot(score))
        score = score - shares[-1] * fall
    direction = root.dot(score.dot(root))
    for step, fall in secants:
        direction += step * (shares.pop() - fall.dot(direction))
    return direction


def _descend(at: Callable[[np.ndarray], Point], point: Point, step: np.ndarray) -> tuple[Point | None, bool]:
    """A point along `step` that is no worse, and whether a longer step left the mean's range."""
    left_range = False
    for _ in range(MOST_HALVINGS):
        trial = at(point.theta + step)
        if (
            trial.valid
            and trial.deviance <= point.deviance + 1e-12 * abs(point.deviance) + 1e-14 * point.size
        ):
            return trial, left_range
        left_range |= not trial.valid
        step = step / 2
    return None, left_range


def _enough(point: Point, tol: float) -> float:
    """The decrement at which a step is too short to matter."""
    return tol**2 * max(min(point.pearson, point.deviance), 0.0) + ROUNDING * point.size


def _may_coast(problem: Problem, coordinates: Coordinates) -> bool:
    """Whitened columns need their own product to keep the score's digits, so no pass over them is cheap."""
    wide = coordinates.chosen is not None and len(coordinates.chosen) >= LEAST_COASTING_COLUMNS
    return wide and problem.family.concave and not problem.family.linear


def _coast(
    problem: Problem, coordinates: Coordinates, theta: np.ndarray, root: np.ndarray, tol: float
) -> Point | None:
    """Go towards the maximum by L-BFGS, with `root` for the curvature, and make a whole pass only there."""
    at, secants, scaled = partial(problem.score_at, coordinates), Secants(), root
    if not (point := at(theta)).valid:
        return None
    for _ in range(len(theta) // COLUMNS_PER_COASTING_STEP):
        step = _with_secants(scaled, point.score, secants)
        if step @ point.score <= _enough(point, tol):
            theta = point.theta + step
            break
        if (following := _descend(at, point, step)[0]) is None:
            break
        taken, fall = following.theta - point.theta, point.score - following.score
        point, theta = following, following.theta
        if not taken @ fall > 0:
            break
        secants = _added(secants, taken, fall)
        scaled = root / np.linalg.norm(secants[-1][1] @ root)
    point = problem.at(coordinates, theta)
    if not point.valid or (new := inverse_root(point.information)) is None:
        return None
    return point if (np.vecdot(new, new) < MOST_COASTING_INFLATION * np.vecdot(root, root)).all() else None


def _separates(problem: Problem, coordinates: Coordinates, direction: np.ndarray, slack: float = 0.0) -> bool:
    """Whether the likelihood rises for ever along `direction` (Albert and Anderson 1984)."""
    most, harm = largest_moves(
        problem.parts, coordinates.origin, coordinates.matrix @ direction, problem.family
    )
    return bool(harm < HARMLESS_MOVE * min(most, 1.0) + slack * most)


def _rewhitened(
    problem: Problem, coordinates: Coordinates, point: Point, first: np.ndarray
) -> tuple[Coordinates, Point, np.ndarray]:
    """For weights that have changed so much that the design is ill conditioned again."""
    if change := problem.whitened(coordinates, point, None, drop=False):
        again = problem.at(change.coordinates, change.forward @ point.theta)
        if again.valid:
            return change.coordinates, again, change.back.T @ first @ change.back
    return coordinates, point, first


def _secants_after(secants: Secants, point: Point, following: Point) -> Secants:
    """Earlier steps tell of the curvature only while the information stays the same."""
    taken, fall = following.theta - point.theta, point.score - following.score
    before, after = (taken.dot(each.information).dot(taken) for each in (point, following))
    steady = abs(after - before) < 0.1 * before and taken @ fall > 0.01 * before
    return _added(secants, taken, fall) if steady else []


def maximise(
    problem: Problem,
    coordinates: Coordinates,
    start: np.ndarray | None,
    max_iter: int,
    tol: float,
    ceiling: float = np.inf,
) -> Solution:
    """Iterate until a step would move the fitted values by less than `tol` of the residuals.

    A `start` whose deviance is above `ceiling` is refused.
    """
    found = _iterate(problem, coordinates, start, max_iter, tol, ceiling)
    # With no edge to stop at, the fit has run so far that rounding may have hidden the separation.
    lost = found.outcome == BOUNDARY and problem.family.may_separate and not problem.family.has_edge
    if lost and _separates(problem, found.coordinates, found.point.theta, ROUNDED_MOVE):
        return found._replace(step=found.point.theta, outcome=SEPARATED)
    return found


def _iterate(
    problem: Problem,
    coordinates: Coordinates,
    start: np.ndarray | None,
    max_iter: int,
    tol: float,
    ceiling: float,
) -> Solution:
    family, secants, cut_short = problem.family, Secants(), False
    coordinates, point, first = _first_point(problem, coordinates, start, ceiling, tol)
    first_scale = min(point.pearson, point.deviance) / problem.totals.rows
    for iteration in range(1, max_iter + 1):
        if (root := inverse_root(point.information)) is None:
            coordinates, point, first = _rewhitened(problem, coordinates, point, first)
            root, secants = inverse_root(point.information, 1e13), []
        if damped := root is None and family.may_separate and not family.has_edge:
            root, cut_short = inverse_root(point.information + DAMPING * first, np.inf), True
        if root is None:
            return Solution(coordinates, point, np.nan * first, 0 * point.theta, iteration, BOUNDARY)
        step = root @ (point.score @ root)
        outcome = BOUNDARY if cut_short else UNFINISHED
        found = Solution(coordinates, point, np.nan * root if damped else root, step, iteration, outcome)
        # The step's squared length, under the present weights and under the first ones.
        decrement, reach = step @ point.score, step @ first @ step
        if running_away := decrement < FADED * reach and reach > 1e-6 * first_scale:
            for direction in (step, point.theta) if family.may_separate else ():
                if _separates(problem, coordinates, direction):
                    return found._replace(step=direction, outcome=SEPARATED)
        if family.has_edge and (point.information.diagonal() * FADED > first.diagonal()).any():
            return found._replace(outcome=BOUNDARY)
        enough = _enough(point, tol) + ROUNDING * (point.theta**2 @ point.information.diagonal())
        if decrement <= enough and reach <= max(enough, 1e-2 * first_scale) and not running_away:
            return found if cut_short else found._replace(outcome=CONVERGED)
        if iteration == max_iter:
            break
        step = _with_secants(root, point.score, secants) if secants else step
        following, cut_short = _descend(partial(problem.at, coordinates), point, step)
        if following is None and not secants:
            break
        secants = [] if following is None or family.canonical else _secants_after(secants, point, following)
        point = following or point
    return found
