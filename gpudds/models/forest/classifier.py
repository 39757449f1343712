"""scikit-learn's random forest classifier, on data of any layout."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from gpudds.containers.labels import encode, gather, local_labels
from gpudds.containers.layout import spans
from gpudds.models.forest import predicting
from gpudds.models.forest.base import Forest, Targets
from gpudds.models.forest.growing import balancing_weights
from gpudds.models.forest.reading import check_targets
from gpudds.runtime.arguments import checked_choice
from gpudds_kernels.cpu.tree_state import ENTROPY, GINI


def _encoded(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The classes in order, and each row's place among them."""
    if column.dtype != object:
        return np.unique(column, return_inverse=True)
    labels = encode(local_labels(column, "y"), "y")  # It hashes, which beats sorting Python objects.
    return labels.levels, gather(labels.codes)


class RandomForestClassifier(ClassifierMixin, Forest):
    """A random forest with the parameters and attributes of scikit-learn's `RandomForestClassifier`.

    The features are binned once, and the trees grow on CPUs, divided among the workers. `max_bins` is the
    most bins for a feature, up to 16383; "auto" gives 255, and more to discrete features and narrow data.
    `n_jobs=None` uses every worker. Per-row results are NumPy arrays for a table, and otherwise in the
    input's kind. See docs/forests.md.
    """

    _criteria: ClassVar[dict[str, int]] = {"gini": GINI, "entropy": ENTROPY, "log_loss": ENTROPY}
    _tree_class = DecisionTreeClassifier
    _out_of_bag_name = "oob_decision_function_"
    _labels: list[np.ndarray]

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: bool | Callable[..., float] = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: Any = None,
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
        self.class_weight = class_weight
        self.ccp_alpha = ccp_alpha
        self.max_samples = max_samples
        self.monotonic_cst = monotonic_cst
        self.max_bins = max_bins

    def _class_weights(self, labels: list[np.ndarray]) -> np.ndarray:
        """The weight that the user gave to each class of each output."""
        given = [self.class_weight] if isinstance(self.class_weight, dict) else self.class_weight
        if (
            not isinstance(given, list)
            or len(given) != len(labels)
            or not all(isinstance(each, dict) for each in given)
        ):
            raise ValueError(
                'class_weight must be "balanced", "balanced_subsample", None, or a dict for each of the '
                f"{len(labels)} outputs, not {self.class_weight!r}"
            )
        pairs = zip(given, labels, strict=True)
        weights = np.concatenate([compute_class_weight(each, classes=own, y=own) for each, own in pairs])
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise ValueError(f"class_weight must be finite and at least 0, not {self.class_weight!r}")
        return weights

    def _targets(self, y: np.ndarray, weights: np.ndarray | None) -> Targets:
        if y.dtype.kind == "f":
            check_targets(y, np.isfinite(y), "be finite")
        labels, codes = map(list, zip(*map(_encoded, y.T), strict=True))
        for own in labels:
            check_classification_targets(np.resize(own, min(len(y), 2 * len(own) + 1)))
        widths = [len(own) for own in labels]
        slots = np.column_stack(codes) + [span.start for span in spans(widths)]
        if self.oob_score and len(set(widths)) > 1:
            raise ValueError(f"oob_score needs as many classes in each output, not {widths}")
        each_tree, factors = False, None
        if isinstance(self.class_weight, str):
            preset = checked_choice("class_weight", self.class_weight, ("balanced", "balanced_subsample"))
            each_tree = preset == "balanced_subsample" and self.bootstrap
            factors = None if each_tree else balancing_weights(slots, weights)
        elif self.class_weight is not None:
            factors = self._class_weights(labels)[slots].prod(axis=1)
        if factors is not None and not (weights := factors if weights is None else factors * weights).any():
            raise ValueError("class_weight leaves every row with a weight of zero")
        one = len(labels) == 1
        attributes = {
            "_labels": labels,
            "classes_": labels[0] if one else labels,
            "n_classes_": widths[0] if one else widths,
        }
        return Targets(np.ascontiguousarray(slots, np.float64), widths, weights, each_tree, attributes)

    def _out_of_bag_score(self, targets: Targets, known: np.ndarray, means: np.ndarray) -> float:
        outputs = spans(targets.widths)
        truth = targets.values[known].astype(np.int64) - [span.start for span in outputs]
        chosen = np.column_stack([means[:, span].argmax(axis=1) for span in outputs])
        if len(outputs) == 1:
            return self._scorer(accuracy_score)(truth[:, 0], chosen[:, 0])
        return self._scorer(lambda a, b: float((a == b).all(axis=1).mean()))(truth, chosen)

    def _shares(self, X: Any, logarithm: bool) -> Any:
        shares = self._ask(self._rows_of(X), predicting.means(sum(self._widths), logarithm=logarithm))
        return shares if self.n_outputs_ == 1 else [shares[:, span] for span in spans(self._widths)]

    def predict_proba(self, X: Any) -> Any:
        """The trees' mean share of each class, in the order of `classes_`. Several outputs give a list."""
        return self._shares(X, logarithm=False)

    def predict_log_proba(self, X: Any) -> Any:
        return self._shares(X, logarithm=True)

    def predict(self, X: Any) -> Any:
        """The most probable class. Labels that are not numbers are gathered into a NumPy array."""
        rows = self._rows_of(X)
        if self._labels[0].dtype.kind in "biuf":
            return self._ask(rows, predicting.likeliest(self._labels))
        numbers = [np.arange(span.start, span.stop) for span in spans(self._widths)]
        return np.concatenate(self._labels)[self._ask(rows, predicting.likeliest(numbers), gather=True)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that are classed rightly. It gathers `y` and the predictions."""
        return self._score(accuracy_score, X, y, sample_weight)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
