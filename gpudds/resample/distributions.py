"""The moments and quantiles of each output's finite replicates, with their importance weights if any."""

from statistics import NormalDist

import numpy as np

from gpudds.runtime.blas import one_blas_thread

CACHED_VALUES = 1 << 15
FIRST_REPLICATES = 32

_NORMAL = NormalDist()


def normal_quantiles(probabilities: np.ndarray) -> np.ndarray:
    """SciPy's would take a while to import."""
    return np.array([*map(_NORMAL.inv_cdf, probabilities.ravel().tolist())]).reshape(probabilities.shape)


def _careful_moments(values: np.ndarray, weights: np.ndarray) -> tuple[float, float, float, int]:
    """For values of any size: one of them, the mean less that, the root mean square about it, and a count."""
    finite = np.isfinite(values)
    if not finite.any():
        return np.nan, np.nan, np.nan, 0
    values, weights = values[finite], weights[finite] / weights[finite].sum()
    origin = values[weights.argmax()]
    deviations = values - origin
    deviations -= (mean := weights @ deviations)
    size = np.abs(deviations).max() or 1.0
    return origin, mean, size * np.sqrt(weights @ (deviations / size) ** 2), len(values)


@np.errstate(all="ignore")
def moments(
    t: np.ndarray, weights: np.ndarray | None, about: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's mean less `about`, its standard deviation, and its number of finite values."""
    weights = np.ones(len(t)) if weights is None else weights
    origins, sums = np.ascontiguousarray(t[:FIRST_REPLICATES]).mean(axis=0), np.zeros((2, t.shape[1]))
    step, counts = max(CACHED_VALUES // t.shape[1], 1), np.full(t.shape[1], len(t))
    with one_blas_thread:
        for part in (slice(first, first + step) for first in range(0, len(t), step)):
            deviations = np.subtract(t[part], origins, order="C")
            sums[0] += weights[part] @ deviations
            sums[1] += weights[part] @ np.square(deviations, out=deviations)
        means, squares = sums / weights.sum()
        spreads = np.sqrt(squares - means * means)
        for k in np.flatnonzero(~((means * means < 0.9 * squares) & (squares > 1e-280) & (squares < np.inf))):
            origins[k], means[k], spreads[k], counts[k] = _careful_moments(t[:, k], weights)
    return origins - about + means, spreads * np.sqrt(counts / (counts - 1)), counts


class Distributions:
    """`values` has a row for each output: its `counts` finite replicates, rising, and then infinities."""

    def __init__(self, t: np.ndarray, weights: np.ndarray | None) -> None:
        self.values, self.counts = np.empty(t.shape[::-1]), np.full(t.shape[1], len(t))
        step = max(CACHED_VALUES // t.shape[1], FIRST_REPLICATES)
        for first in range(0, len(t), step):
            self.values[:, first : first + step] = t[first : first + step].T
        if not (finite := np.isfinite(self.values)).all():
            self.values[~finite], self.counts = np.inf, finite.sum(axis=1)
        self.weights = None
        if weights is not None:
            # The order of tied values' weights moves a quantile, so the processor must not choose it.
            self.weights = np.take_along_axis(weights * finite, self.values.argsort(kind="stable"), axis=1)
            self.weights /= self.weights.sum(axis=1, keepdims=True)
        self.values.sort()

    def shares_below(self, limits: np.ndarray) -> np.ndarray:
        below = np.array([*map(np.ndarray.searchsorted, self.values, limits)])
        if self.weights is None:
            return below / self.counts
        shares = [weights[:count].sum() for weights, count in zip(self.weights, below, strict=True)]
        return np.where(below >= self.counts, 1.0, shares)

    def quantiles(self, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values at the ranks (R + 1) p, interpolated on the normal scale (eq. 5.8), or NaN if none.

        `levels` has a row for each output, or one for all. It also gives whether each output used an end.
        """
        counts, rows = self.counts[:, None], np.arange(len(self.counts))[:, None]
        ranks = (counts + 1) * levels
        if self.weights is not None:
            own = counts * (self.weights.cumsum(axis=1) - self.weights / 2) + 0.5
            for k in np.flatnonzero(counts):
                ranks[k] = np.interp(ranks[k], own[k, : self.counts[k]], np.arange(1, self.counts[k] + 1))
        inside = (ranks > 1) & (ranks < counts)
        lower = np.where(inside, ranks, np.where(ranks > 1, counts, 1)).astype(np.int64)
        z, below, above = normal_quantiles(np.where(inside, [ranks, lower, lower + 1] / (counts + 1), 0.5))
        low, high = self.values[rows, lower - 1], self.values[rows, lower - 1 + inside]
        found = np.where(inside, low + (z - below) / (above - below) * (high - low), low)
        return np.where(counts > 0, found, np.nan), ~inside.all(axis=1) & (self.counts > 0)
