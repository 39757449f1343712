"""Dense arrays in .npy, HDF5 and Zarr files. Opening one reads its description alone."""

import os
from abc import ABC, abstractmethod
from math import prod
from typing import Any

import numpy as np

from gpudds.containers.files.paths import KeepsPlace, Opened, stamp
from gpudds.containers.files.zarr_chunks import Chunks
from gpudds.containers.lazy import row_bytes
from gpudds.runtime.errors import FileError, require

MOST_BAND_BYTES = 128 << 20

SHARED_READ_BYTES = 1 << 18
"""Much smaller shards are read as one band, since it takes longer to open their file than to read them."""

LEAST_READ_AHEAD_BYTES = 1 << 14
"""The system reads about this far ahead unasked."""


class Stored(ABC):
    """`band` is the number of rows that are compressed together."""

    def __init__(self, file: Opened, shape: tuple[int, ...], dtype: Any, band: int = 1) -> None:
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

    def _read_into(self, out: np.ndarray, start: int) -> None:
        out[...] = self._read(start, start + len(out))

    def read_into(self, out: np.ndarray, start: int) -> None:
        """`out` is contiguous, and of this array's type."""
        with self.file.reading():
            self._read_into(out, start)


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

    def _read_lines(self, lines: np.ndarray, start: int) -> None:
        """`lines` takes the bytes of the rows from `start`: one line in all, or one for each column."""
        step = self.dtype.itemsize * (1 if self._fortran else prod(self.shape[1:]))
        with open(self.file.path, "rb", buffering=0) as file:
            for number, line in enumerate(lines):
                file.seek(self._offset + (number * self.shape[0] + start) * step)
                _fill(file, line.data)
            if lines.size >= LEAST_READ_AHEAD_BYTES and not self._fortran and hasattr(os, "RWF_NOWAIT"):
                _read_ahead(file.fileno(), file.tell() + lines.size, lines.size)

    def _read(self, start: int, stop: int) -> np.ndarray:
        width, rows = prod(self.shape[1:]), stop - start
        lines = np.empty((width, rows) if self._fortran else (1, rows * width), self._stored_dtype)
        self._read_lines(lines.view(np.uint8), start)
        return lines.reshape(-1).reshape((rows, *self.shape[1:]), order="F" if self._fortran else "C")

    def _read_into(self, out: np.ndarray, start: int) -> None:
        if self._fortran or self._stored_dtype != out.dtype:
            return super()._read_into(out, start)
        self._read_lines(out.reshape(1, -1).view(np.uint8), start)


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


def plain_offset(dataset: Any, root: Any) -> int | None:
    """Where a dataset lies in the file `root`, if it is there as NumPy's bytes in one run."""
    if dataset.id.fileno != root.id.fileno:
        return None
    plain = dataset.id.get_type() == require("h5py", "io").h5t.py_create(dataset.dtype)
    return dataset.id.get_offset() if plain and not root.userblock_size else None


def open_dataset(file: Opened, root: Any, dataset: Any) -> Stored:
    """h5py runs one call at a time in a process, so plain bytes are read without it."""
    if dataset.id.fileno != root.id.fileno:  # It is behind a link to another file.
        root = dataset.file
        file = Opened.now(os.path.abspath(root.filename))
    if (offset := plain_offset(dataset, root)) is None:
        return Hdf5(file, dataset)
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
        self._chunks = Chunks(folder, array)
        self._stamps = [self._stamp(number) for number in range(-(-self.shape[0] // self._chunks.grid[0]))]

    def _stamp(self, number: int) -> int:
        return hash(tuple(stamp(path) for path, _ in self._chunks.files(number)))

    def _read(self, start: int, stop: int) -> np.ndarray:
        self._read_into(out := np.empty((stop - start, *self.shape[1:]), self.dtype), start)
        return out

    def _read_into(self, out: np.ndarray, start: int) -> None:
        try:
            self._chunks.read_into(out, start)
        finally:
            size = self._chunks.grid[0]
            numbers = range(start // size, -(-(start + len(out)) // size))
            if any(self._stamp(number) != self._stamps[number] for number in numbers):
                raise Opened(self._chunks.folder, ()).changed()


class StoredRows(KeepsPlace):
    """One worker's rows of a stored array, for shards of about `shard_rows`.

    A band is kept for the next tile or shard, so it is decompressed once.
    """

    on_disk = True

    def __init__(self, stored: Stored, start: int, stop: int, shard_rows: int) -> None:
        super().__init__()
        self._stored, self._first, self._end = stored, start, stop
        self.shape, self.dtype = (stop - start, *stored.shape[1:]), stored.dtype
        band, width = stored.band, row_bytes(stored)
        if band == 1 and shard_rows < stop - start and 8 * shard_rows * width <= SHARED_READ_BYTES:
            band = SHARED_READ_BYTES // width
        self._band = max(min(band, MOST_BAND_BYTES // width), 1)

    def read(self, start: int, stop: int) -> np.ndarray:
        if self._band == 1:
            return self._stored.read(self._first + start, self._first + stop)
        self.read_into(out := np.empty((stop - start, *self.shape[1:]), self.dtype), start)
        return out

    def read_into(self, out: np.ndarray, start: int) -> None:
        """A kept band is copied from, since a view would hold all of it, and could change it."""
        start += self._first
        stop = start + len(out)
        # A band that no later read can use is read in place.
        direct = stop if stop == self._end else stop - stop % self._band
        first, rows = self.take_place(None) or (0, out[:0])
        while len(out):
            if first <= start < first + len(rows):
                self._stored.file.check()
                count = min(len(out), first + len(rows) - start)
                out[:count] = rows[start - first :][:count]
            elif (count := direct - start) > 0:
                self._stored.read_into(out[:count], start)
            else:
                first, rows = start, self._stored.read(start, min(direct + self._band, self._end))
                continue
            out, start = out[count:], start + count
        if first < stop < first + len(rows):
            self.keep_place(None, (first, rows))
