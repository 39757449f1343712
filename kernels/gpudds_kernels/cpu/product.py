"""A tall matrix times a small one."""

import numpy as np

SMALL_PRODUCT = 1 << 18
"""Up to about this many multiplications, BLAS neither packs its operands nor clears the result first."""


def tall_product(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    b = np.ascontiguousarray(b, out.dtype)
    rows = SMALL_PRODUCT // max(b.size, 1)
    head = len(a) - len(a) % rows if rows >= 16 and b.ndim == 2 and b.size else 0
    if head:  # Splitting an axis never copies.
        np.matmul(a[:head].reshape(-1, rows, len(b)), b, out=out[:head].reshape(-1, rows, b.shape[1]))
    np.matmul(a[head:], b, out=out[head:])
