"""Every replicate of a built-in statistic is the plain statistic of that replicate's rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gpudds as gd
from gpudds.resample import schemes, unit_values
from gpudds.resample.statistics import moment, order, windows
from tests.resample.plain import BUILT_IN, MOMENTS, deviations, least_squares, skewed
from tests.support import assert_same, layouts, peak_bytes, with_singular_values

N = 4500
X = skewed(N)
RNG = np.random.default_rng(1)
CLUSTERS = RNG.integers(0, 3000, N) * 10**12
STRATA = np.array(["north", "east", "west"])[CLUSTERS % 7 % 3]

DESIGNS = {
    "plain": {},
    "strata": {"strata": STRATA},
    "clusters": {"cluster": CLUSTERS},
    "both": {"strata": STRATA, "cluster": CLUSTERS},
}
SCHEMES = {
    "balanced": {"sim": "balanced", "strata": STRATA},
    "antithetic": {"sim": "antithetic", "strata": STRATA, "cluster": CLUSTERS},
    "poisson": {"sim": "poisson", "strata": STRATA},
    "importance": {"importance": RNG.random(N) ** 2, "strata": STRATA},
}


def assert_follows_indices(result, data, plain, rtol=1e-11):
    assert_same(result.t0, plain(data), rtol=rtol)
    assert_same(result.t, [plain(data[result.indices(r)]) for r in range(result.R)], rtol=rtol)


@pytest.mark.parametrize("options", [*DESIGNS.values(), *SCHEMES.values()], ids=[*DESIGNS, *SCHEMES])
@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.filterwarnings("ignore:importance is so uneven")
def test_every_statistic_design_and_scheme(name, options, small_tiles):
    statistic, plain = BUILT_IN[name]
    result = gd.boot(gd.asarray(X, (1, 0, 3000, N - 3001)), statistic, 6, seed=2, **options)
    assert_follows_indices(result, X, plain)


@pytest.mark.parametrize("options", [*DESIGNS.values(), *SCHEMES.values(), {"sim": "bayesian"}])
@pytest.mark.filterwarnings("ignore:importance is so uneven")
def test_windows_of_long_columns_agree_with_sorting(options, small_tiles, monkeypatch):
    statistic = [BUILT_IN[name][0] for name in ("quantiles", "trimmed mean")]

    def run():
        return gd.boot(gd.asarray(X, (1, 0, 3000, N - 3001)), statistic, 6, seed=2, **options)

    expected = run()
    monkeypatch.setattr(order, "FEW_ROWS", 0)
    found = run()
    assert_same(
        [found.t0, *found.t, found.acceleration], [expected.t0, *expected.t, expected.acceleration], rtol=1e-9
    )


@pytest.mark.parametrize("dtype", [np.float32, np.int16, bool])
def test_order_statistics_of_many_columns(dtype):
    x = np.asfortranarray(np.random.default_rng(0).exponential(3, (41, 37)).round(1).astype(dtype))
    result = gd.boot(gd.asarray(x, 3), [gd.stats.quantile([0.9, 0.2]), gd.stats.trimmed_mean(0.3)], 5, seed=0)
    assert_follows_indices(
        result,
        x.astype(float),
        lambda rows: np.r_[np.quantile(rows, [0.9, 0.2], axis=0).T.ravel(), stats.trim_mean(rows, 0.3)],
    )


@pytest.mark.parametrize("sim", ["ordinary", "balanced", "antithetic", "poisson", "bayesian"])
def test_strata_of_every_size_draw_alike_together_and_alone(sim, monkeypatch):
    sizes = [1, 2, 3, 700, 5, 64, 65, 200, 300, *range(1, 40), 3, 3, 2000, 1]
    strata = np.random.default_rng(0).permutation(np.arange(len(sizes)).repeat(sizes))
    monkeypatch.setattr(order, "FEW_ROWS", 0)

    def run():
        result = gd.boot(X[: len(strata), 0], ["mean", "median"], 70, sim, strata=strata, seed=3)
        return result.t, result.acceleration, result.counts(69)

    together = run()
    for module in (schemes, unit_values):
        monkeypatch.setattr(module, "SMALL_STRATUM", 0)
    for found, expected in zip(together, run(), strict=True):
        assert_same(found, expected, rtol=1e-11)


@pytest.mark.backends
@pytest.mark.parametrize("design", DESIGNS)
def test_labels_in_sharded_columns_give_the_same_draws_on_any_layout(design):
    statistic = [gd.stats.ratio(0, 2), gd.stats.quantile(0.9, 0)]
    table = np.column_stack([X, np.unique(STRATA, return_inverse=True)[1], CLUSTERS])
    columns = {option: {"strata": 3, "cluster": 4}[option] for option in DESIGNS[design]}
    expected = gd.boot(X, statistic, 20, seed=2, **DESIGNS[design])
    for shards in layouts(N)[2:]:
        result = gd.boot(gd.asarray(table, shards), statistic, 20, seed=2, **columns)
        assert_same(result.t, expected.t, rtol=1e-13)
        assert_same(result.indices(3), expected.indices(3))


@pytest.mark.backends
@pytest.mark.parametrize("options", [{}, {"sim": "bayesian"}, DESIGNS["both"], SCHEMES["balanced"]])
def test_bits_do_not_depend_on_the_workers(options):
    def run():
        return gd.boot(gd.asarray(X, 1), ["corr", gd.stats.trimmed_mean(0.1, 0)], 150, seed=2, **options).t

    expected = run()
    with gd.use_backend("threads", workers=1):
        assert_same(run(), expected)


@pytest.mark.parametrize("name", MOMENTS)
@pytest.mark.parametrize("design", ["plain", "both"])
def test_influence_values_are_the_jackknifes_limit(name, design):
    statistic, plain = MOMENTS[name]
    x, options = X[:900], {option: labels[:900] for option, labels in DESIGNS[design].items()}
    closed = gd.boot(x, statistic, 2, seed=0, **options).influence()
    jackknife = gd.boot(x, lambda d, i: plain(d[i]), 2, seed=0, **options).influence()
    assert (
        closed.shape
        == jackknife.shape
        == (len(np.unique(options.get("cluster", np.arange(900)))), closed.shape[1])
    )
    # The two differ by a term of order 1/n times the squared values.
    assert (np.median(np.abs(closed - jackknife), axis=0) < 0.02 * closed.std(axis=0)).all()


@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.filterwarnings("ignore::gpudds.BootWarning")
def test_bca_uses_those_influence_values(name):
    result = gd.boot(X, BUILT_IN[name][0], 300, seed=0, **DESIGNS["both"])
    own, bare = result.ci(conf=0.8), gd.boot_ci(result.t0, result.t, conf=0.8, influence=result.influence())
    assert_same([own.low, own.high], [bare.low, bare.high], rtol=1e-10)


@pytest.mark.parametrize("name", [name for name in MOMENTS if name != "lm"])
@pytest.mark.parametrize("design", ["plain", "strata"])
def test_own_variances_are_each_replicates_squared_influence(name, design):
    result = gd.boot(X, MOMENTS[name][0], 3, seed=0, **DESIGNS[design])
    for r, variances in enumerate(result.source.variances()[1:]):
        again = gd.boot(X[result.indices(r)], MOMENTS[name][0], 2, **DESIGNS[design])
        assert_same(variances, (again.influence() ** 2).sum(axis=0) / N**2, rtol=1e-8)


def test_a_regressions_own_variances_are_the_usual_ones():
    fit = stats.linregress(X[:, 2], X[:, 0])
    variances = gd.boot(X, gd.stats.lm(0, 2), 2).source.variances()[0]
    assert_same(variances, [fit.intercept_stderr**2, fit.stderr**2], rtol=1e-10)


@pytest.mark.backends
@pytest.mark.parametrize("predictors", [2, 15])
def test_a_clustered_regressions_variances_are_the_sandwich(predictors):
    x, cluster = np.random.default_rng(0).normal(3, 1, (400, 1 + predictors)), CLUSTERS[:400] % 31

    def sandwich(counts):
        design = np.c_[np.ones(len(x)), x[:, 1:]]
        residuals = x[:, 0] - design @ least_squares(x.repeat(counts, axis=0))
        moves = design * residuals[:, None] @ np.linalg.inv(design.T * counts @ design)
        return sum(counts[cluster == c][0] * moves[cluster == c].sum(axis=0) ** 2 for c in set(cluster))

    result = gd.boot(gd.asarray(x, 3), gd.stats.lm(0), 3, cluster=cluster, seed=0)
    expected = [sandwich(counts) for counts in [np.ones(len(x), int), *map(result.counts, range(3))]]
    assert_same(result.source.variances(), expected, rtol=1e-8)


@pytest.mark.parametrize("design", DESIGNS)
def test_variances_of_too_many_terms_come_from_the_influence_values(design, monkeypatch):
    source = gd.boot(gd.asarray(X, 2), "corr", 20, seed=0, **DESIGNS[design]).source
    expected = source.variances()
    monkeypatch.setattr(moment, "MOST_VARIANCE_TERMS", 0)
    assert_same(source.variances(), expected, rtol=1e-9)


@pytest.mark.backends
@pytest.mark.parametrize("n", [2, 7, 2048, 40_001])
def test_one_columns_quantiles_draw_sorted_positions(n):
    x = skewed(n)[:, 0].round(3)
    levels = [0, 0.1, 0.5, 0.999, 1]
    result = gd.boot(gd.asarray(x, 3), gd.stats.quantile(levels), 8, seed=0)
    assert_follows_indices(result, x, lambda values: np.quantile(values, levels), rtol=1e-15)


def test_replicates_beyond_a_window_get_a_wider_one(monkeypatch):
    monkeypatch.setattr(windows.Windows.__init__, "__defaults__", (0.05,))
    monkeypatch.setattr(order, "FEW_ROWS", 0)
    for name in ("quantiles", "trimmed mean"):
        assert_follows_indices(
            gd.boot(X, BUILT_IN[name][0], 20, seed=0, cluster=CLUSTERS), X, BUILT_IN[name][1]
        )


def test_bayesian_weights():
    result = gd.boot(X, ["mean", gd.stats.median(0)], 400, "bayesian", strata=STRATA, seed=0)
    weights = result.counts(5)
    assert_same(pd.Series(weights).groupby(STRATA).mean(), np.ones(3), rtol=1e-13)
    assert stats.kstest(weights, "expon").pvalue > 0.001
    assert_same(result.t[5, :3], np.average(X, 0, weights), rtol=1e-13)
    assert weights[X[:, 0] < result.t[5, 3]].sum() == pytest.approx(N / 2, abs=10)
    with pytest.raises(ValueError, match="weights rows and draws none"):
        result.indices(0)


@pytest.mark.parametrize("kind", ["difference", "lift"])
@pytest.mark.parametrize("name", ["ratio", "quantiles", "lm"])
@pytest.mark.parametrize(
    "options", [{}, {"cluster": CLUSTERS}, {"strata": CLUSTERS % 11}], ids=["", "clusters", "strata"]
)
def test_compare(kind, name, options):
    statistic, plain = BUILT_IN[name]
    x = X + np.array([0, 1, 0])
    result = gd.boot(x, gd.stats.compare(statistic, STRATA, "north", kind), 4, seed=0, **options)

    def contrasts(rows):
        east, north, west = (
            np.array(plain(x[rows][STRATA[rows] == group])) for group in ("east", "north", "west")
        )
        return (
            np.r_[east - north, west - north]
            if kind == "difference"
            else np.r_[east / north, west / north] - 1
        )

    assert_follows_indices(result, np.arange(N), contrasts, rtol=1e-8)
    assert result.names[0].endswith("east vs north")


def test_a_table_with_text_columns():
    frame = pd.DataFrame(X, columns=["y", "a", "b"]).assign(region=STRATA, user=CLUSTERS.astype(str))
    expected = gd.boot(X, "mean", 5, seed=0, strata=STRATA, cluster=CLUSTERS.astype(str))
    for table in (
        frame,
        frame.astype({"region": "category"}),
        pytest.importorskip("polars").from_pandas(frame),
    ):
        result = gd.boot(table, "mean", 5, seed=0, strata="region", cluster="user")
        assert result.names == ("y", "a", "b")
        assert_same(result.t, expected.t, rtol=1e-14)
    pytest.importorskip("formulaic")
    result = gd.boot(frame, gd.stats.lm("y ~ np.log(b) + region - 1"), 3, seed=0)
    design = np.column_stack([X[:, 0], np.log(X[:, 2]), STRATA[:, None] == np.unique(STRATA)])
    assert_follows_indices(result, design, lambda rows: np.linalg.lstsq(rows[:, 1:], rows[:, 0])[0])


@pytest.mark.parametrize("usual", [0, 1])
def test_a_rare_dummy_is_nan_only_where_it_is_aliased(usual):
    dummy = np.where(np.arange(40) == 7, 1 - usual, usual)
    x = np.column_stack([X[:40, :2], dummy, X[:40, 2]])
    with pytest.warns(gd.BootWarning, match="replicates are not finite"):
        result = gd.boot(x, gd.stats.lm(0), 60, seed=0)
    missed = [r for r in range(60) if not result.counts(r)[7]]
    assert result.n_failed == len(missed) > 10
    for r in range(60):
        rows = x[result.indices(r)]
        expected = (
            np.insert(least_squares(rows[:, [0, 1, 3]]), 2, np.nan) if r in missed else least_squares(rows)
        )
        assert_same(result.t[r], expected, rtol=1e-9)


@pytest.mark.parametrize("column", [0, 1, 2])
def test_a_regression_with_one_huge_outlier(column):
    x = X[:50].copy()
    x[3, column] = 1e9
    result = gd.boot(x, gd.stats.lm(0), 30, seed=0)
    for r in (r for r in range(30) if not result.counts(r)[3]):
        assert_same(result.t[r], least_squares(x[result.indices(r)]), rtol=1e-9)


def test_ill_conditioned_columns_keep_their_digits():
    x = with_singular_values(500, [1, 1e-3, 1e-6, 1e-8])
    assert_follows_indices(gd.boot(x, gd.stats.pca_sdev(4), 5, seed=0), x, deviations, rtol=1e-7)
    design = np.c_[X[:500, 0], with_singular_values(500, [1, 1e-3, 1e-6])]
    assert_follows_indices(gd.boot(design, gd.stats.lm(0), 5, seed=0), design, least_squares, rtol=1e-7)


def test_many_pairs():
    x = np.random.default_rng(0).normal(5, 1, (60, 30))
    result = gd.boot(x, "cov", 3, seed=0)
    assert_same(result.t[2], np.cov(x[result.indices(2)].T)[np.triu_indices(30)], atol=1e-14)


def test_a_million_values_with_bca_in_bounded_memory():
    x = np.random.default_rng(0).normal(size=1_000_000)
    found = []
    assert peak_bytes(lambda: found.append(gd.boot(x, "var", 999, seed=0).ci())) < 50e6
    assert found[0].type == "bca"
    assert_same(np.r_[found[0].low, found[0].high], x.var() + np.array([-1.96, 1.96]) * 2e-6**0.5, atol=5e-4)


def test_a_result_notices_changed_data_and_pickles_without_it():
    x = X.copy()
    result = gd.boot(x, "mean", 199, seed=0)
    copy = pickle.loads(pickle.dumps(result))
    x[0] = 99
    assert_same(copy.ci(conf=0.8).low, result.ci(conf=0.8).low)
    assert_same(copy.indices(1), result.indices(1))
    assert len(pickle.dumps(result)) < 10_000
    with pytest.raises(ValueError, match="data has changed"):
        result.ci("stud")


@pytest.mark.parametrize(
    ("statistic", "options", "message"),
    [
        (gd.stats.mean("z"), {}, "no column 'z'; its columns are numbered 0 to 2"),
        (gd.stats.lm(0, [1, 1]), {}, "column 1 is constant or a combination of earlier predictors"),
        (gd.stats.pca_sdev(4), {}, "k must be from 1 to 3"),
        (gd.stats.corr([0]), {}, "at least 2 columns"),
        (gd.stats.compare("mean", STRATA, "south"), {}, r"control must be one of the groups \['east'"),
        (gd.stats.compare("mean", STRATA, "east"), {"cluster": 1}, "more than one stratum or group"),
        ("mean", {"strata": STRATA[1:]}, "strata has 4499 labels, but the data has 4500 rows"),
        ("mean", {"strata": [None, *STRATA[1:]]}, "strata has a missing value at row 0"),
        ("mean", {"cluster": np.r_[1.0, np.nan, CLUSTERS[2:]]}, "cluster has a missing value at row 1"),
        ("mean", {"cluster": np.zeros(N)}, "only 1 cluster"),
        ("mean", {"importance": -X[:, 0]}, "importance must be 4500 finite numbers of at least 0"),
    ],
)
def test_bad_input(statistic, options, message):
    with pytest.raises(ValueError, match=message):
        gd.boot(X, statistic, 5, **options)


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_missing_value_is_named_by_its_own_row(name):
    x = X.copy()
    x[77, :2] = np.nan
    for statistic in (BUILT_IN[name][0], gd.stats.compare(BUILT_IN[name][0], STRATA, "east")):
        with pytest.raises(ValueError, match=r"missing value \(NaN\) at row 77"):
            gd.boot(x, statistic, 5)


def test_negative_weights():
    with pytest.raises(ValueError, match="column 1 is negative at row 2"):
        gd.boot([[1, 1], [2, 0], [3, -1]], gd.stats.mean(0, weights=1), 5)


@pytest.mark.backends
def test_a_distributed_frame():
    table = pd.DataFrame(X, columns=["y", "a", "b"]).assign(region=STRATA, user=CLUSTERS)
    frame = gd.dframe(table, (0, 1000, N - 1000))
    statistic = gd.stats.compare([gd.stats.lm("y ~ a"), gd.stats.median("b")], "region", "east")
    expected = gd.boot(table, statistic, 5, seed=0, cluster="user")
    assert_same(gd.boot(frame, statistic, 5, seed=0, cluster=frame["user"]).t, expected.t, atol=1e-12)
    own = gd.boot(frame, lambda d, i: d.y.iloc[i].mean(), 5, seed=0, strata="region")
    assert_same(own.t, gd.boot(frame, gd.stats.mean("y"), 5, seed=0, strata=frame["region"]).t, rtol=1e-13)
