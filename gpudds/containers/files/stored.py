"""Dense arrays in .npy, HDF5 and Zarr files. Opening one reads its description alone."""

import os
from abc import ABC, abstractmethod
from itertools import product
from math import prod
from typing import Any

import numpy as np

from gpudds.containers.files.paths import KeepsPlace, Opened, stamp
from gpudds.containers.lazy import row_bytes
from gpudds.runtime.errors import FileError, require

MOST_BAND_BYTES = 128 << 20

SHARED_READ_BYTES = 1 << 18
"""Much smaller shards are read as one band, since it takes longer to open their file than to read them."""

LEAST_READ_AHEAD_BYTES = 1 << 14
"""The system reads about this far ahead unasked."""


class Stored(KeepsPlace, ABC):
    """`band` is the number of rows that are compressed together.

    A shard that ends within a band leaves it here, for the shard that starts at that row.
    """

    def __init__(self, file: Opened, shape: tuple[int, ...], dtype: Any, band: int = 1) -> None:
        super().__init__()
        self.file, self.shape, self.band = file, tuple(map(int, shape)), band
        if getattr(dtype, "kind", "O") not in "biufc":
            raise FileError(f"{file.path} holds {dtype}, not numbers; a load never unpickles objects")
        if not shape:
            raise FileError(f"{file.path} holds a single value, not an array with rows")
        self.dtype: np.dtype = dtype.newbyteorder("=")

    @abstractmethod
    def _read(self, start: int, stop: int) -> np.ndarray: ...

    def read(self, start: int, stop: int) -> np.ndarray:
        with self.file.reading():
            return self._read(start, stop).astype(self.dtype, copy=False)


def _read_ahead(descriptor: int, start: int, size: int) -> None:
    """The system's own reading ahead starts afresh each time that a file is opened.

    Advice about pages that are already in memory costs half as much as reading them, so one is tried first.
    """
    try:
        os.preadv(descriptor, [bytearray(1)], start + size, os.RWF_NOWAIT)
    except OSError:
        os.posix_fadvise(descriptor, start, size, os.POSIX_FADV_WILLNEED)


def _fill(file: Any, space: memoryview) -> None:
    while len(space):
        if not (count := file.readinto(space)):
            raise EOFError("it ends early")
        space = space[count:]


class Raw(Stored):
    """Plain bytes. They are read, not mapped: a mapped file that shrinks kills the process."""

    def __init__(self, file: Opened, shape: tuple[int, ...], dtype: np.dtype, offset: int, fortran: bool):
        super().__init__(file, shape, dtype)
        self._stored_dtype, self._offset, self._fortran = dtype, offset, fortran
        if (size := file.stamp[1]) < (needed := offset + prod(shape) * dtype.itemsize):
            raise FileError(f"{file.path} is truncated: it has {size:,} of its {needed:,} bytes")

    def _read(self, start: int, stop: int) -> np.ndarray:
        width, item = prod(self.shape[1:]), self.dtype.itemsize
        lines, step = (width, item) if self._fortran else (1, item * width)
        out = np.empty((lines, (stop - start) * step), np.uint8)
        with open(self.file.path, "rb", buffering=0) as file:
            for number, line in enumerate(out):
                file.seek(self._offset + (number * self.shape[0] + start) * step)
                _fill(file, line.data)
            if out.size >= LEAST_READ_AHEAD_BYTES and not self._fortran and hasattr(os, "RWF_NOWAIT"):
                _read_ahead(file.fileno(), file.tell() + out.size, out.size)
        values = out.reshape(-1).view(self._stored_dtype)
        return values.reshape((stop - start, *self.shape[1:]), order="F" if self._fortran else "C")


def open_npy(file: Opened) -> Raw:
    formats = np.lib.format
    with open(file.path, "rb") as stream:
        old = formats.read_magic(stream) == (1, 0)
        shape, fortran, dtype = (formats.read_array_header_1_0 if old else formats.read_array_header_2_0)(
            stream
        )
        return Raw(file, shape, dtype, stream.tell(), fortran)


class Hdf5(Stored):
    def __init__(self, file: Opened, dataset: Any) -> None:
        super().__init__(file, dataset.shape or (), dataset.dtype, (dataset.chunks or (1,))[0])
        self._key = dataset.name

    def _read(self, start: int, stop: int) -> np.ndarray:
        with require("h5py", "io").File(self.file.path, "r") as root:
            return root[self._key][start:stop]


def open_dataset(file: Opened, dataset: Any) -> Stored:
    """h5py runs one call at a time in a process, so plain bytes are read without it."""
    if (holder := dataset.file).filename != file.path:  # It is behind a link to another file.
        file = Opened.now(os.path.abspath(holder.filename))
    stored, offset = Hdf5(file, dataset), dataset.id.get_offset()
    plain = dataset.id.get_type() == require("h5py", "io").h5t.py_create(dataset.dtype)
    if offset is None or not plain or holder.userblock_size:
        return stored
    return Raw(file, dataset.shape, dataset.dtype, offset, False)


def is_zarr(path: str) -> bool:
    return any(os.path.isfile(os.path.join(path, name)) for name in ("zarr.json", ".zarray", ".zgroup"))


class Zarr(Stored):
    """A chunk that is missing reads as the fill value, so each chunk's file is watched too."""

    def __init__(self, folder: str, array: Any) -> None:
        description = os.path.join(folder, "zarr.json" if array.metadata.zarr_format == 3 else ".zarray")
        settings = array.metadata.to_dict()
        if "pickle" in repr([settings.get(key) for key in ("codecs", "filters", "compressor")]).lower():
            raise FileError(f"{folder} is stored with a pickle codec; a load never unpickles")
        super().__init__(Opened.now(description), array.shape, array.dtype, (array.chunks or (1,))[0])
        self._folder, self._array, self._grid = folder, array, array.shards or array.chunks
        self._stamps = [self._stamp(number) for number in range(-(-self.shape[0] // self._grid[0]))]

    def _stamp(self, number: int) -> int:
        across = [range(-(-n // size)) for n, size in zip(self.shape[1:], self._grid[1:], strict=True)]
        keys = map(self._array.metadata.encode_chunk_key, product([number], *across))
        return hash(tuple(stamp(os.path.join(self._folder, key)) for key in keys))

    def _read(self, start: int, stop: int) -> np.ndarray:
        try:
            return self._array[start:stop]
        finally:
            numbers = range(start // self._grid[0], -(-stop // self._grid[0]))
            if any(self._stamp(number) != self._stamps[number] for number in numbers):
                raise Opened(self._folder, ()).changed()


class StoredRows(KeepsPlace):
    """One shard's rows of a stored array. A band is kept for the next tile, so it is decompressed once."""

    on_disk = True

    def __init__(self, stored: Stored, start: int, stop: int) -> None:
        super().__init__()
        self._stored, self._first, self._end = stored, start, stop
        self.shape, self.dtype = (stop - start, *stored.shape[1:]), stored.dtype
        band, width = stored.band, row_bytes(stored)
        if band == 1 and stop - start < stored.shape[0] and 8 * (stop - start) * width <= SHARED_READ_BYTES:
            band = SHARED_READ_BYTES // width
        self._band = max(min(band, MOST_BAND_BYTES // width), 1)

    def read(self, start: int, stop: int) -> np.ndarray:
        start, stop, pieces = start + self._first, stop + self._first, []
        if self._band == 1:
            return self._stored.read(start, stop)
        self._stored.file.check()
        first, rows = self.take_place(None) or self._stored.take_place(start) or (0, np.empty(0))
        while start < stop:
            if not first <= start < first + len(rows):
                end = min(stop + -stop % self._band, self._stored.shape[0])
                first, rows = start, self._stored.read(start, end)
            pieces.append(rows[start - first : stop - first])
            start += len(pieces[-1])
        if stop < first + len(rows):
            keeper, key = (self, None) if stop < self._end else (self._stored, stop)
            keeper.keep_place(key, (first, rows))
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
