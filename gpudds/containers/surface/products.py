"""Matrix products.

Where the split axis is summed over, as in `x.T @ y`, the shards' products are added into a NumPy array.
Otherwise the other operand comes to the shards, and the result is a DArray.
"""

from functools import partial
from math import prod
from typing import Any

import numpy as np

from gpudds.containers.creation import asarray
from gpudds.containers.darray import DArray
from gpudds.containers.layout import shard_sizes, spans
from gpudds.containers.numpy_protocol import implements, unsupported
from gpudds.containers.surface.reductions import accumulator
from gpudds.containers.surface.templates import (
    Result,
    Summary,
    add_summaries,
    map_blocks,
    operand,
    shape_of,
    summarise_blocks,
)
from gpudds_kernels.array_operations import long_product
from gpudds_kernels.arrays import Array
from gpudds_kernels.operations import tall_product

SMALL_VALUES = 1 << 20
"""An operand of this size goes whole to every worker, however small the shards are."""


def _partial_product(dtype: np.dtype, start: int, a: Array, b: Array) -> Summary:
    return (long_product(a.astype(dtype, copy=False), b.astype(dtype, copy=False)),)


def _contracted(a: Any, b: Any, dtype: np.dtype) -> Any:
    shape, wide = a.shape[:-1] + b.shape[1:], accumulator(dtype)
    if not b.shape[0]:
        return np.zeros(shape, dtype)[()]
    # With fewer rows than this, a block's merge would cost as much as its arithmetic.
    reading = {"in_place": a.dtype == b.dtype == wide, "least": 2 * min(shape, default=1)}
    [total] = summarise_blocks(
        partial(_partial_product, wide), add_summaries, [a, b], [a.ndim - 1, 0], **reading
    )
    return np.asarray(total, dtype)[()]


def _add_product(inner: slice, a: Array, b: Array, total: Any) -> Array:
    return total + a[:, inner] @ b


def _tall(a: DArray, b: Any, dtype: np.dtype) -> DArray:
    """`a` is split by rows. A large, distributed `b` visits its shards one slab at a time."""
    names = getattr(b, "names", None) if b.ndim == 2 else None
    result = Result((len(a), *b.shape[1:]), dtype, 0, names)
    room = max(max(a.shard_sizes) * max(a.shape[1], prod(b.shape[1:])), SMALL_VALUES)
    if not isinstance(b, DArray) or b.size <= room or len(b.shard_sizes) == 1:
        if a.dtype == dtype:
            return map_blocks(tall_product, [a, b], [0, None], result, "writes")
        return map_blocks(np.matmul, [a, b], [0, None], result)
    total: Any = dtype.type(0)
    for inner in spans(shard_sizes(min(-(-b.size // room), len(b)), len(b), 0, 1)):
        axes = [0, None, 0 if shape_of(total) else None]
        total = map_blocks(partial(_add_product, inner), [a, b[inner], total], axes, result)
    return total


@implements(np.matmul, np.linalg.matmul)
def matmul(x1: Any, x2: Any) -> Any:
    a, b = operand(x1), operand(x2)
    if not (shape_of(a) and shape_of(b)):
        raise ValueError("matmul takes no scalars; use *")
    if max(a.ndim, b.ndim) > 2:
        raise unsupported("a product in more than two dimensions")
    if a.shape[-1] != b.shape[0]:
        raise ValueError(
            f"shapes {a.shape} and {b.shape} cannot be multiplied: {a.shape[-1]} != {b.shape[0]}"
        )
    dtype = np.promote_types(a.dtype, b.dtype)
    if isinstance(a, DArray) and a.ndim == 2 and a.axis == 0:
        return _tall(a, b, dtype)
    if isinstance(b, DArray) and b.axis == 1:
        return _tall(b.T, a.T, dtype).T
    return _contracted(a, b, dtype)


@implements(np.dot)
def dot(a: Any, b: Any) -> Any:
    a, b = operand(a), operand(b)
    return matmul(a, b) if shape_of(a) and shape_of(b) else np.multiply(a, b)


@implements(np.outer)
def outer(a: Any, b: Any) -> DArray:
    rows = a.ravel() if isinstance(a, DArray) else asarray(np.ravel(a))
    return rows[:, None] * np.ravel(operand(b))
