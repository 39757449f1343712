"""The normal distribution of probabilistic PCA (Tipping and Bishop 1999)."""

from math import log, pi
from typing import Any, NamedTuple

import numpy as np

from gpudds.runtime.tiles import tiles
from gpudds.runtime.worker import make_resident
from gpudds.summaries.centre import Centre
from gpudds_kernels.arrays import Array, namespace
from gpudds_kernels.operations import project
from gpudds_kernels.sparse_operations import as_dense


class Gaussian(NamedTuple):
    """The variance is `noise` in every direction, and `excess` more along each row of `components`."""

    centre: Centre
    components: np.ndarray
    excess: np.ndarray
    noise: float

    def _variances(self) -> tuple[np.ndarray, float]:
        """Along the components and across them. A floor at rounding's size keeps a singular model finite."""
        along = self.excess + self.noise
        floor = max(np.finfo(float).eps ** 2 * along.max(initial=0.0), 1e-300)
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
        (along, across), (k, p), xp = self._variances(), self.components.shape, namespace(tile)
        _, origin, offset = self.centre
        constant = p * log(2 * pi) + float(np.log(along).sum()) + (p - k) * log(across)
        for row, part in tiles(tile, scratch_columns=p + k):
            project(part, origin, offset, self.components.T, scores := xp.empty((len(part), k)))
            with np.errstate(all="ignore"):
                distances = xp.zeros(len(part))
                if k < p:  # The difference of two squared lengths would cancel, so form the residuals.
                    residuals = xp.empty(part.shape)
                    project(scores, np.zeros(k), np.zeros(k), self.components, residuals)
                    residuals -= as_dense(part) - make_resident(origin) - make_resident(offset)
                    distances = xp.einsum("ij,ij->i", residuals, residuals) / across
                distances += (scores * scores) @ make_resident(1 / along)
                out[row : row + len(part), 0] = -0.5 * (distances + constant)

    def shard_total(self, shard: Any, first_row: int) -> float:
        total = 0.0
        for _, tile in tiles(shard, scratch_columns=1):
            self.fill_log_density(tile, densities := namespace(tile).empty((len(tile), 1)))
            total += float(densities.sum())
        return total
