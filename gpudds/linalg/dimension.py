"""How many components to keep, from all the singular values. Neither rule depends on the data's units."""

from math import lgamma, log, pi

import numpy as np

from gpudds.linalg.axes import RESOLUTION
from gpudds.linalg.scatter import norm

TIED = 1e-8
"""Variances that differ by less than this share of themselves may differ by rounding alone."""


def by_share(values: np.ndarray, share: float) -> int:
    """The fewest components that explain more than `share` of the variance, and not by rounding alone."""
    explained = ((values / (norm(values) or 1.0)) ** 2).cumsum()
    return min(int(explained.searchsorted(share + 1e-14, "right")) + 1, len(values))


def by_evidence(values: np.ndarray, samples: float) -> int:
    """The likeliest count, by equation 30 of Minka (2000), "Automatic choice of dimensionality for PCA".

    Singular data has its rank. The likelihood is flat between tied components, so they stay together.
    """
    p, rank = len(values), int((values > RESOLUTION * values[0]).sum())
    if rank < p:
        return max(rank, 1)
    variances = (values / values[0]) ** 2
    best, most, prior, curvature = 1, -np.inf, 0.0, 0.0
    for k in range(1, p):
        last, kept, rest = variances[k - 1], variances[:k], variances[k:]
        below, above = rest[rest < last * (1 - TIED)], kept[kept * (1 - TIED) > last]
        prior += lgamma((p - k + 1) / 2) - (p - k + 1) / 2 * log(pi) - log(2)
        curvature += np.log(samples * (last - below)).sum() + np.log(1 / last - 1 / above).sum()
        if len(below) < len(rest):
            continue
        noise, angles = rest.mean(), p * k - k * (k + 1) / 2
        fit = -samples * (np.log(kept).sum() + (p - k) * log(noise))
        across = (p - k) * np.log(1 / noise - 1 / kept).sum()
        evidence = prior + (fit + (angles + k) * log(2 * pi) - curvature - across - k * log(samples)) / 2
        if evidence > most:
            best, most = k, evidence
    return best
