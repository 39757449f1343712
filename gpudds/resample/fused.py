"""NumPy's mean, median, var and std as built-in statistics, with the acceleration of SciPy's jackknife."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gpudds.containers.selection import values_at_ranks
from gpudds.resample import statistics
from gpudds.resample.boot import boot
from gpudds.resample.intervals import acceleration_of
from gpudds.resample.result import Boot
from gpudds.resample.sample import Sample
from gpudds.resample.sources import BuiltInSource
from gpudds.resample.statistics.base import Statistic
from gpudds_kernels.arrays import Array, namespace

BUILT_IN: dict[str, Callable[[], Statistic]] = {
    "mean": statistics.mean,
    "median": statistics.median,
    "var": partial(statistics.var, ddof=0),
    "std": partial(statistics.std, ddof=0),
}

FEW_VALUES = 1 << 18


def fused_name(statistic: Callable[..., Any]) -> str | None:
    return next((name for name in BUILT_IN if statistic is getattr(np, name)), None)


def _median_acceleration(sample: Sample, position: int) -> float:
    """Deleting a row leaves one of three medians, according to its side of the middle."""
    n = sample.table.n
    ranks = np.arange(n // 2 - 1, n // 2 + 1 + n % 2)
    middle = values_at_ranks(sample.columns([position]).rows.sharded, ranks).astype(np.float64)
    middle -= middle[1]
    left_out = (middle[[1, 0, 0]] + middle[[2, 2, 1]]) / 2 if n % 2 else middle[::-1]
    counts = np.array([n // 2, 1, n // 2] if n % 2 else [n // 2] * 2)
    influence = counts @ left_out / n - left_out
    influence /= np.abs(influence).max() or 1.0
    return float(acceleration_of(counts @ influence**2, counts @ influence**3))


def _std_moves(mean: np.ndarray, std: np.ndarray, n: int, tile: Array) -> Array:
    """What deleting each row adds to the standard deviation, as a share of it, with no cancellation."""
    xp = namespace(tile)
    lost = (tile - xp.asarray(mean)) * xp.asarray(np.sqrt(n) / (n - 1) / std)
    lost *= lost
    change = xp.subtract(1 / (n - 1), lost, out=lost)
    roots = xp.sqrt(xp.maximum(change + 1, 0))
    roots += 1
    change /= roots
    return change


def _std_acceleration(sample: Sample, std: np.ndarray) -> np.ndarray:
    mean = statistics.mean().estimate(replace(sample, count=0), None).values[0]
    moves = sample.columns(range(len(std))).unit_values(
        partial(_std_moves, mean, std, sample.table.n), len(std)
    )
    return -acceleration_of(*moves.central_powers())


@dataclass(frozen=True)
class Fused:
    """One run of a built-in statistic on each column of `table`."""

    name: str
    table: Any
    result: Boot

    @classmethod
    def run(cls, name: str, table: Any, count: int, seed: int) -> "Fused":
        return cls(name, table, boot(table, BUILT_IN[name](), max(count, 1), seed=seed))

    def as_numpy_rounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The statistic and its replicates. BCa counts ties, and SciPy's tie with NumPy's own value."""
        t0, t = self.result.t0, self.result.t
        if not isinstance(self.table, np.ndarray) or self.table.size > FEW_VALUES:
            return t0, t
        tied = t == t0
        with np.errstate(all="ignore"):
            own = getattr(np, self.name)(np.ascontiguousarray(self.table.T, np.float64), axis=-1)
        own = np.where(tied.all(axis=0) & (len(t) > 1) | ~np.isfinite(own), t0, own)
        return own, np.where(tied, own, t)

    def acceleration(self) -> np.ndarray:
        assert isinstance(self.result.source, BuiltInSource)
        sample = self.result.source.sample
        if self.name == "median":
            return np.array([_median_acceleration(sample, j) for j in range(len(self.result.t0))])
        if self.name == "std":
            return _std_acceleration(sample, self.result.t0)
        # A deletion moves a mean or a variance in proportion to the row's influence, so the two agree.
        return self.result.acceleration
