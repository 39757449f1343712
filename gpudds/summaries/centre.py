"""The count and mean of some rows."""

from math import sqrt
from typing import NamedTuple

import numpy as np


class Centre(NamedTuple):
    """The mean is `origin + offset`, kept apart: their float64 sum loses digits on a column of timestamps."""

    rows: float
    """Their number, or the sum of their weights."""
    origin: np.ndarray
    offset: np.ndarray

    @classmethod
    def at(cls, point: np.ndarray, rows: float = 0) -> "Centre":
        return cls(rows, point, np.zeros_like(point))

    @property
    def mean(self) -> np.ndarray:
        return self.origin + self.offset


def merge_centres(a: Centre, b: Centre) -> tuple[Centre, np.ndarray]:
    """The centre of both groups, and the row whose outer product is the scatter between them."""
    if a.rows < b.rows:
        a, b = b, a
    rows = a.rows + b.rows
    difference = (b.origin - a.origin) + (b.offset - a.offset)
    share = b.rows / rows if rows else 0.0
    return Centre(rows, a.origin, a.offset + difference * share), difference * sqrt(a.rows * share)
