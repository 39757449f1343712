"""Order statistics of weighted rows, without sorting or gathering them.

A replicate's k-th smallest value lies within some sqrt(n) ranks of the sample's. Only the rows in such
windows are listed. What lies between the windows, and the ties at their ends, are counted by resampled sums.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import add
from typing import Any, NamedTuple

import numpy as np

from gpudds.bsp.mapping import map_merge
from gpudds.containers.labels import zipped
from gpudds.containers.selection import values_at_ranks
from gpudds.resample.sample import Columns
from gpudds.resample.schemes import Scheme
from gpudds.resample.sharing import divide_replicates
from gpudds.runtime.tiles import scratch_values, tiles
from gpudds.runtime.worker import check_cancelled, current_device
from gpudds_kernels.arrays import Array, device_namespace, namespace, to_host

FIRST_REACH = 5
"""A window's half-width, in standard deviations of the rank. Replicates beyond it get a wider one."""

Ranks = Callable[[np.ndarray], np.ndarray]
"""From each replicate's number of rows, (replicates, 1), to the ranks that it needs."""


class Ordered(NamedTuple):
    """For each replicate: its number of rows, and its values at the wanted ranks."""

    rows: np.ndarray
    values: np.ndarray
    inner_sum: np.ndarray
    """The sum of the values, less the shift, from the first wanted rank to the last."""


def _cell_features(cells: np.ndarray, shift: float | None, tile: Array) -> Array:
    """Whether each row is in each cell, and its shifted value there. Equal ends mean just that value."""
    x = tile[:, 0].astype(np.float64, copy=False)
    features = namespace(tile).empty((len(x), len(cells) * (1 + (shift is not None))))
    for k, (low, high) in enumerate(cells.tolist()):
        inside = features[:, k] = x == low if low == high else (x > low) & (x < high)
        if shift is not None:
            features[:, len(cells) + k] = (x - shift) * inside
    return features


def _listed(windows: np.ndarray, shard: Any, first_row: int) -> list[tuple[np.ndarray, np.ndarray]]:
    rows, units = shard if isinstance(shard, tuple) else (shard, None)
    found = []
    for row, tile in tiles(rows, scratch_columns=2):
        x = tile[:, 0].astype(np.float64, copy=False)
        for low, high in windows.tolist():
            inside = namespace(x).flatnonzero((x > low) & (x < high))
            own = first_row + row + inside if units is None else units[row + inside]
            found.append((to_host(x[inside]), to_host(own)))
    return found


@dataclass(frozen=True)
class _Line:
    """The listed rows and the counted cells, as entries in rising order of value."""

    units: np.ndarray
    """The listed rows' units, rising."""
    sources: np.ndarray
    """Each entry's place among the listed rows followed by the cells."""
    values: np.ndarray
    """Each entry's value, or NaN for a cell of many values."""
    ranks: Ranks
    shift: float | None

    def _read(self, weights: Array, cell_sums: Array | None) -> np.ndarray:
        xp = namespace(weights)
        ends = weights.take(xp.asarray(self.sources), axis=1).cumsum(axis=1)
        rows = to_host(ends[:, -1:]).round()
        ranks = xp.asarray(self.ranks(rows))
        inner = np.zeros_like(rows)
        if cell_sums is not None:
            clipped = xp.clip(ends, ranks[:, :1], ranks[:, -1:] + 1)
            inside = xp.diff(clipped, axis=1, prepend=ranks[:, :1])
            spread = xp.asarray(np.flatnonzero(np.isnan(self.values)))
            cells = xp.asarray(self.sources[np.isnan(self.values)] - len(self.units))
            listed = (inside * xp.asarray(np.nan_to_num(self.values - self.shift))).sum(axis=1)
            inner = to_host(listed + (cell_sums[:, cells] * (inside[:, spread] > 0)).sum(axis=1))[:, None]
        # Lifting each replicate above the one before lets one search serve them all.
        lift = xp.arange(len(ends))[:, None] * (rows.max() + 2)
        ends += lift
        # Rank k covers the weight from k to k + 1. Where weights are not whole, only its middle is unbiased.
        found = to_host(xp.searchsorted(ends.ravel(), ranks + 0.5 + lift, side="right"))
        entries = (found - np.arange(len(ends))[:, None] * len(self.values)).clip(0, len(self.values) - 1)
        return np.hstack([rows, inner, self.values[entries]])

    def read(self, scheme: Scheme, replicates: np.ndarray, sums: np.ndarray) -> np.ndarray:
        xp, cells = device_namespace(current_device()), len(self.sources) - len(self.units)
        step, results = max(scratch_values() // 4 // len(self.sources), 1), []
        for first in range(0, len(replicates), step):
            check_cancelled()
            counted = xp.asarray(sums[first : first + step])
            weights = xp.concatenate(
                [scheme.weights(self.units, replicates[first : first + step]), counted[:, :cells]], axis=1
            )
            results.append(self._read(weights, None if self.shift is None else counted[:, cells:]))
        return np.concatenate(results)


def _windows(columns: Columns, ranks: Ranks, reach: float) -> np.ndarray:
    """(windows, 2): disjoint ranges of values around the sample's own ranks."""
    n = columns.rows.n
    centres, unit_rows = np.unique(ranks(np.array([[float(n)]]))), n / len(columns.sample.units)
    half = reach * (np.sqrt(unit_rows * centres * (n - centres) / n) + unit_rows)
    ends = np.column_stack([centres - half, centres + half + 1]).clip(0, n - 1).astype(np.int64)
    lows, highs = values_at_ranks(columns.rows.sharded, ends).astype(np.float64).T
    lows, highs = np.minimum.accumulate(lows[::-1])[::-1], np.maximum.accumulate(highs)
    firsts = np.r_[True, lows[1:] > highs[:-1]]
    return np.column_stack([lows[firsts], highs[np.r_[firsts[1:], True]]])


class Windows:
    """The windows of one finite column. With `shift`, reading them also gives `Ordered.inner_sum`."""

    def __init__(
        self, columns: Columns, ranks: Ranks, shift: float | None, reach: float = FIRST_REACH
    ) -> None:
        self._wider = partial(Windows, columns, ranks, shift, 4 * reach)
        self._draws = len(columns.sample.units)
        windows, rows = _windows(columns, ranks, reach), columns.rows.sharded
        gaps = np.r_[-np.inf, windows.ravel(), np.inf].reshape(-1, 2)
        cells = np.vstack([gaps, np.unique(windows)[:, None].repeat(2, axis=1)])
        self._counted = columns.unit_values(
            partial(_cell_features, cells, shift), len(cells) * (1 + (shift is not None))
        )
        found = map_merge(
            rows if columns.of_rows is None else zipped(rows, columns.of_rows), partial(_listed, windows), add
        )
        values, units = map(np.concatenate, zip(*found, strict=True))
        by_unit = np.argsort(units, kind="stable")
        spread = np.r_[np.zeros(len(units), bool), cells[:, 0] != cells[:, 1]]
        starts = np.r_[values[by_unit], cells[:, 0]]
        sources = np.lexsort([spread, starts])
        self._line = _Line(units[by_unit], sources, np.where(spread, np.nan, starts)[sources], ranks, shift)

    def read(self, scheme: Scheme, replicates: np.ndarray) -> Ordered:
        sums, line = self._counted.sums(scheme, replicates), self._line
        table = divide_replicates(
            self._counted.sharded.backend,
            lambda part: partial(line.read, scheme, replicates[part], sums[part]),
            len(replicates),
            2 * self._draws + 16 * len(line.sources),
        )
        result = Ordered(table[:, :1], table[:, 2:], table[:, 1:2])
        missed = np.isnan(result.values).any(axis=1) & (result.rows[:, 0] > 0)
        if missed.any():
            for whole, part in zip(result, self._wider().read(scheme, replicates[missed]), strict=True):
                whole[missed] = part
        result.values[result.rows[:, 0] == 0] = np.nan
        return result
