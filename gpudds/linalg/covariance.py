"""Covariance and correlation matrices."""

from typing import Any

import numpy as np

from gpudds.containers.labelled import NamedMatrix
from gpudds.containers.observations import Observations, observations
from gpudds.linalg.inputs import counted_rows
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
    return NamedMatrix.of(matrix if rows.ndim == 2 else matrix.reshape(()), rows.names, rows.n_dropped)


def cov(x: Any, ddof: float = 1, weights: Any = None, *, nan_policy: str = "raise") -> NamedMatrix:
    """The (p, p) covariance of the columns of `x`, dividing by `n - ddof`. A vector gives its variance.

    One pass, in float64 whatever the input's type. The result has `.names` and `.to_frame()`.
    `weights` say how many times each row counts, and n is then their sum. `nan_policy="omit"` leaves out the
    rows that have a NaN, and the result's `.n_dropped` counts them.
    """
    ddof = checked_number("ddof", ddof, 0)
    rows = counted_rows(observations(x, sparse=True), weights, nan_policy)
    if ddof >= rows.count:
        what = "number of rows" if weights is None else "sum of the weights, which count repeated rows"
        raise ValueError(f"ddof must be below the {what}, {rows.count:.15g}, not {ddof:g}")
    scatter = moments_of(rows).scatter
    if not np.isfinite(scatter.diagonal()).all():
        raise too_large(rows, scatter.diagonal()[None])
    scatter /= rows.count - ddof
    return _named(scatter, rows)


def corr(x: Any, weights: Any = None, *, nan_policy: str = "raise") -> NamedMatrix:
    """The (p, p) Pearson correlation of the columns of `x`. A constant column is an error. See `cov`."""
    rows = counted_rows(observations(x, sparse=True), weights, nan_policy)
    if not rows.count:
        raise ValueError("the weights must add up to more than 0")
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
