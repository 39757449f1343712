"""The statistics of `gd.stats` that follow from moments, worked out from each replicate's summary."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpudds.resample import statistics as stats
from gpudds.resample.statistics.base import OfColumns, Several, Statistic
from gpudds.resample.statistics.pairs import CovariancePlan, wanted_pairs
from gpudds.resample.statistics.regression import ALIASED_NORM
from gpudds.resample.table import Table
from gpudds.runtime.caching import cached_property
from gpudds.stream.columns import Columns
from gpudds.stream.replicates import Factors, Replicated, Scatters, Summariser
from gpudds_kernels.arrays import Array, namespace

Call = tuple[str, dict[str, Any]]
"""A function of `gd.stats` and its arguments. Unlike a `Statistic`, it is fit to store."""

_FIELDS = {
    "mean": ("column", "weights"),
    "sum": ("column",),
    "ratio": ("numerator", "denominator"),
    "var": ("column", "ddof"),
    "std": ("column", "ddof"),
    "cov": ("columns",),
    "corr": ("columns",),
    "lm": ("response", "predictors"),
    "pca_sdev": ("components", "columns"),
}


def _plain(value: Any) -> Any:
    return np.asarray(value).tolist() if isinstance(value, range | np.ndarray | np.generic) else value


def calls_of(statistic: Statistic) -> list[Call]:
    if isinstance(statistic, Several):
        return [call for part in statistic.parts for call in calls_of(part)]
    if statistic.title not in _FIELDS:
        raise ValueError(
            f"a stream cannot resample {statistic.title}, which needs more than moments: "
            f"use one of {', '.join(_FIELDS)}, or gd.boot"
        )
    fields = vars(statistic)
    if formula := fields.get("formula"):
        left, _, right = formula.partition("~")
        response, predictors = left.strip(), list(dict.fromkeys(map(str.strip, right.split("+"))))
        if not all(name.isidentifier() for name in [response, *predictors]):
            raise ValueError(f'a stream takes only formulas like "y ~ a + b", not {formula!r}')
        fields = {"response": response, "predictors": predictors}
    return [(statistic.title, {name: _plain(fields[name]) for name in _FIELDS[statistic.title]})]


def _coefficients(summary: Replicated) -> np.ndarray:
    """Gram-Schmidt on each replicate's factor. It passes over aliased columns, as R does.

    `gd.boot` sweeps sums of products instead, but it can read the rows again where those lose their digits.
    """
    rest, p = summary.spread.copy(), summary.spread.shape[1] - 1
    rest /= (units := np.abs(rest).max(axis=1, keepdims=True).clip(1e-300))
    squares, steps = (rest * rest).sum(axis=1), np.zeros_like(rest)
    aliased, slopes = np.zeros((len(rest), p), bool), np.zeros((len(rest), p))
    for j in range(p):
        products = (rest[:, None, :, j] @ rest)[:, 0]
        aliased[:, j] = products[:, j] <= ALIASED_NORM**2 * squares[:, j]
        steps[:, j] = products / np.where(aliased[:, j], np.inf, products[:, j])[:, None]
        rest -= rest[:, :, j, None] * steps[:, None, j]
    for j in reversed(range(p)):
        slopes[:, j] = steps[:, j, -1] - (steps[:, j, :p] * slopes).sum(axis=1)
    slopes = np.where(aliased, 0.0, slopes * units[:, 0, -1:] / units[:, 0, :p])
    mean = summary.mean
    return np.c_[mean[:, -1] - (mean[:, :p] * slopes).sum(axis=1), np.where(aliased, np.nan, slopes)]


@dataclass(frozen=True)
class Part:
    """One statistic, of the columns at `positions`."""

    statistic: OfColumns
    arguments: dict[str, Any]
    positions: list[int]

    @classmethod
    def of(cls, call: Call, columns: Columns) -> "Part":
        kind, arguments = call
        statistic = getattr(stats, kind)(*(arguments[name] for name in _FIELDS[kind]))
        table = Table(np.broadcast_to(0.0, (2, columns.width)))
        table.names = columns.names
        return cls(statistic, arguments, statistic.positions(table))

    @property
    def kind(self) -> str:
        return self.statistic.title

    @property
    def weighted(self) -> bool:
        return self.arguments.get("weights") is not None

    @cached_property
    def _covariances(self) -> CovariancePlan:
        p = len(self.positions)
        return CovariancePlan.of(
            np.zeros(p), wanted_pairs(self.kind, p), self.kind, self.arguments.get("ddof", 1)
        )

    @cached_property
    def summariser(self) -> Summariser:
        p = len(self.positions)
        if self.kind in ("lm", "pca_sdev"):
            return Factors(p)
        linear = self.kind in ("mean", "sum", "ratio")
        return Scatters(p, np.empty((0, 2), np.int64) if linear else self._covariances.pairs[p:])

    def prepared(self, values: Array, first_row: int) -> Array:
        """A weighted mean is a ratio of means."""
        if not self.weighted:
            return values
        xp, weights = namespace(values), values[:, -1:].astype(np.float64)
        if (weights < 0).any():
            row = first_row + int((weights < 0).argmax())
            raise ValueError(f"weights must be at least 0, but one is negative at row {row}")
        return xp.concatenate([values[:, :-1] * weights, weights], axis=1)

    def values(self, summary: Replicated) -> np.ndarray:
        """(replicates, outputs)."""
        rows = summary.rows[:, None]
        if self.weighted or self.kind == "ratio":
            return summary.mean[:, :-1] / summary.mean[:, -1:]
        if self.kind in ("mean", "sum"):
            return summary.mean if self.kind == "mean" else summary.origin * rows + summary.offset * rows
        if self.kind == "pca_sdev":
            roots = np.linalg.svd(summary.spread, compute_uv=False)[:, : self.arguments["components"]]
            return roots / np.sqrt(np.where(rows > 1, rows - 1, np.nan))
        if self.kind == "lm":
            return _coefficients(summary)
        # About a replicate's own mean, its columns add up to 0.
        return self._covariances.finish(np.hstack([np.zeros_like(summary.offset), summary.spread, rows]))

    def output_names(self, columns: Columns) -> list[Hashable]:
        return self.statistic.output_names([columns.names[j] if columns.names else j for j in self.positions])
