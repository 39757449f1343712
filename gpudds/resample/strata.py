"""Take runs of small strata together, since a call for each would cost more than its draws."""

from collections.abc import Callable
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


def stretches(
    strata: np.ndarray, offsets: np.ndarray, small: int, starts: np.ndarray | None = None
) -> list[slice]:
    """Cut rising strata, which may repeat, into runs of those with at most `small` units, and others alone.

    Given where each one `starts`, runs also end every `SPAN_UNITS`.
    """
    if len(strata) < 2:
        return [slice(0, 1)] * len(strata)
    large = offsets[strata + 1] - offsets[strata] > small
    ends = (large[1:] | large[:-1]) & (strata[1:] != strata[:-1])
    if starts is not None:
        ends |= starts[1:] // SPAN_UNITS != starts[:-1] // SPAN_UNITS
    return [slice(*cuts) for cuts in pairwise([0, *(np.flatnonzero(ends) + 1).tolist(), len(strata)])]


def of_whole_strata(
    count: Count, offsets: np.ndarray, key: Key, strata: np.ndarray, units: np.ndarray, replicates: np.ndarray
) -> Array:
    """The weights of `units`, which count within `strata`, from the counts of all those strata's units."""
    # A stratum that has none of the units is made empty, so that the later ones keep their keys.
    own = np.zeros(strata[-1] - strata[0] + 2, np.int64)
    own[strata - strata[0] + 1] = offsets[strata + 1] - offsets[strata]
    own, key = own.cumsum(), stratum_key(key, int(strata[0]))
    places = own[strata - strata[0]] + units
    whole = len(places) == own[-1] and (places[1:] > places[:-1]).all()
    step = len(replicates) if whole else max(scratch_values() // int(own[-1]), 1)
    parts = [
        count(own, key, replicates[first : first + step])[:, slice(None) if whole else places]
        for first in range(0, len(replicates), step)
    ]
    return to_device(parts[0] if len(parts) == 1 else np.concatenate(parts), current_device())
