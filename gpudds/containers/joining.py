"""Make one container of pieces: the caller's own, other containers' shards, or the results of calls."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpudds.containers.brief import keep_brief
from gpudds.containers.conversion import local_data
from gpudds.containers.darray import DArray, Names, checked_axis
from gpudds.containers.dlist import DList, listed
from gpudds.containers.pieces import Part, on_each, placed
from gpudds.containers.sparse import shards as csr_shards
from gpudds.containers.sparse.array import SparseArray, from_sparse
from gpudds.containers.tables import arrow
from gpudds.containers.tables.dframe import DFrame
from gpudds.containers.tables.rows import Held
from gpudds.runtime.backend import Backend, Ref, Task
from gpudds.runtime.in_step import read_only
from gpudds.runtime.selection import current_backend
from gpudds.runtime.sharded import Sharded, contiguous_owners
from gpudds.runtime.sparse_tiles import as_csr
from gpudds.runtime.tiles import as_array
from gpudds.runtime.worker import make_resident
from gpudds_kernels.arrays import CPU, device_of
from gpudds_kernels.csr import Csr


class Block(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    names: Names = None
    sparse: bool = False


def block_of(axis: int, shard: Any) -> Block | None:
    if isinstance(shard, Csr):
        return Block(shard.shape[::-1] if axis else shard.shape, shard.dtype, sparse=True)
    return None if shard is None else Block(shard.shape, shard.dtype)


def common_block(blocks: Sequence[Block | None], axis: int, what: str) -> tuple[Block, tuple[int, ...]]:
    """What the blocks make when joined along `axis`, and each one's length. An empty block fits any."""
    given = [(k, block) for k, block in enumerate(blocks) if block is not None]
    filled = [(k, block) for k, block in given if block.shape[axis : axis + 1] != (0,)] or given[:1]
    first, model = filled[0] if filled else (0, Block((0,) * (axis + 1), np.dtype(np.float64)))
    before, after = model.shape[:axis], model.shape[axis + 1 :]
    for k, block in filled:
        if (len(block.shape), block.shape[:axis], block.shape[axis + 1 :]) != (
            len(model.shape),
            before,
            after,
        ):
            raise ValueError(f"{what} {k} has shape {block.shape}, but {what} {first} has {model.shape}")
        if block.sparse != model.sparse:
            raise TypeError(f"one of {what}s {first} and {k} is sparse, and the other is dense")
        if block.names and model.names and block.names != model.names:
            raise ValueError(f"{what} {k} has columns {block.names}, but {what} {first} has {model.names}")
    sizes = tuple(0 if block is None else block.shape[axis] for block in blocks)
    dtype = np.result_type(model.dtype, *{block.dtype for _, block in filled})
    names = model.names if axis == 0 else None
    return Block((*before, sum(sizes), *after), dtype, names, model.sparse), sizes


def _fitted(whole: Block, axis: int, size: int, shard: Any) -> Any:
    if whole.sparse:
        rows = as_csr(shard if size else Csr.zeros((0, whole.shape[1 - axis]), whole.dtype))
        return rows.with_data(rows.data.astype(whole.dtype, copy=False))
    if size == 0:
        shard = np.empty((*whole.shape[:axis], 0, *whole.shape[axis + 1 :]), whole.dtype)
    elif shard.dtype != whole.dtype:
        shard = make_resident(as_array(shard)).astype(whole.dtype)
    return read_only(make_resident(shard))


def _in_runs(backend: Backend, owners: Sequence[int]) -> tuple[int, ...]:
    """Workers hold contiguous runs of shards, so only pieces that are out of order move."""
    in_order = list(owners) == sorted(owners)
    return tuple(owners) if in_order else contiguous_owners(len(owners), backend.workers)


def _same(shard: Any) -> Any:
    return shard


def ordered(backend: Backend, refs: Sequence[Ref], sizes: Sequence[int], owners: Sequence[int]) -> Sharded:
    if (homes := _in_runs(backend, owners)) != tuple(owners):
        refs = backend.keep([Task(home, _same, (ref,)) for home, ref in zip(homes, refs, strict=True)])
    return Sharded(backend, refs, tuple(sizes), homes)


def array_of(
    backend: Backend, refs: Sequence[Ref], owners: Sequence[int], blocks: Sequence[Any], axis: int, what: str
) -> DArray:
    whole, sizes = common_block(blocks, axis, what)
    homes = _in_runs(backend, owners)
    tasks = [
        Task(home, partial(_fitted, whole, axis, size), (ref,))
        for home, size, ref in zip(homes, sizes, refs, strict=True)
    ]
    as_they_are = all(block is None or block.dtype == whole.dtype for block in blocks)
    sharded = Sharded(
        backend, keep_brief(backend, tasks) if as_they_are else backend.keep(tasks), sizes, homes
    )
    return (SparseArray if whole.sparse else DArray)(sharded, whole.shape, whole.dtype, axis, whole.names)


def _table_facts(result: tuple[Any, str] | None) -> Any:
    return result and (result[0].table.schema, result[0].length, result[1])


def _conformed(schema: Any, result: tuple[Any, str] | None) -> Held:
    return Held(
        arrow.conformed(result[0].table, schema) if result and result[0].length else schema.empty_table()
    )


def frame_of(backend: Backend, refs: Sequence[Ref], owners: Sequence[int], what: str) -> DFrame:
    """Each ref is a `Held` table and its library, or None."""
    facts = on_each(backend, refs, owners, _table_facts)
    given = [(f"{what} {k}", *fact) for k, fact in enumerate(facts) if fact]
    if not given:
        raise ValueError("there is no table from which to take the frame's columns")
    labels, schemas, _, libraries = zip(*[each for each in given if each[2]] or given[:1], strict=True)
    schema, homes = arrow.common_schema(schemas, labels, ValueError, widen=True), _in_runs(backend, owners)
    tasks = [Task(home, partial(_conformed, schema), (ref,)) for home, ref in zip(homes, refs, strict=True)]
    sizes = tuple(fact[1] if fact else 0 for fact in facts)
    return DFrame(Sharded(backend, backend.keep(tasks), sizes, homes), schema, libraries[0])


def _part_block(part: Part) -> Block:
    x = part.container
    shape = (*x.shape[: x.axis], part.length, *x.shape[x.axis + 1 :])
    return Block(shape, x.dtype, x.names, isinstance(x, SparseArray))


def _from_handles(handles: Sequence[Part]) -> Any:
    first, backend = handles[0].container, handles[0].container.sharded.backend
    for k, part in enumerate(handles):
        part.container.sharded.check_current()
        if type(part.container) is not type(first) or part.container.axis != first.axis:
            raise TypeError(f"part {k} is of {part.container!r}, but part 0 is of {first!r}")
    refs, owners = [part.ref for part in handles], [part.worker for part in handles]
    if isinstance(first, DArray):
        return array_of(backend, refs, owners, list(map(_part_block, handles)), first.axis, "part")
    sharded = ordered(backend, refs, [part.length for part in handles], owners)
    if isinstance(first, DList):
        return DList(sharded)
    for k, part in enumerate(handles):
        if part.container.schema != first.schema:
            raise ValueError(f"part {k} holds {part.container.schema}, but part 0 holds {first.schema}")
    return DFrame(sharded, first.schema, first.library)


def _from_arrays(backend: Backend, pieces: Sequence[Any], axis: int) -> DArray:
    sources, names = zip(*map(local_data, pieces), strict=True)
    arrays = [read_only(as_array(source)) for source in sources]
    axis = checked_axis(axis, max(array.ndim for array in arrays))
    blocks = [Block(array.shape, array.dtype, own) for array, own in zip(arrays, names, strict=True)]
    whole, sizes = common_block(blocks, axis, "part")
    owners = list(contiguous_owners(len(arrays), backend.workers))
    for k, device in enumerate(map(device_of, arrays)):
        if (
            backend.shares_memory
            and CPU != device != backend.devices[owners[k]]
            and device in backend.devices
        ):
            owners[k] = backend.devices.index(device)
    placements = zip(owners, sizes, backend.put(arrays, owners), strict=True)
    refs = backend.keep([Task(o, partial(_fitted, whole, axis, size), (ref,)) for o, size, ref in placements])
    return DArray(Sharded(backend, refs, sizes, tuple(owners)), whole.shape, whole.dtype, axis, whole.names)


def from_parts(pieces: Sequence[Any], axis: int = 0) -> Any:
    """One container with a shard for each piece. An array that is on a worker's GPU stays there.

    Arrays give a `DArray`, joined along `axis`; tables a `DFrame`; Python lists a `DList`; and the handles
    from `parts()` a container of their own kind.
    """
    pieces, backend = listed("pieces", pieces), current_backend()
    if not pieces:
        raise ValueError("from_parts needs at least one piece")
    if all(isinstance(piece, Part) for piece in pieces):
        return _from_handles(pieces)
    if any(isinstance(piece, Part) or hasattr(piece, "sharded") for piece in pieces):
        raise TypeError(
            "from_parts takes either local data or parts(), as in from_parts(x.parts() + y.parts())"
        )
    if all(map(csr_shards.is_sparse_matrix, pieces)):
        return _from_handles([Part(from_sparse(piece, 1, axis), 0) for piece in pieces])
    lists, tables = all(isinstance(piece, list) for piece in pieces), all(map(arrow.is_table, pieces))
    if axis != 0 and (lists or tables):
        raise ValueError(f"lists and frames are split by rows, so axis must be 0, not {axis!r}")
    if lists:
        return DList(placed(backend, list(map(list, pieces)), list(map(len, pieces))))
    if tables:
        held = [(Held(table), library) for table, library in map(arrow.to_table, pieces)]
        sharded = placed(backend, held, [rows.length for rows, _ in held])
        return frame_of(backend, sharded.refs, sharded.owners, "part")
    return _from_arrays(backend, pieces, axis)
