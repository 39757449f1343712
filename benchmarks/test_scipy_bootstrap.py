"""`gd.bootstrap` beside SciPy's, compiled statistics beside plain ones, and the jackknife."""

from functools import partial

import numpy as np
import pytest
from numba import njit
from scipy import stats

import gpudds as gd

SCIPY_BATCH_VALUES = {"SciPy, small batches": 1 << 16, "SciPy, large batches": 1 << 20}
CONTESTANTS = ["gpudds", "SciPy", *SCIPY_BATCH_VALUES]


def contestant(who, data, statistic, **options):
    n = sum(map(len, data))
    if who == "SciPy" and n * max(options.get("n_resamples", 9999), n * ("method" not in options)) > 1e8:
        pytest.skip("SciPy needs too much memory without batches")
    if who in SCIPY_BATCH_VALUES:
        options["batch"] = max(SCIPY_BATCH_VALUES[who] // n, 1)
    return partial((gd if who == "gpudds" else stats).bootstrap, data, statistic, rng=0, **options)


def normals(*sizes):
    return tuple(map(np.random.default_rng(0).standard_normal, sizes))


@pytest.mark.parametrize("who", ["gpudds", "SciPy"])
def test_the_defaults(race, who):
    [x] = data = normals(10_000)
    result = race("bootstrap, np.mean, defaults, n = 10,000", who, contestant(who, data, np.mean), 30)
    assert np.array(result.confidence_interval) == pytest.approx(x.mean() + np.r_[-0.0196, 0.0196], abs=1e-3)


def mean_difference(x, y, axis):
    return x.mean(axis) - y.mean(axis)


def ratio(x, y, axis):
    return x.sum(axis) / (y + 5).sum(axis)


def mean_one_by_one(x):
    return x.mean()


PERCENTILE = {"method": "percentile"}
WORKS = {
    "np.mean, n = 30": (np.mean, (30,), {}),
    "np.median, n = 101": (np.median, (101,), {}),
    "np.std, n = 1,000": (np.std, (1000,), {}),
    "np.max, n = 10": (np.max, (10,), PERCENTILE),
    "np.max, n = 30": (np.max, (30,), PERCENTILE),
    "np.max, n = 63": (np.max, (63,), PERCENTILE),
    "np.max, n = 1,000": (np.max, (1000,), PERCENTILE),
    "np.max, n = 1,000,000, R = 99": (np.max, (1_000_000,), {"n_resamples": 99, **PERCENTILE}),
    "skew, n = 30": (stats.skew, (30,), {}),
    "skew, n = 2,000": (stats.skew, (2000,), {}),
    "difference of means, n = 15 and 23": (mean_difference, (15, 23), {}),
    "difference of means, n = 500 and 500": (mean_difference, (500, 500), {}),
    "paired ratio, n = 5,000, R = 1,999": (ratio, (5000, 5000), {"paired": True, "n_resamples": 1999}),
    "a function with no axis, n = 100": (mean_one_by_one, (100,), {}),
}


@pytest.mark.parametrize("who", CONTESTANTS)
@pytest.mark.parametrize("work", WORKS)
def test_any_function(race, work, who):
    statistic, sizes, options = WORKS[work]
    data = normals(*sizes)
    result = race(f"bootstrap, {work}", who, contestant(who, data, statistic, **options), 1 / 1.1)
    check = stats.bootstrap(
        data, statistic, **{**options, **PERCENTILE, "n_resamples": 99, "batch": 9, "rng": 1}
    )
    assert result.standard_error == pytest.approx(check.standard_error, rel=0.4)


def lag_one(data, i):
    total = 0.0
    for j in range(1, len(i)):
        total += data[i[j]] * data[i[j - 1]]
    return total / len(i)


def lag_one_in_numpy(data, i):
    drawn = data.take(i)
    return drawn[1:] @ drawn[:-1] / len(i)


LAG_ONE = {"gpudds, compiled": njit(lag_one), "gd.boot with a NumPy function": lag_one_in_numpy}


@pytest.mark.parametrize("who", LAG_ONE)
@pytest.mark.parametrize(("n", "replicates"), [(30, 9999), (1000, 9999), (100_000, 999)])
def test_a_compiled_statistic(race, n, replicates, who):
    [x] = normals(n)
    work = f"boot, a function of one's own, n = {n:,}, R = {replicates:,}"
    result = race(work, who, lambda: gd.boot(x, LAG_ONE[who], replicates, seed=0))
    assert result.se[0] == pytest.approx(x.var() / np.sqrt(n), rel=0.1)


@pytest.mark.parametrize("who", ["gpudds", "NumPy loop"])
@pytest.mark.parametrize("name", ["std", "median"])
def test_the_jackknife(race, name, who):
    [x] = normals(10_000)
    plain = {"std": partial(np.std, ddof=1), "median": np.median}[name]
    runs = {
        "gpudds": lambda: gd.jackknife(x, name).values[:, 0],
        "NumPy loop": lambda: [plain(np.delete(x, j)) for j in range(len(x))],
    }
    assert race(f"jackknife, {name}, n = 10,000", who, runs[who])[5] == pytest.approx(plain(np.delete(x, 5)))
