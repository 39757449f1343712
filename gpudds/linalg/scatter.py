"""The centred scatter of the data, as a matrix or as a factor that keeps its small directions."""

from functools import partial
from typing import NamedTuple

import numpy as np

from gpudds.bsp.mapping import map_merge
from gpudds.containers.observations import Observations
from gpudds.summaries.factor import Factor, merge_factors, shard_factor
from gpudds.summaries.moments import Moments, merge_moments, projected_moments, shard_moments

LEAST_EIGENVALUE = 1e-5
"""Rounding moves a Gram matrix's eigenvalues by up to some 1e-14 of the largest. Above this share of the
largest, that leaves their square roots right to 1e-9."""

SAFE_SQUARES = (1e-250, 1e290)
"""Sums of squares in this range have lost nothing to underflow, and leave room for the finishing algebra."""


def moments_of(rows: Observations) -> Moments:
    """One pass over the data. Raises for a NaN or infinity."""
    moments = map_merge(rows.sharded, shard_moments, merge_moments)
    assert moments is not None
    if not np.isfinite(moments.scatter.diagonal()).all():
        rows.check_finite()
    return moments


def householder_factor(rows: Observations) -> Factor:
    """One slower pass that squares nothing. Raises for a NaN or infinity."""
    factor = map_merge(rows.sharded, shard_factor, merge_factors)
    assert factor is not None
    if not np.isfinite(factor.r).all():
        rows.check_finite()
        raise too_large(rows, factor.r)
    return factor


def too_large(rows: Observations, matrix: np.ndarray) -> ValueError:
    column = int(np.isfinite(matrix).all(axis=0).argmin())
    return ValueError(f"{rows.label(column)} is too large: its spread overflows float64; rescale it")


def column_norms(matrix: np.ndarray) -> np.ndarray:
    largest = np.abs(matrix).max(axis=0)
    return largest * np.linalg.norm(matrix / np.where(largest > 0, largest, 1.0), axis=0)


def check_not_constant(rows: Observations, spreads: np.ndarray, purpose: str) -> None:
    if not spreads.all():
        raise ValueError(f"{rows.label(int(spreads.argmin()))} is constant, so it cannot be {purpose}")


def check_tiny_columns(rows: Observations, squares: np.ndarray, purpose: str) -> None:
    """Raise if a column whose squares vanish is constant, and not merely too small to square."""
    tiny = np.flatnonzero(squares <= SAFE_SQUARES[0]).tolist()
    if tiny:
        suspects = rows.select(tiny)
        check_not_constant(suspects, column_norms(householder_factor(suspects).r), purpose)


def squares_are_safe(squares: np.ndarray, *, each: bool) -> bool:
    """Whether the columns' sums of squares can be trusted: each on its own, or relative to the largest."""
    return bool(
        (squares.min() if each else squares.max()) > SAFE_SQUARES[0] and squares.max() < SAFE_SQUARES[1]
    )


class _Spectrum(NamedTuple):
    """`scatter = D U diag(values) U' D` over the columns that vary, where D is `diag(norms)`."""

    varying: np.ndarray
    norms: np.ndarray
    values: np.ndarray
    vectors: np.ndarray

    def widened(self, matrix: np.ndarray) -> np.ndarray:
        full = np.zeros((len(matrix), len(self.varying)))
        full[:, self.varying] = matrix
        return full

    def factor(self) -> np.ndarray:
        return self.widened(np.sqrt(self.values.clip(0))[:, None] * self.vectors.T * self.norms)


def _unit_spectrum(scatter: np.ndarray) -> _Spectrum:
    """With unit columns, each column's error is relative to its own size and not to the largest's."""
    varying = scatter.diagonal() > 1e-290
    norms = np.sqrt(scatter.diagonal()[varying])
    values, vectors = np.linalg.eigh(scatter[np.ix_(varying, varying)] / norms[:, None] / norms)
    return _Spectrum(varying, norms, values, vectors)


def gram_factor(rows: Observations, moments: Moments, *, refine: bool | None) -> tuple[np.ndarray, bool]:
    """A matrix F with `F'F` the scatter, and whether it took a second pass (by default, if needed).

    The second pass is CholeskyQR2's, with the first factor's eigenvectors in place of its triangular solve
    (Stathopoulos and Wu 2002). Rotated onto them, each direction is a column of its own size, so its sums
    keep their relative precision. A rotation is backward stable, so this holds at any rank or condition.
    """
    first = _unit_spectrum(moments.scatter)
    if not first.varying.any():
        return first.factor(), False
    if not (first.values[0] < LEAST_EIGENVALUE * first.values[-1] if refine is None else refine):
        return first.factor(), False
    rotation = first.widened(first.vectors.T / first.norms).T
    rotated = map_merge(rows.sharded, partial(projected_moments, moments.centre, rotation), merge_moments)
    assert rotated is not None
    return first.widened(_unit_spectrum(rotated.scatter).factor() @ first.vectors.T * first.norms), True
