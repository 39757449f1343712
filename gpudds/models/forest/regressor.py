"""scikit-learn's random forest regressor, on data of any layout."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.tree import DecisionTreeRegressor

from gpudds.models.forest import predicting
from gpudds.models.forest.base import Forest, Targets
from gpudds.models.forest.reading import check_targets
from gpudds_kernels.cpu.tree_state import ABSOLUTE, POISSON, SQUARED

LARGEST = 1e100
"""Splits are scored by squares of sums, which must stay within float64's range."""


class RandomForestRegressor(RegressorMixin, Forest):
    """A random forest with the parameters and attributes of scikit-learn's `RandomForestRegressor`.

    It bins, grows and predicts as `gd.RandomForestClassifier` does. `criterion="absolute_error"` takes one
    output. See docs/forests.md.
    """

    _criteria: ClassVar[dict[str, int]] = {
        "squared_error": SQUARED,
        "friedman_mse": SQUARED,
        "absolute_error": ABSOLUTE,
        "poisson": POISSON,
    }
    _tree_class = DecisionTreeRegressor
    _out_of_bag_name = "oob_prediction_"

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: bool | Callable[..., float] = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Any = None,
        max_bins: int | str = "auto",
    ) -> None:
        self.n_estimators = n_estimators
        self.criterion = criterion
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.bootstrap = bootstrap
        self.oob_score = oob_score
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.warm_start = warm_start
        self.ccp_alpha = ccp_alpha
        self.max_samples = max_samples
        self.monotonic_cst = monotonic_cst
        self.max_bins = max_bins

    def _targets(self, y: np.ndarray, weights: np.ndarray | None) -> Targets:
        if y.dtype.kind in "mM":
            raise ValueError(f"y must be numbers, not {y.dtype}; convert it to a unit of your choice")
        try:
            values = np.ascontiguousarray(y, np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"y must be numbers: {error}") from None
        check_targets(values, np.abs(values) <= LARGEST, f"be finite, and within {LARGEST:g} of 0")
        if 0 < np.ptp(values) < 1 / LARGEST:
            raise ValueError(f"y must vary by at least {1 / LARGEST:g} if it varies; rescale it")
        if self.criterion == "poisson":
            check_targets(values, values >= 0, 'not be negative for criterion="poisson"')
            if not values.any():
                raise ValueError('y must have a value above 0 for criterion="poisson"')
        if self.criterion == "absolute_error" and y.shape[1] > 1:
            raise ValueError(f'criterion="absolute_error" takes one output, not {y.shape[1]}')
        return Targets(values, [1] * y.shape[1], weights)

    def _out_of_bag_score(self, targets: Targets, known: np.ndarray, means: np.ndarray) -> float:
        columns = slice(None) if len(targets.widths) > 1 else 0
        return self._scorer(r2_score)(targets.values[known][:, columns], means[:, columns])

    def predict(self, X: Any) -> Any:
        """The trees' mean prediction."""
        return self._ask(self._rows_of(X), predicting.means(self.n_outputs_, flat=self.n_outputs_ == 1))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination. It gathers `y` and the predictions."""
        return self._score(r2_score, X, y, sample_weight)
