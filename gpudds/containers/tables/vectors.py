"""A table's columns by where they lie in memory, so that one kernel call can read them all.

Arrow takes microseconds to make or look into each column, so its objects are made only when asked for.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from gpudds.containers.lazy import blocks
from gpudds.containers.tables.arrow import cut, pa, plain_dtypes, to_column
from gpudds.runtime.caching import cached_property
from gpudds_kernels.dispatch import kernels_on

NO_CODES = np.empty(0, np.int32)

LEAST_GATHERED_VALUES = 1 << 14
"""Arrow's filter is the slower by the value, and the quicker to start."""

SCRATCH_VALUES = 1 << 18

Place: TypeAlias = tuple[Any, int, Any, Any]
"""For numbers in one run of memory: their dtype, their address, a buffer that holds them, and their bitmap.

That is None if none is null, or else where its first bit lies, and a buffer that holds it. For any other
column: None, 0, the column, and None.
"""

_arrow_type = cache(lambda dtype: pa.from_numpy_dtype(dtype))


def kernels() -> Any:
    return kernels_on("cpu", "vectors")


def _nulls() -> Any:
    return kernels_on("cpu", "nulls")


def place_of(column: Any) -> Place:
    if not isinstance(column, pa.Array):
        return place_of(column.chunk(0)) if column.num_chunks == 1 else (None, 0, column, None)
    dtype = plain_dtypes().get(column.type.id)
    if dtype is not None and len(column):
        (bits, buffer), offset = column.buffers(), column.offset
        if not buffer.address % dtype.itemsize:
            bitmap = (8 * bits.address + offset, bits) if column.null_count else None
            return dtype, buffer.address + offset * dtype.itemsize, buffer, bitmap
    return None, 0, column, None


def spaced(dtype: np.dtype, first: int, step: int, count: int, buffer: Any) -> list[Place]:
    return [(dtype, address, buffer, None) for address in range(first, first + count * step, step)]


def places_of_runs(array: Any, count: int) -> list[Place]:
    """An array as `count` columns, one after another."""
    dtype, first, buffer, bitmap = place_of(array)
    if dtype is None or bitmap:
        return list(map(place_of, cut(array, count)))
    return spaced(dtype, first, len(array) // count * dtype.itemsize, count, buffer)


def places_of_matrix(matrix: np.ndarray) -> list[Place]:
    """The columns are the matrix's own, if each is contiguous."""
    (rows, count), (down, across), dtype = matrix.shape, matrix.strides, matrix.dtype
    usable = dtype in plain_dtypes().values() and matrix.flags.aligned and type(matrix) is np.ndarray
    if usable and down == dtype.itemsize and across >= rows * down > 0:
        buffer = pa.foreign_buffer(matrix.ctypes.data, (count - 1) * across + rows * down, matrix)
        return spaced(dtype, buffer.address, across, count, buffer)
    return places_of_runs(to_column("", matrix.ravel("F")), count)


class Vectors:
    """Positions of the columns: by type, the numbers `in_place` and the `nullable` ones; and the `others`."""

    def __init__(self, names: Sequence[str], length: int, places: Sequence[Place]) -> None:
        self.names, self.length, self.places = names, length, places
        self.in_place: dict[Any, list[int]] = {}
        self.nullable: dict[Any, list[int]] = {}
        for j, (dtype, _, _, bitmap) in enumerate(places):
            (self.nullable if bitmap else self.in_place).setdefault(dtype, []).append(j)
        self.others = self.in_place.pop(None, [])
        self._addresses = np.array([place[1] for place in places], np.int64)

    @property
    def apart(self) -> list[int]:
        """The columns that may have nulls."""
        return list(chain(self.others, *self.nullable.values()))

    def at(self, dtype: np.dtype, found: list[int]) -> Any:
        """The kernels' view of the values of some columns of one type, in rising order."""
        addresses = self._addresses if len(found) == len(self.places) else self._addresses[found]
        return kernels().Columns(np.empty(0, dtype), addresses, self.length)

    def bitmaps(self, found: list[int]) -> np.ndarray:
        return np.array([self.places[j][3][0] for j in found], np.int64)

    @cached_property
    def legible(self) -> dict[Any, list[int]]:
        """By type, the columns whose values tell all: those with no nulls, and floats with NaN for them."""
        found = dict(self.in_place)
        for dtype, own in self.nullable.items():
            if dtype.kind == "f" and _nulls().nulls_are_nan(*self.at(dtype, own), self.bitmaps(own)):
                found[dtype] = sorted([*found.get(dtype, ()), *own])
        return found

    def readable(self, dtype: np.dtype) -> Iterator[tuple[list[int], Any]]:
        """Some columns of one type at a time, and the kernels' view of them, which lasts until the next.

        Floats that are not `legible` are copied, with NaN for nulls. Integers with nulls are left out.
        """
        if legible := self.legible.get(dtype, []):
            yield legible, self.at(dtype, legible)
        if dtype.kind == "f" and (found := self.nullable.get(dtype)) and found[0] not in legible:
            width = min(max(SCRATCH_VALUES // self.length, 1), len(found))
            scratch, sources, bitmaps = (
                np.empty(width * self.length, dtype),
                self._addresses[found],
                self.bitmaps(found),
            )
            addresses = scratch.ctypes.data + np.arange(width) * (self.length * dtype.itemsize)
            for start, stop in blocks(0, len(found), width):
                _nulls().fill(scratch, sources[start:stop], bitmaps[start:stop], self.length)
                yield (
                    found[start:stop],
                    kernels().Columns(scratch[:0], addresses[: stop - start], self.length),
                )

    def column(self, j: int) -> Any:
        """An Arrow array, which may be chunked. Its buffers are its own, so that it pickles alone."""
        dtype, address, holder, bitmap = self.places[j]
        if dtype is None:
            return holder
        offset, bits = 0, None
        if bitmap:  # Arrow has one offset for both buffers.
            offset = bitmap[0] % 8
            bits = bitmap[1].slice(bitmap[0] // 8 - bitmap[1].address, (offset + self.length + 7) // 8)
        values = holder.slice(
            address - holder.address - offset * dtype.itemsize, (offset + self.length) * dtype.itemsize
        )
        return pa.Array.from_buffers(_arrow_type(dtype), self.length, [bits, values], offset=offset)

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
            (dtype, address + start * dtype.itemsize, holder, bitmap and (bitmap[0] + start, bitmap[1]))
            if dtype is not None and start < stop
            else place_of(self.column(j).slice(start, stop - start))
            for j, (dtype, address, holder, bitmap) in enumerate(self.places)
        ]
        return Vectors(self.names, stop - start, places)

    @cached_property
    def matrix(self) -> np.ndarray | None:
        """The columns as a read-only matrix with no copy, if they adjoin or lie evenly in one buffer."""
        dtype, addresses = self.places[0][0], self._addresses
        if self.others or len(self.legible.get(dtype, ())) < len(self.places):
            return None
        size, holders = dtype.itemsize * self.length, {id(holder): holder for _, _, holder, _ in self.places}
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
