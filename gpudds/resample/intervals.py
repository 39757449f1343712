"""Confidence intervals from replicates, by the formulas of Davison and Hinkley (1997), as R's `boot.ci`."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from math import isfinite
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from gpudds.containers.darray import Names
from gpudds.containers.labelled import pandas_frame, text_table
from gpudds.resample.distributions import Distributions, moments
from gpudds.resample.errors import warn
from gpudds.runtime.arguments import checked_choice, checked_number

TYPES = ("norm", "basic", "stud", "perc", "bca")

SORTED_VALUES = 1 << 21
"""Outputs are sorted a few at a time, in a copy of about this size."""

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


def bca_levels(share_below: float, acceleration: float, tails: tuple[float, float]) -> list[float] | None:
    """Equation 5.21, or None where it is undefined."""
    if not 0 < share_below < 1 or not isfinite(acceleration):
        return None
    bias = _NORMAL.inv_cdf(share_below)
    shifted = [bias + _NORMAL.inv_cdf(tail) for tail in tails]
    if max(acceleration * z for z in shifted) >= 1:
        return None
    return [_NORMAL.cdf(bias + z / (1 - acceleration * z)) for z in shifted]


class _Ends(NamedTuple):
    """Each array has a row for each output."""

    ends: np.ndarray
    """Not finite where the interval is undefined."""
    counts: np.ndarray
    """The number of replicates behind it."""
    extreme: np.ndarray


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

    def _normal(self, tails: tuple[float, float]) -> _Ends:
        bias, se, counts = moments(self.t, self.weights, self.t0)
        if self.var_t0 is not None and self.var_t is None:
            se = np.sqrt(self.var_t0)
        centre, margin = self.t0 - bias, se * _NORMAL.inv_cdf(tails[1])
        return _Ends(np.array([centre - margin, centre + margin]).T, counts, np.zeros(len(counts), bool))

    def _ranked(self, type: str, tails: tuple[float, float], outputs: slice) -> _Ends:
        t0, t, levels = self.t0[outputs], self.t[:, outputs], np.array(tails)
        if type == "stud":
            assert self.var_t is not None
            variances, t = self.var_t[:, outputs], t - t0
            t /= np.sqrt(variances)
            t[variances == np.inf] = np.nan
        laws, undefined = Distributions(t, self.weights), [np.nan, np.nan]
        if type == "bca":
            assert self.acceleration is not None
            each = zip(laws.shares_below(t0).tolist(), self.acceleration[outputs].tolist(), strict=True)
            levels = np.array([bca_levels(share, a, tails) or undefined for share, a in each])
        ends, extreme = laws.quantiles(levels)
        if type == "bca":
            ends[np.isnan(levels)] = np.nan
        elif type == "basic":
            ends = 2 * t0[:, None] - ends[:, ::-1]
        elif type == "stud":
            assert self.var_t0 is not None
            ends = t0[:, None] - np.sqrt(self.var_t0[outputs, None]) * ends[:, ::-1]
        return _Ends(ends, laws.counts, extreme)

    @np.errstate(all="ignore")
    def _ends(self, type: str, tails: tuple[float, float]) -> _Ends:
        if type == "norm":
            return self._normal(tails)
        step = max(SORTED_VALUES // len(self.t), 1)
        parts = [self._ranked(type, tails, slice(k, k + step)) for k in range(0, len(self.t0), step)]
        return _Ends(*map(np.concatenate, zip(*parts, strict=True)))

    def interval(self, type: str, conf: float) -> Interval:
        tails, replicates = ((1 - conf) / 2, (1 + conf) / 2), len(self.t)
        ends, counts, extreme = self._ends(type, tails)
        undefined = ~np.isfinite(ends).all(axis=1) & (type != "perc")
        if undefined.any():
            others = Replicates(self.t0[undefined], self.t[:, undefined], weights=self.weights)
            ends[undefined], counts[undefined], extreme[undefined] = others._ends("perc", tails)
        finite = np.isfinite(self.t).sum(axis=0) if type == "stud" and counts.min() < replicates else counts
        self._warn(finite < replicates, "non-finite replicates were left out of the interval")
        self._warn(undefined, f'the "{type}" interval is undefined, so it is a percentile interval')
        self._warn(
            finite > counts,
            f"{'up to ' * (len(counts) > 1)}{(finite - counts).max()} of {replicates} replicates have a "
            'variance that is 0 or not finite, and were left out of the "stud" interval',
        )
        self._warn(extreme, "extreme order statistics used as endpoints; use more replicates")
        types = tuple("perc" if instead else type for instead in undefined.tolist())
        return Interval(ends[:, 0], ends[:, 1], types, conf, self.names)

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
