"""Check a caller's sparse matrix, cut it into shards, and move those between layouts."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from gpudds.bsp.mapping import map_keep, shard_tasks
from gpudds.containers import layout
from gpudds.runtime.backend import Backend, Task
from gpudds.runtime.in_step import read_only
from gpudds.runtime.sharded import Sharded, contiguous_owners
from gpudds.runtime.sparse_tiles import as_csr
from gpudds.runtime.worker import current_device
from gpudds_kernels.arrays import CPU, KERNEL_DTYPES, activated, device_of, is_cuda
from gpudds_kernels.csr import MOST_COLUMNS, Csr
from gpudds_kernels.sparse_operations import canonical, side_by_side, transposed, viewed


def is_sparse_matrix(data: Any) -> bool:
    """Whether `data` is one of SciPy's or CuPy's sparse arrays or matrices."""
    return hasattr(type(data), "tocsr")


def checked_dtype(dtype: Any) -> np.dtype:
    native = np.dtype(dtype).newbyteorder("=")
    if native not in KERNEL_DTYPES:
        raise TypeError(f"a sparse array holds booleans, integers, float32 or float64, not {np.dtype(dtype)}")
    return native


def check_width(columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise ValueError(f"a sparse shard can have at most {MOST_COLUMNS} columns, not {columns}")


def _check(matrix: Any, axis: int) -> None:
    if len(matrix.shape) != 2:
        raise ValueError(f"a sparse array must have two dimensions, not the shape {matrix.shape}")
    checked_dtype(matrix.dtype)
    check_width(matrix.shape[1 - axis])


def _across(matrix: Any, axis: int) -> Csr:
    """The transpose of `local_rows`, for a matrix that is compressed along the other axis."""
    if (length := matrix.shape[axis]) > MOST_COLUMNS:
        lines, convert = [("rows", "tocsr"), ("columns", "tocsc")][axis]
        raise ValueError(
            f"a {matrix.format} matrix can have at most {MOST_COLUMNS} {lines} to split, not {length}; "
            f"call its {convert}() first"
        )
    return canonical(viewed(matrix if axis else matrix.T))


def local_rows(matrix: Any, axis: int = 0) -> Csr:
    """A sparse matrix's rows, or with `axis=1` its columns, as far as possible with no copy."""
    _check(matrix, axis)
    with activated(device_of(getattr(matrix, "data", None))):
        oriented = matrix.T if axis else matrix
        if oriented.format != "csc":
            return viewed(oriented.tocsr())
        return transposed(_across(matrix, axis))


def placed(copy: bool | None, shard: Csr, first_row: int = 0) -> Csr:
    rows = canonical(shard.on(current_device()))
    if copy is False and rows is not shard:
        raise ValueError("copy=False, but this matrix has to be sorted or moved to another device")
    return rows.copy() if copy and rows is shard else rows


def scatter(
    backend: Backend, rows: Csr, sizes: tuple[int, ...], copy: bool | None = None, *, lent: bool = True
) -> Sharded:
    """Hand out runs of `rows`. Each worker checks its own, and sorts a copy if it has to.

    Rows that are only `lent` for one call can be sent again if a worker is lost.
    """
    resident = not (lent or backend.shares_memory)
    return map_keep(layout.scatter(backend, rows, sizes, 0, resident=resident), partial(placed, copy))


def turned_by_threads(backend: Backend, matrix: Any, shards: layout.Shards, axis: int) -> Sharded:
    """Shards of a SciPy matrix that is compressed along the other axis. Each worker reads its own part."""
    _check(matrix, axis)
    across = _across(matrix, axis)
    wanted = layout.planned(backend, layout.shard_sizes(shards, across.shape[1], across.nnz, backend.workers))
    owners, runs = zip(*wanted.runs(), strict=True)
    sizes = tuple(sum(wanted.sizes[run]) for run in runs)
    tasks = [
        Task(o, partial(transposed, across, span), ())
        for o, span in zip(owners, layout.spans(sizes), strict=True)
    ]
    made = Sharded(backend, backend.keep(tasks), sizes, owners)
    return made if sizes == wanted.sizes else reshard(made, wanted.sizes)


def _write(whole: Csr, row: int, entry: int, piece: Csr) -> None:
    entries = slice(entry, entry + piece.nnz)
    whole.data[entries], whole.indices[entries] = piece.data, piece.indices
    np.add(piece.indptr[1:], entry, out=whole.indptr[row + 1 : row + 1 + len(piece)])


def _on_host(shard: Any, start: int) -> Csr:
    return (shard if isinstance(shard, Csr) else as_csr(shard)).on(CPU)


def gathered(sharded: Sharded) -> Csr:
    """All the rows, in new memory on the host. Threads share the copying."""
    backend, pieces = sharded.backend, sharded.refs
    backend.check_open()
    if not (backend.shares_memory and all(isinstance(s, Csr) and device_of(s) == CPU for s in pieces)):
        pieces = backend.run(shard_tasks(sharded, _on_host))
    *entries, nnz = accumulate((piece.nnz for piece in pieces), initial=0)
    arrays = (
        np.empty(nnz, pieces[0].dtype),
        np.empty(nnz, np.int32),
        np.zeros(sum(sharded.sizes) + 1, np.int64),
    )
    whole = Csr(*arrays, pieces[0].shape[1])
    writes = [partial(_write, whole, *place) for place in zip(sharded.starts, entries, pieces, strict=True)]
    if backend.shares_memory and not layout.is_small(whole.data.nbytes):
        backend.run([Task(owner, write, ()) for owner, write in zip(sharded.owners, writes, strict=True)])
    else:
        for write in writes:
            write()
    return whole


def stacked(*shards: Any) -> Csr:
    return Csr.stacked([as_csr(shard) for shard in shards])


def by_worker(sharded: Sharded, function: Callable[..., Csr]) -> Sharded:
    """One shard for each worker's run: `function` of that run's shards."""
    owners, runs = zip(*sharded.runs(), strict=True)
    tasks = [Task(owner, function, sharded.refs[run]) for owner, run in zip(owners, runs, strict=True)]
    sizes = tuple(sum(sharded.sizes[run]) for run in runs)
    return Sharded(sharded.backend, sharded.backend.keep(tasks), sizes, owners)


def _cut(where: tuple[slice, ...], shard: Any) -> Csr:
    return as_csr(shard, where[-1])


def _turned(*shards: Any) -> Csr:
    return transposed(stacked(*shards))


def joined_columns(*shards: Any) -> Csr:
    return side_by_side([as_csr(shard) for shard in shards])


def reshard(sharded: Sharded, sizes: tuple[int, ...], *, turn: bool = False) -> Sharded:
    """The same rows in shards of `sizes`, or with `turn` the rows of the transpose."""
    if turn:  # A run of each worker's transpose is then a view.
        return layout.reshard(by_worker(sharded, _turned), 0, 1, sizes, cut=_cut, join=joined_columns)
    return layout.reshard(sharded, 0, 0, sizes, cut=_cut, join=stacked)


def chained(parts: Sequence[Sharded]) -> Sharded:
    """The shards of several arrays in turn, each moved to the worker whose run it falls in."""
    backend, sizes = parts[0].backend, tuple(size for part in parts for size in part.sizes)
    refs, owners = (
        [ref for part in parts for ref in part.refs],
        contiguous_owners(len(sizes), backend.workers),
    )
    moves = [Task(owner, stacked, (ref,)) for owner, ref in zip(owners, refs, strict=True)]
    return Sharded(backend, backend.keep(moves), sizes, owners)


def joined_matrix(columns: int, dtype: np.dtype, axis: int, shards: Sequence[Any]) -> Any:
    """A worker's shards as one SciPy or CuPy matrix, through which they cannot be changed."""
    rows = stacked(*shards or [Csr.zeros((0, columns), dtype)])
    if is_cuda(rows.data) and len(shards) == 1:
        rows = rows.copy()  # CuPy has no read-only arrays.
    matrix = Csr(read_only(rows.data), read_only(rows.indices), rows.indptr, columns).matrix()
    return matrix.T if axis else matrix
