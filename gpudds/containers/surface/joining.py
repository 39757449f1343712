"""Join arrays, distributed or not."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gpudds.containers.blocks import read, worker_namespace
from gpudds.containers.creation import asarray
from gpudds.containers.darray import DArray, Names
from gpudds.containers.layout import by_columns, reshard, shard_sizes
from gpudds.containers.numpy_protocol import implements
from gpudds.containers.sparse import array as sparse
from gpudds.containers.sparse.shards import is_sparse_matrix
from gpudds.containers.surface.templates import (
    Result,
    distributed,
    map_blocks,
    numeric,
    operand,
    shape_of,
    split_along,
    with_length,
)
from gpudds.runtime import recycling
from gpudds.runtime.sharded import Sharded
from gpudds_kernels.arrays import Array


def _arrays(values: Sequence[Any]) -> list[Any]:
    """The operands, with a table's names kept."""
    return [asarray(x) if hasattr(x, "columns") or is_sparse_matrix(x) else operand(x) for x in values]


def _join_into(axis: int, *pieces: Array, out: Array) -> None:
    worker_namespace().concatenate(pieces, axis, out=out)


def _join(result: Result, *shards: Any) -> Array:
    """Always a copy, so that the caller may fill a buffer again after joining it."""
    axis, pieces = result.axis, [read(shard) for shard in shards]
    shape = with_length(result.shape, axis, sum(piece.shape[axis] for piece in pieces))
    out = recycling.empty(shape, result.dtype, "F" if all(map(by_columns, pieces)) else "C")
    _join_into(axis, *pieces, out=out)
    return out


def _joined_names(arrays: Sequence[Any], axis: int) -> Names:
    names = [getattr(x, "names", None) for x in arrays]
    if axis == 1:
        return None if None in names else tuple(chain.from_iterable(each or () for each in names))
    known = list(dict.fromkeys(each for each in names if each is not None))
    if len(known) > 1 and arrays[0].ndim == 2:
        raise ValueError(f"the arrays' columns differ: one has {list(known[0])}, another {list(known[1])}")
    return known[0] if len(known) == 1 else None


def _end_to_end(arrays: Sequence[Any], result: Result, shards: int) -> DArray:
    axis = result.axis
    parts = [
        (split_along(x, axis) if isinstance(x, DArray) else asarray(x, axis=axis)).sharded for x in arrays
    ]
    backend = parts[0].backend
    refs, sizes, owners = (
        tuple(chain.from_iterable(getattr(part, field) for part in parts))
        for field in ("refs", "sizes", "owners")
    )
    # Even shards, or else repeated joins would leave ever more of them, and the workers unevenly loaded.
    length = result.shape[axis]
    shards = max(shards, len(shard_sizes(None, length, prod(result.shape), backend.workers)))
    even = shard_sizes(shards, length, 0, backend.workers)
    join = partial(_join, result)
    sharded = reshard(Sharded(backend, refs, sizes, owners), axis, axis, even, join=join)
    return DArray(sharded, *result)


@implements(np.concatenate)
def concatenate(arrays: Sequence[Any], axis: int | None = 0, *, dtype: Any = None) -> DArray:
    """`np.concatenate`, for any mix of distributed and local arrays. It is split like the largest DArray."""
    if any(isinstance(x, sparse.SparseArray) or is_sparse_matrix(x) for x in arrays):
        return sparse.concatenate(arrays, axis, dtype)
    arrays = _arrays(arrays)
    if not arrays or not all(map(shape_of, arrays)):
        raise ValueError("concatenate needs at least one array, and takes no scalars")
    if axis is None:
        arrays, axis = [x.ravel() for x in arrays], 0
    first, axis = arrays[0], normalize_axis_index(axis, arrays[0].ndim)
    for number, x in enumerate(arrays):
        if x.ndim != first.ndim or with_length(x.shape, axis, 0) != with_length(first.shape, axis, 0):
            raise ValueError(
                f"the arrays must match except along axis {axis}, but array 0 has shape {first.shape} "
                f"and array {number} has shape {x.shape}"
            )
    dtype = numeric(np.concatenate([np.empty(0, x.dtype) for x in arrays], dtype=dtype).dtype).newbyteorder(
        "="
    )
    names = _joined_names(arrays, axis)
    if not any(isinstance(x, DArray) for x in arrays):
        arrays[0] = distributed(first)
    leader = max((x for x in arrays if isinstance(x, DArray)), key=lambda x: x.size)
    shape = with_length(first.shape, axis, sum(x.shape[axis] for x in arrays))
    result = Result(shape, dtype, leader.axis, names)
    if axis == leader.axis:
        return _end_to_end(arrays, result, len(leader.shard_sizes))
    return map_blocks(partial(_join_into, axis), arrays, [leader.axis] * len(arrays), result, "writes")


def _as_column(x: Any) -> Any:
    if x.ndim != 1:
        return x
    column = x.reshape(len(x), 1)
    return (
        DArray(column.sharded, column.shape, x.dtype, column.axis, x.names)
        if isinstance(x, DArray)
        else column
    )


@implements(np.column_stack)
def column_stack(tup: Sequence[Any]) -> DArray:
    return concatenate([_as_column(x) if shape_of(x) else x for x in _arrays(tup)], 1)


@implements(np.vstack)
def vstack(tup: Sequence[Any], *, dtype: Any = None) -> DArray:
    return concatenate([x[None] if len(shape_of(x)) == 1 else x for x in _arrays(tup)], 0, dtype=dtype)


@implements(np.hstack)
def hstack(tup: Sequence[Any], *, dtype: Any = None) -> DArray:
    arrays = [x if shape_of(x) else np.atleast_1d(x) for x in _arrays(tup)]
    return concatenate(arrays, min(arrays[0].ndim - 1, 1), dtype=dtype)


@implements(np.stack)
def stack(arrays: Sequence[Any], axis: int = 0, *, dtype: Any = None) -> DArray:
    return concatenate([np.expand_dims(x, axis) for x in _arrays(arrays)], axis, dtype=dtype)
