"""Lloyd's algorithm. The workers report only what changed, and the driver keeps each cluster's totals."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gpudds.bsp.mapping import map_keep, map_merge
from gpudds.linalg.projection import NonFinite
from gpudds.models.kmeans.assigning import (
    TOO_LARGE,
    LabelledShard,
    Step,
    merge_changes,
    nearest,
    shard_labels,
    take_step,
)
from gpudds.models.kmeans.picking import furthest_rows, merge_picks
from gpudds.runtime.sharded import Sharded
from gpudds.runtime.worker import execute
from gpudds_kernels.arrays import CPU
from gpudds_kernels.cpu.kmeans_centres import (
    CANCELLED,
    OVERFLOWED,
    add_change,
    move_centres,
    sums_of_squares,
    write_means,
)
from gpudds_kernels.kmeans import WEIGHT

KEPT_VALUES = 1 << 20


def keeps_tiles(n: int, p: int) -> bool:
    """A small input's tiles are kept between steps, since cutting them takes longer than a step."""
    return n * p <= KEPT_VALUES


class Clustering(NamedTuple):
    centres: np.ndarray
    totals: np.ndarray
    iterations: int
    within: float
    between: float


class Lloyd:
    """Runs on the shards of an (n, p) array. `tick` is called after each step with the inertia before it."""

    def __init__(self, shards: Sharded, p: int, tick: Callable[[int, float], None]) -> None:
        self._shards, self._tick = shards, tick
        self._labelled = map_keep(shards, partial(LabelledShard, keeps_tiles(sum(shards.sizes), p)))

    def _assign(self, step: Step) -> int:
        """Bring the totals up to date, and return the number of rows that changed cluster."""
        if step.previous is None:
            k, p = step.centres.shape
            self._totals, self._peaks = np.zeros((k, p + 2)), np.zeros((k, 2))
        moved, change = map_merge(self._labelled, partial(take_step, step), merge_changes)
        state = add_change(self._totals, change, self._peaks)
        if state == OVERFLOWED:
            raise NonFinite(TOO_LARGE)
        if state == CANCELLED:  # Most of some total has left, so what remains of it has few correct digits.
            self._assign(Step(step.centres))
        return moved

    def _relocate(self, centres: np.ndarray, means: np.ndarray) -> bool:
        """Give the empty clusters the rows that are furthest from their centres, if any is off its centre."""
        empty = np.flatnonzero(self._totals[:, WEIGHT] <= 0)
        picks = map_merge(
            self._shards, partial(furthest_rows, len(empty), centres), partial(merge_picks, len(empty))
        )
        if picks is None:
            return False
        donors, rest = execute(CPU, nearest, (picks.rows, centres))[0], self._totals.copy()
        np.subtract.at(rest[:, :WEIGHT], donors, picks.weights[:, None] * (picks.rows - centres[donors]))
        np.subtract.at(rest[:, WEIGHT], donors, picks.weights)
        rest[rest[:, WEIGHT] < 1e-12 * self._totals[:, WEIGHT], WEIGHT] = 0.0
        write_means(rest, centres, means)
        means[empty[: len(donors)]] = picks.rows
        return True

    def run(self, centres: np.ndarray, max_iter: int, tol: float) -> Clustering:
        """Stop as scikit-learn does: when no row moves, or the centres move by `tol` of the mean variance."""
        moved, iterations, finished = self._assign(Step(centres)), 0, False
        weight = float(self._totals[:, WEIGHT].sum())
        while not finished:
            iterations += 1
            within, between = sums_of_squares(self._totals, centres)
            self._tick(iterations, within)
            means, drift = np.empty_like(centres), np.empty(len(centres))
            relocated = write_means(self._totals, centres, means) and self._relocate(centres, means)
            shift = move_centres(self._totals, centres, means, drift)
            settled = shift <= tol * ((within + between) / weight / centres.shape[1])
            finished = settled or not (moved or relocated) or iterations == max_iter
            moved, centres = self._assign(Step(means, centres, drift)), means
        return Clustering(centres, self._totals, iterations, *sums_of_squares(self._totals, centres))

    def labels(self, centres: np.ndarray) -> Sharded:
        """Each row's nearest centre. For the centres of the last run, that takes no pass."""
        return map_keep(self._labelled, partial(shard_labels, centres))
