"""Principal axes of sharded rows, by the cheapest route that meets the accuracy contract."""

from functools import partial
from math import sqrt
from typing import Any, NamedTuple

import numpy as np

from gpudds.bsp.mapping import map_merge
from gpudds.containers.observations import Observations
from gpudds.containers.weights import map_pairs
from gpudds.linalg.axes import Axes, Keep, Standard, about, axes_of_factor, axes_of_moments
from gpudds.linalg.inputs import local_rows
from gpudds.linalg.iterative import Search, can_iterate, iterated_axes, worth_iterating
from gpudds.linalg.scatter import (
    check_not_constant,
    check_tiny_columns,
    column_norms,
    gram_factor,
    householder_factor,
    moments_of,
    norm,
    squares_are_safe,
    too_large,
)
from gpudds.linalg.standard import SCALED, standardise
from gpudds.linalg.wide import wide_axes
from gpudds.runtime.blas import one_blas_thread
from gpudds.summaries.factor import Factor, merge_factors
from gpudds.summaries.weighted import Weighted

METHODS = ("auto", "covariance", "qr", "randomized", "truncated")
APPROXIMATE = ("randomized", "truncated")

REFINE = {"covariance": False, "qr": True}
"""Whether a method takes the second pass. The others take it when they need it."""

_DEFAULT_SEARCH = Search()


def from_factor(
    rows: Observations,
    own: Factor,
    point: np.ndarray | None,
    scale: np.ndarray | bool,
    count: int,
    method: str,
) -> Axes:
    with np.errstate(all="ignore"):
        centre, extra = about(own.centre, point)
        factor = np.vstack([own.r, extra]) if len(extra) else own.r
        if scale is True:
            scale = column_norms(factor) / sqrt(rows.count - 1)
            check_not_constant(rows, scale, SCALED)
        standard = Standard(centre, scale if isinstance(scale, np.ndarray) else None)
        if not np.isfinite(standardised := standard.divided(factor.T)).all():
            raise too_large(rows, standardised.T)
    return axes_of_factor(factor, standard, count, method)._replace(summary=own)


def _tall_axes(
    rows: Observations, point: np.ndarray | None, scale: np.ndarray | bool, count: int, refine: bool | None
) -> Axes | None:
    moments = moments_of(rows)
    if not squares_are_safe(moments.squares, each=scale is not False):
        if scale is True and point is None:
            check_tiny_columns(rows, moments.squares, SCALED)
        return None
    if not refine and point is None:
        divisor = np.sqrt(moments.squares / (rows.count - 1)) if scale is True else scale
        if axes := axes_of_moments(moments, divisor if isinstance(divisor, np.ndarray) else None, count):
            return axes
    factor, refined = gram_factor(rows, moments, refine=refine)
    method = "qr" if refined else "covariance"
    return from_factor(rows, Factor(moments.centre, factor), point, scale, count, method)


class _Leading(NamedTuple):
    """A factor of the shards' leading pairs, and the norm of the first singular values that they left out."""

    factor: Factor | None
    dropped: float


def _leading_pairs(count: int, scale: np.ndarray | None, shard: Any, first_row: int) -> _Leading:
    rows = local_rows(shard)
    if not rows.count:
        return _Leading(None, 0.0)
    axes = principal_axes(
        rows, None, False if scale is None else scale, "auto", min(count + 1, rows.n, rows.p)
    )
    pairs = (axes.vectors * axes.singular_values).T[:count]
    factor = Factor(axes.standard.centre, pairs if scale is None else pairs * scale)
    return _Leading(factor, norm(axes.singular_values[count:]))


def _merge_leading(a: _Leading, b: _Leading) -> _Leading:
    return _Leading(merge_factors(a.factor, b.factor), float(np.hypot(a.dropped, b.dropped)))


def _truncated_axes(
    rows: Observations, point: np.ndarray | None, standard: Standard, size: float, count: int
) -> Axes:
    """Qu, Ostrouchov, Samatova and Geist (2002). What a shard leaves out is a positive semi-definite matrix
    whose norm is its next squared singular value, so by Weyl's inequality their sum bounds every error."""
    shards = rows.sharded if rows.weights is None else map_pairs(Weighted, rows.sharded, rows.weights)
    leading = map_merge(shards, partial(_leading_pairs, count, standard.scale), _merge_leading)
    assert leading.factor is not None
    factor = np.vstack([leading.factor.r, about(leading.factor.centre, point)[1]])
    axes = axes_of_factor(factor, standard, count, "truncated")
    return axes._replace(norm=size, dropped=leading.dropped, rest=None)


def principal_axes(
    rows: Observations,
    point: np.ndarray | None,
    scale: np.ndarray | bool,
    method: str,
    count: int | None = None,
    search: Search = _DEFAULT_SEARCH,
    keep: Keep | None = None,
) -> Axes:
    """The first `count` axes, by default all, about `point` or else about the mean.

    `scale` is a flag or each column's divisor. `method` is one of `METHODS`, "iterative", or
    "direct", which never iterates. With `keep`, wide data forms no more of its long vectors than that says.
    """
    count = count or min(rows.n, rows.p)
    if method == "auto" and worth_iterating(rows, count):
        method = "iterative"
    with one_blas_thread:
        axes = None
        if method in APPROXIMATE or (method == "iterative" and can_iterate(rows, count)):
            if found := standardise(rows, moments_of(rows, diagonal=True), point, scale):
                if method == "truncated":
                    return _truncated_axes(rows, point, *found, count)
                axes = iterated_axes(rows, *found, count, method, search)
        elif rows.n > rows.p:
            axes = _tall_axes(rows, point, scale, count, REFINE.get(method))
        else:
            axes = wide_axes(rows, point, scale, count, REFINE.get(method), keep)
        axes = axes or from_factor(rows, householder_factor(rows), point, scale, count, "qr")
    return axes._replace(dropped=0.0) if method == "truncated" else axes
