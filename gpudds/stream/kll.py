"""Apache DataSketches' KLL sketch (Karnin, Lang and Liberty 2016), fed a sorted tile at a time.

KLL halves its items by sorting them and keeping every other one, from a random start. Halving a whole sorted
tile h times is keeping every 2^h-th item, which the tile's own device does far faster. That adds less error
than KLL's own halvings of short runs, so its bound stands.
"""

import copy
import os
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpudds.runtime.errors import require
from gpudds_kernels.arrays import Array, namespace, to_host

LEAST_K, MOST_K = 8, 65535


def sketch_type() -> Any:
    return require("datasketches", "stream").kll_doubles_sketch


def _at_level(k: int, items: np.ndarray, level: int, least: float, most: float) -> Any:
    """A sketch of sorted items that weigh 2^level each. Only its stored form can say so."""
    capacity = sum(max(((2 * k << depth) // 3**depth + 1) // 2, LEAST_K) for depth in range(level + 1))
    preamble_words, version, family, flags = 5, 1, 15, 0
    header = struct.pack(
        f"<4BHBxQHBx{level + 1}I2d",
        *(preamble_words, version, family, flags, k, LEAST_K, len(items) << level, k, level + 1),
        *[capacity - len(items)] * (level + 1),
        *(least, most),
    )
    return sketch_type().deserialize(header + items.astype("<f8").tobytes())


def _add(sketch: Any, values: Array) -> None:
    """A NaN, or in a long run an infinity, leaves the sketch's count short."""
    level = (2 * len(values) // (3 * sketch.k)).bit_length()  # It keeps from 3 k / 4 to 3 k / 2 values.
    whole = len(values) >> level << level if level else 0
    if whole:
        ordered = namespace(values).sort(values[:whole])
        ends = to_host(ordered[:: whole - 1]).astype(np.float64)
        if np.isfinite(ends).all():
            start = int.from_bytes(os.urandom(4)) % (1 << level)
            sketch.merge(_at_level(sketch.k, to_host(ordered[start :: 1 << level]), level, *ends))
    if whole < len(values):
        sketch.update(np.array(to_host(values[whole:]), np.float64))


class Sketches:
    """A sketch for each column. Unlike DataSketches' own, they can be pickled."""

    def __init__(self, each: Sequence[Any]) -> None:
        self.each = each

    @classmethod
    def empty(cls, k: int, columns: int) -> "Sketches":
        return cls([sketch_type()(k) for _ in range(columns)])

    @classmethod
    def from_bytes(cls, stored: Sequence[bytes]) -> "Sketches":
        return cls([sketch_type().deserialize(each) for each in stored])

    def to_bytes(self) -> list[bytes]:
        return [sketch.serialize() for sketch in self.each]

    def __reduce__(self) -> tuple[Any, ...]:
        return Sketches.from_bytes, (self.to_bytes(),)

    def add(self, tile: Array) -> None:
        for column, sketch in enumerate(self.each):
            _add(sketch, tile[:, column])

    def are_finite(self, count: int) -> bool:
        """Whether all `count` rows were."""
        return all(
            sketch.n == count and -np.inf < sketch.get_min_value() <= sketch.get_max_value() < np.inf
            for sketch in self.each
        )

    def merged(self, other: "Sketches") -> "Sketches":
        both = [copy.copy(sketch) for sketch in self.each]
        for sketch, more in zip(both, other.each, strict=True):
            sketch.merge(more)
        return Sketches(both)

    def at_ranks(self, ranks: np.ndarray) -> np.ndarray:
        """(ranks, columns): the values at these places in sorted order. The first and last are exact."""
        values = np.empty((len(ranks), len(self.each)))
        for column, sketch in zip(values.T, self.each, strict=True):
            column[:] = sketch.get_quantiles(((ranks + 0.5) / sketch.n).tolist(), inclusive=True)
            column[ranks == 0], column[ranks == sketch.n - 1] = sketch.get_min_value(), sketch.get_max_value()
        return values
