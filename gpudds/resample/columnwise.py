"""The mean, sum, variance and standard deviation of each column, from resampled sums."""

from functools import partial

import numpy as np

from gpudds.containers.observations import Observations
from gpudds.resample.sums import Features, replicate_sums, sample_sums
from gpudds.summaries.moments import sample_median
from gpudds_kernels.arrays import Array, namespace
from gpudds_kernels.operations import Key

STATISTICS = ("mean", "sum", "var", "std")

SHIFT_SAMPLE = 255
COLUMNS_AT_ONCE = 128

LEAST_KEPT = 1e-3
"""A result below this share of the terms that made it has lost too many digits, and is computed again."""


def _shifted_powers(shift: np.ndarray, powers: int, tile: Array) -> Array:
    xp, p = namespace(tile), len(shift)
    features = xp.empty((len(tile), powers * p))
    xp.subtract(tile, xp.asarray(shift), out=features[:, :p])
    if powers == 2:
        xp.square(features[:, :p], out=features[:, p:])
    return features


def _evaluate(
    rows: Observations, second: bool, shift: np.ndarray, key: Key, replicates: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The means or sums of squares; which of them cancelled; and a shift that would suit each."""
    features = Features(partial(_shifted_powers, shift, 1 + second), (1 + second) * rows.p)
    sums = (
        sample_sums(rows, features)[None]
        if replicates is None
        else replicate_sums(rows, features, key, replicates)
    )
    offsets = sums[:, : rows.p] / rows.n
    means = shift + offsets
    if not second:
        return means, np.abs(means) < LEAST_KEPT * np.abs(shift), np.zeros_like(means)
    squares = sums[:, rows.p :] - sums[:, : rows.p] * offsets
    return squares, (squares < LEAST_KEPT * sums[:, rows.p :]) & (means != shift), means


def _accurate(
    rows: Observations, second: bool, shift: np.ndarray, key: Key, replicates: np.ndarray | None
) -> np.ndarray:
    values, cancelled, better = _evaluate(rows, second, shift, key, replicates)
    while (again := np.flatnonzero(cancelled.any(axis=1))).size:
        # Each column takes the shift of its first cancelled replicate, which also suits those like it.
        shift = better[cancelled.argmax(axis=0), np.arange(rows.p)]
        redone = _evaluate(rows, second, shift, key, None if replicates is None else replicates[again])
        pending = cancelled[again]
        for whole, part in zip((values, cancelled, better), redone, strict=True):
            whole[again] = np.where(pending, part, whole[again])
    return values


def _group(rows: Observations, statistic: str, key: Key, count: int) -> np.ndarray:
    shift = sample_median(rows.sample(SHIFT_SAMPLE))
    second = statistic in ("var", "std")
    values = np.vstack([_accurate(rows, second, shift, key, which) for which in (None, np.arange(count))])
    if not second:
        return values * rows.n if statistic == "sum" else values
    variances = values.clip(0) / (rows.n - 1)
    return np.sqrt(variances) if statistic == "std" else variances


def resample_columns(rows: Observations, statistic: str, key: Key, count: int) -> np.ndarray:
    """(1 + count, p): the statistic of the sample, then of each replicate."""
    groups = (
        range(first, min(first + COLUMNS_AT_ONCE, rows.p)) for first in range(0, rows.p, COLUMNS_AT_ONCE)
    )
    return np.hstack([_group(rows.select(columns), statistic, key, count) for columns in groups])
