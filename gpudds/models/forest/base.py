"""What the classifier and the regressor share."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin
from sklearn.utils.validation import check_is_fitted

from gpudds.containers.darray import DArray
from gpudds.containers.observations import Observations
from gpudds.containers.seeds import key_of
from gpudds.linalg.estimators import estimator_rows, for_output, record_features, seed_of
from gpudds.models.forest import predicting, settings
from gpudds.models.forest.bagging import Bag, new_bag, number_of_draws
from gpudds.models.forest.binning import check_size, choose_binning, gathered_codes
from gpudds.models.forest.exporting import Estimators, paths
from gpudds.models.forest.growing import Crew, Member, Plan, processors
from gpudds.models.forest.reading import gathered_targets, gathered_weights, on_host, within_range
from gpudds.models.reading import coarse, is_sharded
from gpudds.runtime.arguments import checked_choice, checked_flag, checked_integer, checked_number
from gpudds.runtime.backend import Backend
from gpudds_kernels.cpu.tree_state import Training
from gpudds_kernels.forest_operations import Tree

_TREE_PARAMETERS = (
    *("criterion", "max_depth", "min_samples_split", "min_samples_leaf", "min_weight_fraction_leaf"),
    *("max_features", "max_leaf_nodes", "min_impurity_decrease", "ccp_alpha", "monotonic_cst"),
)


@dataclass(frozen=True)
class Targets:
    """`y` for the grower. Each output has `widths[k]` columns of a prediction."""

    values: np.ndarray
    widths: list[int]
    weights: np.ndarray | None
    """Each row's weight, its class's included."""
    balance_each_tree: bool = False
    attributes: dict[str, Any] = field(default_factory=dict)


class Forest(MultiOutputMixin, BaseEstimator, ABC):
    _criteria: ClassVar[dict[str, int]]
    _tree_class: ClassVar[Any]
    _out_of_bag_name: ClassVar[str]
    _members: list[Member]
    _widths: list[int]
    _bag: Bag | None

    @abstractmethod
    def _targets(self, y: np.ndarray, weights: np.ndarray | None) -> Targets:
        """Check and encode `y`, which is (rows, outputs)."""

    @abstractmethod
    def _out_of_bag_score(self, targets: Targets, known: np.ndarray, means: np.ndarray) -> float:
        """The score of the rows that are `known`, whose mean predictions are `means`."""

    def _scorer(self, default: Callable[..., float]) -> Callable[..., float]:
        return self.oob_score if callable(self.oob_score) else default

    def _check_sampling(self) -> None:
        scored = callable(self.oob_score) or checked_flag("oob_score", self.oob_score)
        if not checked_flag("bootstrap", self.bootstrap) and (scored or self.max_samples is not None):
            raise ValueError(f"{'oob_score' if scored else 'max_samples'} needs bootstrap=True")

    def _kept_members(self, warm: bool, targets: Targets) -> list[Member]:
        wanted = checked_integer("n_estimators", self.n_estimators, 1, (1 << 32) - 1)
        if not warm:
            return []
        if wanted < len(self._members):
            raise ValueError(f"n_estimators={wanted} must be at least the {len(self._members)} trees so far")
        if targets.widths != self._widths or not all(
            map(np.array_equal, targets.attributes.get("_labels", ()), getattr(self, "_labels", ()))
        ):
            raise ValueError("warm_start needs the same outputs and classes as the trees so far")
        if wanted == len(self._members):
            warnings.warn(
                "Warm-start fitting without increasing n_estimators fits no new trees.", stacklevel=3
            )
        return self._members

    def _plan(self, rows: Observations, targets: Targets, draws: int, seed: int, host: Backend) -> Plan:
        criterion, slots = self._criteria[self.criterion], sum(targets.widths)
        rules = settings.rules_of(self, criterion, rows.n, rows.p, slots)
        directions = settings.directions_of(self.monotonic_cst, rows.p, targets.widths in ([1], [2]))
        alpha, key = checked_number("ccp_alpha", self.ccp_alpha, 0), key_of(seed)
        counted = np.arange(rows.n) if targets.weights is None else np.flatnonzero(targets.weights)
        bins = choose_binning(rows, counted, settings.bins_of(self.max_bins), host)
        codes = gathered_codes(rows, bins)
        training = Training(
            codes, bins.first_plane, bins.first_bin, bins.lows, bins.highs, targets.values, directions
        )
        weights = within_range(targets.weights)
        bag = new_bag(codes, targets.values, weights, draws) if self.bootstrap else None
        return Plan(training, rules, key, bag, None if bag else weights, targets.balance_each_tree, alpha)

    def _out_of_bag(
        self, rows: Observations, targets: Targets, members: list[Member], crew: Crew
    ) -> dict[str, Any]:
        redraw = partial(Plan.left_out, keys=[member.key for member in members])
        left_out, slots = np.stack(crew.divide(redraw, np.arange(len(members)))), sum(targets.widths)
        flat = slots == 1 and not targets.attributes
        result = predicting.out_of_bag(rows, [member.tree for member in members], left_out, slots, flat)
        means = on_host(result).reshape(rows.n, slots)
        known = ~np.isnan(means[:, 0])
        if not known.all():
            warnings.warn(
                f"Some inputs do not have OOB scores: {rows.n - known.sum()} rows were drawn by every tree. "
                "They are NaN, and left out of oob_score_; more trees would give them one.",
                stacklevel=3,
            )
        score = self._out_of_bag_score(targets, known, means[known]) if known.any() else np.nan
        if slots > len(targets.widths) > 1:
            result = np.stack(np.split(means, len(targets.widths), axis=1), axis=2)
        return {"oob_score_": score, self._out_of_bag_name: result}

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the trees. A fit that raises changes nothing.

        Every worker holds a byte for each value of `X` and a few numbers for each row, as does the caller.
        """
        checked_choice("criterion", self.criterion, self._criteria)
        self._check_sampling()
        verbose = isinstance(self.verbose, bool | np.bool_) or checked_integer("verbose", self.verbose, 0)
        warm = checked_flag("warm_start", self.warm_start) and hasattr(self, "_members")
        rows = coarse(estimator_rows(self, X, fitted=warm))
        check_size(rows)
        y, weights = gathered_targets(self, rows, y), gathered_weights(rows, sample_weight)
        targets, draws = self._targets(y, weights), number_of_draws(self.max_samples, rows.n, weights)
        members, seed = self._kept_members(warm, targets), seed_of(self.random_state)
        with processors() as (backend, host):
            workers = settings.workers_of(self.n_jobs, backend.workers)
            plan = self._plan(rows, targets, draws, seed, host)
            crew = Crew(backend, workers, plan, max(self.n_estimators - len(members), 1))
            members = members + crew.grow(len(members), self.n_estimators, bool(verbose and self.verbose))
            scores = self._out_of_bag(rows, targets, members, crew) if self.oob_score else {}
        for name in ("oob_score_", self._out_of_bag_name):
            self.__dict__.pop(name, None)
        self.__dict__.update(targets.attributes, **scores)
        self._members, self._widths, self._tried = members, targets.widths, plan.rules.max_features
        self._bag, self._rows, self._sharded = plan.bag, rows.n, is_sharded(rows.original)
        self.n_outputs_, self.seed_ = len(targets.widths), seed
        self.estimator_ = self._tree_class(**{name: getattr(self, name) for name in _TREE_PARAMETERS})
        if not warm:
            record_features(self, rows)
        return self

    @property
    def _trees(self) -> list[Tree]:
        return [member.tree for member in self._members]

    def _rows_of(self, X: Any) -> Observations:
        check_is_fitted(self)
        return for_output(self, estimator_rows(self, X, fitted=True, least_rows=0), wrapped=False)

    def _ask(self, rows: Observations, question: predicting.Question, *, gather: bool = False) -> Any:
        if gather and not isinstance(rows.original, DArray):
            rows = replace(rows, original=None)
        result = predicting.ask(rows, self._trees, question, self.n_jobs)
        return on_host(result) if gather else result

    def apply(self, X: Any) -> Any:
        """The leaf that each row reaches in each tree: (rows, trees)."""
        return self._ask(self._rows_of(X), predicting.leaves(len(self._members)))

    def decision_path(self, X: Any) -> tuple[Any, np.ndarray]:
        """A SciPy indicator of the nodes that each row passes, gathered, and each tree's first column."""
        leaves = self._ask(self._rows_of(X), predicting.leaves(len(self._members)), gather=True)
        return paths(self._trees, leaves)

    def _score(self, metric: Callable[..., float], X: Any, y: Any, weights: Any) -> float:
        predicted = on_host(self.predict(X))
        return metric(on_host(y), predicted, sample_weight=None if weights is None else on_host(weights))

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of a tree's fall in impurity, averaged over the trees."""
        check_is_fitted(self)
        shares = np.zeros(self.n_features_in_)
        for member in self._members:
            gains = member.gains(self.n_features_in_)
            shares += gains / (gains.sum() or 1.0)
        return shares / (shares.sum() or 1.0)

    @property
    def estimators_(self) -> Estimators:
        """Copies of the trees as scikit-learn's estimators, for `plot_tree` and the like."""
        check_is_fitted(self)
        return Estimators(self.estimator_, self._members, self.n_features_in_, self._widths, self._tried)

    @property
    def estimators_samples_(self) -> list[np.ndarray]:
        """The rows that each tree drew, in order."""
        check_is_fitted(self)
        if not hasattr(self, "_bag"):
            raise AttributeError("a forest that was fitted to sharded data is pickled without its draws")
        rows, bag = np.arange(self._rows, dtype=np.int32), self._bag
        return [
            rows.repeat(bag.counts(member.key, number).astype(np.int64) if bag else 1)
            for number, member in enumerate(self._members)
        ]

    def __len__(self) -> int:
        return len(self.estimators_)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def __getstate__(self) -> dict[str, Any]:
        """Per-row results stay behind with the sharded data that they belong to."""
        state = dict(super().__getstate__())
        for name in ("_bag", self._out_of_bag_name) if state.get("_sharded") else ():
            state.pop(name, None)
        return state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags
