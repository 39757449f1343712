"""Functions of each value that leave zeros as they are, and so need touch only the stored ones."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from gpudds.containers.darray import DArray
from gpudds.containers.sparse import mapping
from gpudds.containers.sparse.shards import checked_dtype
from gpudds.runtime.sparse_tiles import as_csr
from gpudds.runtime.worker import make_resident
from gpudds_kernels.arrays import Array, call_ufunc, namespace
from gpudds_kernels.csr import Csr
from gpudds_kernels.sparse_operations import entry_rows, overlaid, per_entry, without_zeros


def _fills_zeros(name: str, how: str) -> TypeError:
    return TypeError(
        f"{name} {how}, so the result is not sparse; toarray() makes a dense DArray, if that fits"
    )


def _at_zero(function: Callable[..., Any], *samples: Any) -> tuple[Any, np.dtype]:
    """What `function` makes of one-item arrays, and the type to store it in. SciPy has no float16."""
    with np.errstate(all="ignore"):
        result = function(*samples)
    return result[0], checked_dtype(np.float32 if result.dtype == np.float16 else result.dtype)


def _check_keeps_zero(name: str, value: Any) -> None:
    if value != 0:
        raise _fills_zeros(name, f"turns 0 into {value}")


def _stored(rows: Csr, function: Callable[..., Array], dtype: np.dtype, *values: Array) -> Csr:
    if dtype == np.float32:  # Small integers would otherwise give float16.
        values = tuple(each.astype(dtype) if each.dtype.kind in "biu" else each for each in values)
    result = rows.with_data(function(*values).astype(dtype, copy=False))
    return without_zeros(result) if dtype.kind == "b" else result


def _map_values(function: Callable[[Array], Array], dtype: np.dtype, shard: Any) -> Csr:
    rows = as_csr(shard)
    return _stored(rows, function, dtype, rows.data)


def map_values(x: Any, name: str, function: Callable[[Array], Array]) -> Any:
    """`function` of every value of `x`. It must turn 0 into 0."""
    value, dtype = _at_zero(function, np.zeros(1, x.dtype))
    _check_keeps_zero(name, value)
    return x.like(mapping.zip_keep(partial(_map_values, function, dtype), x.sharded), dtype)


def _cast(dtype: np.dtype, shard: Any) -> Csr:
    rows = as_csr(shard)
    return rows.with_data(rows.data.astype(dtype))


def astype(x: Any, dtype: Any, *, casting: str = "unsafe", copy: bool = True) -> Any:
    """The values in another type. Arrays never change, so `copy` makes no difference."""
    dtype = np.empty(0, x.dtype).astype(checked_dtype(dtype), casting=casting).dtype  # type: ignore[call-overload]
    return x if dtype == x.dtype else x.like(mapping.zip_keep(partial(_cast, dtype), x.sharded), dtype)


def _clipped(least: Any, most: Any, values: Array) -> Array:
    return namespace(values).clip(values, least, most)


def clip(x: Any, min: Any = None, max: Any = None) -> Any:
    """The values, limited to a range that holds 0."""
    if np.ndim(min) or np.ndim(max):
        raise TypeError("the bounds for a sparse array must be numbers")
    return map_values(x, "clip", partial(_clipped, min, max))


def _rounded(decimals: int, values: Array) -> Array:
    return namespace(values).round(values, decimals)


def round_to(x: Any, decimals: int = 0) -> Any:
    """The values, rounded as NumPy does."""
    return map_values(x, "round", partial(_rounded, decimals))


def _with_scalars(ufunc: np.ufunc, scalars: Sequence[Any], values: Array) -> Array:
    return call_ufunc(ufunc, *(values if scalar is None else scalar for scalar in scalars))


def _combine(ufunc: np.ufunc, dtype: np.dtype, *shards: Any) -> Csr:
    left, right = map(as_csr, shards)
    a, b = overlaid(left, right)
    spare = a is not left and a.dtype == dtype
    combine = partial(call_ufunc, ufunc, out=a.data if spare else None)
    return without_zeros(_stored(a, combine, dtype, a.data, b.data))


def _both_sparse(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    if a.shape != b.shape:
        raise ValueError(f"two sparse operands must have one shape, not {a.shape} and {b.shape}")
    value, dtype = _at_zero(ufunc, np.zeros(1, a.dtype), np.zeros(1, b.dtype))
    _check_keeps_zero(ufunc.__name__, value)
    other = b.repartition(a.shard_sizes, a.axis)
    return a.like(mapping.zip_keep(partial(_combine, ufunc, dtype), a.sharded, other.sharded), dtype)


def _scale_columns(ufunc: np.ufunc, dtype: np.dtype, factors: np.ndarray, shard: Any) -> Csr:
    rows = as_csr(shard)
    return _scaled(ufunc, dtype, rows, per_entry(rows, 0, make_resident(factors).astype(dtype)))


def _scale_rows(ufunc: np.ufunc, dtype: np.dtype, shard: Any, factors: Any) -> Csr:
    rows, dense = as_csr(shard), mapping.dense_rows(factors)
    if dense.ndim == 2 and dense.shape[1] != 1:
        return _scaled(ufunc, dtype, rows, dense[entry_rows(rows), rows.indices].astype(dtype, copy=False))
    return _scaled(ufunc, dtype, rows, per_entry(rows, 1, dense.reshape(-1).astype(dtype)))


def _scaled(ufunc: np.ufunc, dtype: np.dtype, rows: Csr, factors: Array) -> Csr:
    return rows.with_data(ufunc(rows.data, factors, out=factors))


def _scale(ufunc: np.ufunc, x: Any, dense: Any) -> Any:
    """Multiply or divide by a row, a column or a full matrix. As in SciPy, what is not stored stays 0."""
    shape = (1,) * (2 - dense.ndim) + dense.shape
    if len(shape) != 2 or any(n not in (1, own) for n, own in zip(shape, x.shape, strict=True)):
        hint = "; to scale rows, pass v[:, None]" * (dense.shape == x.shape[:1])
        raise ValueError(f"the shape {dense.shape} does not broadcast to the sparse {x.shape}{hint}")
    dtype = _at_zero(ufunc, np.zeros(1, x.dtype), np.ones(1, dense.dtype))[1]
    if shape[x.axis] == 1:
        factors = np.broadcast_to(mapping.gathered(dense).reshape(-1), x.shape[1 - x.axis])
        return x.like(mapping.zip_keep(partial(_scale_columns, ufunc, dtype, factors), x.sharded), dtype)
    rows = mapping.beside(x.sharded, dense, x.axis if dense.ndim == 2 else 0)
    return x.like(mapping.zip_keep(partial(_scale_rows, ufunc, dtype), x.sharded, rows), dtype)


def _is_scalar(value: Any) -> bool:
    return isinstance(value, int | float | complex | np.generic) or getattr(value, "shape", None) == ()


def apply(ufunc: np.ufunc, inputs: Sequence[Any], sparse: Sequence[bool]) -> DArray:
    """`ufunc(*inputs)`, where `sparse` says which inputs are sparse DArrays."""
    x = inputs[sparse.index(True)]
    if ufunc.nin == 2 and all(sparse):
        return _both_sparse(ufunc, *inputs)
    others = [value for value, is_sparse in zip(inputs, sparse, strict=True) if not is_sparse]
    if len(others) == len(inputs) - 1 and all(map(_is_scalar, others)):
        scalars = [None if v is x else mapping.gathered(v)[()] if hasattr(v, "shape") else v for v in inputs]
        return map_values(x, ufunc.__name__, partial(_with_scalars, ufunc, scalars))
    if ufunc is np.multiply or (ufunc is np.divide and sparse[0]):
        return _scale(ufunc, x, mapping.dense_operand(others[0]))
    raise _fills_zeros(ufunc.__name__, "with a dense operand changes the zeros")
