"""The top items by their highest frequency over all windows that end now."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpudds.runtime.arguments import checked_integer, checked_number
from gpudds.runtime.backend import Task
from gpudds.runtime.sharded import Sharded
from gpudds.stream.borders import Borders, Limits, extended, followed_by, followed_exactly
from gpudds.stream.items import (
    NO_ITEMS,
    ItemSketch,
    Top,
    check_alike,
    counted,
    encoded,
    item_shards,
    item_tiles,
    joined,
    leading,
    restored_items,
    stored_items,
)
from gpudds.stream.sketch import option

LEAST_CAPACITY = 1 << 14


class _State(NamedTuple):
    borders: Borders = Borders()
    recent: np.ndarray = NO_ITEMS
    """The last `min_window` items, which follow the borders' stretch."""

    @property
    def count(self) -> int:  # type: ignore[override]
        return self.borders.length + len(self.recent)

    @property
    def some_items(self) -> np.ndarray:
        return self.recent


def _shard_state(borders: Borders, limits: Limits, cut: int, size: int, shard: Any) -> _State:
    """`borders` followed by the shard's items before `cut`, and the others as they are."""
    # Each tile makes Python objects of a pandas column's distinct items, which long tiles have fewer of.
    for tile in item_tiles(shard, 0, cut, limits.tile_items * (16 if hasattr(shard, "iloc") else 1)):
        borders = extended(borders, tile, limits)
    return _State(
        borders,
        joined(
            items[codes] for items, codes in map(encoded, item_tiles(shard, cut, size, limits.tile_items))
        ),
    )


def _shard_totals(wanted: np.ndarray, cut: int, shard: Any) -> np.ndarray:
    totals = np.zeros(len(wanted), np.int64)
    for pick, counts in map(counted, item_tiles(shard, 0, cut, max(1 << 17, 4 * len(wanted)))):
        places = encoded(pick(slice(None)), wanted)[1]
        totals[places[places < len(wanted)]] += counts[places < len(wanted)]
    return totals


def _through_shards(borders: Borders, shards: Sharded, recent: int, limits: Limits) -> _State:
    """Each worker takes its own shards. One that pruned then counts the items that the earlier ones kept."""
    stop = sum(shards.sizes) - recent
    cuts = [min(max(stop - start, 0), size) for start, size in zip(shards.starts, shards.sizes, strict=True)]

    def on_shard(number: int, function: Any) -> Task:
        return Task(shards.owners[number], function, (shards.refs[number],))

    states = shards.backend.run(
        [
            on_shard(number, partial(_shard_state, Borders() if number else borders, limits, cut, size))
            for number, (cut, size) in enumerate(zip(cuts, shards.sizes, strict=True))
        ]
    )
    stretches = [state.borders for state in states]
    pruned = [number for number, each in enumerate(stretches) if number and each.threshold]
    totals, wanted = {}, NO_ITEMS
    if pruned:
        wanted = encoded(joined(each.items for each in stretches[: pruned[-1]]))[0]
        tasks = [on_shard(number, partial(_shard_totals, wanted, cuts[number])) for number in pruned]
        totals = dict(zip(pruned, shards.backend.run(tasks), strict=True))
    borders = stretches[0]
    for number, later in enumerate(stretches[1:], 1):
        if number in totals:
            borders = followed_exactly(borders, later, wanted, totals[number], limits)
        elif later.length:
            borders = followed_by(borders, later, limits)
    return _State(borders, joined(state.recent for state in states))


class MaxFrequency(ItemSketch[_State]):
    """The `k` integers or strings with the highest relative frequency in any window that ends now.

    Windows have at least `min_window` items. Memory is bounded by dropping the window starts whose frequency
    is below a threshold. That is `threshold`, or more where it takes more to keep only about `capacity`
    starts (by default 16,384, 64 k or 8 `min_window`). `top().exact` says whether that may have mattered.

    `a.merge(b)` is the sketch of a's items followed by b's.
    """

    k = option("k")
    min_window = option("min_window")
    capacity = option("capacity")

    _may_differ = ("threshold",)

    def __init__(
        self, k: int, min_window: int = 1, *, threshold: float = 0.0, capacity: int | None = None
    ) -> None:
        k, min_window = checked_integer("k", k, 1), checked_integer("min_window", min_window, 1)
        if checked_number("threshold", threshold, 0) > 1:
            raise ValueError(f"threshold must be from 0 to 1, not {threshold}")
        default = max(LEAST_CAPACITY, 64 * k, 8 * min_window)
        capacity = checked_integer("capacity", default if capacity is None else capacity, k)
        super().__init__(_State(), k=k, min_window=min_window, threshold=float(threshold), capacity=capacity)

    def _patience(self, state: _State) -> int:
        return max(self._limits.tile_items, 2 * self.min_window)

    @property
    def _limits(self) -> Limits:
        return Limits(self.capacity, self._options["threshold"])

    def _with_recent(self, borders: Borders, *latest: np.ndarray) -> _State:
        items = joined(latest)
        borders = extended(borders, items[: -self.min_window], self._limits)
        return _State(borders, items[-self.min_window :].copy())

    def _added(self, state: _State, batch: Any) -> _State:
        shards = item_shards(batch)
        if sum(shards.sizes) <= self.min_window:
            later = _through_shards(Borders(), shards, self.min_window, self._limits)
            return self._with_recent(state.borders, state.recent, later.recent)
        # Only the windows behind the recent items may be pruned, and the batch puts them all behind.
        earlier = extended(state.borders, state.recent, self._limits)
        later = _through_shards(earlier, shards, self.min_window, self._limits)
        check_alike([state.recent, later.borders.items, later.recent])
        return later

    def _merged(self, state: _State, other: _State) -> _State:
        if not other.borders.length:
            return self._with_recent(state.borders, state.recent, other.recent)
        check_alike([state.recent, other.recent])
        earlier = extended(state.borders, state.recent, self._limits)
        return _State(followed_by(earlier, other.borders, self._limits), other.recent)

    def _stored(self, state: _State) -> dict[str, Any]:
        items, recent = stored_items(state.borders.items), stored_items(state.recent)
        return {"borders": {**state.borders._asdict(), "items": items}, "recent": recent}

    def _restored(self, stored: dict[str, Any]) -> _State:
        borders = {**stored["borders"], "items": restored_items(stored["borders"]["items"])}
        return _State(Borders(**borders), restored_items(stored["recent"]))

    @property
    def threshold(self) -> float:
        """The largest threshold that has dropped anything, or 0. Every frequency from this up is exact."""
        return self._state.borders.threshold

    def top(self, k: int | None = None) -> Top:
        """[(item, max_frequency), ...], highest first, with ties in the items' order.

        Its `.exact` is true if the k-th value reaches `threshold`. Values below that may be too low. It is
        empty until there are `min_window` items.
        """
        (borders, recent), window = self._state, self.min_window
        k = self.k if k is None else checked_integer("k", k, 1)
        if len(recent) < window:
            return Top(NO_ITEMS, NO_ITEMS, True)
        items, codes = encoded(recent, borders.items)
        lately, owners = np.bincount(codes, minlength=len(items)), borders.codes
        values = lately / window
        np.maximum.at(
            values, owners, (borders.counts + lately[owners]) / (borders.length + window - borders.starts)
        )
        places = leading(items, values, k)
        last = values[places[-1]] if len(places) == k else 0.0
        return Top(items[places], values[places], bool(last >= borders.threshold))
