"""Principal axes, by the cheapest route that meets the accuracy contract."""

from math import sqrt
from typing import NamedTuple

import numpy as np

from gpudds.containers.observations import Observations
from gpudds.linalg.scatter import (
    LEAST_EIGENVALUE,
    check_not_constant,
    check_tiny_columns,
    column_norms,
    gram_factor,
    householder_factor,
    moments_of,
    squares_are_safe,
)
from gpudds.runtime.blas import one_blas_thread
from gpudds.summaries.centre import Centre
from gpudds.summaries.moments import Moments

METHODS = ("auto", "covariance", "qr")

_SCALED = "scaled to unit variance"


class Axes(NamedTuple):
    """The SVD of `(data - centre.mean) / scale`, without its left vectors."""

    singular_values: np.ndarray
    vectors: np.ndarray
    """(p, min(n, p)), an axis in each column."""
    centre: Centre
    scale: np.ndarray | None
    method: str


def settle_signs(vectors: np.ndarray) -> np.ndarray:
    """Make each column's largest entry positive. Near ties go to the first, so rounding cannot flip one."""
    magnitudes = np.abs(vectors)
    leading = (magnitudes >= magnitudes.max(axis=0) - 1e-8).argmax(axis=0)
    return vectors * np.sign(vectors[leading, np.arange(vectors.shape[1])])


def _about(own: Centre, point: np.ndarray | None) -> tuple[Centre, np.ndarray]:
    """The centre to use, and the row (if any) whose outer product moves the scatter there."""
    if point is None:
        return own, np.empty((0, len(own.origin)))
    return Centre(own.rows, point, np.zeros_like(point)), sqrt(own.rows) * (
        (own.origin - point) + own.offset
    )[None]


def _from_factor(
    rows: Observations,
    factor: np.ndarray,
    own: Centre,
    point: np.ndarray | None,
    scale: np.ndarray | bool,
    method: str,
) -> Axes:
    centre, extra = _about(own, point)
    kept = min(rows.n, rows.p)
    padding = np.zeros((max(kept - len(factor), 0), rows.p))
    if len(extra) or len(padding):
        factor = np.vstack([factor, extra, padding])
    if scale is True:
        scale = column_norms(factor) / sqrt(rows.n - 1)
        check_not_constant(rows, scale, _SCALED)
    divisor = scale if isinstance(scale, np.ndarray) else None
    # LAPACK is faster on a tall matrix than on its wide transpose.
    vectors, values, _ = np.linalg.svd(
        (factor if divisor is None else factor / divisor).T, full_matrices=False
    )
    return Axes(values[:kept], settle_signs(vectors[:, :kept]), centre, divisor, method)


def _from_eigenvalues(rows: Observations, moments: Moments, scale: np.ndarray | bool) -> Axes | None:
    """The usual case. None if the smallest eigenvalue is too small to trust."""
    matrix = moments.scatter
    if scale is True:
        scale = np.sqrt(matrix.diagonal() / (rows.n - 1))
    divisor = scale if isinstance(scale, np.ndarray) else None
    if divisor is not None:
        with np.errstate(all="ignore"):
            matrix = matrix / divisor[:, None] / divisor
    squares = matrix.diagonal()
    if not (squares_are_safe(squares, each=True) and squares.min() > LEAST_EIGENVALUE * squares.max()):
        return None
    values, vectors = np.linalg.eigh(matrix)
    if values[0] <= LEAST_EIGENVALUE * values[-1]:
        return None
    return Axes(np.sqrt(values[::-1]), settle_signs(vectors[:, ::-1]), moments.centre, divisor, "covariance")


def principal_axes(
    rows: Observations, point: np.ndarray | None, scale: np.ndarray | bool, method: str
) -> Axes:
    """The axes about `point`, or else about the mean. `scale` is a flag or each column's divisor."""
    with one_blas_thread:
        if rows.n > rows.p or method == "covariance":
            moments = moments_of(rows)
            squares = moments.scatter.diagonal()
            if squares_are_safe(squares, each=scale is not False):
                if method != "qr" and point is None and (axes := _from_eigenvalues(rows, moments, scale)):
                    return axes
                factor, refined = gram_factor(
                    rows, moments, refine=None if method == "auto" else method == "qr"
                )
                return _from_factor(
                    rows, factor, moments.centre, point, scale, "qr" if refined else "covariance"
                )
            if scale is True and point is None:
                check_tiny_columns(rows, squares, _SCALED)
        own, factor = householder_factor(rows)
        return _from_factor(rows, factor, own, point, scale, "qr")
