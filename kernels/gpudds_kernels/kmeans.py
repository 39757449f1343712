"""The k-means kernels. Each call goes to the device that holds its rows.

`x` is (n, p), with any strides and any of `KERNEL_DTYPES`. `centres` is a finite, C-ordered float64 (k, p)
NumPy array. Arrays with a value per row are contiguous, and lie beside `x`.
"""

from typing import NamedTuple

import numpy as np

from gpudds_kernels.arrays import Array
from gpudds_kernels.dispatch import kernels_for

CLOSER = 1 - 1e-11
"""A later centre wins only if its squared distance is below this share of an earlier one's. Rounding, which
varies with the layout and the device, then does not decide the ties that whole-number data is full of."""

WEIGHT, SQUARES = -2, -1
"""The last two columns of a (k, p + 2) array of totals: a cluster's weight, and its rows' weighted squared
distances to its centre. The first p are their weighted differences from the centre."""


class Bounds(NamedTuple):
    slack: Array
    """float32. Each row's second nearest centre is at least this much further from it than its own."""
    drift: np.ndarray
    """For each cluster, the most slack that its rows have lost since the last call."""


def assign(
    x: Array,
    centres: np.ndarray,
    labels: Array,
    *,
    bounds: Bounds | None = None,
    weights: Array | None = None,
    totals: np.ndarray | None = None,
) -> tuple[int, int]:
    """Replace the int32 `labels`, -1 for a row that has none yet, by each row's nearest centre.

    A row that changes its label is moved between the clusters' `totals`. With `bounds`, only rows with no
    slack left are read. The result is the number of rows of some weight that changed, and the number left at
    -1 because they have no finite distance.
    """
    return kernels_for(x, "kmeans").assign(x, centres, labels, bounds, weights, totals)


def approach(x: Array, centres: np.ndarray, first: int, labels: Array, costs: Array) -> int:
    """Relabel the rows that are closer to one of `centres`, numbered from `first`, than their `costs` say.

    `costs` are squared distances, and are lowered to match. Return how many rows have no finite distance.
    """
    return kernels_for(x, "kmeans").approach(x, centres, first, labels, costs)


def distances(x: Array, centres: np.ndarray, out: Array) -> None:
    """Write each row's distance to each centre into `out`, a C-ordered float64 (n, k) array."""
    kernels_for(x, "kmeans").distances(x, centres, out)
