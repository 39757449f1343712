"""Data and oracles for k-means, and a check of its kernels that serves any device."""

import numpy as np

from gpudds_kernels.arrays import to_host
from gpudds_kernels.kmeans import Bounds, approach, assign, distances
from tests.support import assert_same


def blobs(n, p, k, apart=4.0, seed=0):
    """Overlapping normal clusters of unit variance, whose centres are about `apart` from each other."""
    rng = np.random.default_rng(seed)
    centres = rng.standard_normal((k, p)) * (apart / np.sqrt(2 * p))
    x = rng.standard_normal((n, p))
    x += centres[rng.integers(k, size=n)]
    return x


def squares(x, centres):
    return ((x[:, None].astype(np.float64) - centres) ** 2).sum(axis=2)


def plain_lloyd(x, centres, steps):
    for _ in range(steps):
        labels = squares(x, centres).argmin(axis=1)
        centres = np.array([c + (x[labels == j] - c).mean(axis=0) for j, c in enumerate(centres)])
    return centres, squares(x, centres).argmin(axis=1)


def _totals(x, weights, centres, labels):
    differences = x - centres[labels]
    rows = np.column_stack([differences, np.ones(len(x)), (differences**2).sum(axis=1)])
    return (np.eye(len(centres))[labels].T * weights) @ rows


def check_kernels(xp, x, centres, view=lambda x: x):
    """A first step, a bounded second one and the other kernels on `view(x)`, against NumPy."""
    on_device, x = view(xp.asarray(x)), view(x)
    n, (k, p), rng = len(x), centres.shape, np.random.default_rng(0)
    weights = rng.integers(0, 3, n) / 2
    labels, slack = xp.full(n, -1, np.int32), xp.zeros(n, np.float32)
    old, drift, span = np.full(n, -1), np.zeros(k), np.abs(x - centres[0]).max(initial=1e-300)
    for _ in range(2):
        exact, totals = squares(x, centres), np.zeros((k, p + 2))
        options = {"bounds": Bounds(slack, drift), "weights": xp.asarray(weights), "totals": totals}
        counts = assign(on_device, centres, labels, **options)
        new = (exact * (1 - 1e-11) <= exact.min(axis=1, keepdims=True)).argmax(axis=1).astype(np.int32)
        assert_same(to_host(labels), new)
        assert counts == (np.count_nonzero(weights[new != old]), 0)
        gaps = np.diff(np.sort(np.sqrt(np.column_stack([exact, np.full(n, np.inf)])))[:, :2])[:, 0]
        assert (to_host(slack) <= gaps).all()
        expected = _totals(x, weights, centres, new) - _totals(x, weights * (old >= 0), centres, old)
        sizes = n * np.array([*[span] * p, 1, p * span**2]).clip(1e-300)
        assert_same(totals / sizes, expected / sizes, atol=1e-13)
        moved = centres + 0.01 * span * rng.standard_normal((k, p))
        lengths = np.linalg.norm(moved - centres, axis=1)
        old, measured, centres, drift = new, centres, moved, lengths + lengths.max()
    before = exact.min(axis=1) * rng.choice([0.5, 1 - 1e-7, 1 + 1e-7, 2], n)
    closer, costs = exact.min(axis=1) < before, xp.asarray(before.copy())
    assert approach(on_device, measured, 100_000, labels, costs) == 0
    assert_same(to_host(labels), new + np.int32(100_000) * closer)
    assert_same(to_host(costs), np.minimum(before, exact.min(axis=1)), 1e-13)
    distances(on_device, centres, out := xp.empty((n, k)))
    assert_same(to_host(out), np.sqrt(squares(x, centres)), 1e-13)


def check_skipping(xp):
    """Rows with slack are not read, and those with no finite distance are counted."""
    x, centres = blobs(150, 3, 1) + 50 * np.eye(3).repeat(50, axis=0), 50 * np.eye(3)
    labels, bounds = xp.full(150, -1, np.int32), Bounds(xp.zeros(150, np.float32), np.array([1.0, 99.0, 1.0]))
    assert assign(xp.asarray(x), centres, labels, bounds=bounds) == (150, 0)
    assert assign(xp.asarray(x * np.nan), centres, labels, bounds=bounds)[1] == 50
    assert_same(to_host(labels), np.int32([0, -1, 2]).repeat(50))
