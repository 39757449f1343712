"""Principal axes from a summary of the data. Nothing here reads a row."""

from collections.abc import Callable
from math import sqrt
from typing import NamedTuple

import numpy as np

from gpudds.linalg.scatter import LEAST_EIGENVALUE, SAFE_SQUARES, extremes, norm
from gpudds.runtime.blas import one_blas_thread
from gpudds.summaries.centre import Centre
from gpudds.summaries.factor import Factor
from gpudds.summaries.moments import Moments

PARTIAL_FROM = 200
"""From this size on, it pays to ask LAPACK for a few eigenvectors alone."""

RESOLUTION = 1e-13
"""The accuracy contract cannot tell a singular value below this share of the largest from zero."""

Keep = Callable[[np.ndarray], int]
"""How many axes to keep, given all the singular values."""


class Standard(NamedTuple):
    """The data as it is decomposed: `(data - centre.mean) / scale`."""

    centre: Centre
    scale: np.ndarray | None

    def divided(self, matrix: np.ndarray) -> np.ndarray:
        """`matrix`, which has a row for each column of the data, over the scale."""
        return matrix if self.scale is None else matrix / self.scale[:, None]


class Axes(NamedTuple):
    """The leading part of the SVD of the standardised data, without its left vectors."""

    singular_values: np.ndarray
    """At least as many as were asked for."""
    vectors: np.ndarray
    """(p, k), an axis in each column."""
    standard: Standard
    method: str
    norm: float
    """The root of the sum of all squared singular values."""
    summary: Moments | Factor | None = None
    """Of the unscaled rows, where the route made one."""
    dropped: float | None = None
    """For "truncated": no squared singular value falls short by more than the square of this."""
    rest: float | None = None
    """The norm of the singular values that are left out, where a difference of squares could lose it."""

    def remainder(self) -> float:
        """The norm of the singular values that are left out."""
        if self.rest is not None:
            return self.rest
        return self.norm * sqrt(max(1 - (norm(self.singular_values) / (self.norm or 1.0)) ** 2, 0.0))


def axis_signs(vectors: np.ndarray) -> np.ndarray:
    """The sign of each column's largest entry. Near ties go to the first, so rounding cannot flip one."""
    magnitudes = np.abs(vectors)
    leading = (magnitudes >= magnitudes.max(axis=0) - 1e-8).argmax(axis=0)
    return np.sign(vectors[leading, np.arange(vectors.shape[1])])


def settle_signs(vectors: np.ndarray) -> np.ndarray:
    return vectors * axis_signs(vectors)


def about(own: Centre, point: np.ndarray | None) -> tuple[Centre, np.ndarray]:
    """The centre to use, and the row (if any) whose outer product moves the scatter there."""
    if point is None:
        return own, np.empty((0, len(own.origin)))
    return Centre.at(point, own.rows), sqrt(own.rows) * ((own.origin - point) + own.offset)[None]


def trusted_eigenpairs(gram: np.ndarray, count: int, zeros: int = 0) -> tuple[np.ndarray, np.ndarray] | None:
    """A Gram matrix's leading singular values and `count` vectors. `zeros` values are known to vanish.

    None if rounding has spoilt the last value, or the sum of those that follow it.
    """
    size, (least, largest) = len(gram), extremes(gram.diagonal())
    if not SAFE_SQUARES[0] < largest < SAFE_SQUARES[1] or (
        count == size and least <= LEAST_EIGENVALUE * largest
    ):
        return None
    if size >= PARTIAL_FROM and 8 * count <= size:
        from scipy.linalg import eigh

        with one_blas_thread:  # SciPy brings a BLAS of its own.
            values, vectors = eigh(gram, subset_by_index=(size - count, size - 1), check_finite=False)
    else:
        values, vectors = np.linalg.eigh(gram)
    if len(values) < count or values[-count] <= LEAST_EIGENVALUE * values[-1]:
        return None
    if count < size - zeros and gram.trace() - values[-count:].sum() <= LEAST_EIGENVALUE * values[-1]:
        return None
    return np.sqrt(values[::-1][:count]), vectors[:, ::-1][:, :count]


def axes_of_moments(moments: Moments, scale: np.ndarray | None, count: int) -> Axes | None:
    """The usual case. None if the eigenvalues are too small to trust."""
    matrix = moments.scatter
    if scale is not None:
        with np.errstate(all="ignore"):
            matrix = matrix / scale[:, None] / scale
    if (pairs := trusted_eigenpairs(matrix, count)) is None:
        return None
    standard = Standard(moments.centre, scale)
    return Axes(
        pairs[0],
        settle_signs(pairs[1]),
        standard,
        "covariance",
        sqrt(sum(matrix.diagonal().tolist())),
        moments,
    )


def right_pairs(factor: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """All singular values and right vectors of a factor, with zeros to make up at least `count`."""
    if len(factor) < count:
        factor = np.vstack([factor, np.zeros((count - len(factor), factor.shape[1]))])
    # LAPACK is faster on a tall matrix than on its wide transpose.
    vectors, values, _ = np.linalg.svd(factor.T, full_matrices=False)
    return np.abs(values), vectors  # LAPACK may give -0.


def axes_of_factor(factor: np.ndarray, standard: Standard, count: int, method: str) -> Axes:
    """`factor.T @ factor` is the unscaled scatter about the standard's centre."""
    values, vectors = right_pairs(standard.divided(factor.T).T, count)
    leading = settle_signs(vectors[:, :count])
    return Axes(values[:count], leading, standard, method, norm(values), rest=norm(values[count:]))


def axes_of_summary(factor: Factor, count: int) -> Axes:
    """The first `count` axes of merged batches."""
    with one_blas_thread, np.errstate(all="ignore"):
        r, axes = factor.r, None
        if len(r) >= r.shape[1]:
            axes = axes_of_moments(Moments(factor.centre, r.T @ r), None, count)
        return (axes or axes_of_factor(r, Standard(factor.centre, None), count, "qr"))._replace(
            summary=factor
        )
