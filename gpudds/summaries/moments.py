"""Count, mean and centred scatter, merged as in Qu, Ostrouchov, Samatova and Geist (2002)."""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from gpudds.bsp.mapping import merge_tiles
from gpudds.runtime.tiles import tiles
from gpudds.summaries.centre import Centre, merge_centres
from gpudds_kernels.arrays import Array, namespace, to_host
from gpudds_kernels.operations import project, shifted_gram

ORIGIN_SAMPLE = 63

MOST_CANCELLED = 0.75
"""The largest share of a sum of squares that centring may remove: it costs two bits."""


class Moments(NamedTuple):
    """`scatter` is the sum of the centred rows' outer products. Non-finite input makes it non-finite."""

    centre: Centre
    scatter: np.ndarray


def merge_moments(a: Moments | None, b: Moments | None) -> Moments | None:
    """None stands for no rows."""
    if a is None or b is None:
        return a or b
    with np.errstate(all="ignore"):
        centre, between = merge_centres(a.centre, b.centre)
        scatter = between[:, None] * between
        scatter += a.scatter
        scatter += b.scatter
    return Moments(centre, scatter)


def sample_median(sample: np.ndarray) -> np.ndarray:
    """A middle value of each column. Whatever the outliers, a median is within a deviation of the mean."""
    return np.sort(sample, axis=0)[len(sample) // 2].astype(np.float64)


def tile_moments(tile: Array) -> Moments:
    """One pass about a sampled origin, and a second about the mean if that origin proves to be far off."""
    rows = len(tile)
    origin = sample_median(to_host(tile[:: max(rows // ORIGIN_SAMPLE, 8)]))
    with np.errstate(all="ignore"):
        sums, scatter = shifted_gram(tile, origin)
        if (sums * sums > MOST_CANCELLED * rows * scatter.diagonal()).any():
            origin = origin + sums / rows
            sums, scatter = shifted_gram(tile, origin)
        excess = sums * rows**-0.5
        scatter -= excess[:, None] * excess
        return Moments(Centre(rows, origin, sums / rows), scatter)


def _least_rows(shard: Any) -> int:
    """With fewer rows than this, a tile's merge would cost as much as its arithmetic."""
    return 2 * prod(shard.shape[1:])


def shard_moments(shard: Any, first_row: int) -> Moments | None:
    return merge_tiles(
        (tile_moments(tile) for _, tile in tiles(shard, min_rows=_least_rows(shard))), merge_moments
    )


def projected_moments(centre: Centre, matrix: np.ndarray, shard: Any, first_row: int) -> Moments | None:
    """The moments of `(shard - mean) @ matrix`."""

    def summarise(tile: Array) -> Moments:
        projected = namespace(tile).empty((len(tile), matrix.shape[1]))
        project(tile, centre.origin, centre.offset, matrix, projected)
        return tile_moments(projected)

    pieces = tiles(shard, scratch_columns=matrix.shape[1], min_rows=_least_rows(shard))
    return merge_tiles((summarise(tile) for _, tile in pieces), merge_moments)
