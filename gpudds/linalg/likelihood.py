"""The normal distribution of probabilistic PCA (Tipping and Bishop 1999)."""

from functools import partial
from math import log, pi, sqrt
from operator import add
from typing import Any, NamedTuple

import numpy as np

from gpudds.bsp.mapping import map_merge
from gpudds.containers.observations import Observations
from gpudds.containers.weights import weighted_shards
from gpudds.linalg.axes import RESOLUTION, Axes
from gpudds.runtime.tiles import tiles
from gpudds.runtime.worker import make_resident
from gpudds.summaries.centre import Centre
from gpudds.summaries.weighted import weighted_tiles
from gpudds_kernels.arrays import Array, namespace
from gpudds_kernels.operations import project
from gpudds_kernels.sparse_operations import as_dense


def _scores(centre: Centre, components: np.ndarray, tile: Array) -> Array:
    scores = namespace(tile).empty((len(tile), len(components)))
    project(tile, centre.origin, centre.offset, components.T, scores)
    return scores


def _squared_residuals(centre: Centre, components: np.ndarray, tile: Array, scores: Array) -> Array:
    """The difference of two squared lengths would cancel, so this forms the residuals."""
    xp, zeros = namespace(tile), np.zeros(len(components))
    project(scores, zeros, zeros, components, residuals := xp.empty(tile.shape))
    residuals -= as_dense(tile) - make_resident(centre.origin) - make_resident(centre.offset)
    return xp.einsum("ij,ij->i", residuals, residuals)


def _shard_residual(centre: Centre, components: np.ndarray, shard: Any, first_row: int) -> float:
    total = 0.0
    for tile, weights in weighted_tiles(shard, scratch_columns=sum(components.shape)):
        squares = _squared_residuals(centre, components, tile, _scores(centre, components, tile))
        total += float((squares if weights is None else squares * weights).sum())
    return total


def residual_norm(rows: Observations, axes: Axes) -> float:
    """The norm of what the axes leave of the centred rows. One pass."""
    of_shard = partial(_shard_residual, axes.standard.centre, axes.vectors.T)
    return sqrt(map_merge(weighted_shards(rows), of_shard, add))


class Gaussian(NamedTuple):
    """The variance is `noise` in every direction, and `excess` more along each row of `components`."""

    centre: Centre
    components: np.ndarray
    excess: np.ndarray
    noise: float

    def _variances(self) -> tuple[np.ndarray, float]:
        """Along the components and across them. A floor above rounding keeps a singular model steady."""
        along = self.excess + self.noise
        floor = max(RESOLUTION**2 * along.max(initial=0.0), 1e-300)
        return along.clip(floor), max(self.noise, floor)

    def covariance(self) -> np.ndarray:
        return self.components.T * self.excess @ self.components + self.noise * np.eye(
            self.components.shape[1]
        )

    def precision(self) -> np.ndarray:
        (along, across), (k, p) = self._variances(), self.components.shape
        rest = 1 / across if k < p else 0.0
        return self.components.T * (1 / along - rest) @ self.components + rest * np.eye(p)

    def fill_log_density(self, tile: Array, out: Array) -> None:
        (along, across), (k, p) = self._variances(), self.components.shape
        constant = p * log(2 * pi) + float(np.log(along).sum()) + (p - k) * log(across)
        for row, part in tiles(tile, scratch_columns=p + k):
            scores = _scores(self.centre, self.components, part)
            with np.errstate(all="ignore"):
                distances = (scores * scores) @ make_resident(1 / along)
                if k < p:
                    distances += _squared_residuals(self.centre, self.components, part, scores) / across
                out[row : row + len(part), 0] = -0.5 * (distances + constant)

    def shard_total(self, shard: Any, first_row: int) -> float:
        total = 0.0
        for _, tile in tiles(shard, scratch_columns=1):
            self.fill_log_density(tile, densities := namespace(tile).empty((len(tile), 1)))
            total += float(densities.sum())
        return total
