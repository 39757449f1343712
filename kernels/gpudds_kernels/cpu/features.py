"""What the bootstrap sums: products of columns, totals by cluster, and the codes of labels."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from gpudds_kernels.cpu.compiler import any_matrix, kernel, reads, writes
from gpudds_kernels.cpu.simd import address, prefetch
from gpudds_kernels.resampling import ABSENT, MIXED

_STRIP_ROWS = 64
_MOST_IN_STRIPS = 24
_AHEAD = 48


@kernel(any_matrix, reads("f8"), reads("i8", 2), writes("f8", 2))
def _pair_products(x: Any, shift: Any, pairs: Any, out: Any) -> None:
    if len(pairs) > _MOST_IN_STRIPS:
        row = np.ones(x.shape[1] + 1)
        sides = np.empty((2, len(pairs)), np.uint32)
        for k in range(len(pairs)):
            sides[0, k], sides[1, k] = pairs[k, 0] % len(row), pairs[k, 1] % len(row)
        for i in range(len(x)):
            for j in range(x.shape[1]):
                row[j] = x[i, j] - shift[j]
            for k in range(len(pairs)):
                out[i, k] = row[sides[0, k]] * row[sides[1, k]]
        return
    # Columns lie along rows here, with the ones last, so that the inner loops are long however few they are.
    strip = np.ones((x.shape[1] + 1, _STRIP_ROWS))
    for first in range(0, len(x), _STRIP_ROWS):
        source, target = x[first : first + _STRIP_ROWS], out[first : first + _STRIP_ROWS]
        for j in range(x.shape[1]):
            origin = shift[j]
            for i in range(len(source)):
                strip[j, i] = source[i, j] - origin
        for k in range(len(pairs)):
            left, right = strip[pairs[k, 0]], strip[pairs[k, 1]]
            for i in range(len(source)):
                target[i, k] = left[i] * right[i]


def pair_products(x: np.ndarray, shift: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    out = np.empty((len(x), len(pairs)))
    _pair_products(x, shift, pairs, out)
    return out


@kernel(reads("f8", 2), reads("i8"), writes("f8", 2))
def add_to_groups(values: Any, groups: Any, totals: Any) -> None:
    for i in range(len(values)):
        prefetch(address(totals) + groups[min(i + _AHEAD, len(groups) - 1)] * totals.strides[0])
        group = np.uint64(groups[i])
        for j in range(values.shape[1]):
            totals[group, j] += values[i, j]


@kernel(reads("i8"), reads("i8"), writes("i4"))
def _common_labels(groups: Any, labels: Any, found: Any) -> None:
    for i in range(len(groups)):
        group, label = np.uint64(groups[i]), labels[i]
        found[group] = label if (found[group] == label) | (found[group] == ABSENT) else MIXED


def common_labels(groups: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    found = np.full(count, ABSENT, np.int32)
    _common_labels(groups, labels, found)
    return found


@register_jitable(forceinline=True)
def _slot(table: Any, label: int) -> Any:
    """The row of an open-addressed table of (label, code + 1) that holds `label`, or where it belongs."""
    mask = np.uint64(len(table) - 1)
    mixed = np.uint64(label) * np.uint64(0x9E3779B97F4A7C15)
    slot = ((mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9) >> np.uint64(24)) & mask
    while table[slot, 1] and table[slot, 0] != label:
        slot = (slot + np.uint64(1)) & mask
    return slot


@kernel(reads("i8"), writes("i8"), writes("i8", 2), reads("i8", 2), writes("i8"))
def _encode(labels: Any, codes: Any, table: Any, old_table: Any, progress: Any) -> None:
    """Go on from `progress`, the labels read and the distinct ones found, until the table is a third full."""
    for label, code in old_table:
        if code:
            slot = _slot(table, label)
            table[slot, 0], table[slot, 1] = label, code
    i, found = progress[0], progress[1]
    while i < len(labels) and 3 * found < len(table):
        slot = _slot(table, labels[np.uint64(i)])
        if not table[slot, 1]:
            found += 1
            table[slot, 0], table[slot, 1] = labels[i], found
        codes[np.uint64(i)] = table[slot, 1] - 1
        i += 1
    progress[0], progress[1] = i, found


def _factorize_by_hashing(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    codes, table, progress = np.empty_like(labels), np.zeros((256, 2), np.int64), np.zeros(2, np.int64)
    while progress[0] < len(labels):
        old_table, table = table, np.zeros((4 * len(table), 2), np.int64)
        _encode(labels, codes, table, old_table, progress)
    used = table[table[:, 1] > 0]
    distinct = np.empty(len(used), np.int64)
    distinct[used[:, 1] - 1] = used[:, 0]
    return distinct, codes


def factorize(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    least, most = (int(labels.min()), int(labels.max())) if len(labels) else (0, 0)
    if most - least > 2 * len(labels):
        return _factorize_by_hashing(np.ascontiguousarray(labels))
    places = labels - least if least else np.ascontiguousarray(labels)
    present = np.zeros(most - least + 1, bool)
    present[places] = True
    return np.flatnonzero(present) + least, places if present.all() else (present.cumsum() - 1).take(places)
