"""The sparse kernels' public face: each call goes to the device that holds `x`, which must be current.

Positions are NumPy arrays. Other arrays, results included, are on the device of `x`.
"""

from typing import Any

import numpy as np

from gpudds_kernels.arrays import CPU, Array, activated, device_of, namespace
from gpudds_kernels.csr import Csr
from gpudds_kernels.operations import _kernels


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
    if int(x.indices.view(np.uint32).max()) >= x.shape[1]:
        raise ValueError(f"the sparse matrix is corrupt: it has an index outside its {x.shape[1]} columns")
    rising = namespace(x).empty(x.nnz + 1, bool)
    namespace(x).greater(x.indices[1:], x.indices[:-1], out=rising[1:-1])
    rising[x.indptr] = True
    if rising.all():
        return x
    matrix = x.on(CPU).copy().matrix()  # On the host, duplicates add up in a fixed order.
    matrix.has_canonical_format = matrix.has_sorted_indices = False
    matrix.sum_duplicates()
    return Csr.of(matrix).on(device_of(x))


def take_rows(x: Csr, rows: np.ndarray) -> Csr:
    """The rows at these positions, which must be in range, in their order."""
    return _kernels(x.data, "sparse_layout").take_rows(x, rows)


def take_columns(x: Csr, columns: np.ndarray) -> Csr:
    """The columns at these positions, which must be in range, in their order."""
    return _kernels(x.data, "sparse_layout").take_columns(x, columns)


def transposed(x: Csr) -> Csr:
    return _kernels(x.data, "sparse_layout").transposed(x)


def expanded(x: Csr) -> Array:
    """`x` as a C-ordered dense array."""
    return _kernels(x.data, "sparse_layout").expanded(x)


def entry_rows(x: Csr) -> Array:
    """The row of each stored value."""
    return _kernels(x.data, "sparse_layout").entry_rows(x)
