"""The most frequent items of a stream, by mergeable Space-Saving (Agarwal and others 2012)."""

from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from gpudds.bsp.mapping import map_merge
from gpudds.runtime.arguments import checked_integer
from gpudds.stream.items import (
    NO_ITEMS,
    ItemSketch,
    Top,
    checked,
    counted,
    encoded,
    is_categorical,
    is_text,
    item_shards,
    item_tiles,
    leading,
    restored_items,
    stored_items,
)
from gpudds.stream.sketch import option
from gpudds_kernels.streams import Words

LEAST_CAPACITY = 1 << 12


def _tile_items(capacity: int) -> int:
    """Enough to repay a merge."""
    return max(1 << 18, 4 * capacity)


class _Counts(NamedTuple):
    """Each item's true count is from `least` to `most`. No other item's is above `error`."""

    items: np.ndarray = NO_ITEMS
    least: np.ndarray = NO_ITEMS
    most: np.ndarray = NO_ITEMS
    error: int = 0
    count: int = 0  # type: ignore[assignment]

    @property
    def some_items(self) -> np.ndarray:
        return self.items


def _trimmed(capacity: int, counts: _Counts) -> _Counts:
    if len(counts.items) <= capacity:
        return counts
    # Sorting is faster than selection here, where most values are equal.
    error = int(np.sort(counts.most)[-capacity - 1])
    above = np.flatnonzero(counts.most > error)
    kept = np.concatenate([above, np.flatnonzero(counts.most == error)[: capacity - len(above)]])
    return _Counts(counts.items[kept], counts.least[kept], counts.most[kept], error, counts.count)


def _merge(capacity: int, a: _Counts, b: _Counts) -> _Counts:
    if not a.count or not b.count:
        return a if a.count else b
    items, places = encoded(b.items, a.items)
    error = a.error + b.error
    least, most = np.zeros(len(items), np.int64), np.full(len(items), error)
    for part, own in ((a, slice(len(a.items))), (b, places)):
        least[own] += part.least
        most[own] += part.most - part.error
    return _trimmed(capacity, _Counts(items, least, most, error, a.count + b.count))


def _tile_counts(capacity: int, tile: Any) -> _Counts:
    pick, counts = counted(tile)
    kept = _trimmed(capacity, _Counts(np.arange(len(counts)), counts, counts, 0, len(tile)))
    return kept._replace(items=pick(kept.items))


def _shard_counts(capacity: int, shard: Any, first_row: int) -> _Counts:
    length = len(shard) if isinstance(shard, list) else shard.shape[0]
    # Codes are counted so quickly that merges would take most of the time.
    tiles = item_tiles(shard, 0, length, _tile_items(capacity) * (8 if is_categorical(shard) else 1))
    return reduce(partial(_merge, capacity), map(partial(_tile_counts, capacity), tiles), _Counts())


class FrequentItems(ItemSketch[_Counts]):
    """The `k` most frequent integers or strings, with counts that fall short by at most `error_bound`.

    It holds `capacity` items, by default 4,096 or 16 k, and is exact until it has seen more distinct ones.
    The bound is certain, and is at most `count / (capacity + 1)`. Within it, counts depend on the batches.
    """

    k = option("k")
    capacity = option("capacity")

    def __init__(self, k: int, *, capacity: int | None = None) -> None:
        k = checked_integer("k", k, 1)
        capacity = checked_integer(
            "capacity", max(16 * k, LEAST_CAPACITY) if capacity is None else capacity, k
        )
        super().__init__(_Counts(), k=k, capacity=capacity)

    def _patience(self, state: _Counts) -> int:
        return _tile_items(self._options["capacity"])

    def _added(self, state: _Counts, batch: Any) -> _Counts:
        summarise, merge = partial(_shard_counts, self.capacity), partial(_merge, self.capacity)
        return merge(
            state, map_merge(item_shards(batch, split_text=not is_categorical(batch)), summarise, merge)
        )

    def _with_text(self, state: _Counts, text: str) -> _Counts:
        return _merge(self.capacity, state, _tile_counts(self.capacity, Words(text)))

    def _merged(self, state: _Counts, other: _Counts) -> _Counts:
        return _merge(self.capacity, state, other)

    def _stored(self, state: _Counts) -> dict[str, Any]:
        return {**state._asdict(), "items": stored_items(state.items)}

    def _restored(self, stored: dict[str, Any]) -> _Counts:
        return _Counts(**{**stored, "items": restored_items(stored["items"])})

    @property
    def error_bound(self) -> int:
        """No count is short by more than this, and every item that is more frequent than this is held."""
        return self._state.error

    def bounds(self, item: int | str) -> tuple[int, int]:
        """The least and the most that the true count of any one item can be."""
        state, wanted = self._state, checked(np.fromiter([item], object))
        if is_text(wanted) == is_text(state.items):
            [place] = encoded(wanted, state.items)[1]
            if place < len(state.items):
                return int(state.least[place]), int(state.most[place])
        return 0, state.error

    def top(self, k: int | None = None) -> Top:
        """[(item, count), ...], most frequent first, with ties in the items' order. It has `.exact`."""
        state = self._state
        k = self.k if k is None else checked_integer("k", k, 1, self.capacity)
        places = leading(state.items, state.least, k)
        counts = state.least[places]
        rival = np.delete(np.where(state.most > state.least, state.most, 0), places).max(initial=state.error)
        exact = not state.error or bool((counts == state.most[places]).all() and counts[-1] > rival)
        return Top(state.items[places], counts, exact)
