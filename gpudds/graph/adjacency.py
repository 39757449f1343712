"""Check a caller's adjacency matrix, shard it by source vertex, and lay per-vertex values out beside it."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gpudds.bsp.mapping import map_keep, map_merge
from gpudds.bsp.running import part_maker
from gpudds.containers import layout
from gpudds.containers.conversion import like_input
from gpudds.containers.creation import asarray
from gpudds.containers.darray import DArray
from gpudds.containers.frames import is_frame
from gpudds.containers.sparse import shards as csr_shards
from gpudds.containers.sparse.array import SparseArray
from gpudds.runtime.backend import Task
from gpudds.runtime.selection import current_backend
from gpudds.runtime.sharded import Distributed, Sharded, contiguous_owners
from gpudds.runtime.sparse_tiles import as_csr
from gpudds.runtime.tiles import tiles
from gpudds.runtime.worker import current_device
from gpudds_kernels.arrays import KERNEL_DTYPES, is_cuda, namespace, to_host
from gpudds_kernels.csr import Csr
from gpudds_kernels.sparse_operations import take_rows

WEIGHTS_AT_ONCE = {"cpu": 1 << 15, "cuda": 1 << 40}
"""So that the second of two passes over them finds them in the cache."""


@dataclass(frozen=True, eq=False)
class Rows(Distributed):
    """Shards of `Csr` rows: each vertex's outgoing edges. A peer's part is one `Csr`."""

    sharded: Sharded
    dtype: np.dtype

    @property
    def order(self) -> int:
        """The number of vertices."""
        return sum(self.sharded.sizes)


@dataclass(frozen=True, eq=False)
class Graph(Rows):
    """Rows whose weights have been checked."""

    edges: int
    lightest: float
    heaviest: float
    labels: Any
    """The vertices' names, if a pandas table gave them any."""

    def beside(self, name: str, values: Any) -> DArray:
        """An array with a row for each vertex, in this graph's layout."""
        x = values if isinstance(values, DArray) else asarray(values)
        if isinstance(x, SparseArray) or x.dtype.kind not in "biuf":
            raise TypeError(f"{name} must be a dense array of real numbers, not {x!r}")
        if len(x) != self.order:
            raise ValueError(f"{name} has {len(x)} rows, but the graph has {self.order} vertices")
        if (labels := _labels(values)) is not None:
            own = np.arange(self.order) if self.labels is None else self.labels
            _check_aligned(f"{name} and the graph", labels, own)
        x = x.repartition(self.sharded.sizes, 0)
        if x.sharded.owners == self.sharded.owners:
            return x
        return DArray(layout.reshard(x.sharded, 0, 0, x.shard_sizes), x.shape, x.dtype)

    def gathered(self) -> "Graph":
        """The same graph, on one worker."""
        return replace(self, sharded=csr_shards.reshard(self.sharded, (self.order,)))

    def both_ways(self) -> "Graph":
        """This graph's edges and their reversals. A pair of vertices may then have two."""
        own, turned = self.sharded, csr_shards.reshard(self.sharded, self.sharded.sizes, turn=True)
        pairs = zip(own.owners, zip(own.refs, turned.refs, strict=True), strict=True)
        refs = own.backend.keep([Task(owner, _interleaved, pair) for owner, pair in pairs])
        return replace(self, sharded=replace(own, refs=refs), edges=2 * self.edges)


def _labels(data: Any) -> Any:
    index = getattr(data, "index", None)
    return index if hasattr(index, "isin") else None


def _check_aligned(what: str, labels: Any, others: Any) -> None:
    """Vertices are matched by position, so a label must not stand at two."""
    for label in labels[(np.asarray(labels) != np.asarray(others)) & labels.isin(others)][:1].tolist():
        raise ValueError(f"{what} have the vertex {label!r} in different places; reindex one of them")


def _joined(order: int, dtype: np.dtype, shards: Sequence[Any]) -> Csr:
    return csr_shards.stacked(*shards or [Csr.zeros((0, order), dtype)])


@part_maker.register
def _part_maker(graph: Rows) -> Callable[[Sequence[Any]], Csr]:
    return partial(_joined, graph.order, graph.dtype)


def _interleaved(one: Any, other: Any) -> Csr:
    both = csr_shards.stacked(one, other)
    rows = take_rows(both, np.arange(len(both)).reshape(2, -1).T.ravel())
    return Csr(rows.data, rows.indices, rows.indptr[::2].copy(), rows.shape[1])


def _compressed(dtype: np.dtype, shard: Any, start: int) -> Csr:
    pieces = []
    for _, tile in tiles(shard, scratch_columns=shard.shape[1]):
        xp = namespace(tile)
        rows, columns = xp.nonzero(tile)
        indptr = xp.searchsorted(rows, xp.arange(len(tile) + 1))
        pieces.append(Csr(tile[rows, columns].astype(dtype), columns.astype(np.int32), indptr, tile.shape[1]))
    return _joined(shard.shape[1], dtype, pieces)


def _check_square(shape: Sequence[int]) -> None:
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(f"the adjacency matrix must be square, but its shape is {tuple(shape)}")


def _even_work(rows: Csr, workers: int) -> tuple[int, ...]:
    """Shards with about as many edges and vertices each, since a few vertices may have most of the edges."""
    work = rows.nnz + len(rows)
    count, indptr = len(layout.shard_sizes(None, len(rows), work, workers)), to_host(rows.indptr)
    cuts = [
        bisect_left(range(len(rows)), work * k // count, key=lambda row: indptr[row] + row)
        for k in range(count)
    ]
    return tuple(np.diff([*cuts, len(rows)]).tolist())


def _sparse_rows(adjacency: Any, either_way: bool) -> tuple[Sharded, np.dtype, bool]:
    """The shards, their type, and whether they are those of the transpose."""
    backend = current_backend()
    if csr_shards.is_sparse_matrix(adjacency):
        _check_square(adjacency.shape)
        turned = either_way and adjacency.format == "csc"
        rows = csr_shards.local_rows(adjacency, int(turned))
        return csr_shards.scatter(backend, rows, _even_work(rows, backend.workers)), rows.dtype, turned
    x = adjacency if isinstance(adjacency, DArray) else asarray(adjacency)
    x.sharded.check_current()
    _check_square(x.shape)
    if x.dtype.kind not in "biuf":
        raise TypeError(f"the adjacency matrix must hold real weights, not {x.dtype}")
    if not isinstance(x, SparseArray):
        dtype = x.dtype if x.dtype in KERNEL_DTYPES else np.dtype(np.float64)
        return map_keep(x.repartition(x.shard_sizes, 0).sharded, partial(_compressed, dtype)), dtype, False
    turned = either_way and x.axis == 1
    return (x if turned else x.repartition(x.shard_sizes, 0)).sharded, x.dtype, turned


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


def as_graph(adjacency: Any, *, signed: bool = False, either_way: bool = False) -> Graph:
    """`signed` allows negative weights. With `either_way` the edges may all be reversed, to spare a copy."""
    sharded, dtype, turned = _sparse_rows(adjacency, either_way)
    if (labels := _labels(adjacency)) is not None:
        _check_aligned("the adjacency matrix's rows and columns", labels, adjacency.columns)
    csr_shards.check_width(sum(sharded.sizes))
    if sharded.owners != contiguous_owners(len(sharded.sizes), sharded.backend.workers):
        sharded = csr_shards.chained([sharded])
    edges, lightest, heaviest, fault = map_merge(sharded, partial(_survey, signed, turned), _merged)
    if fault:
        raise ValueError(f"the adjacency matrix has {fault}")
    return Graph(sharded, dtype, edges, lightest, heaviest, labels)


def like_adjacency(adjacency: Any, values: np.ndarray, name: str, axis: int = 0) -> Any:
    """Values with the vertices along `axis`, as the kind of thing that the caller passed."""
    if isinstance(adjacency, DArray):
        return asarray(values, adjacency.shard_sizes, axis)
    if csr_shards.is_sparse_matrix(adjacency):
        return like_input(adjacency.data, values, ()) if is_cuda(getattr(adjacency, "data", None)) else values
    if is_frame(adjacency):
        return like_input(adjacency, values[:, None], [name]) if values.ndim == 1 else values
    return like_input(adjacency, values, ())
