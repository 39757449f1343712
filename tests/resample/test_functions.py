"""A user's own statistic."""

import io
import os
import sys
import threading
import time

import numpy as np
import pandas as pd
import pytest

import gpudds as gd
from gpudds.resample import calls, deletion, functions, sharing
from tests.resample.plain import skewed
from tests.support import assert_same

X = skewed(60)
FRAME = pd.DataFrame(X, columns=["y", "a", "b"]).assign(group=list("uvw") * 20, user=np.arange(60) // 4)


@pytest.mark.parametrize("options", [{}, {"strata": "group"}, {"cluster": "user"}, {"sim": "poisson"}])
def test_indices_frequencies_and_weights_see_the_built_ins_draws(options):
    expected = gd.boot(FRAME, gd.stats.mean("y"), 30, seed=1, **options)
    statistics = {
        "i": lambda d, i: d.y.iloc[i].mean(),
        "f": lambda d, f: d.y @ f / f.sum(),
        "w": lambda d, w: d.y @ w / (3 if "strata" in options else 1),
    }
    for stype, statistic in statistics.items():
        result = gd.boot(FRAME, statistic, 30, stype=stype, seed=1, **options)
        assert_same(result.t, expected.t, rtol=1e-13)
        assert_same(result.t0, expected.t0, rtol=1e-13)
        assert_same(result.counts(3), np.bincount(expected.indices(3), minlength=60))


@pytest.mark.parametrize("stype", ["i", "w"])
def test_batches_that_are_drawn_ahead_keep_their_order(stype, monkeypatch):
    def run():
        return gd.boot(
            X[:, 0],
            lambda d, second: d @ second,
            30,
            "poisson" if stype == "w" else "ordinary",
            stype,
            seed=0,
        ).t

    expected = run()
    monkeypatch.setattr(functions, "INDICES_AT_ONCE", 8)
    assert_same(run(), expected)


def test_each_replicates_generator_starts_afresh():
    generators = functions.Generators((5, 6))
    for replicate in (3, 2**32 - 2, 3):
        expected = np.random.Generator(np.random.Philox(key=5 << 96 | 6 << 64 | replicate))
        assert_same(generators.of(replicate).random(3, np.float32), expected.random(3, np.float32))


def test_repeated_draws_of_a_cluster_can_be_told_apart():
    def statistic(d, i, draw):
        drawn = d.iloc[i].groupby(draw).user
        return {"draws": drawn.ngroups, "users": d.user.iloc[i].nunique(), "mixed": drawn.nunique().max()}

    result = gd.boot(FRAME, statistic, 20, cluster="user", seed=0)
    assert result.names == ("draws", "users", "mixed")
    assert result.t0.tolist() == [15, 15, 1]
    assert result.t.min(axis=0)[0] == 15 > result.t.max(axis=0)[1]
    assert result.t.max(axis=0)[2] == 1


@pytest.mark.backends
def test_a_closure_runs_on_the_workers_with_the_same_draws(shared_with_processes):
    power = 2
    result = gd.boot(
        gd.asarray(X, 3),
        lambda d, i, column: [(d[i, column] ** power).mean(), os.getpid()],
        50,
        seed=1,
        column=2,
    )
    assert_same(result.t[:, :1], gd.boot(X[:, 2] ** 2, "mean", 50, seed=1).t, rtol=1e-13)
    assert set(result.t[:, 1]) - {os.getpid()}


@pytest.mark.backends
def test_a_failure_names_its_replicate(shared):
    bad = gd.boot(X, "mean", 40, seed=1).indices(33)

    def raises(d, i):
        return 1 // int((i != bad).any())

    with pytest.raises(gd.StatisticError, match="replicate 33 of seed 1: ZeroDivisionError"):
        gd.boot(X, raises, 40, seed=1)
    with pytest.raises(gd.StatisticError, match="gave 2 values on replicate 33 of seed 1, but 1 on the data"):
        gd.boot(X, lambda d, i: [0] * (1 + (i == bad).all()), 40, seed=1)


def test_a_function_that_cannot_be_pickled_runs_in_place(shared):
    lock = threading.Lock()
    assert gd.boot(X, lambda d, i: lock.locked(), 5).t.tolist() == [[0.0]] * 5


def test_non_finite_replicates_are_counted_and_reported():
    with pytest.warns(gd.BootWarning, match=r"\d+ of 200 replicates are not finite"):
        result = gd.boot(X, lambda d, i: [d[i, 0].mean(), d[i, 1].mean() if 0 in i else np.nan], 200, seed=0)
    assert result.n_failed == np.isnan(result.t[:, 1]).sum() > 40
    assert_same(result.se, np.nanstd(result.t, axis=0, ddof=1), rtol=1e-13)
    assert f"{result.n_failed} replicates are not finite" in repr(result)
    with pytest.warns(gd.BootWarning, match=r"left out of the interval \(for t2\*\)"):
        result.ci("perc", 0.8)


def test_the_function_cannot_change_the_data():
    def changes(d, i):
        d["y"] *= 2
        return d["y"].iloc[0]

    assert set(gd.boot(FRAME, changes, 3).t[:, 0]) == {2 * X[0, 0]}
    assert FRAME.y[0] == X[0, 0]
    with pytest.raises(ValueError, match="read-only"):
        gd.boot(X, lambda d, i: d.sort(), 3)


def test_any_kind_of_data_reaches_the_function():
    assert gd.boot(["a", "bb", "ccc"], lambda d, i: len("".join(d[i])), 3).t0 == [6]
    assert gd.boot(np.ma.masked_less([1, 2, 4], 2), lambda d, i: d[i].count(), 3).t0 == [2]
    assert gd.boot([1, np.nan, 3], lambda d, i: np.nansum(d[i]), 3).t0 == [4]
    table = pytest.importorskip("polars").DataFrame({"y": [1, 2, 6]})
    assert gd.boot(table, lambda d, i: d[i]["y"].mean(), 3).t0 == [3]


def test_predictions_come_from_their_strata():
    result = gd.boot(FRAME, lambda d, i, j: j, 200, strata="group", m=[2, 0, 1], seed=0)
    assert_same(result.t % 3, np.tile([0.0, 0, 2], (200, 1)))
    assert len(np.unique(result.t[:, 2])) == 20


def test_threads_that_stand_in_for_processes_keep_their_draws_apart(shared, monkeypatch):
    def ran_gen(data, mle, rng):
        time.sleep(1e-3)
        return rng.normal(size=5)

    monkeypatch.setattr("gpudds.runtime.threads.pool_is_usable", lambda: False)  # As in a forked child.
    found = []
    for workers in (1, 3):
        with gd.use_backend("threads", workers=workers):
            found.append(gd.boot(X[:, 0], np.mean, 30, "parametric", ran_gen=ran_gen, seed=1).t)
    assert_same(*found)


def test_parametric_draws_follow_the_seed_on_any_workers(shared):
    def run():
        return gd.boot(
            X[:, 0],
            np.mean,
            30,
            "parametric",
            ran_gen=lambda d, mle, rng: rng.normal(mle, 1, 5),
            mle=3,
            seed=1,
        )

    expected = run()
    with gd.use_backend("threads", workers=1):
        assert_same(run().t, expected.t)
    with pytest.raises(ValueError, match="no indices, because a parametric bootstrap"):
        expected.indices(0)
    own = np.random.default_rng(0)
    options = {"sim": "parametric", "ran_gen": lambda d, mle: own.normal(size=5)}
    assert len(np.unique(gd.boot(X[:, 0], np.mean, 30, **options).t)) == 30
    with pytest.raises(ValueError, match="seed cannot reach"):
        gd.boot(X[:, 0], np.mean, 30, seed=1, **options)


@pytest.mark.parametrize(
    "strata", [None, np.arange(30_000) % 3, np.arange(30_000) // 5], ids=["", "few", "many"]
)
def test_large_samples_get_a_grouped_jackknife(strata):
    x, seen = np.random.default_rng(0).lognormal(0, 1.2, 30_000), []
    result = gd.boot(x, lambda d, i: seen.append(0) or d[i].mean(), 2, strata=strata, seed=0)
    exact = gd.boot(x, "mean", 2, strata=strata).influence()
    error = 0.4 / deletion.MOST_GROUPS if strata is None or strata.max() < 3 else 3e-3
    assert result.source.acceleration()[0] == pytest.approx(
        (exact**3).sum() / 6 / (exact**2).sum() ** 1.5, abs=4 * error
    )
    assert len(seen) < 2.1 * deletion.MOST_GROUPS


def test_data_that_will_not_fit_is_refused(cpu_workers):
    with pytest.raises(ValueError, match=r"whole sample on each worker: .* GB"):
        gd.boot(gd.asarray(np.broadcast_to(1.0, (1 << 42,))), lambda d, i: 0, 5)


@pytest.mark.parametrize(
    ("statistic", "error", "message"),
    [
        (np.mean, TypeError, "np.mean would misread"),
        (lambda d, i: None, TypeError, "must return a number"),
        (lambda d, i: "1", TypeError, "must return a number"),
        (lambda d, i: [], ValueError, "returned no values"),
        (3, TypeError, "expected a statistic's name"),
    ],
)
def test_bad_statistics(statistic, error, message):
    with pytest.raises(error, match=message):
        gd.boot(X, statistic, 5)


@pytest.mark.parametrize("terminal", [True, False])
@pytest.mark.parametrize("statistic", ["mean", lambda d, i: d[i].mean()])
def test_progress_shows_only_at_a_terminal(monkeypatch, terminal, statistic):
    expected = gd.boot(X, statistic, 2000, seed=0).t
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    for module, name, value in [
        (sharing, "QUIET_SECONDS", 0),
        (sharing, "DRAWS_PER_ROUND", 1),
        (calls, "ROUND_SECONDS", 1e-4),
        (calls, "TRIAL_SECONDS", 1e-3),
    ]:
        monkeypatch.setattr(module, name, value)
    assert_same(gd.boot(X, statistic, 2000, seed=0).t, expected)
    assert ("/2000" in screen.getvalue()) == terminal
