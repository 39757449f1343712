"""Principal components, with the arguments and fields of R's `prcomp`."""

from dataclasses import dataclass, field, replace
from functools import partial
from math import sqrt
from typing import Any

import numpy as np

from gpudds.containers.conversion import local_data
from gpudds.containers.darray import DArray, Names
from gpudds.containers.labelled import pandas_frame, text_table
from gpudds.containers.observations import Observations, observations
from gpudds.linalg.axes import METHODS, principal_axes
from gpudds.runtime.arguments import checked_choice, checked_flag, checked_integer, checked_number
from gpudds.summaries.centre import Centre
from gpudds_kernels.arrays import Array, namespace, to_host
from gpudds_kernels.operations import project


def _component_names(count: int) -> list[str]:
    return [f"PC{k + 1}" for k in range(count)]


@dataclass(frozen=True, repr=False, eq=False)
class PrcompSummary:
    """Each component's share of the total variance, like R's `summary.prcomp`."""

    sdev: np.ndarray
    proportion: np.ndarray
    cumulative: np.ndarray
    shown: int
    """How many components print: those that the rotation keeps."""

    _ROWS = ("Standard deviation", "Proportion of Variance", "Cumulative Proportion")

    @property
    def importance(self) -> np.ndarray:
        """The three rows as one (3, components) matrix."""
        return np.vstack([self.sdev, self.proportion, self.cumulative])

    def to_frame(self) -> Any:
        return pandas_frame(self.importance, self._ROWS, _component_names(len(self.sdev)))

    def __repr__(self) -> str:
        which = f"the first {self.shown} of {len(self.sdev)} " * (self.shown < len(self.sdev))
        cells = [
            [f"{value:{form}}" for value in row]
            for row, form in zip(self.importance, ("#.5g", ".5f", ".5f"), strict=True)
        ]
        return f"Importance of {which}components:\n" + text_table(
            cells, self._ROWS, _component_names(self.shown)
        )


class _NonFiniteScores(ValueError):
    pass


def _score(centre: Centre, weights: np.ndarray, check: bool, tile: Array, out: Array) -> None:
    project(tile, centre.origin, centre.offset, weights, out)
    # A NaN or infinity in a row reaches all of its scores, so one column shows it.
    if check and not namespace(out).isfinite(out[:, :1]).all():
        raise _NonFiniteScores("the new data is too large: its scores overflow float64")


@dataclass(frozen=True, repr=False, eq=False)
class Prcomp:
    """The result of `gd.prcomp`. It pickles without `x` when the scores are distributed."""

    sdev: np.ndarray
    """The standard deviations of all min(n, p) components, whatever `rank` and `tol` keep."""
    rotation: np.ndarray
    """(p, k): each kept component's loadings."""
    center: np.ndarray | None
    scale: np.ndarray | None
    x: Any
    """(n, k): the scores, in the input's kind, or None without `retx`."""
    method: str
    """The route that gave the answer: "covariance" or "qr"."""
    names: Names
    _centre: Centre = field(repr=False)

    def summary(self) -> PrcompSummary:
        variances = (self.sdev / (self.sdev[0] or 1.0)) ** 2
        proportion = variances / (variances.sum() or np.nan)
        return PrcompSummary(self.sdev, proportion, proportion.cumsum(), self.rotation.shape[1])

    def predict(self, new: Any = None) -> Any:
        """The scores of `new` rows, in their own kind. Named columns are matched by name."""
        if new is None:
            if self.x is None:
                raise ValueError("there are no scores: pass new data, or fit with retx=True")
            return self.x
        rows = observations(new, least_rows=0, columns=self.names)
        if rows.p != len(self.rotation):
            hint = "; pass one observation as [row]" * (rows.ndim == 1)
            raise ValueError(f"the new data has {rows.p} columns, but the fit has {len(self.rotation)}{hint}")
        try:
            return self._scores(rows, check=True)
        except _NonFiniteScores as error:
            overflow = str(error)
        rows.check_finite()
        raise ValueError(overflow)

    def _scores(self, rows: Observations, *, check: bool) -> Any:
        weights = self.rotation if self.scale is None else self.rotation / self.scale[:, None]
        fill = partial(_score, self._centre, np.ascontiguousarray(weights), check)
        return rows.map_rows(fill, _component_names(weights.shape[1]))

    def to_frame(self) -> Any:
        """The rotation as a pandas data frame, labelled with the columns' names."""
        return pandas_frame(self.rotation, self.names, _component_names(self.rotation.shape[1]))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "x": None if isinstance(self.x, DArray) else self.x}

    def __repr__(self) -> str:
        p, k = self.rotation.shape
        corner = self.rotation[:30, :8]
        cells = [[f"{value:.6f}" for value in row] for row in corner]
        table = text_table(cells, (self.names or range(p))[:30], _component_names(corner.shape[1]))
        part = f", the first {len(corner)} x {corner.shape[1]}" * (corner.shape != (p, k))
        deviations = np.array2string(self.sdev, precision=6, threshold=30, max_line_width=100)
        return f"Standard deviations:\n{deviations}\n\nRotation ({p} x {k}{part}):\n{table}"


def _flag_or_vector(name: str, value: Any, rows: Observations) -> np.ndarray | bool:
    if value is None or isinstance(value, bool | np.bool_):
        return bool(value)
    if rows.names and hasattr(value, "keys") and set(value.keys()) == set(rows.names):
        value = [value[column] for column in rows.names]
    vector = to_host(local_data(value)[0] if np.ndim(value) else np.asarray(value))
    if vector.shape != (rows.p,) or vector.dtype.kind not in "iuf" or not np.isfinite(vector).all():
        raise ValueError(
            f"{name} must be True, False or {rows.p} finite numbers, one per column, not {value!r}"
        )
    return vector.astype(np.float64)


def prcomp(
    x: Any,
    retx: bool = True,
    center: Any = True,
    scale: Any = False,
    tol: float | None = None,
    rank: int | None = None,
    *,
    method: str = "auto",
) -> Prcomp:
    """The principal components of the rows of `x`, like R's `prcomp`.

    `center` and `scale` are flags, or a value for each column. `rank` keeps at most that many components, and
    `tol` drops those whose deviation is at most `tol` times the first's. `retx` also computes the scores.

    With `method="auto"`, each deviation agrees with LAPACK's SVD of the centred float64 data to 1e-9 of
    itself or 1e-13 of the largest. That takes one pass of n p^2 operations, or two if columns are nearly
    dependent. "covariance" never takes the second pass, and "qr" always does. Data with no more rows than
    columns is gathered: it is no larger than its own rotation.
    """
    retx, method = checked_flag("retx", retx), checked_choice("method", method, METHODS)
    tol = None if tol is None else checked_number("tol", tol, 0)
    rank = None if rank is None else checked_integer("rank", rank, 1)
    rows = observations(x)
    center, scale = _flag_or_vector("center", center, rows), _flag_or_vector("scale", scale, rows)
    if isinstance(scale, np.ndarray) and not scale.all():
        raise ValueError(f"scale is 0 for {rows.label(int(np.abs(scale).argmin()))}")
    point = center if isinstance(center, np.ndarray) else None if center else np.zeros(rows.p)
    axes = principal_axes(rows, point, scale, method)
    sdev = axes.singular_values / sqrt(rows.n - 1)
    kept = min(rank or len(sdev), len(sdev) if tol is None else int((sdev > tol * sdev[0]).sum()))
    rotation = np.ascontiguousarray(axes.vectors[:, :kept])
    mean = None if center is False else axes.centre.mean
    fit = Prcomp(sdev, rotation, mean, axes.scale, None, axes.method, rows.names, axes.centre)
    return replace(fit, x=fit._scores(rows, check=False)) if retx else fit
