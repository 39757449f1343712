"""Covariance and the bootstrap on one GPU, beside CuPy and the card's measured limits."""

import time
from functools import cache, lru_cache
from importlib import import_module

import numpy as np
import pytest

import gpudds as gd
from gpudds_kernels.arrays import activated
from gpudds_kernels.cuda.probe import probe_gpus
from tests.support import correlated

RESIDENT_BYTES = 4 * 10**9
PRODUCT_SIZE = 8192
TILE_BYTES = 256 << 20
BOOT_ROWS, REPLICATES = 1_000_000, 9_999

WIDTHS = [8, 10, 16, 32, 64, 70, 100, 128]
UNTUNED = [
    (1, "f8", "C"),
    (3, "f8", "C"),
    (17, "f8", "C"),
    (70, "f4", "C"),
    (70, "f8", "F"),
    (500, "f8", "C"),
]


@pytest.fixture(scope="module")
def cupy():
    if not (found := probe_gpus()).usable:
        pytest.skip(f"needs a usable GPU, but {found.problem}")
    with gd.use_backend("threads", workers=1, device="cuda") as backend, activated(backend.devices[0]):
        yield import_module("cupy")
        resident.cache_clear()


def finished(cupy, function):
    def run():
        result = function()
        cupy.cuda.Device().synchronize()
        return result

    return run


def best_seconds(function):
    times = []
    for _ in range(6):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


@cache
def limits(cupy):
    """Bytes moved per second by a copy, and float64 operations per second in a square product."""
    source, target = cupy.ones(RESIDENT_BYTES // 16), cupy.empty(RESIDENT_BYTES // 16)
    square = cupy.random.default_rng(0).standard_normal((PRODUCT_SIZE, PRODUCT_SIZE))
    copying = best_seconds(finished(cupy, lambda: cupy.copyto(target, source)))
    multiplying = best_seconds(finished(cupy, lambda: square @ square))
    return 2 * source.nbytes / copying, 2 * PRODUCT_SIZE**3 / multiplying


def test_limits(cupy, report):
    bandwidth, arithmetic = limits(cupy)
    report("GPU copy, read plus written", f"{bandwidth / 1e12:.3g} TB/s")
    report("GPU float64 product", f"{arithmetic / 1e12:.3g} TFLOP/s")


def careful_cov(cupy, x):
    """Two passes in float64, with scratch for one tile."""
    n, p = x.shape
    height = max(TILE_BYTES // (8 * p), 1)
    starts = range(0, n, height)
    ones = cupy.ones(min(height, n))
    mean = sum(ones[: n - start] @ x[start : start + height] for start in starts) / n
    scatter = cupy.zeros((p, p))
    for start in starts:
        tile = x[start : start + height] - mean
        scatter += tile.T @ tile
    return scatter / (n - 1)


@lru_cache(maxsize=1)
def resident(cupy, p, dtype, order):
    """Correlated normals plus 100, and their covariance."""
    n = RESIDENT_BYTES // (p * np.dtype(dtype).itemsize)
    mixing = np.linalg.cholesky(0.9 ** np.abs(np.subtract.outer(np.arange(p), np.arange(p)))).T
    x = cupy.random.default_rng(0).standard_normal((n, p)) @ cupy.asarray(mixing)
    x += 100
    x = x.astype(dtype, order=order, copy=False)
    return x, careful_cov(cupy, x).get()


COVARIANCES = {
    "gpudds": lambda cupy, x: gd.cov(x),
    "cupy.cov": lambda cupy, x: cupy.cov(cupy.asarray(x), rowvar=False, dtype=np.float64).get(),
    "careful CuPy": lambda cupy, x: careful_cov(cupy, cupy.asarray(x)).get(),
}


def race_cov(cupy, race, work, who, x, expected, required=None):
    result = race(work, who, finished(cupy, lambda: COVARIANCES[who](cupy, x)), required, memory=False)
    np.testing.assert_allclose(np.reshape(result, expected.shape), expected, atol=1e-9)


@pytest.mark.parametrize("ours", [True, False], ids=["gpudds", "peer"])
@pytest.mark.parametrize("peer", ["cupy.cov", "careful CuPy"])
@pytest.mark.parametrize(("p", "dtype", "order"), [(p, "f8", "C") for p in WIDTHS] + UNTUNED)
def test_cov_resident(cupy, race, report, benchmark, p, dtype, order, peer, ours):
    x, expected = resident(cupy, p, dtype, order)
    work = f"GPU cov, {len(x):,} x {p} {x.dtype}, order {order}, resident"
    target = (p, dtype, order) not in UNTUNED
    required = 3 if target and peer == "cupy.cov" else None
    race_cov(cupy, race, f"{work}, against {peer}", "gpudds" if ours else peer, x, expected, required)
    if ours and peer == "cupy.cov" and benchmark.stats:
        bandwidth, arithmetic = limits(cupy)
        share = max(x.nbytes / bandwidth, len(x) * p**2 / arithmetic) / benchmark.stats.stats.median
        verdict = f" (required 70%{', MISSED' * (share < 0.7)})" * target
        report(work, f"{share:.0%} of the roofline{verdict}")


@pytest.mark.parametrize("who", COVARIANCES)
@pytest.mark.parametrize("p", [8, 70, 128])
def test_cov_with_transfer(cupy, race, p, who):
    x, expected = resident(cupy, p, "f8", "C")
    race_cov(cupy, race, f"GPU cov, {len(x):,} x {p}, from the host", who, x.get(), expected)


def gathered_means(cupy, x, batch):
    x, generator, means = cupy.asarray(x), cupy.random.default_rng(1), cupy.empty(REPLICATES)
    for start in range(0, REPLICATES, batch):
        shape = min(batch, REPLICATES - start), len(x)
        means[start : start + batch] = x.take(generator.integers(0, len(x), shape, np.int32)).mean(axis=1)
    return means.get()


BOOTSTRAPS = {
    "gpudds": lambda cupy, x: gd.boot(x, "mean", REPLICATES, seed=1).t[:, 0],
    "CuPy gather, batches of 32": lambda cupy, x: gathered_means(cupy, x, 32),
    "CuPy gather, batches of 256": lambda cupy, x: gathered_means(cupy, x, 256),
}


@pytest.mark.parametrize("who", BOOTSTRAPS)
@pytest.mark.parametrize("where", ["resident", "from the host"])
def test_boot_mean(cupy, race, report, benchmark, where, who):
    data = correlated(BOOT_ROWS, 1)[:, 0] + 100
    x = cupy.asarray(data) if where == "resident" else data
    work = f"GPU boot mean, n = {BOOT_ROWS:,}, R = {REPLICATES:,}, {where}"
    required = 10 if where == "resident" else None
    means = race(work, who, finished(cupy, lambda: BOOTSTRAPS[who](cupy, x)), required, memory=False)
    error = data.std() / BOOT_ROWS**0.5
    assert means.mean() == pytest.approx(data.mean(), abs=5 * error / REPLICATES**0.5)
    assert means.std() == pytest.approx(error, rel=5 / (2 * REPLICATES) ** 0.5)
    if benchmark.stats:
        report(f"{work}, {who}", f"{BOOT_ROWS * REPLICATES / benchmark.stats.stats.median:.3g} draws/s")
