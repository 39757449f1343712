"""Merge sorted vectors, and search them.

Each step waits for the load of the step before, and no branch could be predicted. So both kernels keep
several independent chains of steps going at once, and choose by indexing a pair: the compiler turns any other
choice into a branch.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numba import types
from numba.extending import register_jitable

from gpudds_kernels.cpu.compiler import kernel, reads, writes

MERGES_AT_ONCE = 6
SEARCHES_AT_ONCE = 64

Run = Sequence[np.ndarray]


@register_jitable
def _precedes(a: Any, b: Any) -> bool:
    """NumPy's order, in which NaN comes last."""
    return (not a >= b) & (a == a)


@register_jitable
def _taken_from_first(a: Any, b: Any, count: int) -> int:
    """How many of the merge's first `count` values come from `a`."""
    low, high = max(count - len(b), 0), min(count, len(a))
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if _precedes(b[count - middle - 1], a[middle]) else (middle + 1, high)
    return low


def _merge(a: Any, b: Any, out: Any, a_labels: Any, b_labels: Any, labels: Any) -> None:
    """Neither is empty. Each chain writes a stretch of `out`, and the last may overlap the one before."""
    m, n, steps = np.uint64(len(a)), np.uint64(len(b)), -(-len(out) // MERGES_AT_ONCE)
    firsts, taken = np.empty(MERGES_AT_ONCE, np.uint64), np.empty(MERGES_AT_ONCE, np.uint64)
    pair, label_pair, one = np.empty(2, a.dtype), np.empty(2, np.int64), np.uint64(1)
    for chain in range(MERGES_AT_ONCE):
        first = min(chain * steps, len(out) - steps)
        firsts[chain], taken[chain] = first, _taken_from_first(a, b, first)
    for step in range(steps):
        for chain in range(MERGES_AT_ONCE):
            place, used = firsts[chain] + np.uint64(step), taken[chain]
            i, j = min(used, m - one), min(place - used, n - one)
            left, right = a[i], b[j]
            from_a = np.uint64((used < m) & ((place - used >= n) | (not _precedes(right, left))))
            pair[0], pair[1] = right, left
            out[place], taken[chain] = pair[from_a], used + from_a
            if len(labels):
                label_pair[0], label_pair[1] = b_labels[j], a_labels[i]
                labels[place] = label_pair[from_a]


def _search(table: Any, values: Any, right: bool, found: Any) -> None:
    """The table is not empty."""
    moves = np.zeros(2, np.int64)
    for first in range(0, len(values), SEARCHES_AT_ONCE):
        keys, places = values[first : first + SEARCHES_AT_ONCE], found[first : first + SEARCHES_AT_ONCE]
        for k in range(len(keys)):
            places[k] = 0
        choices = len(table) + 1
        while choices > 1:
            half = moves[1] = choices // 2
            for k in range(len(keys)):
                entry = table[np.uint64(places[k] + half - 1)]
                beyond = not _precedes(keys[k], entry) if right else _precedes(entry, keys[k])
                places[k] += moves[np.uint64(beyond)]
            choices -= half


@cache
def _merge_of(dtype: np.dtype) -> Any:
    return kernel(reads(dtype), reads(dtype), writes(dtype), reads("i8"), reads("i8"), writes("i8"))(_merge)


@cache
def _search_of(dtype: np.dtype) -> Any:
    return kernel(reads(dtype), reads(dtype), types.boolean, writes("i8"))(_search)


def merge_runs(runs: Sequence[Run]) -> Run:
    """In pairs. None is empty. Their byte orders may differ, as joining shards makes them native."""
    if len(runs) == 1:
        return [np.ascontiguousarray(column, column.dtype.newbyteorder("=")) for column in runs[0]]
    a, b = merge_runs(runs[: len(runs) // 2]), merge_runs(runs[len(runs) // 2 :])
    out = [np.empty(len(a[0]) + len(b[0]), column.dtype) for column in a]
    labels = (a[1], b[1], out[1]) if len(a) > 1 else [np.empty(0, np.int64)] * 3
    _merge_of(out[0].dtype)(a[0], b[0], out[0], *labels)
    return out


def search_sorted(table: np.ndarray, values: np.ndarray, right: bool) -> np.ndarray:
    dtype, found = np.promote_types(table.dtype, values.dtype), np.empty(values.shape, np.int64)
    table, values = np.ascontiguousarray(table, dtype), np.ascontiguousarray(values, dtype)
    _search_of(dtype)(table, values.reshape(-1), right, found.reshape(-1))
    return found
