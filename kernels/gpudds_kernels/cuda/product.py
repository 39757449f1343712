"""A tall matrix times a small one, in cuBLAS."""

import cupy

from gpudds_kernels.arrays import Array

MOST_ROWS = 65535 * 128
"""CuPy's integer product gives each 128 rows a place along a side of the grid that has 65,535."""


def tall_product(a: Array, b: Array, out: Array) -> None:
    with a.device:
        b = b.astype(out.dtype, copy=False)
        for start in range(0, len(a), MOST_ROWS):
            rows = slice(start, start + MOST_ROWS)
            if out.flags.c_contiguous:
                cupy.dot(a[rows], b, out=out[rows])
            else:
                out[rows] = a[rows] @ b


def long_product(a: Array, b: Array) -> Array:
    if a.ndim == 1:
        return a @ b
    out = cupy.empty((len(a), *b.shape[1:]), a.dtype)
    tall_product(a, b, out)
    return out
