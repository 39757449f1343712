"""Check a caller's adjacency matrix, and shard it by source vertex."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from gpudds.bsp.mapping import map_keep, map_merge
from gpudds.containers import layout
from gpudds.containers.conversion import like_input, local_data
from gpudds.containers.creation import asarray
from gpudds.containers.darray import DArray
from gpudds.containers.dask_arrays import is_dask_array
from gpudds.containers.frames import is_frame
from gpudds.containers.pieces import HasParts
from gpudds.containers.sparse import shards as csr_shards
from gpudds.containers.sparse.array import SparseArray
from gpudds.graph.shards import Graph, check_aligned, joined_rows, labels_of
from gpudds.runtime.backend import Backend, Task
from gpudds.runtime.selection import current_backend, inline_backend
from gpudds.runtime.sharded import Sharded, contiguous_owners
from gpudds.runtime.sparse_tiles import as_csr
from gpudds.runtime.tiles import as_array, tiles
from gpudds.runtime.worker import current_device
from gpudds_kernels.arrays import KERNEL_DTYPES, device_of, is_cuda, namespace, to_host
from gpudds_kernels.csr import Csr

LEAST_SHARD_WORK = 1 << 19
"""With fewer edges and vertices than this each, two workers spend longer on barriers than they save."""

WEIGHTS_AT_ONCE = {"cpu": 1 << 15, "cuda": 1 << 40}
"""So that the second of two passes over them finds them in the cache."""


def _compressed(dtype: np.dtype, shard: Any, start: int) -> Csr:
    pieces = []
    for _, tile in tiles(shard, scratch_columns=shard.shape[1]):
        xp = namespace(tile)
        rows, columns = xp.divmod(xp.flatnonzero(tile != 0), tile.shape[1])  # Far quicker than `nonzero`.
        indptr = xp.searchsorted(rows, xp.arange(len(tile) + 1))
        pieces.append(Csr(tile[rows, columns].astype(dtype), columns.astype(np.int32), indptr, tile.shape[1]))
    return joined_rows(shard.shape[1], dtype, pieces)


def _check_square(shape: Sequence[int]) -> None:
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(f"the adjacency matrix must be square, but its shape is {tuple(shape)}")


def _even_work(rows: Csr, count: int) -> tuple[int, ...]:
    """Shards with about as many edges and vertices each, since a few vertices may have most of the edges."""
    if count == 1:
        return (len(rows),)
    work, indptr = rows.nnz + len(rows), to_host(rows.indptr)
    cuts = [
        bisect_left(range(len(rows)), work * k // count, key=lambda row: indptr[row] + row)
        for k in range(count)
    ]
    return tuple(np.diff([*cuts, len(rows)]).tolist())


def _backend_for(data: Any, count: int) -> Backend:
    """What makes one shard is not worth sending to a cluster."""
    backend = current_backend()
    return inline_backend(device_of(data)) if count == 1 and not backend.shares_memory else backend


def _weight_type(dtype: np.dtype) -> np.dtype:
    if dtype.kind not in "biuf":
        raise TypeError(f"the adjacency matrix must hold real weights, not {dtype}")
    return dtype if dtype in KERNEL_DTYPES else np.dtype(np.float64)


def _sparse_rows(adjacency: Any, either_way: bool, least_work: int) -> tuple[Sharded, np.dtype, bool]:
    """The shards, their type, and whether they are those of the transpose."""
    workers = current_backend().workers
    if csr_shards.is_sparse_matrix(adjacency):
        _check_square(adjacency.shape)
        turned = either_way and adjacency.format == "csc"
        rows = csr_shards.local_rows(adjacency, int(turned))
        count = max(min((rows.nnz + len(rows)) // least_work, workers, len(rows)), 1)
        sharded = csr_shards.scatter(_backend_for(rows, count), rows, _even_work(rows, count))
        return sharded, rows.dtype, turned
    if isinstance(adjacency, DArray | HasParts) or is_dask_array(adjacency):
        x = adjacency if isinstance(adjacency, DArray) else asarray(adjacency)
        x.sharded.check_current()
        _check_square(x.shape)
        turned = isinstance(x, SparseArray) and either_way and x.axis == 1
        sharded = (x.repartition(x.shard_sizes, 0) if x.axis and not turned else x).sharded
        if isinstance(x, SparseArray):
            return sharded, x.dtype, turned
    else:
        x = as_array(local_data(adjacency)[0])
        _check_square(x.shape)
        sizes = layout.shard_sizes(None, len(x), x.size // 8, workers)
        sharded = layout.scatter(_backend_for(x, len(sizes)), x, sizes, 0, resident=False)
    dtype = _weight_type(x.dtype)
    return map_keep(sharded, partial(_compressed, dtype)), dtype, False


def _one_for_each_worker(sharded: Sharded) -> Sharded:
    backend = sharded.backend
    if sharded.owners != contiguous_owners(len(sharded.sizes), backend.workers):
        sharded = csr_shards.chained([sharded])
    if len(sharded.sizes) <= backend.workers:
        return sharded
    runs = list(sharded.runs())
    refs = backend.keep([Task(worker, csr_shards.stacked, sharded.refs[run]) for worker, run in runs])
    return Sharded(backend, refs, tuple(sum(sharded.sizes[run]) for _, run in runs), tuple(range(len(runs))))


_Survey = tuple[int, float, float, str | None]
"""The number of edges, the least and greatest weights, and what is wrong with the first bad one."""


def _survey(signed: bool, turned: bool, shard: Any, start: int) -> _Survey:
    rows, step = as_csr(shard), WEIGHTS_AT_ONCE[current_device().partition(":")[0]]
    xp, lightest, heaviest = namespace(rows), np.inf, -np.inf
    for first in range(0, rows.nnz, step):
        weights = rows.data[first : first + step]
        least, most = float(weights.min()), float(weights.max())
        if not (-np.inf < least <= most < np.inf and (signed or least >= 0)):
            entry = first + int(xp.flatnonzero(~xp.isfinite(weights) | ((weights < 0) & (not signed)))[0])
            ends = start + int((rows.indptr <= entry).sum()) - 1, int(rows.indices[entry])
            weight, (source, target) = rows.data[entry].item(), ends[::-1] if turned else ends
            kind = "negative" if np.isfinite(weight) else "non-finite"
            return 0, 0, 0, f"a {kind} weight, {weight}, on the edge {source} -> {target}"
        lightest, heaviest = min(lightest, least), max(heaviest, most)
    return rows.nnz, lightest, heaviest, None


def _merged(a: _Survey, b: _Survey) -> _Survey:
    return a[0] + b[0], min(a[1], b[1]), max(a[2], b[2]), a[3] or b[3]


def as_graph(
    adjacency: Any, *, signed: bool = False, either_way: bool = False, lightness: int = 1, stay: bool = False
) -> Graph:
    """`signed` allows negative weights. With `either_way` the edges may all be reversed, to spare a copy.

    A second worker needs `lightness` times the usual work to pay its way. With less, the edges go to one,
    unless they are a `DArray`'s and must `stay`.
    """
    least_work = lightness * LEAST_SHARD_WORK
    sharded, dtype, turned = _sparse_rows(adjacency, either_way, least_work)
    if (labels := labels_of(adjacency)) is not None:
        check_aligned("the adjacency matrix's rows and columns", labels, adjacency.columns)
    csr_shards.check_width(order := sum(sharded.sizes))
    sharded = _one_for_each_worker(sharded)
    edges, lightest, heaviest, fault = map_merge(sharded, partial(_survey, signed, turned), _merged)
    if fault:
        raise ValueError(f"the adjacency matrix has {fault}")
    graph = Graph(sharded, dtype, order, edges, lightest, heaviest, labels)
    small = len(sharded.sizes) > 1 and edges + order < 2 * least_work
    return graph.gathered() if small and not (stay and isinstance(adjacency, DArray)) else graph


def like_adjacency(adjacency: Any, values: np.ndarray, name: str, axis: int = 0) -> Any:
    """Values with the vertices along `axis`, as the kind of thing that the caller passed."""
    if isinstance(adjacency, DArray):
        return asarray(values, adjacency.shard_sizes, axis)
    if csr_shards.is_sparse_matrix(adjacency):
        return like_input(adjacency.data, values, ()) if is_cuda(getattr(adjacency, "data", None)) else values
    if is_frame(adjacency):
        return like_input(adjacency, values[:, None], [name]) if values.ndim == 1 else values
    return like_input(adjacency, values, ())
