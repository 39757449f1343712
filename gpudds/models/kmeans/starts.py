"""Choose the first centres. Draws are keyed by the seed and a global row, so any layout gives the same."""

from collections.abc import Callable
from functools import partial
from math import log
from operator import add
from typing import Any, NamedTuple

import numpy as np

from gpudds.bsp.mapping import map_keep, map_merge, shard_tasks
from gpudds.containers.seeds import key_of
from gpudds.linalg.projection import NonFinite
from gpudds.models.kmeans.assigning import TOO_LARGE, pieces, unlabelled
from gpudds.models.kmeans.picking import SCRATCH_COLUMNS, Picks, draw_rows, merge_picks
from gpudds.runtime.caching import cached_property
from gpudds.runtime.sharded import Sharded
from gpudds.runtime.tiles import batches
from gpudds_kernels.arrays import Array, namespace, to_host
from gpudds_kernels.cpu.kmeans_centres import MOST_TRIALS, choose_greedily
from gpudds_kernels.kmeans import approach
from gpudds_kernels.operations import Key, fill_uniform

ROUNDS, OVERSAMPLING = 5, 2
"""k-means|| draws OVERSAMPLING * k candidates in each round, as Bahmani and others (2012) advise."""

GATHERED_VALUES = 1 << 17
"""Up to this size, every row is a candidate: that is quicker than the rounds."""


class _Reach(NamedTuple):
    """A shard, with each row's nearest candidate so far and its squared distance from it."""

    shard: Any
    labels: Array
    costs: Array


def _out_of_reach(shard: Any, first_row: int) -> _Reach:
    labels = unlabelled(shard.shape[0])
    return _Reach(shard, labels, namespace(labels).full(len(labels), np.inf))


def _extend(candidates: np.ndarray, first: int, old: _Reach, first_row: int) -> _Reach:
    new = _Reach(old.shard, old.labels.copy(), old.costs.copy())
    for rows, tile, _ in pieces(old.shard):
        if approach(tile, candidates, first, new.labels[rows], new.costs[rows]):
            raise NonFinite(TOO_LARGE)
    return new


def _draw_by_cost(count: int, key: Key, reach: _Reach, first_row: int) -> Picks | None:
    return draw_rows(count, key, reach.shard, first_row, reach.costs)


def _candidate_weights(count: int, reach: _Reach, first_row: int) -> np.ndarray:
    totals = np.zeros(count)
    for rows, tile, weights in pieces(reach.shard, SCRATCH_COLUMNS):
        totals += to_host(namespace(tile).bincount(reach.labels[rows], weights, minlength=count))
    return totals


def _on_host(shard: Any, first_row: int) -> list[tuple[np.ndarray, np.ndarray]]:
    return [
        (to_host(tile[np.arange(len(tile))]), np.ones(len(tile)) if weights is None else to_host(weights))
        for _, tile, weights in pieces(shard)
    ]


def _greedy(points: np.ndarray, weights: np.ndarray, k: int, key: Key) -> np.ndarray:
    draws = np.empty((k, min(2 + int(log(k)), MOST_TRIALS)))
    fill_uniform(draws.reshape(-1), key, 0)
    costs, chosen = np.zeros(len(points)), np.empty(k, np.int64)
    for part in batches(k, points.size, least=32):
        choose_greedily(points, weights, draws[part], costs, chosen[part], part.start == 0)
    return points[chosen]


class Starts:
    """Starts for the shards of an (n, p) array. Each method takes the start's number."""

    def __init__(self, shards: Sharded, p: int, k: int, seed: int, tick: Callable[[], None]) -> None:
        self._shards, self._p, self._k, self._seed, self._tick = shards, p, k, seed, tick

    def _key(self, start: int, stage: int) -> Key:
        """No user's seed is negative, so data drawn with the same seed is unrelated."""
        return key_of(~(self._seed << 64 | start << 8 | stage))

    def _drawn(self, count: int, key: Key) -> np.ndarray:
        picks = map_merge(self._shards, partial(draw_rows, count, key), partial(merge_picks, count))
        assert picks is not None
        if not np.isfinite(picks.rows).all():
            raise NonFinite(TOO_LARGE)
        return picks.rows

    def random(self, start: int) -> np.ndarray:
        """Different rows, drawn by weight. If too few have any, they repeat."""
        return np.resize(self._drawn(self._k, self._key(start, 0)), (self._k, self._p))

    @cached_property
    def _all_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Sorted along a fixed direction, so that a weight of 2 draws as two copies of the row would."""
        found = self._shards.backend.run(shard_tasks(self._shards, _on_host))
        tiles, weights = zip(*(piece for shard in found for piece in shard), strict=True)
        rows = np.ascontiguousarray(np.concatenate(tiles), np.float64)
        if not np.isfinite(rows).all():
            raise NonFinite(TOO_LARGE)
        with np.errstate(all="ignore"):
            order = np.einsum("ij,j->i", rows, np.cos(np.arange(self._p))).argsort()
        return rows.take(order, axis=0), np.concatenate(weights).take(order)

    def _candidates(self, start: int) -> tuple[np.ndarray, np.ndarray]:
        """Rows drawn by their squared distance from the earlier ones, and the weight nearest to each."""
        count, found = OVERSAMPLING * self._k, [self._drawn(1, self._key(start, 0))]
        reach = map_keep(map_keep(self._shards, _out_of_reach), partial(_extend, found[0], 0))
        for stage in range(1, min(ROUNDS + 1, self._k)):  # k-means++ itself has only k - 1 rounds.
            draw = partial(_draw_by_cost, count, self._key(start, stage))
            if (picks := map_merge(reach, draw, partial(merge_picks, count))) is None:
                break
            reach = map_keep(reach, partial(_extend, picks.rows, sum(map(len, found))))
            found.append(picks.rows)
            self._tick()
        points = np.concatenate(found)
        return points, map_merge(reach, partial(_candidate_weights, len(points)), add)

    def spread(self, start: int) -> np.ndarray:
        """k-means||: greedy k-means++ on weighted candidates."""
        n = sum(self._shards.sizes)
        few = n * self._p <= GATHERED_VALUES or n <= ROUNDS * OVERSAMPLING * self._k
        points, weights = self._all_rows if few else self._candidates(start)
        return _greedy(points, weights, self._k, self._key(start, ROUNDS + 1))
