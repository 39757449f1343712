"""scikit-learn's KMeans estimator, on data of any layout."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from gpudds.bsp.mapping import map_keep, map_merge
from gpudds.containers.conversion import like_input, local_data
from gpudds.containers.darray import DArray
from gpudds.containers.dask_arrays import is_dask_array
from gpudds.containers.dlpack import home_device
from gpudds.containers.frames import is_frame
from gpudds.containers.labels import gather
from gpudds.containers.missing import omits
from gpudds.containers.observations import Observations, observations
from gpudds.containers.tables.dframe import DFrame
from gpudds.containers.weights import map_pairs, weighted_shards
from gpudds.linalg.estimators import estimator_rows, for_output, record_features, result_dtype, seed_of
from gpudds.linalg.inputs import counted_rows
from gpudds.linalg.projection import NonFinite, fill_rows, naming_bad_values
from gpudds.models.kmeans.assigning import (
    TOO_LARGE,
    at_hand,
    frame_in_place,
    in_place,
    merge_changes,
    shard_totals,
)
from gpudds.models.kmeans.lloyd import Clustering, Lloyd, keeps_tiles
from gpudds.models.kmeans.starts import Starts
from gpudds.models.reading import for_each_row, held, is_sharded, sharded_like
from gpudds.resample.sharing import Progress
from gpudds.runtime.arguments import checked_choice, checked_flag, checked_integer, checked_number
from gpudds.runtime.blas import one_blas_thread
from gpudds.runtime.sharded import Sharded
from gpudds.runtime.tiles import as_array
from gpudds_kernels.arrays import CPU, Array, to_host
from gpudds_kernels.kmeans import SQUARES, WEIGHT, assign, distances
from gpudds_kernels.sparse_operations import has_nan

BETTER = 1 - 1e-9
"""A later start must beat an earlier one by more than rounding, which varies with the layout."""


def _fill_labels(centres: np.ndarray, missing_allowed: bool, tile: Array, out: Array) -> None:
    labels = out.reshape(-1)
    labels.fill(-1)
    if assign(tile, centres, labels)[1] and not (missing_allowed and has_nan(tile)[labels < 0].all()):
        raise NonFinite(TOO_LARGE)


def _fill_distances(centres: np.ndarray, tile: Array, out: Array) -> None:
    distances(tile, centres, out)


def _like_rows(rows: Observations, labels: Sharded) -> Any:
    """A label for each row, in the input's kind."""
    array = DArray(labels, (rows.n,), np.dtype(np.int32))
    if is_sharded(rows.original):
        return sharded_like(rows.original, array.repartition(rows.sharded.sizes))
    return like_input(rows.original, array.collect(), ["cluster"])


def _shards(data: Any, rows: Observations) -> Sharded:
    """With their weights, and with a large table's columns read where they lie."""
    shards = weighted_shards(rows)
    if keeps_tiles(rows.n, rows.p):
        return shards if isinstance(data, np.ndarray) else map_keep(shards, at_hand)
    if isinstance(data, DFrame) and data.sharded.sizes == shards.sizes:
        return map_pairs(partial(frame_in_place, list(data.names)), data.sharded, shards)
    return map_keep(shards, in_place) if is_frame(rows.original) else shards


def _checked_centres(given: Any, k: int, rows: Observations) -> np.ndarray:
    names = rows.names if rows.names and all(isinstance(name, str) for name in rows.names) else None
    try:
        if is_sharded(given):
            values = gather(observations(given, least_rows=1, columns=names).sharded)
        else:
            values = as_array(local_data(given, names)[0])
        centres = to_host(values).astype(np.float64, order="C", casting="same_kind")
    except (TypeError, ValueError) as error:
        raise type(error)(f"init: {error}") from None
    if centres.shape != (k, rows.p):
        raise ValueError(
            f"init must have a row for each cluster and a column for each feature, {(k, rows.p)}, "
            f"but its shape is {centres.shape}"
        )
    if not np.isfinite(centres).all():
        raise ValueError("init has a missing or infinite value")
    return centres


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """k-means by Lloyd's algorithm, with the parameters and attributes of scikit-learn's `KMeans`.

    `init` is "k-means||" (which "k-means++" also selects), "random", the first centres, or a function
    `init(X, n_clusters, random_state)` that returns them. `n_init="auto"` is 10 starts for "random" or a
    function, and otherwise 1. `copy_x` and `algorithm` have no effect: the data is never changed, and bounds
    always skip what distances they can.

    Beside scikit-learn's attributes it has R's `cluster_sizes_`, `within_ss_` (for each cluster),
    `between_ss_` and `total_ss_`. All are float64 results, whatever the data's type. `labels_` and other
    per-row results are NumPy arrays for a table, and otherwise in the input's kind. `nan_policy="omit"` fits
    the complete rows, and gives the others the label -1. As `random_state`, `seed_` repeats the fit.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means||",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        nan_policy: str = "raise",
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.nan_policy = nan_policy

    def _counted(self, given: Observations, weights: Any) -> Observations:
        if hasattr(weights, "__array__") and not hasattr(weights, "shape"):
            weights = np.asarray(weights)
        return counted_rows(given, for_each_row(weights, given), self.nan_policy, least_rows=1)

    def _starts(
        self, rows: Observations, shards: Sharded, k: int, seed: int, progress: Progress
    ) -> tuple[Callable[[int], np.ndarray], int]:
        """A function from a start's number to its centres, and how many starts to make."""
        automatic = isinstance(self.n_init, str) and self.n_init == "auto"
        count = None if automatic else checked_integer('n_init, unless "auto",', self.n_init, 1)
        if not (isinstance(self.init, str) or callable(self.init)):
            centres = _checked_centres(self.init, k, rows)
            return lambda start: centres, 1
        if callable(self.init):
            state = np.random.RandomState(seed % (1 << 32))
            return lambda start: _checked_centres(self.init(rows.original, k, state), k, rows), count or 10
        starts = Starts(shards, rows.p, k, seed, progress.update)
        if checked_choice("init", self.init, ("k-means||", "k-means++", "random")) == "random":
            return starts.random, count or 10
        return starts.spread, count or 1

    def _tick(self, progress: Progress, iteration: int, inertia: float) -> None:
        if self.verbose:
            print(f"Iteration {iteration - 1}, inertia {inertia}.")
        progress.update()

    def _best(self, rows: Observations, shards: Sharded, k: int, seed: int) -> tuple[Clustering, Sharded]:
        max_iter, tol = checked_integer("max_iter", self.max_iter, 1), checked_number("tol", self.tol, 0)
        with one_blas_thread, Progress(" passes") as progress:
            start, count = self._starts(rows, shards, k, seed, progress)
            lloyd = Lloyd(shards, rows.p, partial(self._tick, progress))
            best = lloyd.run(start(0), max_iter, tol)
            for number in range(1, count):
                if (fit := lloyd.run(start(number), max_iter, tol)).within < BETTER * best.within:
                    best = fit
            return best, lloyd.labels(best.centres)

    def _fit(self, X: Any, sample_weight: Any) -> Observations:
        k = checked_integer("n_clusters", self.n_clusters, 1)
        checked_flag("copy_x", self.copy_x)
        checked_choice("algorithm", self.algorithm, ("lloyd", "elkan"))
        given = held(estimator_rows(self, X, fitted=False))
        rows = self._counted(given, sample_weight)
        if rows.n < k:
            raise ValueError(f"n_samples={rows.n} should be >= n_clusters={k}: each cluster needs a row")
        if not rows.count:
            raise ValueError("the weights are all zero")
        seed = seed_of(self.random_state)
        with naming_bad_values(rows, False):
            fit, labels = self._best(rows, _shards(X, rows), k, seed)
        if not np.isfinite(fit.within + fit.between):
            raise ValueError(TOO_LARGE)
        if fit.within + fit.between < 1e-280 and 0 < np.ptp(rows.sample(64), axis=0).max() < 1e-140:
            raise ValueError("the data is too small: its squared distances underflow float64; rescale it")
        sizes = fit.totals[:, WEIGHT].copy()
        if (found := np.count_nonzero(sizes)) < k:
            warnings.warn(
                f"Number of distinct clusters ({found}) found smaller than n_clusters ({k}). "
                "Possibly due to duplicate points in X.",
                ConvergenceWarning,
                stacklevel=3,
            )
        output = for_output(self, given, wrapped=False)
        self.labels_ = self._labels(output, fit.centres) if rows.n_dropped else _like_rows(output, labels)
        self.cluster_centers_, self.n_iter_, self.n_dropped_ = fit.centres, fit.iterations, rows.n_dropped
        self.cluster_sizes_ = sizes.astype(np.int64) if rows.weights is None else sizes
        self.within_ss_, self.inertia_ = fit.totals[:, SQUARES].copy(), fit.within
        self.between_ss_, self.seed_ = max(fit.between, 0.0), seed
        self.total_ss_ = self.inertia_ + self.between_ss_
        record_features(self, given)
        return given

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """`sample_weight` says how many times each row counts."""
        self._fit(X, sample_weight)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        self._fit(X, sample_weight)
        return self.labels_

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        return self._distances(self._fit(X, sample_weight))

    @property
    def n_dropped(self) -> int:
        """The rows that `nan_policy="omit"` left out."""
        return self.n_dropped_

    def _new_rows(self, X: Any, least_rows: int = 0) -> Observations:
        check_is_fitted(self)
        return estimator_rows(self, X, fitted=True, least_rows=least_rows)

    def _centres(self) -> np.ndarray:
        """As the kernels need them, even if the user has set others."""
        centres = np.ascontiguousarray(self.cluster_centers_, np.float64)
        if centres.shape[1:] != (self.n_features_in_,) or not len(centres) or not np.isfinite(centres).all():
            raise ValueError(f"cluster_centers_ must be finite rows of {self.n_features_in_} values")
        return centres

    def _labels(self, rows: Observations, centres: np.ndarray) -> Any:
        omit = omits(self.nan_policy)
        fill = partial(_fill_labels, centres, omit)
        with naming_bad_values(rows, omit):
            return rows.map_rows(fill, ["cluster"], np.int32)[:, 0]

    def predict(self, X: Any) -> Any:
        """Each row's nearest centre. A tie goes to the first."""
        return self._labels(for_output(self, self._new_rows(X), wrapped=False), self._centres())

    def _distances(self, rows: Observations) -> Any:
        centres = self._centres()
        names = [f"kmeans{j}" for j in range(len(centres))]
        fill, dtype = partial(_fill_distances, centres), result_dtype(rows)
        return fill_rows(for_output(self, rows), fill, names, self.nan_policy, dtype)

    def transform(self, X: Any) -> Any:
        """Each row's distance to each centre."""
        return self._distances(self._new_rows(X))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the rows' weighted sum of squared distances to their nearest centres."""
        rows = self._counted(self._new_rows(X, least_rows=1), sample_weight)
        with naming_bad_values(rows, False):
            change = map_merge(weighted_shards(rows), partial(shard_totals, self._centres()), merge_changes)
        return -float(change.totals[:, SQUARES].sum())

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __getstate__(self) -> dict[str, Any]:
        """Sharded labels stay on their workers. Other arrays on a cluster or a GPU come to the host."""
        state = dict(super().__getstate__())
        if is_sharded(state.get("labels_")):
            del state["labels_"]
        for name in {"labels_", "init"} & set(state):
            if isinstance(value := state[name], DArray | DFrame):
                state[name] = value.collect()
            elif is_dask_array(value):
                state[name] = np.asarray(value)
            elif home_device(value) != CPU:
                state[name] = to_host(local_data(value)[0])
        return state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.allow_nan = self.nan_policy == "omit"
        return tags
