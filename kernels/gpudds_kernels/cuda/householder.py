"""Householder QR, by cuSOLVER."""

import cupy
import cupyx
import numpy as np

from gpudds_kernels.arrays import Array

MOST_VALUES = 2**31 - 1
"""CuPy calls the 32-bit solver."""


def triangular_factor(x: Array) -> np.ndarray:
    if x.size > MOST_VALUES:
        raise ValueError(f"a QR on a GPU takes a tile of under 2^31 values, not one of shape {x.shape}")
    with x.device, cupyx.errstate(linalg="raise"):
        return cupy.linalg.qr(x, mode="r").get()
