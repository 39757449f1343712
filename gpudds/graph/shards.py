"""A graph's edges on the workers, and per-vertex values laid out beside them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gpudds.bsp.running import part_maker
from gpudds.containers import layout
from gpudds.containers.conversion import local_data
from gpudds.containers.creation import asarray
from gpudds.containers.darray import DArray
from gpudds.containers.dask_arrays import is_dask_array
from gpudds.containers.pieces import HasParts
from gpudds.containers.sparse import shards as csr_shards
from gpudds.containers.sparse.array import SparseArray
from gpudds.runtime.backend import Task
from gpudds.runtime.sharded import Distributed, Sharded
from gpudds.runtime.sparse_tiles import as_csr
from gpudds.runtime.tiles import as_array
from gpudds_kernels.csr import Csr
from gpudds_kernels.graph_operations import interleaved
from gpudds_kernels.sparse_operations import transposed


@dataclass(frozen=True, eq=False)
class Graph(Distributed):
    """Shards of `Csr` rows, one at most on a worker: each vertex's outgoing edges, with checked weights."""

    sharded: Sharded
    dtype: np.dtype
    order: int
    """The number of vertices."""
    edges: int
    lightest: float
    heaviest: float
    labels: Any
    """The vertices' names, if a pandas table gave them any."""

    def beside(self, name: str, values: Any) -> DArray:
        """An array with a row for each vertex, in this graph's layout."""
        home, labels = self.sharded, labels_of(values)
        if isinstance(values, HasParts) or is_dask_array(values) or csr_shards.is_sparse_matrix(values):
            values = asarray(values)
        x = values if isinstance(values, DArray) else as_array(local_data(values)[0])
        if isinstance(x, SparseArray) or x.dtype.kind not in "biuf":
            raise TypeError(f"{name} must be a dense array of real numbers, not {x!r}")
        if len(x) != self.order:
            raise ValueError(f"{name} has {len(x)} rows, but the graph has {self.order} vertices")
        if labels is not None:
            own = np.arange(self.order) if self.labels is None else self.labels
            check_aligned(f"{name} and the graph", labels, own)
        if isinstance(x, DArray):
            if x.sharded.backend is home.backend:
                if (x.axis, x.shard_sizes, x.sharded.owners) == (0, home.sizes, home.owners):
                    return x
                return DArray(layout.reshard(x.sharded, x.axis, 0, home.sizes), x.shape, x.dtype)
            x = x.collect()
        return DArray(layout.scatter(home.backend, x, home.sizes, 0, resident=False), x.shape, x.dtype)

    def gathered(self) -> "Graph":
        """The same graph, on one worker."""
        home = self.sharded
        refs = home.backend.keep([Task(0, csr_shards.stacked, home.refs)])
        return replace(self, sharded=Sharded(home.backend, refs, (self.order,), (0,)))

    def both_ways(self) -> "Graph":
        """This graph's edges and their reversals. A pair of vertices may then have two."""
        own = self.sharded
        turned = csr_shards.reshard(own, own.sizes, turn=True).refs if len(own.refs) > 1 else ()
        tasks = [Task(k, _with_reversals, (ref, *turned[k : k + 1])) for k, ref in enumerate(own.refs)]
        return replace(self, sharded=replace(own, refs=own.backend.keep(tasks)), edges=2 * self.edges)


def labels_of(data: Any) -> Any:
    index = getattr(data, "index", None)
    return index if hasattr(index, "isin") else None


def check_aligned(what: str, labels: Any, others: Any) -> None:
    """Vertices are matched by position, so a label must not stand at two."""
    if isinstance(others, type(labels)) and labels.equals(others):
        return
    for label in labels[(np.asarray(labels) != np.asarray(others)) & labels.isin(others)][:1].tolist():
        raise ValueError(f"{what} have the vertex {label!r} in different places; reindex one of them")


def joined_rows(order: int, dtype: np.dtype, shards: Sequence[Any]) -> Csr:
    return csr_shards.stacked(*shards or [Csr.zeros((0, order), dtype)])


@part_maker.register
def _part_maker(graph: Graph) -> Callable[[Sequence[Any]], Csr]:
    return partial(joined_rows, graph.order, graph.dtype)


def _with_reversals(shard: Any, turned: Csr | None = None) -> Csr:
    """The only shard of a graph needs no `turned`."""
    rows = as_csr(shard)
    return interleaved(rows, transposed(rows) if turned is None else turned)
