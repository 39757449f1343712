"""What gets drawn. The units are rows or clusters, numbered stratum after stratum."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gpudds.bsp.mapping import map_keep, map_merge, shard_tasks
from gpudds.containers.labels import Labels, encode, gather, look_up, zipped
from gpudds.runtime.backend import Task
from gpudds.runtime.caching import cached_property
from gpudds.runtime.selection import inline_backend
from gpudds.runtime.sharded import Sharded
from gpudds_kernels.arrays import CPU, Array, namespace, to_host
from gpudds_kernels.resampling import ABSENT, MIXED, common_labels


@dataclass(frozen=True)
class Units:
    """A design's numbering, all in one process. It turns draws of units into draws of rows."""

    offsets: np.ndarray
    of_rows: np.ndarray | None
    """Each row's unit, or None if the two are numbered alike."""
    of_clusters: np.ndarray | None
    """Each cluster's unit, in the order of the sorted labels."""

    @cached_property
    def _members(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.of_rows is not None
        return np.argsort(self.of_rows, kind="stable"), np.r_[0, np.bincount(self.of_rows).cumsum()]

    @property
    def sizes(self) -> np.ndarray:
        """Each cluster's number of rows."""
        return np.diff(self._members[1])

    def rows(self, drawn: np.ndarray, *, in_place: bool = True) -> tuple[np.ndarray, np.ndarray | None]:
        """The rows of the drawn units and, with clusters, the number of the draw that gave each.

        With `in_place`, `drawn` has a unit for each unit's place, and row j's place gets row j's stratum.
        """
        if self.of_rows is None:
            return drawn, None
        members, starts = self._members
        if self.of_clusters is None:
            return members[drawn[self.of_rows] if in_place else drawn], None
        sizes = starts[drawn + 1] - starts[drawn]
        draw = np.repeat(np.arange(len(drawn)), sizes)
        return members[np.arange(len(draw)) + (starts[drawn] + sizes - sizes.cumsum())[draw]], draw

    def by_row(self, values: np.ndarray) -> np.ndarray:
        return values if self.of_rows is None else values[self.of_rows]

    def in_user_order(self, values: np.ndarray) -> np.ndarray:
        """A value for each unit, as one for each row or each cluster."""
        return self.by_row(values) if self.of_clusters is None else values[self.of_clusters]

    def in_unit_order(self, values: np.ndarray) -> np.ndarray:
        ordered = np.empty_like(values)
        ordered[self.in_user_order(np.arange(len(values)))] = values
        return ordered


@dataclass(frozen=True)
class Design:
    offsets: np.ndarray
    """Stratum s has the units from `offsets[s]` to `offsets[s + 1]`."""
    codes: Sharded | None = None
    """Each row's cluster if there are clusters, else its unit if there are strata."""
    of_clusters: np.ndarray | None = None
    strata: np.ndarray | None = None
    """(strata, label columns): each stratum's code in each of the columns that were crossed."""

    @property
    def clustered(self) -> bool:
        return self.of_clusters is not None

    @property
    def units(self) -> int:
        return int(self.offsets[-1])

    @cached_property
    def of_rows(self) -> Sharded | None:
        """Each row's unit, or None if the two are numbered alike."""
        if self.codes is None or self.of_clusters is None or self.strata is None:
            return self.codes
        return map_keep(self.codes, partial(look_up, self.of_clusters))

    @cached_property
    def clusters_by_unit(self) -> np.ndarray:
        return Units(self.offsets, None, self.of_clusters).in_unit_order(np.arange(self.units))

    @cached_property
    def gathered(self) -> Units:
        return Units(self.offsets, None if self.of_rows is None else gather(self.of_rows), self.of_clusters)


def _zip_codes(*columns: Sharded) -> tuple[Sharded, list[int]]:
    """Zip on the workers if any column is there. Also gives the place of each column in the tuples."""
    order = sorted(range(len(columns)), key=lambda k: columns[k].backend is inline_backend(CPU))
    return zipped(*(columns[k] for k in order)), np.argsort(order).tolist()


def _crossed_codes(places: list[int], sizes: list[int], shards: tuple[Array, ...], first_row: int) -> Array:
    crossed = 0
    for place, size in zip(places, sizes, strict=True):
        crossed = crossed * size + shards[place]
    return crossed


def _cross(columns: Sequence[Labels]) -> tuple[Sharded, np.ndarray]:
    """Codes for the combinations of labels that occur, and each combination."""
    if len(columns) == 1:
        return columns[0].codes, np.arange(len(columns[0].levels))[:, None]
    sizes = [len(column.levels) for column in columns]
    shards, places = _zip_codes(*(column.codes for column in columns))
    crossed = encode(map_keep(shards, partial(_crossed_codes, places, sizes)), "strata")
    return crossed.codes, np.column_stack(np.unravel_index(crossed.levels, sizes))


def _count_strata(strata: int, codes: Array, first_row: int) -> np.ndarray:
    if not len(codes):  # CuPy cannot count nothing.
        return np.zeros(strata, np.int64)
    return to_host(namespace(codes).bincount(codes, minlength=strata))


def _number_rows(leaps: np.ndarray, codes: Array) -> Array:
    """`leaps` takes each stratum from its place in this shard's sorted rows to its place among all units."""
    xp = namespace(codes)
    if len(leaps) < 1 << 16 or len(leaps) * len(codes) >= 1 << 62:  # Narrow integers get NumPy's radix sort.
        order = xp.argsort(codes.astype(np.min_scalar_type(len(leaps))), kind="stable")
    else:
        order = xp.sort(codes * len(codes) + xp.arange(len(codes))) % max(len(codes), 1)
    units = xp.asarray(leaps).take(codes)
    units[order] += xp.arange(len(codes))
    return units


def _stratified(codes: Sharded, strata: np.ndarray) -> Design:
    counts = np.array(codes.backend.run(shard_tasks(codes, partial(_count_strata, len(strata)))))
    offsets = np.r_[0, counts.sum(axis=0).cumsum()]
    leaps = offsets[:-1] + counts.cumsum(axis=0) - counts.cumsum(axis=1)
    shards = zip(codes.owners, leaps, codes.refs, strict=True)
    tasks = [Task(owner, partial(_number_rows, leap), (ref,)) for owner, leap, ref in shards]
    return Design(offsets, replace(codes, refs=codes.backend.keep(tasks)), strata=strata)


def _strata_of_clusters(
    clusters: int, places: list[int], shards: tuple[Array, ...], first_row: int
) -> np.ndarray:
    return common_labels(shards[places[0]], shards[places[1]], clusters)


def _merge_strata(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.where(a == ABSENT, b, np.where((b == ABSENT) | (a == b), a, MIXED))


def _clustered(cluster: Labels, codes: Sharded, strata: np.ndarray) -> Design:
    shards, places = _zip_codes(cluster.codes, codes)
    found = map_merge(shards, partial(_strata_of_clusters, len(cluster.levels), places), _merge_strata)
    if found.min() == MIXED:
        label = cluster.levels[[found.argmin()]].tolist()[0]
        raise ValueError(f"cluster {label!r} has rows in more than one stratum or group; it must lie in one")
    counts = np.bincount(found, minlength=len(strata))
    of_clusters = _number_rows(np.zeros(len(strata), np.int64), found)
    return Design(np.r_[0, counts.cumsum()], cluster.codes, of_clusters, strata)


def make_design(n: int, strata: Sequence[Labels] = (), cluster: Labels | None = None) -> Design:
    """Each combination of the `strata` labels is resampled apart, with the first column varying slowest."""
    if cluster is None:
        return _stratified(*_cross(strata)) if strata else Design(np.array([0, n]))
    clusters = len(cluster.levels)
    if clusters < 2:
        raise ValueError("there is only 1 cluster; at least 2 are needed")
    if strata:
        return _clustered(cluster, *_cross(strata))
    return Design(np.array([0, clusters]), cluster.codes, np.arange(clusters))
