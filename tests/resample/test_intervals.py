import warnings

import numpy as np
import pytest

import gpudds as gd
from gpudds.resample import intervals
from tests.resample.plain import skewed
from tests.support import assert_same

TYPES = ["norm", "basic", "stud", "perc", "bca"]
X = skewed(40)

pytestmark = pytest.mark.filterwarnings("ignore:extreme order statistics")


def test_coverage_of_95_percent_intervals():
    """Each column is a data set. Over 3,000 of them, a coverage has a standard error of 0.4%."""
    covered = {kind: [] for kind in TYPES}
    for seed in range(30):
        result = gd.boot(np.random.default_rng(seed).exponential(size=(50, 100)), "mean", 999, seed=seed)
        for kind in TYPES:
            interval = result.ci(kind) if kind != "stud" or seed < 10 else None
            covered[kind] += [] if interval is None else list((interval.low < 1) & (interval.high > 1))
    coverage = {kind: np.mean(hits) for kind, hits in covered.items()}
    # On skewed data of this size, the first-order intervals are known to fall a little short.
    assert all(0.91 < share < 0.965 for share in coverage.values()), coverage
    assert coverage["stud"] > 0.935
    assert coverage["bca"] > coverage["basic"]


def test_an_a_a_test_of_a_high_quantile_has_few_false_positives():
    group, rejected = np.arange(2000) % 2, []
    for seed in range(300):
        x = np.random.default_rng(seed).lognormal(size=2000)
        interval = gd.boot(x, gd.stats.compare(gd.stats.quantile(0.95), group, 0), 199, seed=1).ci("perc")
        rejected.append(interval.low[0] > 0 or interval.high[0] < 0)
    assert 0.015 < np.mean(rejected) < 0.085


@pytest.mark.parametrize("own", [False, True])
def test_bca_with_fewer_replicates_than_rows(own):
    x, group = np.random.default_rng(0).normal(size=1000), np.arange(1000) < 500
    function = lambda d, i: d[i][~group].mean() - d[i][group].mean()  # noqa: E731
    if own:
        result = gd.boot(
            x, lambda d, i: d[i][~group[i]].mean() - d[i][group[i]].mean(), 500, strata=group, seed=0
        )
    else:
        result = gd.boot(x, gd.stats.compare("mean", group, True), 500, seed=0)
    interval, centre = result.ci(), function(x, np.arange(1000))
    assert interval.type == "bca"
    assert_same(
        np.r_[interval.low, interval.high], centre + np.array([-1.96, 1.96]) * (2 / 500) ** 0.5, atol=0.03
    )


@pytest.mark.parametrize(
    ("data", "statistic", "defined"),
    [
        ([1, 2, 3, 3, 3, 4, 5], "median", True),
        ([1, 2, 3, 3, 3, 4, 5], lambda d, i: np.median(d[i]), False),
        ([-3, -1, 0.5, -2, 1], lambda d, i: max(d[i].mean(), 0), False),
        (X[:, 0], lambda d, i: d[i].min(), False),
        (X[:, 0], gd.stats.quantile(0), False),
        ([10_000] * 35, "mean", False),
    ],
)
def test_where_bca_is_undefined_it_says_so(data, statistic, defined):
    result = gd.boot(data, statistic, 999, seed=0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        interval = result.ci()
    assert np.isfinite([interval.low, interval.high]).all()
    assert interval.type == ("bca" if defined else "perc")
    assert any("undefined" in str(w.message) and w.filename == __file__ for w in caught) != defined
    if not defined:
        assert_same([interval.low, interval.high], [result.ci("perc").low, result.ci("perc").high])


@pytest.mark.parametrize("kind", ["norm", "basic", "perc", "bca"])
@pytest.mark.filterwarnings("ignore:.*undefined")
def test_each_output_gets_the_interval_of_its_own_run(kind):
    parts = [np.mean, np.min, np.std]
    together = gd.boot(X[:, 0], lambda d, i: [part(d[i]) for part in parts], 499, seed=4).ci(kind)
    for k, part in enumerate(parts):
        alone = gd.boot(X[:, 0], lambda d, i, part: part(d[i]), 499, seed=4, part=part).ci(kind)
        assert together.types[k] == alone.type
        assert_same([together.low[k], together.high[k]], np.r_[alone.low, alone.high], rtol=1e-13)
    assert together.type == ("mixed" if kind == "bca" else kind)


def test_a_second_output_is_a_variance_only_when_asked():
    result = gd.boot(X[:, 0], lambda d, i: (d[i].mean(), d[i].var() / len(i)), 499, seed=4)
    with pytest.raises(ValueError, match="var_index"):
        result.ci("stud")
    own, built_in = result.ci("stud", var_index=1), gd.boot(X[:, 0], "mean", 499, seed=4).ci("stud")
    assert_same([own.low, own.high], [built_in.low, built_in.high], rtol=1e-11)
    with pytest.raises(ValueError, match="no variance is known for median"):
        gd.boot(X, "median", 9).ci("stud")


def test_rounding_does_not_decide_bcas_ties():
    x = np.array([0.1, 0.2, 0.3, 0.4, 0.7, 0.1, 0.9])
    tenths = gd.boot(np.round(10 * x), "mean", 999, seed=0).ci()
    for shards in (1, 3, 7):
        assert_same(gd.boot(gd.asarray(x, shards), "mean", 999, seed=0).ci().low, tenths.low / 10, rtol=1e-12)


def test_the_summary():
    result = gd.boot(X, gd.stats.ratio(0, 2), 999, strata=np.arange(40) % 2, seed=12)
    lines = result.summary().splitlines()
    assert lines[:3] == ["STRATIFIED BOOTSTRAP", "", "999 replicates, seed 12"]
    assert lines[4].split() == ["original", "bias", "std.", "error"]
    assert_same(np.array(lines[5].split()[-3:], float), np.r_[result.t0, result.bias, result.se], rtol=1e-6)
    assert "95% bootstrap intervals" in repr(result.ci())
    assert result.ci().to_frame().loc["0 / 2", "type"] == "bca"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs influence values"),
        ({"type": "stud", "var_t0": 1}, "needs var_t0 and var_t"),
        ({"type": "stud", "var_t0": 1, "var_t": [1, 1]}, "var_t must have 3 rows"),
        ({"type": "norm", "var_t0": -1}, "must not be negative"),
        ({"type": "all"}, "type must be one of"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises(ValueError, match=message):
        gd.boot_ci(1.0, [0.5, 1, 2], **options)


def test_the_plot_shows_every_replicate_and_the_original():
    pytest.importorskip("matplotlib").use("agg")
    result = gd.boot(X[:, 0], lambda d, i: {"cost in $ and $": d[i].mean(), "constant": 1.0}, 500, seed=0)
    figure = result.plot(None)
    figure.canvas.draw()
    histogram, quantiles, *_ = figure.axes
    assert sum(bar.get_height() * bar.get_width() for bar in histogram.patches) == pytest.approx(1)
    assert histogram.lines[0].get_xdata()[0] == result.t0[0]
    assert_same(quantiles.lines[0].get_ydata(), np.sort(result.t[:, 0]))


@pytest.mark.filterwarnings("ignore::gpudds.BootWarning")
@pytest.mark.parametrize("kind", TYPES)
def test_hard_outputs_together_get_their_own_intervals(kind, monkeypatch):
    monkeypatch.setattr(intervals, "SORTED_VALUES", 600)
    t = np.random.default_rng(0).exponential(size=(200, 7)) * [1, 1e-200, 1e200, 1, 1, 1, 1]
    t[::3, 3], t[1, 3], t[:, 4], t[:, 5], t[0, 6] = np.nan, -np.inf, 0.1, np.nan, 1e12
    t0, variances = t[2], np.ones_like(t)
    together = gd.boot_ci(t0, t, kind, 0.8, np.tile(X[:9, :1], 7), variances[0], variances)
    for k, finite in enumerate(np.isfinite(t).T):
        own = t[finite, k] if finite.any() else t[:, k]
        alone = gd.boot_ci(t0[k], own, kind, 0.8, X[:9, 0], 1.0, np.ones_like(own))
        assert_same([together.low[k], together.high[k]], [*alone.low, *alone.high], rtol=1e-12)
        assert together.types[k] == alone.type
    assert together.low[4] == together.high[4] == 0.1


@pytest.mark.filterwarnings("ignore::gpudds.BootWarning")
def test_failed_replicates_do_not_reorder_tied_ones_weights():
    rng = np.random.default_rng(0)
    t, weights = rng.exponential(size=(99, 20)).round(), rng.exponential(size=99)
    t[::7], kept = np.nan, np.arange(99) % 7 > 0
    every, finite = (
        intervals.Replicates(np.ones(20), t[rows], weights=weights[rows]).interval("perc", 0.9)
        for rows in (slice(None), kept)
    )
    assert_same(every.high, finite.high, rtol=1e-12)


@pytest.mark.filterwarnings("ignore::gpudds.BootWarning")
def test_weighted_bca_is_undefined_for_an_estimate_that_is_nan():
    rng = np.random.default_rng(0)
    t = np.where(rng.random((200, 40)) < 0.1, np.nan, rng.exponential(size=(200, 40)))
    replicates = intervals.Replicates(np.full(40, np.nan), t, np.zeros(40), weights=rng.exponential(size=200))
    assert set(replicates.interval("bca", 0.9).types) == {"perc"}
