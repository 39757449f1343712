"""Decode the row groups of a Parquet file, for shards that may begin and end anywhere in them."""

import os
import threading
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import Any
from weakref import WeakValueDictionary

from gpudds.containers.files.paths import KeepsPlace
from gpudds.containers.tables import arrow
from gpudds.containers.tables.arrow import pa, pq
from gpudds.runtime.worker import check_cancelled

LEAST_THREADED_VALUES = 1 << 16


def open_reader(path: str, footer: Any = None) -> Any:
    # These settings read a page at a time. By default a whole row group is held in memory.
    return pq.ParquetFile(
        pa.OSFile(path),
        metadata=footer,
        pre_buffer=False,
        buffer_size=1 << 14,
        page_checksum_verification=True,
    )


class _Source:
    """Some columns of a file, which is not opened until rows are wanted."""

    def __init__(self, path: str, schema: Any, size: int, footer: Any) -> None:
        self._path, self._schema, self._size, self._footer = path, schema, size, footer
        self._reader: Any = None

    def _plain(self, table: Any) -> Any:
        """With the file's notes, pandas would make a column its index again."""
        return arrow.conformed(table.replace_schema_metadata(), self._schema)

    def tables(self, group: int, rows: int, at_once: bool, threaded: bool) -> Iterator[Any]:
        self._reader, names = self._reader or open_reader(self._path, self._footer), self._schema.names
        threads = threaded and len(names) > 1 and rows * len(names) >= LEAST_THREADED_VALUES
        if at_once:
            yield self._plain(self._reader.read_row_group(group, names, threads))
            return
        for batch in self._reader.iter_batches(self._size, [group], names, use_threads=threads):
            yield self._plain(pa.Table.from_batches([batch]))


class _SharedGroup:
    """The first shard to ask decodes it, and the others wait for that."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tables: list[Any] | None = None

    def tables(self, undecoded: Iterator[Any]) -> Iterator[Any]:
        with self._lock:
            if self._tables is None:
                self._tables = list(undecoded)
            return iter(self._tables)


class _SharedGroups(WeakValueDictionary[Any, _SharedGroup]):
    def find(self, names: tuple[str, ...], group: int, create: bool = True) -> _SharedGroup | None:
        """While anything holds the result, every cursor takes those columns from it."""
        key = names, group, os.getpid()  # A forked child must not wait for its parent's threads.
        with KeepsPlace._lock:
            return self.setdefault(key, _SharedGroup()) if create else self.get(key)


class Cursors(KeepsPlace):
    """One file's. A shard that ends within a row group leaves its cursor for the shard that starts there.

    `threaded` lets Arrow decode columns side by side. Each process of a cluster would start its own threads.
    `footer` is the file's description, if that is kept.
    """

    def __init__(self, threaded: bool, footer: Any = None) -> None:
        super().__init__()
        self.threaded, self.footer = threaded, footer
        self.spare_cores = True
        """Whether the workers that read the file leave a core idle."""
        self.groups = _SharedGroups()

    def __reduce__(self) -> tuple[Any, ...]:
        return Cursors, (self.threaded,)


class Cursor:
    """Decodes some columns forwards, `size` rows at a time. Parquet cannot seek inside a row group."""

    def __init__(self, path: str, stops: Sequence[int], schema: Any, size: int, others: Cursors) -> None:
        self._source = _Source(path, schema, size, others.footer)
        self._threaded, self._spare_cores = others.threaded, others.spare_cores
        self._stops, self._size = stops, size
        self._groups, self._names = others.groups, tuple(schema.names)
        self._group, self._first, self._end = -1, 0, 0
        self._shared: _SharedGroup | None = None
        self._table: Any = None
        self._tables: Iterator[Any] = iter(())

    def _enter(self, group: int, start: int) -> None:
        first = self._stops[group - 1] if group else 0
        self._group, self._first, self._end, self._table = group, first, first, None
        rows = self._stops[group] - first
        self._shared = self._groups.find(self._names, group, create=rows <= self._size)
        at_once = self._shared is not None
        # More threads than cores only help where others wait for the group, or rows must be passed over.
        threaded = self._threaded and (self._spare_cores or at_once or start > first)
        self._tables = self._source.tables(group, rows, at_once, threaded)
        if self._shared is not None:
            self._tables = self._shared.tables(self._tables)

    def is_worth_keeping(self, row: int) -> bool:
        """Whether it saves work for a read from `row`, and holds no more than a batch."""
        return row < self._stops[self._group] and self._end - self._first <= self._size

    def read(self, start: int, stop: int) -> Any:
        pieces = []
        while start < stop:
            if (group := bisect_right(self._stops, start)) != self._group or start < self._first:
                self._enter(group, start)
            while start >= self._end:
                check_cancelled()
                self._table = next(self._tables)
                self._first, self._end = self._end, self._end + self._table.num_rows
            end = min(stop, self._end)
            pieces.append(self._table.slice(start - self._first, end - start))
            start = end
        return pieces[0] if len(pieces) == 1 else pa.concat_tables(pieces)
