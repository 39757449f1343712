"""A built-in statistic without each unit in turn, from the whole sample's sums or order."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from gpudds.containers.labels import gather
from gpudds.resample.sample import Columns, Sample
from gpudds.resample.schemes import Scheme
from gpudds.resample.sharing import in_row_runs
from gpudds.resample.statistics.base import Estimate
from gpudds.resample.statistics.lines import Ordered, Ranks
from gpudds.runtime.worker import current_device
from gpudds_kernels.arrays import Array, namespace, to_device, to_host

if TYPE_CHECKING:
    from gpudds.resample.statistics.moment import Plan, _Pass

DOMINANT_SHARE = 0.99
"""Taking away more than this share of a sum's terms would cost two digits or more."""

Cases = np.ndarray | None
"""The case that each unit's deletion gives, or None if each has its own."""

TEMPORARIES = 4

CANCELS = float(np.finfo(float).max)
"""As a unit's first move, this asks for its deletion to be computed afresh."""


class LeaveOut(Scheme):
    """Replicate j is the sample without unit j. A sample must have this scheme for its "deletions"."""

    keeps_sizes = False

    def weights(self, units: np.ndarray, replicates: np.ndarray) -> Array:
        return to_device((units != replicates[:, None]).astype(np.float64), current_device())

    def stratum_weights(self, stratum: int, units: np.ndarray, replicates: np.ndarray) -> Array:
        return self.weights(units + self.offsets[stratum], replicates)


def of_deletions(sample: Sample, values: np.ndarray, moves: np.ndarray, cases: Cases = None) -> Estimate:
    """From the statistic, then that in each case of a deletion. Other groups' units move nothing."""
    if cases is not None:
        values, moves = (
            np.concatenate([values[:1], values[1:].take(cases, axis=0)]),
            moves.take(cases, axis=0),
        )
    others = sample.units.start, sample.design.units - sample.units.stop
    if any(others):
        own = np.pad(np.arange(1, len(values)), (others[0] + 1, others[1]))
        values, moves = values[own], np.pad(moves, [others, (0, 0)])
    unknown = np.full(values.shape[1], np.nan)
    return Estimate(values, unknown, unknown, moves)


def mark_cancelling(moves: Array, flags: Array) -> Array:
    """Set `CANCELS` in each row of `moves` that has a true flag."""
    moves[namespace(moves).flatnonzero(flags) // flags.shape[1], 0] = CANCELS
    return moves


def _downdated(plan: "Plan", totals: np.ndarray, limits: np.ndarray, tile: Array) -> Array:
    parts = to_host(tile)
    dominant = np.abs(parts) > limits
    return namespace(tile).asarray(mark_cancelling(plan.moves(totals, parts), dominant))


@np.errstate(all="ignore")
def _add_moves(whole: np.ndarray, moves: np.ndarray, out: np.ndarray, run: slice) -> None:
    np.add(whole, moves[run], out=out[run])


def downdated_moments(first: "_Pass", totals: np.ndarray) -> Estimate:
    """Take each unit's values out of the totals. The few units whose downdate cancels share another pass."""
    sample, plan, units = first.columns.sample, first.plan, first.units
    with np.errstate(all="ignore"):
        whole, kept = plan.finish_and_kept(totals)
        if (kept < plan.least_kept).any() and (better := plan.suited_to(totals[0])):
            first = first.of(better, first.columns)
            plan, units, totals = better, first.units, first.totals()
            whole = plan.finish(totals)
        if not sample.design.clustered and (row_moves := plan.row_moves(totals)):
            found = first.columns.unit_values(row_moves, whole.size)
        else:
            limits = DOMINANT_SHARE * units.mapped(abs, units.width).in_small_tiles(TEMPORARIES).totals()
            found = units.mapped(partial(_downdated, plan, totals, limits), whole.size)
        moves = found.in_small_tiles(TEMPORARIES).gathered()
        values = np.empty((1 + len(moves), whole.size))
        values[0] = whole
        in_row_runs(partial(_add_moves, whole, moves, values[1:]), moves)
        if len(again := np.flatnonzero(moves[:, 0] == CANCELS)):
            deletions = sample.scheme, units.units.start + again
            values[1 + again] = first.accurate(*deletions, first.sums(*deletions), None)[:, 0]
            moves[again] = values[1 + again] - whole
    return of_deletions(sample, values, moves)


def _running_sums(ordered: np.ndarray) -> np.ndarray:
    """Sums that run outward from the middle, so that a difference of two holds no outlier beyond them."""
    half = len(ordered) // 2
    return np.r_[-ordered[:half][::-1].cumsum()[::-1], 0.0, ordered[half:].cumsum()]


def _without_rows(column: np.ndarray, ranks: Ranks, shift: np.ndarray | None) -> tuple[Ordered, Cases]:
    """Without a row, each rank from its own on passes to the next value."""
    ordered, n, cases = np.sort(column), len(column), None
    own, places = ranks(np.array([[n], [n - 1.0]])).astype(np.int64)
    if shift is None:  # Rows between the same two ranks leave the same values, so one stands for them all.
        limits, cases = np.sort(ordered[places]), np.zeros(n, np.min_scalar_type(len(places)))
        for limit in limits:
            cases += column > limit
        column, cases = np.append(limits, np.inf), cases.astype(np.intp)
    rows, inner = np.full((len(column) + 1, 1), n - 1.0), np.zeros((len(column) + 1, 1))
    values = np.empty((len(places), len(column) + 1))
    rows[0], values[:, 0] = n, ordered[own]
    for row, place in zip(values, places.tolist(), strict=True):
        row[1:] = np.where(column <= ordered[place], ordered[place + 1], ordered[place])
    if shift is not None:
        # Both sums leave out the stretch's ends, so that neither holds an outlier that it must lose again.
        shifted, (low, high) = ordered - shift, places
        left = np.where(column <= ordered[low], 0.0, shifted[low])
        right = np.where(column > ordered[high], 0.0, shifted[high + 1])
        between = np.where((column > ordered[low]) & (column <= ordered[high]), column - shift, 0.0)
        inner[0] = shifted[own[0] : own[1] + 1].sum()
        inner[1:, 0] = shifted[low + 1 : high + 1].sum() - between + left + right
    return Ordered(rows, values.T[:, None], inner), cases


def _without_clusters(
    column: np.ndarray, owners: np.ndarray, ranks: Ranks, shift: np.ndarray | None
) -> Ordered:
    order = np.argsort(column)
    ordered, owners, at = column[order], owners[order], np.arange(len(order))
    by_unit, sizes, others_before = np.argsort(owners, kind="stable"), np.bincount(owners), at.copy()
    others_before[by_unit] -= at - (sizes.cumsum() - sizes).repeat(sizes)
    rows = len(ordered) - np.r_[0.0, sizes][:, None]
    places = ranks(rows).astype(np.int64)
    for place in places[1:].T:
        skipped = np.bincount(owners[others_before <= place[owners]], minlength=len(sizes))
        place[:] = np.minimum(place + skipped, len(order) - 1)
    inner = np.zeros_like(rows)
    if shift is not None:
        shifted, (low, high) = ordered - shift, places.T
        running, inside = _running_sums(shifted), (low[1:][owners] <= at) & (at <= high[1:][owners])
        inner[:, 0] = running[high + 1] - running[low]
        inner[1:, 0] -= np.bincount(owners, shifted * inside)
    return Ordered(rows, np.where(rows > 0, ordered[places], np.nan)[:, None], inner)


def ordered_without_each(columns: Columns, ranks: Ranks, shift: np.ndarray | None) -> tuple[Ordered, Cases]:
    """What `Lines.read` gives, for the sample and then for each case. It gathers and sorts a column."""
    column = gather(columns.rows.sharded).ravel().astype(np.float64, copy=False)
    if columns.of_rows is not None:
        owners = gather(columns.of_rows) - columns.sample.units.start
        if columns.sample.design.clustered:
            return _without_clusters(column, owners, ranks, shift), None
        unordered, column = column, np.empty_like(column)
        column[owners] = unordered
    return _without_rows(column, ranks, shift)
