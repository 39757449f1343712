"""The standard deviations of the leading principal components."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from gpudds.linalg.scatter import LEAST_EIGENVALUE
from gpudds.resample.sample import Sample
from gpudds.resample.statistics.base import Estimate, OfColumns, Statistic, Want
from gpudds.resample.statistics.moment import (
    all_pairs,
    as_matrices,
    bilinear_slopes,
    checked_dense,
    estimate_moments,
)
from gpudds.resample.statistics.pairs import CentredPlan
from gpudds.resample.table import Column, Table
from gpudds.runtime.arguments import checked_integer


def _graded_roots(matrices: np.ndarray) -> np.ndarray:
    """The eigenvalues' roots, each to the precision of its own row and column rather than the largest's."""
    norms = np.sqrt(matrices.diagonal(axis1=1, axis2=2).clip(1e-290))
    values, vectors = np.linalg.eigh(matrices / norms[:, None] / norms[:, :, None])
    return np.linalg.svd(norms[:, :, None] * vectors * np.sqrt(values.clip(0))[:, None], compute_uv=False)


@dataclass(frozen=True)
class _ComponentsPlan(CentredPlan):
    """The basis is the sample's own axes, so a small component is a small column and keeps its digits."""

    components: int

    def _covariances(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        gram = as_matrices(sums, self.pairs, len(self.shift)).transpose(2, 0, 1)
        rows = sums[:, -1, None].clip(2)
        means = gram[:, -1, :-1] / rows
        return (gram[:, :-1, :-1] - gram[:, :-1, -1:] * means[:, None]) / (rows[:, :, None] - 1), means

    def finish(self, sums: np.ndarray) -> np.ndarray:
        covariances = self._covariances(sums)[0]
        values = np.linalg.eigvalsh(covariances)[:, ::-1][:, : self.components]
        roots, small = np.sqrt(values.clip(0)), values[:, -1] < LEAST_EIGENVALUE * values[:, 0]
        if small.any():
            roots[small] = _graded_roots(covariances[small])[:, : self.components]
        return np.where(sums[:, -1:] > 1, roots, np.nan)

    def kept(self, sums: np.ndarray) -> np.ndarray:
        return self.column_kept(sums)[:, : self.components].min(axis=1, keepdims=True)

    def jacobian(self, sums: np.ndarray) -> np.ndarray:
        covariances, means = self._covariances(sums)
        axes, roots = np.linalg.eigh(covariances)[1][:, :, ::-1][:, :, : self.components], self.finish(sums)
        scores = np.concatenate([axes, -means[:, None] @ axes], axis=1)
        slopes = bilinear_slopes(self.pairs, scores, scores)
        slopes[:, -1] -= roots**2
        return slopes / (2 * roots * (sums[:, -1:] - 1))[:, None]


@dataclass(frozen=True)
class _Components(OfColumns):
    components: int
    columns: Sequence[Column] | None

    title = "pca_sdev"

    def positions(self, table: Table) -> list[int]:
        positions = checked_dense(table.positions(self.columns))
        checked_integer("k", self.components, 1, len(positions))
        return positions

    def output_names(self, labels: list[Hashable]) -> list[Hashable]:
        return [f"PC{k + 1}" for k in range(self.components)]

    def estimate_at(self, sample: Sample, positions: list[int], want: Want) -> Estimate:
        checked_integer("k", self.components, 1, sample.table.n)
        pairs, columns = all_pairs(len(positions)), sample.columns(positions)
        scatter = columns.moments().scatter
        axes = np.ascontiguousarray(np.linalg.eigh(scatter)[1][:, ::-1])
        squares = np.flatnonzero(pairs[:, 0] == pairs[:, 1])
        plan = _ComponentsPlan(columns.robust_shift(), pairs, axes, squares, self.components)
        return estimate_moments(plan, columns, want)


def pca_sdev(k: int, columns: Sequence[Column] | None = None) -> Statistic:
    """The first `k` of `gd.prcomp`'s standard deviations, for up to 100 columns."""
    return _Components(checked_integer("k", k, 1), columns)
