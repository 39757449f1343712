"""A histogram and a normal Q-Q plot of the replicates."""

from collections.abc import Hashable, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from gpudds.runtime.errors import require

MOST_POINTS = 2000


def _bin_edges(values: np.ndarray, t0: float) -> np.ndarray:
    """Even bins with an edge at `t0`, so that a bar never hides on which side of it the replicates fall."""
    width = np.ptp(values) / min(max(round(len(values) ** 0.5), 10), 60) or abs(t0) / 100 or 1.0
    anchor = t0 if values[0] <= t0 <= values[-1] else values[0]
    return anchor + width * np.arange(
        np.floor((values[0] - anchor) / width), (values[-1] - anchor) // width + 2
    )


def plot_replicates(
    t0: np.ndarray, t: np.ndarray, labels: Sequence[Hashable], weights: np.ndarray | None
) -> Any:
    pyplot = require("matplotlib.pyplot", "plot")
    figure, grid = pyplot.subplots(
        len(t0), 2, figsize=(9, 3.4 * len(t0)), squeeze=False, layout="constrained"
    )
    for (left, right), own, column, label in zip(grid, t0, t.T, labels, strict=True):
        order = np.argsort(column)
        order = order[np.isfinite(column[order])]
        if not len(order):
            raise ValueError(f"{label} has no finite replicate to plot")
        values, masses = column[order], np.ones(len(order)) if weights is None else weights[order]
        masses = masses / masses.sum()
        left.hist(values, _bin_edges(values, own), weights=masses, density=True, color="#7aa6c9")
        left.axvline(own, color="black", linestyle="--", label="original")
        left.set(title="Histogram of the replicates", ylabel="Density")
        left.set_xlabel(str(label), parse_math=False)
        left.legend(frameon=False)

        # Thinning keeps the tails, where the plot has something to show.
        tail = np.geomspace(1, len(values), MOST_POINTS).astype(int)
        shown = np.union1d(tail - 1, len(values) - tail)
        levels = (masses.cumsum() - masses / 2)[shown].clip(1e-12, 1 - 1e-12)
        normal, mean = np.vectorize(NormalDist().inv_cdf)(levels), masses @ values
        right.plot(normal, values[shown], ".", color="#30658f", markersize=4)
        right.plot(normal, mean + np.sqrt(masses @ (values - mean) ** 2) * normal, "k--", linewidth=1)
        right.set(title="Normal Q-Q plot", xlabel="Quantiles of the standard normal")
        right.set_ylabel(str(label), parse_math=False)
    return figure
