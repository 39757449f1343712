"""Time series and censored data."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal

import gpudds as gd
from gpudds.resample import censored
from gpudds.resample.series import Blocks
from gpudds_kernels.operations import fill_uniform
from gpudds_kernels.resampling import invert_hazards
from tests.oracles import from_r
from tests.resample.plain import assert_agrees_with_r
from tests.support import assert_same

ORACLE = from_r("dependent")
LYNX = np.array(ORACLE["lynx"])
AML = pd.DataFrame(ORACLE["aml"])
REPLICATES = 4000


def lagged(s):
    d = s - s.mean()
    return s[:50].mean(), d[1:] @ d[:-1] / (d @ d), s.max()


def autoregression(s, n, phi, rng):
    return s.mean() + signal.lfilter([1], [1, -phi], rng.normal(size=n))


SERIES = {
    "fixed": {"l": 20},
    "unwrapped": {"l": 20, "endcorr": False},
    "shorter": {"l": 7, "n_sim": 60},
    "geometric": {"l": 20, "sim": "geometric"},
    "model": {"sim": "model", "ran_gen": autoregression, "ran_args": 0.8},
    "scramble": {"sim": "scramble"},
    "ranks": {"sim": "scramble", "norm": False},
}


@pytest.mark.parametrize("name", SERIES)
def test_series_agree_with_r(name):
    result = gd.tsboot(LYNX, lagged, REPLICATES, seed=1, **SERIES[name])
    assert_agrees_with_r(result, ORACLE["series"][name], ORACLE["R"])


def lifetimes(d):
    return d[:, 0].mean(), d[:, 1].mean(), d[:, 0] @ d[:, 1] / len(d)


@pytest.mark.parametrize("sim", ORACLE["censored"])
def test_censored_data_agrees_with_r(sim):
    result = gd.censboot(AML.to_numpy(), lifetimes, REPLICATES, sim, strata=2, seed=1)
    assert_agrees_with_r(result, ORACLE["censored"][sim], ORACLE["R"])


@pytest.mark.parametrize("sim", ORACLE["cox"])
def test_a_cox_model_agrees_with_r(sim):
    data = pd.DataFrame(ORACLE["melanoma"]).to_numpy()

    def thick(d):
        return d[:, 0].mean(), d[:, 1].mean(), (d[:, 1] * d[:, 2]).mean()

    result = gd.censboot(data, thick, REPLICATES, sim, linear_predictor=ORACLE["slope"] * data[:, 2], seed=1)
    assert_agrees_with_r(result, ORACLE["cox"][sim], ORACLE["R"])


@pytest.mark.parametrize("sim", ["ordinary", "cond", "model", "weird"])
def test_censored_tables_give_the_arrays_replicates(sim):
    expected = gd.censboot(AML.to_numpy(), lifetimes, 9, sim, strata=2, seed=1).t
    table = AML[["group", "cens", "time"]].set_axis(range(50, 73))
    for data in (table, pytest.importorskip("polars").from_pandas(table)):
        result = gd.censboot(
            data,
            lambda d: lifetimes(d[["time", "cens"]].to_numpy()),
            9,
            sim,
            time="time",
            event="cens",
            strata="group",
            seed=1,
        )
        assert_same(result.t, expected, rtol=1e-14)


@pytest.mark.backends
@pytest.mark.parametrize("sim", ["fixed", "geometric"])
def test_built_in_statistics_see_the_same_blocks(sim):
    result = gd.tsboot(gd.asarray(LYNX, 4), ["var", "median"], 20, l=9, sim=sim, seed=1)
    assert_same(
        result.t, gd.tsboot(LYNX, lambda s: (s.var(ddof=1), np.median(s)), 20, 9, sim, 1).t, rtol=1e-13
    )
    assert_same(result.t[3, 1], np.median(LYNX[result.indices(3)]))
    with pytest.warns(gd.BootWarning, match="undefined"):
        assert result.ci(conf=0.5).type == "perc"


def test_blocks_follow_the_stream_of_uniforms():
    n, length, key = 50, 1501, (1, 2)
    uniforms = np.empty(8 * length)
    fill_uniform(uniforms, key, 0)
    fixed, geometric = (Blocks(key, np.array([0, n]), 7, each, True, length) for each in (False, True))
    starts = (uniforms[3 * 215 : 4 * 215] * n).astype(int)
    assert_same(fixed.indices(np.array([3]))[0], (starts[:, None] + np.arange(7)).ravel()[:length] % n)
    starts, chances = uniforms[6 * length :].reshape(2, length)
    latest = np.maximum.accumulate(np.arange(length) * (chances * 7 < 1))
    rows = (starts[latest] * n).astype(int) + np.arange(length) - latest
    assert_same(geometric.indices(np.array([3]))[0], rows % n)


@pytest.mark.backends
@pytest.mark.parametrize(
    ("block", "endcorr"), [(1, True), (37, True), (37, False), (4999, True), (9001, True)]
)
def test_blocks_are_counted_a_tile_at_a_time(block, endcorr, small_tiles):
    x = np.random.default_rng(0).exponential(size=9001)
    result = gd.tsboot(gd.asarray(x, (7000, 0, 2001)), "var", 3, l=block, endcorr=endcorr, seed=1)
    assert_same(result.t[:, 0], [x[result.indices(r)].var(ddof=1) for r in range(3)], rtol=1e-12)
    units = np.array([5, 5, 7, 8])
    assert_same(result.source.scheme.weights(units, np.array([2]))[0], 1.0 * result.counts(2)[units])


def test_hazards_are_inverted_as_by_a_search():
    rng = np.random.default_rng(0)
    hazards = [[], [np.inf], [0.5, 0.5, 7.0], np.r_[np.geomspace(1e-30, 1e9, 300), np.inf]]
    rows = np.arange(400).reshape(4, -1)
    laws = [
        censored._Law(own, np.arange(len(each) + 1.0), np.array(each))
        for own, each in zip(rows, hazards, strict=True)
    ]
    draws = rng.choice([0, np.inf, 0.5, 7, *hazards[3][::9], *rng.exponential(size=20)], (2, 4, 100))
    expected = [[law.hazard.searchsorted(own) for law, own in zip(laws, half, strict=True)] for half in draws]
    invert_hazards(*censored._Laws.of(laws, laws, 400), draws.reshape(-1))
    assert_same(draws, np.array(expected, float))


def test_the_weird_bootstrap_with_no_failures():
    assert_same(gd.censboot(np.c_[LYNX, 0 * LYNX], len, 2, "weird", seed=0).t, np.full((2, 1), 114.0))


def test_a_pandas_series_keeps_its_times():
    series = pd.Series(LYNX, range(1821, 1935), name="lynx")
    for options in ({"l": 5}, {"sim": "scramble"}):
        result = gd.tsboot(series, lambda s: s.loc[1830], 5, seed=1, **options)
        assert_same(result.t, gd.tsboot(LYNX, lambda s: s[9], 5, seed=1, **options).t)
    assert gd.tsboot(series, "mean", 5, sim="scramble").names == ("lynx",)


def test_blocks_can_be_passed_through_a_model():
    result = gd.tsboot(LYNX, np.mean, 5, l=5, seed=1, ran_gen=lambda s, n, shift, rng: s + shift, ran_args=10)
    assert_same(result.t, gd.tsboot(LYNX, "mean", 5, l=5, seed=1).t + 10, rtol=1e-14)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gd.tsboot(LYNX, np.mean, 5), "needs l, the length of a block"),
        (lambda: gd.tsboot(LYNX, np.mean, 5, l=115), "l must be from 1 to 114"),
        (lambda: gd.tsboot(LYNX, np.mean, 5, l=5, sim="scramble"), 'l cannot be used with sim="scramble"'),
        (lambda: gd.tsboot(LYNX, np.mean, 5, l=5, sim="geom", endcorr=False), "endcorr cannot be used"),
        (lambda: gd.tsboot(LYNX, np.mean, 5, sim="model"), "needs ran_gen"),
        (lambda: gd.tsboot(np.c_[LYNX, LYNX], np.mean, 5, sim="scramble"), "single series"),
        (lambda: gd.censboot(AML, len, 5, event="group"), "event must be 0 or 1, but it is 2 at row 11"),
        (lambda: gd.censboot(AML, len, 5, linear_predictor=0), "cannot be used"),
        (lambda: gd.censboot(AML, len, 5, "weird", strata=AML.group), "strata must be a column"),
    ],
)
def test_bad_requests(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
