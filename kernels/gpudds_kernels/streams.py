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


class Words:
    """The strings that NULs part in `text`, as bytes in one buffer."""

    def __init__(self, text: str) -> None:
        padding = 16
        self._bytes = text.encode("utf-8", "surrogatepass") + bytes(padding)
        self._ends = np.flatnonzero(np.frombuffer(self._bytes, np.uint8)[: 1 - padding] == 0)

    def __len__(self) -> int:
        return len(self._ends)

    def at(self, places: np.ndarray) -> list[str]:
        starts = np.where(places, self._ends[places - 1] + 1, 0)
        spans = zip(starts.tolist(), self._ends[places].tolist(), strict=True)
        return [self._bytes[start:stop].decode("utf-8", "surrogatepass") for start, stop in spans]

    def numbered(self) -> tuple[np.ndarray, np.ndarray]:
        """As `numbered`, with the place of each distinct string's first occurrence."""
        by_eights = np.frombuffer(self._bytes, np.uint64, len(self._bytes) // 8)
        return _numbered(kernels_on("cpu", "hulls").number_words, len(self), by_eights, self._ends)


def numbered_words(words: Sequence[str]) -> tuple[np.ndarray, np.ndarray] | None:
    """`Words.numbered`, or None if a string holds a NUL."""
    packed = Words("\0".join(words))
    return packed.numbered() if len(packed) == len(words) else None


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
    kernels, places = kernels_on("cpu", "hulls"), np.empty(len(codes), np.int64)
    places = places[: kernels.find_records(codes, starts, counts, end, np.zeros(distinct), places)]
    corners, tops = np.empty(len(places), bool), np.full(distinct, len(places))
    kernels.mark_corners(codes.take(places), starts.take(places), counts.take(places), end, tops, corners)
    return places.compress(corners)
