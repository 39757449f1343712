"""Number a tile's items, and find the lower convex hull of each one's cumulative count."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import register_jitable

from gpudds_kernels.cpu.compiler import kernel, reads, writes


@kernel(reads("i8"), writes("i4"), types.int64, writes("i8"), writes("i8"))
def number_items(values: Any, table: Any, bits: int, distinct: Any, codes: Any) -> int:
    """`table` is 2^bits zeros, more than the values. It holds codes plus 1, and so stays in the cache."""
    mask, shift, found = np.uint64(len(table) - 1), np.uint64(64 - bits), 0
    for i in range(len(values)):
        mixed = np.uint64(values[i]) * np.uint64(0x9E3779B97F4A7C15)
        slot = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9) >> shift
        # A new value is written in advance, so that an empty slot needs no branch of its own.
        distinct[np.uint64(found)] = values[i]
        while True:
            code = table[slot] - 1 if table[slot] else found
            if distinct[np.uint64(code)] == values[i]:
                break
            slot = (slot + np.uint64(1)) & mask
        table[slot], codes[i] = code + 1, code
        found += code == found
    return found


@register_jitable(forceinline=True)
def _eight_bytes(text: Any, start: int, left: int) -> Any:
    """Or the `left` that are wanted, if those are fewer, from byte `start` of a little-endian text."""
    at, shift, one = np.uint64(start >> 3), np.uint64(8 * (start & 7)), np.uint64(1)
    whole = (text[at] >> shift) | (text[at + one] << one << (np.uint64(63) - shift))
    return whole << np.uint64(64 - 8 * min(left, 8))


@kernel(reads("u8"), reads("i8"), writes("i4"), types.int64, writes("i8"), writes("i8"))
def number_words(text: Any, ends: Any, table: Any, bits: int, firsts: Any, codes: Any) -> int:
    """`number_items`, for the words that end at the bytes `ends`. Each has one zero byte, at its end."""
    mask, shift, found = np.uint64(len(table) - 1), np.uint64(64 - bits), 0
    hashes, starts, start = np.empty(len(ends), np.uint64), np.empty(len(ends), np.int64), 0
    for i in range(len(ends)):
        size, mixed = ends[i] + 1 - start, np.uint64(0)
        for j in range(0, size, 8):
            mixed = (mixed ^ _eight_bytes(text, start + j, size - j)) + np.uint64(size)
            mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
        slot, code = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9) >> shift, found
        while table[slot]:
            held = np.uint64(table[slot] - 1)
            if hashes[held] == mixed:
                differ = np.uint64(0)
                for j in range(0, size, 8):  # The other word comes earlier, so this stays within the text.
                    differ |= _eight_bytes(text, start + j, size - j) ^ _eight_bytes(
                        text, starts[held] + j, size - j
                    )
                if not differ:
                    code = table[slot] - 1
                    break
            slot = (slot + np.uint64(1)) & mask
        if code == found:
            table[slot], hashes[found], starts[found], firsts[found] = found + 1, mixed, start, i
            found += 1
        codes[i], start = code, start + size
    return found


@kernel(reads("i8"), writes("i8"), writes("i8"))
def count_backwards(codes: Any, counts: Any, totals: Any) -> None:
    for i in range(len(codes) - 1, -1, -1):
        code = np.uint64(codes[np.uint64(i)])
        totals[code] += 1
        counts[np.uint64(i)] = totals[code]


@kernel(reads("i8"), reads("i8"), reads("i8"), types.int64, writes("f8"), writes("i8"))
def find_records(codes: Any, starts: Any, counts: Any, end: int, best: Any, places: Any) -> int:
    """A corner's frequency is above those of its code's earlier points. This test of that needs no branch."""
    found = 0
    for i in range(len(codes)):
        code, frequency = np.uint64(codes[i]), counts[i] / (end - starts[i])
        places[np.uint64(found)] = i
        found += frequency >= best[code] * (1 - 1e-15)  # So that no rounding can lose one.
        best[code] = max(best[code], frequency)
    return found


@register_jitable(forceinline=True)
def _product_at_least(a: int, b: int, c: int, d: int) -> bool:
    """Whether a b >= c d, exactly, though a long stream's products overflow."""
    if (a | b | c | d) >> 31:
        rough = float(a) * float(b) - float(c) * float(d)
        if abs(rough) > 2.0**62:
            return rough > 0
    return bool(np.int64(np.uint64(a) * np.uint64(b) - np.uint64(c) * np.uint64(d)) >= 0)


@kernel(reads("i8"), reads("i8"), reads("i8"), types.int64, writes("i8"), writes("?"))
def mark_corners(codes: Any, starts: Any, counts: Any, end: int, tops: Any, corners: Any) -> None:
    """Each code has a stack of corners, which grows backwards from the end. `tops` starts at len(codes)."""
    n = len(codes)
    below = np.empty(n, np.int64)
    for i in range(n - 1, -1, -1):
        new = np.uint64(i)
        code, start, count = np.uint64(codes[new]), starts[new], counts[new]
        top = tops[code]
        while top < n:
            b = np.uint64(top)
            c = np.uint64(min(below[b], n - 1))
            later, rest = (starts[c], counts[c]) if below[b] < n else (end, 0)
            if not _product_at_least(
                count - counts[b], later - starts[b], counts[b] - rest, starts[b] - start
            ):
                break
            corners[b] = False
            top = below[b]
        below[new], tops[code], corners[new] = top, i, True
