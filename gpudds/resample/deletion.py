"""Influence values of a user's function, by the jackknife."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from gpudds.resample.calls import call_each
from gpudds.resample.functions import Function
from gpudds.resample.intervals import acceleration_of
from gpudds.resample.schemes import Permutation, Scheme
from gpudds.resample.unit_values import centred_in_strata
from gpudds.runtime.blas import one_blas_thread
from gpudds.runtime.worker import execute
from gpudds_kernels.arrays import CPU

MOST_GROUPS = 1000
"""Leaving out this many groups of units gives the acceleration to about 0.4 / MOST_GROUPS."""

MOST_REGRESSED_REPLICATES = 4000


def _without_groups(function: Function, groups: np.ndarray, numbers: np.ndarray) -> Iterator[Any]:
    return (function.of_subset(groups != number) for number in numbers)


def influence_of(left_out: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Each group's influence, from the statistic without it, or its move. Stratum s has `counts[s]`."""
    if not len(counts):
        return left_out
    with np.errstate(all="ignore"):
        moves = centred_in_strata(left_out - left_out[0], np.r_[0, counts.cumsum()])
    return -moves * np.repeat(1 - 1 / counts, counts)[:, None]


def random_places(offsets: np.ndarray) -> np.ndarray:
    """Each unit's place in one fixed shuffle of its stratum. Groups made from it ignore the data's order."""
    shuffled = Permutation((0, 0), offsets).indices(np.zeros(1, np.int64))[0]
    return shuffled - offsets[:-1].repeat(np.diff(offsets))


def deletable(offsets: np.ndarray) -> np.ndarray:
    """Whether each unit has another in its stratum. No resample lacks one that is alone."""
    sizes = np.diff(offsets)
    return np.repeat(sizes > 1, sizes)


def _without_units(
    function: Function, units: np.ndarray, t0: np.ndarray, numbers: np.ndarray
) -> Iterator[Any]:
    every = np.arange(len(units))
    return (t0 if unit < 0 else function.of_subset(every != unit) for unit in units[numbers].tolist())


def left_out_values(function: Function, t0: np.ndarray) -> np.ndarray:
    """(units, outputs): the statistic without each deletable unit, from one call for each, or else `t0`."""
    units, movable = function.units, deletable(function.units.offsets)
    kind = "row" if units.of_clusters is None else "cluster"
    # Numbering the calls as the user numbers the units lets an error name the right one.
    order = units.in_user_order(np.arange(len(movable)))
    outputs = partial(_without_units, function, np.where(movable[order], order, -1), t0)
    return units.in_unit_order(call_each(outputs, len(order), len(t0), f"the data without {kind} {{}}"))


def jackknife_influence(function: Function, width: int) -> np.ndarray:
    """(units, outputs): each unit's influence. One alone in its stratum has none."""
    offsets = function.units.offsets
    values, movable, sizes = left_out_values(function, np.zeros(width)), deletable(offsets), np.diff(offsets)
    values[movable] = influence_of(values[movable], sizes[sizes > 1])
    return values


def regressed_influence(scheme: Scheme, t: np.ndarray) -> np.ndarray | None:
    """R's estimate: the slopes of the replicates on the units' counts. None if the replicates are too few."""
    numbers = np.flatnonzero(np.isfinite(t).all(axis=1))[:MOST_REGRESSED_REPLICATES]
    if len(numbers) < 2 * scheme.offsets[-1]:
        return None
    counts = execute(CPU, scheme.all_weights, (numbers,))
    counts -= counts.mean(axis=0)
    with one_blas_thread:  # The solution of least norm adds up to 0 in each stratum.
        return np.linalg.lstsq(counts, t[numbers] - t[numbers].mean(axis=0), rcond=1e-8)[0]


def group_sizes(sizes: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """One size for about that many groups. A larger group would move a sum more, and so look influential."""
    return np.minimum((sizes / groups).round(), sizes // 2).clip(1).astype(np.int64)


def jackknife_acceleration(function: Function, width: int) -> np.ndarray:
    """BCa's acceleration. Beyond `MOST_GROUPS` units, random groups of them are left out in turn."""
    offsets = function.units.offsets
    sizes = np.diff(offsets)
    shares = sizes * min(MOST_GROUPS / offsets[-1], 1.0)
    # Strata too small for a group of their own are sampled systematically, and count for those passed over.
    chances = np.minimum(shares, 1.0)
    used = (np.diff(np.floor(np.r_[0.5, 0.5 + chances.cumsum()])) > 0) & (sizes > 1)
    members = group_sizes(sizes, np.maximum(shares.round(), 2))
    counts = sizes // members * used
    stratum = np.repeat(np.arange(len(sizes)), sizes)
    places = random_places(offsets) // members[stratum]
    groups = np.where(places < counts[stratum], (counts.cumsum() - counts)[stratum] + places, -1)
    outputs, place = partial(_without_groups, function, groups), "the data without its jackknife group {}"
    left_out = call_each(outputs, int(counts.sum()), width, place) if used.any() else np.zeros((0, width))
    influence = influence_of(left_out, counts[used])
    weights = np.repeat(sizes[used] / (counts * members * chances)[used], counts[used])
    with np.errstate(all="ignore"):
        return acceleration_of(weights @ influence**2, weights @ influence**3)
