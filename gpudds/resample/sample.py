"""What a built-in statistic works on: the data, or one group of it, with the design and the scheme."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gpudds.bsp.mapping import map_keep, map_merge, shard_tasks
from gpudds.containers.labels import Labels, zipped
from gpudds.containers.observations import Observations
from gpudds.resample.design import Design
from gpudds.resample.schemes import Scheme, Unweighted
from gpudds.resample.table import Table
from gpudds.resample.unit_values import Compute, UnitValues
from gpudds.runtime.sharded import Sharded
from gpudds.runtime.tiles import tiles
from gpudds.runtime.worker import current_device
from gpudds.summaries.moments import Moments, merge_moments, shard_moments
from gpudds_kernels.arrays import Array, device_namespace


def _group_rows(
    code: int, columns: int, shard: tuple[Any, Array, Array], first_row: int
) -> tuple[Array, Array]:
    rows, groups, units = shard
    xp = device_namespace(current_device())
    kept, kept_units = [], []
    for row, tile in tiles(rows, scratch_columns=1):
        inside = xp.flatnonzero(groups[row : row + len(tile)] == code)
        kept.append(tile.take(inside, axis=0) if tile.flags.c_contiguous else tile[inside])
        kept_units.append(units[row:].take(inside))
    if not kept:
        return xp.empty((0, columns)), units
    return xp.concatenate(kept), xp.concatenate(kept_units)


def _item(index: int, pair: tuple[Array, Array], first_row: int) -> Array:
    return pair[index]


def _length(pair: tuple[Array, Array], first_row: int) -> int:
    return len(pair[0])


@dataclass(frozen=True)
class Sample:
    table: Table
    design: Design
    scheme: Scheme
    count: int
    """The number of replicates."""
    groups: Labels | None = None
    """The labels that `compare` reads. They are the first of the design's strata."""
    group: int | None = None
    """The code of the one group whose rows this sample has."""
    sorted_draws: bool = False
    """Whether the draws address the positions of one sorted column."""

    @property
    def units(self) -> range:
        if self.group is None:
            return range(self.design.units)
        assert self.design.strata is not None
        first, stop = np.searchsorted(self.design.strata[:, 0], [self.group, self.group + 1])
        return range(self.design.offsets[first], self.design.offsets[stop])

    @property
    def original(self) -> tuple[Scheme, np.ndarray]:
        """A scheme and a replicate that stand for the sample itself."""
        return Unweighted(self.scheme.key, self.scheme.offsets), np.zeros(1, np.int64)

    def columns(self, positions: Sequence[int]) -> "Columns":
        rows = self.table.numeric(positions, passes=self.count)
        if self.group is None:
            return Columns(self, rows, rows, self.design.of_rows)
        assert self.groups is not None
        assert self.design.of_rows is not None
        together = zipped(rows.sharded, self.groups.codes, self.design.of_rows)
        pairs = map_keep(together, partial(_group_rows, self.group, rows.p))
        sizes = tuple(pairs.backend.run(shard_tasks(pairs, _length)))
        kept, units = (replace(map_keep(pairs, partial(_item, k)), sizes=sizes) for k in range(2))
        return Columns(self, replace(rows, sharded=kept, n=sum(sizes), ndim=2), rows, units)


@dataclass(frozen=True)
class Columns:
    """Some numeric columns of a sample."""

    sample: Sample
    rows: Observations
    all_rows: Observations
    """The same columns with every group's rows, so that an error gives the caller's own row number."""
    of_rows: Sharded | None

    @property
    def sizes_vary(self) -> bool:
        """Whether replicates differ in their number of rows."""
        return self.sample.design.clustered or not self.sample.scheme.keeps_sizes

    def moments(self) -> Moments:
        moments = map_merge(self.rows.sharded, shard_moments, merge_moments)
        assert moments is not None
        self.check_sums(moments.scatter)
        return moments

    def check_sums(self, sums: np.ndarray) -> None:
        if not np.isfinite(sums).all():
            self.all_rows.check_finite()
            raise ValueError("the data is too large: its sums overflow float64; rescale it")

    def unit_values(self, compute: Compute, width: int) -> UnitValues:
        """The values that `compute` makes of each row, added up within each unit."""
        layout = compute, width, self.sample.design.offsets, self.sample.units
        if self.of_rows is not None and self.sample.design.clustered:
            return UnitValues.of_clusters(self.rows.sharded, self.of_rows, *layout)
        return UnitValues.of_rows(self.rows.sharded, self.rows.p, self.of_rows, *layout)
