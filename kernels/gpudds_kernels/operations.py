"""The kernels' public face: each call goes to the device that holds its first argument.

Small arguments and small results are NumPy arrays. Results with a row per input row stay on the device.
"""

import numpy as np

from gpudds_kernels.arrays import Array
from gpudds_kernels.dispatch import kernels_for, kernels_on

Key = tuple[int, int]
"""The two 32-bit words of a Philox key."""

BLOCK_ROWS = 1 << 11
"""Rows in a logical block of the resampler. Every seed's draws depend on it."""


def shifted_gram(x: Array, origin: np.ndarray, weights: Array | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The column sums (p,) and the symmetric Gram matrix (p, p) of `x - origin`, in one pass.

    `x` is (n, p), with n and p at least 1, any strides and any of `KERNEL_DTYPES`. All arithmetic is
    float64, and a NaN or infinity in a column makes that column's sum non-finite. `weights`, here and below,
    is a float64 (n,) array beside `x`, none of it negative: each row then counts that many times.
    """
    return kernels_for(x, "gram").shifted_gram(x, origin, weights)


def shifted_squares(
    x: Array, origin: np.ndarray, weights: Array | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """`shifted_gram`, with the matrix's diagonal alone."""
    return kernels_for(x, "cross").shifted_squares(x, origin, weights)


def transformed_gram(
    x: Array,
    origin: np.ndarray,
    offset: np.ndarray,
    matrix: np.ndarray,
    solve: bool,
    weights: Array | None = None,
) -> np.ndarray:
    """The Gram matrix of `((x - origin) - offset) @ matrix`, in one pass. `matrix` is (p, k), with k up to p.

    With `solve`, `matrix` is unit upper triangular, and the rows are exactly the y of `solve_and_multiply`.
    """
    return kernels_for(x, "transform").transformed_gram(x, origin, offset, matrix, solve, weights)


def solve_and_multiply(x: Array, unit: np.ndarray, matrix: np.ndarray, out: Array) -> None:
    """Solve `y @ unit = x` by substitution, and write `y @ matrix` into `out`. Both matrices are (p, p)."""
    kernels_for(x, "transform").solve_and_multiply(x, unit, matrix, out)


def cross_product(x: Array, origin: np.ndarray, offset: np.ndarray, y: Array) -> np.ndarray:
    """`((x - origin) - offset).T @ y`, (p, k), for a float64 (n, k) array beside `x`."""
    return kernels_for(x, "cross").cross_product(x, origin, offset, y)


def project(x: Array, origin: np.ndarray, offset: np.ndarray, matrix: np.ndarray, out: Array) -> None:
    """Write `((x - origin) - offset) @ matrix` into `out`, a C-ordered float64 (n, k) array beside `x`."""
    kernels_for(x, "project").project(x, origin, offset, matrix, out)


def tall_product(a: Array, b: Array, out: Array) -> None:
    """Write `a @ b` into `out`, which has the type of `a`. `b` is a small vector or matrix beside them."""
    kernels_for(a, "product").tall_product(a, b, out)


def triangular_factor(x: Array) -> np.ndarray:
    """The R, (min(n, p), p), of the Householder QR of a float64 tile."""
    return kernels_for(x, "householder").triangular_factor(x)


def orthogonalise(x: Array) -> tuple[Array, np.ndarray]:
    """The Q, beside `x`, and the R of the thin Householder QR of a float64 tile."""
    return kernels_for(x, "householder").orthogonalise(x)


def resampled_sums(values: Array, first_row: int, n: int, key: Key, replicates: np.ndarray) -> np.ndarray:
    """For each replicate, the sum of the rows that it draws from `values`: (len(replicates), k).

    `values` is a C-ordered, finite float64 (rows, k) array that holds rows `first_row` onward of a sample
    of `n` rows. `replicates` holds int64 replicate numbers. A replicate's bits do not depend on which others
    are asked for with it.
    """
    return kernels_for(values, "resample").resampled_sums(values, first_row, n, key, replicates)


def fill_uniform(out: Array, key: Key, first: int) -> None:
    """Fill a flat float64 array with elements `first` onward of the key's uniform stream on [0, 1)."""
    kernels_for(out, "random").fill_uniform(out, key, first)


def fill_normal(out: Array, key: Key, first: int) -> None:
    """Fill a flat float64 array with elements `first` onward of the key's standard normal stream."""
    kernels_for(out, "random").fill_normal(out, key, first)


def fill_below(out: Array, key: Key, first: int, bound: int) -> None:
    """Fill a flat uint64 array with elements `first` onward of the key's stream of integers below `bound`."""
    kernels_for(out, "random").fill_below(out, key, first, bound)


def drawn_counts(n: int, key: Key, replicate: int) -> np.ndarray:
    """How often a replicate draws each of `n` rows. Runs on the host."""
    return kernels_on("cpu", "indices").drawn_counts(n, key, replicate)


def drawn_indices(n: int, key: Key, replicate: int) -> np.ndarray:
    """The rows that a replicate draws, in random order. Runs on the host."""
    return kernels_on("cpu", "indices").drawn_indices(n, key, replicate)
