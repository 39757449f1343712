"""Read and write the chunks of a Zarr array.

Zarr passes each chunk between several threads and copies it on the way. So those in its default format, bytes
compressed by Zstandard, are coded in the worker's own thread, and only the others are left to Zarr.
"""

import os
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from gpudds.containers.files.atomic import write_behind
from gpudds.containers.lazy import blocks
from gpudds.runtime.errors import require


def _default_codec(metadata: Any) -> Any:
    codecs = [codec.to_dict() for codec in getattr(metadata, "codecs", ())]
    if [codec["name"] for codec in codecs] != ["bytes", "zstd"]:
        return None
    little = codecs[0].get("configuration", {}).get("endian", "little") == "little"
    return require("numcodecs", "io").Zstd(**codecs[1]["configuration"]) if little else None


class Chunks:
    """`grid` is the shape of what each file holds."""

    def __init__(self, folder: str, array: Any) -> None:
        self.folder, self._array, self._codec = folder, array, _default_codec(array.metadata)
        self.shape, self.grid, self._dtype = array.shape, array.shards or array.chunks, array.dtype

    def files(self, band: int) -> Iterator[tuple[str, tuple[slice, ...]]]:
        """The files of one band of rows, each with its place along the other axes."""
        across = [
            enumerate(blocks(0, n, size)) for n, size in zip(self.shape[1:], self.grid[1:], strict=True)
        ]
        for place in product(*across):
            key = self._array.metadata.encode_chunk_key((band, *(number for number, _ in place)))
            yield os.path.join(self.folder, key), tuple(slice(*ends) for _, ends in place)

    def _decoded(self, path: str) -> np.ndarray:
        try:
            with open(path, "rb", buffering=0) as file:
                values = self._codec.decode(file.read())
        except FileNotFoundError:
            return np.broadcast_to(np.asarray(self._array.fill_value, self._dtype), self.grid)
        return np.frombuffer(values, self._dtype.newbyteorder("<")).reshape(self.grid)

    def read_into(self, out: np.ndarray, start: int) -> None:
        size, stop = self.grid[0], start + len(out)
        if self._codec is None:
            out[...] = self._array[start:stop]
            return
        for first, end in blocks(start - start % size, stop, size):
            rows = out[max(first - start, 0) : end - start]
            for path, place in self.files(first // size):
                part = rows[:, *place]
                part[...] = self._decoded(path)[max(start - first, 0) :][tuple(map(slice, part.shape))]

    def write(self, rows: np.ndarray, start: int) -> None:
        """A whole chunk, of an array that is cut by rows alone."""
        if self._codec is None:
            self._array[start : start + len(rows)] = rows
            return
        if missing := self.grid[0] - len(rows):
            rows = np.concatenate([rows, np.zeros((missing, *rows.shape[1:]), rows.dtype)])
        stored = np.ascontiguousarray(rows, self._dtype.newbyteorder("<")).reshape(-1).view(np.uint8)
        for path, _ in self.files(start // self.grid[0]):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "wb") as file:
                write_behind(file, self._codec.encode(stored))
