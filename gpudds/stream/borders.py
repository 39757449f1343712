"""The window starts that may yet give an item its highest frequency (Calders, Dexters and Goethals 2007).

They are the lower convex hull of the item's cumulative count. A window that has once had a frequency below t
can never again be the item's best with a frequency of t or more, since its later part would be better still.
So dropping it changes no value that reaches t, and only lowers the others.
"""

from typing import Any, NamedTuple

import numpy as np

from gpudds.stream.items import NO_ITEMS, encoded, union
from gpudds_kernels.streams import counts_from_here, lower_hulls


class Limits(NamedTuple):
    capacity: int
    threshold: float


class Borders(NamedTuple):
    """Of a stretch of `length` items. Border j's window runs from `starts[j]` to the end of the stretch."""

    length: int = 0
    items: np.ndarray = NO_ITEMS
    codes: np.ndarray = NO_ITEMS
    """The place of each border's item among `items`."""
    starts: np.ndarray = NO_ITEMS
    counts: np.ndarray = NO_ITEMS
    threshold: float = 0.0
    """Every frequency from this up is exact."""
    pruned: float = 0.0
    """Before its first border, an item's frequency was below this."""
    missed: int = 0
    """And merges have failed to count at most this many more of it."""


def _pruned(borders: Borders, limits: Limits) -> Borders:
    """Only the hulls, within the limits, and only the items that still have a border."""
    points = borders.codes, borders.starts, borders.counts
    kept = lower_hulls(*points, borders.length, len(borders.items))
    frequencies, floor = borders.counts[kept] / (borders.length - borders.starts[kept]), limits.threshold
    if len(kept) > limits.capacity:
        floor = max(floor, float(np.partition(frequencies, -limits.capacity)[-limits.capacity]))
    if (reach := frequencies >= floor).all():
        floor = 0.0
    kept = kept[reach]
    codes, starts, counts = (each[kept] for each in points)
    used = np.zeros(len(borders.items), bool)
    used[codes] = True
    places, renumbered = np.flatnonzero(used), np.empty(len(used), np.int64)
    renumbered[places] = np.arange(len(places))
    threshold, pruned = max(borders.threshold, floor), max(borders.pruned, floor)
    return Borders(
        borders.length,
        borders.items[places],
        renumbered[codes],
        starts,
        counts,
        threshold,
        pruned,
        borders.missed,
    )


def known_totals(borders: Borders) -> np.ndarray:
    """Each item's count from its first border on. That is its total if nothing was pruned."""
    totals = np.zeros(len(borders.items), np.int64)
    np.maximum.at(totals, borders.codes, borders.counts)
    return totals


def followed_by(a: Borders, b: Borders, limits: Limits, totals: np.ndarray | None = None) -> Borders:
    """The borders of two consecutive stretches. `totals` are the counts in all of `b` of `b.items`.

    The windows that start in `a` need those. Without them, the ones whose count is in doubt are as good as
    pruned, so the threshold rises to the most that their frequency can be.
    """
    items, in_a, in_b = union(a.items, b.items)
    length, codes, added = a.length + b.length, in_a[a.codes], np.zeros(len(items), np.int64)
    added[in_b] = known_totals(b) if totals is None else totals
    counts, threshold, missed = a.counts + added[codes], max(a.threshold, b.threshold), b.missed
    if totals is None and b.threshold:
        first = np.full(len(items), b.length)
        np.minimum.at(first, in_b[b.codes], b.starts)
        doubts = (first[codes] * b.pruned * (1 + 1e-12)).astype(np.int64) + b.missed
        if doubts.any():
            highest = ((counts + doubts) / (length - a.starts))[doubts > 0].max()
            threshold, missed = max(threshold, float(np.nextafter(highest, 2))), int(doubts.max())
    points = zip((codes, a.starts, counts), (in_b[b.codes], b.starts + a.length, b.counts), strict=True)
    codes, starts, counts = map(np.concatenate, points)
    both = Borders(
        length, items, codes, starts, counts, threshold, max(a.pruned, b.pruned), a.missed + missed
    )
    return _pruned(both, limits)


def extended(borders: Borders, tile: Any, limits: Limits) -> Borders:
    """With a tile of items after them."""
    if not len(tile):
        return borders
    items, codes = encoded(tile)
    counts, totals = counts_from_here(codes, len(items))
    return followed_by(
        borders, Borders(len(codes), items, codes, np.arange(len(codes)), counts), limits, totals
    )


def with_totals(borders: Borders, wanted: np.ndarray, counts: np.ndarray) -> tuple[Borders, np.ndarray]:
    """The arguments of `followed_by`, given the true counts of all items that the earlier stretch has."""
    items, own, places = union(borders.items, wanted)
    totals = np.zeros(len(items), np.int64)
    totals[places] = counts
    return borders._replace(items=items, codes=own[borders.codes]), totals
