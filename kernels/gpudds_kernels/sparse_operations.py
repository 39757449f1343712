"""The sparse kernels' public face: each call goes to the device that holds `x`, which must be current.

Positions are NumPy arrays. Other arrays, results included, are on the device of `x`.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from gpudds_kernels.arrays import CPU, Array, activated, device_of, namespace
from gpudds_kernels.csr import LEAST, MOST, SUM, Csr
from gpudds_kernels.dispatch import kernels_for


def _check_pointers(x: Csr) -> None:
    if int(x.indptr[0]) or int(x.indptr[-1]) != x.nnz or len(x.indices) != x.nnz:
        raise ValueError("the sparse matrix is corrupt: indptr does not span its indices and data")
    if (x.indptr[1:] < x.indptr[:-1]).any():
        raise ValueError("the sparse matrix is corrupt: its indptr decreases")


def viewed(matrix: Any) -> Csr:
    """The rows of a SciPy or CuPy CSR matrix, safe to slice. They must go through `canonical` next."""
    x = Csr.of(matrix)
    with activated(device_of(x)):
        _check_pointers(x)
    if len(x) != matrix.shape[0]:
        raise ValueError(f"the sparse matrix is corrupt: its indptr does not have {matrix.shape[0]} rows")
    return x


def canonical(x: Csr) -> Csr:
    """`x` itself if each row's columns rise strictly, else a sorted copy with duplicates added up."""
    if not x.nnz:
        return x
    most, rising = kernels_for(x.data, "sparse_layout").inspect_indices(x)
    if most >= x.shape[1]:
        raise ValueError(f"the sparse matrix is corrupt: it has an index outside its {x.shape[1]} columns")
    if rising:
        return x
    matrix = x.on(CPU).copy().matrix()  # On the host, duplicates add up in a fixed order.
    matrix.has_canonical_format = matrix.has_sorted_indices = False
    matrix.sum_duplicates()
    return Csr.of(matrix).on(device_of(x))


def take_rows(x: Csr, rows: np.ndarray) -> Csr:
    """The rows at these positions, which must be in range, in their order."""
    return take_stacked_rows([x], rows)


def take_stacked_rows(pieces: Sequence[Csr], rows: np.ndarray) -> Csr:
    """`take_rows` of `Csr.stacked(pieces)`, which have one type. The CPU copies no other row."""
    if device_of(pieces[0]) == CPU:
        return kernels_for(pieces[0].data, "sparse_rows").take_rows(pieces, rows)
    return kernels_for(pieces[0].data, "sparse_layout").take_rows(Csr.stacked(pieces), rows)


def take_columns(x: Csr, columns: np.ndarray) -> Csr:
    """The columns at these positions, which must be in range, in their order."""
    return kernels_for(x.data, "sparse_layout").take_columns(x, columns)


def side_by_side(pieces: Sequence[Csr]) -> Csr:
    """The columns of `pieces`, which have one type and equal numbers of rows, one after another."""
    if (count := len(pieces)) == 1:
        return pieces[0]
    *shifts, width = accumulate((piece.shape[1] for piece in pieces), initial=0)
    if device_of(pieces[0]) == CPU:
        return kernels_for(pieces[0].data, "sparse_layout").side_by_side(pieces, shifts, width)
    both, start = Csr.stacked(pieces), 0
    for piece, shift in zip(pieces, shifts, strict=True):
        both.indices[start : (start := start + piece.nnz)] += np.int32(shift)
    woven = take_rows(both, np.arange(len(both)).reshape(count, len(pieces[0])).T.ravel())
    return Csr(woven.data, woven.indices, woven.indptr[::count].copy(), width)


def transposed(x: Csr, columns: slice = slice(None)) -> Csr:
    """A run of the columns, as rows."""
    return kernels_for(x.data, "sparse_layout").transposed(x, columns)


def dense_column(x: Csr, column: int) -> Array:
    return kernels_for(x.data, "sparse_layout").dense_column(x, column)


def expanded(x: Csr) -> Array:
    """`x` as a C-ordered dense array."""
    return kernels_for(x.data, "sparse_layout").expanded(x)


def entry_rows(x: Csr) -> Array:
    """The row of each stored value."""
    return kernels_for(x.data, "sparse_layout").entry_rows(x)


def per_entry(x: Csr, axis: int, vector: Array) -> Array:
    """For each stored value, its column's item of `vector`, or with `axis=1` its row's."""
    return kernels_for(x.data, "sparse_layout").per_entry(x, axis, vector)


def without_zeros(x: Csr) -> Csr:
    if (stored := x.data.astype(bool, copy=False)).all():
        return x
    return kernels_for(x.data, "sparse_layout").marked_entries(x, stored)


def overlaid(a: Csr, b: Csr) -> tuple[Csr, Csr]:
    """Two matrices of one shape, each with zeros stored where only the other has values."""
    if a.indices is b.indices and a.indptr is b.indptr:
        return a, b
    return kernels_for(a.data, "sparse_union").overlaid(a, b)


def wide_type(dtype: np.dtype) -> np.dtype:
    """The 64-bit type in which the kernels add up values of `dtype`."""
    return np.dtype({"f": np.float64, "u": np.uint64}.get(dtype.kind, np.int64))


def lengths(x: Csr, axis: int) -> Array:
    """How many values each column stores, or with `axis=1` each row."""
    return x.indptr[1:] - x.indptr[:-1] if axis else kernels_for(x.data, "sparse_folds").column_lengths(x)


def totals(x: Csr, axis: int, dtype: np.dtype) -> Array:
    """The sums along `axis`, in `dtype`, which is a `wide_type`."""
    return kernels_for(x.data, "sparse_folds").fold(x, axis, SUM, dtype.type(0))


def extremes(x: Csr, axis: int, largest: bool) -> Array:
    """The smallest or largest values along `axis`, the zeros that are not stored included."""
    folds, xp, dtype = kernels_for(x.data, "sparse_folds"), namespace(x), wide_type(x.dtype)
    ends = (np.inf, -np.inf) if dtype.kind == "f" else (np.iinfo(dtype).max, np.iinfo(dtype).min)
    found = folds.fold(x, axis, MOST if largest else LEAST, dtype.type(ends[largest]))
    with_zero = (xp.maximum if largest else xp.minimum)(found, dtype.type(0))
    return xp.where(lengths(x, axis) < x.shape[axis], with_zero, found).astype(x.dtype)


def spread(x: Csr, axis: int) -> tuple[Array, Array, Array]:
    """Along `axis`: a rough mean, the correction to it, and the sum of squares about the true mean."""
    n = x.shape[axis]
    with np.errstate(all="ignore"):
        origin = totals(x, axis, np.dtype(np.float64)) / n
        stored, sums, squares = kernels_for(x.data, "sparse_folds").deviations(x, axis, origin)
        absent = (n - stored) * origin
        offset = (sums - absent) / n
        return origin, offset, (squares + absent * origin - n * offset * offset).clip(0, None)


def multiply(x: Csr, matrix: Array, out: Array) -> None:
    """Write `x @ matrix` into the C-ordered `out`. Both are two-dimensional, and of one `wide_type`."""
    kernels_for(x.data, "sparse_products").multiply(x, matrix, out)


def multiply_transposed(x: Csr, y: Array) -> Array:
    """`x.T @ y`, for a two-dimensional `y` of a `wide_type`."""
    return kernels_for(x.data, "sparse_products").multiply_transposed(x, y)


def as_dense(tile: Array | Csr) -> Array:
    """A tile of either kind as a dense one, for callers that have made room for it."""
    return expanded(tile) if isinstance(tile, Csr) else tile


def has_nan(tile: Array | Csr) -> Array:
    """Which rows of a tile of either kind hold a NaN."""
    if isinstance(tile, Csr):
        return totals(tile.with_data(tile.data != tile.data), 1, np.dtype(np.int64)) > 0
    return namespace(tile).isnan(tile).any(axis=1)
