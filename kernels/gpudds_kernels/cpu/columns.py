"""Counts, sums and sums of squares of columns, in one pass at the speed of memory."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numba import types
from numba.extending import register_jitable
from numpy.lib.stride_tricks import as_strided

from gpudds_kernels.cpu.compiler import kernel, reads, writes

WIDTH = 128
"""Short rows are laid end to end up to this length, which fills the vector registers."""

SHORT_COLUMN = 1 << 13
"""A column of up to this length does not repay the setting up of `_add_rows`."""

STEPS_AT_ONCE = 64
"""Rows are added a batch at a time, so that rounding grows slowly, and copied rows give the same bits."""


@register_jitable(fastmath=False)
def _term(value: Any, origin: float, skip_nan: bool) -> tuple[float, float]:
    difference = np.float64(value) - origin
    skipped = skip_nan & (difference != difference)
    return 0.0 if skipped else 1.0, 0.0 if skipped else difference


@register_jitable
def _folded_width(p: int) -> int:
    whole = p * (8 // min(p & -p, 8))  # Rows that make whole vectors leave no remainder to a scalar loop.
    unit = whole if whole <= 4 * WIDTH else p
    return max(WIDTH // unit, 1) * unit


@register_jitable
def _batch_values(p: int) -> int:
    return STEPS_AT_ONCE * 4 * _folded_width(p)


@register_jitable
def _add_rows(flat: Any, origin: Any, skip_nan: bool, sums_only: bool, out: Any) -> None:
    """Add a C-ordered matrix's terms to `out`, which has a column for each of its columns."""
    p = len(origin)
    width = _folded_width(p)
    steps = len(flat) // (4 * width)
    if steps:
        shift, counts, sums, squares = np.empty(width), np.zeros(width), np.zeros(width), np.zeros(width)
        for first in range(0, width, p):
            for j in range(p):
                shift[first + j] = origin[j]
        for step in range(steps):
            # Four terms for each update of a sum.
            a, b = flat[step * width :], flat[(steps + step) * width :]
            c, d = flat[(2 * steps + step) * width :], flat[(3 * steps + step) * width :]
            if sums_only:
                for j in range(width):
                    sums[j] += (np.float64(a[j]) + np.float64(b[j])) + (np.float64(c[j]) + np.float64(d[j]))
            else:
                for j in range(width):
                    (na, da), (nb, db) = _term(a[j], shift[j], skip_nan), _term(b[j], shift[j], skip_nan)
                    (nc, dc), (nd, dd) = _term(c[j], shift[j], skip_nan), _term(d[j], shift[j], skip_nan)
                    counts[j] += (na + nb) + (nc + nd)
                    sums[j] += (da + db) + (dc + dd)
                    squares[j] += (da * da + db * db) + (dc * dc + dd * dd)
        for j in range(p):
            count, total, square = 0.0, 0.0, 0.0
            for k in range(j, width, p):
                count, total, square = count + counts[k], total + sums[k], square + squares[k]
            out[0, j], out[1, j], out[2, j] = out[0, j] + count, out[1, j] + total, out[2, j] + square
    for first in range(4 * width * steps, len(flat), p):
        for j in range(p):
            count, term = _term(flat[first + j], origin[j], skip_nan)
            out[0, j], out[1, j], out[2, j] = out[0, j] + count, out[1, j] + term, out[2, j] + term * term


@register_jitable(fastmath={"reassoc"})
def _short_sums(values: Any, origin: float, skip_nan: bool) -> tuple[float, float, float]:
    counts, sums, squares = 0.0, 0.0, 0.0
    for i in range(len(values)):
        count, term = _term(values[i], origin, skip_nan)
        counts, sums, squares = counts + count, sums + term, squares + term * term
    return counts, sums, squares


@kernel(reads, types.int64, types.int64, reads("f8"), types.boolean, types.boolean, writes("f8", 2))
def _column_sums(
    flat: Any, rows: int, stride: int, origin: Any, skip_nan: bool, sums_only: bool, out: Any
) -> None:
    """`flat` holds columns that start `stride` apart, or with a stride of 0 a C-ordered matrix."""
    group = 1 if stride else len(origin)
    size, batch = rows * group, _batch_values(group)
    for k, j in enumerate(range(0, len(origin), group)):
        for first in range(0, size, batch):
            values = flat[k * stride + first : k * stride + min(first + batch, size)]
            if group > 1 or len(values) > SHORT_COLUMN:
                _add_rows(values, origin[j : j + group], skip_nan, sums_only, out[:, j : j + group])
                continue
            counts, sums, squares = _short_sums(values, origin[j], skip_nan)
            out[0, j], out[1, j], out[2, j] = out[0, j] + counts, out[1, j] + sums, out[2, j] + squares


def _copied_sums(x: np.ndarray, origin: np.ndarray, skip_nan: bool, sums_only: bool) -> Iterator[np.ndarray]:
    """The sums of each panel of columns. A panel's width does not change the order of its additions."""
    n, p = x.shape
    by_columns = p > 1 and abs(x.strides[0]) < abs(x.strides[1])
    group = 1 if by_columns else p
    rows = _batch_values(group) // group
    panels = max(min(n * p // rows, p) if by_columns else p // (4 * WIDTH + 1), 1)
    for left, right in pairwise(p * k // panels for k in range(panels + 1)):
        out = np.zeros((3, right - left))
        for first in range(0, n, rows):
            part = x[first : first + rows, left:right]
            flat = part.flatten("F" if by_columns else "C")
            _column_sums(
                flat, len(part), len(part) * by_columns, origin[left:right], skip_nan, sums_only, out
            )
        yield out


def column_sums(
    x: np.ndarray, origin: np.ndarray | None, skip_nan: bool, sums_only: bool = False
) -> np.ndarray:
    """With `sums_only`, which takes no origin and skips nothing, the other two rows mean nothing."""
    n, p = x.shape
    out, origin = np.zeros((3, p)), np.zeros(p) if origin is None else origin
    stride, uneven = divmod(x.strides[1], x.itemsize)
    if x.flags.c_contiguous and x.flags.aligned:
        _column_sums(x.ravel(), n, 0, origin, skip_nan, sums_only, out)
    elif x.strides[0] == x.itemsize and stride > 0 and not uneven and x.flags.aligned:
        flat = as_strided(x, ((p - 1) * stride + n,), x.strides[:1], writeable=False)
        _column_sums(flat, n, stride, origin, skip_nan, sums_only, out)
    else:
        np.concatenate(list(_copied_sums(x, origin, skip_nan, sums_only)), axis=1, out=out)
    return out


@kernel(writes, types.int64, types.boolean)
def _run_down(flat: Any, width: int, multiply: bool) -> None:
    total = flat[0]
    for i in range(width, len(flat)):
        if width > 1:  # One column's total stays in a register.
            total = flat[np.uint64(i - width)]
        total = total * flat[np.uint64(i)] if multiply else total + flat[np.uint64(i)]
        flat[np.uint64(i)] = total


def run_down(x: np.ndarray, multiply: bool) -> None:
    if x.flags.c_contiguous and x.dtype.char in "dl":
        # NumPy would walk down one column at a time, and hold the GIL.
        _run_down(x.reshape(-1), x.size // len(x), multiply)
    else:
        (x.cumprod if multiply else x.cumsum)(axis=0, dtype=x.dtype, out=x)
