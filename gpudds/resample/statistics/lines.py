"""Columns in rising order, and their values at the ranks that each replicate's weights give them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from gpudds.containers.labels import gather
from gpudds.resample.sample import Columns
from gpudds.resample.schemes import Scheme
from gpudds.resample.sharing import divide_replicates
from gpudds.runtime.backend import Backend
from gpudds.runtime.tiles import scratch_values
from gpudds.runtime.worker import check_cancelled
from gpudds_kernels.arrays import namespace, to_host
from gpudds_kernels.resampling import read_lines

Ranks = Callable[[np.ndarray], np.ndarray]
"""From each replicate's number of rows, (replicates, 1), to the ranks that it needs."""


class Ordered(NamedTuple):
    rows: np.ndarray
    """(replicates, 1): the number of rows."""
    values: np.ndarray
    """(replicates, columns, ranks)."""
    inner_sum: np.ndarray
    """(replicates, columns): the sum of the values, less the shift, from the first rank to the last."""


@dataclass(frozen=True)
class Lines:
    """A line of entries for each column. An entry is a listed row, or a cell of counted rows."""

    backend: Backend
    units: np.ndarray
    """The listed rows' units, rising."""
    sources: np.ndarray
    """(columns, entries): each one's place among `units` followed by the cells."""
    values: np.ndarray
    """Each entry's value, or NaN for a cell of many values."""
    ranks: Ranks
    shift: np.ndarray | None
    """With it, reading also gives `Ordered.inner_sum`."""

    @classmethod
    def of_all_rows(cls, columns: Columns, ranks: Ranks, shift: np.ndarray | None) -> "Lines":
        """It gathers and sorts the columns. They then share each replicate's draws."""
        sample, rows = columns.sample, columns.rows
        values = np.ascontiguousarray(gather(rows.sharded).reshape(rows.n, -1).T, np.float64)
        sources = np.argsort(values)
        values = np.take_along_axis(values, sources, 1)
        if sample.sorted_draws:
            sources = np.arange(rows.n)[None]
        elif columns.of_rows is not None:
            sources = (gather(columns.of_rows) - sample.units.start)[sources]
        units = np.arange(sample.units.start, sample.units.stop)
        return cls(rows.sharded.backend, units, sources, values, ranks, shift)

    def read(self, scheme: Scheme, replicates: np.ndarray, cell_sums: np.ndarray | None = None) -> Ordered:
        """`cell_sums` has each replicate's weight in each cell, and then with a shift each cell's sum."""
        sums = np.empty((len(replicates), 0)) if cell_sums is None else cell_sums
        read = partial(_read, self.units, self.sources, self.values, self.ranks, self.shift, scheme)
        table = divide_replicates(
            self.backend,
            lambda part: partial(read, replicates[part], sums[part]),
            len(replicates),
            2 * int(scheme.offsets[-1]) + 2 * self.sources.size,
        )
        return Ordered(table[:, 0, :1], table[:, :, 2:], table[:, :, 1])


def _read(
    units: np.ndarray,
    sources: np.ndarray,
    values: np.ndarray,
    ranks: Ranks,
    shift: np.ndarray | None,
    scheme: Scheme,
    replicates: np.ndarray,
    cell_sums: np.ndarray,
) -> np.ndarray:
    """(replicates, columns, 2 + ranks): the number of rows, the inner sum, and the values."""
    cells, spread = cell_sums.shape[1] // (1 + (shift is not None)), np.flatnonzero(np.isnan(values[0]))
    terms = None if shift is None else np.where(np.isnan(values), 0.0, values - shift[:, None])
    entries, parts = np.bincount(sources[0]).astype(np.float64), []
    step = max(scratch_values() // 2 // sources.shape[1], 1)
    for first in range(0, len(replicates), step):
        check_cancelled()
        weights, counted = scheme.weights(units, replicates[first : first + step]), cell_sums[first:][:step]
        xp = namespace(weights)
        if cells:
            weights = xp.concatenate([weights, xp.asarray(counted[:, :cells])], axis=1)
        rows = to_host(weights @ xp.asarray(entries)).round()[:, None]
        found, inner = read_lines(weights, sources, ranks(rows), terms)
        if cells and shift is not None:
            inside = (found[:, 0, :1] < spread) & (spread < found[:, 0, -1:])
            inner[:, 0] += (counted[:, cells + sources[0, spread] - len(units)] * inside).sum(axis=1)
        table = np.empty((*inner.shape, 2 + found.shape[2]))
        table[:, :, 0], table[:, :, 1] = rows, inner
        table[:, :, 2:] = values.take(found + np.arange(0, values.size, values.shape[1])[:, None])
        table[rows[:, 0] == 0, :, 2:] = np.nan
        parts.append(table)
    return np.concatenate(parts)
