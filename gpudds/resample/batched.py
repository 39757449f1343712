"""A user's statistic, called as in SciPy: with resamples of each sample, a batch at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np

from gpudds.containers.seeds import key_of
from gpudds.resample.calls import as_vector, call_each, failure, first_call, replicate_place, run_job
from gpudds.resample.deletion import MOST_GROUPS, group_sizes, influence_of, random_places
from gpudds.resample.errors import StatisticError
from gpudds.resample.intervals import acceleration_of
from gpudds.resample.sharing import drawing_threads, even_runs, side_by_side
from gpudds.runtime.worker import check_cancelled
from gpudds_kernels import resampling
from gpudds_kernels.operations import Key

BATCH_VALUES = 1 << 18
"""A batch this large hides the cost of a call, and its temporaries stay in the cache."""

EXACT_JACKKNIFE_ROWS = 5000

Make = Callable[[np.ndarray], Sequence[np.ndarray]]
"""From some numbers to a version of each sample for each, shaped (..., numbers, observations)."""


def _fill(samples: Sequence[np.ndarray], outs: Sequence[np.ndarray], key: Key, numbers: np.ndarray) -> None:
    """Resample (slices, n) samples with the same draws, into (slices, numbers, n) arrays."""
    first = samples[0]
    if len(samples) == len(first) == 1 and first.dtype.kind in "fiu" and first.itemsize == 8:
        resampling.fill_resamples(outs[0][0].view(np.int64), first[0].view(np.int64), key, numbers)
        return
    indices = resampling.ordinary_indices(np.array([0, first.shape[1]]), key, numbers)
    for sample, out in zip(samples, outs, strict=True):
        sample.take(indices, axis=1, out=out, mode="wrap")  # The default mode would copy `out`.


@dataclass(frozen=True)
class Batched:
    """The statistic with copies of its samples: C-ordered, and of one shape but for the last axis."""

    statistic: Callable[..., Any]
    samples: Sequence[np.ndarray]
    paired: bool
    vectorized: bool
    batch: int | None

    @property
    def _together(self) -> list[slice]:
        """The runs of samples that share their draws."""
        return even_runs(len(self.samples), 1 if self.paired else len(self.samples))

    @property
    def _values(self) -> int:
        return max(sum(sample.size for sample in self.samples), 1)

    @property
    def _step(self) -> int:
        return self.batch or max(BATCH_VALUES // self._values, 1)

    def _resamples(self, key: Key, numbers: np.ndarray) -> list[np.ndarray]:
        flat = [sample.reshape(-1, sample.shape[-1]) for sample in self.samples]
        outs = [np.empty((len(each), len(numbers), each.shape[1]), each.dtype) for each in flat]
        by_slice = len(flat[0]) != 1

        def fill(share: slice) -> None:
            slices, run = (share, slice(None)) if by_slice else (slice(None), share)
            for stratum, same in enumerate(self._together):
                parts = [each[slices] for each in flat[same]], [out[slices, run] for out in outs[same]]
                _fill(*parts, resampling.stratum_key(key, stratum), numbers[run])

        count = len(flat[0]) if by_slice else len(numbers)
        side_by_side(fill, count, -(-self._values * len(numbers) // max(count, 1)))
        return [out.reshape(*self.samples[0].shape[:-1], *out.shape[1:]) for out in outs]

    def _deletions(self, same: slice, groups: np.ndarray, numbers: np.ndarray) -> list[np.ndarray]:
        """The samples, with those in `same` lacking each of the groups `numbers`, all of one size."""
        lead = (*self.samples[0].shape[:-1], len(numbers))
        kept = groups != numbers[:, None].astype(groups.dtype)
        copies = [np.broadcast_to(each[..., None, :], (*lead, each.shape[-1])) for each in self.samples]
        shape = (*lead, np.count_nonzero(kept[0]))
        copies[same] = [each[np.broadcast_to(kept, each.shape)].reshape(shape) for each in copies[same]]
        return copies

    def _batches(self, make: Make, numbers: np.ndarray) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
        step, values = self._step, self._values
        at_once = step * max(BATCH_VALUES // values // step, -(-drawing_threads(values) // step))
        for first in range(0, len(numbers), at_once):
            own = numbers[first : first + at_once]
            made = make(own)
            for start in range(0, len(own), step):
                check_cancelled()
                yield own[start : start + step], [each[..., start : start + step, :] for each in made]
            del made

    def _of_slices(self, *samples: np.ndarray) -> Any:
        """The statistic of each slice, with its own axes first."""
        if samples[0].ndim == 1:
            return self.statistic(*(each if each.flags.writeable else each.copy() for each in samples))
        return np.stack(
            [self._of_slices(*slices) for slices in zip(*samples, strict=True)], -samples[0].ndim + 1
        )

    def _each(self, make: Make, numbers: np.ndarray) -> Iterator[Any]:
        for _, batch in self._batches(make, numbers):
            for samples in zip(*(np.moveaxis(each, -2, 0) for each in batch), strict=True):
                yield self._of_slices(*samples)

    def _of_batch(self, batch: list[np.ndarray], numbers: np.ndarray, width: int, place: str) -> np.ndarray:
        try:
            output = self.statistic(*batch, axis=-1)
            shape, values = np.shape(output), as_vector(output)
        except Exception as error:
            if len(numbers) == 1:
                raise failure(place.format(numbers[0]), error) from error
            for half in even_runs(len(numbers), 2):
                self._of_batch([each[..., half, :] for each in batch], numbers[half], width, place)
            raise failure(place.format(f"{numbers[0]} to {numbers[-1]}"), error) from error
        if shape[-1:] != numbers.shape or values.size != width * len(numbers):
            raise StatisticError(
                f"the statistic gave the shape {shape} on a batch from {place.format(numbers[0])}, but "
                f"must give {width} values for each of its {len(numbers)} resamples, along the last axis"
            )
        return values.reshape(width, -1).T.copy()

    def _in_batches(self, make: Make, width: int, place: str, numbers: np.ndarray) -> np.ndarray:
        parts = []
        for own, batch in self._batches(make, numbers):
            parts.append(self._of_batch(batch, own, width, place))
            del batch  # The next one can then take its memory, while that is still in the cache.
        return np.concatenate(parts)

    def _run(self, make: Make, count: int, width: int, place: str) -> np.ndarray:
        if not self.vectorized:
            return call_each(partial(self._each, make), count, width, place)
        return run_job(partial(self._in_batches, make, width, place), count, step=self._step)

    def of_sample(self, as_batch: bool) -> np.ndarray:
        """The statistic in its own shape. `as_batch` passes the samples in the shape that resamples have."""
        as_batch &= self.vectorized
        samples = [(each[..., None, :] if as_batch else each).copy() for each in self.samples]
        output = self.statistic(*samples, axis=-1) if self.vectorized else self._of_slices(*samples)
        shape = np.shape(output)
        return first_call(lambda: output)[0].reshape(shape[:-1] if as_batch and shape[-1:] == (1,) else shape)

    def replicates(self, seed: int, count: int, shape: tuple[int, ...]) -> np.ndarray:
        """(count, outputs). Sample j draws as stratum j does in `gd.boot`."""
        return self._run(partial(self._resamples, key_of(seed)), count, prod(shape), replicate_place(seed))

    def acceleration(self, shape: tuple[int, ...], replicates: int) -> np.ndarray:
        """By the exact jackknife while that costs little beside the replicates, else by random groups."""
        squares = cubes = np.zeros(prod(shape))
        for same in self._together:
            n = self.samples[same.start].shape[-1]
            exact = n <= max(EXACT_JACKKNIFE_ROWS, 2 * replicates)
            members = 1 if exact else int(group_sizes(np.array(n), np.array(MOST_GROUPS)))
            places, count = np.arange(n) if exact else random_places(np.array([0, n])), n // members
            groups = np.where(places < count * members, places % count, count).astype(
                np.min_scalar_type(count)
            )
            place = f"sample {same.start} without its {'observation' if exact else 'jackknife group'} {{}}"
            left_out = self._run(partial(self._deletions, same, groups), count, len(squares), place)
            influence = influence_of(left_out, np.array([count]))
            with np.errstate(all="ignore"):
                squares, cubes = squares + (influence**2).sum(axis=0), cubes + (influence**3).sum(axis=0)
        return acceleration_of(squares, cubes)
