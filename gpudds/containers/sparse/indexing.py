"""Select a sparse array's rows and columns."""

from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from gpudds.bsp.mapping import shard_tasks
from gpudds.containers import layout
from gpudds.containers.darray import DArray, Names
from gpudds.containers.frames import check_columns_exist
from gpudds.containers.lazy import overlaps
from gpudds.containers.sparse import mapping
from gpudds.containers.sparse.shards import check_width, reshard, stacked
from gpudds.runtime.backend import Task
from gpudds.runtime.sharded import Sharded
from gpudds.runtime.sparse_tiles import as_csr, sparse_tiles
from gpudds.runtime.worker import current_device
from gpudds_kernels.arrays import CPU, Array, device_namespace, is_cuda, to_host
from gpudds_kernels.csr import Csr
from gpudds_kernels.sparse_operations import (
    dense_column,
    expanded,
    take_columns,
    take_rows,
    take_stacked_rows,
)


def _pair(key: Any) -> list[Any]:
    keys = list(key) if isinstance(key, tuple) else [key]
    dots = [k for k, item in enumerate(keys) if item is Ellipsis]
    if len(dots) == 1:
        keys[dots[0] : dots[0] + 1] = [slice(None)] * (3 - len(keys))
    if len(keys) > 2 or any(item is None or item is Ellipsis for item in keys):
        raise IndexError("a sparse array takes one index for its rows and one for its columns")
    return keys + [slice(None)] * (2 - len(keys))


def _by_name(key: Any, names: Names) -> Any:
    wanted = [key] if isinstance(key, str) else key
    if not (names and isinstance(wanted, list | np.ndarray) and len(wanted) and isinstance(wanted[0], str)):
        return key
    check_columns_exist(list(wanted), names)
    places = {name: place for place, name in enumerate(names)}
    return places[key] if isinstance(key, str) else [places[name] for name in wanted]


def _as_index(key: Any) -> Any:
    if isinstance(key, slice | DArray):
        return key
    index = to_host(key) if is_cuda(key) else np.asarray(key)
    return index.astype(np.int64) if isinstance(key, list) and not key else index


def _positions(index: Any, length: int, axis: int) -> Any:
    """A slice with step 1, a sharded mask, or positions in range."""
    if isinstance(index, slice):
        start, stop, step = index.indices(length)
        return slice(start, max(start, stop)) if step == 1 else np.arange(start, stop, step)
    if index.dtype.kind not in "biu" or index.ndim > 1:
        raise IndexError(
            "a sparse array's index must be a slice, an integer, or a vector of integers or booleans, "
            f"not {index.dtype} values of shape {index.shape}"
        )
    if index.dtype.kind == "b":
        if index.shape != (length,):
            raise IndexError(f"the mask has shape {index.shape}, but axis {axis} has length {length}")
        return index if isinstance(index, DArray) else np.flatnonzero(index)
    positions = mapping.gathered(index).reshape(-1)
    least, most = int(positions.min(initial=0)), int(positions.max(initial=0))
    if len(positions) and (least < -length or most >= length):
        outside = least if least < -length else most
        raise IndexError(f"index {outside} is out of bounds for axis {axis} with size {length}")
    positions = positions.astype(np.int64, copy=False)
    return positions % length if least < 0 else positions


def _run_of_rows(rows: slice, shard: Any) -> Csr:
    return as_csr(shard, rows)


def _tile_by_tile(shard: Any, pieces: list[Csr], columns: int) -> Csr:
    return stacked(*pieces or [Csr.zeros((0, columns), shard.dtype)])


def _sorted_rows(rows: np.ndarray, shard: Any) -> Csr:
    if isinstance(shard, Csr):
        return take_rows(as_csr(shard), rows)
    pieces = [
        take_rows(tile, rows[slice(*np.searchsorted(rows, [first, first + len(tile)]))] - first)
        for first, tile in sparse_tiles(shard)
    ]
    return _tile_by_tile(shard, pieces, shard.shape[1])


def _masked_rows(shard: Any, mask: Any) -> Csr:
    return _sorted_rows(np.flatnonzero(to_host(mapping.dense_rows(mask))), shard)


def _columns(columns: np.ndarray, shard: Any) -> Csr:
    return _tile_by_tile(
        shard, [take_columns(tile, columns) for _, tile in sparse_tiles(shard)], len(columns)
    )


def _length(shard: Csr, start: int) -> int:
    return len(shard)


def _reordered(order: np.ndarray, *pieces: Csr) -> Csr:
    return take_stacked_rows([as_csr(piece) for piece in pieces], order)


def _any_rows(rows: np.ndarray, *shards: Any) -> Csr:
    """Positions in any order, in neighbouring shards. Those in files are read once."""
    if all(isinstance(shard, Csr) for shard in shards):
        return _reordered(rows, *shards)
    distinct, order = np.unique(rows, return_inverse=True)
    starts = np.cumsum([0, *(shard.shape[0] for shard in shards[:-1])])
    shares = np.split(distinct, distinct.searchsorted(starts[1:]))
    return _reordered(
        order, *(_sorted_rows(r - a, s) for r, a, s in zip(shares, starts, shards, strict=True))
    )


def _shuffled(sharded: Sharded, rows: np.ndarray) -> Sharded:
    """A shard for each worker, which gets a piece from each of the others. Threads read them in place."""
    backend, starts, runs = sharded.backend, sharded.starts, list(sharded.runs())
    sizes, takes, orders = layout.shard_sizes(len(runs), len(rows), 0, backend.workers), [], []
    owners = tuple(owner for owner, _ in runs)
    if (
        backend.shares_memory
        and set(backend.devices) == {CPU}
        and all(isinstance(s, Csr) for s in sharded.refs)
    ):
        shares = zip(owners, layout.spans(sizes), strict=True)
        tasks = [Task(owner, partial(_any_rows, rows[span]), sharded.refs) for owner, span in shares]
        return Sharded(backend, backend.keep(tasks), sizes, owners)
    for span in layout.spans(sizes):
        wanted, order, first = rows[span], np.empty(span.stop - span.start, np.int64), 0
        for owner, run in runs:
            start = starts[run.start]
            places = np.flatnonzero((wanted >= start) & (wanted < start + sum(sharded.sizes[run])))
            takes.append(Task(owner, partial(_any_rows, wanted.take(places) - start), sharded.refs[run]))
            order[places] = np.arange(first, first := first + len(places))
        orders.append(order)
    pieces = backend.keep(takes)
    if len(runs) > 1:
        groups = zip(owners, orders, layout.spans([len(runs)] * len(runs)), strict=True)
        pieces = backend.keep(
            [Task(owner, partial(_reordered, order), pieces[g]) for owner, order, g in groups]
        )
    return Sharded(backend, pieces, sizes, owners)


def _cuts(sharded: Sharded, rows: np.ndarray | slice) -> tuple[list[Task], tuple[int, ...]]:
    """For a run or sorted positions: a task that takes each shard's share, and the shares' lengths."""
    tasks, sizes = [], []
    for owner, ref, span in zip(sharded.owners, sharded.refs, layout.spans(sharded.sizes), strict=True):
        if isinstance(rows, slice):
            start, stop = (
                min(max(end, span.start), span.stop) - span.start for end in (rows.start, rows.stop)
            )
            tasks.append(Task(owner, partial(_run_of_rows, slice(start, stop)), (ref,)))
        else:
            start, stop = np.searchsorted(rows, [span.start, span.stop]).tolist()
            tasks.append(Task(owner, partial(_sorted_rows, rows[start:stop] - span.start), (ref,)))
        sizes.append(stop - start)
    return tasks, tuple(sizes)


def _rows(sharded: Sharded, rows: Any) -> Sharded:
    """Rows that keep their order stay where they are. Others move between the workers directly."""
    backend = sharded.backend
    if isinstance(rows, DArray):
        kept = mapping.zip_keep(_masked_rows, sharded, mapping.beside(sharded, rows, 0))
        return replace(kept, sizes=tuple(backend.run(shard_tasks(kept, _length))))
    if isinstance(rows, slice) or (rows[1:] >= rows[:-1]).all():
        tasks, sizes = _cuts(sharded, rows)
        return replace(sharded, refs=backend.keep(tasks), sizes=sizes)
    # The number of shards is kept, or else the bits of later results would depend on the workers.
    shuffled, sizes = _shuffled(sharded, rows), layout.shard_sizes(len(sharded.sizes), len(rows), 0, 1)
    return shuffled if shuffled.sizes == sizes else reshard(shuffled, sizes)


def _listed(positions: Any) -> np.ndarray:
    if isinstance(positions, slice):
        return np.arange(positions.start, positions.stop)
    return np.flatnonzero(positions.collect()) if isinstance(positions, DArray) else positions


def _dense_row(row: int, shard: Any) -> np.ndarray:
    return to_host(expanded(as_csr(shard, slice(row, row + 1))))[0]


def _one_row(sharded: Sharded, row: int) -> np.ndarray:
    [(number, start, _)] = overlaps(list(accumulate(sharded.sizes)), row, row + 1)
    return sharded.backend.run(
        [Task(sharded.owners[number], partial(_dense_row, start), (sharded.refs[number],))]
    )[0]


def _dense_column(column: int, shard: Any) -> Array:
    pieces = [dense_column(tile, column) for _, tile in sparse_tiles(shard)]
    xp = device_namespace(current_device())
    return pieces[0] if len(pieces) == 1 else xp.concatenate([xp.empty(0, shard.dtype), *pieces])


def select(x: Any, key: Any) -> Any:
    """`x[key]`. An integer picks one row or column, which comes back as a dense vector."""
    x.sharded.check_current()
    keys = _pair(key)
    indices = [_as_index(keys[0]), _as_index(_by_name(keys[1], x.names))]
    ndims = [getattr(index, "ndim", None) for index in indices]
    if ndims == [2, 2] and indices[0].shape[1] == indices[1].shape[0] == 1:  # As from np.ix_.
        indices = [mapping.gathered(index).reshape(-1) for index in indices]
    elif ndims == [1, 1]:
        raise IndexError("two index vectors would pick single values; for a block, write x[rows][:, columns]")
    positions = [_positions(index, x.shape[axis], axis) for axis, index in enumerate(indices)]
    whole = [
        isinstance(each, slice) and each == slice(0, n) for each, n in zip(positions, x.shape, strict=True)
    ]
    along, across = x.axis, 1 - x.axis
    if ndims[along] == 0 and whole[across]:
        return _one_row(x.sharded, int(positions[along][0]))
    sharded, width = x.sharded if whole[along] else _rows(x.sharded, positions[along]), x.shape[across]
    if ndims[across] == 0 and ndims[along] != 0:
        vectors = mapping.zip_keep(partial(_dense_column, int(positions[across][0])), sharded)
        return DArray(vectors, (sum(sharded.sizes),), x.dtype)
    if not whole[across]:
        positions[across] = columns = _listed(positions[across])
        check_width(width := len(columns))
        sharded = mapping.zip_keep(partial(_columns, columns), sharded)
    names = tuple(x.names[j] for j in _listed(positions[1])) if x.names and not whole[1] else x.names
    shape = (width, sum(sharded.sizes)) if along else (sum(sharded.sizes), width)
    block = type(x)(sharded, shape, x.dtype, along, names)
    if ndims[along] == 0:
        vector = block.collect().toarray().reshape(-1)
        return vector[0] if ndims[across] == 0 else vector
    return block
