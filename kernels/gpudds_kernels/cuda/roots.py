"""Square roots, in CuPy's own kernel."""

import cupy

from gpudds_kernels.arrays import Array


def square_root(x: Array, out: Array) -> None:
    with x.device:
        cupy.sqrt(x, out=out)
