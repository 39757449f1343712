"""What a result can do later, and intervals at the edges."""

import pickle
import threading

import numpy as np
import pandas as pd
import pytest

import gpudds as gd
from gpudds.resample import batched, design, unit_values
from gpudds.resample.statistics import moment
from tests.resample.plain import skewed
from tests.support import assert_same, peak_bytes

X = skewed(60)
FRAME = pd.DataFrame(X, columns=["y", "a", "b"]).assign(arm=list("uv") * 30, user=np.arange(60) % 20)


@pytest.mark.parametrize(
    ("statistic", "options"),
    [
        (gd.stats.median("y"), {}),
        (gd.stats.compare(gd.stats.mean("y"), "arm", "u"), {"cluster": "user"}),
        (lambda d, i: d.y.to_numpy()[i].mean(), {"strata": "arm"}),
    ],
)
def test_a_result_outlives_its_backend(statistic, options):
    with gd.use_backend("threads", workers=2):
        result = gd.boot(FRAME, statistic, 199, seed=0, **options)
    expected = gd.boot(FRAME, statistic, 199, seed=0, **options)
    assert_same(result.indices(3), expected.indices(3))
    assert_same(result.influence(), expected.influence(), atol=1e-10)
    assert_same(result.ci(conf=0.8).low, expected.ci(conf=0.8).low, rtol=1e-10)
    assert_same(pickle.loads(pickle.dumps(result)).ci(conf=0.8).low, result.ci(conf=0.8).low)


def test_what_needs_lost_data_says_so():
    with gd.use_backend("threads", workers=2):
        result = gd.boot(gd.asarray(X, 2), "mean", 199, seed=0)
    assert_same(X[result.indices(1)].mean(axis=0), result.t[1], rtol=1e-13)
    assert result.ci(conf=0.8).type == "bca"
    with pytest.raises(gd.GpuddsError, match="backend is closed"):
        result.influence()
    for each in (result, gd.boot(FRAME, gd.stats.mean("y"), 9, strata="arm")):
        with pytest.raises(ValueError, match="reads the data again, but a pickled result"):
            pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(each)))).ci("stud")


def test_two_threads_do_not_wait_for_each_others_designs(monkeypatch):
    both, gather, results = threading.Barrier(2, timeout=60), design.gather, []
    monkeypatch.setattr(design, "gather", lambda codes: (both.wait(), gather(codes))[1])
    runs = [gd.boot(FRAME, gd.stats.mean("y"), 2, strata="arm", seed=0) for _ in range(2)]
    other = threading.Thread(target=lambda: results.append(runs[1].indices(0)))
    other.start()
    own = runs[0].indices(0)
    other.join()
    assert_same(own, results[0])


@pytest.mark.parametrize("q", [0.5, 0.25, 0])
def test_bayesian_quantiles_are_symmetric(q):
    low, high = (gd.boot(x, gd.stats.quantile(p), 99, "bayesian", seed=0) for x, p in [(X, q), (-X, 1 - q)])
    assert_same(low.t, -high.t, rtol=1e-14)


@pytest.mark.parametrize("strata", [None, np.arange(60) % 3])
def test_a_poisson_sum_varies_with_its_size(strata):
    result = gd.boot(X, "sum", 3, "poisson", strata=strata, seed=0)
    assert_same(result.source.variances()[2], result.counts(1) @ X**2, rtol=1e-10)


def test_a_grouped_jackknife_finds_no_skewness_in_a_symmetric_total():
    x = 1e4 + np.random.default_rng(0).normal(size=6001)
    assert abs(gd.boot(x, lambda d, i: d[i].sum(), 2).acceleration) < 2e-3
    assert abs(batched.Batched(np.sum, [x], False, True, None).acceleration((), 99)) < 2e-3


def test_a_function_that_needs_every_index_still_gets_an_interval():
    def shifted_mean(residuals, i):
        return (X[:, 1] + residuals[i]).mean()

    result, plain = gd.boot(X[:, 0], shifted_mean, 199, seed=0), gd.boot(X[:, 0], "mean", 2)
    assert result.ci(conf=0.8).type == "bca"
    assert_same(result.influence(), plain.influence(), atol=1e-9)
    assert_same(result.acceleration, plain.acceleration, rtol=1e-8)
    with pytest.warns(gd.BootWarning) as caught:
        assert gd.boot(X[:, 0], shifted_mean, 99, seed=0).ci(conf=0.8).type == "perc"
    assert "needs influence values, but the statistic failed" in str(caught[0].message)


def test_stud_counts_the_replicates_with_no_variance():
    result = gd.boot([1] * 2 + [0] * 18, "mean", 199, seed=0)
    with pytest.warns(
        gd.BootWarning, match=f"{(result.t == 0).sum()} of 199 replicates have a variance that"
    ):
        result.ci("stud", 0.8)


def test_stud_with_many_strata_takes_bounded_memory(monkeypatch):
    result = gd.boot(skewed(4000), "mean", 400, strata=np.arange(4000) // 2, seed=0)
    expected = result.source.variances()
    monkeypatch.setattr(moment, "STRATUM_SUMS", 1 << 18)
    assert peak_bytes(lambda: assert_same(result.source.variances(), expected, rtol=1e-11)) < 16e6


@pytest.mark.backends
@pytest.mark.parametrize("cluster", [None, np.arange(3000) // 2])
def test_many_small_strata_are_drawn_jointly_with_the_same_draws(cluster, monkeypatch):
    x, strata = gd.asarray(skewed(3000), [700, 0, 3, 2297]), np.random.default_rng(0).integers(400, size=1500)
    statistic = gd.stats.compare(["mean", "var"], strata.repeat(2) % 2, 0)

    def run():
        result = gd.boot(x, statistic, 20, strata=strata.repeat(2), cluster=cluster, seed=0)
        return result.t, result.acceleration, result.source.variances()

    joint = run()
    monkeypatch.setattr(unit_values, "SMALL_STRATUM", 0)
    for found, expected in zip(joint, run(), strict=True):
        assert_same(found, expected, rtol=1e-9)


def test_importance_that_leaves_a_few_effective_replicates_warns():
    with pytest.warns(gd.BootWarning, match="199 replicates are worth about"):
        gd.boot(skewed(3000), "mean", 199, importance=np.arange(1, 3001), seed=0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gd.boot(X, "mean", 9, strata=np.arange(60)), "every stratum has only 1 row"),
        (lambda: gd.boot(FRAME, gd.stats.compare("sum", "arm", "u"), 9, cluster="arm"), "only 1 cluster"),
        (lambda: gd.boot(X, lambda d: d.mean(), 9), "takes only one argument"),
        (lambda: gd.boot(X, "mean", 9, weights=X[:, 2]), r"gd.stats.mean\(column, weights=\)"),
        (lambda: gd.boot(FRAME[["y", "a"]], "mean", 9).ci(index="z"), r"one of the outputs \['y', 'a'\]"),
        (lambda: gd.boot(X, gd.stats.mean, 9), "gd.stats.mean makes a statistic; call it"),
        (lambda: gd.boot(FRAME, gd.stats.mean("y", weights=FRAME.b), 9), "name or position, not as a Series"),
        (lambda: gd.boot(X, "mean", 9).ci(index=[]), "at least one output"),
    ],
)
def test_errors(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
