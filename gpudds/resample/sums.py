"""Sums of per-row features, over the sample and over each of its bootstrap replicates."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import add
from typing import Any

import numpy as np

from gpudds.bsp.mapping import map_merge, map_merge_each
from gpudds.containers.observations import Observations
from gpudds.runtime.tiles import batches, tiles
from gpudds_kernels.arrays import Array, to_host
from gpudds_kernels.operations import BLOCK_ROWS, Key, resampled_sums

LEAST_DRAWS_PER_WORKER = 1 << 18
"""With fewer draws than this, handing replicates to another worker takes longer than drawing them."""

MOST_BORROWED_VALUES = 1 << 21
"""Idle workers in other processes may each take a copy of data up to this size."""


@dataclass(frozen=True)
class Features:
    """`compute` turns a tile into a C-ordered float64 array of `width` columns, on the tile's device."""

    compute: Callable[[Array], Array]
    width: int


def _feature_tiles(features: Features, shard: Any, first_row: int) -> Any:
    for row, tile in tiles(shard, first_row, scratch_columns=features.width, align=BLOCK_ROWS):
        with np.errstate(all="ignore"):
            values = features.compute(tile)
        yield row, values


def _shard_totals(features: Features, shard: Any, first_row: int) -> np.ndarray:
    totals = np.zeros(features.width)
    for _, values in _feature_tiles(features, shard, first_row):
        with np.errstate(all="ignore"):
            # NumPy adds pairwise only along contiguous memory.
            totals += to_host(values.T.copy().sum(axis=1))
    return totals


def sample_sums(rows: Observations, features: Features) -> np.ndarray:
    """Each feature's sum over the rows. Raises for a NaN or infinity, or if a sum overflows."""
    with np.errstate(all="ignore"):
        totals = map_merge(rows.sharded, partial(_shard_totals, features), add)
    if not np.isfinite(totals).all():
        rows.check_finite()
        raise ValueError("the data is too large: its sums overflow float64; rescale it")
    return totals


def _shard_sums(
    features: Features, n: int, key: Key, replicates: np.ndarray, shard: Any, first_row: int
) -> np.ndarray:
    sums = np.zeros((len(replicates), features.width))
    for row, values in _feature_tiles(features, shard, first_row):
        steps = max(len(values), BLOCK_ROWS) * -(-features.width // 8)
        for batch in batches(len(replicates), steps, least=64):
            sums[batch] += resampled_sums(values, row, n, key, replicates[batch])
    return sums


def replicate_groups(rows: Observations, replicates: np.ndarray) -> list[np.ndarray]:
    """Divide the replicates, if there are workers that hold no shard and can cheaply borrow them."""
    backend = rows.sharded.backend
    spare = backend.workers // len(set(rows.sharded.owners))
    if not backend.shares_memory and rows.n * rows.p > MOST_BORROWED_VALUES:
        spare = 1
    worthwhile = max(rows.n, 256) * len(replicates) // LEAST_DRAWS_PER_WORKER
    return np.array_split(replicates, max(min(spare, worthwhile, len(replicates)), 1))


def replicate_sums(rows: Observations, features: Features, key: Key, replicates: np.ndarray) -> np.ndarray:
    """(replicates, features): each feature's sum over the rows that each replicate draws."""
    jobs = [
        partial(_shard_sums, features, rows.n, key, group) for group in replicate_groups(rows, replicates)
    ]
    return np.concatenate(map_merge_each(rows.sharded, jobs, add))
