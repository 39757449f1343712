"""Householder QR, by cuSOLVER."""

import cupy
import cupyx
import numpy as np

from gpudds_kernels.arrays import Array

MOST_VALUES = 2**31 - 1
"""CuPy calls the 32-bit solver."""


def _qr(x: Array, mode: str) -> Array:
    if x.size > MOST_VALUES:
        raise ValueError(f"a QR on a GPU takes a tile of under 2^31 values, not one of shape {x.shape}")
    with x.device, cupyx.errstate(linalg="raise"):
        return cupy.linalg.qr(x, mode=mode)


def triangular_factor(x: Array) -> np.ndarray:
    with x.device:
        return _qr(x, "r").get()


def orthogonalise(x: Array) -> tuple[Array, np.ndarray]:
    with x.device:
        q, r = _qr(x, "reduced")
        return q, r.get()
