"""The window starts that may yet give an item its highest frequency (Calders, Dexters and Goethals 2007).

They are the lower convex hull of the item's cumulative count. A window that has once had a frequency below t
can never again be the item's best with a frequency of t or more, since its later part would be better still.
So dropping it changes no value that reaches t, and only lowers the others.
"""

from typing import Any, NamedTuple

import numpy as np

from gpudds.stream.items import NO_ITEMS, encoded
from gpudds_kernels.streams import counts_from_here, lower_hulls


class Limits(NamedTuple):
    capacity: int
    threshold: float

    @property
    def tile_items(self) -> int:
        """Enough to repay a pass over the borders, and by default few enough to stay in the cache."""
        return max(1 << 15, 2 * self.capacity)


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


def _beside(borders: Borders, known: np.ndarray) -> Borders:
    """The same borders, with `known` as their first items."""
    items, places = encoded(borders.items, known)
    return borders._replace(items=items, codes=places[borders.codes])


def _joined(a: Borders, b: Borders, totals: np.ndarray, limits: Limits) -> Borders:
    """`b` has a's items first, and `totals` are their counts in all of `b`."""
    both = Borders(
        a.length + b.length,
        b.items,
        np.concatenate([a.codes, b.codes]),
        np.concatenate([a.starts, b.starts + a.length]),
        np.concatenate([a.counts + totals[a.codes], b.counts]),
        max(a.threshold, b.threshold),
        max(a.pruned, b.pruned),
        a.missed + b.missed,
    )
    return _pruned(both, limits)


def extended(borders: Borders, tile: Any, limits: Limits) -> Borders:
    """With a tile of items after them."""
    if not len(tile):
        return borders
    items, codes = encoded(tile, borders.items)
    counts, totals = counts_from_here(codes, len(items))
    return _joined(borders, Borders(len(codes), items, codes, np.arange(len(codes)), counts), totals, limits)


def followed_exactly(
    a: Borders, b: Borders, items: np.ndarray, totals: np.ndarray, limits: Limits
) -> Borders:
    """The borders of consecutive stretches, given b's true counts of `items`, which include a's."""
    return _joined(a, _beside(b, a.items), totals[encoded(a.items, items)[1]], limits)


def followed_by(a: Borders, b: Borders, limits: Limits) -> Borders:
    """The borders of two consecutive stretches.

    A window that starts in `a` needs its item's count in all of `b`, which pruning may have lost. One whose
    count is in doubt is as good as pruned, so the threshold rises to the most that its frequency can be.
    """
    b = _beside(b, a.items)
    totals, first = np.zeros(len(b.items), np.int64), np.full(len(b.items), b.length)
    np.maximum.at(totals, b.codes, b.counts)
    np.minimum.at(first, b.codes, b.starts)
    doubts = (first[a.codes] * b.pruned * (1 + 1e-12)).astype(np.int64) + b.missed
    if doubts.any():
        highest = ((a.counts + totals[a.codes] + doubts) / (a.length + b.length - a.starts))[doubts > 0].max()
        b = b._replace(threshold=max(b.threshold, float(np.nextafter(highest, 2))), missed=int(doubts.max()))
    return _joined(a, b, totals, limits)
