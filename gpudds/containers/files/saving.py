"""Save a distributed array. Each worker writes its own rows, a block at a time."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, groupby
from math import ceil, prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpudds.containers.creation import asarray
from gpudds.containers.darray import DArray
from gpudds.containers.files.atomic import once, replacing, reserve, write_behind
from gpudds.containers.files.loading import NAMES_ATTRIBUTE
from gpudds.containers.files.paths import absolute
from gpudds.containers.files.stored import is_zarr, plain_offset
from gpudds.containers.files.zarr_chunks import Chunks
from gpudds.containers.grouping import grouped_rows
from gpudds.containers.lazy import block_rows, blocks, row_bytes
from gpudds.containers.sparse.array import SparseArray
from gpudds.containers.tables.dframe import DFrame
from gpudds.runtime.backend import Task
from gpudds.runtime.errors import require
from gpudds.runtime.sparse_tiles import sparse_tiles
from gpudds.runtime.tiles import as_array
from gpudds_kernels.arrays import to_host

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".h5ad")

CHUNKS_PER_BLOCK = 4
"""Zarr chunks are small, since one that two shards share is written last, and is read twice."""

LEAST_CHUNKS, LEAST_CHUNK_BYTES = 8, 1 << 19


class _Outline(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    attributes: dict[str, Any]

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize


def _host_blocks(
    outline: _Outline, shard: Any, first: int, size: int = 0
) -> Iterator[tuple[int, np.ndarray]]:
    """Blocks, cut at global multiples of their size, with their first rows."""
    size, length = size or block_rows(outline), shard.shape[0]
    for start, stop in blocks(-(first % size), length, size):
        if stop > (start := max(start, 0)):
            yield first + start, np.ascontiguousarray(to_host(as_array(shard[start:stop])), outline.dtype)


def _start_npy(path: str, outline: _Outline) -> int:
    header = {"descr": np.lib.format.dtype_to_descr(outline.dtype), "fortran_order": False}
    with open(path, "wb") as file:
        np.lib.format.write_array_header_1_0(file, {**header, "shape": tuple(map(int, outline.shape))})
        reserve(file, outline.nbytes)
        return file.tell()


def _write_plain(
    path: str, offset: int, outline: _Outline, apart: bool, starts: Sequence[int], *shards: Any
) -> None:
    """A worker that is `apart` from the others may be on another machine, whose cache only it can flush."""
    with open(path, "rb+") as file:
        file.seek(offset + starts[0] * row_bytes(outline))
        for shard, first in zip(shards, starts, strict=True):
            for _, block in _host_blocks(outline, shard, first, block_rows(outline) // CHUNKS_PER_BLOCK):
                write_behind(file, block.reshape(-1).view(np.uint8))
        if apart:
            file.flush()
            os.fsync(file.fileno())


def _holds_more(path: str, key: str) -> bool:
    """Whether an HDF5 file has anything but the dense array `key`. That must survive a save."""
    with require("h5py", "io").File(path, "r") as root:
        return (
            list(root) != [key]
            or bool(root.attrs or root.userblock_size)
            or not hasattr(root.get(key), "dtype")
        )


def _start_hdf5(old: str, path: str, key: str, outline: _Outline, sparse: bool) -> int | None:
    """The place for the array's bytes, if they can be written without h5py, which allows only one writer."""
    h5py = require("h5py", "io")
    if os.path.exists(old) and os.path.getsize(old) and _holds_more(old, key):
        shutil.copyfile(old, path)
    with h5py.File(path, "a", libver="latest") as root:
        if key in root:
            if not hasattr(root[key], "dtype") and "indptr" not in root[key]:
                raise ValueError(f"{key!r} is a group in {old}; saving there would delete its arrays")
            del root[key]
        if sparse:
            node = root.create_group(key)
            node.attrs.update(
                {"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": outline.shape}
            )
            node.create_dataset("indptr", outline.shape[0] + 1, np.int64)
            for name, dtype in [("data", outline.dtype), ("indices", np.int32)]:
                node.create_dataset(name, (0,), dtype, maxshape=(None,), chunks=(1 << 16,))
        else:
            settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            settings.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            node = root.create_dataset(key, outline.shape, outline.dtype, dcpl=settings)
        node.attrs.update(outline.attributes)
        offset = None if sparse else plain_offset(node, root)
    if offset is not None:
        with open(path, "rb+") as file:
            file.seek(offset)
            reserve(file, outline.nbytes)
    return offset


def _append_sparse(node: Any, shard: Any, first: int) -> None:
    for row, tile in sparse_tiles(shard, first):
        stored = int(node["indptr"][row])
        node["indptr"][row : row + tile.shape[0] + 1] = to_host(tile.indptr) + stored
        for name in ("data", "indices"):
            node[name].resize((stored + tile.nnz,))
            node[name][stored:] = to_host(getattr(tile, name))


def _write_hdf5(path: str, key: str, outline: _Outline, starts: Sequence[int], *shards: Any) -> None:
    with require("h5py", "io").File(path, "r+") as root:
        node = root[key]
        for shard, first in zip(shards, starts, strict=True):
            if not hasattr(node, "dtype"):
                _append_sparse(node, shard, first)
                continue
            for row, block in _host_blocks(outline, shard, first):
                node[row : row + len(block)] = block


def _start_zarr(path: str, outline: _Outline) -> Chunks:
    length = outline.shape[0]
    least = min(ceil(outline.nbytes / LEAST_CHUNK_BYTES), LEAST_CHUNKS)
    rows = ceil(length / max(ceil(CHUNKS_PER_BLOCK * length / block_rows(outline)), least, 1))
    chunks = tuple(max(n, 1) for n in (rows, *outline.shape[1:]))
    options = {
        "shape": outline.shape,
        "dtype": np.dtype(outline.dtype.name),  # Zarr does not know C's long long as int64.
        "attributes": outline.attributes,
    }
    return Chunks(path, require("zarr", "io").create_array(Path(path), chunks=chunks, **options))


def _write_chunks(array: Chunks, pieces: Iterable[tuple[int, np.ndarray]]) -> list[tuple[int, np.ndarray]]:
    """Two workers must not write one chunk, so the rows that fill only part of one are returned."""
    size, edges = array.grid[0], []
    for _, own in groupby(pieces, lambda piece: piece[0] // size):
        rows, parts = zip(*own, strict=True)
        block = parts[0] if len(parts) == 1 else np.concatenate(parts)
        if len(block) == min(size, array.shape[0] - rows[0] // size * size):
            array.write(block, rows[0])
        else:
            edges.append((rows[0], block))
    return edges


def _write_zarr(array: Chunks, outline: _Outline, starts: Sequence[int], *shards: Any) -> list[Any]:
    size = array.grid[0]
    pieces = (_host_blocks(outline, shard, first, size) for shard, first in zip(shards, starts, strict=True))
    return _write_chunks(array, chain.from_iterable(pieces))


def _zarr_target(path: str, key: str | None) -> str:
    """The array's own folder, once it is known that replacing it loses nothing else."""
    zarr, target = require("zarr", "io"), path if key is None else os.path.join(path, key)
    for folder in {path, target}:
        if os.path.exists(folder) and not is_zarr(folder) and (os.path.isfile(folder) or os.listdir(folder)):
            raise FileExistsError(f"{folder} exists and is not a Zarr store, so it is not replaced")
    if is_zarr(target) and not hasattr(zarr.open(Path(target), mode="r"), "dtype"):
        raise FileExistsError(f"{target} is a group of arrays, so it is not replaced; pass key= to add one")
    if key is not None:
        group = zarr.open_group(Path(path), mode="a", use_consolidated=False)
        if group.metadata.zarr_format != 3:
            raise ValueError(f"{path} is a Zarr 2 group, and arrays are saved as Zarr 3; choose a new path")
        if "/" in key:
            group.require_group(key.rpartition("/")[0])
    return target


def _refresh_summary(path: str) -> None:
    """Other readers trust a group's consolidated metadata, which would still describe the old array."""
    zarr = require("zarr", "io")
    if zarr.open_group(Path(path), mode="r").metadata.consolidated_metadata is not None:
        zarr.consolidate_metadata(Path(path))


def save(path: str | os.PathLike[str], x: Any, key: str | None = None) -> None:
    """Write an array to a .npy, .zarr or HDF5 (.h5) path, or a sparse one to HDF5. The save is atomic.

    `key` names the array inside a Zarr group or an HDF5 file (by default "X"), whose others are kept.
    """
    path = absolute(path)
    suffix = os.path.splitext(path)[1].lower()
    if isinstance(x, DFrame):
        raise TypeError("save takes an array; a DFrame has to_parquet")
    if suffix not in (".npy", ".zarr", *HDF5_SUFFIXES):
        raise ValueError(f"the path must end in .npy, .zarr or .h5 to say the format, but it is {path}")
    if key is not None and (
        suffix == ".npy" or not isinstance(key, str) or {"", ".", ".."} & {*key.split("/")}
    ):
        raise ValueError(
            f"key must be a name like 'a' or 'a/b' in a Zarr or HDF5 file, not {key!r} in {path}"
        )
    if suffix != ".zarr" and os.path.isdir(path):
        raise IsADirectoryError(f"{path} is a folder")
    x = asarray(x)
    if isinstance(x, SparseArray) and suffix not in HDF5_SUFFIXES:
        raise TypeError("a sparse array is saved to HDF5 (.h5); toarray() makes it dense, if that fits")
    _write(path, suffix, grouped_rows(x.repartition(len(x.shard_sizes), axis=0) if x.axis else x), key)
    if suffix == ".zarr" and key is not None:
        once(x.sharded.backend, _refresh_summary, path)


def _worker_tasks(x: DArray, write: Callable[..., Any], *arguments: Any) -> list[Task]:
    """A worker opens the file once, for all its shards."""
    starts, refs = x.sharded.starts, x.sharded.refs
    return [
        Task(owner, partial(write, *arguments, starts[run]), refs[run]) for owner, run in x.sharded.runs()
    ]


def _write_all_chunks(x: DArray, array: Chunks, outline: _Outline) -> None:
    backend = x.sharded.backend
    edges = chain.from_iterable(backend.run(_worker_tasks(x, _write_zarr, array, outline)))
    shared = [list(pieces) for _, pieces in groupby(edges, lambda piece: piece[0] // array.grid[0])]
    if shared:
        backend.run(
            [Task(k % backend.workers, partial(_write_chunks, array, p)) for k, p in enumerate(shared)]
        )


def _write(path: str, suffix: str, x: DArray, key: str | None) -> None:
    backend = x.sharded.backend
    outline = _Outline(x.shape, x.dtype, {NAMES_ATTRIBUTE: list(map(str, x.names))} if x.names else {})
    with replacing(backend, once(backend, _zarr_target, path, key) if suffix == ".zarr" else path) as new:
        if suffix == ".zarr":
            return _write_all_chunks(x, once(backend, _start_zarr, new, outline), outline)
        if suffix == ".npy":
            offset = once(backend, _start_npy, new, outline)
        else:
            offset = once(backend, _start_hdf5, path, new, key or "X", outline, isinstance(x, SparseArray))
        if offset is not None:
            backend.run(_worker_tasks(x, _write_plain, new, offset, outline, not backend.shares_memory))
        else:
            for task in _worker_tasks(x, _write_hdf5, new, key or "X", outline):
                backend.run([task])
