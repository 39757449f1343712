"""Shortest paths from a heap that lasts between calls."""

from typing import Any

import numpy as np
from numba import types

from gpudds_kernels.common.dijkstra import (
    REACHED,
    REPEATS,
    SETTLES,
    UNSEEN,
    WAITING,
    lower,
    settle_nearest,
    uncounted,
)
from gpudds_kernels.cpu.compiler import kernel, reads, writes
from gpudds_kernels.cpu.simd import address, prefetch
from gpudds_kernels.cpu.sparse_folds import CSR, entries
from gpudds_kernels.csr import Csr
from gpudds_kernels.graph_operations import Progress

_STATE = (writes("f8"), writes("f8"), writes("i4"), writes("i4"), writes("i4"), writes("i8"))


@kernel(reads("i4"), reads("f8"), *_STATE)
def _offer(
    slots: Any, offers: Any, distances: Any, keys: Any, heap: Any, places: Any, reached: Any, counts: Any
) -> None:
    for k in range(len(slots)):
        if offers[k] < distances[slots[k]]:
            distances[slots[k]] = offers[k]
            lower(keys, heap, places, counts, slots[k], offers[k])


@uncounted
def _settle_within(
    weights: Any,
    targets: Any,
    indptr: Any,
    first: int,
    unweighted: int,
    horizon: float,
    most: int,
    distances: Any,
    keys: Any,
    heap: Any,
    places: Any,
    reached: Any,
    counts: Any,
) -> None:
    rows = len(indptr) - 1
    while counts[WAITING] and keys[0] <= horizon and counts[REACHED] < most:
        for edge in entries(indptr, heap[0] - first):
            prefetch(address(distances) + 8 * np.int64(targets[edge]))
            prefetch(address(places) + 4 * np.int64(targets[edge]))
        # One of the top's children comes next, so their edges can be on the way meanwhile.
        for place in range(1, min(counts[WAITING], 5)):
            start = indptr[heap[place] - first]
            prefetch(address(targets) + 4 * start)
            prefetch(address(weights) + weights.itemsize * start)
        settle_nearest(
            weights, targets, indptr, first, rows, unweighted, distances, keys, heap, places, reached, counts
        )


@kernel(*CSR, types.int64, types.int64, types.float64, types.int64, types.Tuple(_STATE))
def _relax(
    weights: Any,
    targets: Any,
    indptr: Any,
    first: int,
    unweighted: int,
    horizon: float,
    most: int,
    state: Any,
) -> None:
    distances, keys, heap, places, reached, counts = state
    _settle_within(
        weights,
        targets,
        indptr,
        first,
        unweighted,
        horizon,
        most,
        distances,
        keys,
        heap,
        places,
        reached,
        counts,
    )


class Search:
    def __init__(self, edges: Csr, first: int, unweighted: bool) -> None:
        rows, slots = edges.shape
        self._graph = edges.data, edges.indices, edges.indptr, first, int(unweighted)
        self.distances = np.full(slots, np.inf)
        self._keys, self._places = np.empty(rows), np.full(slots, UNSEEN, np.int32)
        self._reached, self._counts = np.empty(slots - rows, np.int32), np.zeros(4, np.int64)
        heap = np.empty(rows, np.int32)
        self._state = self.distances, self._keys, heap, self._places, self._reached, self._counts

    def offer(self, slots: np.ndarray, distances: np.ndarray) -> None:
        _offer(slots, distances, *self._state)

    def relax(self, horizon: float, most: int) -> Progress:
        _relax(*self._graph, horizon, most, self._state)
        counts = self._counts.tolist()
        slots = self._reached[: counts[REACHED]].copy()
        self._places[slots] = UNSEEN
        self._counts[REACHED:] = 0
        nearest = float(self._keys[0]) if counts[WAITING] else np.inf
        return Progress(slots, counts[SETTLES], counts[REPEATS], nearest)
