"""A mergeable R factor of centred rows: tall-skinny QR by Householder reflections.

It squares nothing, so it serves values whose squares leave float64's range, and it never has more rows than
it needs, so it serves wide data.
"""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from gpudds.bsp.mapping import merge_tiles
from gpudds.summaries.centre import Centre, merge_centres
from gpudds.summaries.weighted import weighted_tiles
from gpudds_kernels.arrays import Array, to_host
from gpudds_kernels.csr import Csr
from gpudds_kernels.operations import triangular_factor
from gpudds_kernels.sparse_operations import as_dense


class Factor(NamedTuple):
    """`r.T @ r` is the centred scatter. `r` has at most a row for each column once merged."""

    centre: Centre
    r: np.ndarray


def _compressed(rows: Array) -> np.ndarray:
    return triangular_factor(rows) if len(rows) > rows.shape[1] else to_host(rows)


def merge_factors(a: Factor | None, b: Factor | None) -> Factor | None:
    """None stands for no rows."""
    if a is None or b is None:
        return a or b
    with np.errstate(all="ignore"):
        centre, between = merge_centres(a.centre, b.centre)
    return Factor(centre, _compressed(np.vstack([a.r, b.r, between])))


def tile_factor(tile: Array, weights: Array | None = None) -> Factor:
    rows = len(tile) if weights is None else float(weights.sum())
    if isinstance(tile, Csr) and not tile.nnz:
        return Factor(Centre.at(np.zeros(tile.shape[1]), rows), np.zeros((1, tile.shape[1])))
    with np.errstate(all="ignore"):
        centred = as_dense(tile).astype(np.float64, order="C")
        origin = centred[0 if weights is None else int(weights.argmax())].copy()
        centred -= origin
        offset = centred.mean(axis=0) if weights is None else (weights / (rows or 1.0)) @ centred
        centred -= offset
        if weights is not None:
            centred *= weights[:, None] ** 0.5
    return Factor(Centre(rows, to_host(origin), to_host(offset)), _compressed(centred))


def shard_factor(shard: Any, first_row: int) -> Factor | None:
    columns = prod(shard.shape[1:])
    pieces = weighted_tiles(shard, scratch_columns=3 * columns, min_rows=2 * columns)
    return merge_tiles((tile_factor(*piece) for piece in pieces), merge_factors)
