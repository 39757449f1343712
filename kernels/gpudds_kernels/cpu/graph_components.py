"""Union-find with path halving, in which a set's root is its least member."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import register_jitable

from gpudds_kernels.cpu.compiler import kernel, reads, writes
from gpudds_kernels.cpu.sparse_folds import entries
from gpudds_kernels.csr import Csr


@register_jitable(forceinline=True, _nrt=False)
def _root(parents: Any, slot: Any) -> Any:
    slot = parents[np.uint32(slot)]
    while parents[slot] != slot:
        parents[slot] = parents[parents[slot]]
        slot = parents[slot]
    return slot


@register_jitable(forceinline=True, _nrt=False)
def _join(parents: Any, root: Any, slot: Any) -> Any:
    other = _root(parents, slot)
    parents[np.uint32(slot)] = parents[max(root, other)] = min(root, other)
    return min(root, other)


@register_jitable
def _flatten(parents: Any) -> None:
    """A parent is never after its child, so one pass will do."""
    for slot in range(len(parents)):
        parents[slot] = parents[parents[slot]]


@kernel(reads("i4"), reads("i4"), writes("u4"))
def _join_pairs(a: Any, b: Any, parents: Any) -> None:
    for k in range(len(a)):
        _join(parents, _root(parents, a[k]), b[k])
    _flatten(parents)


@kernel(reads("i4"), reads("i8"), types.int64, writes("u4"))
def _join_edges(targets: Any, indptr: Any, first: int, parents: Any) -> None:
    for row in range(len(indptr) - 1):
        root = _root(parents, first + row)
        for edge in entries(indptr, row):
            if parents[np.uint32(targets[edge])] != root:
                root = _join(parents, root, targets[edge])
    _flatten(parents)


def least_joined(a: np.ndarray, b: np.ndarray, count: int) -> np.ndarray:
    parents = np.arange(count, dtype=np.uint32)
    _join_pairs(a, b, parents)
    return parents.view(np.int32)


def least_connected(edges: Csr, first: int) -> np.ndarray:
    parents = np.arange(edges.shape[1], dtype=np.uint32)
    _join_edges(edges.indices, edges.indptr, first, parents)
    return parents.view(np.int32)


@kernel(writes("i4"))
def number_sets(least: Any) -> int:
    count = 0
    for slot in range(len(least)):
        root = np.uint32(least[slot])
        least[slot] = count  # It stays so only at a root.
        least[slot] = least[root]
        count += root == slot
    return count
