"""Settle the centre and the scale that a decomposition works with."""

from math import sqrt

import numpy as np

from gpudds.containers.observations import Observations
from gpudds.linalg.axes import Standard, about
from gpudds.linalg.scatter import check_tiny_columns, norm, squares_are_safe
from gpudds.summaries.moments import Moments

SCALED = "scaled to unit variance"


def standardise(
    rows: Observations, moments: Moments, point: np.ndarray | None, scale: np.ndarray | bool
) -> tuple[Standard, float] | None:
    """The standard, and the norm of the data under it. None if the data's squares leave float64's range.

    `point` is the centre, or None for the mean. `scale` is a flag or each column's divisor.
    """
    with np.errstate(all="ignore"):
        centre, extra = about(moments.centre, point)
        squares = moments.squares + (extra * extra).sum(axis=0)
        if not squares_are_safe(squares, each=scale is not False):
            if scale is True and point is None:
                check_tiny_columns(rows, squares, SCALED)
            return None
        divisor = np.sqrt(squares / (rows.count - 1)) if scale is True else scale
        if not isinstance(divisor, np.ndarray):
            return Standard(centre, None), sqrt(squares.sum())
        size = norm(np.sqrt(squares) / divisor)
        return (Standard(centre, divisor), size) if squares_are_safe(np.square([size]), each=True) else None
