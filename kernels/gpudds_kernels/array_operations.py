"""The kernels behind NumPy's functions on dense arrays. Each call goes to the device that holds its data."""

from collections.abc import Sequence

import numpy as np

from gpudds_kernels.arrays import Array, is_cuda, namespace
from gpudds_kernels.dispatch import kernels_for, kernels_on

LEAST_COMPILED = 1 << 15
"""Fewer values are not worth a kernel's compilation."""

Run = Sequence[Array]
"""A sorted vector and, optionally, an int64 label for each of its values."""


def column_sums(x: Array, origin: Array | None, skip_nan: bool) -> Array:
    """The counts, sums and sums of squares of the columns of `x - origin`: float64 (3, p), beside `x`.

    `x` is (n, p), with n and p at least 1, any strides and any of `KERNEL_DTYPES`. `origin` is a finite
    float64 vector on the same device, or None for zeros.
    """
    return kernels_for(x, "columns").column_sums(x, origin, skip_nan)


def column_totals(x: Array) -> Array:
    """The sums alone of `column_sums(x, None, False)`."""
    if is_cuda(x):
        return column_sums(x, None, False)[1]
    return kernels_on("cpu", "columns").column_sums(x, None, False, sums_only=True)[1]


def run_down(x: Array, multiply: bool) -> None:
    """Replace `x`, of any type and not empty, by its running sums or products along the first axis."""
    if is_cuda(x):
        x[...] = (namespace(x).cumprod if multiply else namespace(x).cumsum)(x, axis=0, dtype=x.dtype)
    else:
        kernels_on("cpu", "columns").run_down(x, multiply)


def square_root(x: Array, out: Array) -> None:
    """`np.sqrt(x, out=out)`, for two arrays of one shape."""
    kernels_for(x, "roots").square_root(x, out)


def sorted_along(x: Array, axis: int) -> Array:
    """`np.sort(x, axis)`, beside `x`."""
    return namespace(x).sort(x, axis) if is_cuda(x) else kernels_on("cpu", "sorting").sorted_along(x, axis)


def stable_order(x: Array, axis: int = 0) -> Array:
    """`np.argsort(x, axis, kind="stable")`, beside `x`."""
    return kernels_for(x, "sorting").stable_order(x, axis)


def _suits_kernel(x: Array, dtype: np.dtype, values: int) -> bool:
    return not is_cuda(x) and values >= LEAST_COMPILED and dtype.isnative and dtype.char in "ilILfd"


def search_sorted(table: Array, values: Array, side: str) -> Array:
    """`np.searchsorted`, for a sorted vector and values beside it."""
    if len(table) and _suits_kernel(values, np.promote_types(table.dtype, values.dtype), values.size):
        return kernels_on("cpu", "runs").search_sorted(table, values, side == "right")
    return namespace(values).searchsorted(table, values, side)


def merge_runs(runs: Sequence[Run]) -> Run:
    """One new run from two or more on one device. Of equal values, those of an earlier run come first."""
    first, filled = runs[0][0], [run for run in runs if len(run[0])]
    if len(filled) > 1 and _suits_kernel(first, first.dtype, sum(len(run[0]) for run in runs)):
        return kernels_on("cpu", "runs").merge_runs(filled)
    values, *labels = map(namespace(first).concatenate, zip(*runs, strict=True))
    if len(filled) == 1:
        return [values, *labels]
    if not labels:
        values.sort()
        return [values]
    order = stable_order(values)
    return [values[order], labels[0][order]]


def code_totals(codes: Array, weights: Array | None = None) -> Array:
    """`np.bincount`, for int64 codes, none of them negative, and float64 weights."""
    if _suits_kernel(codes, codes.dtype, len(codes)):
        return kernels_on("cpu", "tallies").code_totals(codes, weights)
    return namespace(codes).bincount(codes, weights)


def bin_totals(values: Array, edges: np.ndarray, weights: Array | None = None) -> np.ndarray | None:
    """`np.histogram`'s counts, or None where no kernel suits: it compares and adds in float64."""
    dtype = np.promote_types(values.dtype, edges.dtype)
    real = dtype.kind == "f" and (weights is None or weights.dtype.char in "fd")
    if not (real and len(edges) > 1 and _suits_kernel(values, dtype, values.size)):
        return None
    return kernels_on("cpu", "tallies").bin_totals(values, edges, weights)


def long_product(a: Array, b: Array) -> Array:
    """`a @ b`, for vectors or matrices of one type whose shared axis is the long one."""
    return kernels_for(a, "product").long_product(a, b)


def gather_rows(shards: Sequence[np.ndarray], positions: np.ndarray, out: np.ndarray) -> None:
    """Write `np.concatenate(shards)[positions]` into the C-ordered `out`, on the host.

    The shards are vectors or matrices of its type, with any strides. The positions must be in range, from 0.
    """
    kernels_on("cpu", "gathering").gather_rows(shards, positions, out)
