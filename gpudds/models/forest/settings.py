"""From an estimator's parameters to the rules of the tree grower."""

from math import ceil, isqrt, log2
from numbers import Integral
from typing import Any

import numpy as np

from gpudds.runtime.arguments import checked_choice, checked_integer, checked_number
from gpudds_kernels.cpu.tree_state import Rules

MOST_BINS = (1 << 14) - 1
UNLIMITED = 1 << 40


def count_or_share(name: str, value: Any, least: int, most_share: float = 1.0) -> float:
    if isinstance(value, Integral):
        return checked_integer(name, value, least, UNLIMITED)
    if not 0 < checked_number(name, value) <= most_share:
        limit = f" and at most {most_share:g}" * (most_share < np.inf)
        raise ValueError(f"{name} must be an integer from {least} up, or a share above 0{limit}, not {value}")
    return float(value)


def _rows(name: str, value: Any, least: int, n: int) -> int:
    wanted = count_or_share(name, value, least)
    return int(wanted) if isinstance(value, Integral) else max(ceil(wanted * n), least)


def _features(value: Any, p: int) -> int:
    if value is None:
        return p
    if isinstance(value, str):
        root = checked_choice("max_features", value, ("sqrt", "log2")) == "sqrt"
        return max(isqrt(p) if root else int(log2(p)), 1)
    wanted = count_or_share("max_features", value, 1)
    return min(int(wanted), p) if isinstance(value, Integral) else max(int(wanted * p), 1)


def _limit(name: str, value: Any, least: int, otherwise: int) -> int:
    return otherwise if value is None else min(checked_integer(name, value, least), UNLIMITED)


def rules_of(forest: Any, criterion: int, n: int, p: int, slots: int) -> Rules:
    """The least weight and gain are per unit of weight: each tree scales them by its own."""
    least_leaf = _rows("min_samples_leaf", forest.min_samples_leaf, 1, n)
    least_weight = checked_number("min_weight_fraction_leaf", forest.min_weight_fraction_leaf, 0)
    if least_weight > 0.5:
        raise ValueError(f"min_weight_fraction_leaf must be from 0 to 0.5, not {least_weight}")
    return Rules(
        criterion=criterion,
        slots=slots,
        max_features=_features(forest.max_features, p),
        max_depth=_limit("max_depth", forest.max_depth, 1, UNLIMITED),
        max_leaves=_limit("max_leaf_nodes", forest.max_leaf_nodes, 2, 0),
        least_split=max(_rows("min_samples_split", forest.min_samples_split, 2, n), 2 * least_leaf),
        least_leaf=least_leaf,
        bounded=int(forest.monotonic_cst is not None),
        least_weight=least_weight,
        least_gain=checked_number("min_impurity_decrease", forest.min_impurity_decrease, 0),
    )


def directions_of(constraints: Any, p: int, one_value: bool) -> np.ndarray:
    if constraints is None:
        return np.zeros(p, np.int64)
    directions = np.asarray(constraints)
    if directions.shape != (p,) or not np.isin(directions, (-1, 0, 1)).all():
        raise ValueError(
            f"monotonic_cst must be -1, 0 or 1 for each of the {p} features, not {constraints!r}"
        )
    if not one_value:
        raise ValueError("monotonic_cst needs one output, with at most two classes")
    return directions.astype(np.int64)


def bins_of(max_bins: Any) -> int | None:
    if isinstance(max_bins, str) and checked_choice("max_bins", max_bins, ("auto",)):
        return None
    return checked_integer("max_bins", max_bins, 2, MOST_BINS)


def workers_of(n_jobs: Any, workers: int) -> int:
    """None is every worker. Negative numbers count back from that, as in joblib."""
    if n_jobs is None:
        return workers
    if not (jobs := checked_integer("n_jobs", n_jobs, -UNLIMITED)):
        raise ValueError("n_jobs must not be 0; None or -1 uses every worker")
    return min(jobs, workers) if jobs > 0 else max(workers + 1 + jobs, 1)
