"""Products with one long side, as stacks of products that are small enough for BLAS not to pack them."""

from math import prod

import numpy as np

SMALL_PRODUCT = 1 << 14
"""Multiplications in one call of BLAS, which neither packs so small a product nor clears its result."""

LEAST_ROWS = 32
MOST_VALUES = 1 << 14
"""With a larger right operand, packing pays."""

STACKED_TERMS = 512
MOST_SUMS = 1 << 11
"""With a larger result, likewise."""


def tall_product(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    b = np.ascontiguousarray(b, out.dtype)
    rows = max(SMALL_PRODUCT // max(b.size, 1), LEAST_ROWS)
    head = len(a) - len(a) % rows if b.ndim == 2 and 0 < b.size <= MOST_VALUES else 0
    if head:  # Splitting an axis never copies.
        np.matmul(a[:head].reshape(-1, rows, len(b)), b, out=out[:head].reshape(-1, rows, b.shape[1]))
    np.matmul(a[head:], b, out=out[head:])


def long_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Unlike `dot`, `matmul` holds the GIL while its result is small. A stack of results is not."""
    if a.ndim == b.ndim == 1:
        return np.dot(a, b)
    head, shape = len(b) - len(b) % STACKED_TERMS, a.shape[:-1] + b.shape[1:]
    if not (head and 0 < prod(shape) <= MOST_SUMS):
        return a @ b
    count = head // STACKED_TERMS
    left = a[..., :head].reshape(-1, count, STACKED_TERMS).swapaxes(0, 1)
    stack = left @ b[:head].reshape(count, STACKED_TERMS, -1)
    return stack.sum(axis=0, dtype=stack.dtype).reshape(shape) + a[..., head:] @ b[head:]
