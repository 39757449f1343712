"""The lower convex hull of each item's cumulative count, with a stack for each item."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import register_jitable

from gpudds_kernels.cpu.compiler import kernel, reads, writes


@kernel(reads("i8"), writes("i8"), writes("i8"))
def count_backwards(codes: Any, counts: Any, totals: Any) -> None:
    for i in range(len(codes) - 1, -1, -1):
        code = np.uint64(codes[np.uint64(i)])
        totals[code] += 1
        counts[np.uint64(i)] = totals[code]


@register_jitable(forceinline=True)
def _product_at_least(a: int, b: int, c: int, d: int) -> bool:
    """Whether a b >= c d, exactly, though a long stream's products overflow."""
    if (a | b | c | d) >> 31:
        rough = float(a) * float(b) - float(c) * float(d)
        if abs(rough) > 2.0**62:
            return rough > 0
    return bool(np.int64(np.uint64(a) * np.uint64(b) - np.uint64(c) * np.uint64(d)) >= 0)


@register_jitable(forceinline=True)
def _popped(top: int, below: Any, starts: Any, counts: Any, start: int, count: int) -> int:
    """The top of a stack, once the points that a new one hides are gone."""
    while top >= 0 and below[np.uint64(top)] >= 0:
        b = np.uint64(top)
        a = np.uint64(below[b])
        if not _product_at_least(
            counts[a] - counts[b], start - starts[b], counts[b] - count, starts[b] - starts[a]
        ):
            break
        top = below[b]
    return top


@kernel(reads("i8"), reads("i8"), reads("i8"), types.int64, writes("i8"), writes("?"))
def mark_corners(codes: Any, starts: Any, counts: Any, end: int, tops: Any, corners: Any) -> None:
    below = np.empty(len(codes), np.int64)
    for i in range(len(codes)):
        code = np.uint64(codes[i])
        below[i] = _popped(tops[code], below, starts, counts, starts[i], counts[i])
        tops[code] = i
    for last in tops:
        top = _popped(last, below, starts, counts, end, 0)
        while top >= 0:
            corners[top] = True
            top = below[top]
