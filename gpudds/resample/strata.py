"""Take runs of small strata together, since a call for each would cost more than its draws."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np

from gpudds.runtime.tiles import scratch_values
from gpudds.runtime.worker import current_device
from gpudds_kernels.arrays import Array, to_device
from gpudds_kernels.operations import Key
from gpudds_kernels.resampling import stratum_key

SMALL_STRATUM = 256
SPAN_UNITS = 2048
"""A run has about this many units, so that its weights for a few hundred replicates fit in the scratch."""

Count = Callable[[np.ndarray, Key, np.ndarray], np.ndarray]
"""From some strata's offsets, the first one's key and some replicates, to the counts of all their units."""


def consecutive(units: np.ndarray) -> bool:
    """Rising units may repeat."""
    return bool(units[-1] - units[0] + 1 == len(units) and (units[1:] != units[:-1]).all())


def strata_of(units: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The stratum of each of some rising units."""
    first, last = offsets.searchsorted([units[0], units[-1]], "right") - 1
    if not consecutive(units):
        return offsets[first + 1 : last + 1].searchsorted(units, "right") + first
    begins = np.zeros(len(units), np.int64)
    begins[0], begins[offsets[first + 1 : last + 1] - units[0]] = first, 1
    return begins.cumsum()


def stretches(
    strata: np.ndarray,
    offsets: np.ndarray,
    small: int,
    starts: np.ndarray | None = None,
    span: int = SPAN_UNITS,
) -> list[slice]:
    """Cut rising strata, which may repeat, into runs of those with at most `small` units, and others alone.

    Given where each one `starts`, runs also end every `span` units.
    """
    if len(strata) < 2:
        return [slice(0, 1)] * len(strata)
    near = offsets[strata[0] : strata[-1] + 2]
    large = near[1:] - near[:-1] > small
    if not large.any() and (starts is None or starts[-1] < span):
        return [slice(0, len(strata))]
    large = large[strata - strata[0]]
    ends = (large[1:] | large[:-1]) & (strata[1:] != strata[:-1])
    if starts is not None:
        ends |= starts[1:] // span != starts[:-1] // span
    return [slice(*cuts) for cuts in pairwise([0, *(np.flatnonzero(ends) + 1).tolist(), len(strata)])]


def of_whole_strata(
    count: Count, offsets: np.ndarray, key: Key, strata: np.ndarray, units: np.ndarray, replicates: np.ndarray
) -> Array:
    """The weights of `units`, which count within `strata`, from the counts of all those strata's units."""
    near, key = offsets[strata[0] : strata[-1] + 2], stratum_key(key, int(strata[0]))
    own, places = near - near[0], None
    if len(units) != own[-1] or not consecutive(units + offsets[strata]):
        # A stratum that has none of the units is made empty, so that the later ones keep their keys.
        own[:], own[strata - strata[0] + 1] = 0, offsets[strata + 1] - offsets[strata]
        own = own.cumsum()
        places = own[strata - strata[0]] + units
    return chosen_counts(partial(count, own, key), int(own[-1]), places, replicates)


def chosen_counts(
    count: Callable[[np.ndarray], np.ndarray], width: int, places: np.ndarray | None, replicates: np.ndarray
) -> Array:
    """Some `places` among the `width` columns of `count(replicates)`, or all, on this worker's device."""
    if places is None:
        return to_device(count(replicates), current_device())
    step = max(scratch_values() // width, 1)
    parts = [count(replicates[first : first + step])[:, places] for first in range(0, len(replicates), step)]
    return to_device(np.concatenate(parts), current_device())
