"""Covariances and correlations."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gpudds.resample.sample import Sample
from gpudds.resample.statistics.base import Estimate, OfColumns, Statistic, Want, joined
from gpudds.resample.statistics.downdating import DOMINANT_SHARE, mark_cancelling
from gpudds.resample.statistics.moment import Plan, estimate_moments, linear_pairs
from gpudds.resample.table import Column, Table
from gpudds.resample.unit_values import Compute
from gpudds_kernels.arrays import Array, namespace, to_host
from gpudds_kernels.resampling import pair_products

PAIRS_AT_ONCE = 256


def wanted_pairs(kind: str, columns: int) -> np.ndarray:
    """The two columns behind each output of "var", "std", "cov" or "corr"."""
    if kind in ("var", "std"):
        return np.column_stack([np.arange(columns)] * 2)
    return np.column_stack(np.triu_indices(columns, int(kind == "corr")))


@dataclass(frozen=True)
class CentredPlan(Plan):
    """A plan whose first sums are those of the columns, and whose sums at `squares` are of their squares."""

    squares: np.ndarray

    def column_kept(self, sums: np.ndarray) -> np.ndarray:
        offsets, squares = sums[:, : len(self.shift)] / sums[:, -1:], sums[:, self.squares]
        return np.where(squares > 0, 1 - offsets * offsets * sums[:, -1:] / squares, 1.0)

    def suited_to(self, sums: np.ndarray) -> Plan:
        offset = sums[: len(self.shift)] / sums[-1]
        return replace(self, shift=self.shift + (offset if self.basis is None else self.basis @ offset))


@dataclass(frozen=True)
class CovariancePlan(CentredPlan):
    wanted: np.ndarray
    """Each output's place among the sums."""
    kind: str
    ddof: float

    @classmethod
    def of(cls, shift: np.ndarray, wanted: np.ndarray, kind: str, ddof: float = 1) -> "CovariancePlan":
        p, apart = len(shift), wanted[:, 0] != wanted[:, 1]
        pairs = np.vstack([linear_pairs(p), np.column_stack([np.arange(p)] * 2), wanted[apart]])
        places = np.where(apart, 2 * p + apart.cumsum() - 1, p + wanted[:, 0])
        return cls(shift, pairs, None, p + np.arange(p), places, kind, ddof)

    def _scatter(self, sums: np.ndarray) -> np.ndarray:
        """The products' sums about the means, the squares first."""
        p = len(self.shift)
        left, right = self.pairs[p:].T
        scatter = sums[..., p:-1] - sums[..., left] * (sums[..., right] / sums[..., -1:])
        return np.where((left == right) & (scatter.real < 0), 0, scatter)

    def _of_scatter(self, scatter: np.ndarray, rows: np.ndarray) -> np.ndarray:
        p = len(self.shift)
        if self.kind == "corr":
            norms, (left, right) = np.sqrt(scatter[..., :p]), self.pairs[self.wanted].T
            values = scatter[..., p:] / norms[..., left] / norms[..., right]
            if np.iscomplexobj(values):
                return values
            return np.where(np.isfinite(values), values.clip(-1, 1), np.nan)
        if self.kind == "cov":
            scatter = scatter.take(self.wanted - p, axis=-1)
        values = scatter / np.where(rows.real > self.ddof, rows - self.ddof, np.nan)
        return np.sqrt(values) if self.kind == "std" else values

    def finish(self, sums: np.ndarray) -> np.ndarray:
        return self._of_scatter(self._scatter(sums), sums[..., -1:])

    def row_moves(self, totals: np.ndarray) -> Compute:
        rows, scatter = totals[:, -1:], self._scatter(totals)
        return partial(self._row_moves, totals[0, : len(self.shift)] / rows[0], scatter, rows)

    def _row_moves(self, offset: np.ndarray, scatter: np.ndarray, rows: np.ndarray, tile: Array) -> Array:
        """A row takes with it n / (n - 1) times the products of its distances from the means."""
        xp, p, n = namespace(tile), len(self.shift), rows[0, 0]
        left = to_host(pair_products(tile - xp.asarray(self.shift), offset, self.pairs[p:]))
        left *= -n / (n - 1)
        left += scatter
        moves = np.ascontiguousarray(self._of_scatter(left, rows - 1))
        moves -= self._of_scatter(scatter, rows)
        return xp.asarray(mark_cancelling(moves, left[:, :p] < (1 - DOMINANT_SHARE) * scatter[:, :p]))

    def kept(self, sums: np.ndarray) -> np.ndarray:
        return self.column_kept(sums)[:, self.pairs[self.wanted]].min(axis=2)


@dataclass(frozen=True)
class _Pairs(OfColumns):
    kind: str
    columns: Sequence[Column] | None

    @property
    def title(self) -> str:
        return self.kind

    def positions(self, table: Table) -> list[int]:
        positions = table.positions(self.columns)
        if self.kind == "corr" and len(positions) < 2:
            raise ValueError("a correlation needs at least 2 columns")
        return positions

    def output_names(self, labels: list[Hashable]) -> list[Hashable]:
        return [f"{labels[a]}, {labels[b]}" for a, b in wanted_pairs(self.kind, len(labels)).tolist()]

    def estimate_at(self, sample: Sample, positions: list[int], want: Want) -> Estimate:
        pairs, parts = wanted_pairs(self.kind, len(positions)), []
        for first in range(0, len(pairs), PAIRS_AT_ONCE):
            used, wanted = np.unique(pairs[first : first + PAIRS_AT_ONCE], return_inverse=True)
            columns = sample.columns([positions[j] for j in used])
            plan = CovariancePlan.of(columns.robust_shift(), wanted.reshape(-1, 2), self.kind)
            parts.append(estimate_moments(plan, columns, want))
        return joined(parts)


def cov(columns: Sequence[Column] | None = None) -> Statistic:
    """The upper triangle of the covariance matrix, by rows."""
    return _Pairs("cov", columns)


def corr(columns: Sequence[Column] | None = None) -> Statistic:
    """The upper triangle of the correlation matrix, by rows, without its diagonal."""
    return _Pairs("corr", columns)
