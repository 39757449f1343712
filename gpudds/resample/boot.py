"""Efron's bootstrap."""

import warnings
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from gpudds.containers.darray import Names
from gpudds.containers.labelled import pandas_frame, text_table
from gpudds.containers.observations import observations
from gpudds.containers.seeds import Seed, key_of, resolve_seed
from gpudds.resample.columnwise import STATISTICS, resample_columns
from gpudds.runtime.arguments import checked_choice, checked_integer, checked_number
from gpudds_kernels.operations import drawn_counts, drawn_indices

MOST_REPLICATES = (1 << 32) - 1


class Interval(NamedTuple):
    low: np.ndarray
    high: np.ndarray
    type: str


def _quantile(ordered: np.ndarray, probability: float) -> np.ndarray:
    """The value at rank (R + 1) p, interpolated on the normal scale (Davison and Hinkley 1997, eq. 5.8)."""
    count = len(ordered)
    rank = (count + 1) * probability
    if not 1 < rank < count:
        warnings.warn("extreme order statistics used as endpoints; use more replicates", stacklevel=3)
        return ordered[0 if rank <= 1 else -1]
    k = int(rank)
    z, below, above = map(NormalDist().inv_cdf, (probability, k / (count + 1), (k + 1) / (count + 1)))
    return ordered[k - 1] + (z - below) / (above - below) * (ordered[k] - ordered[k - 1])


@dataclass(frozen=True, repr=False, eq=False)
class Boot:
    """The result of `gd.boot`."""

    t0: np.ndarray
    t: np.ndarray
    seed: int
    n: int
    names: Names

    @property
    def bias(self) -> np.ndarray:
        return (self.t - self.t0).mean(axis=0)

    @property
    def se(self) -> np.ndarray:
        return (self.t - self.t0).std(axis=0, ddof=1)

    def indices(self, r: int) -> np.ndarray:
        """The rows that replicate `r` drew, in random order."""
        return drawn_indices(self.n, key_of(self.seed), checked_integer("r", r, 0, len(self.t) - 1))

    def counts(self, r: int) -> np.ndarray:
        """How often replicate `r` drew each row."""
        return drawn_counts(self.n, key_of(self.seed), checked_integer("r", r, 0, len(self.t) - 1))

    def ci(self, type: str = "perc", conf: float = 0.95) -> Interval:
        checked_choice("type", type, ["perc"])
        if not 0 < checked_number("conf", conf) < 1:
            raise ValueError(f"conf must be between 0 and 1, not {conf}")
        ordered = np.sort(self.t, axis=0)
        return Interval(_quantile(ordered, (1 - conf) / 2), _quantile(ordered, (1 + conf) / 2), type)

    def to_frame(self) -> Any:
        return pandas_frame(
            np.c_[self.t0, self.bias, self.se], self.names, ["original", "bias", "std. error"]
        )

    def __repr__(self) -> str:
        cells = [[f"{value:.7g}" for value in row] for row in np.c_[self.t0, self.bias, self.se]]
        return text_table(cells, self.names or range(len(self.t0)), ["original", "bias", "std. error"])


def boot(data: Any, statistic: str, R: int, *, seed: Seed = None) -> Boot:
    """`R` bootstrap replicates of the "mean", "sum", "var" or "std" of each column."""
    statistic = checked_choice("statistic", statistic, STATISTICS)
    count, seed = checked_integer("R", R, 1, MOST_REPLICATES), resolve_seed(seed)
    rows = observations(data, passes=count)
    values = resample_columns(rows, statistic, key_of(seed), count)
    return Boot(values[0], values[1:], seed, rows.n, rows.names)
