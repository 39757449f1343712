"""The features a tile at a time, and the values that go with them, which are gathered."""

import warnings
from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np
from sklearn.exceptions import DataConversionWarning

from gpudds.containers.conversion import describe_place, local_data
from gpudds.containers.darray import Names
from gpudds.containers.frames import is_frame
from gpudds.containers.observations import Observations
from gpudds.containers.weights import checked_weights
from gpudds.models.reading import for_each_row
from gpudds.runtime.sharded import Distributed
from gpudds.runtime.sparse_tiles import is_sparse
from gpudds.runtime.tiles import as_array, tiles
from gpudds_kernels.arrays import Array, is_cuda, namespace, to_host
from gpudds_kernels.sparse_operations import expanded


def dense_tiles(shard: Any, first_row: int, scratch_columns: int) -> Iterator[tuple[int, Array]]:
    if not is_sparse(shard):
        return tiles(shard, first_row, scratch_columns=scratch_columns)
    parts = tiles(shard, first_row, scratch_columns=scratch_columns + prod(shard.shape[1:]))
    return ((row, expanded(part)) for row, part in parts)


def check_no_infinity(tile: Array, first_row: int, names: Names) -> None:
    if tile.dtype.kind == "f" and (infinite := namespace(tile).isinf(tile)).any():
        row, column = divmod(int(infinite.argmax()), tile.shape[1])
        place = describe_place((first_row + row, column), names)
        raise ValueError(f"X has an infinite value ({float(tile[row, column])}) at {place}")


def on_host(values: Any) -> np.ndarray:
    """Labels or numbers of any kind, whole, as a NumPy array."""
    if isinstance(values, Distributed):
        values = values.collect()  # type: ignore[attr-defined]
    if is_sparse(values):
        raise ValueError("sparse y is not supported; toarray() makes it dense")
    if np.ma.is_masked(values):
        raise ValueError(f"y has a masked value at row {values.mask.nonzero()[0][0]}")
    if is_frame(values) or isinstance(values, np.ndarray) or not hasattr(values, "__dlpack_device__"):
        return np.asarray(values)
    return to_host(values if is_cuda(values) else as_array(local_data(values)[0]))


def gathered_targets(estimator: Any, rows: Observations, y: Any) -> np.ndarray:
    """`y` as (rows, outputs)."""
    if y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None")
    targets = on_host(y)
    if targets.ndim not in (1, 2) or 0 in targets.shape[1:]:
        raise ValueError(f"y must have a value or a row for each row of X, not the shape {targets.shape}")
    if targets.dtype.kind == "U" and isinstance(y, list | tuple):  # NumPy makes text of a NaN among text.
        objects = np.array(y, object)
        check_targets(objects.reshape(len(y), -1), (objects == objects).reshape(len(y), -1), "not be missing")
    if len(targets) != rows.n:
        raise ValueError(f"y has {len(targets)} rows, but X has {rows.n}")
    if targets.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: y holds {targets.dtype}")
    if targets.shape[1:] == (1,):
        message = "A column-vector y was passed when a 1d array was expected; y.ravel() makes one."
        warnings.warn(message, DataConversionWarning, stacklevel=3)
    return targets.reshape(rows.n, -1)


def check_targets(targets: np.ndarray, good: np.ndarray, requirement: str) -> None:
    if not good.all():
        row, column = np.argwhere(~good)[0]
        value = targets[row, column]
        raise ValueError(f"y must {requirement}, but row {row} has {'NaN' if value != value else value}")


def gathered_weights(rows: Observations, weights: Any) -> np.ndarray | None:
    if weights is None:
        return None
    weights = for_each_row(weights, rows)
    checked_weights(rows, weights)
    values = on_host(weights).astype(np.float64).reshape(-1)
    if not values.any():
        raise ValueError("sample_weight is all zero: at least one weight must be above zero")
    return values


def within_range(weights: np.ndarray | None) -> np.ndarray | None:
    """Scores hold fourth powers of weights, so very large or small ones are relative to the greatest."""
    if weights is None or 1e-9 < weights.max() < 1e9:
        return weights
    return weights / weights.max()
