"""A table's columns by where they lie in memory, so that one kernel call can read them all.

Arrow takes microseconds to make or look into each column, so its objects are made only when asked for.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from gpudds.containers.tables.arrow import cut, pa, packed, plain_dtypes, to_column
from gpudds.containers.tables.texts import is_text, taken
from gpudds.runtime.caching import cached_property
from gpudds_kernels.dispatch import kernels_on

NO_CODES = np.empty(0, np.int32)

LEAST_GATHERED_VALUES = 1 << 14
"""Arrow's filter is the slower by the value, and the quicker to start."""

Place: TypeAlias = tuple[Any, int, Any]
"""For numbers in one run of memory with no nulls: their dtype, their address, and a buffer that holds them.

For any other column: None, 0, and the column.
"""

_arrow_type = cache(lambda dtype: pa.from_numpy_dtype(dtype))


def kernels() -> Any:
    return kernels_on("cpu", "vectors")


def place_of(column: Any) -> Place:
    if not isinstance(column, pa.Array):
        return place_of(column.chunk(0)) if column.num_chunks == 1 else (None, 0, column)
    dtype = plain_dtypes().get(column.type.id)
    if dtype is not None and len(column) and not column.null_count:
        buffer = column.buffers()[1]
        if not buffer.address % dtype.itemsize:
            return dtype, buffer.address + column.offset * dtype.itemsize, buffer
    return None, 0, column


def _spaced(dtype: np.dtype, first: int, step: int, count: int, buffer: Any) -> list[Place]:
    return [(dtype, address, buffer) for address in range(first, first + count * step, step)]


def places_of_runs(array: Any, count: int) -> list[Place]:
    """An array as `count` columns, one after another."""
    dtype, first, buffer = place_of(array)
    if dtype is None:
        return list(map(place_of, cut(array, count)))
    return _spaced(dtype, first, len(array) // count * dtype.itemsize, count, buffer)


def places_of_matrix(matrix: np.ndarray) -> list[Place]:
    """The columns are the matrix's own, if each is contiguous."""
    (rows, count), (down, across), dtype = matrix.shape, matrix.strides, matrix.dtype
    usable = dtype in plain_dtypes().values() and matrix.flags.aligned and type(matrix) is np.ndarray
    if usable and down == dtype.itemsize and across >= rows * down > 0:
        buffer = pa.foreign_buffer(matrix.ctypes.data, (count - 1) * across + rows * down, matrix)
        return _spaced(dtype, buffer.address, across, count, buffer)
    return places_of_runs(to_column("", matrix.ravel("F")), count)


class Vectors:
    """`in_place` lists by type the columns that kernels can read; `apart` has the rest."""

    def __init__(self, names: Sequence[str], length: int, places: Sequence[Place]) -> None:
        self.names, self.length, self.places = names, length, places
        positions: dict[Any, list[int]] = {}
        for j, place in enumerate(places):
            positions.setdefault(place[0], []).append(j)
        self.apart, self.in_place = positions.pop(None, []), positions
        self._addresses = np.array([place[1] for place in places], np.int64)

    def of_type(self, dtype: np.dtype) -> Any:
        """The kernels' view of the columns `in_place[dtype]`."""
        found = self.in_place[dtype]
        addresses = self._addresses if len(found) == len(self.places) else self._addresses[found]
        return kernels().Columns(np.empty(0, dtype), addresses, self.length)

    def column(self, j: int) -> Any:
        """An Arrow array, which may be chunked. Its buffer is its own, so that it pickles alone."""
        dtype, address, holder = self.places[j]
        if dtype is None:
            return holder
        buffer = holder.slice(address - holder.address, self.length * dtype.itemsize)
        return pa.Array.from_buffers(_arrow_type(dtype), self.length, [None, buffer])

    @cached_property
    def table(self) -> Any:
        return pa.Table.from_arrays(list(map(self.column, range(len(self.places)))), list(self.names))

    @cached_property
    def _by_name(self) -> dict[str, Place]:
        return dict(zip(self.names, self.places, strict=True))

    def select(self, names: Sequence[str]) -> "Vectors":
        return Vectors(names, self.length, [self._by_name[name] for name in names])

    def window(self, start: int, stop: int) -> "Vectors":
        places = [
            (dtype, address + start * dtype.itemsize, holder)
            if dtype is not None and start < stop
            else place_of(self.column(j).slice(start, stop - start))
            for j, (dtype, address, holder) in enumerate(self.places)
        ]
        return Vectors(self.names, stop - start, places)

    @cached_property
    def matrix(self) -> np.ndarray | None:
        """The columns as a read-only matrix with no copy, if they adjoin or lie evenly in one buffer."""
        if self.apart or len(self.in_place) != 1:
            return None
        (dtype,), addresses = self.in_place, self._addresses
        size, holders = dtype.itemsize * self.length, {id(holder): holder for _, _, holder in self.places}
        step, *others = set((addresses[1:] - addresses[:-1]).tolist()) or [size]
        if others or step <= 0:
            return None
        if step != size and len({(buffer.parent or buffer).address for buffer in holders.values()}) > 1:
            return None
        interface = {
            "version": 3,
            "typestr": dtype.str,
            "data": (int(addresses[0]), True),
            "shape": (self.length, len(addresses)),
            "strides": (dtype.itemsize, step),
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface, holders=holders))

    def suspects(self) -> Iterator[Any]:
        """The columns that may have a null or a NaN."""
        yield from map(self.column, self.apart)
        for dtype, found in self.in_place.items():
            if dtype.kind == "f":
                counts = kernels().sums(self.of_type(dtype), NO_CODES, np.array([self.length]))[:, 0, 0]
                yield from (self.column(found[k]) for k in np.flatnonzero(counts < self.length))

    def filtered(self, mask: np.ndarray) -> "Vectors":
        """The rows where `mask` holds."""
        places, count, copying = list(self.places), int(np.count_nonzero(mask)), kernels_on("cpu", "filters")
        positions, mask = cache(lambda: mask.nonzero()[0]), np.ascontiguousarray(mask)
        for dtype, found in self.in_place.items() if count else ():
            buffer = pa.allocate_buffer(len(found) * (size := count * dtype.itemsize) + copying.SPARE_BYTES)
            if copying.can_compress(dtype, count / self.length):
                copying.compress(self.of_type(dtype), mask, buffer)
            else:
                copying.gather(self.of_type(dtype), positions(), buffer)
            for j, place in zip(found, _spaced(dtype, buffer.address, size, len(found), buffer), strict=True):
                places[j] = place
        bits = cache(lambda: packed(mask))
        for j in self.apart if count else range(len(places)):
            own = isinstance(column := self.column(j), pa.Array) and is_text(column.type)
            places[j] = place_of(taken(column, positions()) if own else column.filter(bits()))
        return Vectors(self.names, count, places)
