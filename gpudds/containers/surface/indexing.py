"""`x[key]`: first the integers and slices, which each shard applies to itself, then the arrays."""

import operator
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from gpudds.containers.blocks import block_spans, read
from gpudds.containers.brief import keep_brief
from gpudds.containers.creation import asarray
from gpudds.containers.darray import DArray, Names
from gpudds.containers.frames import check_columns_exist
from gpudds.containers.layout import along, spans
from gpudds.containers.numpy_protocol import implements
from gpudds.containers.surface.shapes import moveaxis, outline
from gpudds.containers.surface.taking import checked_positions, compress_along, take_along
from gpudds.containers.surface.templates import operand, shape_of
from gpudds.runtime.backend import Task
from gpudds.runtime.sharded import contiguous_owners
from gpudds.runtime.worker import make_resident
from gpudds_kernels.arrays import Array, is_array, namespace, to_host

EVERYTHING: Any = slice(None)


def _is_text(item: Any) -> bool:
    return isinstance(item, str) or (isinstance(item, list) and any(isinstance(each, str) for each in item))


def _named_columns(item: Any, names: Names) -> Any:
    if names is None:
        raise IndexError(f"the array has no column names, so it has no {item!r}")
    check_columns_exist([item] if isinstance(item, str) else item, names)
    return names.index(item) if isinstance(item, str) else np.array([names.index(name) for name in item])


def _entry(item: Any) -> Any:
    if item is None or item is Ellipsis or isinstance(item, slice) or _is_text(item):
        return item
    if shape_of(item := operand(item)):
        return item if isinstance(item, DArray) else to_host(item)
    if isinstance(item, bool) or not isinstance(item, int | np.integer):
        raise IndexError(f"an index must be an integer, a slice, None, ..., or an array, not {item!r}")
    return int(item)


def _axes_used(entry: Any) -> int:
    if shape_of(entry) and entry.dtype == bool:
        return entry.ndim
    return int(entry is not None and entry is not Ellipsis)


def _expanded(x: DArray, entries: list[Any]) -> list[tuple[int, Any]]:
    """Each entry with the first axis that it indexes. Every axis gets one, and names become positions."""
    dots = [k for k, entry in enumerate(entries) if entry is Ellipsis] or [len(entries)]
    used = sum(map(_axes_used, entries))
    if len(dots) > 1:
        raise IndexError("an index can only have a single ellipsis")
    if used > x.ndim:
        raise IndexError(f"too many indices: the array has {x.ndim} dimensions, but {used} were indexed")
    found, axis = [], 0
    for entry in [*entries[: dots[0]], *[EVERYTHING] * (x.ndim - used), *entries[dots[0] + 1 :]]:
        if _is_text(entry):
            entry = _named_columns(entry, x.names if axis == 1 else None)
        elif shape_of(entry) and entry.dtype == bool and entry.shape != x.shape[axis : axis + entry.ndim]:
            raise IndexError(f"a mask of shape {entry.shape} does not fit shape {x.shape} at axis {axis}")
        found.append((axis, entry))
        axis += _axes_used(entry)
    return found


def _local_rows(chosen: range, span: slice) -> range:
    """The part of an ascending range that lies in `span`, counted from the span's start."""
    start, step = chosen.start, chosen.step
    own = chosen[max(-((start - span.start) // step), 0) : max(-((start - span.stop) // step), 0)]
    return range(own[0] - span.start, own[-1] + 1 - span.start, own.step) if own else range(0)


def _slice_shard(axis: int, new_axis: int, rows: range, key: tuple[Any, ...], shard: Any) -> Array:
    """`key` applies to the shard's `rows`. It may reverse them."""
    if is_array(shard) or not rows:
        return read(shard, axis, slice(rows.start, rows.stop, rows.step if rows else None))[key]
    pieces, stride = [], along(axis, slice(None, None, rows.step))
    for span in block_spans(len(rows), prod(shard.shape) // shard.shape[axis] * rows.step):
        block = read(shard, axis, slice(rows[span][0], rows[span][-1] + 1))
        pieces.append(block[stride][key].copy())
    backwards = [entry for entry in key if entry is not None][axis].step
    return namespace(pieces[0]).concatenate(pieces[::backwards], new_axis)


def _fetch(axis: int, row: int, key: tuple[Any, ...], shard: Any) -> np.ndarray:
    return np.array(to_host(read(shard, axis, slice(row, row + 1))[key]))


def _sliced_names(x: DArray, key: list[Any]) -> Names:
    if x.names is None or None in key or not isinstance(key[0], slice) or x.ndim > 2:
        return None
    if x.ndim == 1:
        return x.names
    return x.names[key[1]] if isinstance(key[1], slice) else (x.names[key[1]],)


def _basic(x: DArray, key: list[Any]) -> Any:
    """Integers, slices and None. An integer on the split axis gives a NumPy array."""
    if all(entry == EVERYTHING for entry in key):
        return x
    shape, sharded, backend = outline(x)[tuple(key)].shape, x.sharded, x.sharded.backend
    at = [k for k, entry in enumerate(key) if entry is not None][x.axis]
    shards = list(zip(sharded.owners, spans(sharded.sizes), sharded.refs, strict=True))
    chosen = range(x.shape[x.axis])[key[at]]
    if isinstance(chosen, int):
        owner, span, ref = next(shard for shard in shards if chosen < shard[1].stop)
        fetch = partial(_fetch, x.axis, chosen - span.start, (*key[:at], 0, *key[at + 1 :]))
        return backend.run([Task(owner, fetch, (ref,))])[0][()]
    direction, axis = 1 if chosen.step > 0 else -1, sum(not isinstance(entry, int) for entry in key[:at])
    local = (*key[:at], slice(None, None, direction), *key[at + 1 :])
    rows = [_local_rows(chosen[::direction], span) for _, span, _ in shards]
    tasks = [
        Task(owner, partial(_slice_shard, x.axis, axis, own, local), (ref,))
        for (owner, _, ref), own in zip(shards, rows, strict=True)
    ]
    sharded = replace(
        sharded, refs=keep_brief(backend, tasks)[::direction], sizes=tuple(map(len, rows))[::direction]
    )
    if direction < 0:  # Workers hold their shards in rising order.
        owners = contiguous_owners(len(rows), backend.workers)
        moves = [Task(owner, make_resident, (ref,)) for owner, ref in zip(owners, sharded.refs, strict=True)]
        sharded = replace(sharded, refs=keep_brief(backend, moves), owners=owners)
    return DArray(sharded, shape, x.dtype, axis, _sliced_names(x, key))


def _merged(x: DArray, axes: list[int]) -> DArray:
    """`x` with `axes` joined into one, where the first of them was."""
    first = axes[0]
    x = moveaxis(x, axes, range(first, first + len(axes)))
    return x.reshape(
        (*x.shape[:first], prod(x.shape[first : first + len(axes)]), *x.shape[first + len(axes) :])
    )


def _advanced(x: DArray, arrays: list[tuple[int, Any]]) -> tuple[DArray, int]:
    """Apply index arrays, each at its axis. Gives the result, and how many axes stand for them."""
    first, entry = arrays[0]
    axes = [axis + k for axis, entry in arrays for k in range(_axes_used(entry))]
    if len(arrays) == 1 and entry.dtype == bool:
        return compress_along(_merged(x, axes), entry.ravel(), first), 1
    indices = [
        each for _, entry in arrays for each in (np.nonzero(entry) if entry.dtype == bool else [entry])
    ]
    try:
        np.broadcast_shapes(*map(shape_of, indices))
    except ValueError:
        raise IndexError(f"index arrays of shapes {list(map(shape_of, indices))} do not broadcast") from None
    flat = checked_positions(indices[0], first, x.shape[first])
    for axis, each in zip(axes[1:], indices[1:], strict=True):
        flat = flat * x.shape[axis] + checked_positions(each, axis, x.shape[axis])
    return take_along(_merged(x, axes), flat, first), flat.ndim


@implements(operator.getitem)
def getitem(x: DArray, key: Any) -> Any:
    x.sharded.check_current()
    key = key if isinstance(key, tuple) else (EVERYTHING, key) if _is_text(key) else (key,)
    entries = [_entry(item) for item in key]
    basic: list[Any] = []
    arrays = []
    for _, entry in _expanded(x, entries):
        if shape_of(entry):
            arrays.append((sum(not isinstance(each, int) for each in basic), entry))
        basic += [EVERYTHING] * _axes_used(entry) if shape_of(entry) else [entry]
    sliced = _basic(x, basic)
    if not arrays:
        return sliced
    local = not isinstance(sliced, DArray)
    result, count = _advanced(asarray(sliced, 1) if local else sliced, arrays)
    # NumPy puts the indexed axes first unless the arrays, integers included, stand side by side.
    places = [
        k for k, entry in enumerate(entries) if not isinstance(entry, slice | None) and entry is not ...
    ]
    if places[-1] - places[0] >= len(places):
        result = moveaxis(result, range(arrays[0][0], arrays[0][0] + count), range(count))
    spread = any(isinstance(entry, DArray) for _, entry in arrays)
    return result.collect() if local and not spread else result
