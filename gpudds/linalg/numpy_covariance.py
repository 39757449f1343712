"""`np.cov` and `np.corrcoef` for a DArray. As in NumPy, variables are rows, and NaN spreads."""

from typing import Any

import numpy as np

from gpudds.bsp.mapping import map_merge
from gpudds.containers.darray import DArray
from gpudds.containers.grouping import grouped_rows
from gpudds.containers.numpy_protocol import implements
from gpudds.containers.surface.joining import concatenate
from gpudds.containers.surface.templates import distributed, split_along
from gpudds.summaries.moments import merge_moments, shard_moments


def _observations(data: Any, rowvar: bool) -> DArray:
    x = distributed(data)
    if x.ndim > 2:
        raise ValueError(f"the data must have one or two dimensions, not shape {x.shape}")
    return split_along(x[:, None] if x.ndim == 1 else x.T if rowvar else x, 0)


def _weights(name: str, values: Any, x: DArray) -> DArray:
    weights = distributed(values)
    if weights.shape != x.shape[:1]:
        raise ValueError(f"{name} must have one value for each of {len(x)} observations, not {weights.shape}")
    if np.any(weights < 0):
        raise ValueError(f"{name} cannot be negative")
    if name == "fweights" and np.any(weights != np.round(weights)):
        raise TypeError("fweights must be integers")
    return weights.astype(np.float64, copy=False)


def _general(x: DArray, fweights: Any, aweights: Any, ddof: float) -> tuple[np.ndarray, float]:
    """The scatter and its divisor, for weighted or complex data. It takes a centred copy."""
    frequency = np.ones_like(x[:, 0], float) if fweights is None else _weights("fweights", fweights, x)
    reliability = 1.0 if aweights is None else _weights("aweights", aweights, x)
    weights = frequency * reliability
    total = weights.sum()
    centred = x - x[int(weights.argmax())].astype(np.promote_types(x.dtype, np.float64))
    centred = centred - (weights @ centred) / total
    return (centred * weights[:, None]).T @ centred.conj(), total - ddof * np.sum(
        weights * reliability
    ) / total


@implements(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> np.ndarray:
    if ddof is not None and ddof != int(ddof):
        raise ValueError(f"ddof must be an integer, not {ddof}")
    ddof, x = int(not bias) if ddof is None else ddof, _observations(m, rowvar)
    if y is not None:
        x = split_along(concatenate([x, _observations(y, rowvar)], axis=1), 0)
    if not x.size:
        return np.cov(np.empty(x.shape[::-1], x.dtype), dtype=dtype)
    if fweights is None and aweights is None and x.dtype.kind != "c":
        moments = map_merge(grouped_rows(x).sharded, shard_moments, merge_moments)
        assert moments is not None
        scatter, divisor = moments.scatter, float(len(x) - ddof)
    else:
        scatter, divisor = _general(x, fweights, aweights, ddof)
    return (scatter / max(divisor, 0.0)).astype(dtype or np.promote_types(x.dtype, np.float64)).squeeze()


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    matrix = cov(x, y, rowvar)
    deviations = np.sqrt(np.atleast_2d(matrix).diagonal().real)
    matrix = (matrix / deviations[:, None] / deviations).reshape(matrix.shape)
    np.clip(matrix.real, -1, 1, out=matrix.real)
    return matrix.astype(dtype or matrix.dtype)[()]
