"""The host's share of k-means: it moves the centres and chooses the first ones.

One call replaces dozens of small NumPy operations, which would outweigh a step on a small input.
"""

from math import sqrt
from typing import Any

import numpy as np
from numba import types

from gpudds_kernels.cpu.compiler import kernel, reads, writes
from gpudds_kernels.cpu.kmeans import by_columns, square_rows
from gpudds_kernels.cpu.kmeans_measures import BLOCK_ROWS
from gpudds_kernels.cpu.simd import LANES, aligned_zeros, keep_alive
from gpudds_kernels.kmeans import CLOSER

LEAST_SHARE = 2.0**-10
"""A running total that falls below this share of its peak has lost ten bits."""

SOUND, CANCELLED, OVERFLOWED = range(3)

MOST_TRIALS = BLOCK_ROWS


@kernel(writes("f8", 2), reads("f8", 2), writes("f8", 2))
def add_change(totals: Any, change: Any, peaks: Any) -> int:
    """Add to the totals, raise the (k, 2) peaks of their last two columns, and say what state they are in."""
    state, p = SOUND, totals.shape[1] - 2
    for j in range(len(totals)):
        for column in range(p + 2):
            totals[j, column] += change[j, column]
        for column in range(2):
            value = totals[j, p + column]
            peaks[j, column] = max(peaks[j, column], value)
            if not abs(value) < np.inf:
                state = OVERFLOWED
            elif value < LEAST_SHARE * peaks[j, column]:
                state = max(state, CANCELLED)
    return state


@kernel(reads("f8", 2), reads("f8", 2), writes("f8", 2))
def write_means(totals: Any, centres: Any, means: Any) -> int:
    """Return the number of empty clusters, which keep their centres."""
    empty, p = 0, centres.shape[1]
    for j in range(len(centres)):
        weight = totals[j, p]
        empty += weight <= 0
        for column in range(p):
            means[j, column] = centres[j, column] + (totals[j, column] / weight if weight > 0 else 0.0)
    return empty


@kernel(writes("f8", 2), reads("f8", 2), reads("f8", 2), writes("f8"))
def move_centres(totals: Any, old: Any, new: Any, drift: Any) -> float:
    """Take the totals about the new centres, and write `Bounds.drift`. Return the sum of squared moves."""
    (k, p), moves = old.shape, 0.0
    furthest, longest, next_longest = 0, 0.0, 0.0
    for j in range(k):
        square = along = 0.0
        for column in range(p):
            step = new[j, column] - old[j, column]
            square += step * step
            along += step * totals[j, column]
            totals[j, column] -= totals[j, p] * step
        totals[j, p + 1] += (totals[j, p] * square - along) - along
        moves += square
        drift[j] = length = sqrt(square) * (1 + 2.0**-20)
        next_longest = max(next_longest, min(length, longest))
        if length > longest:
            furthest, longest = j, length
    # A row's own centre may have moved away, and any other may have come closer (Hamerly 2010).
    for j in range(k):
        drift[j] += next_longest if j == furthest else longest
    return moves


@kernel(reads("f8", 2), reads("f8", 2))
def sums_of_squares(totals: Any, centres: Any) -> tuple[float, float]:
    """The rows' sum of squares about their centres, and how much more it is about their mean."""
    (k, p), weight, within, between, heaviest = centres.shape, 0.0, 0.0, 0.0, 0
    for j in range(k):
        weight += totals[j, p]
        within += totals[j, p + 1]
        heaviest = j if totals[j, p] > totals[heaviest, p] else heaviest
    mean = np.zeros(p)  # Taken from one of the centres, so that a large common offset cancels exactly.
    for j in range(k):
        for column in range(p):
            mean[column] += (
                totals[j, p] * (centres[j, column] - centres[heaviest, column]) + totals[j, column]
            )
    for j in range(k):
        for column in range(p):
            apart = (centres[j, column] - centres[heaviest, column]) - mean[column] / weight
            between += apart * (totals[j, p] * apart + 2 * totals[j, column])
    return within, between


@kernel(reads("f8", 2), reads("f8"), reads("f8", 2), writes("f8"), writes("i8"), types.boolean)
def choose_greedily(points: Any, weights: Any, draws: Any, costs: Any, chosen: Any, fresh: bool) -> None:
    """Go on with greedy k-means++ (Arthur and Vassilvitskii 2007), one point for each row of uniform `draws`.

    Each draw picks a point by its weighted cost, and the one that lowers the total most is kept. `costs` are
    the points' squared distances to the nearest point so far, unless the start is `fresh`.
    """
    n, p = points.shape
    packed, rows = by_columns(points), aligned_zeros(BLOCK_ROWS, p)
    squares = aligned_zeros(BLOCK_ROWS, len(packed) * LANES)
    running, trials, sums = np.empty(n), np.empty(BLOCK_ROWS, np.int64), np.empty(BLOCK_ROWS)
    for step in range(len(draws)):
        first = fresh and step == 0
        for by_weight_alone in (first, True):  # The second round is for when every point is already chosen.
            total = 0.0
            for i in range(n):
                total += weights[i] if by_weight_alone else weights[i] * costs[i]
                running[i] = total
            if total > 0:
                break
        count = 1 if first else draws.shape[1]
        for t in range(count):
            low, high = 0, n - 1
            while low < high:
                middle = (low + high) // 2
                low, high = (low, middle) if running[middle] > draws[step, t] * total else (middle + 1, high)
            trials[t], sums[t] = low, 0.0
            for column in range(p):
                rows[t, column] = points[low, column]
        square_rows(rows, packed, squares)
        for i in range(n):
            for t in range(count):
                sums[t] += weights[i] * min(costs[i], squares[t, i])
        best = 0
        for t in range(count):
            best = t if sums[t] < sums[best] * CLOSER else best
        chosen[step] = trials[best]
        for i in range(n):
            costs[i] = squares[best, i] if first else min(costs[i], squares[best, i])
    keep_alive((rows, packed))
