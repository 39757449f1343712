"""Fold the values that meet at a slot as a row of the transpose: atomic sums would vary between runs."""

import cupy
import numpy as np

from gpudds_kernels.arrays import Array
from gpudds_kernels.csr import LEAST, MOST, SUM, Csr
from gpudds_kernels.cuda.sparse_folds import fold_into
from gpudds_kernels.cuda.sparse_layout import by_columns, entry_rows
from gpudds_kernels.graph_operations import neutral


def marked(keys: Array, bound: int) -> Array:
    marks = cupy.zeros(bound, bool)
    marks[keys] = True
    return cupy.flatnonzero(marks).astype(np.int32)


def taken(values: Array, places: Array) -> Array:
    return values[places]


def fold_at(out: Array, places: Array, values: Array, how: int) -> None:
    out[places] = {SUM: cupy.add, LEAST: cupy.minimum, MOST: cupy.maximum}[how](out[places], values)


def _folded_rows(x: Csr, how: int, factors: Array = None) -> Array:
    start = neutral(how, x.dtype)
    out = cupy.full(len(x), start, x.dtype)
    if x.nnz:
        fold_into(out, x, how, start, None if factors is None else factors[:, None])
    return out


def folded_groups(values: Array, groups: Array, count: int, how: int) -> Array:
    order, indptr = by_columns(Csr(values, groups, cupy.asarray([0, len(values)]), count))
    return _folded_rows(Csr(values[order], groups, indptr, count), how)


class Spreader:
    """It keeps the edges a second time, by target."""

    def __init__(self, edges: Csr) -> None:
        self._weights = edges.data
        self._order, indptr = by_columns(edges)
        sources = entry_rows(edges)[self._order].astype(np.int32)
        self._inward = Csr(edges.data[self._order].astype(np.float64), sources, indptr, len(edges))

    def __call__(self, values: Array, how: int, per_edge: Array | None, added: bool) -> Array:
        inward = self._inward
        if per_edge is None:
            return _folded_rows(inward.with_data(values[inward.indices]), how)
        if per_edge is not self._weights:
            inward = inward.with_data(per_edge[self._order].astype(np.float64, copy=False))
        if added:
            return _folded_rows(inward.with_data(values[inward.indices] + inward.data), how)
        return _folded_rows(inward, how, values)


def rank_step(
    inflow: Array, damping: float, restart: Array, scale: float, reciprocals: Array, ranks: Array
) -> tuple[float, float]:
    change = damping * inflow + scale * restart
    ranks += change
    cupy.multiply(change, reciprocals, out=inflow)
    norm, stranded = cupy.stack([abs(change).sum(), (change * (reciprocals == 0)).sum()]).tolist()
    return norm, stranded
