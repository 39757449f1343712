"""The jackknife, and the jackknife-after-bootstrap."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpudds as gd
from gpudds.resample import after_boot
from gpudds.resample.statistics import downdating
from tests import oracles
from tests.resample.plain import BUILT_IN, least_squares, skewed
from tests.support import assert_same, layouts

N = 61
X = skewed(N)
CLUSTERS = np.random.default_rng(0).integers(12, size=N) * 7 % 12
DESIGNS = {
    "rows": {},
    "strata": {"strata": np.arange(N) % 3},
    "clusters": {"cluster": CLUSTERS},
    "both": {"cluster": CLUSTERS, "strata": CLUSTERS % 2},
}
R = oracles.from_r("jack_after_boot")
CITY = np.column_stack([R["x"], R["u"]])


def by_hand(x, plain, labels=None):
    labels = np.arange(len(x)) if labels is None else labels
    return np.array([plain(x[labels != label]) for label in np.unique(labels)]).reshape(-1, np.size(plain(x)))


def assert_same_jackknife(actual, expected):
    for name in ("t0", "values", "bias", "se", "pseudo_values", "influence"):
        assert_same(getattr(actual, name), getattr(expected, name), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("name", BUILT_IN)
def test_downdating_equals_deleting(name, design):
    (statistic, plain), options = BUILT_IN[name], DESIGNS[design]
    result = gd.jackknife(X, statistic, **options)
    assert_same(result.values, by_hand(X, plain, options.get("cluster")), rtol=1e-11, atol=1e-13)
    assert_same_jackknife(result, gd.jackknife(X, lambda d, i: plain(d[i]), **options))


@pytest.mark.backends
@pytest.mark.parametrize("shards", layouts(N))
def test_any_layout(shards, small_tiles):
    statistic = ["corr", gd.stats.trimmed_mean(0.1, 0)]
    for options in (DESIGNS["strata"], DESIGNS["clusters"]):
        result = gd.jackknife(gd.asarray(X, shards), statistic, **options)
        assert_same_jackknife(result, gd.jackknife(X, statistic, **options))


@pytest.mark.parametrize("cluster", [None, CLUSTERS])
@pytest.mark.parametrize("kind", ["difference", "lift"])
def test_comparisons(kind, cluster):
    def plain(d, i):
        a, b, c = (np.array([x.mean(), np.median(x)]) for x in (d[i][d[i, 1] == k, 0] for k in range(3)))
        return np.r_[a - b, c - b] if kind == "difference" else np.r_[a / b, c / b] - 1

    table = np.c_[X[:, 0], CLUSTERS % 3]
    statistic = gd.stats.compare([gd.stats.mean(0), gd.stats.median(0)], 1, 1, kind)
    expected = gd.jackknife(table, plain, strata=1, cluster=cluster)
    assert_same_jackknife(gd.jackknife(table, statistic, cluster=cluster), expected)


def test_the_textbook_cases():
    x = X[:, 0]
    mean, variance = gd.jackknife(x, "mean"), gd.jackknife(x, gd.stats.var(ddof=0))
    assert_same(mean.pseudo_values[:, 0], x, rtol=1e-13)
    assert_same(mean.influence[:, 0], x - x.mean(), atol=1e-13)
    assert_same(mean.se, [x.std(ddof=1) / np.sqrt(N)], rtol=1e-13)
    assert_same(variance.t0 - variance.bias, [x.var(ddof=1)], rtol=1e-12)


def test_strata_add_their_variances_and_a_lone_row_stays():
    x, strata = X[:, 0], np.r_[np.arange(N - 1) % 2, 2]
    for statistic in ("sum", lambda d, i: d[i].sum()):
        result = gd.jackknife(x, statistic, strata=strata)
        assert_same(result.se**2, [sum(x[strata == s].var() * 29 for s in range(2))], rtol=1e-12)
        assert (result.values[-1], result.influence[-1]) == (result.t0, 0)


def test_influence_matches_r_and_boot():
    def ratio(d, f):
        return d[:, 0] @ f / (d[:, 1] @ f)

    result = gd.jackknife(CITY, ratio, stype="f")
    assert_same(result.influence[:, 0], R["jack"] - np.mean(R["jack"]), atol=1e-12)
    b = gd.boot(CITY, ratio, 999, stype="f", seed=0)
    assert_same(result.influence, b.influence(), atol=1e-12)
    assert_same(gd.boot_ci(b.t0, b.t, influence=result.influence).low, b.ci().low, rtol=1e-12)


@pytest.mark.parametrize("outlier", [1e9, -1e15])
@pytest.mark.parametrize("name", ["mean", "std", "corr", "ratio", "weighted mean", "trimmed mean", "list"])
def test_the_deletion_of_an_outlier_is_right_too(name, outlier):
    x, (statistic, plain) = skewed(101), BUILT_IN[name]
    x[17, 0], x[40, 2] = outlier, abs(outlier)
    assert_same(gd.jackknife(x, statistic).values, by_hand(x, plain), rtol=1e-9, atol=1e-13)


@pytest.mark.parametrize("name", ["mean", "sum"])
def test_a_deletion_that_takes_a_shifted_mean_to_zero(name):
    x, (statistic, plain) = 1e6 + skewed(601), BUILT_IN[name]
    x[1, 0], x[3, 0] = -599e6, 7e7  # The subsample that picks the shift misses both.
    exact = x.astype(np.longdouble)
    assert_same(gd.jackknife(x, statistic).values, by_hand(exact, plain).astype(float), rtol=1e-9)


@pytest.mark.parametrize("scale", [1.0, 1e-170, 1e170])
def test_strata_that_span_the_workers_runs(scale):
    x, strata = (
        np.random.default_rng(0).normal(size=(30_000, 9)),
        np.minimum(np.arange(30_000), 20_000) // 9_999,
    )
    strata[-1] = 3
    result, groups = gd.jackknife(x * scale, "sum", strata=strata), [x[strata == s] for s in range(4)]
    assert_same(result.se / scale, np.sqrt(sum(g.var(axis=0) * (len(g) - 1) for g in groups)), rtol=1e-11)
    influence = np.vstack([(g - g.mean(axis=0)) * (1 - 1 / len(g)) for g in groups])
    assert_same(result.influence / scale / len(x), influence, atol=1e-12)


def test_a_regression_with_an_outlier_or_a_lone_dummy():
    x = skewed(80)
    x[3, 2] = 1e9
    assert_same(gd.jackknife(x, gd.stats.lm(0)).values[3], least_squares(np.delete(x, 3, 0)), rtol=1e-9)
    x[:, 2] = np.arange(80) == 5
    with pytest.warns(gd.BootWarning, match="1 of 80 deletions"):
        result = gd.jackknife(x, gd.stats.lm(0))
    assert np.argwhere(np.isnan(result.values)).tolist() == [[5, 2]]
    assert (result.n_failed, np.isnan(result.se).tolist()) == (1, [False, False, True])


def test_regressions_with_no_intercept_or_no_noise(monkeypatch):
    pytest.importorskip("formulaic")
    x = skewed(30)
    result = gd.jackknife(pd.DataFrame(x, columns=["y", "a", "b"]), gd.stats.lm("y ~ a + b - 1"))
    rests = (np.delete(x, j, 0) for j in range(30))
    assert_same(result.values, [np.linalg.lstsq(rest[:, 1:], rest[:, 0])[0] for rest in rests], rtol=1e-11)
    monkeypatch.setattr(downdating.LeaveOut, "weights", None)  # No deletion needs another pass.
    x[:, 0] = 1 + x[:, 1:] @ [2, 3]
    assert_same(gd.jackknife(x, gd.stats.lm(0)).values, np.tile([1.0, 2, 3], (30, 1)), rtol=1e-12)


def test_many_rows_far_from_zero_take_no_pass_each(monkeypatch):
    recomputed, weights = set(), downdating.LeaveOut.weights
    monkeypatch.setattr(
        downdating.LeaveOut,
        "weights",
        lambda *given: recomputed.update(given[-1]) or weights(*given),
    )
    x = np.random.default_rng(0).normal(size=300_000) + 1.7e9
    result = gd.jackknife(x, ["mean", "var", "median"])
    assert_same(result.se[0], (x - x[0]).std(ddof=1) / np.sqrt(len(x)), rtol=1e-10)
    assert abs(result.bias[0]) < 1e-9
    assert not recomputed


def test_names_options_and_errors():
    frame = pd.DataFrame(X, columns=["y", "a", "b"]).assign(user=[f"u{c:02}" for c in CLUSTERS])
    result = gd.jackknife(frame, "mean", cluster="user")
    assert (result.names, result.values.shape) == (("y", "a", "b"), (12, 3))
    assert result.to_frame().loc["a", "std. error"] == result.se[1]
    assert "12 deletions" in repr(result)
    own = gd.jackknife(
        frame, lambda d, i, column: {"m": d[column].iloc[i].mean()}, cluster="user", column="a"
    )
    assert own.names == ("m",)
    assert_same(own.se, result.se[1:2], rtol=1e-12)
    with pytest.raises(gd.StatisticError, match="without row 7: ZeroDivisionError"):
        gd.jackknife(X, lambda d, i: 1 / (7 in i), strata=np.arange(N) % 3)
    with pytest.raises(ValueError, match="stype cannot"):
        gd.jackknife(X, "mean", stype="w")
    with pytest.raises(TypeError, match="no keyword"):
        gd.jackknife(X, "mean", seed=1)
    with pytest.raises(TypeError, match="misread"):
        gd.jackknife(X, np.mean)
    with pytest.raises(ValueError, match="row 1, column 0"):
        gd.jackknife([1.0, np.nan, 2.0], "var")


@pytest.mark.backends
@pytest.mark.parametrize(
    ("case", "options"),
    [("default", {}), ("raw", {"standardise": False, "alpha": [0, 0.3, 1]}), ("given", {"L": R["x"]})],
)
def test_after_boot_gives_rs_numbers_on_the_same_draws(case, options):
    b = gd.boot(CITY, gd.stats.ratio(0, 1), 200, seed=1)
    draws = np.loadtxt(Path(oracles.__file__).with_name("jack_after_boot_draws.txt"), np.int64)
    assert_same([b.counts(r) for r in range(200)], draws)
    found, order = b.jack_after_boot(**options), np.array(R[case]["order"]) - 1
    assert_same(found.influence[order], R[case]["influence"], atol=1e-12)
    assert_same(found.quantiles[order], R[case]["quantiles"], atol=1e-12)
    assert_same(found.overall, R[case]["overall"], atol=1e-12)


@pytest.mark.parametrize(
    ("statistic", "options"),
    [
        (gd.stats.median(0), {}),
        (gd.stats.mean(0), DESIGNS["both"]),
        (gd.stats.mean(0), {"sim": "balanced", **DESIGNS["strata"]}),
        (lambda d, i: d[i, 0].max(), {"sim": "poisson"}),
    ],
)
def test_after_boot_uses_the_replicates_that_lack_each_unit(statistic, options, small_tiles, monkeypatch):
    monkeypatch.setattr(after_boot, "MOST_FLAGS", 700)
    b = gd.boot(X, statistic, 80, seed=2, **options)
    rows = np.unique(options.get("cluster", np.arange(N)), return_index=True)[1]
    lacking = [b.t[absent, 0] for absent in np.array([b.counts(r)[rows] == 0 for r in range(80)]).T]
    found = b.jack_after_boot()
    assert found.counts.tolist() == list(map(len, lacking))
    assert_same(found.means, list(map(np.mean, lacking)), rtol=1e-13)
    assert_same(found.quantiles, [np.quantile(t, found.alpha) - t.mean() for t in lacking], atol=1e-12)


@pytest.mark.filterwarnings("ignore:importance is so uneven")
def test_after_boot_reports_what_it_cannot_do():
    with pytest.warns(gd.BootWarning, match="in every replicate"):
        found = gd.boot(X, "mean", 3, seed=0).jack_after_boot(2)
    assert_same(np.isnan(found.influence), found.counts == 0)
    for options, message in [({"sim": "bayesian"}, "lack none"), ({"importance": X[:, 2]}, "importance")]:
        with pytest.raises(ValueError, match=message):
            gd.boot(X, "mean", 20, **options).jack_after_boot()
    with pytest.raises(ValueError, match="pickled"):
        pickle.loads(pickle.dumps(gd.boot(X[:, 0], "median", 20))).jack_after_boot()
    with pytest.raises(ValueError, match="alpha"):
        gd.boot(X, "mean", 20).jack_after_boot(alpha=[5, 95])


def test_the_plot_and_the_summary_show_an_outlier():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    x = np.r_[X[:19, 0], 100.0]
    found = gd.boot(x, "var", 500, seed=0).jack_after_boot()
    assert repr(found).splitlines()[2].startswith("without 19")
    ax = found.plot(figure.subplots())
    assert_same(ax.lines[0].get_xydata()[-1], [found.influence[19], found.quantiles[19, 0]])
    assert ax.texts[-1].get_text() == "19"
    assert found.to_frame().columns.tolist()[:2] == ["influence", "5%"]
