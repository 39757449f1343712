"""What a built-in statistic works on: the data, or one group of it, with the design and the scheme."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from gpudds.bsp.mapping import map_keep, map_merge, shard_tasks
from gpudds.containers.labels import Labels, zipped
from gpudds.containers.observations import Observations
from gpudds.resample.design import Design
from gpudds.resample.schemes import Scheme, Unweighted
from gpudds.resample.table import Table
from gpudds.resample.unit_values import Compute, UnitValues, cluster_totals
from gpudds.runtime.caching import cached_property
from gpudds.runtime.sharded import Sharded
from gpudds.runtime.tiles import tiles
from gpudds.runtime.worker import current_device
from gpudds.summaries.moments import Moments, merge_moments, sample_median, shard_moments
from gpudds_kernels.arrays import Array, device_namespace

SOME_ROWS = 255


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
    last_totals: dict[Hashable, np.ndarray] = field(default_factory=dict, compare=False)
    """Cluster totals cover every group, so the next one can use them if it sums the same things."""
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
        return Columns(self, tuple(positions), self.table.numeric(positions, passes=self.count))


@dataclass(frozen=True)
class Columns:
    """Some numeric columns of a sample."""

    sample: Sample
    positions: tuple[int, ...]
    all_rows: Observations
    """The columns with every group's rows, so that an error gives the caller's own row number."""

    @cached_property
    def _own(self) -> tuple[Observations, Sharded | None]:
        sample, rows = self.sample, self.all_rows
        if sample.group is None or sample.groups is None or sample.design.of_rows is None:
            return rows, sample.design.of_rows
        together = zipped(rows.sharded, sample.groups.codes, sample.design.of_rows)
        pairs = map_keep(together, partial(_group_rows, sample.group, rows.p))
        sizes = tuple(pairs.backend.run(shard_tasks(pairs, _length)))
        kept, units = (replace(map_keep(pairs, partial(_item, k)), sizes=sizes) for k in range(2))
        return replace(rows, sharded=kept, n=sum(sizes), ndim=2), units

    @property
    def rows(self) -> Observations:
        """The sample's own rows. A group's are a copy."""
        return self._own[0]

    @property
    def of_rows(self) -> Sharded | None:
        return self._own[1]

    @property
    def p(self) -> int:
        return self.all_rows.p

    def some_rows(self) -> np.ndarray:
        """A few hundred of the sample's rows, the same on any layout."""
        sample, rows = self.sample, self.all_rows
        if sample.group is not None and sample.groups is not None and sample.design.clustered:
            count = SOME_ROWS * len(sample.groups.levels)
            codes = replace(rows, sharded=sample.groups.codes, p=1).sample(count)[:, 0]
            if (codes == sample.group).any():  # This spares the copy, which cluster totals do not need.
                return rows.sample(count)[codes == sample.group]
        return self.rows.sample(SOME_ROWS)

    def robust_shift(self) -> np.ndarray:
        """The medians of a fixed subsample. A mean would be spoilt by one huge outlier."""
        return sample_median(self.some_rows())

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

    def unit_values(self, compute: Compute, width: int, key: Hashable = None) -> UnitValues:
        """The values that `compute` makes of each row, added up within each unit. `key` names `compute`."""
        design, units = self.sample.design, self.sample.units
        if design.codes is None or design.of_clusters is None:
            return UnitValues.of_rows(
                self.rows.sharded, self.p, self.of_rows, compute, width, design.offsets, units
            )
        known, full_key = self.sample.last_totals, (self.positions, key)
        totals = known.pop(full_key, None)
        known.clear()
        if totals is None:
            totals = cluster_totals(self.all_rows.sharded, design.codes, design.units, compute, width)
        if key is not None and self.sample.group is not None:
            known[full_key] = totals
        if design.strata is not None:
            totals = totals.take(design.clusters_by_unit[units.start : units.stop], axis=0)
        return UnitValues.of_table(self.all_rows.sharded.backend, totals, design.offsets, units)
