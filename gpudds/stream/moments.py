"""The count, mean, covariance and principal components of a stream of rows."""

from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from gpudds.containers.darray import Names
from gpudds.containers.labelled import NamedMatrix
from gpudds.containers.missing import omits
from gpudds.containers.observations import Observations, observations
from gpudds.linalg.inputs import counted_rows
from gpudds.linalg.prcomp import Prcomp, prcomp_of_factor
from gpudds.linalg.scatter import check_not_constant, column_norms, factor_of, too_large
from gpudds.runtime.arguments import checked_number
from gpudds.runtime.blas import one_blas_thread
from gpudds.stream.columns import (
    Columns,
    common,
    is_safe,
    matched,
    restored_columns,
    rows_to_wait_for,
    small_rows,
    stored_columns,
)
from gpudds.stream.sketch import Sketch, check_not_empty, option
from gpudds.summaries.centre import Centre
from gpudds.summaries.factor import Factor, merge_factors


class _State(NamedTuple):
    columns: Columns | None = None
    factor: Factor | None = None
    rows: int = 0
    dropped: int = 0

    @property
    def count(self) -> float:  # type: ignore[override]
        return self.factor.centre.rows if self.factor else 0

    def described(self, least: int = 1) -> tuple[Observations, Factor]:
        """The rows' shape and names, without the rows, and their factor."""
        check_not_empty(self.rows if self.count else 0, least)
        assert self.columns is not None
        assert self.factor is not None
        no_shards: Any = None
        rows = Observations(no_shards, self.rows, *self.columns, None, None, self.count, self.dropped)
        return rows, self.factor


class Moments(Sketch[_State]):
    """The mean, covariance and principal components of all rows so far, as exact as `PCA.partial_fit`.

    It holds a factor of at most p x p values. `count` is the number of rows, or the sum of their weights.
    `nan_policy="omit"` leaves out the rows that have a NaN, and `n_dropped` counts them.
    """

    nan_policy = option("nan_policy")

    def __init__(self, *, nan_policy: str = "raise") -> None:
        omits(nan_policy)
        super().__init__(_State(), nan_policy=nan_policy)

    def update(self, batch: Any, weights: Any = None) -> Self:
        """Add a batch of rows, in place. `weights` say how many times each counts."""
        if weights is None:
            return super().update(batch)
        return self._replace(partial(self._added, batch=batch, weights=weights))

    def _patience(self, state: _State) -> int:
        return rows_to_wait_for(state.columns)

    def _can_wait(self, state: _State) -> bool:
        return state.factor is None or is_safe(state.factor.centre.mean)

    def _small(self, state: _State, batch: Any) -> np.ndarray | None:
        return small_rows(state.columns, batch, self._patience(state) // 4)

    def _added(self, state: _State, batch: Any, weights: Any = None) -> _State:
        batch, columns, _ = matched(state.columns, batch)
        if columns is None:
            return state
        given = observations(batch, least_rows=0, columns=columns.names, sparse=True)
        rows = counted_rows(given, weights, self.nan_policy, least_rows=0)
        with one_blas_thread:
            factor = factor_of(rows) if rows.count else None
        return self._merged(state, _State(columns, factor, rows.n, rows.n_dropped))

    def _merged(self, state: _State, other: _State) -> _State:
        columns = common(state.columns, other.columns)
        with one_blas_thread:
            factor = merge_factors(state.factor, other.factor)
        both = _State(columns, factor, state.rows + other.rows, state.dropped + other.dropped)
        if factor and not np.isfinite(factor.r).all():
            raise too_large(both.described()[0], factor.r)
        return both

    def _stored(self, state: _State) -> dict[str, Any]:
        factor = {**state.factor.centre._asdict(), "r": state.factor.r} if state.factor else None
        return {**state._asdict(), "columns": stored_columns(state.columns), "factor": factor}

    def _restored(self, stored: dict[str, Any]) -> _State:
        parts = stored["factor"]
        factor = parts and Factor(Centre(parts["rows"], parts["origin"], parts["offset"]), parts["r"])
        return _State(restored_columns(stored["columns"]), factor, stored["rows"], stored["dropped"])

    @property
    def names(self) -> Names:
        columns = self._state.columns
        return columns.names if columns else None

    @property
    def n_dropped(self) -> int:
        return self._state.dropped

    @property
    def mean(self) -> Any:
        """Each column's mean, or one number if the batches are vectors."""
        rows, factor = self._state.described()
        return factor.centre.mean if rows.ndim == 2 else factor.centre.mean[0]

    def _degrees(self, rows: Observations, ddof: float) -> float:
        if checked_number("ddof", ddof, 0) >= rows.count:
            raise ValueError(f"ddof must be below the number of rows so far, {rows.count:.15g}, not {ddof:g}")
        return rows.count - ddof

    def std(self, ddof: float = 1) -> Any:
        """Each column's standard deviation, dividing by `count - ddof`."""
        rows, factor = self._state.described()
        deviations = column_norms(factor.r) / self._degrees(rows, ddof) ** 0.5
        return deviations if rows.ndim == 2 else deviations[0]

    def var(self, ddof: float = 1) -> Any:
        return self.std(ddof) ** 2

    def cov(self, ddof: float = 1) -> NamedMatrix:
        """What `gd.cov` gives for all rows so far."""
        rows, factor = self._state.described()
        with one_blas_thread, np.errstate(over="ignore", invalid="ignore"):
            matrix = factor.r.T @ factor.r / self._degrees(rows, ddof)
        if not np.isfinite(matrix.diagonal()).all():
            raise too_large(rows, matrix.diagonal()[None])
        return NamedMatrix.of(matrix if rows.ndim == 2 else matrix.reshape(()), rows.names, rows.n_dropped)

    def corr(self) -> NamedMatrix:
        """What `gd.corr` gives for all rows so far."""
        rows, factor = self._state.described(2)
        norms = column_norms(factor.r)
        check_not_constant(rows, norms, "correlated")
        unit = factor.r / norms
        with one_blas_thread:
            matrix = (unit.T @ unit).clip(-1.0, 1.0)
        np.fill_diagonal(matrix, 1.0)
        return NamedMatrix.of(matrix if rows.ndim == 2 else matrix.reshape(()), rows.names, rows.n_dropped)

    def prcomp(
        self, center: Any = True, scale: Any = False, tol: float | None = None, rank: int | None = None
    ) -> Prcomp:
        """What `gd.prcomp` gives for all rows so far, without their scores. `predict` scores new rows."""
        return prcomp_of_factor(*self._state.described(2), center, scale, tol, rank, self.nan_policy)
