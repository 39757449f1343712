"""Confidence intervals from replicates, by the formulas of Davison and Hinkley (1997), as R's `boot.ci`."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from math import isfinite, sqrt
from statistics import NormalDist
from typing import Any

import numpy as np

from gpudds.containers.darray import Names
from gpudds.containers.labelled import pandas_frame, text_table
from gpudds.resample.errors import warn
from gpudds.runtime.arguments import checked_choice, checked_number

TYPES = ("norm", "basic", "stud", "perc", "bca")

_NORMAL = NormalDist()


def output_labels(names: Names, count: int) -> Sequence[Hashable]:
    return names or [f"t{k + 1}*" for k in range(count)]


@dataclass(frozen=True, repr=False, eq=False)
class Interval:
    low: np.ndarray
    high: np.ndarray
    types: tuple[str, ...]
    """The type that each output really got: "perc" where the one asked for is undefined."""
    conf: float
    names: Names = None

    @property
    def type(self) -> str:
        """The type that was really used, or "mixed" if the outputs differ."""
        return self.types[0] if len(set(self.types)) == 1 else "mixed"

    def to_frame(self) -> Any:
        frame = pandas_frame(np.c_[self.low, self.high], self.names, ["low", "high"])
        return frame.assign(type=self.types)

    def __repr__(self) -> str:
        cells = [
            [f"{low:.7g}", f"{high:.7g}", kind]
            for low, high, kind in zip(self.low, self.high, self.types, strict=True)
        ]
        table = text_table(cells, output_labels(self.names, len(cells)), ["low", "high", "type"])
        return f"{100 * self.conf:g}% bootstrap intervals:\n{table}"


class Distribution:
    """One output's finite replicates, with their importance weights if they have any."""

    def __init__(self, values: np.ndarray, weights: np.ndarray | None, *, ordered: bool = True) -> None:
        """Only `moments` can do without the order."""
        values, self.extreme = np.array(values), False
        if not (finite := np.isfinite(values)).all():
            values, weights = values[finite], None if weights is None else weights[finite]
        if ordered and weights is not None:
            order = np.argsort(values)
            values, weights = values[order], weights[order]
        elif ordered:
            values.sort()
        self.values, self.weights = values, None if weights is None else weights / weights.sum()

    def _mean(self, values: np.ndarray) -> float:
        return float(values.sum() / len(values) if self.weights is None else (self.weights * values).sum())

    def moments(self, about: float) -> tuple[float, float]:
        """The mean less `about`, and the standard deviation."""
        count = len(self.values)
        if not count:
            return np.nan, np.nan
        origin = self.values[0 if self.weights is None else self.weights.argmax()]
        deviations = self.values - origin
        deviations -= (mean := self._mean(deviations))
        size = float(max(deviations.max(), -deviations.min())) or 1.0
        deviations /= size
        spread = self._mean(deviations * deviations) * (count / (count - 1) if count > 1 else np.nan)
        return float(origin - about + mean), size * sqrt(spread)

    def share_below(self, value: float) -> float:
        below = int(np.searchsorted(self.values, value))
        if self.weights is None or below == len(self.values):
            return below / len(self.values)
        return float(self.weights[:below].sum())

    def quantile(self, probability: float) -> float:
        """The value at rank (R + 1) p, interpolated on the normal scale (eq. 5.8)."""
        count = len(self.values)
        rank = (count + 1) * probability
        if self.weights is not None:
            ranks = count * (self.weights.cumsum() - self.weights / 2) + 0.5
            rank = float(np.interp(rank, ranks, np.arange(1, count + 1)))
        if not 1 < rank < count:
            self.extreme = True
            return self.values[0 if rank <= 1 else -1]
        k = int(rank)
        z, below, above = (_NORMAL.inv_cdf(place / (count + 1)) for place in (rank, k, k + 1))
        return self.values[k - 1] + (z - below) / (above - below) * (self.values[k] - self.values[k - 1])


def bca_levels(share_below: float, acceleration: float, tails: tuple[float, float]) -> list[float] | None:
    """Equation 5.21, or None where it is undefined."""
    if not 0 < share_below < 1 or not isfinite(acceleration):
        return None
    bias = _NORMAL.inv_cdf(share_below)
    shifted = [bias + _NORMAL.inv_cdf(tail) for tail in tails]
    if max(acceleration * z for z in shifted) >= 1:
        return None
    return [_NORMAL.cdf(bias + z / (1 - acceleration * z)) for z in shifted]


@dataclass(frozen=True)
class Replicates:
    """All that the intervals need. Each array has a last axis of outputs, except `weights`."""

    t0: np.ndarray
    t: np.ndarray
    acceleration: np.ndarray | None = None
    var_t0: np.ndarray | None = None
    var_t: np.ndarray | None = None
    weights: np.ndarray | None = None
    names: Names = None

    def _pivots(self, k: int) -> np.ndarray:
        assert self.var_t is not None
        with np.errstate(all="ignore"):
            variances = self.var_t[:, k]
            return np.where(np.isfinite(variances), (self.t[:, k] - self.t0[k]) / np.sqrt(variances), np.nan)

    def _ends(
        self, k: int, type: str, tails: tuple[float, float]
    ) -> tuple[Sequence[float] | None, Distribution]:
        """One output's interval, if it is defined, and the distribution that it comes from."""
        t0, t = float(self.t0[k]), self.t[:, k]
        if type == "stud":
            t = self._pivots(k)
        law = Distribution(t, self.weights, ordered=type != "norm")
        ends: Sequence[float] | None = None
        if not len(law.values):
            ends = (np.nan, np.nan) if type == "perc" else None
        elif type == "norm":
            bias, se = law.moments(t0)
            if self.var_t0 is not None and self.var_t is None:
                se = sqrt(self.var_t0[k])
            margin = se * _NORMAL.inv_cdf(tails[1])
            ends = t0 - bias - margin, t0 - bias + margin
        elif type == "bca":
            assert self.acceleration is not None
            levels = bca_levels(law.share_below(t0), self.acceleration[k], tails)
            ends = levels and [law.quantile(level) for level in levels]
        elif type == "perc":
            ends = [law.quantile(tail) for tail in tails]
        elif type == "basic":
            ends = [2 * t0 - law.quantile(tail) for tail in tails[::-1]]
        elif self.var_t0 is not None:
            ends = [t0 - sqrt(self.var_t0[k]) * law.quantile(tail) for tail in tails[::-1]]
        return ends if type == "perc" or (ends and np.isfinite(ends).all()) else None, law

    def interval(self, type: str, conf: float) -> Interval:
        tails = (1 - conf) / 2, (1 + conf) / 2
        found, types, extreme, left_out, lost = [], [], [], [], []
        for k in range(len(self.t0)):
            for used in (type, "perc"):
                with np.errstate(all="ignore"):
                    ends, law = self._ends(k, used, tails)
                if ends is not None:
                    break
            found.append(ends)
            types.append(used)
            extreme.append(law.extreme)
            finite = np.count_nonzero(np.isfinite(self.t[:, k])) if used == "stud" else len(law.values)
            left_out.append(finite < len(self.t))
            lost.append(finite - len(law.values))
        self._warn(np.array(left_out), "non-finite replicates were left out of the interval")
        self._warn(
            np.array(types) != type, f'the "{type}" interval is undefined, so it is a percentile interval'
        )
        self._warn(
            np.array(lost) > 0,
            f"{'up to ' * (len(lost) > 1)}{max(lost)} of {len(self.t)} replicates have a variance that "
            'is 0 or not finite, and were left out of the "stud" interval',
        )
        self._warn(np.array(extreme), "extreme order statistics used as endpoints; use more replicates")
        low, high = np.array(found, float).T
        return Interval(low, high, tuple(types), conf, self.names)

    def _warn(self, affected: np.ndarray, message: str) -> None:
        if affected.any():
            labels = output_labels(self.names, len(affected))
            which = ", ".join(str(labels[k]) for k in np.flatnonzero(affected)[:5]) + ", ..." * int(
                affected.sum() > 5
            )
            warn(message + f" (for {which})" * (len(affected) > 1))


def check_request(type: str, conf: float) -> None:
    checked_choice("type", type, TYPES)
    if not 0 < checked_number("conf", conf) < 1 - 1e-15:
        raise ValueError(f"conf must be between 0 and 1, not {conf}")


def acceleration_of(squares: np.ndarray, cubes: np.ndarray) -> np.ndarray:
    """Equation 5.27, from the sums of the influence values' squares and cubes."""
    with np.errstate(all="ignore"):
        return cubes / (6 * squares**1.5)


def by_output(name: str, values: Any, outputs: int, rows: int | None = None) -> np.ndarray:
    """`values` as a float matrix with a column for each output. One output may come as a vector."""
    matrix = np.asarray(values, np.float64)
    if matrix.ndim < 2:
        matrix = matrix.reshape((1, -1) if rows == 1 else (-1, 1))
    if (
        matrix.ndim != 2
        or matrix.shape != (len(matrix) if rows is None else rows, outputs)
        or not matrix.size
    ):
        needed = f"{outputs} values" if rows == 1 else f"{rows or 'some'} rows and {outputs} columns"
        raise ValueError(f"{name} must have {needed}, one for each output, not the shape {np.shape(values)}")
    return matrix


def given_acceleration(influence: Any, outputs: int) -> np.ndarray:
    values = by_output("influence", influence, outputs)
    return acceleration_of((values**2).sum(axis=0), (values**3).sum(axis=0))


def given_variances(
    var_t0: Any, var_t: Any, shape: tuple[int, ...]
) -> tuple[np.ndarray | None, np.ndarray | None]:
    own = None if var_t0 is None else by_output("var_t0", var_t0, shape[1], 1)[0]
    others = None if var_t is None else by_output("var_t", var_t, shape[1], shape[0])
    if any(variances is not None and (variances < 0).any() for variances in (own, others)):
        raise ValueError("var_t0 and var_t must not be negative")
    return own, others


def boot_ci(
    t0: Any,
    t: Any,
    type: str = "bca",
    conf: float = 0.95,
    influence: Any = None,
    var_t0: Any = None,
    var_t: Any = None,
) -> Interval:
    """An interval for each of k outputs, from the estimates `t0`, (k,), and their replicates `t`, (R, k).

    "bca" needs `influence`, (n, k). "stud" needs `var_t0` and `var_t`, each estimate's variance; `var_t0`
    alone replaces the replicates' variance in "norm". With one output, all may be scalars or vectors.
    """
    check_request(type, conf)
    estimates = by_output("t0", t0, np.size(t0), 1)[0]
    replicates = by_output("t", t, len(estimates))
    if type == "bca" and influence is None:
        raise ValueError('a "bca" interval needs influence values; gd.jackknife gives them')
    if type == "stud" and (var_t0 is None or var_t is None):
        raise ValueError('a "stud" interval needs var_t0 and var_t')
    acceleration = None if influence is None else given_acceleration(influence, len(estimates))
    variances = given_variances(var_t0, var_t, replicates.shape)
    return Replicates(estimates, replicates, acceleration, *variances).interval(type, conf)
