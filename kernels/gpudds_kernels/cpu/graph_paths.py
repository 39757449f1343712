"""Shortest paths, a band of distances at a time.

The rows that wait lie unordered in a pile. A band takes the nearest of them, and relaxes their
edges in any order, so that they can be prefetched. Only a row that then comes nearer still goes through a
heap, where its distance is final. So a row is relaxed at most twice, and most never meet the heap.
"""

from typing import Any

import numpy as np
from numba import types

from gpudds_kernels.common.dijkstra import REACHED, UNSEEN, WAITING, drop_nearest, lower, uncounted
from gpudds_kernels.cpu.compiler import kernel, reads, writes
from gpudds_kernels.cpu.simd import address, prefetch_near
from gpudds_kernels.cpu.sparse_folds import CSR, entries
from gpudds_kernels.csr import Csr
from gpudds_kernels.graph_operations import Progress

SAMPLES = 8
"""A band ends at the nearest of this many rows from the pile, so it takes one in nine on average."""

AHEAD = 4
"""The rows between one stage of prefetching and the next."""

_SETTLES, _REPEATS, _PILED = range(2, 5)
"""In `counts`, after those of the heap. The first two are as in `Progress`."""

_LISTED, _RELAXED, _HEAPED = range(1, 4)
"""A slot's mark, unless it is 0. A listed one is in the pile, in the band, or among those to report."""

_PILE, _BAND, _HEAP, _PLACES, _REPORTED = range(5)
"""The rows of `lists`."""

_STATE = (writes("f8"), writes("u1"), writes("i4", 2), writes("i8"))

u32, u64 = np.uint32, np.uint64


@kernel(reads("i4"), reads("f8"), *_STATE)
def _offer(slots: Any, offers: Any, distances: Any, marks: Any, lists: Any, counts: Any) -> None:
    for k in range(len(slots)):
        slot = u32(slots[k])
        if offers[k] < distances[slot]:
            lists[_PILE, counts[_PILED]] = slot
            counts[_PILED] += marks[slot] != _LISTED
            counts[_REPEATS] += marks[slot] == _RELAXED
            distances[slot], marks[slot] = offers[k], _LISTED


@uncounted
def _band_end(distances: Any, pile: Any, piled: Any, done: float, draw: Any) -> tuple[float, Any]:
    """Rows within `done` have left the pile. If the sample has only such, the band is empty."""
    end = np.inf
    for k in range(min(piled, u64(SAMPLES))):
        draw = draw * u64(6364136223846793005) + u64(1)
        distance = distances[u32(pile[k if piled <= SAMPLES else (draw >> u64(32)) * piled >> u64(32)])]
        end = min(end, distance if distance > done else np.inf)
    return end if end < np.inf else done, draw


@uncounted
def _split(distances: Any, pile: Any, piled: Any, band: Any, done: float, end: float) -> tuple[Any, Any]:
    """The new lengths of the pile and the band."""
    kept, taken = u64(0), u64(0)
    for k in range(piled):
        slot = pile[k]
        distance = distances[u32(slot)]
        pile[kept] = band[taken] = slot
        kept += u64(distance > end)
        taken += u64((distance > done) & (distance <= end))
    return kept, taken


@uncounted
def _prefetch(
    weights: Any, targets: Any, indptr: Any, first: int, distances: Any, band: Any, at: Any
) -> None:
    """Each of a row's loads needs the one before it, so each is for a different row."""
    slot = np.int64(band[at + u64(3 * AHEAD)])
    prefetch_near(address(indptr) + 8 * (slot - first))
    prefetch_near(address(distances) + 8 * slot)
    row = u64(band[at + u64(2 * AHEAD)] - first)
    for edge in (indptr[row], indptr[row + u64(1)] - 1):
        prefetch_near(address(targets) + 4 * edge)
        prefetch_near(address(weights) + weights.itemsize * edge)
    start = u64(indptr[u64(band[at + u64(AHEAD)] - first)])
    if start + u64(8) <= len(targets):
        for k in range(8):
            prefetch_near(address(distances) + 8 * np.int64(targets[start + u64(k)]))


@kernel(*CSR, types.int64, types.int64, types.float64, types.int64, writes("f8"), *_STATE)
def _relax(
    weights: Any,
    targets: Any,
    indptr: Any,
    first: int,
    unweighted: int,
    horizon: float,
    most: int,
    keys: Any,
    distances: Any,
    marks: Any,
    lists: Any,
    counts: Any,
) -> float:
    """Returns the least distance that is left in the pile."""
    pile, band, heap, places = lists[_PILE], lists[_BAND], lists[_HEAP], lists[_PLACES]
    rows, piled, done, draw = u64(len(indptr) - 1), u64(counts[_PILED]), -1.0, u64(1)
    settled, repeated = np.int64(0), 0
    while piled:
        end, draw = _band_end(distances, pile, piled, done, draw)
        full = counts[REACHED] >= most
        end = done if full else min(end, horizon)
        piled, taken = _split(distances, pile, piled, band, done, end)
        if not taken and (full or end == horizon):
            break
        at, done = u64(0), end
        while at < taken or counts[WAITING]:
            if at < taken:
                if at + u64(3 * AHEAD) < taken:
                    _prefetch(weights, targets, indptr, first, distances, band, at)
                source, at = u32(band[at]), at + u64(1)
            else:
                source = u32(heap[0])
                drop_nearest(keys, heap, places, counts)
            distance, marks[source] = distances[source], _RELAXED
            for edge in entries(indptr, u32(source - first)):
                slot = u32(targets[edge])
                old, new = distances[slot], distance + (1.0 if unweighted else np.float64(weights[edge]))
                if new >= old:
                    continue
                mark, distances[slot], marks[slot] = marks[slot], new, _LISTED
                if u64(slot - first) >= rows:
                    lists[_REPORTED, u64(counts[REACHED])] = slot
                    counts[REACHED] += mark != _LISTED
                elif old > end:
                    pile[piled] = band[taken] = slot
                    piled += u64((new > end) & (mark != _LISTED))
                    taken += u64(new <= end)
                    repeated += mark == _RELAXED
                elif mark != _LISTED:
                    places[slot], marks[slot] = places[slot] if mark == _HEAPED else UNSEEN, _HEAPED
                    lower(keys, heap, places, counts, slot, new)
        settled += np.int64(taken)
    counts[_PILED], counts[_SETTLES] = piled, settled
    counts[_REPEATS] += repeated
    for k in range(counts[REACHED]):
        marks[lists[_REPORTED, k]] = 0
    nearest = np.inf
    for place in range(piled):
        nearest = min(nearest, distances[u32(pile[place])])
    return nearest


class Search:
    def __init__(self, edges: Csr, first: int, unweighted: bool) -> None:
        rows, slots = edges.shape
        self._graph, self._keys = (
            (edges.data, edges.indices, edges.indptr, first, int(unweighted)),
            np.empty(rows),
        )
        self.distances = np.empty(slots)
        self.distances.fill(np.inf)
        self._lists, self._counts = np.empty((5, slots + 1), np.int32), np.zeros(5, np.int64)
        self._state = self.distances, np.zeros(slots, np.uint8), self._lists, self._counts

    def offer(self, slots: np.ndarray, distances: np.ndarray) -> None:
        _offer(slots, distances, *self._state)

    def relax(self, horizon: float, most: int) -> Progress:
        nearest = _relax(*self._graph, horizon, most, self._keys, *self._state)
        reached, settled, repeated = self._counts[REACHED:_PILED].tolist()
        self._counts[REACHED:_PILED] = 0
        return Progress(self._lists[_REPORTED, :reached].copy(), settled, repeated, nearest)
