"""How a replicate weights the units. A scheme needs no data, so any worker can make any replicate."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import ClassVar

import numpy as np

from gpudds.resample.sharing import ALIGNMENT, aligned_product, divide_replicates
from gpudds.resample.strata import SMALL_STRATUM, of_whole_strata, strata_of, stretches
from gpudds.runtime.caching import cached_property
from gpudds.runtime.selection import current_backend
from gpudds.runtime.tiles import batches, scratch_values
from gpudds.runtime.worker import check_cancelled, current_device
from gpudds_kernels import resampling
from gpudds_kernels.arrays import Array, device_namespace, namespace, to_device, to_host
from gpudds_kernels.operations import BLOCK_ROWS, Key, resampled_sums
from gpudds_kernels.resampling import stratum_key


def _new_weights(units: np.ndarray, replicates: np.ndarray) -> Array:
    return device_namespace(current_device()).empty((len(replicates), len(units)))


def _side_by_side(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else namespace(parts[0]).concatenate(parts, axis=1)


@dataclass(frozen=True)
class Scheme(ABC):
    key: Key
    offsets: np.ndarray

    name: ClassVar[str]
    keeps_sizes: ClassVar[bool] = True
    """Whether each stratum's weights add up to its size."""

    @property
    def least_span(self) -> int:
        """The weights of fewer units cost as much as this many's."""
        return 1

    def size(self, stratum: int) -> int:
        return int(self.offsets[stratum + 1] - self.offsets[stratum])

    @abstractmethod
    def stratum_weights(self, stratum: int, units: np.ndarray, replicates: np.ndarray) -> Array:
        """(replicates, units), on this worker's device. The units rise, and count within the stratum."""

    def joint_weights(self, strata: np.ndarray, units: np.ndarray, replicates: np.ndarray) -> Array:
        """`stratum_weights` for several small strata, where `units[j]` lies in `strata[j]`."""
        runs = stretches(strata, self.offsets, 0)
        return _side_by_side([self.stratum_weights(int(strata[r.start]), units[r], replicates) for r in runs])

    def weights(self, units: np.ndarray, replicates: np.ndarray) -> Array:
        """`stratum_weights`, for rising units of any strata."""
        if not len(units):
            return _new_weights(units, replicates)
        if len(self.offsets) == 2:
            return self.stratum_weights(0, units, replicates)
        strata = strata_of(units, self.offsets)
        units = units - self.offsets[strata]
        return _side_by_side(
            [
                self.stratum_weights(int(strata[run.start]), units[run], replicates)
                if strata[run.start] == strata[run.stop - 1]
                else self.joint_weights(strata[run], units[run], replicates)
                for run in stretches(strata, self.offsets, SMALL_STRATUM)
            ]
        )

    def all_weights(self, replicates: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(to_host(self.weights(np.arange(self.offsets[-1]), replicates)))

    def in_batches(
        self, units: np.ndarray, replicates: np.ndarray, scratch_each: int = 0
    ) -> Iterator[tuple[slice, Array]]:
        """Yield `weights` for as many replicates as fit, with the caller's `scratch_each` values each."""
        step = scratch_values() // max(len(units), scratch_each)
        if step < ALIGNMENT:
            step = ALIGNMENT if self.least_span == 1 else 1 << max(step.bit_length() - 1, 0)
        else:
            step -= step % ALIGNMENT
        for first in range(0, len(replicates), step):
            check_cancelled()
            yield slice(first, first + step), self.weights(units, replicates[first : first + step])

    def sums(self, stratum: int, first: int, values: Array, replicates: np.ndarray) -> np.ndarray:
        """(replicates, columns): the weighted sums of `values`, whose rows are the units from `first` on."""
        span = max(scratch_values() // ALIGNMENT, self.least_span)
        sums, first = np.zeros((len(replicates), values.shape[1])), first + self.offsets[stratum]
        for start in range(0, len(values), span):
            part = values[start : start + span]
            for some, weights in self.in_batches(first + start + np.arange(len(part)), replicates):
                sums[some] += aligned_product(weights, part)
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

    def weights(self, units: np.ndarray, replicates: np.ndarray) -> Array:
        return self.stratum_weights(0, units, replicates)

    def stratum_weights(self, stratum: int, units: np.ndarray, replicates: np.ndarray) -> Array:
        return device_namespace(current_device()).ones((len(replicates), len(units)))

    def sums(self, stratum: int, first: int, values: Array, replicates: np.ndarray) -> np.ndarray:
        return to_host(device_namespace(current_device()).ones((len(replicates), len(values))) @ values)


class Ordinary(Scheme):
    name = "ordinary"

    def joint_weights(self, strata: np.ndarray, units: np.ndarray, replicates: np.ndarray) -> Array:
        return of_whole_strata(
            resampling.stratified_counts, self.offsets, self.key, strata, units, replicates
        )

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

    def joint_weights(self, strata: np.ndarray, units: np.ndarray, replicates: np.ndarray) -> Array:
        weights = resampling.stratified_independent(strata, units, self.key, replicates, True)
        return to_device(weights, current_device())


@dataclass(frozen=True)
class Bayesian(Scheme):
    """Rubin's (1981) Dirichlet weights: exponential ones, scaled to add up to each stratum's size."""

    scales: np.ndarray | None = None
    """(replicates, strata)."""

    name = "bayesian"

    @classmethod
    def of(cls, key: Key, offsets: np.ndarray, count: int) -> "Bayesian":
        scale, units = cls(key, offsets)._scales, int(offsets[-1])
        scales = divide_replicates(current_backend(), lambda part: partial(scale, part), count, units)
        return cls(key, offsets, scales)

    def _scales(self, replicates: np.ndarray) -> np.ndarray:
        offsets, span = self.offsets, scratch_values()
        totals = np.zeros((len(replicates), len(offsets) - 1))
        for run in stretches(np.arange(len(offsets) - 1), offsets, SMALL_STRATUM, offsets[:-1]):
            first, stop = offsets[run.start], offsets[run.stop]
            if run.stop - run.start > 1:
                for some, weights in self.in_batches(np.arange(first, stop), replicates):
                    totals[some, run] = np.add.reduceat(to_host(weights), offsets[run] - first, axis=1)
                continue
            for start in range(0, stop - first, span):
                ones = device_namespace(current_device()).ones((min(span, stop - first - start), 1))
                totals[:, run] += self.sums(run.start, start, ones, replicates)
        return np.diff(offsets) / totals

    def stratum_weights(self, stratum: int, units: np.ndarray, replicates: np.ndarray) -> Array:
        out = _new_weights(units, replicates)
        resampling.fill_independent(out, units, stratum_key(self.key, stratum), replicates, False)
        if self.scales is not None:
            out *= to_device(self.scales[replicates, stratum, None], current_device())
        return out

    def joint_weights(self, strata: np.ndarray, units: np.ndarray, replicates: np.ndarray) -> Array:
        weights = resampling.stratified_independent(strata, units, self.key, replicates, False)
        if self.scales is not None:
            weights *= self.scales[replicates, strata[0] : strata[-1] + 1].take(strata - strata[0], axis=1)
        return to_device(weights, current_device())

    def sums(self, stratum: int, first: int, values: Array, replicates: np.ndarray) -> np.ndarray:
        sums = Scheme.sums(Bayesian(self.key, self.offsets), stratum, first, values, replicates)
        return sums if self.scales is None else sums * self.scales[replicates, stratum, None]

    def indices(self, replicates: np.ndarray) -> np.ndarray:
        raise ValueError("the Bayesian bootstrap weights rows and draws none; counts(r) gives the weights")


@dataclass(frozen=True)
class Importance(Scheme):
    """Ordinary resampling with unequal chances."""

    cumulative: list[np.ndarray]

    name = "ordinary"

    @classmethod
    def of(cls, key: Key, offsets: np.ndarray, weights: np.ndarray) -> "Importance":
        largest = np.maximum.reduceat(weights, offsets[:-1])
        if not largest.all():
            raise ValueError("importance must be positive somewhere, in every stratum")
        sums = resampling.running_sums(weights / largest.repeat(np.diff(offsets)), offsets)
        origins = (offsets + np.arange(len(offsets))).tolist()
        return cls(key, offsets, [sums[start:stop] for start, stop in pairwise(origins)])

    @cached_property
    def _joined(self) -> tuple[np.ndarray, np.ndarray]:
        """All of `cumulative`, and where each stratum's starts."""
        return np.concatenate(self.cumulative), self.offsets + np.arange(len(self.offsets))

    def log_ratios(self) -> np.ndarray:
        """For each unit, the logarithm of its chance under equal weights over its chance here."""
        (sums, origins), sizes = self._joined, np.diff(self.offsets)
        steps = np.delete(np.diff(sums), origins[1:-1] - 1)
        chances = steps * sizes.repeat(sizes) / sums[origins[1:] - 1].repeat(sizes)
        return -np.log(np.where(chances > 0, chances, 1.0))

    def joint_weights(self, strata: np.ndarray, units: np.ndarray, replicates: np.ndarray) -> Array:
        sums, origins = self._joined
        count = partial(resampling.weighted_stratified_counts, sums, origins[strata[0] :])
        return of_whole_strata(count, self.offsets, self.key, strata, units, replicates)

    def stratum_weights(self, stratum: int, units: np.ndarray, replicates: np.ndarray) -> Array:
        key = stratum_key(self.key, stratum)
        return to_device(
            resampling.weighted_counts(units, self.cumulative[stratum], key, replicates), current_device()
        )


class ByIndices(Scheme):
    """A scheme that is defined by its indices. Every worker makes all of a replicate's."""

    @property
    def least_span(self) -> int:
        return int(self.offsets[-1])

    @abstractmethod
    def _draw(self, offsets: np.ndarray, key: Key, replicates: np.ndarray) -> np.ndarray: ...

    def _counts(self, offsets: np.ndarray, key: Key, replicates: np.ndarray) -> np.ndarray:
        return resampling.counts_of(self._draw(offsets, key, replicates), offsets[-1])

    def indices(self, replicates: np.ndarray) -> np.ndarray:
        return self._draw(self.offsets, self.key, replicates)

    def joint_weights(self, strata: np.ndarray, units: np.ndarray, replicates: np.ndarray) -> Array:
        return of_whole_strata(self._counts, self.offsets, self.key, strata, units, replicates)

    def stratum_weights(self, stratum: int, units: np.ndarray, replicates: np.ndarray) -> Array:
        return self.joint_weights(np.array([stratum]), units, replicates)


@dataclass(frozen=True)
class Balanced(ByIndices):
    count: int

    name = "balanced"

    def _draw(self, offsets: np.ndarray, key: Key, replicates: np.ndarray) -> np.ndarray:
        return resampling.balanced_indices(offsets, key, replicates, self.count)


class Permutation(ByIndices):
    name = "permutation"

    def _draw(self, offsets: np.ndarray, key: Key, replicates: np.ndarray) -> np.ndarray:
        rows = np.tile(np.arange(offsets[-1]), (len(replicates), 1))
        resampling.shuffle(rows, offsets, key, replicates)
        return rows


@dataclass(frozen=True)
class Antithetic(Scheme):
    """Hall's (1989) pairs: replicate 2j + 1 swaps each draw of replicate 2j for its opposite in influence."""

    opposites: np.ndarray

    name = "antithetic"

    @property
    def least_span(self) -> int:
        return int(self.offsets[-1])

    @classmethod
    def of(cls, key: Key, offsets: np.ndarray, influence: np.ndarray) -> "Antithetic":
        # Rounding must not order tied values, or the draws would depend on the layout.
        ranked = np.rint(influence / (np.abs(influence).max() or 1.0) * 1e9).astype(np.int64)
        units, sizes = np.arange(len(ranked)), np.diff(offsets)
        order = np.sort(ranked * len(units) + units) % len(units)
        order = order[np.argsort(offsets[:-1].repeat(sizes)[order], kind="stable")]
        opposites = np.empty_like(units)
        opposites[order] = order[(offsets[:-1] + offsets[1:] - 1).repeat(sizes) - units]
        return cls(key, offsets, opposites)

    def weights(self, units: np.ndarray, replicates: np.ndarray) -> Array:
        needed, places = np.unique([units, self.opposites[units]], return_inverse=True)
        pairs, pair = np.unique(replicates // 2, return_inverse=True)
        drawn = Ordinary(self.key, self.offsets).weights(needed, pairs)
        xp = namespace(drawn)
        both = drawn.take(xp.asarray(places.ravel()), axis=1).reshape(2 * len(pairs), len(units))
        return both.take(xp.asarray(2 * pair + replicates % 2), axis=0)

    def stratum_weights(self, stratum: int, units: np.ndarray, replicates: np.ndarray) -> Array:
        return self.weights(units + self.offsets[stratum], replicates)

    def sums(self, stratum: int, first: int, values: Array, replicates: np.ndarray) -> np.ndarray:
        """One ordinary replicate of each unit's values beside its opposite's gives both of a pair."""
        xp, width, (start, stop) = namespace(values), values.shape[1], self.offsets[stratum : stratum + 2]
        pairs, pair = np.unique(replicates // 2, return_inverse=True)
        sums = np.zeros((len(pairs), 2 * width))
        span = max(scratch_values() // (2 * width * BLOCK_ROWS), 1) * BLOCK_ROWS
        for done in range(0, stop - start, span):
            units = np.arange(start + done, min(start + done + span, stop))
            rows = np.column_stack([units, self.opposites[units]]).ravel() - (start + first)
            held = xp.asarray((rows >= 0) & (rows < len(values)))[:, None]
            both = xp.where(held, values.take(xp.asarray(rows.clip(0, len(values) - 1)), axis=0), 0.0)
            sums += Ordinary(self.key, self.offsets).sums(stratum, done, both.reshape(len(units), -1), pairs)
        return sums.reshape(-1, 2, width)[pair, replicates % 2]

    def indices(self, replicates: np.ndarray) -> np.ndarray:
        rows, odd = resampling.ordinary_indices(self.offsets, self.key, replicates // 2), replicates % 2 == 1
        rows[odd] = self.opposites[rows[odd]]
        return rows
