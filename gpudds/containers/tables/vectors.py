"""A table's columns of numbers where they lie in memory, so that one kernel call can read them all."""

from collections.abc import Iterator
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from gpudds.containers.tables.arrow import cut, pa, packed
from gpudds.runtime.caching import cached_property
from gpudds_kernels.dispatch import kernels_on

NO_CODES = np.empty(0, np.int32)

LEAST_GATHERED_VALUES = 1 << 14
"""Arrow's filter is the slower by the value, and the quicker to start."""


@cache
def plain_dtypes() -> dict[int, np.dtype]:
    """By the id of an Arrow type, the NumPy type that has the same bytes."""
    return {pa.from_numpy_dtype(dtype).id: dtype for dtype in map(np.dtype, "bhiqBHIQfd")}


def kernels() -> Any:
    return kernels_on("cpu", "vectors")


class Vectors:
    """`in_place` lists by type the columns that are one run of memory with no nulls; `apart` has the rest."""

    def __init__(self, table: Any) -> None:
        self._table, self.columns, self.length = table, table.columns, table.num_rows
        self.in_place: dict[np.dtype, list[int]] = {}
        self.apart: list[int] = []
        self._buffers, addresses, dtypes = {}, [0] * len(self.columns), plain_dtypes()
        for j, column in enumerate(self.columns):
            dtype = dtypes.get(column.type.id)
            if dtype is not None and self.length and column.num_chunks == 1 and not column.null_count:
                chunk = column.chunk(0)
                self._buffers[j] = buffer = chunk.buffers()[1]
                if not buffer.address % dtype.itemsize:
                    addresses[j] = buffer.address + chunk.offset * dtype.itemsize
                    self.in_place.setdefault(dtype, []).append(j)
                    continue
            self.apart.append(j)
        self._addresses = np.array(addresses, np.int64)

    def of_type(self, dtype: np.dtype) -> Any:
        """The kernels' view of the columns `in_place[dtype]`."""
        found = self.in_place[dtype]
        addresses = self._addresses if len(found) == len(self.columns) else self._addresses[found]
        return kernels().Columns(np.empty(0, dtype), addresses, self.length)

    @cached_property
    def matrix(self) -> np.ndarray | None:
        """The columns as a read-only matrix with no copy, if they were cut evenly from one buffer."""
        if self.apart or len(self.in_place) != 1:
            return None
        (dtype,), addresses = self.in_place, self._addresses
        steps = set((addresses[1:] - addresses[:-1]).tolist())
        parents = {buffer.parent and buffer.parent.address for buffer in self._buffers.values()}
        if steps and (len(steps) > 1 or min(steps) <= 0 or len(parents) > 1 or None in parents):
            return None
        interface = {
            "version": 3,
            "typestr": dtype.str,
            "data": (int(addresses[0]), True),
            "shape": (self.length, len(addresses)),
            "strides": (dtype.itemsize, min(steps, default=dtype.itemsize * self.length)),
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface, columns=self.columns))

    def suspects(self) -> Iterator[Any]:
        """The columns that may have a null or a NaN."""
        yield from (self.columns[j] for j in self.apart)
        for dtype, found in self.in_place.items():
            if dtype.kind == "f":
                counts = kernels().sums(self.of_type(dtype), NO_CODES, np.array([self.length]))[:, 0, 0]
                yield from (self.columns[found[k]] for k in np.flatnonzero(counts < self.length))

    def filtered(self, mask: np.ndarray) -> Any:
        """The table's rows where `mask` holds."""
        columns, positions = list(self.columns), np.flatnonzero(mask)
        for dtype, found in self.in_place.items():
            buffer = pa.allocate_buffer(len(found) * len(positions) * dtype.itemsize)
            kernels().gather(self.of_type(dtype), positions, buffer)
            flat = pa.Array.from_buffers(columns[found[0]].type, len(found) * len(positions), [None, buffer])
            for j, column in zip(found, cut(flat, len(found)), strict=True):
                columns[j] = column
        if self.apart:
            for j, column in zip(
                self.apart, self._table.select(self.apart).filter(packed(mask)).columns, strict=True
            ):
                columns[j] = column
        return pa.Table.from_arrays(columns, schema=self._table.schema)
