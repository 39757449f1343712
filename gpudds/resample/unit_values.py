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
from gpudds.resample.sharing import ALIGNMENT, in_rounds, split_for_workers
from gpudds.runtime.backend import Backend
from gpudds.runtime.sharded import Sharded
from gpudds.runtime.tiles import tiles
from gpudds.runtime.worker import check_cancelled, current_device, make_resident
from gpudds_kernels.arrays import Array, device_namespace, namespace, to_host
from gpudds_kernels.operations import BLOCK_ROWS
from gpudds_kernels.resampling import add_to_groups

MOST_BORROWED_VALUES = 1 << 21
"""Idle workers in other processes may each take a copy of data up to this size."""

MOST_CLUSTER_TOTALS = 1 << 29

MANY_STRATA = SMALL_STRATUM = 256
SPAN_UNITS = 4096
DRAWS_PER_CALL = 3000
"""A call for each stratum costs as much as making this many more draws jointly."""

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

    @property
    def many_small_strata(self) -> bool:
        return len(self.offsets) > MANY_STRATA and np.diff(self.offsets).max() <= SMALL_STRATUM

    def _tiles(self, shard: Any, first_row: int, whole: bool) -> Iterator[tuple[int, Array | None, Array]]:
        """Yield each tile's first row, its units unless they are consecutive, and their values, by unit."""
        rows, units = shard if isinstance(shard, tuple) else (shard, None)
        # A run draws the blocks at its ends in full, so interleaved strata need longer tiles.
        least = rows.shape[0] if whole else 1 if units is None else 4 * BLOCK_ROWS * (len(self.offsets) - 1)
        for row, tile in tiles(
            rows, first_row, scratch_columns=self.scratch, min_rows=least, align=BLOCK_ROWS
        ):
            with np.errstate(all="ignore"):
                values = self.compute(tile)
            if units is None:
                yield row, None, values
            else:
                own = make_resident(units[row - first_row :][: len(tile)])
                order = namespace(values).argsort(own)
                yield row, own[order], values.take(order, axis=0)

    def _spans(self, shard: Any, first_row: int) -> Iterator[tuple[np.ndarray, Array]]:
        """Yield rising units, of any strata, and their values."""
        for row, own, values in self._tiles(shard, first_row, False):
            units = self.first_unit + row + np.arange(len(values)) if own is None else to_host(own)
            for start in range(0, len(units), SPAN_UNITS):
                yield units[start : start + SPAN_UNITS], values[start : start + SPAN_UNITS]

    def _strata_of(self, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The strata of rising units, and where each starts among them."""
        return np.unique(self.offsets.searchsorted(units, "right") - 1, return_index=True)

    def runs(self, shard: Any, first_row: int, whole: bool = False) -> Iterator[tuple[int, int, Array]]:
        """Yield the values of consecutive units: their stratum, the first one's number in it, and them."""
        for row, own, values in self._tiles(shard, first_row, whole):
            if own is None:
                cuts = (self.offsets - (self.first_unit + row)).clip(0, len(values))
                firsts = self.first_unit + row + cuts
            else:
                xp = namespace(values)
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

    def joint_sums(
        self, scheme: Scheme, replicates: np.ndarray, apart: bool, shard: Any, first_row: int
    ) -> np.ndarray:
        """`sums`, with no call for each stratum."""
        sums = np.zeros((len(replicates), len(self.offsets) - 1 if apart else 1, self.width))
        for units, values in self._spans(shard, first_row):
            strata, starts = self._strata_of(units)
            for part in (slice(start, start + ALIGNMENT) for start in range(0, len(replicates), ALIGNMENT)):
                check_cancelled()
                weights = scheme.joint_weights(units, replicates[part])
                with np.errstate(all="ignore"):
                    if apart:
                        terms = to_host(weights[:, :, None] * values)
                        sums[part, strata] += np.add.reduceat(terms, starts, axis=1)
                    else:
                        sums[part, 0] += to_host(weights @ values)
        return sums

    def joint_power_sums(self, shard: Any, first_row: int) -> np.ndarray:
        sums = np.zeros((4, len(self.offsets) - 1, self.width))
        for units, values in self._spans(shard, first_row):
            (strata, starts), x = self._strata_of(units), to_host(values)
            with np.errstate(all="ignore"):
                sums[:, strata] += np.add.reduceat([np.ones_like(x), x, x * x, x * x * x], starts, axis=1)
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
        reader, sums = self.reader, []
        few_draws = len(replicates) * reader.offsets[-1] < DRAWS_PER_CALL * len(reader.offsets)
        jointly = few_draws and scheme.has_joint_weights and reader.many_small_strata
        read = reader.joint_sums if jointly else reader.sums
        for numbers in in_rounds(replicates, draws, backend.workers):
            parts = split_for_workers(numbers, draws, spare)
            with np.errstate(all="ignore"):
                sums += map_merge_each(
                    self.sharded, [partial(read, scheme, part, by_stratum) for part in parts], add
                )
        return np.concatenate(sums) if by_stratum else np.concatenate(sums)[:, 0]

    def totals(self) -> np.ndarray:
        return self.sums(Unweighted((0, 0), self.reader.offsets), np.zeros(1, np.int64))[0]

    def central_powers(self) -> tuple[np.ndarray, np.ndarray]:
        """The sums of the values' squares and cubes, about the mean of their own stratum."""
        read = self.reader.joint_power_sums if self.reader.many_small_strata else self.reader.power_sums
        with np.errstate(all="ignore"):
            count, first, second, third = map_merge(self.sharded, read, add)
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
