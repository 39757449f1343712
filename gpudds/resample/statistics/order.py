"""Quantiles and trimmed means."""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from gpudds.containers.selection import values_at_ranks
from gpudds.resample.sample import Columns, Sample
from gpudds.resample.sharing import divide_replicates
from gpudds.resample.statistics.base import Estimate, OfColumns, Statistic, Want, joined
from gpudds.resample.statistics.downdating import of_deletions, ordered_without_each
from gpudds.resample.statistics.lines import Lines, Ordered
from gpudds.resample.statistics.moment import linear_parts
from gpudds.resample.statistics.windows import Windows
from gpudds.resample.table import Column, Table
from gpudds.runtime.arguments import checked_number
from gpudds_kernels.arrays import Array, namespace
from gpudds_kernels.operations import BLOCK_ROWS
from gpudds_kernels.resampling import order_statistics

Which = Column | Sequence[Column] | None


FEW_ROWS = 1 << 16
"""Columns this short are quicker to gather and sort than to cut into windows."""

SORTED_VALUES = 1 << 19
OUTPUTS_AT_ONCE = 32

WALKED_ROWS = 256
"""From this many rows on, a walk down the tree for each rank costs less than counting every draw."""


def _signs(quantiles: np.ndarray, tile: Array) -> Array:
    """`quantiles` has a row for each column."""
    xp = namespace(tile)
    scores = xp.ones((quantiles.size + 1, len(tile)))
    scores[:-1] = xp.sign(tile.T[:, None] - xp.asarray(quantiles[:, :, None])).reshape(-1, len(tile))
    return xp.ascontiguousarray(scores.T)


def _winsorised(ends: np.ndarray, scale: float, tile: Array) -> Array:
    xp = namespace(tile)
    scores, low, high = xp.ones((len(tile), len(ends) + 1)), xp.asarray(ends[:, 0]), xp.asarray(ends[:, 1])
    scores[:, :-1] = (xp.minimum(xp.maximum(tile, low), high) - low) * scale
    return scores


def _with_influence(values: np.ndarray, scores: partial[Array], columns: Columns, want: Want) -> Estimate:
    """`scores` gives each row's influence on each output, up to a constant, and then a 1."""
    units = columns.unit_values(scores, values.shape[1] + 1)
    totals = units.totals()
    centring = np.vstack([np.eye(len(totals) - 1), -totals[:-1] / totals[-1]])
    influence = units.mapped(partial(linear_parts, centring), values.shape[1])
    return Estimate(values, *influence.central_powers(), influence.centred() if want else None)


@dataclass(frozen=True)
class _OfEachColumn(OfColumns):
    column: Which

    @abstractmethod
    def _ranks(self, rows: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _estimate_some(self, columns: Columns, want: Want) -> Estimate: ...

    def positions(self, table: Table) -> list[int]:
        return table.positions(self.column)

    def _ordered(self, columns: Columns, shift: np.ndarray | None) -> Ordered:
        """For the sample, and then for each replicate."""
        sample = columns.sample
        reader = (Lines.of_all_rows if sample.table.n <= FEW_ROWS else Windows)(columns, self._ranks, shift)
        own = reader.read(*sample.original)
        if not sample.count:
            return own
        others = reader.read(sample.scheme, np.arange(sample.count))
        return Ordered(*map(np.concatenate, zip(own, others, strict=True)))

    def estimate_at(self, sample: Sample, positions: list[int], want: Want) -> Estimate:
        if want == "variances":
            raise self.no_variance()
        n, parts = sample.table.n, []
        most = min(SORTED_VALUES // n, OUTPUTS_AT_ONCE // len(self.output_names([0])))
        step = max(most, 1) if n <= FEW_ROWS and want != "deletions" else 1
        for first in range(0, len(positions), step):
            columns = sample.columns(positions[first : first + step])
            columns.all_rows.check_finite()
            with np.errstate(all="ignore"):
                parts.append(self._estimate_some(columns, want))
        return joined(parts)


@dataclass(frozen=True)
class Quantiles(_OfEachColumn):
    probabilities: tuple[float, ...]

    @property
    def title(self) -> str:
        return "median" if self.probabilities == (0.5,) else "quantile"

    def output_names(self, labels: list[Hashable]) -> list[Hashable]:
        if self.title == "median":
            return labels
        return [f"{label}, {100 * q:g}%" for label in labels for q in self.probabilities]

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
        values = values_at_ranks(sharded, np.vstack([ranks, drawn])).astype(np.float64)
        return Ordered(rows, values[:, None], rows)

    def _estimate_some(self, columns: Columns, want: Want) -> Estimate:
        sample = columns.sample
        walked = sample.sorted_draws and sample.table.n >= WALKED_ROWS
        if want == "deletions":
            ordered, cases = ordered_without_each(columns, self._ranks, None)
        else:
            ordered = self._read_sorted(columns) if walked else self._ordered(columns, None)
        lower, upper = ordered.values[..., ::2], ordered.values[..., 1::2]
        share = (ordered.rows[..., None] - 1) * self.probabilities
        share -= np.floor(share)
        # NumPy's two-sided interpolation, which is exact at both ends.
        values = np.where(share < 0.5, lower + (upper - lower) * share, upper - (upper - lower) * (1 - share))
        own, values = values[0], values.reshape(len(values), -1)
        if want == "deletions":
            return of_deletions(sample, values, values[1:] - values[0], cases)
        signs = _with_influence(values, partial(_signs, own), columns, want)
        # The influence's size depends on a density. The replicates' spread stands in for it.
        moves = values[1:] - values[0]
        scale = np.sqrt(np.where(np.isnan(moves), 0.0, moves**2).sum(axis=0) / len(moves) / signs.squares)
        scale[~np.isfinite(scale)] = 1.0
        influence = None if signs.extra is None else signs.extra * scale
        return Estimate(values, signs.squares * scale**2, signs.cubes * scale**3, influence)


@dataclass(frozen=True)
class _TrimmedMean(_OfEachColumn):
    fraction: float

    title = "trimmed_mean"

    def _ranks(self, rows: np.ndarray) -> np.ndarray:
        cut = np.floor(rows * self.fraction)
        return np.hstack([cut, (rows - cut - 1).clip(0)])

    def _estimate_some(self, columns: Columns, want: Want) -> Estimate:
        shift = columns.robust_shift()
        if want == "deletions":
            ordered, cases = ordered_without_each(columns, self._ranks, shift)
        else:
            ordered = self._ordered(columns, shift)
        kept = ordered.rows - 2 * np.floor(ordered.rows * self.fraction)
        if want == "deletions":
            shifted = ordered.inner_sum / kept
            return of_deletions(columns.sample, shift + shifted, shifted[1:] - shifted[0], cases)
        scores = partial(_winsorised, ordered.values[0], 1 / float(kept[0, 0]))
        return _with_influence(shift + ordered.inner_sum / kept, scores, columns, want)


def quantile(q: float | Sequence[float], column: Which = None) -> Statistic:
    """One or more of each column's quantiles, interpolated as by `np.quantile`.

    Columns of up to 65,536 rows may be gathered and sorted, as for `trimmed_mean`.
    """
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
