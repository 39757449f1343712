"""Array shards whose rows are read, or converted from a table, only when they are asked for."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from math import prod
from typing import Any, Protocol

import numpy as np

from gpudds.runtime.worker import check_cancelled

BLOCK_BYTES = 8 << 20
"""A long read is done in blocks of this size, which bounds its scratch space."""

LEAST_SKIPPED_BYTES = 1 << 16
"""It is quicker to read across a shorter gap between rows than to seek past it."""


class Source(Protocol):
    shape: tuple[int, ...]
    dtype: np.dtype
    on_disk: bool

    def read(self, start: int, stop: int) -> np.ndarray:
        """Those rows, of which there is at least one. Reads in rising order are the fast ones.

        A source may also have `read_into(out, start)`, which saves a long read a copy.
        """


def overlaps(stops: Sequence[int], start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """Of pieces that end at `stops`, each that has some of those rows: its number, and their range in it."""
    while start < stop:
        number = bisect_right(stops, start)
        first, end = stops[number - 1] if number else 0, min(stop, stops[number])
        yield number, start - first, end - first
        start = end


def blocks(start: int, stop: int, size: int) -> Iterator[tuple[int, int]]:
    for first in range(start, stop, size):
        check_cancelled()
        yield first, min(first + size, stop)


def row_bytes(rows: Any) -> int:
    return max(prod(rows.shape[1:]) * rows.dtype.itemsize, 1)


def block_rows(rows: Any) -> int:
    return max(BLOCK_BYTES // row_bytes(rows), 1)


class Stacked:
    """Sources, one below the other."""

    on_disk = True

    def __init__(self, sources: Sequence[Source], row_shape: tuple[int, ...], dtype: np.dtype) -> None:
        self._sources, self._stops = sources, list(accumulate(source.shape[0] for source in sources))
        self.shape, self.dtype = (self._stops[-1] if sources else 0, *row_shape), dtype

    def read_into(self, out: np.ndarray, start: int) -> None:
        for k, a, b in overlaps(self._stops, start, start + len(out)):
            source: Any = self._sources[k]
            source.read_into(out[: b - a], a)
            out = out[b - a :]

    def read(self, start: int, stop: int) -> np.ndarray:
        pieces = [self._sources[k].read(a, b) for k, a, b in overlaps(self._stops, start, stop)]
        return (pieces[0] if len(pieces) == 1 else np.concatenate(pieces)).astype(self.dtype, copy=False)


class LazyRows:
    """Some rows of a source. Slicing reads nothing; conversion to a NumPy array does."""

    def __init__(self, source: Source, rows: range | None = None) -> None:
        self._source, self._rows = source, range(source.shape[0]) if rows is None else rows
        self.shape, self.dtype = (len(self._rows), *source.shape[1:]), source.dtype
        self.ndim, self.on_disk = len(self.shape), source.on_disk

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return LazyRows(self._source, self._rows[key])
        if isinstance(key, tuple) and key and isinstance(key[0], slice):
            return np.asarray(self[key[0]])[(slice(None), *key[1:])]
        return np.asarray(self)[key]

    def _read(self, rows: range) -> np.ndarray:
        if rows.step < 0:
            return self._read(rows[::-1])[::-1]
        source, block = self._source, block_rows(self)
        if rows.step == 1 and 0 < len(rows) <= block:
            return source.read(rows.start, rows.stop)
        sparse = (rows.step - 1) * row_bytes(self) >= LEAST_SKIPPED_BYTES
        out = np.empty(self.shape, self.dtype)
        for first, stop in blocks(0, len(rows), 1 if sparse else max(block // rows.step, 1)):
            if rows.step == 1 and hasattr(source, "read_into"):
                source.read_into(out[first:stop], rows[first])
            else:
                out[first:stop] = source.read(rows[first], rows[stop - 1] + 1)[:: rows.step]
        return out

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self._read(self._rows), dtype, copy=copy)
