"""Covariance and correlation matrices."""

from typing import Any

import numpy as np

from gpudds.containers.labelled import NamedMatrix
from gpudds.containers.observations import Observations, observations
from gpudds.linalg.scatter import (
    check_tiny_columns,
    column_norms,
    householder_factor,
    moments_of,
    squares_are_safe,
    too_large,
)
from gpudds.runtime.arguments import checked_number
from gpudds.runtime.blas import one_blas_thread


def _named(matrix: np.ndarray, rows: Observations) -> NamedMatrix:
    return NamedMatrix.of(matrix if rows.ndim == 2 else matrix.reshape(()), rows.names)


def cov(x: Any, ddof: float = 1) -> NamedMatrix:
    """The (p, p) covariance of the columns of `x`, dividing by `n - ddof`. A vector gives its variance.

    One pass, in float64 whatever the input's type. The result has `.names` and `.to_frame()`.
    """
    ddof = checked_number("ddof", ddof, 0)
    rows = observations(x)
    if ddof >= rows.n:
        raise ValueError(f"ddof must be below the number of rows, {rows.n}, not {ddof:g}")
    scatter = moments_of(rows).scatter
    if not np.isfinite(scatter.diagonal()).all():
        raise too_large(rows, scatter.diagonal()[None])
    scatter /= rows.n - ddof
    return _named(scatter, rows)


def corr(x: Any) -> NamedMatrix:
    """The (p, p) Pearson correlation of the columns of `x`. A constant column is an error."""
    rows = observations(x)
    matrix = moments_of(rows).scatter
    if not squares_are_safe(matrix.diagonal(), each=True):
        check_tiny_columns(rows, matrix.diagonal(), "correlated")
        factor = householder_factor(rows).r
        unit = factor / column_norms(factor)
        with one_blas_thread:
            matrix = unit.T @ unit
    norms = np.sqrt(matrix.diagonal())
    matrix /= norms[:, None] * norms
    np.fill_diagonal(matrix, 1.0)
    return _named(matrix.clip(-1.0, 1.0, out=matrix), rows)
