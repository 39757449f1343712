"""The kernels of generalised linear models. Each call goes to the device that holds its first argument."""

from typing import NamedTuple

import numpy as np

from gpudds_kernels.arrays import Array
from gpudds_kernels.dispatch import kernels_for

GAUSSIAN, BINOMIAL, POISSON, GAMMA, INVERSE_GAUSSIAN = range(5)
IDENTITY, LOG, INVERSE, INVERSE_SQUARE, SQRT, LOGIT, PROBIT, CAUCHIT, CLOGLOG = range(9)

FITTED, NEAR_RESPONSE, LEVEL = range(3)
"""Where a pass takes each row's predictor from: the coefficients, its response, or one level for all."""

MEAN, SLOPE, DEVIANCE, PEARSON, WORKING, RESPONSE, SATURATED = range(7)
"""What `row_values` gives: the mean, its derivative, four residuals, or a term of the likelihood."""


class Model(NamedTuple):
    family: int
    link: int
    mode: int = FITTED
    mean: float = 0.0
    level: float = 0.0
    """For a start: a typical response, and its link."""


class Response(NamedTuple):
    """Contiguous float64 vectors, on one device."""

    y: Array
    weights: Array | None
    offset: Array | None

    def rows(self, span: slice) -> "Response":
        return Response(self.y[span], *(None if values is None else values[span] for values in self[1:]))


def scoring_sums(
    x: Array, origin: np.ndarray, basis: np.ndarray | None, coef: np.ndarray, response: Response, model: Model
) -> tuple[np.ndarray, np.ndarray]:
    """One step of Fisher scoring, for the design `[x - origin, 1] @ basis`, of k columns.

    `x` is float32 or float64, with at least one row, and maybe no column. The first result is the weighted
    Gram matrix, (k + 1, k + 1), of the design and the working residual; for a start, of the design and the
    working response. The second holds the deviance, infinite if a mean is out of range, and the squared size
    of the values whose rounding reaches the residuals.
    """
    return kernels_for(x, "glm").scoring_sums(x, origin, basis, coef, response, model)


def score_sums(
    x: Array, origin: np.ndarray, coef: np.ndarray, response: Response, model: Model
) -> tuple[np.ndarray, np.ndarray]:
    """`scoring_sums` at `coef` with no basis, in n k operations: the matrix has only its last row."""
    return kernels_for(x, "glm").score_sums(x, origin, coef, response, model)


def add_predictor(x: Array, origin: np.ndarray, coef: np.ndarray, out: Array) -> None:
    """Add `(x - origin) @ coef` to a contiguous float64 vector beside `x`, which is float32 or float64."""
    kernels_for(x, "glm").add_predictor(x, origin, coef, out)


def row_values(eta: Array, y: Array, weights: Array | None, model: Model, what: int) -> Array:
    """A value for each row, from contiguous float64 vectors. For `SATURATED`, `eta` holds the trials."""
    return kernels_for(eta, "glm").row_values(eta, y, weights, model, what)
