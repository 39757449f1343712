"""A tall matrix times a small one."""

import numpy as np

SMALL_PRODUCT = 1 << 14
"""Multiplications in one call of BLAS, which neither packs so small a product nor clears its result."""


LEAST_ROWS = 32
MOST_VALUES = 1 << 14
"""With a larger right operand, packing pays."""


def tall_product(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    b = np.ascontiguousarray(b, out.dtype)
    rows = max(SMALL_PRODUCT // max(b.size, 1), LEAST_ROWS)
    head = len(a) - len(a) % rows if b.ndim == 2 and 0 < b.size <= MOST_VALUES else 0
    if head:  # Splitting an axis never copies.
        np.matmul(a[:head].reshape(-1, rows, len(b)), b, out=out[:head].reshape(-1, rows, b.shape[1]))
    np.matmul(a[head:], b, out=out[head:])
