"""Find the weighted ranks of entries that are already in order, by CuPy's scan and search."""

import cupy
import numpy as np

from gpudds_kernels.arrays import Array, to_host


def read_lines(
    weights: Array, sources: np.ndarray, ranks: np.ndarray, terms: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    found = np.empty((len(weights), len(sources), ranks.shape[1]), np.int64)
    sums, before = np.zeros(found.shape[:2]), np.arange(len(weights))[:, None]
    with weights.device:
        wanted = cupy.asarray(ranks)
        for line, own in enumerate(sources):
            ends = weights.take(cupy.asarray(own), axis=1).cumsum(axis=1)
            if terms is not None:
                clipped = cupy.clip(ends, wanted[:, :1], wanted[:, -1:] + 1)
                inside = cupy.diff(clipped, axis=1, prepend=wanted[:, :1])
                sums[:, line] = to_host((inside * cupy.asarray(terms[line])).sum(axis=1))
            # Lifting each replicate above the one before lets one search serve them all.
            lift = cupy.asarray(before * (np.ceil(to_host(ends[:, -1]).max()) + 2))
            ends += lift
            places = to_host(cupy.searchsorted(ends.ravel(), wanted + 0.5 + lift, side="right"))
            found[:, line] = (places - before * len(own)).clip(0, len(own) - 1)
    return found, sums
