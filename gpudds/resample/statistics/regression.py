"""Least-squares coefficients, by the normal equations of a design that was whitened once."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import sqrt
from typing import Any, NamedTuple

import numpy as np

from gpudds.containers.darray import DArray
from gpudds.containers.formulas import Design, Source
from gpudds.containers.frames import check_columns_exist
from gpudds.containers.labelled import pandas_frame
from gpudds.containers.labels import gather
from gpudds.containers.observations import Observations
from gpudds.containers.weights import side_by_side
from gpudds.linalg.scatter import column_norms, gram_factor
from gpudds.resample.sample import Columns, Sample
from gpudds.resample.statistics.base import Estimate, OfColumns, Statistic, Want
from gpudds.resample.statistics.downdating import CANCELS, DOMINANT_SHARE
from gpudds.resample.statistics.moment import (
    Plan,
    all_pairs,
    as_matrices,
    bilinear_slopes,
    checked_dense,
    estimate_moments,
    linear_parts,
    rotated,
)
from gpudds.resample.table import Column, Table
from gpudds.resample.unit_values import Compute
from gpudds.runtime.caching import cached_property
from gpudds.runtime.sharded import Distributed
from gpudds_kernels.arrays import Array, namespace

ALIASED_NORM = 1e-7
"""R's rule: a column is aliased if the earlier ones leave less than this share of its norm."""

ALIASED_PIVOT = 1e-11
"""The share of a whitened column's sum of squares that cannot be told from rounding."""

_PLAIN_FORMULA = re.compile(r"\s*[A-Za-z_]\w*\s*~\s*[A-Za-z_]\w*\s*(\+\s*[A-Za-z_]\w*\s*)*")


class _Swept(NamedTuple):
    """Replicates lie along the last axis. The intercept, if any, comes first, and the response last."""

    matrices: np.ndarray
    shares: np.ndarray
    """What each column keeps of its sum of squares after the earlier ones."""

    @property
    def aliased(self) -> np.ndarray:
        return ~(self.shares > ALIASED_PIVOT)

    @property
    def kept(self) -> np.ndarray:
        least = np.where(self.aliased, 1.0, self.shares).min(axis=0)
        return (least * ALIASED_PIVOT ** self.aliased.sum(axis=0))[:, None]


@dataclass(frozen=True)
class _RegressionPlan(Plan):
    """The columns are the predictors, then the response, which the triangular `basis` leaves alone."""

    intercept: bool

    least_kept = 1e-6

    @property
    def _order(self) -> list[int]:
        return [-1] * self.intercept + list(range(len(self.shift)))

    @cached_property
    def _to_coefficients(self) -> np.ndarray:
        basis = (np.eye(len(self.shift)) if self.basis is None else self.basis)[:-1, :-1]
        if not self.intercept:
            return basis
        transform = np.eye(len(self.shift))
        transform[0, 1:], transform[1:, 1:] = -self.shift[:-1] @ basis, basis
        return transform

    def _sweep(self, sums: np.ndarray) -> _Swept:
        """Goodnight's (1979) sweep, on every replicate at once. It passes over aliased columns, as R does."""
        matrices = as_matrices(sums, self.pairs, len(self.shift))[np.ix_(self._order, self._order)]
        squares = matrices.diagonal().T[:-1].copy()
        shares = np.empty_like(squares)
        for j in range(len(squares)):
            column = matrices[j].copy()
            shares[j] = column[j] / squares[j]
            usable = shares[j] > ALIASED_PIVOT
            inverse = np.where(usable, 1 / column[j], 0.0)
            matrices -= column[:, None] * (column * inverse)
            matrices[j] = matrices[:, j] = np.where(usable, column * inverse, column)
            matrices[j, j] = -inverse
        return _Swept(matrices, shares)

    def finish(self, sums: np.ndarray) -> np.ndarray:
        return self._coefficients(self._sweep(sums))

    def kept(self, sums: np.ndarray) -> np.ndarray:
        return self._sweep(sums).kept

    def finish_and_kept(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        swept = self._sweep(sums)
        return self._coefficients(swept), swept.kept

    def _coefficients(self, swept: _Swept) -> np.ndarray:
        aliased, transform = swept.aliased, self._to_coefficients
        coefficients = transform @ np.where(aliased, 0.0, swept.matrices[:-1, -1])
        for j in np.flatnonzero(aliased.any(axis=1))[::-1]:
            # Move along the direction that the fit cannot see, until this coefficient is 0.
            unseen = transform[:, j, None] - transform[:, :j] @ np.where(
                aliased[:j], 0.0, swept.matrices[:j, j]
            )
            coefficients -= np.where(aliased[j], unseen * (coefficients[j] / unseen[j]), 0.0)
        coefficients[0] += self.shift[-1]
        return np.where(aliased, np.nan, coefficients).T

    def suited_to(self, sums: np.ndarray) -> Plan | None:
        """Whitening by an outlier makes the replicates that miss it look singular, so try those without."""
        return None if self.basis is None else replace(self, basis=None)

    def jacobian(self, sums: np.ndarray) -> np.ndarray:
        swept = self._sweep(sums)
        matrices = np.where(swept.aliased.any(axis=0), np.nan, swept.matrices).transpose(2, 0, 1)
        leverage = np.zeros((len(sums), len(self.shift) + 1, matrices.shape[1] - 1))
        residual = np.zeros((len(sums), len(self.shift) + 1, 1))
        leverage[:, self._order[:-1]] = -matrices[:, :-1, :-1] @ self._to_coefficients.T
        residual[:, self._order[:-1]], residual[:, self._order[-1]] = -matrices[:, :-1, -1:], 1.0
        return bilinear_slopes(self.pairs, leverage, residual)

    def row_moves(self, totals: np.ndarray) -> Compute:
        swept, p = self._sweep(totals).matrices[:, :, 0], len(self.shift)
        maps, to_moves = np.zeros((p + 1, len(swept))), np.zeros((len(swept), len(swept) - 1))
        maps[self._order[:-1]], maps[p - 1, -1] = -swept[:-1], 1.0
        to_moves[:-1] = self._to_coefficients.T
        return partial(self._row_moves, maps, to_moves, float(totals[0, -2]))

    def _row_moves(
        self, maps: np.ndarray, to_moves: np.ndarray, response_squares: float, tile: Array
    ) -> Array:
        """A row moves the fit by -G^-1 z e / (1 - h), where e is its residual and h its leverage."""
        xp, p = namespace(tile), len(self.shift)
        z = rotated(tile, self.shift, np.eye(p) if self.basis is None else self.basis)
        parts = linear_parts(maps, z)  # G^-1 z, and then the residual.
        leverage = xp.einsum("ij,ij->i", parts[:, -p:-1], z[:, :-1]) + self.intercept * parts[:, 0]
        moves = parts @ xp.asarray(to_moves)
        moves *= (parts[:, -1] / (leverage - 1))[:, None]
        cancels = (leverage > DOMINANT_SHARE) | (z[:, -1] ** 2 > DOMINANT_SHARE * response_squares)
        moves[xp.flatnonzero(cancels), 0] = CANCELS
        return moves

    def own_variances(self, sums: np.ndarray) -> np.ndarray:
        """The squares of the usual standard errors."""
        swept, transform = self._sweep(sums), self._to_coefficients
        noise = swept.matrices[-1, -1].clip(0) / (sums[:, -1] - len(transform))
        variances = -(transform @ swept.matrices[:-1, :-1].transpose(2, 0, 1) * transform).sum(axis=2)
        return np.where(swept.aliased.any(axis=0), np.nan, noise)[:, None] * variances


def _triangle(rows: np.ndarray) -> np.ndarray:
    return np.asarray(np.linalg.qr(np.vstack([rows, np.zeros((rows.shape[1],) * 2)]), mode="r"))


def _whitened_plan(columns: Columns, intercept: bool) -> Plan:
    rows = columns.rows
    pairs, moments = all_pairs(rows.p, with_means=intercept), columns.moments()
    shift = columns.robust_shift() if intercept else np.zeros(rows.p)
    centred = gram_factor(rows, moments, refine=None)[0][:, :-1]
    shifted = np.vstack(
        [centred, sqrt(rows.n) * ((moments.centre.origin - shift) + moments.centre.offset)[:-1]]
    )
    design = centred if intercept and len(centred) else shifted
    aliased = np.abs(_triangle(design).diagonal()) <= ALIASED_NORM * column_norms(design)
    if aliased.any():
        raise ValueError(
            f"{rows.label(int(aliased.argmax()))} is constant or a combination of earlier predictors"
        )
    basis = np.eye(rows.p)
    basis[:-1, :-1] = np.triu(np.linalg.inv(_triangle(shifted)))
    return _RegressionPlan(shift, pairs, basis, intercept)


@dataclass(frozen=True)
class _Regression(OfColumns):
    response: Column
    predictors: Column | Sequence[Column] | None
    intercept: bool = True

    title = "lm"

    def positions(self, table: Table) -> list[int]:
        response = table.position(self.response)
        predictors = [
            j for j in table.positions(self.predictors) if self.predictors is not None or j != response
        ]
        if not predictors:
            raise ValueError("a regression needs at least one predictor")
        return checked_dense([*predictors, response])

    def output_names(self, labels: list[Hashable]) -> list[Hashable]:
        return ["Intercept", *labels[:-1]] if self.intercept else labels[:-1]

    def estimate_at(self, sample: Sample, positions: list[int], want: Want) -> Estimate:
        columns = sample.columns(positions)
        return estimate_moments(_whitened_plan(columns, self.intercept), columns, want)


def _design_table(design: Design, source: Source, data: Any) -> Table:
    """The predictors, then the response, in the shards of `data`, which `source` may have joined."""
    x, y, offsets = (
        design.predictors(source, False, Observations.persisted),
        design.response(source, False),
        design.offsets(source, False),
    )
    if y.p != 1 or design.response_levels is not None:
        raise ValueError(f"the response of {design.formula!r} must be one numeric column")
    if x is None:
        raise ValueError("a regression needs at least one predictor")
    if offsets is not None:
        raise ValueError("lm takes no offset; subtract it from the response, as in 'I(y - z) ~ x'")
    rows, names = side_by_side(x, y.persisted()), (*(x.names or ()), f"~{(y.names or ())[0]}")
    if isinstance(data, Distributed):
        table = DArray(rows.sharded, (rows.n, rows.p), np.dtype(np.float64), names=names)
        return Table(table if source.data is data or data.axis else table.repartition(data.sharded.sizes))
    return Table(pandas_frame(gather(rows.sharded), None, names))


@dataclass(frozen=True)
class _Formula(Statistic):
    formula: str
    context: Mapping[str, Any] | None = field(default=None, compare=False)

    title = "lm"

    def positions(self, table: Table) -> list[int]:
        design = Design.learn(self.formula, Source.of(table.data).coarse(), True, context=self.context)
        return table.positions(list(design.columns))

    def estimate(self, sample: Sample, want: Want) -> Estimate:
        table = sample.table
        source = Source.of(table.data, sample.count)
        if _PLAIN_FORMULA.fullmatch(self.formula):
            response, *predictors = names = re.findall(r"\w+", self.formula)
            check_columns_exist(names, source.names)
            if len(set(names)) == len(names) and source.are_numbers(names):
                return _Regression(response, predictors).estimate(sample, want)
        source = source.coarse()
        design = Design.learn(self.formula, source, False, context=self.context)
        regression = _Regression(-1, None, design.intercept)
        return regression.estimate(replace(sample, table=_design_table(design, source, table.data)), want)


def lm(
    response: Column,
    predictors: Column | Sequence[Column] | None = None,
    *,
    context: Mapping[str, Any] | None = None,
) -> Statistic:
    """The coefficients of a linear model, intercept first: `lm("y", ["a", "b"])` or `lm("y ~ a + b")`.

    Without `predictors`, all the other columns are. There may be up to 99. A replicate in which one is
    aliased has NaN for that coefficient. A formula is read as by `gd.glm`, with its `context`; its levels and
    transforms are those of the whole sample.
    """
    if isinstance(response, str) and "~" in response and predictors is None:
        return _Formula(response, context)
    if context is not None:
        raise TypeError("context goes with a formula, such as 'y ~ a + b'")
    return _Regression(response, predictors)
