"""scikit-learn's PCA estimator, exact by default, on data of any layout."""

from functools import partial
from numbers import Integral, Real
from operator import add
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from gpudds.bsp.mapping import map_merge
from gpudds.containers.observations import Observations
from gpudds.linalg.axes import RESOLUTION, Axes, axes_of_summary
from gpudds.linalg.dimension import by_evidence, by_share
from gpudds.linalg.estimators import estimator_rows, for_output, record_features, result_dtype, seed_of
from gpudds.linalg.inputs import check_weights_exceed_one, counted_rows, read_rows
from gpudds.linalg.iterative import RESIDUAL, Search
from gpudds.linalg.likelihood import Gaussian, residual_norm
from gpudds.linalg.projection import fill_rows, numbered, project_rows
from gpudds.linalg.routes import APPROXIMATE, principal_axes
from gpudds.linalg.scatter import LEAST_EIGENVALUE, UnitGram, factor_of
from gpudds.runtime.arguments import checked_choice, checked_flag, checked_integer, checked_number
from gpudds.runtime.blas import one_blas_thread
from gpudds.runtime.worker import make_resident
from gpudds.summaries.centre import Centre
from gpudds.summaries.factor import Factor, merge_factors
from gpudds.summaries.moments import Moments
from gpudds_kernels.arrays import Array
from gpudds_kernels.operations import project

_SOLVERS = {
    "auto": "auto",
    "full": "direct",
    "covariance_eigh": "direct",
    "arpack": "iterative",
    "randomized": "randomized",
    "truncated": "truncated",
}


def _score_names(count: int) -> list[str]:
    return [f"pca{k}" for k in range(count)]


def _restore(matrix: np.ndarray, mean: np.ndarray, tile: Array, out: Array) -> None:
    zeros = np.zeros(len(matrix))
    project(tile, zeros, zeros, matrix, out)
    out += make_resident(mean)


class PCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Principal components, with the parameters, attributes and signs of scikit-learn's `PCA`.

    `n_components` is a count, a share of the variance between 0 and 1, "mle", or None for all. All solvers
    but "randomized" and "truncated" are exact, to `gd.prcomp`'s accuracy. "auto" iterates where both sides of
    the data are long and few components are wanted; "arpack" always does, and "full" and "covariance_eigh"
    never do. `copy` and `power_iteration_normalizer` have no effect.

    `nan_policy="omit"` fits the complete rows, and gives NaN results for the others. The fitted attributes
    are float64 NumPy arrays. Per-row results are NumPy arrays for a table, and otherwise in the input's kind.
    """

    def __init__(
        self,
        n_components: float | str | None = None,
        whiten: bool = False,
        *,
        copy: bool = True,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        nan_policy: str = "raise",
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.copy = copy
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.nan_policy = nan_policy

    def _plan(self) -> tuple[str, Search]:
        checked_flag("whiten", self.whiten)
        checked_flag("copy", self.copy)
        checked_choice(
            "power_iteration_normalizer", self.power_iteration_normalizer, ("auto", "QR", "LU", "none")
        )
        method = _SOLVERS[checked_choice("svd_solver", self.svd_solver, _SOLVERS)]
        power = Search().iterations if self.iterated_power == "auto" else self.iterated_power
        return method, Search(
            seed_of(self.random_state) if method == "randomized" else 0,
            checked_integer("n_oversamples", self.n_oversamples, 1),
            checked_integer("iterated_power", power, 0),
            max(checked_number("tol", self.tol, 0), RESIDUAL) if self.svd_solver == "arpack" else RESIDUAL,
        )

    def _count(self, most: int, limit: str) -> int | None:
        """The number of components, or None if it takes the whole spectrum to choose."""
        wanted = self.n_components
        if isinstance(wanted, Integral) and not isinstance(wanted, bool) and 0 <= int(wanted) <= most:
            return int(wanted)
        share = isinstance(wanted, Real) and not isinstance(wanted, Integral) and 0 < float(wanted) < 1
        if not (share or wanted is None or wanted == "mle"):
            raise ValueError(
                f"n_components={wanted!r} must be between 0 and {limit}={most}, "
                'a share of the variance above 0 and below 1, "mle" or None'
            )
        if wanted is not None and self.svd_solver in APPROXIMATE:
            raise ValueError(f"svd_solver={self.svd_solver!r} needs a count from 1 to {most}, not {wanted!r}")
        return None

    def _chosen(self, samples: float, values: np.ndarray) -> int:
        """How many components to keep. Unless that is a count, `values` are all the singular values."""
        wanted = self.n_components
        if wanted is None or isinstance(wanted, Integral):
            return len(values) if wanted is None else int(wanted)
        return by_evidence(values, samples) if wanted == "mle" else by_share(values, float(wanted))

    def _finish(self, axes: Axes, rows_seen: int, dropped: int) -> None:
        centre, values = axes.standard.centre, axes.singular_values
        degrees = centre.rows - 1 if centre.rows > 1 else np.inf
        with np.errstate(over="ignore"):
            variances, total = values**2 / degrees, np.square(axes.norm) / degrees
        if not np.isfinite(total) or 0 < axes.norm < 1e-140:
            fault = "large" if axes.norm > 1 else "small"
            raise ValueError(f"the data is too {fault}: its variances leave float64's range; rescale it")
        shares = (values / (axes.norm or 1.0)) ** 2
        k, rank = self._chosen(centre.rows, values), min(rows_seen, len(axes.vectors))
        rest = variances[k:].sum() + (axes.remainder() ** 2 / degrees if len(values) < rank else 0.0)
        dimensions = min(max(rows_seen, centre.rows), len(axes.vectors))  # Weights stand for repeated rows.
        self.n_components_, self.n_samples_, self.n_dropped_ = k, rows_seen, dropped
        self.n_samples_seen_ = centre.rows
        self.components_ = axes.vectors[:, :k].T.copy()
        self.singular_values_, self.explained_variance_ = values[:k].copy(), variances[:k].copy()
        self.explained_variance_ratio_ = shares[:k].copy()
        self.noise_variance_ = float(rest / (dimensions - k)) if k < rank else 0.0
        self.error_bound_ = None if axes.dropped is None else axes.dropped**2 / degrees
        self.mean_, self.method_ = centre.mean, axes.method
        self._centre, self._summary = centre, axes.summary
        self._complete = len(values) >= rank and axes.method not in APPROXIMATE

    def _fit(self, X: Any, weights: Any) -> Observations:
        method, search = self._plan()
        given = estimator_rows(self, X, fitted=False, least_rows=2)
        rows = counted_rows(given, weights, self.nan_policy)
        check_weights_exceed_one(rows)
        count = self._count(min(rows.n, rows.p), "min(n_samples, n_features)")
        if self.n_components == "mle" and rows.n < rows.p:
            raise ValueError('n_components="mle" needs at least as many rows as columns')
        keep = partial(self._chosen, rows.count)
        axes = principal_axes(
            rows, None, False, method, count if count is None else max(count, 1), search, keep
        )
        if axes.method == "iterative" and not rows.sparse and axes.remainder() < 1e-3 * axes.norm:
            axes = axes._replace(rest=residual_norm(rows, axes))
        self._finish(axes, rows.n, rows.n_dropped)
        record_features(self, given)
        return given

    def fit(self, X: Any, y: Any = None, *, weights: Any = None) -> Self:
        """Fit afresh. `weights` say how many times each row counts."""
        self._fit(X, weights)
        return self

    def fit_transform(self, X: Any, y: Any = None, *, weights: Any = None) -> Any:
        return self._scores(self._fit(X, weights))

    def _factor_so_far(self, count: int | None) -> Factor:
        if isinstance(self._summary, Moments):
            gram = UnitGram(self._summary.scatter)
            no_more = self._complete or (count is not None and count <= self.n_components_)
            if no_more or gram.exceeds(LEAST_EIGENVALUE):
                return Factor(self._summary.centre, gram.factor())
        elif self._summary is not None:
            return self._summary
        elif self._complete and self.n_components_ == min(self.n_samples_, self.n_features_in_):
            return Factor(self._centre, self.singular_values_[:, None] * self.components_)
        raise ValueError(
            "this fit kept only its leading components, so partial_fit cannot go on from it exactly; "
            "give every batch to partial_fit, the first included"
        )

    def partial_fit(self, X: Any, y: Any = None, *, weights: Any = None) -> Self:
        """Add a batch of any size. The result is the exact fit to all rows so far, whatever the solver.

        Between batches it holds a factor of at most p x p values. A batch that raises changes nothing.
        """
        self._plan()
        fitted = hasattr(self, "components_")
        given = estimator_rows(self, X, fitted=fitted, least_rows=0 if fitted else 1)
        count = self._count(given.p, "n_features")
        rows = counted_rows(given, weights, self.nan_policy, least_rows=0 if fitted else 1)
        with one_blas_thread:
            factor = merge_factors(
                self._factor_so_far(count) if fitted else None, factor_of(rows) if rows.n else None
            )
        assert factor is not None
        seen = rows.n + (self.n_samples_ if fitted else 0)
        axes = axes_of_summary(factor, min(seen, rows.p) if count is None else max(count, 1))
        self._finish(axes, seen, rows.n_dropped + (self.n_dropped_ if fitted else 0))
        if not fitted:
            record_features(self, given)
        return self

    @property
    def n_dropped(self) -> int:
        """The rows that `nan_policy="omit"` left out."""
        return self.n_dropped_

    def _own_centre(self) -> Centre:
        """The mean with all its digits, unless the user has set another."""
        return self._centre if np.array_equal(self.mean_, self._centre.mean) else Centre.at(self.mean_)

    def _deviations(self) -> np.ndarray:
        """What whitening divides by. Infinite for a component that is only rounding, so its scores are 0."""
        deviations = np.sqrt(self.explained_variance_)
        return np.where(deviations > RESOLUTION * deviations.max(initial=0.0), deviations, np.inf)

    def _scores(self, rows: Observations) -> Any:
        matrix = self.components_.T / self._deviations() if self.whiten else self.components_.T
        names = _score_names(matrix.shape[1])
        return project_rows(
            for_output(self, rows), self._own_centre(), matrix, names, self.nan_policy, result_dtype(rows)
        )

    def transform(self, X: Any) -> Any:
        check_is_fitted(self)
        return self._scores(estimator_rows(self, X, fitted=True, least_rows=0))

    def inverse_transform(self, X: Any) -> Any:
        """The rows, in the data's own units, that have these scores."""
        check_is_fitted(self)
        rows = read_rows(X, least_rows=0)
        if rows.ndim != 2 or rows.p != self.n_components_:
            raise ValueError(f"X must be a matrix of {self.n_components_} scores for each row, not {rows.p}")
        if set(rows.names or ()) == set(own := _score_names(rows.p)):
            rows = read_rows(X, 0, own)
        matrix = self.components_ * (np.sqrt(self.explained_variance_)[:, None] if self.whiten else 1.0)
        names = list(getattr(self, "feature_names_in_", numbered("x", self.n_features_in_)))
        fill = partial(_restore, matrix, self.mean_)
        return fill_rows(
            for_output(self, rows, wrapped=False), fill, names, self.nan_policy, result_dtype(rows)
        )

    def _model(self) -> Gaussian:
        check_is_fitted(self)
        excess = (self.explained_variance_ - self.noise_variance_).clip(0)
        if self.whiten:  # As in scikit-learn, whose model scales whitened components by their deviations.
            excess = excess * self.explained_variance_
        return Gaussian(self._own_centre(), self.components_, excess, self.noise_variance_)

    def get_covariance(self) -> np.ndarray:
        """The (p, p) covariance of the probabilistic PCA model."""
        return self._model().covariance()

    def get_precision(self) -> np.ndarray:
        return self._model().precision()

    def score_samples(self, X: Any) -> Any:
        """Each row's log-likelihood under the probabilistic PCA model. It makes no p x p matrix."""
        rows = for_output(self, estimator_rows(self, X, fitted=True), wrapped=False)
        return fill_rows(rows, self._model().fill_log_density, ["score"], self.nan_policy)[:, 0]

    def score(self, X: Any, y: Any = None) -> float:
        """The rows' mean log-likelihood."""
        model = self._model()
        rows = counted_rows(estimator_rows(self, X, fitted=True), None, self.nan_policy, least_rows=1)
        total = map_merge(rows.sharded, model.shard_total, add)
        if not np.isfinite(total):
            rows.check_finite()
        return total / rows.n

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.nan_policy == "omit"
        return tags
