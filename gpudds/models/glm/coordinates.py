"""The coordinates in which a fit iterates: the centred columns, or combinations that are orthonormal."""

from typing import NamedTuple

import numpy as np

from gpudds.runtime.blas import one_blas_thread

ALIASED_NORM = 1e-11
"""The rule of R's `glm`: a column is aliased if the earlier ones leave less than this share of its norm."""

MOST_INFLATION = 1e5
"""Up to this variance inflation, the inverse of a rounded Gram matrix keeps some ten digits."""


class Coordinates(NamedTuple):
    """The design is `[x - origin, 1] @ matrix`."""

    origin: np.ndarray
    matrix: np.ndarray
    kept: np.ndarray
    """The model's columns that are not aliased, counting any intercept first."""
    chosen: np.ndarray | None
    """The columns that `matrix` picks, if that is all it does. The kernel then has no product to make."""

    @classmethod
    def plain(cls, origin: np.ndarray, intercept: bool) -> "Coordinates":
        p = len(origin)
        kept, chosen = np.arange(p + intercept), np.array([*[p] * intercept, *range(p)], int)
        matrix = np.zeros((p + 1, len(kept)), order="F")
        matrix[chosen, kept] = 1.0
        return cls(origin, matrix, kept, chosen)

    def times(self, matrix: np.ndarray) -> "Coordinates":
        return self._replace(matrix=self.matrix @ matrix, chosen=None)

    def scaled(self, coef: np.ndarray) -> np.ndarray:
        """The coefficients of `[x - origin, 1]` in these coordinates, which only pick and rescale columns."""
        return coef[self.matrix.argmax(axis=0)] / self.matrix.max(axis=0)

    def only(self, columns: np.ndarray) -> "Coordinates":
        chosen = None if self.chosen is None else self.chosen[columns]
        return Coordinates(self.origin, self.matrix[:, columns], self.kept[columns], chosen)


def uncentred(origin: np.ndarray, values: np.ndarray, intercept: bool) -> np.ndarray:
    """Coefficients of `[x - origin, 1]`, or columns of them, as those of the model's own columns."""
    if not intercept:
        return values[:-1]
    return np.concatenate([values[-1:] - origin[None] @ values[:-1], values[:-1]])


def inverse_root(gram: np.ndarray, most_inflation: float = MOST_INFLATION) -> np.ndarray | None:
    """L, with `L @ L.T` the inverse of `gram`, or None if that would lose too many digits."""
    from scipy.linalg import lapack

    if not len(gram):
        return gram
    with one_blas_thread:  # The import may have loaded another BLAS.
        factor, failed = lapack.dpotrf(gram.T)
        root = None if failed else lapack.dtrtri(factor, overwrite_c=True)[0]
    if root is None or not (np.vecdot(root, root) * gram.diagonal()).max() < most_inflation:
        return None
    return root


def principal_axes(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A rotation of the columns, at unit length, that parts large directions from small; and its inverse."""
    norms = np.sqrt(gram.diagonal())
    norms[norms == 0] = 1.0
    vectors = np.linalg.eigh(gram / norms / norms[:, None])[1]
    return vectors / norms[:, None], vectors.T * norms


def ordered_qr(factor: np.ndarray, least_norms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The columns that the earlier ones leave more than their `least_norms` of, and Q' for those.

    This is Gram and Schmidt's process, done twice over (Giraud, Langou and Rozloznik 2005).
    """
    kept: list[int] = []
    rows = np.empty_like(factor)
    for j, column in enumerate(factor.T):
        basis = rows[: len(kept)]
        for _ in range(2):
            column = column - basis @ column @ basis
        if len(kept) < len(rows) and (left := np.linalg.norm(column)) > least_norms[j]:
            rows[len(kept)] = column / left
            kept.append(j)
    return np.array(kept, int), rows[: len(kept)]
