"""Find the few rows with the highest keys. Equal keys go by row number, so the layout has no say."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpudds.bsp.mapping import merge_tiles
from gpudds.models.kmeans.assigning import nearest, pieces
from gpudds_kernels.arrays import Array, namespace, to_host
from gpudds_kernels.operations import Key, fill_uniform

SCRATCH_COLUMNS = 4


class Picks(NamedTuple):
    keys: np.ndarray
    numbers: np.ndarray
    rows: np.ndarray
    weights: np.ndarray


def _best(count: int, picks: Picks) -> Picks:
    order = np.lexsort((picks.numbers, -picks.keys))[:count]
    return Picks(*(field[order] for field in picks))


def merge_picks(count: int, a: Picks | None, b: Picks | None) -> Picks | None:
    if a is None or b is None:
        return a or b
    return _best(count, Picks(*map(np.concatenate, zip(a, b, strict=True))))


def _highest(count: int, keys: Array, first_row: int, tile: Array, weights: Array | None) -> Picks | None:
    """A row whose key is not positive is never picked."""
    xp = namespace(keys)
    least = float(xp.partition(keys, len(keys) - count)[len(keys) - count]) if len(keys) > count else 0.0
    places = xp.flatnonzero(keys > max(least, 0.0))
    if least > 0:
        places = xp.concatenate([places, xp.flatnonzero(keys == least)[: count - len(places)]])
    if not len(places):
        return None
    rows = np.ascontiguousarray(to_host(tile[places]), np.float64)
    counts = np.ones(len(rows)) if weights is None else to_host(weights[places])
    return _best(count, Picks(to_host(keys[places]), first_row + to_host(places), rows, counts))


def draw_rows(count: int, key: Key, shard: Any, first_row: int, costs: Array | None = None) -> Picks | None:
    """Draw without replacement by weight times cost: a race of exponentials (Efraimidis and Spirakis)."""

    def draw(rows: slice, tile: Array, weights: Array | None) -> Picks | None:
        xp = namespace(tile)
        fill_uniform(keys := xp.empty(len(tile)), key, first_row + rows.start)
        with np.errstate(all="ignore"):
            xp.divide(-1.0 if costs is None else -costs[rows], xp.log(keys, out=keys), out=keys)
            if weights is not None:
                keys *= weights
        return _highest(count, keys, first_row + rows.start, tile, weights)

    return merge_tiles(
        (draw(*piece) for piece in pieces(shard, SCRATCH_COLUMNS)), partial(merge_picks, count)
    )


def furthest_rows(count: int, centres: np.ndarray, shard: Any, first_row: int) -> Picks | None:
    """The rows of some weight that are furthest from their nearest centres."""

    def furthest(rows: slice, tile: Array, weights: Array | None) -> Picks | None:
        costs = nearest(tile, centres)[1]
        # Without its last 20 bits, a distance ties with those that only rounding had set apart.
        costs = ((costs.view(np.int64) + (1 << 19)) >> 20 << 20).view(np.float64)
        keys = costs if weights is None else costs * (weights > 0)
        return _highest(count, keys, first_row + rows.start, tile, weights)

    found = (furthest(*piece) for piece in pieces(shard, SCRATCH_COLUMNS))
    return merge_tiles(found, partial(merge_picks, count))
