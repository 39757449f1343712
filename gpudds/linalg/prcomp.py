"""Principal components, with the arguments and fields of R's `prcomp`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import sqrt
from typing import Any

import numpy as np

from gpudds.containers.conversion import local_data
from gpudds.containers.darray import DArray, Names
from gpudds.containers.labelled import pandas_frame, text_table
from gpudds.containers.observations import Observations, observations
from gpudds.containers.seeds import Seed, resolve_seed
from gpudds.linalg.axes import Axes, Standard
from gpudds.linalg.inputs import check_weights_exceed_one, counted_rows, read_rows
from gpudds.linalg.iterative import Search
from gpudds.linalg.plots import MOST_POINTS, draw_biplot, draw_scree
from gpudds.linalg.projection import numbered, project_rows
from gpudds.linalg.routes import APPROXIMATE, METHODS, from_factor, principal_axes
from gpudds.runtime.arguments import checked_choice, checked_flag, checked_integer, checked_number
from gpudds.runtime.blas import one_blas_thread
from gpudds.summaries.centre import Centre
from gpudds.summaries.factor import Factor
from gpudds_kernels.arrays import to_host

_component_names = partial(numbered, "PC")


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


@dataclass(frozen=True, repr=False, eq=False)
class Prcomp:
    """The result of `gd.prcomp`. It pickles without `x` when the scores are distributed."""

    sdev: np.ndarray
    """The deviations of all min(n, p) components, whatever is kept; `rank` of them if approximate."""
    rotation: np.ndarray
    """(p, k): each kept component's loadings."""
    center: np.ndarray | None
    scale: np.ndarray | None
    x: Any
    """(n, k): the scores, in the input's kind, or None without `retx`."""
    method: str
    """The route that gave the answer: "covariance", "qr", "randomized" or "truncated"."""
    names: Names
    n_dropped: int
    error_bound: float | None
    """For "truncated": each true variance lies between `sdev ** 2` and that plus this."""
    seed: int | None
    """For "randomized": the seed that repeats the result."""
    _centre: Centre
    _total_deviation: float
    _nan_policy: str

    def summary(self) -> PrcompSummary:
        proportion = (self.sdev / (self._total_deviation or np.nan)) ** 2
        return PrcompSummary(self.sdev, proportion, proportion.cumsum(), self.rotation.shape[1])

    def predict(self, new: Any = None) -> Any:
        """The scores of `new` rows, in their own kind. Named columns are matched by name."""
        if new is None:
            if self.x is None:
                raise ValueError("there are no scores: pass new data, or fit with retx=True")
            return self.x
        rows = read_rows(new, least_rows=0, columns=self.names, sparse=True)
        if rows.p != len(self.rotation):
            hint = "; pass one observation as [row]" * (rows.ndim == 1)
            raise ValueError(f"the new data has {rows.p} columns, but the fit has {len(self.rotation)}{hint}")
        return self._scores(rows, self._nan_policy)

    def _scores(self, rows: Observations, nan_policy: str | None) -> Any:
        matrix = Standard(self._centre, self.scale).divided(self.rotation)
        return project_rows(rows, self._centre, matrix, nan_policy=nan_policy)

    def screeplot(self, npcs: int | None = None, type: str = "barplot", ax: Any = None) -> Any:
        """Plot the first `npcs` variances, by default ten, as "barplot" or "lines". Returns the axes."""
        kind = checked_choice("type", type, ("barplot", "lines"))
        npcs = 10 if npcs is None else checked_integer("npcs", npcs, 1, len(self.sdev))
        return draw_scree(self.sdev[:npcs] ** 2, self.summary().proportion[:npcs], kind, ax)

    def biplot(self, choices: Sequence[int] = (1, 2), scale: float = 1.0, ax: Any = None) -> Any:
        """Plot the rows as points and the columns as arrows, on two components numbered from 1.

        As in R, the scores are divided by `(sdev * sqrt(n)) ** scale` and the loadings multiplied by it. It
        shows some 5,000 evenly spaced rows at most, and the 20 longest arrows. Returns the matplotlib axes.
        """
        if self.x is None:
            raise ValueError("a biplot needs the scores: fit with retx=True")
        if np.shape(choices) != (2,):
            raise ValueError(f"choices must be two components, not {choices!r}")
        chosen = [checked_integer("a choice", k, 1, self.rotation.shape[1]) - 1 for k in choices]
        if checked_number("scale", scale, 0) > 1:
            raise ValueError(f"scale must be from 0 to 1, not {scale}")
        stretch = (self.sdev[chosen] * sqrt(self._centre.rows)) ** scale
        points = observations(self.x).sample(MOST_POINTS)[:, chosen] / np.where(stretch > 0, stretch, 1.0)
        titles = [f"PC{k + 1} ({self.summary().proportion[k]:.1%})" for k in chosen]
        names = self.names or range(len(self.rotation))
        return draw_biplot(points, self.rotation[:, chosen] * stretch, names, titles, ax)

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
    if rows.names and hasattr(value, "keys") and not (keys := set(value.keys())).isdisjoint(rows.names):
        if missing := [column for column in rows.names if column not in keys]:
            raise ValueError(f"{name} has no value for column {missing[0]!r}")
        value = [value[column] for column in rows.names]
    vector = to_host(local_data(value)[0] if np.ndim(value) else np.asarray(value))
    if vector.shape != (rows.p,) or vector.dtype.kind not in "iuf" or not np.isfinite(vector).all():
        raise ValueError(
            f"{name} must be True, False or {rows.p} finite numbers, one per column, not {value!r}"
        )
    return vector.astype(np.float64)


@dataclass(frozen=True)
class _Options:
    centred: bool
    point: np.ndarray | None
    """The centre, or None for the mean."""
    scale: np.ndarray | bool
    tol: float | None
    rank: int | None

    @classmethod
    def of(cls, rows: Observations, center: Any, scale: Any, tol: Any, rank: Any) -> "_Options":
        tol = None if tol is None else checked_number("tol", tol, 0)
        rank = None if rank is None else checked_integer("rank", rank, 1)
        center, scale = _flag_or_vector("center", center, rows), _flag_or_vector("scale", scale, rows)
        if isinstance(scale, np.ndarray) and not scale.all():
            raise ValueError(f"scale is 0 for {rows.label(int(np.abs(scale).argmin()))}")
        point = center if isinstance(center, np.ndarray) else None if center else np.zeros(rows.p)
        return cls(center is not False, point, scale, tol, rank)

    def keep(self, count: int, values: np.ndarray) -> int:
        above = count if self.tol is None else int((values > self.tol * values[0]).sum())
        return min(self.rank or count, above)

    def result(self, rows: Observations, axes: Axes, count: int, seed: int | None, nan_policy: str) -> Prcomp:
        root, (centre, divisor) = sqrt(rows.count - 1), axes.standard
        return Prcomp(
            sdev=axes.singular_values / root,
            rotation=np.ascontiguousarray(axes.vectors[:, : self.keep(count, axes.singular_values)]),
            center=centre.mean if self.centred else None,
            scale=divisor,
            x=None,
            method=axes.method,
            names=rows.names,
            n_dropped=rows.n_dropped,
            error_bound=None if axes.dropped is None else (axes.dropped / root) ** 2,
            seed=seed,
            _centre=centre,
            _total_deviation=axes.norm / root,
            _nan_policy=nan_policy,
        )


def prcomp_of_factor(
    rows: Observations, factor: Factor, center: Any, scale: Any, tol: Any, rank: Any, nan_policy: str
) -> Prcomp:
    """`prcomp` with no scores, from the rows' factor. Only the shape and names of `rows` are read."""
    options, count = _Options.of(rows, center, scale, tol, rank), min(rows.n, rows.p)
    check_weights_exceed_one(rows)
    with one_blas_thread:
        axes = from_factor(rows, factor, options.point, options.scale, count, "qr")
    return options.result(rows, axes, count, None, nan_policy)


def prcomp(
    x: Any,
    retx: bool = True,
    center: Any = True,
    scale: Any = False,
    tol: float | None = None,
    rank: int | None = None,
    weights: Any = None,
    method: str = "auto",
    *,
    nan_policy: str = "raise",
    seed: Seed = None,
) -> Prcomp:
    """The principal components of the rows of `x`, like R's `prcomp`.

    `center` and `scale` are flags, or a value for each column. `rank` keeps at most that many components, and
    `tol` drops those whose deviation is at most `tol` times the first's. `retx` also computes the scores.
    `weights` say how many times each row counts. `nan_policy="omit"` fits the complete rows, and gives the
    others NaN scores.

    With `method="auto"`, each deviation agrees with LAPACK's SVD of the centred float64 data to 1e-9 of
    itself or 1e-13 of the largest. That takes one pass of n p^2 operations (for wide data, p n^2), or two if
    columns are nearly dependent. "covariance" never takes the second pass, and "qr" always does.

    Two methods approximate the first `rank` components. "randomized" iterates from the `seed`'s random start.
    With "truncated", each shard sends only its mean and leading pairs, and the result has an `error_bound`.
    """
    retx, method = checked_flag("retx", retx), checked_choice("method", method, METHODS)
    given = read_rows(x, sparse=True)
    options = _Options.of(given, center, scale, tol, rank)
    rows = counted_rows(given, weights, nan_policy)
    check_weights_exceed_one(rows)
    count = min(rows.n, rows.p)
    if method in APPROXIMATE:
        if rank is None:
            raise ValueError(f"method={method!r} needs a rank from 1 to {count}")
        count = checked_integer("rank", rank, 1, count)
    used_seed = resolve_seed(seed) if method == "randomized" else None
    search, keep = Search(used_seed or 0), partial(options.keep, count)
    axes = principal_axes(rows, options.point, options.scale, method, count, search, keep)
    fit = options.result(rows, axes, count, used_seed, nan_policy)
    return replace(fit, x=fit._scores(given, None)) if retx else fit
