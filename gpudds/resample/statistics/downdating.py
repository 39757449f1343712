"""A built-in statistic without each unit in turn, from the whole sample's sums or order."""

from collections.abc import Callable
from functools import partial
from operator import add
from typing import TYPE_CHECKING

import numpy as np

from gpudds.bsp.mapping import map_merge
from gpudds.containers.labels import gather
from gpudds.resample.sample import Columns, Sample
from gpudds.resample.schemes import Scheme
from gpudds.resample.statistics.base import Estimate
from gpudds.resample.statistics.windows import Ordered, Ranks
from gpudds.runtime.worker import current_device
from gpudds_kernels.arrays import Array, namespace, to_device, to_host

if TYPE_CHECKING:
    from gpudds.resample.statistics.moment import Plan, _Pass

DOMINANT_SHARE = 0.99
"""Taking away more than this share of a sum's terms would cost two digits or more."""


class LeaveOut(Scheme):
    """Replicate j is the sample without unit j. A sample must have this scheme for its "deletions"."""

    keeps_sizes = False

    def stratum_weights(self, stratum: int, units: np.ndarray, replicates: np.ndarray) -> Array:
        kept = units + self.offsets[stratum] != replicates[:, None]
        return to_device(kept.astype(np.float64), current_device())


def of_deletions(sample: Sample, values: np.ndarray, moves: np.ndarray) -> Estimate:
    """From the statistic, then that without each of the sample's units. Other groups' units move nothing."""
    others = sample.units.start, sample.design.units - sample.units.stop
    if any(others):
        own = np.pad(np.arange(1, len(values)), (others[0] + 1, others[1]))
        values, moves = values[own], np.pad(moves, [others, (0, 0)])
    unknown = np.full(values.shape[1], np.nan)
    return Estimate(values, unknown, unknown, moves)


def _downdated(plan: "Plan", totals: np.ndarray, limits: np.ndarray, tile: Array) -> Array:
    """For each unit: the outputs without it, their moves, and whether its downdate cancels."""
    parts = to_host(tile)
    cancels = (np.abs(parts) > limits).any(axis=1)
    if parts.shape[1] < totals.shape[1]:  # This plan makes no use of the number of rows.
        parts = np.column_stack([parts, np.ones(len(parts))])
    rest = totals - parts
    values, moves = plan.finish(rest), plan.moves(totals, parts)
    # A loss that the whole sample suffers too is not mended by computing it again.
    least_kept = np.minimum(plan.least_kept, plan.kept(totals) / 2)
    cancels |= (plan.kept(rest) < least_kept).any(axis=1)
    moves = values - plan.finish(totals) if moves is None else moves
    return namespace(tile).asarray(np.column_stack([values, moves, cancels]))


def downdated_moments(first: "_Pass", totals: np.ndarray) -> Estimate:
    """Take each unit's values out of the totals. The few units whose downdate cancels share another pass."""
    sample, plan, units = first.columns.sample, first.plan, first.units
    with np.errstate(all="ignore"):
        if (plan.kept(totals) < plan.least_kept).any() and (better := plan.suited_to(totals[0])):
            first = first.of(better, first.columns)
            plan, units, totals = better, first.units, first.sums(*sample.original)
        whole = plan.finish(totals)
        limits, outputs = DOMINANT_SHARE * units.mapped(abs, units.width).totals(), whole.shape[1]
        downdated = units.mapped(partial(_downdated, plan, totals, limits), 2 * outputs + 1)
        values, moves = np.empty((1 + len(units.units), outputs)), np.empty((len(units.units), outputs))
        values[0], doubtful = whole, []
        for unit, piece in map_merge(downdated.sharded, downdated.reader.pieces, add):
            own = slice(unit - units.units.start, unit - units.units.start + len(piece))
            values[1:][own], moves[own] = piece[:, :outputs], piece[:, outputs:-1]
            doubtful.append(own.start + np.flatnonzero(piece[:, -1]))
        if len(again := np.sort(np.concatenate(doubtful))):
            deletions = sample.scheme, units.units.start + again
            values[1 + again] = first.accurate(*deletions, first.sums(*deletions), None)[:, 0]
            moves[again] = values[1 + again] - whole
    return of_deletions(sample, values, moves)


def _running_sums(ordered: np.ndarray) -> np.ndarray:
    """Sums that run outward from the middle, so that a difference of two holds no outlier beyond them."""
    half = len(ordered) // 2
    return np.r_[-ordered[:half][::-1].cumsum()[::-1], 0.0, ordered[half:].cumsum()]


def _in_order(columns: Columns) -> tuple[np.ndarray, np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    """The sorted values; each one's unit; and where the value of some rank lies without each unit."""
    column, units = gather(columns.rows.sharded).ravel().astype(np.float64), columns.sample.units
    order = np.argsort(column)
    owners = order if columns.of_rows is None else gather(columns.of_rows)[order] - units.start
    others_before = np.arange(len(order))
    if columns.sample.design.clustered:
        by_unit, sizes = np.argsort(owners, kind="stable"), np.bincount(owners)
        others_before[by_unit] -= np.arange(len(order)) - (sizes.cumsum() - sizes).repeat(sizes)

    def place(ranks: np.ndarray) -> np.ndarray:
        skipped = np.bincount(owners[others_before <= ranks[owners]], minlength=len(units))
        return np.minimum(ranks + skipped, len(order) - 1)

    return column[order], owners, place


def ordered_without_each(columns: Columns, ranks: Ranks, shift: float | None) -> Ordered:
    """What `Windows.read` gives, for the sample and then without each unit. It gathers and sorts a column."""
    ordered, owners, place = _in_order(columns)
    rows = len(ordered) - np.r_[0.0, np.bincount(owners)][:, None]
    places = ranks(rows).astype(np.int64)
    for column in places[1:].T:
        column[:] = place(column)
    inner = np.zeros_like(rows)
    if shift is not None:
        shifted, (low, high), at = ordered - shift, places.T, np.arange(len(ordered))
        running, inside = _running_sums(shifted), (low[1:][owners] <= at) & (at <= high[1:][owners])
        inner[:, 0] = running[high + 1] - running[low]
        inner[1:, 0] -= np.bincount(owners, shifted * inside)
    return Ordered(rows, np.where(rows > 0, ordered[places], np.nan), inner)
