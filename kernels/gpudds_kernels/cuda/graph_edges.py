"""Pick edges out of rows, and put rows together, with CuPy's scans and sorts."""

import cupy
import numpy as np

from gpudds_kernels.arrays import Array
from gpudds_kernels.csr import LEAST, Csr
from gpudds_kernels.cuda.graph_messages import folded_groups
from gpudds_kernels.cuda.sparse_layout import entry_rows, pointers, runs_of, take_rows
from gpudds_kernels.graph_operations import NO_VERTEX, on_shortest_paths


def edges_of(edges: Csr, rows: Array) -> tuple[Array, Array]:
    starts = edges.indptr[rows]
    stops = pointers(edges.indptr[rows + 1] - starts)
    runs = runs_of(stops, int(stops[-1]))
    return (starts - stops[:-1])[runs] + cupy.arange(len(runs), dtype=np.int64), rows[runs]


def interleaved(one: Csr, other: Csr) -> Csr:
    both = Csr.stacked([one, other])
    rows = take_rows(both, np.arange(len(both)).reshape(2, -1).T.ravel())
    return Csr(rows.data, rows.indices, rows.indptr[::2].copy(), rows.shape[1])


def least_before(
    edges: Csr, first: int, unweighted: bool, distances: Array, depths: Array, name: int
) -> Array:
    chosen = cupy.flatnonzero(on_shortest_paths(edges, first, unweighted, distances))
    rows, slots = entry_rows(edges)[chosen], edges.indices[chosen]
    deeper = depths[rows + first] < depths[slots]
    least = folded_groups(rows[deeper] + name, slots[deeper], len(distances), LEAST)
    return cupy.minimum(least, NO_VERTEX).astype(np.int32)
