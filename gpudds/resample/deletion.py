"""Influence values of a user's function, by the jackknife."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from gpudds.resample.calls import call_each
from gpudds.resample.functions import Function
from gpudds.resample.intervals import acceleration_of
from gpudds.resample.schemes import Permutation
from gpudds.resample.unit_values import centred_in_strata

MOST_GROUPS = 1000
"""Leaving out this many groups of units gives the acceleration to about 0.4 / MOST_GROUPS."""


def _without_groups(function: Function, groups: np.ndarray, numbers: np.ndarray) -> Iterator[Any]:
    return (function.of_subset(groups != number) for number in numbers)


def _group_influence(function: Function, groups: np.ndarray, counts: np.ndarray, width: int) -> np.ndarray:
    """Each group's influence. Stratum s has `counts[s]` groups, at least 2; other units are in group -1."""
    if not len(counts):
        return np.zeros((0, width))
    place = "the data without its jackknife group {}"
    left_out = call_each(partial(_without_groups, function, groups), int(counts.sum()), width, place)
    with np.errstate(all="ignore"):
        moves = centred_in_strata(left_out - left_out[0], np.r_[0, counts.cumsum()])
    return -moves * np.repeat(1 - 1 / counts, counts)[:, None]


def jackknife_influence(function: Function, width: int) -> np.ndarray:
    """(units, outputs): each unit's influence, from one call for each. One alone in its stratum has none."""
    sizes = np.diff(function.units.offsets)
    movable = np.repeat(sizes > 1, sizes)
    influence = np.zeros((len(movable), width))
    influence[movable] = _group_influence(
        function, np.where(movable, movable.cumsum() - 1, -1), sizes[sizes > 1], width
    )
    return influence


def jackknife_acceleration(function: Function, width: int) -> np.ndarray:
    """BCa's acceleration. Beyond `MOST_GROUPS` units, random groups of them are left out in turn."""
    offsets = function.units.offsets
    sizes = np.diff(offsets)
    shares = sizes * min(MOST_GROUPS / offsets[-1], 1.0)
    # Strata too small for a group of their own are sampled systematically, and count for those passed over.
    chances = np.minimum(shares, 1.0)
    used = (np.diff(np.floor(np.r_[0.5, 0.5 + chances.cumsum()])) > 0) & (sizes > 1)
    counts = np.where(used, np.maximum(shares.round(), 2), 0).astype(np.int64)
    stratum = np.repeat(np.arange(len(sizes)), sizes)
    places = Permutation((0, 0), offsets).indices(np.zeros(1, np.int64))[0] - offsets[stratum]
    groups = np.where(
        used[stratum], (counts.cumsum() - counts)[stratum] + places % counts.clip(1)[stratum], -1
    )
    influence = _group_influence(function, groups, counts[used], width)
    weights = np.repeat(1 / chances[used], counts[used])
    with np.errstate(all="ignore"):
        return acceleration_of(weights @ influence**2, weights @ influence**3)
