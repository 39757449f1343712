"""Totals and gathers of a table's columns, many to a call. They are read where they lie, by address.

A group's rows are those with its code. With no codes, all the rows are one group.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic, register_jitable

from gpudds_kernels.cpu.compiler import kernel, reads, writes

LANES = 64
"""Running extremes are kept side by side, since a compiler does not vectorise a float's minimum."""

RUN = 2048
"""Sums are added in two levels, so that rounding grows slowly with the number of rows."""


class Columns(NamedTuple):
    """Contiguous vectors of `rows` values of the type of `like`. The caller keeps them alive."""

    like: np.ndarray
    addresses: np.ndarray
    rows: int


_GROUPED = (reads, reads("i8"), types.int64, reads("i4"))
"""A kernel's first arguments: the fields of `Columns`, and the codes."""


@intrinsic
def _pointer(typing: Any, like: Any, address: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[1], context.get_value_type(signature.return_type))

    return types.CPointer(like.dtype)(like, types.int64), build


@register_jitable(fastmath={"reassoc"})
def _run_sum(values: Any, start: int, stop: int) -> tuple[int, float]:
    missing, total = 0, 0.0
    for i in range(start, stop):
        value = np.float64(values[i])
        missing += value != value
        total += value if value == value else 0.0
    return missing, total


@kernel(*_GROUPED, writes("f8", 3))
def _float_sums(like: Any, addresses: Any, rows: int, codes: Any, out: Any) -> None:
    for j in range(len(addresses)):
        values, counts, sums = _pointer(like, addresses[j]), out[j, 0], out[j, 1]
        for i in range(len(codes)):
            if values[i] == values[i]:
                sums[np.uint32(codes[i])] += values[i]
            else:
                counts[codes[i]] -= 1
        for start in range(len(codes), rows, RUN):
            missing, total = _run_sum(values, start, min(start + RUN, rows))
            counts[0] -= missing
            sums[0] += total


@kernel(*_GROUPED, writes("i8", 3))
def _integer_sums(like: Any, addresses: Any, rows: int, codes: Any, out: Any) -> None:
    for j in range(len(addresses)):
        values, lows, highs = _pointer(like, addresses[j]), out[j, 1], out[j, 2]
        for i in range(len(codes)):
            value = np.int64(values[i])
            if like.itemsize < 8:
                lows[np.uint32(codes[i])] += value
            else:
                lows[np.uint32(codes[i])] += value & 0xFFFFFFFF
                highs[np.uint32(codes[i])] += value >> 32
        if not len(codes) and rows:
            low = high = np.int64(0)
            for i in range(rows):
                low, high = low + (np.int64(values[i]) & 0xFFFFFFFF), high + (np.int64(values[i]) >> 32)
            lows[0], highs[0] = low, high


def sums(columns: Columns, codes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """(columns, totals, groups): the count of values other than NaN, and their sum.

    A sum of integers comes in two totals, `low + 2**32 * high`, which cannot overflow in 2**31 rows.
    """
    floats = columns.like.dtype.kind == "f"
    out = np.zeros((len(columns.addresses), 3 - floats, len(sizes)), np.float64 if floats else np.int64)
    out[:, 0] = sizes
    (_float_sums if floats else _integer_sums)(*columns, codes, out)
    return out


@register_jitable(forceinline=True)
def _widened(least: Any, most: Any, value: Any) -> tuple[Any, Any]:
    return value if value < least else least, value if value > most else most


@kernel(*_GROUPED, writes("u1", 3))
def _ranges(like: Any, addresses: Any, rows: int, codes: Any, out: Any) -> None:
    for j in range(len(addresses)):
        values = _pointer(like, addresses[j])
        least, most = _pointer(like, out[j, 0].ctypes.data), _pointer(like, out[j, 1].ctypes.data)
        for i in range(len(codes)):
            group = np.uint32(codes[i])
            least[group], most[group] = _widened(least[group], most[group], values[i])
        steps = (rows - len(codes)) // (4 * LANES)
        for step in range(steps):
            for lane in range(LANES):
                low, high = least[lane], most[lane]
                for k in range(4):
                    low, high = _widened(low, high, values[(4 * step + k) * LANES + lane])
                least[lane], most[lane] = low, high
        for i in range(len(codes) + 4 * LANES * steps, rows):
            least[0], most[0] = _widened(least[0], most[0], values[i])


def no_range(dtype: np.dtype) -> tuple[Any, Any]:
    """The least and the greatest of no values."""
    return (np.inf, -np.inf) if dtype.kind == "f" else (np.iinfo(dtype).max, np.iinfo(dtype).min)


def ranges(columns: Columns, codes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """(columns, 2, groups): the least and the greatest value other than NaN."""
    whole, dtype = len(sizes) == 1, columns.like.dtype
    out = np.empty((len(columns.addresses), 2, LANES if whole else len(sizes)), dtype)
    out[:, 0], out[:, 1] = no_range(dtype)
    _ranges(*columns, codes[:0] if whole else codes, out.view(np.uint8))
    if whole:
        out[:, 0, 0], out[:, 1, 0] = out[:, 0].min(axis=1), out[:, 1].max(axis=1)
    return out[..., : len(sizes)]


@register_jitable(fastmath=False)
def _deviation(value: Any, origin: float) -> float:
    return np.float64(value) - origin if value == value else 0.0


@register_jitable(fastmath={"reassoc"})
def _run_deviations(values: Any, start: int, stop: int, origin: float) -> tuple[float, float]:
    total = squares = 0.0
    for i in range(start, stop):
        deviation = _deviation(values[i], origin)
        total, squares = total + deviation, squares + deviation * deviation
    return total, squares


@kernel(*_GROUPED, writes("f8", 3))
def _deviations(like: Any, addresses: Any, rows: int, codes: Any, out: Any) -> None:
    for j in range(len(addresses)):
        values, origins, totals, squares = _pointer(like, addresses[j]), out[j, 1], out[j, 2], out[j, 3]
        for i in range(len(codes)):
            group = np.uint32(codes[i])
            deviation = _deviation(values[i], origins[group])
            totals[group] += deviation
            squares[group] += deviation * deviation
        for start in range(len(codes), rows, RUN):
            total, square = _run_deviations(values, start, min(start + RUN, rows), origins[0])
            totals[0] += total
            squares[0] += square


def deviations(columns: Columns, codes: np.ndarray, counts: np.ndarray, origins: np.ndarray) -> np.ndarray:
    """(columns, 4, groups): `counts`, `origins`, and the deviations' sum and sum of squares."""
    out = np.zeros((len(origins), 4, origins.shape[1]))
    out[:, 0], out[:, 1] = counts, origins
    _deviations(*columns, codes, out)
    return out


@kernel(writes, reads("i8"), reads("i8"))
def _gather(out: Any, addresses: Any, positions: Any) -> None:
    for j in range(len(addresses)):
        values, column = _pointer(out, addresses[j]), out[j * len(positions) :]
        for i in range(len(positions)):
            column[i] = values[positions[i]]


def gather(columns: Columns, positions: np.ndarray, out: Any) -> None:
    """Fill the buffer `out` with the values at `positions`, which are in range, one column after another."""
    _gather(np.frombuffer(out, f"u{columns.like.itemsize}"), columns.addresses, positions)
