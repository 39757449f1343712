"""Quantiles and trimmed means."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from gpudds.containers.selection import values_at_ranks
from gpudds.resample.sample import Columns, Sample
from gpudds.resample.sharing import divide_replicates
from gpudds.resample.statistics.base import Estimate, Statistic, Want, joined
from gpudds.resample.statistics.downdating import of_deletions, ordered_without_each
from gpudds.resample.statistics.moment import linear_parts
from gpudds.resample.statistics.windows import Ordered, Windows
from gpudds.resample.table import Column
from gpudds.runtime.arguments import checked_number
from gpudds_kernels.arrays import Array, namespace
from gpudds_kernels.operations import BLOCK_ROWS
from gpudds_kernels.resampling import order_statistics

Which = Column | Sequence[Column] | None


def _with_ones(scores: list[Array], tile: Array) -> Array:
    return namespace(tile).stack([*scores, namespace(tile).ones(len(tile))], axis=1)


def _signs(quantiles: np.ndarray, tile: Array) -> Array:
    x = tile[:, 0].astype(np.float64, copy=False)
    return _with_ones([namespace(x).sign(x - value) for value in quantiles.tolist()], tile)


def _winsorised(low: float, high: float, scale: float, tile: Array) -> Array:
    return _with_ones([(tile[:, 0].astype(np.float64).clip(low, high) - low) * scale], tile)


def _with_influence(values: np.ndarray, scores: partial[Array], columns: Columns, want: Want) -> Estimate:
    """`scores` gives each row's influence on each output, up to a constant, and then a 1."""
    units = columns.unit_values(scores, values.shape[1] + 1)
    totals = units.totals()
    centring = np.vstack([np.eye(len(totals) - 1), -totals[:-1] / totals[-1]])
    influence = units.mapped(partial(linear_parts, centring), values.shape[1])
    return Estimate(values, *influence.central_powers(), influence.centred() if want else None)


def _read_windows(windows: Windows, sample: Sample) -> Ordered:
    own = windows.read(*sample.original)
    if not sample.count:
        return own
    return Ordered(
        *map(np.vstack, zip(own, windows.read(sample.scheme, np.arange(sample.count)), strict=True))
    )


@dataclass(frozen=True)
class _OfEachColumn(Statistic):
    column: Which

    @abstractmethod
    def _estimate_one(self, columns: Columns, want: Want) -> Estimate: ...

    def _names(self, name: Column) -> list[Column]:
        return [name]

    def estimate(self, sample: Sample, want: Want) -> Estimate:
        if want == "variances":
            raise self.no_variance()
        parts = []
        for position in sample.table.positions(self.column):
            columns = sample.columns([position])
            columns.all_rows.check_finite()
            with np.errstate(all="ignore"):
                parts.append(
                    self._estimate_one(columns, want).named(self._names(sample.table.name(position)))
                )
        return joined(parts)


@dataclass(frozen=True)
class Quantiles(_OfEachColumn):
    probabilities: tuple[float, ...]

    @property
    def title(self) -> str:
        return "median" if self.probabilities == (0.5,) else "quantile"

    def _names(self, name: Column) -> list[Column]:
        return [name] if self.title == "median" else [f"{name}, {100 * q:g}%" for q in self.probabilities]

    def _ranks(self, rows: np.ndarray) -> np.ndarray:
        """Each quantile's lower and upper neighbour."""
        last = (rows - 1).clip(0)
        lower = np.floor(last * self.probabilities)
        return np.stack([lower, np.minimum(lower + 1, last)], axis=2).reshape(len(rows), -1)

    def _read_sorted(self, columns: Columns) -> Ordered:
        """The draws address sorted positions, so the data is needed only for the few that are hit."""
        sample, n = columns.sample, columns.rows.n
        rows, sharded = np.full((1, 1), float(n)), columns.rows.sharded
        ranks = self._ranks(rows)[0].astype(np.int64)
        drawn = divide_replicates(
            sharded.backend,
            lambda part: partial(order_statistics, n, sample.scheme.key, part, ranks),
            sample.count,
            min(n, BLOCK_ROWS) * len(ranks),
        )
        return Ordered(rows, values_at_ranks(sharded, np.vstack([ranks, drawn])).astype(np.float64), rows)

    def _estimate_one(self, columns: Columns, want: Want) -> Estimate:
        sample = columns.sample
        if want == "deletions":
            ordered = ordered_without_each(columns, self._ranks, None)
        elif sample.sorted_draws:
            ordered = self._read_sorted(columns)
        else:
            ordered = _read_windows(Windows(columns, self._ranks, None), sample)
        lower, upper = ordered.values[:, ::2], ordered.values[:, 1::2]
        share = (ordered.rows - 1) * self.probabilities % 1
        # NumPy's two-sided interpolation, which is exact at both ends.
        values = np.where(share < 0.5, lower + (upper - lower) * share, upper - (upper - lower) * (1 - share))
        if want == "deletions":
            return of_deletions(sample, values, values[1:] - values[0])
        signs = _with_influence(values, partial(_signs, values[0]), columns, want)
        # The influence's size depends on a density. The replicates' spread stands in for it.
        moves = np.nan_to_num(values[1:] - values[0])
        scale = np.nan_to_num(
            np.sqrt((moves**2).sum(axis=0) / len(moves) / signs.squares), nan=1.0, posinf=1.0
        )
        influence = None if signs.extra is None else signs.extra * scale
        return Estimate(values, signs.squares * scale**2, signs.cubes * scale**3, influence)


@dataclass(frozen=True)
class _TrimmedMean(_OfEachColumn):
    fraction: float

    title = "trimmed_mean"

    def _ranks(self, rows: np.ndarray) -> np.ndarray:
        cut = np.floor(rows * self.fraction)
        return np.hstack([cut, (rows - cut - 1).clip(0)])

    def _estimate_one(self, columns: Columns, want: Want) -> Estimate:
        shift = float(columns.robust_shift()[0])
        if want == "deletions":
            ordered = ordered_without_each(columns, self._ranks, shift)
        else:
            ordered = _read_windows(Windows(columns, self._ranks, shift), columns.sample)
        kept = ordered.rows - 2 * np.floor(ordered.rows * self.fraction)
        if want == "deletions":
            shifted = ordered.inner_sum / kept
            return of_deletions(columns.sample, shift + shifted, shifted[1:] - shifted[0])
        (low, high), scale = ordered.values[0].tolist(), 1 / float(kept[0, 0])
        return _with_influence(
            shift + ordered.inner_sum / kept, partial(_winsorised, low, high, scale), columns, want
        )


def quantile(q: float | Sequence[float], column: Which = None) -> Statistic:
    """One or more of each column's quantiles, interpolated as by `np.quantile`."""
    probabilities = tuple(checked_number("q", each) for each in np.atleast_1d(q).tolist())
    if not probabilities or not all(0 <= each <= 1 for each in probabilities):
        raise ValueError(f"q must be from 0 to 1, not {q}")
    return Quantiles(column, probabilities)


def median(column: Which = None) -> Statistic:
    return quantile(0.5, column)


def trimmed_mean(f: float, column: Which = None) -> Statistic:
    """Each column's mean without its floor(f n) smallest and floor(f n) largest values."""
    if not 0 <= checked_number("f", f) < 0.5:
        raise ValueError(f"f must be at least 0 and below 0.5, not {f}")
    return _TrimmedMean(column, float(f))
