"""What a fitted model needs in order to predict: small arrays, and its formula's state."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from math import isfinite
from typing import Any

import numpy as np

from gpudds.bsp.mapping import map_keep
from gpudds.containers.darray import Names
from gpudds.containers.formulas import Design, Source
from gpudds.containers.observations import Observations, first_non_finite, observations
from gpudds.models.glm.families import Family
from gpudds.models.glm.inputs import column_beside, total_offset
from gpudds.models.glm.rows import like_rows
from gpudds.models.glm.shards import linear_predictor, offset_vector, predictor_errors, together
from gpudds.models.reading import coarse
from gpudds_kernels.arrays import Array
from gpudds_kernels.glm_operations import MEAN, SLOPE, row_values


class _NotFinite(ValueError):
    """A shard of the new data has a NaN or an infinity."""


def _item(index: int, results: tuple[Array, ...], first_row: int) -> Array:
    return results[index]


@dataclass(frozen=True, eq=False)
class Predictor:
    family: Family
    intercept: bool
    omit: bool
    width: int
    columns: Names
    needs_offset: bool
    """Whether the fit had an offset that new data cannot supply through the formula."""
    design: Design | None = None
    origin: np.ndarray = field(default_factory=partial(np.zeros, 0))
    coef: np.ndarray = field(default_factory=partial(np.zeros, 0))
    """Those of `[x - origin, 1]`."""
    root: np.ndarray = field(default_factory=partial(np.zeros, 0))
    """L, with `L @ L.T` the covariance of `coef`."""

    @property
    def names(self) -> tuple[Hashable, ...]:
        return (*["Intercept"] * self.intercept, *(self.columns or (f"x{j}" for j in range(self.width))))

    def _read(self, new: Any, offset: Any) -> tuple[Observations, Observations | None, Observations | None]:
        """Some rows in the shards of the new data, then its design and its offset."""
        if self.needs_offset and offset is None:
            raise ValueError("the model was fitted with an offset, so a prediction needs one too")
        if self.design is not None:
            source = Source.of(new).coarse()
            rows, x = source.no_columns(), self.design.predictors(source, self.omit)
            own = self.design.offsets(source, self.omit)
            if own and offset is not None and not self.needs_offset:
                raise ValueError("the model takes its offset from the data's columns; pass no other")
            return rows, x, total_offset(own, column_beside(rows, offset, "offset"))
        x = coarse(observations(new, least_rows=0, columns=self.columns))
        if x.p != self.width:
            hint = "; pass one observation as [row]" * (x.ndim == 1)
            raise ValueError(f"the new data has {x.p} columns, but the fit has {self.width}{hint}")
        return x, x, column_beside(x, offset, "offset")

    def _shard(
        self, as_mean: bool, se: bool, start: int, rows: Any, x: Any, offset: Any
    ) -> Array | tuple[Array, Array]:
        count, model = rows.shape[0], self.family.model
        eta = linear_predictor(x, self.origin, self.coef, offset_vector(offset, self.omit, start), count)
        with np.errstate(all="ignore"):
            suspect = not (self.omit or x is None or isfinite(float(eta.sum())))
        if suspect and first_non_finite(x, 0):
            raise _NotFinite
        values = row_values(eta, eta, None, model, MEAN) if as_mean else eta
        if not se:
            return values
        errors = predictor_errors(x, self.origin, self.root, count)
        return values, errors * abs(row_values(eta, eta, None, model, SLOPE)) if as_mean else errors

    def predict(self, new: Any, offset: Any, as_mean: bool, se: bool) -> Any:
        tables = _, x, _ = self._read(new, offset)
        # A shard needs the numbers alone, and not the formula.
        numbers = self if self.design is None else replace(self, design=None)
        of_shard = partial(numbers._shard, as_mean and self.family.link != "identity", se)
        results = None
        with suppress(_NotFinite):
            results = together(of_shard, *(t.sharded if t else None for t in tables))
        if results is None:
            assert x is not None
            x.check_finite()  # It names the first such value, whichever shard found one first.
            raise ValueError("the data changed while it was being read")
        if not se:
            return like_rows(results, new, "fit")
        return tuple(
            like_rows(map_keep(results, partial(_item, k)), new, name) for k, name in enumerate(["fit", "se"])
        )
