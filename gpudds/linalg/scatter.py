"""The centred scatter of the data, as a matrix or as a factor that keeps its small directions."""

from functools import partial

import numpy as np

from gpudds.bsp.mapping import map_merge
from gpudds.containers.observations import Observations
from gpudds.containers.weights import weighted_shards
from gpudds.summaries.centre import Centre
from gpudds.summaries.factor import Factor, merge_factors, shard_factor
from gpudds.summaries.moments import (
    Moments,
    add_sums,
    merge_moments,
    shard_gram,
    shard_moments,
    shard_spreads,
    shard_transformed_gram,
)

LEAST_EIGENVALUE = 1e-5
"""Rounding moves a Gram matrix's eigenvalues by up to some 1e-14 of the largest. Above this share of the
largest, that leaves their square roots right to 1e-9."""

LEAST_FOR_CHOLESKY = 1e-12
"""Above this share, the Cholesky factor of the rounded matrix still whitens the data."""

SAFE_SQUARES = (1e-250, 1e290)
"""Sums of squares in this range have lost nothing to underflow, and leave room for the finishing algebra."""


def moments_of(rows: Observations, *, diagonal: bool = False) -> Moments:
    """One pass over the data. Raises for a NaN or infinity. `diagonal` makes no columns x columns matrix."""
    moments = map_merge(weighted_shards(rows), shard_spreads if diagonal else shard_moments, merge_moments)
    assert moments is not None
    if np.count_nonzero(np.isfinite(moments.squares)) < rows.p:
        rows.check_finite()
    return moments


def moments_about_zero(rows: Observations) -> Moments:
    """`moments_of`, with no centring."""
    gram = map_merge(weighted_shards(rows), shard_gram, add_sums)
    assert gram is not None
    if not np.isfinite(gram.diagonal()).all():
        rows.check_finite()
    return Moments(Centre.at(np.zeros(rows.p), rows.count), gram)


def transformed_scatter(rows: Observations, centre: Centre, matrix: np.ndarray, *, solve: bool) -> np.ndarray:
    """The Gram matrix of the centred rows times `matrix`, or solved against it if it is unit triangular."""
    gram = map_merge(weighted_shards(rows), partial(shard_transformed_gram, centre, matrix, solve), add_sums)
    assert gram is not None
    return gram


def householder_factor(rows: Observations) -> Factor:
    """One slower pass that squares nothing. Raises for a NaN or infinity."""
    factor = map_merge(weighted_shards(rows), shard_factor, merge_factors)
    assert factor is not None
    if not np.isfinite(factor.r).all():
        rows.check_finite()
        raise too_large(rows, factor.r)
    return factor


def too_large(rows: Observations, matrix: np.ndarray) -> ValueError:
    column = int(np.isfinite(matrix).all(axis=0).argmin())
    return ValueError(f"{rows.label(column)} is too large: its spread overflows float64; rescale it")


def column_norms(matrix: np.ndarray) -> np.ndarray:
    largest = np.abs(matrix).max(axis=0, initial=0.0)
    return largest * np.linalg.norm(matrix / np.where(largest > 0, largest, 1.0), axis=0)


def norm(values: np.ndarray) -> float:
    """The Euclidean norm of a vector whose squares may leave float64's range."""
    return float(np.hypot.reduce(values, initial=0.0))


def check_not_constant(rows: Observations, spreads: np.ndarray, purpose: str) -> None:
    if not spreads.all():
        raise ValueError(f"{rows.label(int(spreads.argmin()))} is constant, so it cannot be {purpose}")


def check_tiny_columns(rows: Observations, squares: np.ndarray, purpose: str) -> None:
    """Raise if a column whose squares vanish is constant, and not merely too small to square."""
    tiny = np.flatnonzero(squares <= SAFE_SQUARES[0]).tolist()
    if tiny:
        suspects = rows.select(tiny)
        check_not_constant(suspects, column_norms(householder_factor(suspects).r), purpose)


def extremes(values: np.ndarray) -> tuple[float, float]:
    """The least and the largest, or NaN. On a short vector this is far quicker than `min` and `max`."""
    return values[values.argmin()], values[values.argmax()]


def squares_are_safe(squares: np.ndarray, *, each: bool) -> bool:
    """Whether the columns' sums of squares can be trusted: each on its own, or relative to the largest."""
    least, largest = extremes(squares)
    return bool((least if each else largest) > SAFE_SQUARES[0] and largest < SAFE_SQUARES[1])


class UnitGram:
    """A Gram matrix over its non-zero columns, each scaled to unit length.

    Each column's error is then relative to its own size, and not to the largest's.
    """

    def __init__(self, gram: np.ndarray) -> None:
        self.varying = gram.diagonal() > 1e-290
        self.norms = np.sqrt(gram.diagonal()[self.varying])
        inner = gram if self.varying.all() else gram[np.ix_(self.varying, self.varying)]
        self.matrix = inner / self.norms[:, None] / self.norms

    def exceeds(self, share: float) -> bool:
        """Whether each eigenvalue is above `share` of the largest, give or take a factor for a quick test."""
        shifted = self.matrix.copy()
        # The largest row sum bounds the largest eigenvalue, and one power step tightens the bound.
        sizes = np.abs(shifted)
        sums = sizes.sum(axis=1)
        shifted.flat[:: len(shifted) + 1] -= share * (sizes @ sums / sums).max(initial=0.0)
        try:
            np.linalg.cholesky(shifted)
        except np.linalg.LinAlgError:
            return False
        return True

    def widened(self, matrix: np.ndarray) -> np.ndarray:
        """With a column of zeros for each column that was left out."""
        full = np.zeros((len(matrix), len(self.varying)))
        full[:, self.varying] = matrix
        return full

    def factor(self) -> np.ndarray:
        """F, with `F'F` the Gram matrix: triangular unless that is singular to rounding."""
        try:
            root = np.linalg.cholesky(self.matrix).T
        except np.linalg.LinAlgError:
            values, vectors = np.linalg.eigh(self.matrix)
            root = np.sqrt(values.clip(0))[:, None] * vectors.T
        return self.widened(root * self.norms)

    def unit_triangle(self) -> np.ndarray:
        """The Cholesky factor with each row divided by its diagonal entry, in the data's own units."""
        unit, factor = np.eye(len(self.varying)), self.factor()
        unit[self.varying] = factor / factor[:, self.varying].diagonal()[:, None]
        return unit


def gram_factor(rows: Observations, moments: Moments, *, refine: bool | None) -> tuple[np.ndarray, bool]:
    """A matrix F with `F'F` the scatter, and whether it took a second pass (by default, if needed).

    The second pass is CholeskyQR2's: solved against the first factor, each direction is a column of its own
    size, so its sums keep their relative precision. Where that factor breaks down, a rotation onto the
    eigenvectors takes the solve's place (Stathopoulos and Wu 2002). Both are backward stable, so this holds
    at any rank or condition.
    """
    first = UnitGram(moments.scatter)
    if not first.varying.any() or refine is False or (refine is None and first.exceeds(LEAST_EIGENVALUE)):
        return first.factor(), False
    if first.exceeds(LEAST_FOR_CHOLESKY):
        unit = first.unit_triangle()
        return UnitGram(transformed_scatter(rows, moments.centre, unit, solve=True)).factor() @ unit, True
    axes = np.linalg.eigh(first.matrix)[1].T
    rotated = transformed_scatter(rows, moments.centre, first.widened(axes / first.norms).T, solve=False)
    return first.widened(UnitGram(rotated).factor() @ axes * first.norms), True


def _squares_lose_nothing(rows: Observations, moments: Moments) -> bool:
    """Whether each column's squares are safe, or vanish only because it is constant."""
    if not moments.squares.max() < SAFE_SQUARES[1]:
        return False
    # Values far from zero cannot differ by so little that the difference's square vanishes.
    tiny = np.flatnonzero((moments.squares <= SAFE_SQUARES[0]) & (np.abs(moments.centre.mean) < 1e-90))
    return not len(tiny) or not householder_factor(rows.select(tiny.tolist())).r.any()


def factor_of(rows: Observations, *, refine: bool | None = None) -> Factor:
    """The mergeable factor of the centred rows, by the cheapest route that keeps every column's digits."""
    if rows.n > rows.p and _squares_lose_nothing(rows, moments := moments_of(rows)):
        return Factor(moments.centre, gram_factor(rows, moments, refine=refine)[0])
    return householder_factor(rows)
