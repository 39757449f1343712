"""Each sketch with data for it, and the plain answers."""

from collections import Counter

import numpy as np

import gpudds as gd
from tests.support import correlated


def zipf(n, exponent=1.3, seed=0):
    return np.random.default_rng(seed).zipf(exponent, n)


def rows(n, seed=0):
    return correlated(n, 3, seed) + 100


SKETCHES = {
    "Moments": (lambda start=0: gd.stream.Moments(), rows, lambda s: np.vstack([s.mean, s.cov()])),
    "Bootstrap": (lambda start=0: gd.stream.Bootstrap("var", 20, 1, start), rows, lambda s: s.result().t),
    "Quantiles": (lambda start=0: gd.stream.Quantiles(), rows, lambda s: s.quantile([0, 0.3, 0.5, 1])),
    "FrequentItems": (lambda start=0: gd.stream.FrequentItems(4), zipf, lambda s: np.array(s.top(), float)),
    "MaxFrequency": (lambda start=0: gd.stream.MaxFrequency(4, 7), zipf, lambda s: np.array(s.top(), float)),
}
"""How to make each, its data, and its answer as an array."""


def fed(sketch, batches):
    for batch in batches:
        sketch.update(batch)
    return sketch


def ranked(values, k):
    return sorted(values.items(), key=lambda pair: (-pair[1], pair[0]))[:k]


def max_frequencies(items, min_window=1):
    """Each item's highest frequency, from every window that ends now."""
    counts, best = Counter(), {}
    for length, item in enumerate(reversed(list(items)), 1):
        counts[item] += 1
        for each in counts if length == min_window else [item] * (length > min_window):
            best[each] = max(best.get(each, 0), counts[each] / length)
    return best
