"""Order statistics of weighted rows, without sorting or gathering them.

A replicate's k-th smallest value lies within some sqrt(n) ranks of the sample's. Only the rows in such
windows are listed. What lies between the windows, and the ties at their ends, are counted by resampled sums.
"""

from functools import partial
from operator import add
from typing import Any

import numpy as np

from gpudds.bsp.mapping import map_merge
from gpudds.containers.labels import zipped
from gpudds.containers.selection import values_at_ranks
from gpudds.resample.sample import Columns
from gpudds.resample.schemes import Scheme
from gpudds.resample.statistics.lines import Lines, Ordered, Ranks
from gpudds.runtime.tiles import tiles
from gpudds_kernels.arrays import Array, namespace, to_host

FIRST_REACH = 5
"""A window's half-width, in standard deviations of the rank. Replicates beyond it get a wider one."""


def _cell_features(cells: np.ndarray, shift: np.ndarray | None, tile: Array) -> Array:
    """Whether each row is in each cell, and its shifted value there. Equal ends mean just that value."""
    x = tile[:, 0].astype(np.float64, copy=False)
    features = namespace(tile).empty((len(x), len(cells) * (1 + (shift is not None))))
    for k, (low, high) in enumerate(cells.tolist()):
        inside = features[:, k] = x == low if low == high else (x > low) & (x < high)
        if shift is not None:
            features[:, len(cells) + k] = (x - float(shift[0])) * inside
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
        self, columns: Columns, ranks: Ranks, shift: np.ndarray | None, reach: float = FIRST_REACH
    ) -> None:
        self._wider = partial(Windows, columns, ranks, shift, 4 * reach)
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
        values = np.where(spread, np.nan, starts)[sources]
        self._line = Lines(rows.backend, units[by_unit], sources[None], values[None], ranks, shift)

    def read(self, scheme: Scheme, replicates: np.ndarray) -> Ordered:
        result = self._line.read(scheme, replicates, self._counted.sums(scheme, replicates))
        missed = np.isnan(result.values[:, 0]).any(axis=1) & (result.rows[:, 0] > 0)
        if missed.any():
            for whole, part in zip(result, self._wider().read(scheme, replicates[missed]), strict=True):
                whole[missed] = part
        return result
