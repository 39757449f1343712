"""Bin the features to bytes, with cut points from a sample that spans all shards."""

from functools import partial
from typing import Any

import numpy as np
import psutil

from gpudds.bsp.mapping import shard_tasks
from gpudds.containers import layout
from gpudds.containers.darray import Names
from gpudds.containers.observations import Observations
from gpudds.models.forest.reading import check_no_infinity, dense_tiles
from gpudds.models.forest.settings import MOST_BINS
from gpudds.runtime.backend import Backend, Task
from gpudds_kernels.arrays import namespace, to_host
from gpudds_kernels.cpu.bins import choose_bins
from gpudds_kernels.forest_operations import BYTE_BINS, Binning, bin_rows

SAMPLE_VALUES = 1 << 24
SAMPLE_ROWS = (1 << 11, 1 << 17)
"""The cuts come from as many rows as make `SAMPLE_VALUES`, within these limits."""

REPEATS, MOST_LEVELS = 8, 4095
"""A feature whose values each come this often on average is discrete: its neighbours may be unrelated."""

FEW_FEATURES = 4
"""Trees cut each of a few features so often that they would use up a byte's bins."""

MOST_ROWS = (1 << 30) - 1
"""Nodes are numbered in 32 bits."""


def check_size(rows: Observations) -> None:
    if rows.n > MOST_ROWS:
        raise ValueError(f"a forest takes at most {MOST_ROWS:,} rows, not {rows.n:,}; fit it to a sample")
    if rows.n * rows.p > (memory := psutil.virtual_memory().total):
        raise ValueError(
            f"a forest holds a byte for each value of X, and {rows.n:,} x {rows.p:,} of them exceed "
            f"this machine's {memory / 1e9:.3g} GB; fit it to fewer rows or columns"
        )


def _sample_rows(candidates: np.ndarray, p: int) -> np.ndarray:
    """One from each of some equal runs. Multiples of the golden ratio avoid any period in the data."""
    size = int(np.clip(SAMPLE_VALUES // p, *SAMPLE_ROWS))
    if len(candidates) <= size:
        return candidates
    runs = np.arange(size)
    return candidates[((runs + runs * 0.6180339887498949 % 1) * (len(candidates) / size)).astype(np.int64)]


def _survey(
    chosen: np.ndarray, ranged: bool, p: int, names: Names, shard: Any, first_row: int
) -> tuple[list[np.ndarray], np.ndarray]:
    """A shard's chosen rows and, if `ranged`, each feature's least and greatest value."""
    samples, extremes = [], np.array([[np.inf], [-np.inf]]).repeat(p, 1)
    for row, tile in dense_tiles(shard, first_row, p):
        check_no_infinity(tile, row, names)
        xp, own = namespace(tile), chosen[slice(*chosen.searchsorted([row, row + len(tile)]))] - row
        samples.append(to_host(tile if len(own) == len(tile) else tile[xp.asarray(own)]))
        if ranged:
            known = tile == tile
            extremes[0] = np.minimum(extremes[0], to_host(xp.where(known, tile, np.inf).min(axis=0)))
            extremes[1] = np.maximum(extremes[1], to_host(xp.where(known, tile, -np.inf).max(axis=0)))
    return samples, extremes


def _bins_of(samples: list[np.ndarray], features: slice, max_bins: int | None) -> tuple[np.ndarray, ...]:
    """For some features: how many bins each has, then all their lows, highs and cuts."""
    ordered = np.empty((features.stop - features.start, sum(map(len, samples))))
    np.concatenate([sample[:, features].T for sample in samples], axis=1, out=ordered)
    ordered.sort()
    distinct = np.count_nonzero(ordered[:, 1:] > ordered[:, :-1], axis=1) + 1
    most = np.minimum(distinct, max_bins or (MOST_BINS if samples[0].shape[1] <= FEW_FEATURES else BYTE_BINS))
    if max_bins is None:
        most = np.where(distinct <= min(ordered.shape[1] // REPEATS, MOST_LEVELS), distinct, most)
    edges, first_bin = np.empty((3, most.sum())), np.empty(len(ordered) + 1, np.int64)
    choose_bins(ordered, most, *edges, first_bin)
    return np.diff(first_bin), *edges[:, : first_bin[-1]]


def choose_binning(
    rows: Observations, candidates: np.ndarray, max_bins: int | None, host: Backend
) -> Binning:
    """The same bins on any layout. `candidates` are the rows that count, and `host` runs in this process."""
    chosen = _sample_rows(candidates, rows.p)
    ranged = len(chosen) < len(candidates)
    surveys = rows.sharded.backend.run(
        shard_tasks(rows.sharded, partial(_survey, chosen, ranged, rows.p, rows.names))
    )
    samples = [sample for found, _ in surveys for sample in found]
    if ranged:  # The sample may have missed a rare value, such as the ones of an indicator.
        least, greatest = np.stack([extremes for _, extremes in surveys], axis=1)
        ends = np.stack([least.min(axis=0), greatest.max(axis=0)])
        samples.append(np.where(np.isinf(ends), np.nan, ends))
    sizes = layout.shard_sizes(None, rows.p, 8 * len(chosen) * rows.p, host.workers)
    tasks = [
        Task(k, partial(_bins_of, samples, part, max_bins)) for k, part in enumerate(layout.spans(sizes))
    ]
    counts, *edges = map(np.concatenate, zip(*host.run(tasks), strict=True))
    return Binning(np.r_[0, counts.cumsum()], np.r_[0, (1 + (counts > BYTE_BINS)).cumsum()], *edges)


def _bin_shard(binning: Binning, shard: Any, first_row: int) -> list[np.ndarray]:
    return [to_host(bin_rows(tile, binning)) for _, tile in dense_tiles(shard, 0, shard.shape[1])]


def gathered_codes(rows: Observations, binning: Binning) -> np.ndarray:
    """uint8 (planes, rows). Each shard is binned on its own device, and only the bytes travel."""
    shards = rows.sharded.backend.run(shard_tasks(rows.sharded, partial(_bin_shard, binning)))
    codes = np.empty((binning.first_plane[-1], rows.n), np.uint8)
    return np.concatenate([tile for shard in shards for tile in shard], axis=1, out=codes)
