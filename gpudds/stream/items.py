"""Streams of items, which are all integers or all strings.

Items are kept as int64, as uint64, or as objects: strings, or integers that fit neither type together.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, TypeVar

import numpy as np

from gpudds.containers import layout
from gpudds.containers.creation import asarray
from gpudds.containers.darray import DArray
from gpudds.containers.dask_arrays import is_dask_array
from gpudds.containers.dlist import DList
from gpudds.containers.dlpack import from_tensor
from gpudds.containers.frames import is_frame
from gpudds.containers.grouping import grouped
from gpudds.containers.labels import local_labels
from gpudds.containers.observations import observations
from gpudds.containers.tables.dframe import DFrame
from gpudds.runtime.selection import current_backend, inline_backend
from gpudds.runtime.sharded import Sharded
from gpudds.runtime.tiles import as_array
from gpudds.runtime.worker import check_cancelled
from gpudds.stream.sketch import Sketch
from gpudds_kernels.arrays import activated, device_of, is_array, is_cuda, namespace, to_host
from gpudds_kernels.streams import Words, numbered, numbered_words

S = TypeVar("S")

NO_ITEMS = np.empty(0, np.int64)
_MIXED = "a sketch's items must be all integers or all strings, not some of each"


def _objects(values: Any) -> np.ndarray:
    return np.fromiter(values, object, len(values))


def _refusal(items: Iterable[Any]) -> Exception:
    for item in items:
        if item is None or type(item).__name__ == "NAType" or (isinstance(item, float) and item != item):
            return ValueError(f"the batch has a missing value ({item!r}); drop those first")
        if not isinstance(item, str | int | np.integer | np.bool_):
            return TypeError(f"items must be integers or strings, not {item!r}")
    return TypeError(_MIXED)


def checked(items: np.ndarray) -> np.ndarray:
    """Items in one of the three types that are kept."""
    if items.dtype.kind in "biu" or not len(items):
        unsigned = items.dtype.kind == "u" and items.itemsize == 8
        return items.astype(np.uint64 if unsigned else np.int64, copy=False)
    if items.dtype.kind not in "OUT":
        raise TypeError(f"items must be integers or strings, not {items.dtype}")
    items = items.astype(object, copy=False)
    types = set(map(type, items))
    if all(issubclass(kind, str) for kind in types):
        return items if types == {str} else _objects(list(map(str.__str__, items)))
    if not all(issubclass(kind, int | np.integer | np.bool_) for kind in types):
        raise _refusal(items)
    integers = list(map(int, items))
    for dtype in (np.int64, np.uint64):
        with suppress(OverflowError):
            return np.array(integers, dtype)
    return _objects(integers)


def is_text(items: np.ndarray) -> bool:
    return bool(len(items)) and isinstance(items[0], str)


def check_alike(parts: Iterable[np.ndarray]) -> None:
    if len({is_text(part) for part in parts if len(part)}) > 1:
        raise TypeError(_MIXED)


def joined(parts: Iterable[np.ndarray]) -> np.ndarray:
    """`np.concatenate`, in a type that holds every item."""
    filled = [part for part in parts if len(part)] or [NO_ITEMS]
    check_alike(filled)
    dtypes = {part.dtype for part in filled}
    if len(dtypes) == 1:
        return np.concatenate(filled)
    unsigned = all(part.dtype != object and part.min() >= 0 for part in filled)
    return np.concatenate(filled, dtype=np.uint64 if unsigned else object, casting="unsafe")


def _local(batch: Any) -> Any:
    if isinstance(batch, range) and max(abs(batch.start), abs(batch.stop)) < 1 << 52:
        return np.arange(batch.start, batch.stop, batch.step)  # It finds the length in floating point.
    if getattr(batch, "shape", None) == (0, 0):
        return NO_ITEMS
    if isinstance(batch, list | tuple | range):
        if batch and type(batch[0]) is int:
            with suppress(ValueError):
                if (array := np.array(batch)).dtype.kind in "iu":
                    return array
        return batch if isinstance(batch, list) else list(batch)
    if not is_array(batch) and not is_frame(batch):
        if not hasattr(batch, "__dlpack_device__"):
            hint = "; pass one item as [item]" * isinstance(batch, str | int | np.generic)
            raise TypeError(f"a batch must be an array, a list or a column, not {type(batch).__name__}{hint}")
        batch = from_tensor(batch)
    if is_frame(batch) or np.ma.isMaskedArray(batch):
        return local_labels(batch, "the batch").refs[0]
    _check_one_column(batch.shape)
    return batch if batch.ndim == 1 else batch.reshape(-1)


def _check_one_column(shape: tuple[int, ...]) -> None:
    if not shape or (shape[1:] not in ((), (1,)) and shape != (0, 0)):
        raise ValueError(f"a batch must be one column of items, but its shape is {shape}")


def item_shards(batch: Any, *, split_text: bool = False) -> Sharded:
    """A distributed batch's own shards. Local items stay here, where threads may share them."""
    batch = asarray(batch) if is_dask_array(batch) else batch
    if isinstance(batch, DArray | DFrame | DList):
        batch.sharded.check_current()
        if isinstance(batch, DList):
            return batch.sharded
        _check_one_column(batch.shape)
        if isinstance(batch, DFrame):
            return batch.label_shards(batch.names[0])
        return grouped(observations(batch, least_rows=0).sharded, 1)
    items, backend = _local(batch), current_backend()
    integers = isinstance(items, np.ndarray) and items.dtype.kind in "biu"
    if not ((integers or split_text) and backend.shares_memory and not is_cuda(items)):
        return Sharded(inline_backend(device_of(items)), [items], (len(items),), (0,))
    # A list's slice is a copy, so each shard is made short enough to be read whole.
    shards = -(-len(items) // layout.LEAST_SHARD_VALUES) or 1 if isinstance(items, list) else None
    sizes = layout.shard_sizes(shards, len(items), len(items), backend.workers)
    return layout.scatter(backend, getattr(items, "iloc", items), sizes, 0, resident=False)


def item_tiles(shard: Any, start: int, stop: int, step: int) -> Iterator[Any]:
    """Some of a shard's items, where they lie. `runtime.tiles` would turn some into floats."""
    if isinstance(shard, list) and 0 < stop - start == len(shard) <= step:
        yield shard
        return
    for first in range(start, stop, step):
        check_cancelled()
        tile = getattr(shard, "iloc", shard)[first : min(first + step, stop)]
        yield tile if isinstance(tile, list) or hasattr(tile, "iloc") else as_array(tile).reshape(-1)


Pick = Callable[[Any], np.ndarray]
"""Gives the distinct items at some places. Making every one a Python object would cost more than counting."""


def _picked_words(words: Any, firsts: np.ndarray, places: Any) -> np.ndarray:
    chosen = firsts[places].tolist()
    return np.fromiter(map(str.__str__, map(words.__getitem__, chosen)), object, len(chosen))


def _picked_labels(distinct: Any, places: Any) -> np.ndarray:
    labels, in_arrow = (
        np.asarray(distinct[places], object),
        getattr(distinct.dtype, "storage", "") == "pyarrow",
    )
    return labels if in_arrow and is_text(labels) else checked(labels)  # Arrow's are all plain strings.


def _numbered_objects(items: Any) -> tuple[Pick, np.ndarray]:
    firsts: dict[Any, int] = {}
    try:
        if len(items) and isinstance(items[0], str) and (words := numbered_words(items)):
            return partial(_picked_words, items, words[0]), words[1]
        first_of = np.fromiter(map(firsts.setdefault, items, count()), np.int64, len(items))
    except TypeError:
        raise _refusal(items) from None
    codes = np.cumsum(first_of == np.arange(len(items))) - 1
    return checked(_objects(firsts)).__getitem__, codes[first_of]


def _categories(column: Any) -> tuple[Pick, np.ndarray, np.ndarray]:
    """The categories that occur, how often each does, and a mask of them among all."""
    counts = np.bincount(column.array.codes)
    chosen = np.flatnonzero(present := counts > 0)
    return lambda places: _picked_labels(column.array.categories, chosen[places]), counts[chosen], present


def _numbered_column(column: Any) -> tuple[Pick, np.ndarray]:
    """A pandas column. Only one of Python objects can mix types."""
    if is_categorical(column) and not column.hasnans:
        pick, _, present = _categories(column)
        return pick, (present.cumsum() - 1).take(column.array.codes)
    codes, distinct = column.factorize()
    if len(codes) and codes.min() < 0:
        raise _refusal([column.iloc[codes.argmin()], None])
    pick = partial(_picked_labels, distinct)
    mixed = getattr(distinct, "categories", distinct).dtype == object
    return pick(slice(None)).__getitem__ if mixed else pick, codes


def _after(known: np.ndarray, distinct: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`encoded`, for checked items that are all different."""
    if not len(known):
        return distinct, np.arange(len(distinct))
    if not (is_text(known) and is_text(distinct)):
        return encoded(distinct, known)
    places = _numbered_objects(known.tolist() + distinct.tolist())[1][len(known) :]
    return np.concatenate([known, distinct[places >= len(known)]]), places


def encoded(tile: Any, known: np.ndarray = NO_ITEMS) -> tuple[np.ndarray, np.ndarray]:
    """The distinct `known` items followed by the tile's others, and each element's place among them."""
    if hasattr(tile, "iloc"):
        pick, codes = _numbered_column(tile)
        items, places = _after(known, pick(slice(None)))
        return items, places[codes]
    if not isinstance(tile, list):
        tile = tile.tolist() if tile.dtype.kind in "OUT" else checked(to_host(tile))
    both = known.tolist() + tile if isinstance(tile, list) else joined([known, tile])
    if isinstance(both, list) or both.dtype == object:
        pick, codes = _numbered_objects(both)
        items = (
            np.concatenate([known, pick(slice(len(known), None))]) if is_text(known) else pick(slice(None))
        )
    else:
        items, codes = numbered(both.view(np.int64))
        items = items.view(both.dtype)
    return items, codes[len(known) :]


def is_categorical(items: Any) -> bool:
    """Whether it is a pandas column of codes for categories of one type."""
    categories = getattr(getattr(items, "dtype", None), "categories", None)
    return categories is not None and categories.dtype != object


def counted(tile: Any) -> tuple[Pick, np.ndarray]:
    """A tile's distinct items, and how often each occurs, on the host."""
    if is_categorical(tile) and not tile.hasnans:
        return _categories(tile)[:2]
    if isinstance(tile, Words):
        firsts, codes = tile.numbered()
        return lambda places: _objects(tile.at(firsts[places])), np.bincount(codes)
    if hasattr(tile, "iloc"):
        pick, codes = _numbered_column(tile)
    elif isinstance(tile, list) or tile.dtype.kind in "OUT":
        pick, codes = _numbered_objects(tile if isinstance(tile, list) else tile.tolist())
    else:
        with activated(device_of(tile)):
            items, counts = namespace(tile).unique(tile, return_counts=True)
        return checked(to_host(items)).__getitem__, to_host(counts)
    return pick, np.bincount(codes)


def stored_items(items: np.ndarray) -> Any:
    return items.tolist() if items.dtype == object else items


def restored_items(stored: Any) -> np.ndarray:
    return _objects(stored) if isinstance(stored, list) else stored


def leading(items: np.ndarray, values: np.ndarray, k: int) -> np.ndarray:
    """The places of the k largest values, largest first. Ties go to the lesser item."""
    places = (
        np.flatnonzero(values >= np.partition(values, -k)[-k]) if len(values) > k else np.arange(len(values))
    )
    places = places[np.argsort(items[places])]
    return places[np.argsort(-values[places], kind="stable")[:k]]


class Top(list[tuple[Any, Any]]):
    """A list of (item, value), largest first. `exact` says whether it is certainly the true one."""

    def __init__(self, items: np.ndarray, values: np.ndarray, exact: bool) -> None:
        super().__init__(zip(items.tolist(), values.tolist(), strict=True))
        self.exact = exact


@dataclass(slots=True)
class _Text:
    """A small batch of strings, joined by NULs while they are in the cache."""

    text: str
    count: int

    def __len__(self) -> int:
        return self.count


def _as_text(batch: Any) -> _Text | None:
    """None unless the items are all strings, and hold no NUL."""
    try:
        text = "\0".join(batch.tolist() if isinstance(batch, np.ndarray) else batch)
    except TypeError:
        return None
    return _Text(text, len(batch)) if text.count("\0") == max(len(batch) - 1, 0) else None


class ItemSketch(Sketch[S]):
    """A sketch of items. Its state has `some_items`, which show whether they are strings."""

    def _small(self, state: Any, batch: Any) -> Any:
        vector = type(batch) is np.ndarray and batch.ndim == 1
        local = vector or isinstance(batch, list | tuple)
        if not (local and state.count and len(batch) < self._patience(state) // 16):
            return None
        if is_text(state.some_items):
            return _as_text(batch)
        items = batch if vector else _local(batch)
        items = checked(_objects(items) if isinstance(items, list) else items)
        return None if is_text(items) else items.copy()

    def _with_text(self, state: S, text: str) -> S:
        """After the strings that NULs part in `text`."""
        return self._added(state, text.split("\0"))

    def _settled_with(self, state: S, batches: list[Any]) -> S:
        if isinstance(batches[0], _Text):
            return self._with_text(state, "\0".join([batch.text for batch in batches]))
        return self._added(state, joined(batches))
