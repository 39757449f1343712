"""Shortest paths: a launch for each round of a wide frontier, and one thread to follow a narrow one."""

import cupy
import numpy as np

from gpudds_kernels.arrays import Array
from gpudds_kernels.common.dijkstra import REACHED, UNSEEN, WAITING, lower, settle_nearest
from gpudds_kernels.csr import Csr
from gpudds_kernels.cuda import compiler as gpu
from gpudds_kernels.cuda.launch import WARP, Pointer, ceil_div, kernel
from gpudds_kernels.graph_operations import Progress

THREADS = 256

NARROW = 64
"""The most rows and edges in a frontier for one thread. A launch a step would crawl along a path."""


@kernel(THREADS)
def relax_frontier(
    weights: Pointer,
    targets: Pointer,
    indptr: Pointer,
    first: int,
    frontier: Pointer,
    length: int,
    team: int,
    distances: Pointer,
    pending: Pointer,
) -> None:
    """A team of threads relaxes each row's edges.

    Of two threads that lower one distance, the worse may write last. So a row that wrote stays pending, and
    checks again in the next round.
    """
    place = gpu.block() * THREADS + gpu.thread()
    if place < length * team:
        slot = frontier[place // team]
        distance = distances[slot]
        for edge in range(indptr[slot - first] + place % team, indptr[slot - first + 1], team):
            target, through = targets[edge], distance + weights[edge]
            if through < distances[target]:
                distances[target] = through
                pending[target] = 1
                pending[slot] = 1


@kernel(WARP)
def follow_frontier(
    weights: Pointer,
    targets: Pointer,
    indptr: Pointer,
    first: int,
    frontier: Pointer,
    length: int,
    rows: int,
    horizon: float,
    distances: Pointer,
    pending: Pointer,
    keys: Pointer,
    heap: Pointer,
    places: Pointer,
    reached: Pointer,
    counts: Pointer,
) -> None:
    """One thread runs Dijkstra's algorithm until the frontier grows wide, and leaves the rest pending."""
    counts[WAITING] = counts[REACHED] = 0
    for k in range(length):
        lower(keys, heap, places, counts, frontier[k], distances[frontier[k]])
    while counts[WAITING] > 0 and keys[0] <= horizon:
        if counts[WAITING] + indptr[heap[0] - first + 1] - indptr[heap[0] - first] > NARROW:
            break
        settle_nearest(
            weights, targets, indptr, first, rows, 0, distances, keys, heap, places, reached, counts
        )
    for k in range(counts[WAITING]):
        pending[heap[k]], places[heap[k]] = 1, UNSEEN
    for k in range(counts[REACHED]):
        pending[reached[k]], places[reached[k]] = 1, UNSEEN


class Search:
    def __init__(self, edges: Csr, first: int, unweighted: bool) -> None:
        rows, slots = edges.shape
        weights = cupy.ones(edges.nnz) if unweighted else edges.data.astype(np.float64, copy=False)
        self._graph, self._own = (weights, edges.indices, edges.indptr, first), slice(first, first + rows)
        self._degrees = edges.indptr[1:] - edges.indptr[:-1]
        self.distances, self._pending = cupy.full(slots, np.inf), cupy.zeros(slots, bool)
        self._settled_at = cupy.full(rows, np.inf)
        self._scratch = (
            *(cupy.empty(NARROW), cupy.empty(NARROW, np.int32), cupy.full(slots, UNSEEN, np.int32)),
            *(cupy.empty(slots - rows + 1, np.int32), cupy.zeros(4, np.int64)),
        )

    def offer(self, slots: Array, distances: Array) -> None:
        nearer = distances < self.distances[slots]
        self.distances[slots[nearer]] = distances[nearer]
        self._pending[slots[nearer]] = True

    def _advance(self, rows: Array, horizon: float) -> None:
        edges, frontier = int(self._degrees[rows].sum()), rows + self._own.start
        self._pending[frontier] = False
        given, state = (*self._graph, frontier, len(rows)), (self.distances, self._pending)
        if edges and len(rows) + edges <= NARROW:
            bounds = len(self._degrees), np.float64(horizon)
            follow_frontier.launch(1, *given, *bounds, *state, *self._scratch, threads=1)
        elif edges:
            team = ceil_div(edges, 2 * len(rows))
            relax_frontier.launch(ceil_div(len(rows) * team, THREADS), *given, team, *state)

    def relax(self, horizon: float, most: int) -> Progress:
        distances, pending = self.distances[self._own], self._pending[self._own]
        while len(rows := cupy.flatnonzero(pending & (distances <= horizon))):
            self._advance(rows, horizon)
            if int(self._pending.sum() - pending.sum()) >= most:
                break
        settled = (distances < self._settled_at) & ~pending
        repeated = int((settled & (self._settled_at < np.inf)).sum())
        self._settled_at = cupy.where(settled, distances, self._settled_at)
        waiting = distances[pending]
        slots = cupy.flatnonzero(self._pending).astype(np.int32)
        slots = slots[(slots < self._own.start) | (slots >= self._own.stop)]
        self._pending[slots] = False
        return Progress(slots, int(settled.sum()), repeated, float(waiting.min()) if len(waiting) else np.inf)
