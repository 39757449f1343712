"""Means, sums, ratios, variances and standard deviations."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpudds.bsp.mapping import map_merge
from gpudds.resample.sample import Columns, Sample
from gpudds.resample.statistics.base import Estimate, OfColumns, Statistic, Want, joined
from gpudds.resample.statistics.downdating import mark_cancelling
from gpudds.resample.statistics.moment import Plan, estimate_moments, linear_pairs
from gpudds.resample.statistics.pairs import CovariancePlan, wanted_pairs
from gpudds.resample.table import Column, Table
from gpudds.runtime.arguments import checked_number
from gpudds.runtime.tiles import tiles
from gpudds.summaries.moments import sample_median
from gpudds_kernels.resampling import ONE

COLUMNS_AT_ONCE = 128

Which = Column | Sequence[Column] | None


@dataclass(frozen=True)
class _MeanPlan(Plan):
    """Each output is a sum over the sum at `divisor`: that of the weights, or the number of rows."""

    outputs: int
    divisor: int
    total: bool = False

    @property
    def reads_rows(self) -> bool:
        return self.divisor == -1

    @property
    def sums_columns(self) -> bool:
        return self.pairs[0, 1] == ONE

    def finish(self, sums: np.ndarray) -> np.ndarray:
        shift, shifted, weight = (
            self.shift[: self.outputs],
            sums[..., : self.outputs],
            sums[..., self.divisor, None],
        )
        return shift * weight + shifted if self.total else shift + shifted / weight

    def moves(self, totals: np.ndarray, parts: np.ndarray) -> np.ndarray:
        shift, shifted, weight = self.shift[: self.outputs], parts[:, : self.outputs], totals[0, self.divisor]
        single_rows = self.reads_rows and parts.shape[1] == self.outputs
        own = 1.0 if single_rows else parts[:, self.divisor, None]
        if self.total:
            moves = -own * shift - shifted
        else:
            moves = own * (totals[:, : self.outputs] / weight) - shifted
            moves /= weight - own
        if not shift.any():
            return moves
        whole, scale = self.finish(totals), np.abs(shift) * (weight if self.total else 1)
        # A loss that the whole sample suffers too is not mended by computing it again.
        least = np.minimum(self.least_kept * scale, np.abs(whole) / 2)
        if max(moves.max(), -moves.min()) < (np.abs(whole) - least)[:, shift != 0].min():
            return moves
        return mark_cancelling(moves, np.abs(moves + whole) < least)

    def kept(self, sums: np.ndarray) -> np.ndarray:
        if not (shift := self.shift[: self.outputs]).any():
            return super().kept(sums)
        return np.where(shift == 0, 1.0, np.abs(replace(self, total=False).finish(sums) / shift))

    def suited_to(self, sums: np.ndarray) -> Plan:
        return replace(self, shift=np.zeros_like(self.shift))


def shift_if_far(some_rows: np.ndarray) -> np.ndarray:
    """A mean gains from a shift only if the values are far from 0. Constant ones then give it exactly."""
    with np.errstate(all="ignore"):
        median = sample_median(some_rows)
        return np.where(np.abs(median) > 2 * (some_rows.max(axis=0) - some_rows.min(axis=0)), median, 0.0)


def _first_negative(shard: Any, first_row: int) -> float:
    for row, tile in tiles(shard, first_row, scratch_columns=1):
        if (negative := tile[:, -1] < 0).any():
            return row + int(negative.argmax())
    return np.inf


def _weighted_plan(columns: Columns) -> Plan:
    rows, p = columns.all_rows, columns.p - 1
    if (row := map_merge(rows.sharded, _first_negative, min)) < np.inf:
        raise ValueError(f"weights must be at least 0, but {rows.label(p)} is negative at row {row}")
    pairs = np.array([*((j, p) for j in range(p)), (p, ONE)])
    return _MeanPlan(np.r_[shift_if_far(columns.some_rows())[:p], 0.0], pairs, None, p, p)


@dataclass(frozen=True)
class _Columnwise(OfColumns):
    kind: str
    column: Which
    weights: Column | None = None
    ddof: float = 1

    @property
    def title(self) -> str:
        return self.kind

    def _plan(self, columns: Columns) -> Plan:
        p = columns.p
        if self.weights is not None:
            return _weighted_plan(columns)
        if self.kind in ("mean", "sum"):
            return _MeanPlan(
                shift_if_far(columns.some_rows()), linear_pairs(p), None, p, -1, self.kind == "sum"
            )
        return CovariancePlan.of(columns.robust_shift(), wanted_pairs(self.kind, p), self.kind, self.ddof)

    def positions(self, table: Table) -> list[int]:
        weights = [] if self.weights is None else [table.position(self.weights)]
        positions = [j for j in table.positions(self.column) if self.column is not None or j not in weights]
        if not positions:
            raise ValueError("the statistic has no column to work on")
        return positions + weights

    def output_names(self, labels: list[Hashable]) -> list[Hashable]:
        return labels if self.weights is None else labels[:-1]

    def estimate_at(self, sample: Sample, positions: list[int], want: Want) -> Estimate:
        outputs, parts = len(positions) - (self.weights is not None), []
        for first in range(0, outputs, COLUMNS_AT_ONCE):
            columns = sample.columns(
                positions[:outputs][first : first + COLUMNS_AT_ONCE] + positions[outputs:]
            )
            parts.append(estimate_moments(self._plan(columns), columns, want))
        return joined(parts)


@dataclass(frozen=True)
class _Ratio(OfColumns):
    numerator: Column
    denominator: Column

    title = "ratio"

    def positions(self, table: Table) -> list[int]:
        return [table.position(self.numerator), table.position(self.denominator)]

    def output_names(self, labels: list[Hashable]) -> list[Hashable]:
        return [f"{labels[0]} / {labels[1]}"]

    def estimate_at(self, sample: Sample, positions: list[int], want: Want) -> Estimate:
        plan = _MeanPlan(np.zeros(2), linear_pairs(2), None, 1, 1)
        return estimate_moments(plan, sample.columns(positions), want)


def mean(column: Which = None, weights: Column | None = None) -> Statistic:
    """Each column's mean. `weights` is a column of weights, which are resampled with their rows."""
    return _Columnwise("mean", column, weights)


def sum(column: Which = None) -> Statistic:
    return _Columnwise("sum", column)


def var(column: Which = None, ddof: float = 1) -> Statistic:
    """Each column's variance, dividing by n - ddof."""
    return _Columnwise("var", column, ddof=checked_number("ddof", ddof, 0))


def std(column: Which = None, ddof: float = 1) -> Statistic:
    """The square root of `var`."""
    return _Columnwise("std", column, ddof=checked_number("ddof", ddof, 0))


def ratio(numerator: Column, denominator: Column) -> Statistic:
    """The sum of one column over the sum of another."""
    return _Ratio(numerator, denominator)
