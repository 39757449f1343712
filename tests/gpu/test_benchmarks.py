"""The GPU benchmarks' own code runs, at a tiny size, and checks its results."""

from types import SimpleNamespace

import pytest

import gpudds as gd
from benchmarks import test_gpu as benchmarks

TIMED = SimpleNamespace(stats=SimpleNamespace(stats=SimpleNamespace(median=1.0)))


def race(work, name, function, required=None, memory=True):
    return function()


@pytest.fixture(autouse=True)
def _tiny(cupy, monkeypatch):
    sizes = {"RESIDENT_BYTES": 6400, "PRODUCT_SIZE": 8, "TILE_BYTES": 2000, "BOOT_ROWS": 64, "REPLICATES": 40}
    for name, size in sizes.items():
        monkeypatch.setattr(benchmarks, name, size)
    with gd.use_backend("threads", workers=1, device="cuda"):
        yield
    benchmarks.resident.cache_clear()
    benchmarks.limits.cache_clear()


@pytest.mark.parametrize("case", [(8, "f8", "C"), (1, "f8", "C"), (17, "f4", "F")])
def test_cov_benchmarks(cupy, case):
    figures = {}
    benchmarks.test_limits(cupy, figures.__setitem__)
    for peer in ("cupy.cov", "careful CuPy"):
        for ours in (True, False):
            benchmarks.test_cov_resident(cupy, race, figures.__setitem__, TIMED, *case, peer, ours)
    for who in benchmarks.COVARIANCES:
        benchmarks.test_cov_with_transfer(cupy, race, case[0], who)
    assert "of the roofline" in list(figures.values())[2]


@pytest.mark.parametrize("who", benchmarks.BOOTSTRAPS)
@pytest.mark.parametrize("where", ["resident", "from the host"])
def test_boot_benchmark(cupy, where, who):
    figures = {}
    benchmarks.test_boot_mean(cupy, race, figures.__setitem__, TIMED, where, who)
    assert list(figures.values()) == ["2.56e+03 draws/s"]
