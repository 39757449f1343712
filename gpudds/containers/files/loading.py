"""Open array files as one lazy distributed array."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from math import prod
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from gpudds.containers.brief import keep_brief
from gpudds.containers.darray import DArray, Names
from gpudds.containers.files.paths import Opened, Paths, expanded
from gpudds.containers.files.stored import StoredRows, Zarr, is_zarr, open_dataset, open_npy
from gpudds.containers.files.stored_sparse import SparseRows, StoredSparse
from gpudds.containers.layout import Shards, of_groups, planned, shard_sizes, spans
from gpudds.containers.lazy import LazyRows, Stacked, overlaps
from gpudds.containers.sparse.array import SparseArray
from gpudds.runtime.backend import Task
from gpudds.runtime.errors import FileError, require
from gpudds.runtime.selection import current_backend
from gpudds.runtime.sharded import Sharded

NAMES_ATTRIBUTE = "column_names"


def _encoding(node: Any) -> str:
    kind = node.attrs.get("encoding-type", "")
    return kind.decode() if isinstance(kind, bytes) else str(kind)


def _is_matrix(node: Any) -> bool:
    return hasattr(node, "dtype") or _encoding(node) in ("csr_matrix", "csc_matrix")


def _matrices(group: Any, depth: int = 8) -> Iterator[tuple[str, Any]]:
    for name in sorted(group.keys()):
        if (node := group.get(name)) is not None and _is_matrix(node):
            yield name, node
        elif node is not None and depth:
            yield from ((f"{name}/{key}", found) for key, found in _matrices(node, depth - 1))


def _chosen(path: str, root: Any, key: str | None) -> tuple[str, Any]:
    """An array's key and its node."""
    if key is None and "var" in root and "X" in root:
        key = "X"
    if key is not None and key in root and _is_matrix(node := root[key]):
        return key.strip("/"), node
    keys = []
    for found in _matrices(root):
        keys.append(found[0])
    if key is None and len(keys) == 1:
        return found
    problem = f"{len(keys)} arrays" if key is None else f"no array {key!r}"
    raise FileError(f"{path} has {problem}; pass key= one of {keys[:50]}")


def _described(node: Any, open_array: Callable[[Any], Any]) -> tuple[Any, Names]:
    attributes = node.attrs
    names = tuple(map(str, attributes[NAMES_ATTRIBUTE])) if NAMES_ATTRIBUTE in attributes else None
    if hasattr(node, "dtype"):
        return open_array(node), names
    data, indices, indptr = (open_array(node[name]) for name in ("data", "indices", "indptr"))
    return StoredSparse(data, indices, indptr, attributes["shape"], _encoding(node) == "csc_matrix"), names


def _variable_names(root: Any, key: str) -> Names:
    """An .h5ad file keeps its columns' names apart from its matrices."""
    where = "raw/var" if key == "raw/X" else "var" if key == "X" or key.startswith("layers/") else None
    if where is None or where not in root or "_index" not in (var := root[where]).attrs:
        return None
    index = var[var.attrs["_index"]]
    return tuple((index if hasattr(index, "dtype") else index["values"]).asstr()[:])


def _open(path: str, key: str | None) -> tuple[Any, Names]:
    if os.path.isdir(path):
        if not is_zarr(path):
            raise FileError(f"{path} is a folder, but not a Zarr store; for its files, pass a pattern")
        with Opened.now(path).reading():
            root = require("zarr", "io").open(Path(path), mode="r")
            if hasattr(root, "dtype") and key is not None:
                raise FileError(f"{path} is one array, so it has no key {key!r}")
            if not hasattr(root, "dtype"):
                root = require("zarr", "io").open_group(Path(path), mode="r", use_consolidated=False)
                _, root = _chosen(path, root, key)
            return _described(root, lambda array: Zarr(str(Path(path, array.path)), array))
    file = Opened.now(path)
    with file.reading(), open(path, "rb") as stream:
        if stream.read(6) == b"\x93NUMPY" or path.endswith(".npy"):
            if key is not None:
                raise FileError(f"{path} is one array, so it has no key {key!r}")
            return open_npy(file), None
        h5py = require("h5py", "io")
        if not h5py.is_hdf5(path):
            raise FileError(
                f"{path} is not a .npy, HDF5 or Zarr file; for tables, see read_parquet and read_csv"
            )
        with h5py.File(path, "r") as root:
            key, node = _chosen(path, root, key)
            stored, names = _described(node, partial(open_dataset, file, root))
            return stored, names or _variable_names(root, key)


def file_shards(files: Sequence[Any], lengths: Sequence[int], layout: Sharded, make: Any) -> Sharded:
    """Each worker calls `make` on its shard's runs of rows: a `(file, start, stop)` for each of its files."""
    stops = list(accumulate(lengths))
    runs = [[(files[k], a, b) for k, a, b in overlaps(stops, s.start, s.stop)] for s in spans(layout.sizes)]
    tasks = [Task(owner, partial(make, own)) for owner, own in zip(layout.owners, runs, strict=True)]
    return replace(layout, refs=keep_brief(layout.backend, tasks))


def _dense_rows(
    row_shape: tuple[int, ...], dtype: np.dtype, shard_rows: int, runs: Sequence[Any]
) -> LazyRows:
    sources = [StoredRows(stored, start, stop, shard_rows) for stored, start, stop in runs]
    return LazyRows(Stacked(sources, row_shape, dtype))


def _dense_shards(arrays: Sequence[Any], lengths: Sequence[int], layout: Sharded) -> Sharded:
    """A worker's shards are slices of one source, and so share what it has read."""
    runs, sizes = list(layout.runs()), layout.sizes
    make = partial(_dense_rows, arrays[0].shape[1:], arrays[0].dtype, sum(sizes) // len(sizes))
    wholes = file_shards(arrays, lengths, of_groups(layout, [run for _, run in runs]), make)
    if len(runs) == len(sizes):
        return wholes
    tasks = [
        Task(owner, itemgetter(span), (ref,))
        for (owner, run), ref in zip(runs, wholes.refs, strict=True)
        for span in spans(sizes[run])
    ]
    return replace(layout, refs=layout.backend.keep(tasks))


def load(paths: Paths, key: str | None = None, shards: Shards = None) -> DArray:
    """Open .npy, Zarr or HDF5 arrays, one below the other: a path, a list, or a pattern in natural order.

    Each worker reads its own rows, a tile at a time, whenever they are used; `persist()` reads them for
    good. `key` names an array in a file that has several. An .h5ad file gives its X, sparse if it is stored
    so; a CSC matrix cannot be read by rows, so it is persisted at once. Nothing is ever unpickled.
    """
    if not isinstance(key, str | None):
        raise TypeError(f"key must be a string, not {key!r}")
    found = expanded(paths)
    arrays, names = zip(*(_open(path, key) for path in found), strict=True)
    first, sparse = arrays[0], isinstance(arrays[0], StoredSparse)
    for path, array, own_names in zip(found, arrays, names, strict=True):
        for what, own, wanted in [
            ("rows of shape", array.shape[1:], first.shape[1:]),
            ("values of type", array.dtype, first.dtype),
            ("sparse =", isinstance(array, StoredSparse), sparse),
        ]:
            if own != wanted:
                raise FileError(f"the columns disagree: {path} has {what} {own}, but {found[0]} has {wanted}")
        if own_names != names[0]:
            raise FileError(f"the columns disagree: {path} does not name them as {found[0]} does")
    lengths, backend = [array.shape[0] for array in arrays], current_backend()
    shape = (sum(lengths), *first.shape[1:])
    values = sum(array.nnz for array in arrays) if sparse else prod(shape)
    layout = planned(backend, shard_sizes(shards, shape[0], values, backend.workers))
    labels = names[0] if names[0] and len(names[0]) == prod(shape[1:]) else None
    if not sparse:
        return DArray(_dense_shards(arrays, lengths, layout), shape, first.dtype, names=labels)
    sharded = file_shards(arrays, lengths, layout, partial(SparseRows, columns=shape[1], dtype=first.dtype))
    matrix = SparseArray(sharded, shape, first.dtype, 0, labels)
    return matrix.persist() if any(array.by_columns for array in arrays) else matrix
