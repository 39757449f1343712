"""A likelihood to maximise: one pass gives its information and score in any coordinates."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import isfinite
from typing import NamedTuple

import numpy as np

from gpudds.bsp.mapping import map_merge
from gpudds.linalg.scatter import UnitGram, column_norms
from gpudds.models.glm.coordinates import (
    ALIASED_NORM,
    Coordinates,
    inverse_root,
    ordered_qr,
    principal_axes,
)
from gpudds.models.glm.families import Family, Totals
from gpudds.models.glm.shards import part_sums
from gpudds.runtime.sharded import Sharded
from gpudds.summaries.moments import add_sums
from gpudds_kernels.glm_operations import Model


class Point(NamedTuple):
    """What a pass finds at the coefficients `theta`."""

    theta: np.ndarray
    information: np.ndarray
    score: np.ndarray
    pearson: float
    deviance: float
    size: float
    """The squared size of the values whose rounding reaches the residuals."""

    @property
    def valid(self) -> bool:
        return self.deviance < np.inf and isfinite(sum(self.information.diagonal().tolist(), self.pearson))


class Change(NamedTuple):
    """New coordinates, with the matrices that take coefficients to them and back."""

    coordinates: Coordinates
    forward: np.ndarray
    back: np.ndarray


@dataclass(frozen=True)
class Problem:
    parts: Sharded
    family: Family
    totals: Totals
    intercept: bool
    with_offset: bool
    tick: Callable[[], None]
    """Called after each pass."""

    def _sums(
        self, origin: np.ndarray, basis: np.ndarray | None, coef: np.ndarray, model: Model, informed: bool
    ) -> tuple[np.ndarray, list[float]]:
        summarise = partial(part_sums, origin, basis, coef, model, self.with_offset, informed)
        sums = map_merge(self.parts, summarise, add_sums)
        assert sums is not None
        self.tick()
        return sums[:-2].reshape(-1, len(coef) + 1), sums[-3:].tolist()

    def at(self, coordinates: Coordinates, theta: np.ndarray, model: Model | None = None) -> Point:
        """One pass. A starting `model` takes no notice of `theta`."""
        origin, matrix, _, chosen = coordinates
        basis, coef = (matrix, theta) if chosen is None else (None, matrix @ theta)
        gram, totals = self._sums(origin, basis, coef, model or self.family.model, True)
        inner = gram[:-1] if chosen is None else gram.take(chosen, 0)
        information = inner[:, :-1] if chosen is None else inner.take(chosen, 1)
        return Point(theta, information, inner[:, -1], *totals)

    def score_at(self, coordinates: Coordinates, theta: np.ndarray) -> Point:
        """A cheaper pass, whose point has no information."""
        origin, matrix, _, _ = coordinates
        last_row, totals = self._sums(origin, None, matrix @ theta, self.family.model, False)
        return Point(theta, np.empty((0, 0)), last_row[0, :-1] @ matrix, *totals)

    def whitened(
        self, coordinates: Coordinates, point: Point, model: Model | None, *, drop: bool
    ) -> Change | None:
        """Coordinates in which the information at `point` is well conditioned. It takes one pass.

        On its principal axes each direction is a column of its own size, so the Gram matrix there gives the R
        factor with all its digits. `drop` leaves out aliased columns; otherwise they give None.
        """
        axes, back = principal_axes(point.information)
        rotated = self.at(coordinates.times(axes), back @ point.theta, model).information
        if not np.isfinite(rotated).all():
            return None
        inner = UnitGram(rotated).factor()
        factor = np.vstack([inner, np.zeros((len(back) - len(inner), len(back)))]) @ back
        factor[:, point.information.diagonal() == 0] = 0.0
        raw = factor.copy()
        if drop and self.intercept:  # R measures a column from zero.
            raw += factor[:, :1] * (coordinates.origin @ coordinates.matrix[:-1])
        kept, rows = ordered_qr(factor, ALIASED_NORM * column_norms(raw))
        if len(kept) < len(back) and not drop:
            return None
        forward = rows @ factor
        inverse = np.linalg.inv(np.triu(forward[:, kept]))
        fewer, picks = coordinates.only(kept), np.eye(len(back))[:, kept]
        if drop and inverse_root(point.information[np.ix_(kept, kept)]) is not None:
            return Change(fewer, inverse @ forward, picks)
        return Change(fewer.times(inverse), forward, picks @ inverse)
