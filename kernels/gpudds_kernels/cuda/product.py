"""A tall matrix times a small one, in cuBLAS."""

import cupy

from gpudds_kernels.arrays import Array


def tall_product(a: Array, b: Array, out: Array) -> None:
    with a.device:
        b = b.astype(out.dtype, copy=False)
        if out.flags.c_contiguous:
            cupy.dot(a, b, out=out)
        else:
            out[...] = a @ b
