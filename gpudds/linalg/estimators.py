"""What every scikit-learn estimator here does with its input. Importing this imports scikit-learn."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.utils import get_tags

from gpudds.containers.frames import is_frame
from gpudds.containers.observations import Observations
from gpudds.containers.seeds import resolve_seed
from gpudds.linalg.inputs import read_rows


def _in_scikit_learns_words(x: Any, least_rows: int) -> Any:
    """Callers and `check_estimator` match these errors by their wording."""
    if getattr(getattr(x, "dtype", None), "kind", None) == "c":
        raise ValueError(f"Complex data not supported: X holds {x.dtype}")
    shape = getattr(x, "shape", ())
    for size, least, what in zip(shape[:2], (least_rows, 1), ("sample", "feature"), strict=False):
        if size < least:
            raise ValueError(
                f"X has {size} {what}(s) (shape={shape}) while a minimum of {least} is required."
            )
    if isinstance(x, np.ndarray) and x.dtype == object:
        with suppress(ValueError):  # Text is left for the error that names its place.
            return x.astype(np.float64)
    return x


def estimator_rows(estimator: Any, x: Any, *, fitted: bool, least_rows: int = 1) -> Observations:
    """The rows of `x`. Once `fitted`, named columns are matched by name, and the others counted."""
    names = getattr(estimator, "feature_names_in_", None) if fitted else None
    rows = read_rows(
        _in_scikit_learns_words(x, least_rows),
        least_rows,
        None if names is None else list(names),
        sparse=get_tags(estimator).input_tags.sparse,
    )
    if rows.ndim != 2:
        raise ValueError(
            f"X must have two dimensions, not one of length {rows.n}. Reshape your data: "
            "x.reshape(-1, 1) is one feature, and x.reshape(1, -1) is one sample"
        )
    if fitted and rows.p != estimator.n_features_in_:
        raise ValueError(
            f"X has {rows.p} features, but {type(estimator).__name__} is expecting "
            f"{estimator.n_features_in_} features as input"
        )
    return rows


def record_features(estimator: Any, rows: Observations) -> None:
    estimator.n_features_in_ = rows.p
    vars(estimator).pop("feature_names_in_", None)
    if rows.names and all(isinstance(name, str) for name in rows.names):
        estimator.feature_names_in_ = np.array(rows.names, object)


def for_output(estimator: Any, rows: Observations, *, wrapped: bool = True) -> Observations:
    """`rows`, set to give NumPy results for a table, and for any input if `set_output` will wrap them."""
    chosen = getattr(estimator, "_sklearn_output_config", {}).get(
        "transform", get_config()["transform_output"]
    )
    return (
        replace(rows, original=None) if is_frame(rows.original) or (wrapped and chosen != "default") else rows
    )


def result_dtype(rows: Observations) -> type[np.floating]:
    """float32 for float32 input, as scikit-learn gives."""
    data = rows.original
    dtypes = getattr(data, "dtypes", None) if is_frame(data) else [getattr(data, "dtype", None)]
    single = dtypes is not None and all(str(dtype).lower().endswith("float32") for dtype in dtypes)
    return np.float32 if single else np.float64


def seed_of(random_state: Any) -> int:
    if isinstance(random_state, np.random.RandomState):
        random_state = np.random.default_rng(random_state.randint(1 << 31))
    return resolve_seed(random_state)
