"""Products of a sparse array and a dense one, added up in 64 bits."""

from functools import partial
from typing import Any

import numpy as np

from gpudds.containers.darray import DArray
from gpudds.containers.sparse import mapping
from gpudds.runtime import recycling
from gpudds.runtime.sparse_tiles import sparse_tiles
from gpudds.runtime.worker import make_resident
from gpudds_kernels.arrays import Array, to_host
from gpudds_kernels.sparse_operations import multiply, multiply_transposed, wide_type


def _columns(dense: Array, dtype: np.dtype) -> Array:
    return (dense[:, None] if dense.ndim == 1 else dense).astype(wide_type(dtype), copy=False)


def _rows_times(matrix: np.ndarray, dtype: np.dtype, turn: bool, shard: Any) -> Array:
    right = _columns(make_resident(matrix), dtype)
    out = recycling.empty((shard.shape[0], right.shape[1]), right.dtype)
    for row, tile in sparse_tiles(shard):
        multiply(tile, right, out[row : row + len(tile)])
    out = out.astype(dtype, copy=False)
    return out[:, 0] if matrix.ndim == 1 else out.T if turn else out


def _columns_times(dtype: np.dtype, shard: Any, y: Any) -> np.ndarray | None:
    products = (
        multiply_transposed(tile, _columns(mapping.dense_rows(y, slice(row, row + len(tile))), dtype))
        for row, tile in sparse_tiles(shard)
    )
    return mapping.merged(map(to_host, products), np.add)


def matmul(x: DArray, other: Any, *, sparse_first: bool) -> Any:
    """`x @ other` or `other @ x`.

    A sum over the split axis gives NumPy. Otherwise every worker gets all of `other`, and the result is a
    dense DArray that is split like `x`.
    """
    dense = mapping.dense_operand(other)
    inner, dense_inner = (1, 0) if sparse_first else (0, dense.ndim - 1)
    if dense.ndim > 2 or dense.shape[dense_inner] != x.shape[inner]:
        left, right = (x, dense) if sparse_first else (dense, x)
        raise ValueError(f"the shapes {left.shape} and {right.shape} do not fit a matrix product")
    dtype = np.result_type(x.dtype, dense.dtype)
    if dtype.kind == "c" or dtype.itemsize > 8:
        raise TypeError(f"a sparse product takes real numbers of up to 64 bits, not {dense.dtype}")
    width = () if dense.ndim == 1 else (dense.shape[1 - dense_inner],)
    shape = (x.shape[0], *width) if sparse_first else (*width, x.shape[1])
    if inner == x.axis:
        rows = mapping.beside(x.sharded, dense, dense_inner)
        total = mapping.merge_shards(
            mapping.zip_keep(partial(_columns_times, dtype), x.sharded, rows), np.add
        )
        if total is None:
            return np.zeros(shape, dtype)
        return (total if sparse_first else total.T).reshape(shape).astype(dtype, copy=False)
    matrix = mapping.gathered(dense)
    times = partial(_rows_times, matrix if sparse_first else matrix.T, dtype, not sparse_first)
    return DArray(mapping.zip_keep(times, x.sharded), shape, dtype, 0 if sparse_first else len(width))
