"""The distributed list."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from operator import iadd, index
from typing import Any

from gpudds.bsp.running import part_maker
from gpudds.containers.display import html_summary, text_summary
from gpudds.containers.layout import Shards, shard_sizes, spans
from gpudds.containers.pieces import HasParts, on_each, placed, recut, within
from gpudds.runtime.selection import current_backend
from gpudds.runtime.sharded import Distributed, Sharded


def _cut(start: int, stop: int, items: list[Any]) -> list[Any]:
    return items[start:stop]


def _joined(shards: Sequence[list[Any]]) -> list[Any]:
    return reduce(iadd, shards, [])


def _itself(items: list[Any]) -> list[Any]:
    return items


def _join(*pieces: list[Any]) -> list[Any]:
    return _joined(pieces)


def item_sizes(shards: Shards, length: int, workers: int) -> tuple[int, ...]:
    """An item may stand for any amount of work, so by default every worker gets some."""
    return shard_sizes(max(min(workers, length), 1) if shards is None else shards, length, length, workers)


class DList(HasParts, Distributed):
    """An immutable list of any Python objects, split into runs that live on the workers. See `gd.dlist`."""

    axis = 0

    def __init__(self, sharded: Sharded) -> None:
        self.sharded = sharded

    def collect(self) -> list[Any]:
        """Gather all the items into a new list."""
        return _joined(on_each(self.sharded.backend, self.sharded.refs, self.sharded.owners, _itself))

    def repartition(self, shards: Shards = None) -> "DList":
        """The same items in other shards: a count, or each one's length."""
        self.sharded.check_current()
        sizes = item_sizes(shards, len(self), self.sharded.backend.workers)
        return self if sizes == self.shard_sizes else DList(recut(self.sharded, spans(sizes), _cut, _join))

    def persist(self) -> "DList":
        """A list is always in its workers' memory."""
        return self

    def __getitem__(self, key: int | slice) -> Any:
        """An item, brought to this process, or a slice, as a `DList` whose items stay where they are."""
        if isinstance(key, slice):
            return DList(recut(self.sharded, within(self.shard_sizes, key), _cut, _join, self.sharded.owners))
        if not -len(self) <= index(key) < len(self):
            raise IndexError(f"there is no item {key} in a DList of {len(self)}")
        return self[key % len(self) : key % len(self) + 1].collect()[0]

    def __iter__(self) -> Iterator[Any]:
        """The items, brought to this process one shard at a time."""
        for ref, owner in zip(self.sharded.refs, self.sharded.owners, strict=True):
            yield from on_each(self.sharded.backend, [ref], [owner], list)[0]

    def __repr__(self) -> str:
        return text_summary("DList", {"length": len(self)}, self.sharded)

    def _repr_html_(self) -> str:
        return html_summary("DList", {"length": len(self)}, self.sharded)


def listed(what: str, items: Any) -> list[Any]:
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise TypeError(f"{what} must be a list or another iterable of items, not {type(items).__name__}")
    return list(items)


def dlist(items: Iterable[Any], shards: Shards = None) -> DList:
    """Split `items` among the workers. `shards` is a count or each shard's length."""
    if isinstance(items, DList):
        items.sharded.check_current()
        return items if shards is None else items.repartition(shards)
    if isinstance(items, Distributed):
        raise TypeError("dlist would gather this container; gd.dmapply walks it where it is")
    items, backend = listed("items", items), current_backend()
    sizes = item_sizes(shards, len(items), backend.workers)
    return DList(placed(backend, [items[span] for span in spans(sizes)], sizes))


@part_maker.register
def _list_part(items: DList) -> Callable[[Sequence[Any]], Any]:
    return _joined
