"""How a replicate weights the units. A scheme needs no data, so any worker can make any replicate."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import ClassVar

import numpy as np

from gpudds.resample.sharing import ALIGNMENT, divide_replicates
from gpudds.runtime.selection import current_backend
from gpudds.runtime.tiles import batches, scratch_values
from gpudds.runtime.worker import check_cancelled, current_device
from gpudds_kernels import resampling
from gpudds_kernels.arrays import Array, device_namespace, to_device, to_host
from gpudds_kernels.operations import BLOCK_ROWS, Key, resampled_sums
from gpudds_kernels.resampling import stratum_key


def _new_weights(units: np.ndarray, replicates: np.ndarray) -> Array:
    return device_namespace(current_device()).empty((len(replicates), len(units)))


@dataclass(frozen=True)
class Scheme(ABC):
    key: Key
    offsets: np.ndarray

    name: ClassVar[str]
    draws_whole_strata: ClassVar[bool] = False
    """Whether some units' weights cost as much as all of their stratum's."""
    keeps_sizes: ClassVar[bool] = True
    """Whether each stratum's weights add up to its size."""
    has_joint_weights: ClassVar[bool] = False

    def size(self, stratum: int) -> int:
        return int(self.offsets[stratum + 1] - self.offsets[stratum])

    @abstractmethod
    def stratum_weights(self, stratum: int, units: np.ndarray, replicates: np.ndarray) -> Array:
        """(replicates, units), on this worker's device. The units rise, and count within the stratum."""

    def weights(self, units: np.ndarray, replicates: np.ndarray) -> Array:
        """`stratum_weights`, for rising units of any strata."""
        cuts = np.searchsorted(units, self.offsets)
        parts = [
            self.stratum_weights(
                stratum, units[cuts[stratum] : cuts[stratum + 1]] - self.offsets[stratum], replicates
            )
            for stratum in np.flatnonzero(np.diff(cuts)).tolist()
        ]
        if len(parts) <= 1:
            return parts[0] if parts else _new_weights(units, replicates)
        return device_namespace(current_device()).concatenate(parts, axis=1)

    def joint_weights(self, units: np.ndarray, replicates: np.ndarray) -> Array:
        """`weights`. With `has_joint_weights` it takes no call for each stratum, but longer for a unit."""
        return self.weights(units, replicates)

    def all_weights(self, replicates: np.ndarray) -> np.ndarray:
        return to_host(self.weights(np.arange(self.offsets[-1]), replicates))

    def sums(self, stratum: int, first: int, values: Array, replicates: np.ndarray) -> np.ndarray:
        """(replicates, columns): the weighted sums of `values`, whose rows are the units from `first` on."""
        span, batch = scratch_values() // ALIGNMENT, ALIGNMENT
        if self.draws_whole_strata:
            span, batch = len(values), ALIGNMENT if self.size(stratum) <= span else 1
        sums = np.zeros((len(replicates), values.shape[1]))
        for start in range(0, len(values), span):
            part = values[start : start + span]
            units = np.arange(first + start, first + start + len(part))
            for done in range(0, len(replicates), batch):
                check_cancelled()
                weights = self.stratum_weights(stratum, units, replicates[done : done + batch])
                sums[done : done + batch] += to_host(weights @ part)
        return sums

    def indices(self, replicates: np.ndarray) -> np.ndarray | list[np.ndarray]:
        """Each replicate's drawn units, in random order. With `keeps_sizes`, strata keep their places."""
        counts = self.all_weights(replicates).astype(np.int64)
        drawn = np.tile(np.arange(counts.shape[1]), len(counts)).repeat(counts.ravel())
        if self.keeps_sizes:
            resampling.shuffle(drawn.reshape(counts.shape), self.offsets, self.key, replicates)
            return drawn.reshape(counts.shape)
        starts = np.r_[0, counts.sum(axis=1).cumsum()]
        resampling.shuffle_runs(drawn, starts, self.key, replicates)
        return np.split(drawn, starts[1:-1])


class Unweighted(Scheme):
    """The sample itself, whatever the replicate."""

    has_joint_weights = True

    def joint_weights(self, units: np.ndarray, replicates: np.ndarray) -> Array:
        return self.stratum_weights(0, units, replicates)

    def stratum_weights(self, stratum: int, units: np.ndarray, replicates: np.ndarray) -> Array:
        return device_namespace(current_device()).ones((len(replicates), len(units)))

    def sums(self, stratum: int, first: int, values: Array, replicates: np.ndarray) -> np.ndarray:
        return to_host(device_namespace(current_device()).ones((len(replicates), len(values))) @ values)


class Ordinary(Scheme):
    name = "ordinary"
    has_joint_weights = True

    def joint_weights(self, units: np.ndarray, replicates: np.ndarray) -> Array:
        strata = self.offsets.searchsorted(units, "right") - 1
        # A stratum that has none of the units is made empty, so that the later ones keep their keys.
        sizes = np.zeros(strata[-1] - strata[0] + 1, np.int64)
        sizes[strata - strata[0]] = self.offsets[strata + 1] - self.offsets[strata]
        offsets = np.r_[0, sizes.cumsum()]
        drawn = resampling.ordinary_indices(offsets, stratum_key(self.key, int(strata[0])), replicates)
        drawn += np.arange(0, drawn.size, offsets[-1])[:, None]
        counts = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape)
        if len(units) < offsets[-1]:
            counts = counts.take(offsets[strata - strata[0]] + units - self.offsets[strata], axis=1)
        return to_device(counts.astype(np.float64), current_device())

    def stratum_weights(self, stratum: int, units: np.ndarray, replicates: np.ndarray) -> Array:
        out = _new_weights(units, replicates)
        resampling.fill_counts(out, units, self.size(stratum), stratum_key(self.key, stratum), replicates)
        return out

    def sums(self, stratum: int, first: int, values: Array, replicates: np.ndarray) -> np.ndarray:
        n, key = self.size(stratum), stratum_key(self.key, stratum)
        steps = max(len(values), min(n, BLOCK_ROWS)) * -(-values.shape[1] // 8)
        parts = batches(len(replicates), steps, least=64)
        return np.concatenate([resampled_sums(values, first, n, key, replicates[part]) for part in parts])

    def indices(self, replicates: np.ndarray) -> np.ndarray:
        return resampling.ordinary_indices(self.offsets, self.key, replicates)


class Poisson(Scheme):
    name = "poisson"
    keeps_sizes = False

    def stratum_weights(self, stratum: int, units: np.ndarray, replicates: np.ndarray) -> Array:
        out = _new_weights(units, replicates)
        resampling.fill_independent(out, units, stratum_key(self.key, stratum), replicates, True)
        return out


@dataclass(frozen=True)
class Bayesian(Scheme):
    """Rubin's (1981) Dirichlet weights: exponential ones, scaled to add up to each stratum's size."""

    scales: np.ndarray | None = None
    """(replicates, strata)."""

    name = "bayesian"

    @classmethod
    def of(cls, key: Key, offsets: np.ndarray, count: int) -> "Bayesian":
        scale = cls(key, offsets)._scales
        return cls(
            key,
            offsets,
            divide_replicates(current_backend(), lambda part: partial(scale, part), count, int(offsets[-1])),
        )

    def _scales(self, replicates: np.ndarray) -> np.ndarray:
        one = device_namespace(current_device()).ones((scratch_values(), 1))
        totals = np.zeros((len(replicates), len(self.offsets) - 1))
        for stratum in range(totals.shape[1]):
            for first in range(0, self.size(stratum), len(one)):
                totals[:, stratum] += self.sums(
                    stratum, first, one[: self.size(stratum) - first], replicates
                )[:, 0]
        return np.diff(self.offsets) / totals

    def stratum_weights(self, stratum: int, units: np.ndarray, replicates: np.ndarray) -> Array:
        out = _new_weights(units, replicates)
        resampling.fill_independent(out, units, stratum_key(self.key, stratum), replicates, False)
        if self.scales is not None:
            out *= to_device(self.scales[replicates, stratum, None], current_device())
        return out

    def indices(self, replicates: np.ndarray) -> np.ndarray:
        raise ValueError("the Bayesian bootstrap weights rows and draws none; counts(r) gives the weights")


@dataclass(frozen=True)
class Importance(Scheme):
    """Ordinary resampling with unequal chances."""

    cumulative: list[np.ndarray]

    name = "ordinary"

    @classmethod
    def of(cls, key: Key, offsets: np.ndarray, weights: np.ndarray) -> "Importance":
        strata = [weights[start:stop] for start, stop in pairwise(offsets)]
        if not all(stratum.any() for stratum in strata):
            raise ValueError("importance must be positive somewhere, in every stratum")
        return cls(key, offsets, [np.r_[0, (stratum / stratum.max()).cumsum()] for stratum in strata])

    def log_ratios(self) -> np.ndarray:
        """For each unit, the logarithm of its chance under equal weights over its chance here."""
        chances = np.concatenate([np.diff(ends) * (len(ends) - 1) / ends[-1] for ends in self.cumulative])
        return -np.log(np.where(chances > 0, chances, 1.0))

    def stratum_weights(self, stratum: int, units: np.ndarray, replicates: np.ndarray) -> Array:
        key = stratum_key(self.key, stratum)
        return to_device(
            resampling.weighted_counts(units, self.cumulative[stratum], key, replicates), current_device()
        )


class ByIndices(Scheme):
    """A scheme that is defined by its indices. Every worker makes all of a replicate's."""

    draws_whole_strata = True

    @abstractmethod
    def _draw(self, offsets: np.ndarray, key: Key, first: int, replicates: np.ndarray) -> np.ndarray:
        """The indices of the strata at `offsets`, counted from unit `first`."""

    def indices(self, replicates: np.ndarray) -> np.ndarray:
        return self._draw(self.offsets, self.key, 0, replicates)

    def stratum_weights(self, stratum: int, units: np.ndarray, replicates: np.ndarray) -> Array:
        n, key = self.size(stratum), stratum_key(self.key, stratum)
        counts = np.empty((len(replicates), len(units)))
        step = max(scratch_values() // 8 // n, 1)
        chosen = slice(units[0], units[-1] + 1) if (np.diff(units) == 1).all() else units
        for done in range(0, len(replicates), step):
            drawn = self._draw(np.array([0, n]), key, self.offsets[stratum], replicates[done : done + step])
            for k, row in enumerate(drawn, done):
                counts[k] = np.bincount(row, minlength=n)[chosen]
        return to_device(counts, current_device())


@dataclass(frozen=True)
class Balanced(ByIndices):
    count: int

    name = "balanced"

    def _draw(self, offsets: np.ndarray, key: Key, first: int, replicates: np.ndarray) -> np.ndarray:
        return resampling.balanced_indices(offsets, key, replicates, self.count)


class Permutation(ByIndices):
    name = "permutation"

    def _draw(self, offsets: np.ndarray, key: Key, first: int, replicates: np.ndarray) -> np.ndarray:
        rows = np.tile(np.arange(offsets[-1]), (len(replicates), 1))
        resampling.shuffle(rows, offsets, key, replicates)
        return rows


@dataclass(frozen=True)
class Antithetic(ByIndices):
    """Hall's (1989) pairs: replicate 2j + 1 swaps each draw of replicate 2j for its opposite in influence."""

    opposites: np.ndarray

    name = "antithetic"

    @classmethod
    def of(cls, key: Key, offsets: np.ndarray, influence: np.ndarray) -> "Antithetic":
        # Rounding must not order tied values, or the draws would depend on the layout.
        ranked = np.round(influence / (np.abs(influence).max() or 1.0), 9)
        opposites = np.empty(len(influence), np.int64)
        for start, stop in pairwise(offsets):
            order = start + np.argsort(ranked[start:stop], kind="stable")
            opposites[order] = order[::-1]
        return cls(key, offsets, opposites)

    def _draw(self, offsets: np.ndarray, key: Key, first: int, replicates: np.ndarray) -> np.ndarray:
        rows = resampling.ordinary_indices(offsets, key, replicates // 2)
        odd = replicates % 2 == 1
        rows[odd] = self.opposites[first + rows[odd]] - first
        return rows
