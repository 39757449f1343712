"""Where a result's replicates came from, for what is worked out only on request."""

from dataclasses import dataclass, replace

import numpy as np

from gpudds.containers.labels import gather
from gpudds.resample.deletion import jackknife_acceleration, jackknife_influence, regressed_influence
from gpudds.resample.design import Units
from gpudds.resample.errors import StatisticError, warn
from gpudds.resample.functions import Function
from gpudds.resample.intervals import given_acceleration
from gpudds.resample.sample import Sample
from gpudds.resample.schemes import Scheme
from gpudds.resample.statistics.base import Estimate, Statistic, Want
from gpudds.runtime.blas import one_blas_thread
from gpudds.runtime.caching import cached_property
from gpudds.runtime.worker import execute
from gpudds_kernels.arrays import CPU


class Source:
    """A source with no rows behind it. `reason` says why, to follow "because"."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def indices(self, r: int) -> np.ndarray:
        raise ValueError(f"a replicate has no indices, because {self.reason}")

    def counts(self, r: int) -> np.ndarray:
        raise ValueError(f"a replicate has no counts, because {self.reason}")

    def influence(self) -> np.ndarray:
        """(rows or clusters, outputs), scaled so that an output moves by about their mean."""
        raise ValueError(f"there are no influence values, because {self.reason}")

    def acceleration(self) -> np.ndarray:
        """NaN where BCa is undefined."""
        return np.array(np.nan)

    def variances(self) -> np.ndarray:
        """(1 + replicates, outputs)."""
        raise ValueError(
            '"stud" needs each replicate\'s variance, which this result does not have: '
            "return it as an output and pass var_index, or pass var_t0 and var_t"
        )

    def detached(self) -> "Source":
        """What a pickled result keeps: no data, and no function."""
        return self


class Draws(Source):
    """Replicates that weight the rows."""

    def __init__(self, scheme: Scheme, units: Units) -> None:
        super().__init__("a pickled result does not keep the data")
        self.scheme, self.units = scheme, units

    def indices(self, r: int) -> np.ndarray:
        drawn = execute(CPU, self.scheme.indices, (np.array([r]),))[0]
        return self.units.rows(drawn, in_place=self.scheme.keeps_sizes)[0]

    def counts(self, r: int) -> np.ndarray:
        weights = self.units.by_row(execute(CPU, self.scheme.all_weights, (np.array([r]),))[0])
        return weights if self.scheme.name == "bayesian" else weights.astype(np.int64)

    def acceleration(self) -> np.ndarray:
        raise ValueError(f'"bca" needs the jackknife, but {self.reason}; call ci before pickling')

    def in_user_order(self, influence: np.ndarray) -> np.ndarray:
        return self.units.in_user_order(influence) * len(influence)

    def detached(self) -> Source:
        return Draws(self.scheme, self.units)


class FunctionSource(Draws):
    """A function that needs all n indices, as `fitted + residuals[i]` does, fails in the jackknife."""

    def __init__(self, scheme: Scheme, function: Function, t: np.ndarray) -> None:
        super().__init__(scheme, function.units)
        self.function, self.t, self.width = function, t, t.shape[1]

    def influence(self) -> np.ndarray:
        try:
            return self.in_user_order(jackknife_influence(self.function, self.width))
        except StatisticError:
            if (influence := regressed_influence(self.scheme, self.t)) is None:
                raise
            return self.in_user_order(influence)

    def acceleration(self) -> np.ndarray:
        try:
            return jackknife_acceleration(self.function, self.width)
        except StatisticError as error:
            if (influence := regressed_influence(self.scheme, self.t)) is not None:
                return given_acceleration(influence, self.width)
            warn(f'"bca" needs influence values, but {error}')
            return np.array(np.nan)


def settled_ties(values: np.ndarray) -> np.ndarray:
    """BCa counts the replicates below the sample's value, the first, so rounding must not decide a tie."""
    with np.errstate(all="ignore"):
        moves = np.abs(values - values[0])
        if len(moves) == 1 or (moves[1:] > 1e-9 * moves.max()).all():
            return values
        spread = np.sort(np.nan_to_num(moves, posinf=0.0), axis=0)[len(moves) // 2]
        tied = moves <= np.minimum(1e-13 * spread + 16 * np.spacing(np.abs(values[0])), 1e-9 * spread)
    return np.where(tied, values[0], values)


def estimate(statistic: Statistic, sample: Sample, want: Want = None) -> Estimate:
    with one_blas_thread:
        found = statistic.estimate(sample, want)
    return replace(found, values=settled_ties(found.values))


@dataclass(eq=False)
class BuiltInSource(Draws):
    """It refers to the caller's data, and checks that a second run gives the same values."""

    statistic: Statistic
    sample: Sample
    values: np.ndarray

    @property
    def scheme(self) -> Scheme:  # type: ignore[override]
        return self.sample.scheme

    @cached_property
    def units(self) -> Units:
        if not self.sample.sorted_draws:
            return self.sample.design.gathered
        self._again(None, 1)
        table = self.sample.table
        column = table.numeric(table.positions(self.statistic.column), 1)  # type: ignore[attr-defined]
        values = gather(column.sharded).ravel()
        ranks = np.empty(len(values), np.int64)
        ranks[np.argsort(values, kind="stable")] = np.arange(len(values))
        return Units(self.scheme.offsets, ranks, None)

    def _again(self, want: Want, count: int) -> Estimate:
        again = estimate(self.statistic, replace(self.sample, count=count), want)
        spread = np.nan_to_num(np.abs(self.values - self.values[0]), posinf=0.0).max(axis=0)
        if not np.allclose(again.values, self.values[: count + 1], 1e-9, 1e-6 * spread, equal_nan=True):
            raise ValueError("the data has changed since gd.boot read it; run gd.boot again")
        return again

    def influence(self) -> np.ndarray:
        influence = self._again("influence", self.sample.count).extra
        assert influence is not None
        return self.sample.design.gathered.in_user_order(influence) * len(influence)

    def variances(self) -> np.ndarray:
        variances = self._again("variances", self.sample.count).extra
        assert variances is not None
        return variances

    def detached(self) -> Source:
        if self.sample.sorted_draws or self.sample.design.codes is not None:
            return _PickledBuiltIn("a pickled result keeps neither the data nor its labels")
        return _PickledBuiltInDraws(self.scheme, self.units)


class _PickledBuiltIn(Source):
    def variances(self) -> np.ndarray:
        raise ValueError(f'"stud" reads the data again, but {self.reason}; call ci before pickling')


class _PickledBuiltInDraws(_PickledBuiltIn, Draws):
    def detached(self) -> Source:
        return self
