"""Sorts, made of NumPy's sort of plain values, which uses vector registers, and a merge."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from gpudds_kernels.cpu.compiler import kernel, reads, writes

LEAST_VALUES = 1 << 11
LEAST_LANE = 16

LEAST_MERGED = 1 << 16
"""Fewer values are sorted again, which spares a compilation."""

Run = Sequence[np.ndarray]


def sorted_along(x: np.ndarray, axis: int) -> np.ndarray:
    lanes = x.copy("C" if axis else "F")  # NumPy would copy a strided lane out, and back again.
    lanes.sort(axis)
    return lanes


def _keys(lanes: np.ndarray) -> np.ndarray:
    """New integers in the values' order. The two zeros are equal, and so are the NaNs, which come last."""
    if lanes.dtype.kind != "f":
        return lanes.astype(lanes.dtype.newbyteorder("="))
    with np.errstate(invalid="ignore"):
        keys = (lanes + 0.0).view(f"i{lanes.itemsize}")
    most, signs = np.iinfo(keys.dtype).max, keys >> (8 * keys.itemsize - 1)
    signs &= most
    keys ^= signs
    if (missing := np.isnan(lanes)).any():
        keys[missing] = most
    return keys


def _settle(lanes: np.ndarray, order: np.ndarray, alike: np.ndarray) -> None:
    """Sort the places that are `alike` with a neighbour by their values. They are nearly in order already."""
    doubtful = np.append(alike, False)
    doubtful[1:] |= alike
    slots, flat = np.flatnonzero(doubtful), order.reshape(-1)
    places, starts = flat[slots], slots // order.shape[-1] * order.shape[-1]
    flat[slots] = places[np.lexsort((lanes.reshape(-1)[starts + places], starts))]


def stable_order(x: np.ndarray, axis: int) -> np.ndarray:
    """Each value's leading bits and its position share one word, and the words are sorted."""
    length = x.shape[axis]
    if x.itemsize not in (4, 8) or x.dtype.kind == "c" or x.size < LEAST_VALUES or length < LEAST_LANE:
        return x.argsort(axis, kind="stable")
    lanes = np.ascontiguousarray(x.swapaxes(axis, -1))
    keys, place_bits = _keys(lanes), (length - 1).bit_length()
    keys -= keys.min()  # It may wrap around, and is then right as an unsigned number.
    words = keys.view(f"u{keys.itemsize}")
    bits = int(words.max()).bit_length() + place_bits
    words = words.astype(np.uint32 if bits <= 32 else np.uint64, copy=False)
    if bits > 64:
        words >>= bits - 64
    words <<= place_bits
    words |= np.arange(length, dtype=words.dtype)
    words.sort()
    if bits > 64:
        alike = (words.reshape(-1)[1:] ^ words.reshape(-1)[:-1]) < 1 << place_bits
    words &= (1 << place_bits) - 1
    order = words.view(np.int64) if bits > 32 else words.astype(np.int64)
    if bits > 64:
        _settle(lanes, order, alike)
    return order.swapaxes(axis, -1)


def _merge(a: Any, b: Any, out: Any, a_labels: Any, b_labels: Any, labels: Any) -> None:
    """It works from both ends at once, without branches, since each step waits for the one before."""
    u, labelled = np.uint64, len(labels) > 0
    i, j, m, n = 0, 0, len(a), len(b)
    while n and b[n - 1] != b[n - 1]:
        n -= 1
    while m and a[m - 1] != a[m - 1]:
        m -= 1
    numbers_a, numbers_b = m, n
    while i < m and j < n:
        for _ in range(min(m - i, n - j)):
            low_a, low_b, high_a, high_b = a[u(i)], b[u(j)], a[u(m - 1)], b[u(n - 1)]
            from_b, from_a = np.int64(low_b < low_a), np.int64(high_a > high_b)
            out[u(i + j)] = low_b if low_b < low_a else low_a
            out[u(m + n - 1)] = high_a if high_a > high_b else high_b
            if labelled:
                first, last = a_labels[u(i)], b_labels[u(n - 1)]
                labels[u(i + j)] = first + from_b * (b_labels[u(j)] - first)
                labels[u(m + n - 1)] = last + from_a * (a_labels[u(m - 1)] - last)
            i, j, m, n = i + 1 - from_b, j + from_b, m - from_a, n - 1 + from_a
    # What is left of either goes in the middle, and then come the NaNs.
    for values, own, start, stop, shift in (
        (a, a_labels, i, m, j),
        (b, b_labels, j, n, i),
        (a, a_labels, numbers_a, len(a), numbers_b),
        (b, b_labels, numbers_b, len(b), len(a)),
    ):
        for k in range(start, stop):
            out[u(k + shift)] = values[u(k)]
            if labelled:
                labels[u(k + shift)] = own[u(k)]


@cache
def _merge_of(dtype: np.dtype) -> Any:
    return kernel(reads(dtype), reads(dtype), writes(dtype), reads("i8"), reads("i8"), writes("i8"))(_merge)


def merge_in_pairs(runs: Sequence[Run]) -> Run:
    if len(runs) == 1:
        return [np.ascontiguousarray(column) for column in runs[0]]
    a, b = merge_in_pairs(runs[: len(runs) // 2]), merge_in_pairs(runs[len(runs) // 2 :])
    out = [np.empty(len(a[0]) + len(b[0]), column.dtype) for column in a]
    labels = (a[1], b[1], out[1]) if len(a) > 1 else [np.empty(0, np.int64)] * 3
    _merge_of(out[0].dtype)(a[0], b[0], out[0], *labels)
    return out


def can_merge(runs: Sequence[Run]) -> bool:
    typed = all(run[0].dtype.isnative and run[0].dtype.char in "ilqILQfd" for run in runs)
    return typed and sum(len(run[0]) for run in runs) >= LEAST_MERGED
