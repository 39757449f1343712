import shutil
import subprocess
import timeit
from functools import cache

import numpy as np
import pytest
from scipy import stats

import gpudds as gd
from tests.oracles import from_r

BATCH_VALUES = 1 << 20
"""SciPy is fastest when a batch of resamples fits the cache."""


def scipy_se(data, statistic, replicates, batched, **options):
    batch = max(BATCH_VALUES // len(data[0]), 1) if batched else None
    options = {"n_resamples": replicates, "batch": batch, "method": "percentile", "rng": 0, **options}
    return stats.bootstrap(data, statistic, **options).standard_error


def arch_se(x, replicates):
    return pytest.importorskip("arch.bootstrap").IIDBootstrap(x, seed=0).apply(np.mean, replicates).std()


MEANS = {
    "gpudds": lambda x, replicates: gd.boot(x, "mean", replicates, seed=0).se[0],
    "arch": arch_se,
    "SciPy": lambda x, replicates: scipy_se((x,), np.mean, replicates, False),
    "SciPy, batched": lambda x, replicates: scipy_se((x,), np.mean, replicates, True),
}


@pytest.mark.parametrize("who", MEANS)
@pytest.mark.parametrize(
    ("n", "replicates", "required"),
    [(10_000, 9999, 25), (1_000_000, 200, 25), (30, 999, None), (777, 9999, None)],
)
def test_mean(race, n, replicates, required, who):
    x = np.random.default_rng(0).normal(size=n)
    se = race(
        f"Bootstrap mean, n = {n:,}, R = {replicates:,}", who, lambda: MEANS[who](x, replicates), required
    )
    assert se == pytest.approx(x.std() / np.sqrt(n), rel=3 / np.sqrt(replicates))


def test_ten_times_the_rows(race):
    x = np.random.default_rng(0).normal(size=10_000_000)
    se = race("Bootstrap mean, n = 10,000,000, R = 200", "gpudds", lambda: MEANS["gpudds"](x, 200))
    assert se == pytest.approx(len(x) ** -0.5, rel=0.2)


@pytest.mark.parametrize("who", ["gpudds", "SciPy"])
@pytest.mark.parametrize(
    ("n", "replicates", "required"), [(10_000, 9999, 25), (1_000_000, 999, 100), (101, 999, None)]
)
def test_median(race, n, replicates, required, who):
    x = np.random.default_rng(0).normal(size=n)
    runs = {
        "gpudds": lambda: gd.boot(x, "median", replicates, seed=0).se[0],
        "SciPy": lambda: scipy_se((x,), np.median, replicates, True),
    }
    se = race(f"Bootstrap median, n = {n:,}, R = {replicates:,}", who, runs[who], required)
    assert se == pytest.approx(np.sqrt(np.pi / 2 / n), rel=0.4)


def correlation(x, y, axis):
    x, y = x - x.mean(axis, keepdims=True), y - y.mean(axis, keepdims=True)
    return np.vecdot(x, y) / np.sqrt(np.vecdot(x, x) * np.vecdot(y, y))


PAIRED = {
    "correlation": ("corr", correlation, 0.5),
    "ratio": (gd.stats.ratio(0, 1), lambda x, y, axis: x.sum(axis) / y.sum(axis), 0.1),
}


@pytest.mark.parametrize("who", ["gpudds", "SciPy"])
@pytest.mark.parametrize("name", PAIRED)
def test_paired(race, name, who):
    ours, theirs, spread = PAIRED[name]
    a, b = np.random.default_rng(0).normal(5, 1, (2, 100_000))
    table = np.column_stack([a, a + b])
    runs = {
        "gpudds": lambda: gd.boot(table, ours, 2000, seed=0).se[0],
        "SciPy": lambda: scipy_se((a, a + b), theirs, 2000, True, paired=True),
    }
    se = race(f"Bootstrap {name}, n = 100,000, R = 2,000", who, runs[who], 10)
    assert se == pytest.approx(spread * (0.5**0.5 if name == "ratio" else 1) / np.sqrt(100_000), rel=0.1)


R_LM = """
library(boot)
run <- function() boot(mtcars, function(d, i) coef(lm(mpg ~ wt + disp, d[i, ])), 1000)
input <- file("stdin", "r")
while (length(readLines(input, 1))) { cat(sd(run()$t[, 2]), "\\n"); flush(stdout()) }
"""


@pytest.fixture
def lm_in_r(tmp_path):
    """R stays running, so that its start-up is not timed."""
    if not shutil.which("Rscript"):
        pytest.skip("needs R")
    (script := tmp_path / "lm.R").write_text(R_LM)
    with subprocess.Popen(["Rscript", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as r:

        def run():
            print(file=r.stdin, flush=True)
            return float(r.stdout.readline())

        yield run


@pytest.mark.parametrize("who", ["gpudds", "R boot"])
def test_small_regression(race, request, who):
    cars = pytest.importorskip("pandas").DataFrame(from_r("boot")["mtcars"])

    def ours():
        return gd.boot(cars, gd.stats.lm("mpg ~ wt + disp"), 1000, seed=0).se[1]

    run = ours if who == "gpudds" else request.getfixturevalue("lm_in_r")
    assert race("Bootstrap lm, mtcars, R = 1,000", who, run, 100) == pytest.approx(1.15, rel=0.15)


@pytest.mark.parametrize("who", ["gpudds", "NumPy lstsq loop"])
def test_large_regression(race, who):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100_000, 10))
    y = x.sum(axis=1) + rng.normal(size=len(x))
    table, design = np.c_[y, x], np.c_[np.ones(len(x)), x]

    def loop():
        draws = (rng.integers(len(x), size=len(x)) for _ in range(1000))
        return np.std([np.linalg.lstsq(design.take(i, axis=0), y[i])[0][1] for i in draws])

    run = (lambda: gd.boot(table, gd.stats.lm(0), 1000, seed=0).se[1]) if who == "gpudds" else loop
    assert race("Bootstrap lm, 100,000 x 10, R = 1,000", who, run, 20) == pytest.approx(
        len(x) ** -0.5, rel=0.1
    )


def python_mean(data, i, passes):
    values, total = data[i].tolist(), 0.0
    for _ in range(passes):
        for value in values:
            total += value
    return total / passes / len(values)


@cache
def passes_in_a_millisecond():
    x = np.zeros(1000)
    return round(
        1e-3 / min(timeit.repeat(lambda: python_mean(x, slice(None), 100), number=1, repeat=20)) * 100
    )


@pytest.mark.parametrize("who", ["gpudds", "plain loop"])
def test_pure_python_statistic(race, who):
    rng, passes = np.random.default_rng(0), passes_in_a_millisecond()
    x = rng.normal(size=1000)
    runs = {
        "gpudds": lambda: gd.boot(x, python_mean, 5000, seed=0, passes=passes).se[0],
        "plain loop": lambda: np.std(
            [python_mean(x, rng.integers(1000, size=1000), passes) for _ in range(5000)]
        ),
    }
    se = race("Bootstrap of a 1 ms Python function, R = 5,000", who, runs[who], 1.6, memory=False)
    assert se == pytest.approx(x.std() / np.sqrt(1000), rel=0.05)


@cache
def experiment():
    """Ten million events of half a million users, in no order. Treatment raises revenue by a tenth."""
    rng = np.random.default_rng(0)
    user = rng.integers(500_000, size=10_000_000)
    arm = user % 2
    revenue = rng.exponential(1 + rng.random(500_000)[user]) * (1 + 0.1 * arm)
    columns = {
        "user": user,
        "arm": arm,
        "revenue": revenue,
        "visits": rng.integers(1, 4, len(user)).astype(float),
    }
    return pytest.importorskip("pandas").DataFrame(columns, copy=False)


def lift_loop(events):
    user, rng = events.user.to_numpy(), np.random.default_rng(0)
    totals = np.column_stack([np.bincount(user, events[name]) for name in ("revenue", "visits")])
    arms = np.zeros(len(totals), int)
    arms[user] = events.arm
    ratios = np.empty((2, 2000))
    for arm in range(2):
        revenue, visits = totals[arms == arm].T.copy()
        for r in range(2000):
            i = rng.integers(len(revenue), size=len(revenue))
            ratios[arm, r] = revenue.take(i).sum() / visits.take(i).sum()
    return np.mean(ratios[1] / ratios[0] - 1)


def clustered_lift(events, statistic):
    lift = gd.stats.compare(statistic, "arm", control=0, kind="lift")
    return gd.boot(events, lift, 2000, cluster="user", seed=0).t.mean()


@pytest.mark.parametrize("who", ["gpudds", "NumPy loop over cluster totals"])
def test_clustered_lift_of_a_ratio(race, who):
    events, ratio = experiment(), gd.stats.ratio("revenue", "visits")
    run = (lambda: clustered_lift(events, ratio)) if who == "gpudds" else (lambda: lift_loop(events))
    work = "Clustered lift of a ratio, 10,000,000 rows, 500,000 clusters, R = 2,000"
    assert race(work, who, run, 10) == pytest.approx(0.1, abs=0.005)


def test_clustered_lift_of_a_quantile(race):
    events, quantile = experiment(), gd.stats.quantile(0.95, "revenue")
    work = "Clustered lift of the 95th percentile, the same size (required: under 30 s)"
    assert race(work, "gpudds", lambda: clustered_lift(events, quantile)) == pytest.approx(0.1, abs=0.005)


@pytest.mark.parametrize("kind", ["perc", "bca"])
@pytest.mark.parametrize("statistic", ["var", "median"])
def test_bca_costs_no_more(race, statistic, kind):
    x = np.random.default_rng(0).normal(size=10_000_000)
    work = f"Bootstrap {statistic} with an interval, n = 10,000,000, R = 499"
    who = "gpudds, BCa" if kind == "bca" else "our percentile interval"
    interval = race(work, who, lambda: gd.boot(x, statistic, 499, seed=0).ci(kind), 1 / 1.1)
    assert interval.type == kind
