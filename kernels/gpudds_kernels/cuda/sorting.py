"""CuPy's sorts are stable as they are."""

import cupy

from gpudds_kernels.arrays import Array


def stable_order(x: Array, axis: int) -> Array:
    with x.device:
        return cupy.argsort(x, axis, kind="stable")
