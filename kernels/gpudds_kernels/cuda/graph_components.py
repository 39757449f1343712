"""Hook each root under its least neighbour and jump pointers. Two rounds at least halve the open trees."""

import cupy
import numpy as np

from gpudds_kernels.arrays import Array
from gpudds_kernels.csr import Csr
from gpudds_kernels.cuda.sparse_layout import entry_rows


def least_joined(a: Array, b: Array, count: int) -> Array:
    parents = cupy.arange(count, dtype=np.int32)
    while True:
        apart = cupy.flatnonzero(a != b)
        if not len(apart):
            return parents
        a, b = a[apart], b[apart]
        # Sorted, a root's least neighbour comes first among its pairs.
        pairs = cupy.sort(cupy.maximum(a, b).astype(np.int64) * count + cupy.minimum(a, b))
        roots = pairs // count
        firsts = cupy.concatenate([pairs[:1], pairs[1:][roots[1:] != roots[:-1]]])
        parents[firsts // count] = (firsts % count).astype(np.int32)
        while ((above := parents[parents]) != parents).any():
            parents = above
        a, b = parents[a], parents[b]


def least_connected(edges: Csr, first: int) -> Array:
    return least_joined((entry_rows(edges) + first).astype(np.int32), edges.indices, edges.shape[1])
