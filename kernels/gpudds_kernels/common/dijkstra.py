"""Dijkstra's algorithm on a four-way heap, in a form that can stop and go on.

Position k of the heap holds the slot `heap[k]`, at the distance `keys[k]`. `places[slot]` is that k, or for a
slot that is not a row its position in `reached`; otherwise it is `UNSEEN`.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

UNSEEN = -1

WAITING, REACHED = range(2)
"""In `counts`: the lengths of `heap` and `reached`."""

uncounted = register_jitable(forceinline=True, _nrt=False)
"""Counting references to the arrays would take longer than these functions' work."""


@uncounted
def lower(keys: Any, heap: Any, places: Any, counts: Any, slot: int, key: float) -> None:
    """Put a row in the heap, or move it up."""
    place: Any = np.int64(places[slot])
    if place < 0:
        place = counts[WAITING]
        counts[WAITING] = place + 1
    while place > 0:
        parent = (place - 1) >> 2
        if keys[parent] <= key:
            break
        keys[place], heap[place] = keys[parent], heap[parent]
        places[heap[place]] = place
        place = parent
    keys[place], heap[place], places[slot] = key, slot, place


@uncounted
def drop_nearest(keys: Any, heap: Any, places: Any, counts: Any) -> None:
    size = counts[WAITING] - 1
    counts[WAITING] = size
    nearest, key, slot, place = heap[0], keys[size], heap[size], 0
    while 4 * place + 1 < size:
        first = 4 * place + 1
        child, least = first, keys[first]
        for step in range(1, 4):
            other = min(first + step, size - 1)
            child = other if keys[other] < least else child
            least = min(keys[other], least)
        if key <= least:
            break
        keys[place], heap[place] = least, heap[child]
        places[heap[place]] = place
        place = child
    keys[place], heap[place], places[slot] = key, slot, place
    places[nearest] = UNSEEN


@uncounted
def settle_nearest(
    weights: Any,
    targets: Any,
    indptr: Any,
    first: int,
    rows: int,
    unweighted: int,
    distances: Any,
    keys: Any,
    heap: Any,
    places: Any,
    reached: Any,
    counts: Any,
) -> None:
    """Take the nearest row off the heap, and relax its edges."""
    row, distance = heap[0] - first, keys[0]
    drop_nearest(keys, heap, places, counts)
    for edge in range(indptr[row], indptr[row + 1]):
        slot = targets[edge]
        through = distance + (1.0 if unweighted else np.float64(weights[edge]))
        if through < distances[slot]:
            distances[slot] = through
            if first <= slot < first + rows:
                lower(keys, heap, places, counts, slot, through)
            elif places[slot] < 0:
                places[slot], reached[counts[REACHED]] = counts[REACHED], slot
                counts[REACHED] += 1
