"""The statistics of `gd.stats` that follow from moments, worked out from each replicate's summary."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpudds.resample import statistics as stats
from gpudds.resample.statistics.base import Several, Statistic
from gpudds.resample.statistics.moment import MOST_DENSE_COLUMNS
from gpudds.resample.statistics.regression import ALIASED_NORM
from gpudds.resample.table import Table
from gpudds.runtime.arguments import checked_integer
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
    """Gram-Schmidt on each replicate's factor. It passes over aliased columns, as R does."""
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
    """One statistic, of the columns at `positions`. Weights, a denominator or a response come last."""

    kind: str
    positions: tuple[int, ...]
    weighted: bool = False
    ddof: float = 1
    components: int = 0

    @classmethod
    def of(cls, call: Call, columns: Columns) -> "Part":
        kind, given = call
        table = Table(np.broadcast_to(0.0, (2, columns.width)))
        table.names = columns.names
        last = [table.position(given[name]) for name in _FIELDS[kind] if _is_last(name, given)]
        chosen = next(
            given[name] for name in ("column", "columns", "predictors", "numerator") if name in given
        )
        others = [j for j in table.positions(chosen) if chosen is not None or j not in last]
        if len(others) < 1 + (kind == "corr"):
            raise ValueError(f"{kind} needs at least {len(last) + 1 + (kind == 'corr')} columns")
        if kind in ("lm", "pca_sdev") and len(others + last) > MOST_DENSE_COLUMNS:
            raise ValueError(f"{kind} takes at most {MOST_DENSE_COLUMNS} columns, not {len(others + last)}")
        components = checked_integer("k", given.get("components", 0), 0, len(others))
        return cls(kind, (*others, *last), kind == "mean" and bool(last), given.get("ddof", 1), components)

    @cached_property
    def summariser(self) -> Summariser:
        p = len(self.positions)
        if self.kind in ("lm", "pca_sdev"):
            return Factors(p)
        squares = np.column_stack([np.arange(p if self.kind in ("var", "std", "cov", "corr") else 0)] * 2)
        products = np.column_stack(np.triu_indices(p if self.kind in ("cov", "corr") else 0, 1))
        return Scatters(p, np.vstack([squares, products]))

    def prepared(self, values: Array, first_row: int) -> Array:
        """A weighted mean is a ratio of means."""
        if not self.weighted:
            return values
        xp, weights = namespace(values), values[:, -1:].astype(np.float64)
        if (weights < 0).any():
            row = first_row + int((weights < 0).argmax())
            raise ValueError(f"weights must be at least 0, but one is negative at row {row}")
        return xp.concatenate([values[:, :-1] * weights, weights], axis=1)

    @property
    def _wanted_pairs(self) -> tuple[np.ndarray, ...]:
        return np.triu_indices(len(self.positions), int(self.kind == "corr"))

    def values(self, summary: Replicated) -> np.ndarray:
        """(replicates, outputs)."""
        rows, spread, p = summary.rows[:, None], summary.spread, len(self.positions)
        degrees = np.where(rows > self.ddof, rows - self.ddof, np.nan)
        if self.weighted or self.kind == "ratio":
            return summary.mean[:, :-1] / summary.mean[:, -1:]
        if self.kind in ("mean", "sum"):
            return summary.mean if self.kind == "mean" else summary.origin * rows + summary.offset * rows
        if self.kind in ("var", "std"):
            return spread / degrees if self.kind == "var" else np.sqrt(spread / degrees)
        if self.kind == "pca_sdev":
            return np.linalg.svd(spread, compute_uv=False)[:, : self.components] / np.sqrt(degrees)
        if self.kind == "lm":
            return _coefficients(summary)
        left, right = self._wanted_pairs
        if self.kind == "cov":
            return spread[:, np.where(left == right, left, p - 1 + np.cumsum(left != right))] / degrees
        norms = np.sqrt(np.where(spread[:, :p] > 0, spread[:, :p], np.nan))
        return (spread[:, p:] / norms[:, left] / norms[:, right]).clip(-1, 1)

    def output_names(self, columns: Columns) -> list[Hashable]:
        names = [columns.names[j] if columns.names else j for j in self.positions]
        if self.kind == "ratio":
            return [f"{names[0]} / {names[1]}"]
        if self.kind in ("cov", "corr"):
            return [f"{names[a]}, {names[b]}" for a, b in zip(*self._wanted_pairs, strict=True)]
        if self.kind == "pca_sdev":
            return [f"PC{k + 1}" for k in range(self.components)]
        return ["Intercept", *names[:-1]] if self.kind == "lm" else names[: len(names) - self.weighted]

    def statistic(self) -> Statistic:
        """The same statistic, of a matrix of just its columns."""
        if self.kind in ("var", "std"):
            return getattr(stats, self.kind)(None, self.ddof)
        arguments = {"ratio": (0, 1), "lm": (-1,), "pca_sdev": (self.components,), "mean": (None, -1)}
        plain = self.kind == "mean" and not self.weighted
        return getattr(stats, self.kind)(*(() if plain else arguments.get(self.kind, ())))


def _is_last(name: str, given: dict[str, Any]) -> bool:
    return name in ("weights", "denominator", "response") and given[name] is not None
