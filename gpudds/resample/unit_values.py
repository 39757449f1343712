"""A few numbers for each unit, made a tile at a time where the rows are, and their weighted sums."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from operator import add
from typing import Any

import numpy as np

from gpudds.bsp.mapping import map_merge, map_merge_each
from gpudds.containers.labels import zipped
from gpudds.containers.layout import scatter, shard_sizes
from gpudds.resample.schemes import Scheme, Unweighted
from gpudds.resample.sharing import in_rounds, split_for_workers
from gpudds.runtime.backend import Backend
from gpudds.runtime.sharded import Sharded
from gpudds.runtime.tiles import tiles
from gpudds.runtime.worker import current_device, make_resident
from gpudds_kernels.arrays import Array, device_namespace, namespace, to_host
from gpudds_kernels.operations import BLOCK_ROWS
from gpudds_kernels.resampling import add_to_groups

MOST_BORROWED_VALUES = 1 << 21
"""Idle workers in other processes may each take a copy of data up to this size."""

MOST_CLUSTER_TOTALS = 1 << 29

Compute = Callable[[Array], Array]
"""Turns a tile into a C-ordered float64 matrix with as many rows, on the same device."""


def _composed(first: Compute, second: Compute, tile: Array) -> Array:
    return second(first(tile))


def _unchanged(tile: Array) -> Array:
    return tile


@dataclass(frozen=True)
class _Reader:
    """A shard is rows that are consecutive units from `first_unit` on, or else (rows, their units)."""

    compute: Compute
    width: int
    scratch: int
    offsets: np.ndarray
    first_unit: int

    def runs(self, shard: Any, first_row: int, whole: bool = False) -> Iterator[tuple[int, int, Array]]:
        """Yield the values of consecutive units: their stratum, the first one's number in it, and them."""
        rows, units = shard if isinstance(shard, tuple) else (shard, None)
        # A run draws the blocks at its ends in full, so interleaved strata need longer tiles.
        least = rows.shape[0] if whole else 1 if units is None else 4 * BLOCK_ROWS * (len(self.offsets) - 1)
        for row, tile in tiles(
            rows, first_row, scratch_columns=self.scratch, min_rows=least, align=BLOCK_ROWS
        ):
            with np.errstate(all="ignore"):
                values = self.compute(tile)
            if units is None:
                cuts = (self.offsets - (self.first_unit + row)).clip(0, len(tile))
                firsts = self.first_unit + row + cuts
            else:
                xp, own = namespace(values), make_resident(units[row - first_row :][: len(tile)])
                order = xp.argsort(own)
                own, values = own[order], values.take(order, axis=0)
                places = xp.searchsorted(own, xp.asarray(self.offsets))
                cuts, firsts = to_host(places), to_host(own[xp.minimum(places, len(own) - 1)])
            for stratum in np.flatnonzero(np.diff(cuts)).tolist():
                yield (
                    stratum,
                    int(firsts[stratum] - self.offsets[stratum]),
                    values[cuts[stratum] : cuts[stratum + 1]],
                )

    def sums(
        self, scheme: Scheme, replicates: np.ndarray, apart: bool, shard: Any, first_row: int
    ) -> np.ndarray:
        sums = np.zeros((len(replicates), len(self.offsets) - 1 if apart else 1, self.width))
        for stratum, first, values in self.runs(shard, first_row, scheme.draws_whole_strata):
            with np.errstate(all="ignore"):
                sums[:, stratum if apart else 0] += scheme.sums(stratum, first, values, replicates)
        return sums

    def power_sums(self, shard: Any, first_row: int) -> np.ndarray:
        sums = np.zeros((4, len(self.offsets) - 1, self.width))
        for stratum, _, values in self.runs(shard, first_row):
            xp = namespace(values)
            with np.errstate(all="ignore"):
                ones, squares = xp.ones(len(values)), values * values
                first, second = ones @ values, ones @ squares
                squares *= values
                sums[1:, stratum] += to_host(xp.stack([first, second, ones @ squares]))
            sums[0, stratum] += len(values)
        return sums

    def pieces(self, shard: Any, first_row: int) -> list[tuple[int, np.ndarray]]:
        return [
            (self.offsets[s] + first, to_host(values)) for s, first, values in self.runs(shard, first_row)
        ]


def _shard_totals(compute: Compute, shape: tuple[int, int], shard: Any, first_row: int) -> np.ndarray:
    rows, codes = shard
    totals = device_namespace(current_device()).zeros(shape)
    for row, tile in tiles(rows, scratch_columns=shape[1] + prod(rows.shape[1:])):
        with np.errstate(all="ignore"):
            add_to_groups(compute(tile), codes[row : row + len(tile)], totals)
    return to_host(totals)


def cluster_totals(rows: Sharded, codes: Sharded, clusters: int, compute: Compute, width: int) -> np.ndarray:
    """(clusters, width): the sums over each cluster's rows, wherever they lie."""
    if clusters * width > MOST_CLUSTER_TOTALS:
        raise ValueError(
            f"{clusters:,} clusters with {width:,} totals each pass the limit of "
            f"{MOST_CLUSTER_TOTALS:,} totals; use fewer columns"
        )
    with np.errstate(all="ignore"):
        return map_merge(zipped(rows, codes), partial(_shard_totals, compute, (clusters, width)), add)


@dataclass(frozen=True)
class UnitValues:
    sharded: Sharded
    reader: _Reader
    units: range
    stored_values: int

    @classmethod
    def of_rows(
        cls,
        rows: Sharded,
        columns: int,
        of_rows: Sharded | None,
        compute: Compute,
        width: int,
        offsets: np.ndarray,
        units: range,
    ) -> "UnitValues":
        """Each row is a unit."""
        reader = _Reader(compute, width, width, offsets, units.start)
        return cls(rows if of_rows is None else zipped(rows, of_rows), reader, units, len(units) * columns)

    @classmethod
    def of_table(cls, backend: Backend, table: np.ndarray, offsets: np.ndarray, units: range) -> "UnitValues":
        # Shards of one size for any number of workers, so that the bits do not depend on that.
        sizes = shard_sizes(-(-len(table) // (32 * BLOCK_ROWS)), len(table), table.size, backend.workers)
        sharded = scatter(backend, table, sizes, 0, resident=True)
        return cls.of_rows(sharded, table.shape[1], None, _unchanged, table.shape[1], offsets, units)

    @property
    def width(self) -> int:
        return self.reader.width

    def mapped(self, compute: Compute, width: int) -> "UnitValues":
        composed = partial(_composed, self.reader.compute, compute)
        return replace(
            self, reader=replace(self.reader, compute=composed, width=width, scratch=self.width + width)
        )

    def sums(self, scheme: Scheme, replicates: np.ndarray, *, by_stratum: bool = False) -> np.ndarray:
        """(replicates, width), or (replicates, strata, width): the values' sums under each one's weights."""
        backend, draws = self.sharded.backend, len(self.units) * -(-self.width // 8)
        # Workers that hold no shard borrow them, where that is cheap, and take some of the replicates.
        borrow = backend.shares_memory or self.stored_values <= MOST_BORROWED_VALUES
        spare = backend.workers // len(set(self.sharded.owners)) if borrow else 1
        sums = []
        for numbers in in_rounds(replicates, draws, backend.workers):
            parts = split_for_workers(numbers, draws, spare)
            with np.errstate(all="ignore"):
                sums += map_merge_each(
                    self.sharded, [partial(self.reader.sums, scheme, part, by_stratum) for part in parts], add
                )
        return np.concatenate(sums) if by_stratum else np.concatenate(sums)[:, 0]

    def totals(self) -> np.ndarray:
        return self.sums(Unweighted((0, 0), self.reader.offsets), np.zeros(1, np.int64))[0]

    def central_powers(self) -> tuple[np.ndarray, np.ndarray]:
        """The sums of the values' squares and cubes, about the mean of their own stratum."""
        with np.errstate(all="ignore"):
            count, first, second, third = map_merge(self.sharded, self.reader.power_sums, add)
            mean = first / count.clip(1)
            squares = second - first * mean
            # What is left of a constant column is rounding.
            varies = squares > 1e-13 * second
            cubes = third - mean * (3 * second - 2 * first * mean)
            return (squares * varies).sum(axis=0), (cubes * varies).sum(axis=0)

    def centred(self) -> np.ndarray:
        """(all units, width): the values less the mean of their stratum, and 0 for other samples' units."""
        offsets = self.reader.offsets
        values = np.zeros((offsets[-1], self.width))
        for first, piece in map_merge(self.sharded, self.reader.pieces, add):
            values[first : first + len(piece)] = piece
        return centred_in_strata(values, offsets)


def centred_in_strata(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    sizes = np.diff(offsets)
    return values - np.repeat(np.add.reduceat(values, offsets[:-1]) / sizes[:, None], sizes, axis=0)
