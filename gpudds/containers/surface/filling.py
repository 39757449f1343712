"""Constant arrays and ranges, made on the workers."""

from collections.abc import Callable
from functools import partial
from math import ceil, prod
from typing import Any

import numpy as np

from gpudds.containers.blocks import block_spans, worker_namespace
from gpudds.containers.darray import DArray, checked_axis
from gpudds.containers.layout import Shards, generate, planned, shard_sizes
from gpudds.containers.numpy_protocol import OVERRIDES, implements
from gpudds.containers.surface.templates import Shape, numeric, operand, shape_of, with_length
from gpudds.runtime import recycling
from gpudds.runtime.arguments import checked_integer, checked_number
from gpudds.runtime.selection import current_backend
from gpudds_kernels.arrays import Array


def _generate(
    make: Callable[[slice], Array], shape: Shape, dtype: np.dtype, shards: Shards, axis: int
) -> DArray:
    backend = current_backend()
    layout = planned(backend, shard_sizes(shards, shape[axis], prod(shape), backend.workers))
    return DArray(generate(make, layout, axis, prod(shape)), shape, dtype, axis)


def _constant(shape: Shape, axis: int, value: Any, span: slice) -> Array:
    shape = with_length(shape, axis, span.stop - span.start)
    if not any(value.tobytes()):
        return worker_namespace().zeros(shape, value.dtype)
    out = recycling.empty(shape, value.dtype)
    worker_namespace().copyto(out, value)  # CuPy's `fill` turns -0.0 into 0.0.
    return out


def full(shape: Any, fill_value: Any, dtype: Any = None, *, shards: Shards = None, axis: int = 0) -> DArray:
    """An array of one value, split along `axis`. `shards` is a count, or each shard's size."""
    shape = tuple(checked_integer("shape", length, 0) for length in np.array(shape, object, ndmin=1))
    if not shape:
        raise ValueError("shape must have at least one dimension")
    if shape_of(fill_value := operand(fill_value)):
        raise TypeError(f"fill_value must be a scalar, not an array of shape {fill_value.shape}")
    value = np.full((), fill_value, numeric(np.asarray(fill_value).dtype if dtype is None else dtype))[()]
    axis = checked_axis(axis, len(shape))
    return _generate(partial(_constant, shape, axis, value), shape, value.dtype, shards, axis)


def zeros(shape: Any, dtype: Any = float, *, shards: Shards = None, axis: int = 0) -> DArray:
    """An array of zeros. See `full`."""
    return full(shape, 0, np.dtype(dtype), shards=shards, axis=axis)


def ones(shape: Any, dtype: Any = float, *, shards: Shards = None, axis: int = 0) -> DArray:
    """An array of ones. See `full`."""
    return full(shape, 1, np.dtype(dtype), shards=shards, axis=axis)


@implements(np.full_like)
def full_like(a: DArray, fill_value: Any, dtype: Any = None) -> DArray:
    return full(a.shape, fill_value, a.dtype if dtype is None else dtype, shards=a.shard_sizes, axis=a.axis)


def _like(value: int, a: DArray, dtype: Any = None) -> DArray:
    return full_like(a, value, dtype)


OVERRIDES[np.zeros_like], OVERRIDES[np.ones_like] = partial(_like, 0), partial(_like, 1)


def _progression(first: np.generic, step: np.generic, span: slice) -> Array:
    xp = worker_namespace()
    out = recycling.empty((span.stop - span.start,), first.dtype)
    for rows in block_spans(len(out), 4):
        values = xp.arange(span.start + rows.start, span.start + rows.stop).astype(step.dtype, copy=False)
        if step != 1:
            values *= step
        xp.add(values, first, out=out[rows], casting="unsafe")
    return out


def arange(
    start: Any, stop: Any = None, step: Any = 1, dtype: Any = None, *, shards: Shards = None
) -> DArray:
    """The values of `np.arange`. `shards` is a count, or each shard's size."""
    bounds = (0, start, step) if stop is None else (start, stop, step)
    for name, value in zip(("start", "stop", "step"), bounds, strict=True):
        checked_number(name, value)
    start, stop, step = (value.item() if isinstance(value, np.generic) else value for value in bounds)
    if not step:
        raise ValueError("step must not be 0")
    whole = all(isinstance(value, int) for value in (start, stop, step))
    length = max(-((start - stop) // step) if whole else ceil((stop - start) / step), 0)
    dtype = numeric((np.int64 if whole else np.float64) if dtype is None else dtype).newbyteorder("=")
    if dtype.kind == "b":
        raise TypeError("dtype must be an integer or floating-point type, not bool")
    if whole and length:
        np.array(start + (length - 1) * step, dtype)  # It raises if the last value does not fit.
    # NumPy steps by the difference of its first two values, and half precision works in single.
    pair = np.array([start * (length > 0), start + step if length > 1 else 0], dtype)
    difference = np.diff(pair.astype(np.float32) if dtype == np.float16 else pair)[0]
    return _generate(partial(_progression, pair[0], difference), (length,), dtype, shards, 0)
