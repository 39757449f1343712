"""The jackknife-after-bootstrap (Efron 1992): replicates that lack a row bootstrap the data without it."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gpudds.containers.labelled import pandas_frame, text_table
from gpudds.resample.complete import Dropped
from gpudds.resample.errors import warn
from gpudds.resample.intervals import by_output
from gpudds.resample.schemes import Scheme
from gpudds.resample.sources import Draws, Source
from gpudds.runtime.arguments import checked_flag, checked_number
from gpudds.runtime.backend import Task
from gpudds.runtime.errors import require
from gpudds.runtime.selection import current_backend
from gpudds.runtime.tiles import scratch_values
from gpudds.runtime.worker import check_cancelled
from gpudds_kernels.arrays import to_host
from gpudds_kernels.operations import BLOCK_ROWS

ALPHA = (0.05, 0.1, 0.16, 0.5, 0.84, 0.9, 0.95)

MOST_FLAGS = 1 << 25
"""A worker holds this many (unit, replicate) flags at once."""

MOST_POINTS = 2000
MOST_MARKERS = 40
MOST_PRINTED = 5


@dataclass(frozen=True, repr=False, eq=False)
class JackAfterBoot:
    """Arrays have a row for each row of the data, or for each cluster in the order of the sorted labels."""

    alpha: np.ndarray
    influence: np.ndarray
    quantiles: np.ndarray
    """(rows, alpha): the quantiles of the replicates that lack each row, less their mean."""
    overall: np.ndarray
    """The same for all the replicates."""
    means: np.ndarray
    counts: np.ndarray
    """The number of replicates that lack each row."""
    name: Hashable
    standardised: bool

    @property
    def _levels(self) -> list[str]:
        return [f"{100 * level:g}%" for level in self.alpha]

    def to_frame(self) -> Any:
        return pandas_frame(np.c_[self.influence, self.quantiles], None, ["influence", *self._levels])

    def __repr__(self) -> str:
        rows = np.argsort(-np.abs(self.influence), kind="stable")[:MOST_PRINTED]
        lines = [*np.c_[self.influence, self.quantiles][rows], np.r_[0.0, self.overall]]
        cells = [[f"{value:.4g}" for value in line] for line in lines]
        table = text_table(cells, [*(f"without {row}" for row in rows), "all"], ["influence", *self._levels])
        return f"Jackknife-after-bootstrap of {self.name}, most influential first:\n{table}"

    def plot(self, ax: Any = None) -> Any:
        """Each row's quantiles against its influence, on Matplotlib axes, which it returns."""
        ax = ax or require("matplotlib.pyplot", "plot").subplots(figsize=(8, 5), layout="constrained")[1]
        order = np.argsort(self.influence, kind="stable")
        order = order[np.isfinite(self.influence[order]) & (self.counts[order] > 0)]
        # Thinning keeps both ends, where the influential rows are.
        ends = np.geomspace(1, len(order), MOST_POINTS).astype(int)
        shown = order if len(order) <= MOST_POINTS else order[np.union1d(ends - 1, len(order) - ends)]
        few = len(shown) <= MOST_MARKERS
        ax.plot(self.influence[shown], self.quantiles[shown], ".-" if few else ",-", color="#30658f", lw=0.8)
        for height in self.overall:
            ax.axhline(height, color="gray", linestyle="--", linewidth=0.8)
        ax.secondary_yaxis("right").set_ticks(self.overall, self._levels)
        low, high = ax.get_ylim()
        ax.set_ylim(low - 0.25 * (high - low), high)
        for k, row in enumerate(shown if len(shown) <= 10 else np.r_[shown[:5], shown[-5:]]):
            place = {"transform": ax.get_xaxis_transform(), "ha": "center", "fontsize": "x-small"}
            ax.text(self.influence[row], 0.17 - 0.037 * (k % 5), str(row), **place)
        ax.set_xlabel("Standardised influence" if self.standardised else "Influence")
        ax.set_ylabel("Quantiles of the replicates, less their mean")
        ax.set_title(f"{self.name} in the replicates that lack each observation", parse_math=False)
        return ax


def _absences(scheme: Scheme, units: np.ndarray, replicates: np.ndarray) -> np.ndarray:
    absent, step = np.empty((len(units), len(replicates)), bool), max(scratch_values() // len(units), 1)
    for first in range(0, len(replicates), step):
        check_cancelled()
        absent[:, first : first + step] = to_host(
            scheme.weights(units, replicates[first : first + step]) == 0
        ).T
    return absent


def _describe(absent: np.ndarray, ordered: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """For each row of flags: the count, the mean and the quantiles of the `ordered` values that it marks."""
    marked = np.flatnonzero(absent)
    starts = np.searchsorted(marked, np.arange(len(absent) + 1) * len(ordered))
    counts = np.diff(starts)[:, None]
    table = np.full((len(absent), 2 + len(alpha)), np.nan)
    table[:, :1], some = counts, counts[:, 0] > 0
    if some.any():
        values = np.broadcast_to(ordered, absent.shape).ravel().take(marked)
        starts, counts = starts[:-1][some], counts[some]
        ranks = (counts - 1) * alpha
        lower, upper = (values[starts[:, None] + end(ranks).astype(np.int64)] for end in (np.floor, np.ceil))
        table[some, 1] = np.add.reduceat(values, starts) / counts[:, 0]
        table[some, 2:] = lower + (upper - lower) * (ranks % 1)
    return table


def _describe_units(
    scheme: Scheme, replicates: np.ndarray, ordered: np.ndarray, alpha: np.ndarray, first: int, stop: int
) -> np.ndarray:
    span, step = max(MOST_FLAGS // len(ordered), 1), max(scratch_values() // 4 // len(ordered), 1)
    # A block's draws are made whole, so long spans end where blocks do.
    span, tables = span // BLOCK_ROWS * BLOCK_ROWS or span, []
    for start in range(first, stop, span):
        absent = _absences(scheme, np.arange(start, min(start + span, stop)), replicates)
        tables += [_describe(absent[k : k + step], ordered, alpha) for k in range(0, len(absent), step)]
    return np.concatenate(tables)


def _checked_levels(alpha: Sequence[float]) -> np.ndarray:
    levels = np.array([checked_number("alpha", each) for each in np.atleast_1d(alpha).tolist()])
    if not len(levels) or levels.min() < 0 or levels.max() > 1:
        raise ValueError(f"alpha must be probabilities, from 0 to 1, not {alpha}")
    return levels


def jack_after_boot(
    source: Source,
    t: np.ndarray,
    name: Hashable,
    alpha: Sequence[float],
    L: Any,
    standardise: bool,
    dropped: Dropped,
) -> JackAfterBoot:
    levels, standardise = _checked_levels(alpha), checked_flag("standardise", standardise)
    if not isinstance(source, Draws):
        raise ValueError(f"the jackknife-after-bootstrap needs the draws, but {source.reason}")
    scheme, backend, n = source.scheme, current_backend(), int(source.scheme.offsets[-1])
    given = None if L is None else by_output("L", dropped.of_kept_units("L", L, n), 1, n)[:, 0]
    replicates = np.argsort(t)
    replicates = replicates[np.isfinite(t[replicates])]
    if not len(replicates):
        raise ValueError(f"{name} has no finite replicate")
    middle = t[replicates[len(replicates) // 2]]
    ordered = t[replicates] - middle
    workers = min(backend.workers, -(-n * len(ordered) // scratch_values()), n)
    describe = partial(_describe_units, scheme, replicates, ordered, levels)
    tasks = [Task(k, partial(describe, n * k // workers, n * (k + 1) // workers)) for k in range(workers)]
    table = source.units.in_user_order(np.concatenate(backend.run(tasks)))
    counts, means = table[:, 0].astype(np.int64), table[:, 1]
    if np.count_nonzero(counts) < 2:
        raise ValueError("the jackknife-after-bootstrap needs replicates that lack rows, and these lack none")
    if not counts.all():
        warn(f"{n - np.count_nonzero(counts)} of {n} observations are in every replicate, so they get NaN")
    influence = (n - 1) * (np.nanmean(means) - means) if given is None else given
    if standardise:
        influence = influence / (np.nanstd(influence, ddof=1) or 1.0)
    overall = np.quantile(ordered, levels) - ordered.mean()
    quantiles = table[:, 2:] - means[:, None]
    influence, quantiles, means = (dropped.by_unit(v, np.nan) for v in (influence, quantiles, middle + means))
    counts = dropped.by_unit(counts, 0)
    return JackAfterBoot(levels, influence, quantiles, overall, means, counts, name, standardise)
