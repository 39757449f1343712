"""Mergeable moments for every bootstrap replicate at once. Arrays have a first axis of replicates.

A stream cannot be read again, so each replicate keeps its own centre and merges by differences, and one whose
sums cancel within a tile is computed again while the tile is at hand.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpudds.resample.schemes import Scheme
from gpudds.resample.statistics.columnwise import shift_if_far
from gpudds.resample.statistics.moment import Plan, linear_pairs
from gpudds.runtime.tiles import scratch_values
from gpudds.summaries.moments import ORIGIN_SAMPLE, sample_median
from gpudds_kernels.arrays import Array, namespace, to_host
from gpudds_kernels.resampling import ONE, pair_products

SAMPLE = -1
"""The replicate number that stands for the rows themselves. It may only come first."""


class Draws(NamedTuple):
    """The weights of the rows from position `first` on."""

    scheme: Scheme
    replicates: np.ndarray
    first: int

    def sums(self, values: Array) -> np.ndarray:
        drawn = self.scheme.sums(0, self.first, values, self.replicates[self.replicates != SAMPLE])
        if len(drawn) == len(self.replicates):
            return drawn
        return np.vstack([to_host(namespace(values).ones(len(values)) @ values), drawn])

    def weights(self, places: np.ndarray, rows: int) -> np.ndarray:
        chosen = self.replicates[places]
        weights = to_host(self.scheme.stratum_weights(0, self.first + np.arange(rows), chosen.clip(0)))
        weights[chosen == SAMPLE] = 1
        return weights


class Replicated(NamedTuple):
    rows: np.ndarray
    origin: np.ndarray
    offset: np.ndarray
    spread: np.ndarray

    @property
    def mean(self) -> np.ndarray:
        return np.where(self.rows[:, None] > 0, self.origin + self.offset, np.nan)


def _spaced_rows(tile: Array) -> np.ndarray:
    return to_host(tile[:: max(len(tile) // ORIGIN_SAMPLE, 1)]).astype(np.float64)


class Summariser(ABC):
    """What to keep of the centred rows."""

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of sums for each replicate."""

    @abstractmethod
    def _from_sums(self, tile: Array, draws: Draws) -> tuple[Replicated, np.ndarray]:
        """The summary, and which replicates have lost too many digits."""

    @abstractmethod
    def _spread_of(self, centred: np.ndarray) -> np.ndarray:
        """From (replicates, rows, columns)."""

    @abstractmethod
    def _merged_spreads(self, a: np.ndarray, b: np.ndarray, between: np.ndarray) -> np.ndarray: ...

    def of_tile(self, tile: Array, draws: Draws) -> Replicated:
        summary, lost = self._from_sums(tile, draws)
        if len(again := np.flatnonzero(lost & (summary.rows > 0))):
            values = to_host(tile).astype(np.float64)
            step = max(scratch_values() // values.size, 1)
            for places in np.split(again, range(step, len(again), step)):
                weights = draws.weights(places, len(values))
                summary.origin[places] = origin = values[weights.argmax(axis=1)]
                centred = values - origin[:, None]
                offset = weights[:, None] @ centred / summary.rows[places, None, None]
                summary.offset[places] = offset[:, 0]
                summary.spread[places] = self._spread_of((centred - offset) * np.sqrt(weights)[:, :, None])
        return summary

    def merged(self, a: Replicated, b: Replicated) -> Replicated:
        """`summaries.centre.merge_centres` and the merge of the spreads, for each replicate."""
        rows, first = a.rows + b.rows, (a.rows >= b.rows)[:, None]
        difference, divisor = (b.origin - a.origin) + (b.offset - a.offset), rows.clip(1)
        shares = (b.rows / divisor)[:, None], (a.rows / divisor)[:, None]
        offset = np.where(first, a.offset + difference * shares[0], b.offset - difference * shares[1])
        between = difference * np.sqrt(a.rows[:, None] * shares[0])
        spread = self._merged_spreads(a.spread, b.spread, between)
        return Replicated(rows, np.where(first, a.origin, b.origin), offset, spread)


@dataclass(frozen=True)
class Scatters(Summariser):
    """The spread is the centred sums of products over `pairs`: none, or each column's square first."""

    columns: int
    pairs: np.ndarray

    @property
    def width(self) -> int:
        return self.columns + len(self.pairs) + 1

    def _from_sums(self, tile: Array, draws: Draws) -> tuple[Replicated, np.ndarray]:
        p, some, (left, right) = self.columns, _spaced_rows(tile), self.pairs.T
        shift = sample_median(some) if len(self.pairs) else shift_if_far(some)
        sums = draws.sums(pair_products(tile, shift, np.vstack([linear_pairs(p), self.pairs, [ONE, ONE]])))
        rows, offset = sums[:, -1].copy(), sums[:, :p] / sums[:, -1:].clip(1)
        spread = sums[:, p:-1] - sums[:, left] * offset[:, right]
        lost = (spread[:, :p] < Plan.least_kept * sums[:, p:-1][:, :p]).any(axis=1)
        return Replicated(rows, np.tile(shift, (len(rows), 1)), offset, spread), lost

    def _spread_of(self, centred: np.ndarray) -> np.ndarray:
        if len(self.pairs) == self.columns:
            return np.einsum("rip,rip->rp", centred, centred)
        return (centred.mT @ centred)[:, *self.pairs.T]

    def _merged_spreads(self, a: np.ndarray, b: np.ndarray, between: np.ndarray) -> np.ndarray:
        return a + b + between[:, self.pairs[:, 0]] * between[:, self.pairs[:, 1]]


def _cholesky(grams: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The upper factors, and which matrices are nearly singular. LAPACK's would raise for those."""
    factors, lost = np.zeros_like(grams), np.zeros(len(grams), bool)
    for j in range(grams.shape[1]):
        row = grams[:, j, j:] - (factors[:, None, :j, j] @ factors[:, :j, j:])[:, 0]
        usable = row[:, :1] > Plan.least_kept
        lost |= ~usable[:, 0]
        factors[:, j, j:] = np.where(usable, row, 0.0) / np.sqrt(np.where(usable, row[:, :1], 1.0))
    return factors, lost


@dataclass(frozen=True)
class Factors(Summariser):
    """The spread is a square F with F'F the centred scatter, so that nothing ill-conditioned is squared.

    A tile is Q T, where Q is orthonormal, so a replicate's Q'WQ is near the identity and safe to factorise.
    """

    columns: int

    @property
    def width(self) -> int:
        return (self.columns + 1) * (self.columns + 2) // 2 + 1

    def _from_sums(self, tile: Array, draws: Draws) -> tuple[Replicated, np.ndarray]:
        xp, p, shift = namespace(tile), self.columns, sample_median(_spaced_rows(tile))
        design = pair_products(tile, shift, np.vstack([[ONE, ONE], linear_pairs(p)]))
        varying = np.flatnonzero(to_host((design != 0).any(axis=0)))
        basis, triangle = xp.linalg.qr(design.take(xp.asarray(varying), axis=1))
        size = basis.shape[1]
        pairs = np.column_stack(np.triu_indices(size))
        sums = draws.sums(pair_products(basis, np.zeros(size), np.vstack([pairs, [ONE, ONE]])))
        grams, factors = np.zeros((len(sums), size, size)), np.zeros((len(sums), p + 1, p + 1))
        grams[:, *pairs.T] = sums[:, :-1]
        roots, lost = _cholesky(grams)
        factors[:, :size, varying] = roots @ to_host(triangle)
        offset = factors[:, 0, 1:] / np.where(factors[:, 0, :1] == 0, 1.0, factors[:, 0, :1])
        origin = np.tile(shift, (len(sums), 1))
        return Replicated(sums[:, -1].copy(), origin, offset, factors[:, 1:, 1:].copy()), lost

    def _spread_of(self, centred: np.ndarray) -> np.ndarray:
        missing = max(self.columns - centred.shape[1], 0)
        return np.asarray(np.linalg.qr(np.pad(centred, ((0, 0), (0, missing), (0, 0))), mode="r"))

    def _merged_spreads(self, a: np.ndarray, b: np.ndarray, between: np.ndarray) -> np.ndarray:
        return self._spread_of(np.concatenate([a, b, between[:, None]], axis=1))
