"""Statistics that are functions of weighted sums of products of columns."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from gpudds.resample.sample import Columns
from gpudds.resample.schemes import Scheme
from gpudds.resample.statistics.base import Estimate, Want
from gpudds.resample.statistics.downdating import downdated_moments, mark_cancelling
from gpudds.resample.unit_values import Compute, UnitValues
from gpudds_kernels.arrays import Array, namespace
from gpudds_kernels.operations import project
from gpudds_kernels.resampling import ONE, pair_products

MOST_DENSE_COLUMNS = 100
"""A regression or a PCA sums every product of two columns, for a whole block of rows at a time."""

MOST_VARIANCE_TERMS = 8192
"""Beyond this many products of two sums, each replicate's influence values are worked out instead."""

JACOBIAN_VALUES = 1 << 21
STRATUM_SUMS = 1 << 21
MOST_TRIES = 3
LEAST_DIAGONAL = 48

LEAST_BROADCAST = 8
"""NumPy is slow to subtract a shorter row from each of many."""


@dataclass(frozen=True)
class Plan(ABC):
    """With z = x - shift, or (x - shift) @ basis, it needs the sums of `z[a] * z[b]` over `pairs`.

    Every `sums` has those along its last axis, followed by the number of rows.
    """

    shift: np.ndarray
    pairs: np.ndarray
    basis: np.ndarray | None

    least_kept: ClassVar[float] = 1e-3

    @property
    def reads_rows(self) -> bool:
        """Whether the statistic depends on the number of rows. If not, they need not be counted."""
        return True

    @property
    def sums_columns(self) -> bool:
        """Whether the terms are just the shifted columns."""
        return False

    @abstractmethod
    def finish(self, sums: np.ndarray) -> np.ndarray:
        """(..., outputs). It must be analytic: the default `jacobian` passes it complex sums."""

    def kept(self, sums: np.ndarray) -> np.ndarray:
        """The share of its terms that each output keeps. Below `least_kept`, it has lost too many digits."""
        return np.ones((len(sums), 1))

    def finish_and_kept(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.finish(sums), self.kept(sums)

    def suited_to(self, sums: np.ndarray) -> "Plan | None":
        """A plan that loses fewer digits on the replicate with these sums."""
        return None

    def jacobian(self, sums: np.ndarray) -> np.ndarray:
        """(replicates, sums, outputs). An imaginary step differentiates with no cancellation."""
        steps = 1e-40 * np.abs(sums).clip(1e-100)[:, :, None]
        return self.finish(sums[:, None] + 1j * steps * np.eye(sums.shape[1])).imag / steps

    def moves(self, totals: np.ndarray, parts: np.ndarray) -> np.ndarray:
        """What taking each of `parts` out of `totals` adds to the outputs, marked where that cancels.

        Parts that are single rows may lack the last sum.
        """
        if parts.shape[1] < totals.shape[1]:
            parts = np.column_stack([parts, np.ones(len(parts))])
        whole, whole_kept = self.finish_and_kept(totals)
        values, kept = self.finish_and_kept(totals - parts)
        # A loss that the whole sample suffers too is not mended by computing it again.
        return mark_cancelling(values - whole, kept < np.minimum(self.least_kept, whole_kept / 2))

    def row_moves(self, totals: np.ndarray) -> Compute | None:
        """`moves` from a tile of the rows themselves, if that is quicker."""
        return None

    def own_variances(self, sums: np.ndarray) -> np.ndarray | None:
        """The outputs' variances for independent rows, if the sums alone give them."""
        return None


def rotated(tile: Array, shift: np.ndarray, basis: np.ndarray) -> Array:
    """`(tile - shift) @ basis`."""
    out = namespace(tile).empty((len(tile), basis.shape[1]))
    project(tile, shift, np.zeros_like(shift), basis, out)
    return out


def _features(shift: np.ndarray, pairs: np.ndarray, basis: np.ndarray | None, tile: Array) -> Array:
    if basis is not None:
        tile, shift = rotated(tile, shift, basis), np.zeros(basis.shape[1])
    return pair_products(tile, shift, pairs)


def _shifted(shift: np.ndarray, tile: Array) -> Array:
    xp = namespace(tile)
    return xp.ascontiguousarray(tile - xp.asarray(shift) if shift.any() else tile, np.float64)


def linear_parts(matrix: np.ndarray, values: Array) -> Array:
    """`values @ matrix`. A last row of `matrix` that has no column in `values` is a constant term."""
    xp, width = namespace(values), values.shape[1]
    on_device = xp.asarray(matrix)
    # BLAS is slow on a product with one term.
    parts = values * on_device[0] if width == 1 else values @ on_device[:width]
    if len(matrix) > width:
        parts += on_device[width]
    return parts


def _diagonal_parts(diagonals: list[np.ndarray], rest: np.ndarray, values: Array) -> Array:
    xp, stop = namespace(values), values.shape[1] - len(diagonals) * rest.shape[1]
    parts = linear_parts(rest, values[:, :stop]) if stop else xp.asarray(rest[0])
    for diagonal in diagonals:
        term = values[:, stop : stop + len(diagonal)] * xp.asarray(diagonal)
        term += parts
        parts, stop = term, stop + len(diagonal)
    return parts


def _linear_map(matrix: np.ndarray, width: int) -> Compute:
    """`linear_parts`. Sums that each serve one output make diagonal blocks, which need no product."""
    outputs, stop, diagonals = matrix.shape[1], width, list[np.ndarray]()
    while LEAST_DIAGONAL <= outputs <= stop:
        block = matrix[stop - outputs : stop]
        if np.count_nonzero(block) > np.count_nonzero(block.diagonal()):
            break
        diagonals, stop = [block.diagonal().copy(), *diagonals], stop - outputs
    if not diagonals:
        return partial(linear_parts, matrix)
    constant = matrix[width:] if len(matrix) > width else np.zeros((1, outputs))
    return partial(_diagonal_parts, diagonals, np.vstack([matrix[:stop], constant]))


@dataclass(frozen=True)
class _Pass:
    plan: Plan
    columns: Columns
    units: UnitValues

    @classmethod
    def of(cls, plan: Plan, columns: Columns) -> "_Pass":
        counted = columns.sizes_vary and plan.reads_rows
        key = tuple(None if part is None else part.tobytes() for part in (plan.shift, plan.pairs, plan.basis))
        pairs = np.vstack([plan.pairs, [ONE, ONE]]) if counted else plan.pairs
        compute = partial(_features, plan.shift, pairs, plan.basis)
        if plan.sums_columns and not counted and not (1 < len(pairs) < LEAST_BROADCAST and plan.shift.any()):
            compute = partial(_shifted, plan.shift)
        return cls(plan, columns, columns.unit_values(compute, len(pairs), key))

    def sums(self, scheme: Scheme, replicates: np.ndarray) -> np.ndarray:
        return self._with_rows(self.units.sums(scheme, replicates))

    def totals(self) -> np.ndarray:
        return self._with_rows(self.units.totals()[None])

    def _with_rows(self, sums: np.ndarray) -> np.ndarray:
        if sums.shape[1] > len(self.plan.pairs):
            return sums
        return np.concatenate([sums, np.full((len(sums), 1), float(len(self.units.units)))], axis=1)

    def _squared_influence(self, scheme: Scheme, replicates: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        used = (np.nan_to_num(slopes) != 0).any(axis=0).astype(float)
        pairs = np.argwhere(np.triu(used @ used.T + np.eye(len(used)))).copy(order="C")
        if len(pairs) > MOST_VARIANCE_TERMS:
            return self.units.squares(scheme, replicates, slopes)
        products = self.units.mapped(
            partial(pair_products, shift=np.zeros(len(used)), pairs=pairs), len(pairs)
        )
        squares = np.zeros((len(slopes), len(used), len(used)))
        squares[:, *pairs.T] = squares[:, *pairs.T[::-1]] = products.sums(scheme, replicates)
        return (squares @ slopes * slopes).sum(axis=1)

    def _delta_variances(self, scheme: Scheme, replicates: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """The sum of the squared influence values in each replicate (Davison and Hinkley 1997, eq. 2.36)."""
        slopes = self.plan.jacobian(sums)[:, : self.units.width]
        variances = self._squared_influence(scheme, replicates, slopes)
        if self.columns.sample.scheme.keeps_sizes:  # Then each stratum's mean influence moves nothing.
            sizes = np.diff(scheme.offsets)[:, None]
            step = max(STRATUM_SUMS // (len(sizes) * max(slopes.shape[1:])), 1)
            for part in (slice(start, start + step) for start in range(0, len(sums), step)):
                by_stratum = self.units.sums(scheme, replicates[part], by_stratum=True) @ slopes[part]
                variances[part] -= (by_stratum**2 / sizes).sum(axis=1)
        return variances.clip(0)

    def results(
        self, scheme: Scheme, replicates: np.ndarray, sums: np.ndarray, want: Want
    ) -> tuple[np.ndarray, np.ndarray]:
        """(replicates, 1 or 2, outputs): the outputs, and their variances if wanted. Then `Plan.kept`."""
        values, kept = self.plan.finish_and_kept(sums)
        if want != "variances":
            return values[:, None], kept
        variances = None if self.columns.sample.design.clustered else self.plan.own_variances(sums)
        if variances is None:
            step = max(JACOBIAN_VALUES // sums.shape[1] ** 2, 1)
            parts = [slice(start, start + step) for start in range(0, len(sums), step)]
            variances = np.concatenate([self._delta_variances(scheme, replicates[p], sums[p]) for p in parts])
        return np.stack([values, variances], axis=1), kept

    def accurate(self, scheme: Scheme, replicates: np.ndarray, sums: np.ndarray, want: Want) -> np.ndarray:
        """`results`, with the replicates whose sums cancel computed again by plans that suit them."""
        (results, kept), current = self.results(scheme, replicates, sums, want), self
        if not (kept < self.plan.least_kept).any():
            return results
        kept = np.broadcast_to(kept, results[:, 0].shape).copy()
        tries = np.zeros(len(sums), int)
        while (
            again := np.flatnonzero((kept < self.plan.least_kept).any(axis=1) & (tries < MOST_TRIES))
        ).size:
            # The plan for the first of them also suits those that are like it.
            if (plan := current.plan.suited_to(sums[again[0]])) is None:
                break
            tries[again[0]] += 1
            current, sums = _Pass.of(plan, self.columns), sums.copy()
            sums[again] = current.sums(scheme, replicates[again])
            redone, now_kept = current.results(scheme, replicates[again], sums[again], want)
            better = (kept[again] < self.plan.least_kept) & (now_kept > kept[again])
            results[again] = np.where(better[:, None], redone, results[again])
            kept[again] = np.where(better, now_kept, kept[again])
        return results


def estimate_moments(plan: Plan, columns: Columns, want: Want) -> Estimate:
    sample, first = columns.sample, _Pass.of(plan, columns)
    totals = first.totals()
    columns.check_sums(totals)
    if want == "deletions":
        return downdated_moments(first, totals)
    with np.errstate(all="ignore"):
        results = first.accurate(*sample.original, totals, want)
        if sample.count:
            numbers = np.arange(sample.count)
            results = np.vstack(
                [results, first.accurate(sample.scheme, numbers, first.sums(sample.scheme, numbers), want)]
            )
        slopes = plan.jacobian(totals)[0]
    influence = first.units.mapped(_linear_map(slopes, first.units.width), slopes.shape[1])
    extra = influence.centred() if want == "influence" else results[:, 1] if want else None
    return Estimate(results[:, 0], *influence.central_powers(), extra)


def checked_dense(positions: list[int]) -> list[int]:
    if len(positions) > MOST_DENSE_COLUMNS:
        raise ValueError(f"this statistic takes at most {MOST_DENSE_COLUMNS} columns, not {len(positions)}")
    return positions


def all_pairs(columns: int, *, with_means: bool = True) -> np.ndarray:
    """Every product of two columns, after the columns themselves."""
    products = np.column_stack(np.triu_indices(columns))
    return np.vstack([linear_pairs(columns), products]) if with_means else products


def linear_pairs(columns: int) -> np.ndarray:
    return np.column_stack([np.arange(columns), np.full(columns, ONE)])


def as_matrices(sums: np.ndarray, pairs: np.ndarray, columns: int) -> np.ndarray:
    """(columns + 1, columns + 1, replicates): the sums as Gram matrices, with the column of ones last."""
    matrices = np.zeros((columns + 1, columns + 1, len(sums)))
    left, right = np.vstack([pairs, [ONE, ONE]]).T
    matrices[left, right] = matrices[right, left] = sums.T
    return matrices


def bilinear_slopes(pairs: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The derivative of a' G b by each sum in the Gram matrix G, for (..., columns + 1, outputs) vectors."""
    left, right = np.vstack([pairs, [ONE, ONE]]).T
    both = a[..., left, :] * b[..., right, :] + a[..., right, :] * b[..., left, :]
    return both / np.where(left == right, 2, 1)[:, None]
