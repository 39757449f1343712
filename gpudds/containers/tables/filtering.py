"""Find the rows that have no missing value, and copy the rows that a mask keeps."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from gpudds.containers.tables.arrow import missing_as_null, pa, packed, unpacked
from gpudds.containers.tables.texts import is_text, taken
from gpudds.containers.tables.vectors import Place, Vectors, place_of, spaced
from gpudds.runtime.caching import cached_property
from gpudds_kernels.dispatch import kernels_on


def complete(vectors: Vectors) -> np.ndarray:
    """Which rows have no null and no NaN."""
    flags, left = np.ones(vectors.length, bool), set(vectors.apart)
    for dtype in map(np.dtype, "fd"):
        for found, columns in vectors.readable(dtype):
            kernels_on("cpu", "nulls").clear_at_nan(columns, flags)
            left.difference_update(found)
    for column in map(missing_as_null, map(vectors.column, left)):
        if column.null_count:
            flags &= unpacked(column.is_valid())
    return flags


class _Filter:
    def __init__(self, vectors: Vectors, mask: np.ndarray) -> None:
        self._vectors, self._mask = vectors, np.ascontiguousarray(mask)
        self.count, self._kernels = int(np.count_nonzero(mask)), kernels_on("cpu", "filters")

    @cached_property
    def _positions(self) -> np.ndarray:
        return self._mask.nonzero()[0]

    @cached_property
    def _bits(self) -> np.ndarray:
        return np.packbits(self._mask, bitorder="little")

    def _compresses(self, dtype: np.dtype) -> bool:
        return self._kernels.can_compress(dtype, self.count / len(self._mask))

    def numbers(self, dtype: np.dtype, found: list[int]) -> list[Place]:
        size, columns = self.count * dtype.itemsize, self._vectors.at(dtype, found)
        buffer = pa.allocate_buffer(len(found) * size + self._kernels.SPARE_BYTES)
        if self._compresses(dtype):
            self._kernels.compress(columns, self._mask, self._bits, buffer)
        else:
            self._kernels.gather(columns, self._positions, buffer)
        return spaced(dtype, buffer.address, size, len(found), buffer)

    def bitmaps(self, dtype: np.dtype, found: list[int]) -> Iterator[Any]:
        """None for a column that is left with no nulls."""
        words, old = np.zeros((len(found), self.count // 32 + 1), np.uint32), self._vectors.bitmaps(found)
        if self._compresses(dtype):
            kernels_on("cpu", "nulls").compress(old, self._mask, self._bits, words)
        else:
            kernels_on("cpu", "nulls").gather(old, self._positions, words)
        buffer, counts = pa.py_buffer(words), np.bitwise_count(words).sum(axis=1).tolist()
        for k, count in enumerate(counts):
            yield (8 * (buffer.address + k * words.strides[0]), buffer) if count < self.count else None

    def other(self, column: Any) -> Place:
        own = isinstance(column, pa.Array) and is_text(column.type)
        return place_of(taken(column, self._positions) if own else column.filter(packed(self._mask)))


def kept(vectors: Vectors, mask: np.ndarray) -> Vectors:
    """The rows where `mask` holds."""
    places, rows = list(vectors.places), _Filter(vectors, mask)
    if not rows.count:
        alike = {place[0] or j: j for j, place in enumerate(places)}
        empty = {key: rows.other(vectors.column(j)) for key, j in alike.items()}
        return Vectors(vectors.names, 0, [empty[place[0] or j] for j, place in enumerate(places)])
    for dtype, found in chain(vectors.in_place.items(), vectors.nullable.items()):
        for j, place in zip(found, rows.numbers(dtype, found), strict=True):
            places[j] = place
    for dtype, found in vectors.nullable.items():
        for j, bitmap in zip(found, rows.bitmaps(dtype, found), strict=True):
            places[j] = (*places[j][:3], bitmap)
    for j in vectors.others:
        places[j] = rows.other(vectors.column(j))
    return Vectors(vectors.names, rows.count, places)
