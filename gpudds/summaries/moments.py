"""Count, mean and centred scatter, merged as in Qu, Ostrouchov, Samatova and Geist (2002)."""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from gpudds.bsp.mapping import merge_tiles
from gpudds.summaries.centre import Centre, merge_centres
from gpudds.summaries.weighted import weighted_tiles
from gpudds_kernels.arrays import CPU, Array, namespace, to_host
from gpudds_kernels.csr import Csr
from gpudds_kernels.operations import shifted_gram, shifted_squares, transformed_gram
from gpudds_kernels.sparse_operations import expanded, lengths, take_columns, take_rows

ORIGIN_SAMPLE = 63

MOST_CANCELLED = 0.75
"""The largest share of a sum of squares that centring may remove: it costs two bits."""


class Moments(NamedTuple):
    """`scatter` is the sum of the centred rows' outer products. Non-finite input makes it non-finite.

    Where only each column's own sum of squares was asked for, `scatter` is that vector.
    """

    centre: Centre
    scatter: np.ndarray

    @property
    def squares(self) -> np.ndarray:
        return self.scatter.diagonal() if self.scatter.ndim == 2 else self.scatter


def _outer(row: np.ndarray, like: np.ndarray) -> np.ndarray:
    return row[:, None] * row if like.ndim == 2 else row * row


def merge_moments(a: Moments | None, b: Moments | None) -> Moments | None:
    """None stands for no rows."""
    if a is None or b is None:
        return a or b
    with np.errstate(all="ignore"):
        centre, between = merge_centres(a.centre, b.centre)
        scatter = _outer(between, a.scatter)
        scatter += a.scatter
        scatter += b.scatter
    return Moments(centre, scatter)


def sample_median(sample: np.ndarray) -> np.ndarray:
    """A middle value of each column. Whatever the outliers, a median is within a deviation of the mean."""
    return np.sort(sample, axis=0)[len(sample) // 2].astype(np.float64)


def _sparse_median(sample: Csr) -> np.ndarray:
    """Zero is a median of every column that is at most half full."""
    full, medians = np.flatnonzero(2 * lengths(sample, 0) > len(sample)), np.zeros(sample.shape[1])
    if len(full):
        medians[full] = sample_median(expanded(take_columns(sample, full)))
    return medians


def _sampled_origin(tile: Array, weights: Array | None) -> np.ndarray:
    step = max(len(tile) // ORIGIN_SAMPLE, 8)
    if isinstance(tile, Csr):
        counted = np.arange(len(tile)) if weights is None else np.flatnonzero(to_host(weights))
        return _sparse_median(take_rows(tile, counted[::step]).on(CPU))
    # A row of no weight may hold anything.
    if weights is not None and len(counted := namespace(weights).flatnonzero(weights > 0)):
        return sample_median(to_host(tile[counted[:: max(len(counted) // ORIGIN_SAMPLE, 1)]]))
    return sample_median(to_host(tile[::step]))


def tile_moments(tile: Array, weights: Array | None = None, *, diagonal: bool = False) -> Moments:
    """One pass about a sampled origin, and a second about the mean if that origin proves to be far off."""
    add_up = shifted_squares if diagonal else shifted_gram
    rows = len(tile) if weights is None else float(weights.sum())
    origin = _sampled_origin(tile, weights)
    with np.errstate(all="ignore"):
        sums, scatter = add_up(tile, origin, weights)
        if not rows:
            return Moments(Centre(rows, origin, sums), scatter)
        far = sums * sums > MOST_CANCELLED * rows * (scatter if diagonal else scatter.diagonal())
        if np.count_nonzero(far):
            origin = origin + np.where(far, sums / rows, 0.0)
            sums, scatter = add_up(tile, origin, weights)
        scatter -= _outer(sums * rows**-0.5, scatter)
        return Moments(Centre(rows, origin, sums / rows), scatter)


def _least_rows(shard: Any) -> int:
    """With fewer rows than this, a tile's merge would cost as much as its arithmetic."""
    return 2 * prod(shard.shape[1:])


def shard_moments(shard: Any, first_row: int) -> Moments | None:
    pieces = weighted_tiles(shard, min_rows=_least_rows(shard))
    return merge_tiles((tile_moments(*piece) for piece in pieces), merge_moments)


def shard_spreads(shard: Any, first_row: int) -> Moments | None:
    """`shard_moments`, with the scatter's diagonal alone."""
    return merge_tiles(
        (tile_moments(*piece, diagonal=True) for piece in weighted_tiles(shard)), merge_moments
    )


def add_sums(a: np.ndarray | None, b: np.ndarray | None) -> np.ndarray | None:
    """The merge of plain sums. None stands for no rows."""
    if a is None or b is None:
        return b if a is None else a
    with np.errstate(all="ignore"):
        return a + b


def shard_gram(shard: Any, first_row: int) -> np.ndarray | None:
    """The sum of the rows' outer products, about zero."""
    pieces = weighted_tiles(shard, min_rows=_least_rows(shard))
    return merge_tiles((shifted_gram(tile, np.zeros(tile.shape[1]), w)[1] for tile, w in pieces), add_sums)


def shard_transformed_gram(
    centre: Centre, matrix: np.ndarray, solve: bool, shard: Any, first_row: int
) -> np.ndarray | None:
    """The Gram matrix of `shard - mean` times `matrix`, or with `solve` times its inverse."""
    pieces = weighted_tiles(shard, min_rows=_least_rows(shard))
    grams = (transformed_gram(tile, centre.origin, centre.offset, matrix, solve, w) for tile, w in pieces)
    return merge_tiles(grams, add_sums)
