"""The kernels behind the stream sketches. Each step depends on the one before, so they run on the host."""

from collections.abc import Callable, Sequence

import numpy as np

from gpudds_kernels.dispatch import kernels_on


def _numbered(kernel: Callable[..., int], count: int, *items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    bits = (2 * count - 1 | 1).bit_length()
    distinct, codes = np.empty(count, np.int64), np.empty(count, np.int64)
    return distinct[: kernel(*items, np.zeros(1 << bits, np.int32), bits, distinct, codes)], codes


def numbered(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An int64 tile's distinct values in order of appearance, and each element's place among them."""
    return _numbered(kernels_on("cpu", "hulls").number_items, len(values), values)


def numbered_words(words: Sequence[str]) -> tuple[np.ndarray, np.ndarray] | None:
    """`numbered`, with the place of each distinct string's first occurrence. None if one holds a NUL."""
    text, padding = "\0".join(words).encode("utf-8", "surrogatepass"), 16
    padded = np.frombuffer(text + bytes(padding), np.uint8)
    ends = np.flatnonzero(padded[: len(text) + 1] == 0)
    if len(ends) != len(words):
        return None
    by_eights = padded[: len(padded) // 8 * 8].view(np.uint64)
    return _numbered(kernels_on("cpu", "hulls").number_words, len(ends), by_eights, ends)


def counts_from_here(codes: np.ndarray, distinct: int) -> tuple[np.ndarray, np.ndarray]:
    """How often each element's code occurs from that element on, and each code's total. All are int64."""
    counts, totals = np.empty(len(codes), np.int64), np.zeros(distinct, np.int64)
    kernels_on("cpu", "hulls").count_backwards(codes, counts, totals)
    return counts, totals


def lower_hulls(
    codes: np.ndarray, starts: np.ndarray, counts: np.ndarray, end: int, distinct: int
) -> np.ndarray:
    """The places of the points that are corners of their code's lower convex hull.

    Point j is (starts[j], -counts[j]), with the starts rising, and every hull ends at (end, 0).
    """
    corners = np.empty(len(codes), bool)
    kernels_on("cpu", "hulls").mark_corners(
        codes, starts, counts, end, np.full(distinct, len(codes)), corners
    )
    return np.flatnonzero(corners)
