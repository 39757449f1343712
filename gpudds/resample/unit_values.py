"""A few numbers for each unit, made a tile at a time where the rows are, and their weighted sums."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from operator import add
from typing import Any, NamedTuple

import numpy as np

from gpudds.bsp.mapping import map_merge, map_merge_each
from gpudds.containers.labels import zipped
from gpudds.containers.layout import scatter, shard_sizes
from gpudds.resample.schemes import Scheme
from gpudds.resample.sharing import aligned_product, in_rounds, split_for_workers, workers_to_a_shard
from gpudds.resample.strata import SMALL_STRATUM, SPAN_UNITS, stretches
from gpudds.runtime.backend import Backend
from gpudds.runtime.sharded import Sharded
from gpudds.runtime.tiles import scratch_values, tiles
from gpudds.runtime.worker import current_device, make_resident
from gpudds_kernels.arrays import Array, device_namespace, namespace, to_host
from gpudds_kernels.operations import BLOCK_ROWS
from gpudds_kernels.resampling import add_to_groups

MOST_CLUSTER_TOTALS = 1 << 29

DRAWS_PER_CALL = 1 << 15
"""A stratum with fewer draws than this, in all replicates, does not repay a call of its own."""

WEIGHTS_PER_RUN = 1 << 19

Compute = Callable[[Array], Array]
"""Turns a tile into a C-ordered float64 matrix with as many rows, on the same device."""


def _composed(first: Compute, second: Compute, tile: Array) -> Array:
    return second(first(tile))


def _unchanged(tile: Array) -> Array:
    return tile


class _Run(NamedTuple):
    """The values of some strata's units. Within each stratum those are consecutive."""

    strata: np.ndarray
    starts: np.ndarray
    """Where each stratum starts among the values."""
    firsts: np.ndarray
    """The unit there."""
    values: Array

    @property
    def units(self) -> np.ndarray:
        if self.firsts[-1] - self.firsts[0] == self.starts[-1]:
            return np.arange(self.firsts[0], self.firsts[0] + len(self.values))
        lengths = np.diff(self.starts, append=len(self.values))
        return (self.firsts - self.starts).repeat(lengths) + np.arange(len(self.values))


@dataclass(frozen=True)
class _Reader:
    """A shard is rows that are consecutive units from `first_unit` on, or else (rows, their units)."""

    compute: Compute
    width: int
    scratch: int
    offsets: np.ndarray
    first_unit: int

    def _tiles(self, shard: Any, first_row: int, least: int = 1) -> Iterator[tuple[int, Array | None, Array]]:
        """Yield each tile's first unit, or else all its units if they are not consecutive, and its values."""
        rows, units = shard if isinstance(shard, tuple) else (shard, None)
        # A run draws the blocks at its ends in full, so interleaved strata need longer tiles.
        least = max(least, 1 if units is None else 4 * BLOCK_ROWS * (len(self.offsets) - 1))
        for row, tile in tiles(
            rows,
            first_row,
            scratch_columns=self.scratch,
            min_rows=least + 2 * BLOCK_ROWS * (least > 1),
            align=BLOCK_ROWS,
        ):
            own = None if units is None else make_resident(units[row - first_row :][: len(tile)])
            yield self.first_unit + row, own, self.compute(tile)

    def runs(
        self, shard: Any, first_row: int, small: int, span: int = SPAN_UNITS, least: int = 1
    ) -> Iterator[_Run]:
        """Strata of up to `small` units come together, some `span` units at a time, and others alone."""
        for first, own, values in self._tiles(shard, first_row, least):
            if own is None:
                low, high = self.offsets.searchsorted([first, first + len(values) - 1], "right").tolist()
                if low == high:
                    yield _Run(np.array([low - 1]), np.zeros(1, np.int64), np.array([first]), values)
                    continue
                strata, firsts = np.arange(low - 1, high), self.offsets[low - 1 : high].copy()
                firsts[0] = first
                starts = firsts - first
            else:
                xp = namespace(values)
                order = xp.argsort(own)
                own, values = own[order], values.take(order, axis=0)
                places = xp.searchsorted(own, xp.asarray(self.offsets))
                [strata] = to_host(places[1:] > places[:-1]).nonzero()
                starts = to_host(places)[strata]
                firsts = to_host(own[xp.asarray(starts)])
            for run in stretches(strata, self.offsets, small, starts, span):
                start, stop = (
                    int(starts[run.start]),
                    int(starts[run.stop]) if run.stop < len(starts) else None,
                )
                yield _Run(strata[run], starts[run] - start, firsts[run], values[start:stop])

    @np.errstate(all="ignore")
    def sums(
        self, scheme: Scheme, count: int, apart: bool, replicates: np.ndarray, shard: Any, first_row: int
    ) -> np.ndarray:
        """The `replicates` are some of `count`. That decides the runs, so the bits do not depend on which."""
        small, span = min(DRAWS_PER_CALL // count, SMALL_STRATUM), max(WEIGHTS_PER_RUN // count, SPAN_UNITS)
        sums = np.zeros((len(replicates), len(self.offsets) - 1 if apart else 1, self.width))
        for run in self.runs(shard, first_row, small, span, scheme.least_span):
            if len(run.strata) == 1:
                stratum = int(run.strata[0])
                first = int(run.firsts[0] - self.offsets[stratum])
                sums[:, stratum if apart else 0] += scheme.sums(stratum, first, run.values, replicates)
                continue
            for some, weights in scheme.in_batches(run.units, replicates, apart * run.values.size):
                if apart:
                    terms = to_host(weights[:, :, None] * run.values)
                    sums[some, run.strata] += np.add.reduceat(terms, run.starts, axis=1)
                else:
                    sums[some, 0] += aligned_product(weights, run.values)
        return sums

    @np.errstate(all="ignore")
    def squares(
        self, scheme: Scheme, replicates: np.ndarray, slopes: np.ndarray, shard: Any, first_row: int
    ) -> np.ndarray:
        sums = np.zeros((len(replicates), slopes.shape[2]))
        for run in self.runs(shard, first_row, SMALL_STRATUM):
            all_units, xp = run.units, namespace(run.values)
            for start in range(0, len(all_units), SPAN_UNITS):
                units, values = all_units[start : start + SPAN_UNITS], run.values[start : start + SPAN_UNITS]
                for some, weights in scheme.in_batches(units, replicates, len(units) * sums.shape[1]):
                    parts = values @ xp.asarray(slopes[some])
                    parts *= parts
                    sums[some] += to_host(weights[:, None] @ parts)[:, 0]
        return sums

    @np.errstate(all="ignore")
    def power_sums(self, shard: Any, first_row: int) -> np.ndarray:
        sums = np.zeros((4, len(self.offsets) - 1, self.width))
        for strata, starts, _, values in self.runs(shard, first_row, SMALL_STRATUM, 8 * SPAN_UNITS):
            if len(strata) > 1:
                x = to_host(values)
                own = slice(strata[0], strata[-1] + 1) if strata[-1] - strata[0] < len(strata) else strata
                sums[:, own] += np.add.reduceat([np.ones_like(x), x, x * x, x * x * x], starts, axis=1)
                continue
            ones, squares, alone = namespace(values).ones(len(values)), values * values, sums[:, strata[0]]
            alone[0] += len(values)
            alone[1] += to_host(ones @ values)
            alone[2] += to_host(ones @ squares)
            squares *= values
            alone[3] += to_host(ones @ squares)
        return sums

    @np.errstate(all="ignore")
    def totals(self, shard: Any, first_row: int) -> np.ndarray:
        totals = np.zeros(self.width)
        for _, _, values in self._tiles(shard, first_row):
            totals += to_host(namespace(values).ones(len(values)) @ values)
        return totals

    @np.errstate(all="ignore")
    def place(self, out: np.ndarray | None, shard: Any, first_row: int) -> list[tuple[Any, np.ndarray]]:
        """Write the values at their units' places in `out`, or else give the places and the values."""
        pieces = []
        for first, own, values in self._tiles(shard, first_row):
            first -= self.first_unit
            places = slice(first, first + len(values)) if own is None else to_host(own) - self.first_unit
            if out is None:
                pieces.append((places, to_host(values)))
            else:
                out[places] = to_host(values)
        return pieces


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
        """Each row is a unit. If strata lie mingled and the values are few, they are put in order once."""
        reader = _Reader(compute, width, width, offsets, units.start)
        found = cls(rows if of_rows is None else zipped(rows, of_rows), reader, units, len(units) * columns)
        if of_rows is None or not found._few:
            return found
        return cls.of_table(rows.backend, found.gathered(), offsets, units)

    @classmethod
    def of_table(
        cls,
        backend: Backend,
        table: np.ndarray,
        offsets: np.ndarray,
        units: range,
        rows: int = 32 * BLOCK_ROWS,
    ) -> "UnitValues":
        # Shards of one size for any number of workers, so that the bits do not depend on that.
        sizes = shard_sizes(-(-len(table) // rows), len(table), table.size, backend.workers)
        sharded = scatter(backend, table, sizes, 0, resident=True)
        return cls.of_rows(sharded, table.shape[1], None, _unchanged, table.shape[1], offsets, units)

    @property
    def width(self) -> int:
        return self.reader.width

    @property
    def _few(self) -> bool:
        """Whether the values may be gathered."""
        return len(self.units) * self.width <= 4 * scratch_values()

    def mapped(self, compute: Compute, width: int) -> "UnitValues":
        composed = partial(_composed, self.reader.compute, compute)
        return replace(
            self, reader=replace(self.reader, compute=composed, width=width, scratch=self.width + width)
        )

    def in_small_tiles(self, temporaries: int) -> "UnitValues":
        """For values that take this many arrays as wide to make, so that those stay in the cache."""
        return replace(self, reader=replace(self.reader, scratch=temporaries * self.reader.scratch))

    def _divided(
        self, count: int, draws: int, job: Callable[[np.ndarray], Callable[[Any, int], np.ndarray]]
    ) -> np.ndarray:
        """Add up `job(numbers)` over the shards, for parts of `range(count)`, and join the results."""
        spare, sums = workers_to_a_shard(self.sharded, self.stored_values), []
        for numbers in in_rounds(np.arange(count), draws, self.sharded.backend.workers):
            with np.errstate(all="ignore"):
                jobs = [job(part) for part in split_for_workers(numbers, draws, spare)]
                sums += map_merge_each(self.sharded, jobs, add)
        return np.concatenate(sums)

    def sums(self, scheme: Scheme, replicates: np.ndarray, *, by_stratum: bool = False) -> np.ndarray:
        """(replicates, width), or (replicates, strata, width): the values' sums under each one's weights."""
        units, offsets = self.units, self.reader.offsets
        if (
            len(self.sharded.sizes) > 1
            and scheme.least_span >= offsets[-1]
            and len(offsets) == 2
            and self._few
        ):
            # Each shard would make all the draws, so the workers divide the replicates instead.
            whole = self.of_table(self.sharded.backend, self.gathered(), offsets, units, len(units))
            return whole.sums(scheme, replicates, by_stratum=by_stratum)
        read = partial(self.reader.sums, scheme, len(replicates), by_stratum)
        draws = len(self.units) * -(-self.width // 8)
        sums = self._divided(len(replicates), draws, lambda part: partial(read, replicates[part]))
        return sums if by_stratum else sums[:, 0]

    def squares(self, scheme: Scheme, replicates: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """(replicates, k): the weighted sums of the squares of each one's `values @ slopes[r]`."""
        read, draws = partial(self.reader.squares, scheme), len(self.units) * -(-slopes[0].size // 8)
        return self._divided(
            len(replicates), draws, lambda part: partial(read, replicates[part], slopes[part])
        )

    def totals(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            return map_merge(self.sharded, self.reader.totals, add)

    def central_powers(self) -> tuple[np.ndarray, np.ndarray]:
        """The sums of the values' squares and cubes, about the mean of their own stratum."""
        with np.errstate(all="ignore"):
            count, first, second, third = map_merge(self.sharded, self.reader.power_sums, add)
            mean = first / np.maximum(count, 1)
            squares = second - first * mean
            # What is left of a constant column is rounding.
            varies = squares > 1e-13 * second
            cubes = third - mean * (3 * second - 2 * first * mean)
            return (squares * varies).sum(axis=0), (cubes * varies).sum(axis=0)

    def gathered(self) -> np.ndarray:
        """(units, width), in the units' order."""
        values = np.empty((len(self.units), self.width))
        place = partial(self.reader.place, values if self.sharded.backend.shares_memory else None)
        for places, piece in map_merge(self.sharded, place, add):
            values[places] = piece
        return values

    def centred(self) -> np.ndarray:
        """(all units, width): the values less the mean of their stratum, and 0 for other samples' units."""
        offsets = self.reader.offsets
        others = self.units.start, offsets[-1] - self.units.stop
        return centred_in_strata(np.pad(self.gathered(), [others, (0, 0)]), offsets)


def centred_in_strata(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    sizes = np.diff(offsets)
    return values - np.repeat(np.add.reduceat(values, offsets[:-1]) / sizes[:, None], sizes, axis=0)
