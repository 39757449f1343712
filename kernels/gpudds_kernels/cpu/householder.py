"""Householder QR of one tile, by LAPACK."""

import numpy as np


def triangular_factor(x: np.ndarray) -> np.ndarray:
    return np.asarray(np.linalg.qr(x, mode="r"))


def orthogonalise(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.linalg.qr(x)
