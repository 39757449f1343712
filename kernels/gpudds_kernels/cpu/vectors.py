"""Totals of a table's columns, many to a call. They are read where they lie, by address.

A group's rows are those with its code. With no codes, all the rows are one group.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from gpudds_kernels.cpu.compiler import kernel, reads, writes
from gpudds_kernels.cpu.simd import I32, pointer, splat

STEP_BYTES = 128
"""Running extremes are kept side by side in a vector of this size."""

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
def values_at(typing: Any, like: Any, address: Any) -> Any:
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
        values, counts, sums = values_at(like, addresses[j]), out[j, 0], out[j, 1]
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
        values, lows, highs = values_at(like, addresses[j]), out[j, 1], out[j, 2]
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


def _kept(builder: Any, operator: str, new: Any, old: Any) -> Any:
    compare = builder.icmp_signed if isinstance(new.type.element, ir.IntType) else builder.fcmp_ordered
    return builder.select(compare(operator, new, old), new, old)


@intrinsic
def _widened_by_steps(typing: Any, least: Any, most: Any, address: Any, steps: Any) -> Any:
    """`_widened` by many values. A compiler does not vectorise a float's minimum by itself."""
    lanes = 8 * STEP_BYTES // least.bitwidth

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        running = [cgutils.alloca_once_value(builder, splat(builder, end, lanes)) for end in arguments[:2]]
        base = pointer(builder, arguments[2], vector := ir.VectorType(arguments[0].type, lanes))
        with cgutils.for_range(builder, arguments[3]) as loop:
            values = builder.load(builder.gep(base, [loop.index]), align=1)
            for operator, slot in zip("<>", running, strict=True):
                builder.store(_kept(builder, operator, values, builder.load(slot)), slot)
        ends = []
        for operator, slot in zip("<>", running, strict=True):
            end = builder.load(slot)
            for bit in range(lanes.bit_length() - 1):
                partners = ir.VectorType(I32, lanes)([lane ^ (1 << bit) for lane in range(lanes)])
                end = _kept(builder, operator, builder.shuffle_vector(end, vector(None), partners), end)
            ends.append(builder.extract_element(end, I32(0)))
        return context.make_tuple(builder, signature.return_type, ends)

    return types.UniTuple(least, 2)(least, most, types.int64, types.int64), build


@kernel(*_GROUPED, writes("u1", 3))
def _ranges(like: Any, addresses: Any, rows: int, codes: Any, out: Any) -> None:
    lanes = STEP_BYTES // like.itemsize
    steps = (rows - len(codes)) // lanes
    for j in range(len(addresses)):
        values = values_at(like, addresses[j])
        least, most = values_at(like, out[j, 0].ctypes.data), values_at(like, out[j, 1].ctypes.data)
        for i in range(len(codes)):
            group = np.uint32(codes[i])
            least[group], most[group] = _widened(least[group], most[group], values[i])
        low, high = _widened_by_steps(least[0], most[0], addresses[j], steps)
        for i in range(len(codes) + lanes * steps, rows):
            low, high = _widened(low, high, values[i])
        least[0], most[0] = low, high


def no_range(dtype: np.dtype) -> tuple[Any, Any]:
    """The least and the greatest of no values."""
    return (np.inf, -np.inf) if dtype.kind == "f" else (np.iinfo(dtype).max, np.iinfo(dtype).min)


def ranges(columns: Columns, codes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """(columns, 2, groups): the least and the greatest value other than NaN."""
    out = np.empty((len(columns.addresses), 2, len(sizes)), columns.like.dtype)
    out[:, 0], out[:, 1] = no_range(out.dtype)
    if len(sizes):
        _ranges(*columns, codes[:0] if len(sizes) == 1 else codes, out.view(np.uint8))
    return out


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
        values, origins, totals, squares = values_at(like, addresses[j]), out[j, 1], out[j, 2], out[j, 3]
        for i in range(len(codes)):
            group = np.uint32(codes[i])
            deviation = _deviation(values[i], origins[group])
            totals[group] += deviation
            squares[group] += deviation * deviation
        for start in range(len(codes), rows, RUN):
            total, square = _run_deviations(values, start, min(start + RUN, rows), origins[0])
            totals[0] += total
            squares[0] += square
        counts = out[j, 0]
        for k in range(len(counts)):
            offset = totals[k] / max(counts[k], 1.0)
            left = squares[k] - totals[k] * offset
            totals[k], squares[k] = offset, 0.0 if left < 0 else left


def spreads(columns: Columns, codes: np.ndarray, counts: np.ndarray, origins: np.ndarray) -> np.ndarray:
    """(columns, 4, groups): `counts`, `origins`, the means' offsets, and the squares about the means."""
    out = np.zeros((len(origins), 4, origins.shape[1]))
    out[:, 0], out[:, 1] = counts, origins
    _deviations(*columns, codes, out)
    return out


@kernel(reads("f8", 3), reads("f8", 3), writes("f8", 3))
def _merge_spreads(left: Any, right: Any, out: Any) -> None:
    for j in range(len(out)):
        a, b = left[j], right[j]
        for group in range(out.shape[2]):
            count, origin = a[0, group] + b[0, group], a[1, group] if a[0, group] > 0 else b[1, group]
            gap = (b[1, group] - origin) + (b[2, group] - a[2, group])
            shift = gap * (b[0, group] / max(count, 1.0))
            out[j, 0, group], out[j, 1, group], out[j, 2, group] = count, origin, a[2, group] + shift
            out[j, 3, group] = (a[3, group] + b[3, group]) + shift * (gap * a[0, group])


def merge_spreads(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The `spreads` of two sets of rows together."""
    _merge_spreads(a, b, out := np.empty_like(a))
    return out


@kernel(lambda dtype: reads(dtype, 2), reads("i4"), types.int64, types.int64)
def _scatter(values: Any, places: Any, address: int, count: int) -> None:
    for j in range(len(values)):
        out = values_at(values, address + j * count * values.itemsize)
        for i in range(len(places)):
            out[np.uint32(places[i])] = values[j, i]


def scatter(values: np.ndarray, places: np.ndarray, out: np.ndarray) -> None:
    """`out[..., places] = values`, for contiguous arrays."""
    rows = values.view(f"u{values.itemsize}").reshape(-1, len(places))
    _scatter(rows, places, out.ctypes.data, out.shape[-1])
