"""Turn a column of labels, of any type, into codes that follow the labels' sorted order."""

import sys
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gpudds.bsp.mapping import map_keep, shard_tasks
from gpudds.containers.frames import as_table, is_frame
from gpudds.containers.layout import reshard
from gpudds.containers.zipping import zip_tasks
from gpudds.runtime.backend import Task
from gpudds.runtime.selection import inline_backend
from gpudds.runtime.sharded import Sharded
from gpudds.runtime.tiles import as_array
from gpudds.runtime.worker import make_resident
from gpudds_kernels.arrays import CPU, Array, is_array, namespace, to_host
from gpudds_kernels.resampling import factorize


@dataclass(frozen=True)
class Labels:
    """The distinct labels in order, and each row's int64 position among them."""

    levels: np.ndarray
    codes: Sharded


def _objects(values: Any) -> np.ndarray:
    return np.fromiter(values, object, len(values))


def factorize_labels(shard: Any) -> tuple[np.ndarray, Array]:
    """The distinct labels, in any order, and each row's position among them."""
    if "pandas" in sys.modules and isinstance(shard, sys.modules["pandas"].Series):
        codes, distinct = shard.factorize(use_na_sentinel=False)
        return _objects(distinct), codes.astype(np.int64, copy=False)
    values = as_array(shard).reshape(-1)
    kind = values.dtype.kind
    if kind not in "biufmM":
        items = values.tolist()
        places = {label: code for code, label in enumerate(dict.fromkeys(items))}
        return _objects(places), np.fromiter(map(places.__getitem__, items), np.int64, len(items))
    # Adding zero makes -0.0 and 0.0 one label.
    wide = values.astype(np.float64) + 0.0 if kind == "f" else values.astype(np.int64, copy=False)
    distinct, codes = factorize(wide.view(np.int64))
    return distinct.view(np.float64) if kind == "f" else distinct.astype(values.dtype), codes


def _is_missing(label: Any) -> bool:
    same = label == label  # False for NaN and NaT, and not even a bool for pandas's NA.
    return label is None or not (isinstance(same, bool | np.bool_) and same)


def _encode_shard(what: str, shard: Any, first_row: int) -> tuple[np.ndarray, Array]:
    distinct, codes = factorize_labels(shard)
    missing = (
        np.fromiter(map(_is_missing, distinct), bool) if distinct.dtype == object else distinct != distinct
    )
    if missing.any():
        raise ValueError(f"{what} has a missing value at row {first_row + missing[to_host(codes)].argmax()}")
    return distinct, make_resident(codes)


def _distinct(encoded: tuple[np.ndarray, Array], first_row: int) -> np.ndarray:
    return encoded[0]


def _renumber(lookup: np.ndarray | None, encoded: tuple[np.ndarray, Array]) -> Array:
    return encoded[1] if lookup is None else look_up(lookup, encoded[1], 0)


def look_up(table: np.ndarray, codes: Array, first_row: int) -> Array:
    return namespace(codes).asarray(table).take(codes)


def _sorted_union(found: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    joined = np.concatenate(found)
    if (joined[1:] > joined[:-1]).all():
        return joined, np.arange(len(joined))
    return np.unique(joined, return_inverse=True)


def encode(labels: Sharded, what: str) -> Labels:
    """Only each shard's distinct labels travel. `what` names the column in errors."""
    encoded = map_keep(labels, partial(_encode_shard, what))
    found = labels.backend.run(shard_tasks(encoded, _distinct))
    try:
        levels, places = _sorted_union(found)
    except TypeError as error:
        raise TypeError(f"{what} mixes labels of different types: {error}") from error
    lookups = np.split(places, np.cumsum([len(distinct) for distinct in found[:-1]], dtype=int))
    tasks = [
        Task(owner, partial(_renumber, None if (lookup == np.arange(len(lookup))).all() else lookup), (ref,))
        for owner, lookup, ref in zip(encoded.owners, lookups, encoded.refs, strict=True)
    ]
    return Labels(levels, replace(encoded, refs=labels.backend.keep(tasks)))


def local_labels(values: Any, what: str) -> Sharded:
    """The caller's own labels, as one shard in this process."""
    if not is_array(values) and is_frame(values):
        table = as_table(values)[0]
        if table.shape[1] != 1:
            raise ValueError(f"{what} must be one column of labels, not {table.shape[1]}")
        column = table[:, 0]
        if column.dtype.is_numeric() and not column.null_count():
            values = column.to_numpy()
        else:
            values = column.to_native() if column.implementation.is_pandas() else _objects(column.to_list())
    elif np.ma.is_masked(values):
        raise ValueError(f"{what} has a masked value at row {values.mask.argmax()}")
    else:
        array = to_host(values)
        # NumPy would turn a list of text and None or numbers all into text.
        values = _objects(values) if array.dtype.kind == "U" and isinstance(values, list | tuple) else array
    if values.ndim != 1:
        raise ValueError(f"{what} must be one column of labels, not an array of shape {values.shape}")
    return Sharded(inline_backend(CPU), [values], (len(values),), (0,))


def _on_host(shard: Array, first_row: int) -> np.ndarray:
    return to_host(as_array(shard))


def gather(codes: Sharded) -> np.ndarray:
    pieces = codes.backend.run(shard_tasks(codes, _on_host))
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def beside(codes: Sharded, other: Sharded) -> Sharded:
    """`codes` in the same shards, on the same workers, as `other`."""
    if codes.backend is not other.backend:
        pieces = np.split(gather(codes), other.starts[1:])
        return replace(other, refs=other.backend.put(pieces, other.owners))
    return codes if codes.sizes == other.sizes else reshard(codes, 0, 0, other.sizes)


def _together(*shards: Any) -> tuple[Any, ...]:
    return (shards[0], *map(make_resident, shards[1:]))


def zipped(first: Sharded, *codes: Sharded) -> Sharded:
    """Shards that are tuples: a shard of `first`, then the codes of the same rows."""
    tasks = zip_tasks(_together, first, *(beside(each, first) for each in codes))
    return replace(first, refs=first.backend.keep(tasks))
