"""Each scheme's draws have the law that defines it."""

import numpy as np
import pytest
from scipy import stats

import gpudds as gd
from gpudds.resample import schemes
from gpudds.resample.design import make_design
from gpudds.resample.table import Table
from tests.support import assert_same

SIZES = [6, 6, 23, 23]
STRATA = np.random.default_rng(0).permutation(np.repeat(np.arange(4), SIZES))
X = np.random.default_rng(1).exponential(size=len(STRATA))


def drawn(replicates, n=None, **options):
    """Each replicate's indices, as a function of one's own receives them."""
    data = X if n is None else np.arange(n)
    return gd.boot(data, lambda d, i: i, replicates, seed=5, **options).t.astype(int)


@pytest.mark.parametrize("sim", ["ordinary", "balanced", "antithetic", "permutation"])
def test_each_position_holds_a_row_of_its_own_stratum(sim):
    indices = drawn(400, sim=sim, strata=STRATA, **{"L": X} if sim == "antithetic" else {})
    assert_same(STRATA[indices], np.tile(STRATA, (400, 1)))
    position = np.flatnonzero(STRATA == 0)[2]
    assert stats.chisquare(np.unique(indices[:, position], return_counts=True)[1]).pvalue > 0.001


def test_strata_of_one_size_draw_independently():
    counts = np.array([np.bincount(row, minlength=len(X)) for row in drawn(2000, strata=STRATA)])
    assert abs(np.corrcoef(counts[:, STRATA == 2].ravel(), counts[:, STRATA == 3].ravel())[0, 1]) < 0.02


@pytest.mark.parametrize(("n", "replicates"), [(2, 3), (7, 5000), (5000, 7)])
def test_balanced_draws_every_row_equally_often(n, replicates):
    indices = drawn(replicates, n, sim="balanced")
    assert_same(np.bincount(indices.ravel()), np.full(n, replicates))
    if n == 7:
        assert stats.chisquare(np.bincount((indices[:, :3] @ [49, 7, 1]).ravel())).pvalue > 0.001


def test_permutations_are_uniform():
    indices = drawn(4800, 4, sim="permutation")
    found, counts = np.unique(indices, axis=0, return_counts=True)
    assert_same(np.sort(found, axis=1), np.tile(np.arange(4), (24, 1)))
    assert stats.chisquare(counts).pvalue > 0.001


def test_antithetic_pairs_swap_influence_ranks():
    result = gd.boot(X, "mean", 400, "antithetic", seed=0)
    ranks = X.argsort().argsort()
    assert_same(ranks[result.indices(6)] + ranks[result.indices(7)], np.full(len(X), len(X) - 1))
    assert np.corrcoef(result.t[::2, 0], result.t[1::2, 0])[0, 1] < -0.4


def test_poisson_counts():
    counts = gd.boot(np.arange(200_000), "mean", 2, "poisson", seed=0).counts(1)
    expected = np.diff([0, *stats.poisson(1).cdf(np.arange(6)), 1]) * len(counts)
    assert stats.chisquare(np.bincount(counts.clip(0, 6)), expected).pvalue > 0.001


@pytest.mark.filterwarnings("ignore:importance is so uneven")
def test_importance_draws_follow_the_weights():
    n = 5000
    weights = np.where(np.arange(n) % 7 == 0, 0, np.linspace(0.1, 3, n) ** 2)
    weights[2048:4096] = 0
    counts = np.bincount(drawn(300, n, importance=weights).ravel(), minlength=n)
    assert not counts[weights == 0].any()
    expected = weights[weights > 0] * counts.sum() / weights.sum()
    assert 0.0005 < stats.chisquare(counts[weights > 0], expected).pvalue < 0.9995


@pytest.mark.parametrize("tilted", [False, True])
def test_small_strata_draw_together_as_they_do_alone(tilted):
    rng, offsets = np.random.default_rng(0), np.cumsum([0, *range(1, 36), 255, 256, 3, 3])
    chances = rng.exponential(size=offsets[-1]) ** 4 * (rng.random(offsets[-1]) < 0.7)
    chances[offsets[:-1] + rng.integers(np.diff(offsets))] += 1e-9
    scheme = schemes.Importance.of((1, 2), offsets, chances) if tilted else schemes.Ordinary((1, 2), offsets)
    replicates = np.arange(5, 140)
    alone = [scheme.stratum_weights(s, np.arange(n), replicates) for s, n in enumerate(np.diff(offsets))]
    for units in (np.arange(offsets[-1]), np.array([1, 1, 3, 4]), np.array([4, 5, 200, 1145])):
        assert_same(scheme.weights(units, replicates), np.hstack(alone)[:, units])


@pytest.mark.parametrize("kind", [schemes.Poisson, schemes.Bayesian])
@pytest.mark.parametrize("first", [0, 7])
def test_a_units_independent_weight_is_the_same_in_a_run(kind, first):
    scheme, units, replicates = kind((1, 2), np.array([0, 3000])), np.arange(first, 2100), np.array([4, 1])
    repeated = scheme.weights(units.repeat(2), replicates)
    assert_same(scheme.weights(units, replicates), repeated[:, ::2])


def test_likelihood_ratios_within_strata():
    result = gd.boot(X, "mean", 20, strata=STRATA, importance=9 + X, seed=0)
    tilts = (9 + X) / (np.bincount(STRATA, 9 + X) / SIZES)[STRATA]
    ratios = np.array([1 / tilts[result.indices(r)].prod() for r in range(20)])
    assert_same(result.weights, ratios / ratios.mean(), rtol=1e-12)


def test_rows_of_very_many_strata_are_numbered_in_order():
    labels = np.random.default_rng(0).permutation(140_000) // 2
    design = make_design(len(labels), [Table(labels).labels(labels, "strata")])
    assert_same(design.gathered.of_rows, labels.argsort(kind="stable").argsort())


def test_importance_weights_undo_the_tilt():
    tilted = gd.boot(X, "mean", 40_000, importance=np.exp(0.1 * X), seed=0)
    plain = gd.boot(X, "mean", 40_000, seed=1)
    assert tilted.t.mean() > X.mean() + 0.5 * plain.se[0]
    assert_same(tilted.bias, plain.bias, atol=0.05 * plain.se[0])
    assert_same(tilted.se, plain.se, rtol=0.03)
    for kind in ("perc", "bca"):
        assert_same(tilted.ci(kind).high, plain.ci(kind).high, atol=0.08 * plain.se[0])


@pytest.mark.parametrize("sim", ["ordinary", "antithetic", "poisson", "bayesian"])
def test_more_replicates_leave_the_first_unchanged(sim):
    assert_same(gd.boot(X, "var", 20, sim, seed=3).t, gd.boot(X, "var", 200, sim, seed=3).t[:20], rtol=1e-14)


@pytest.mark.parametrize(
    ("statistic", "options", "message"),
    [
        (min, {"sim": "balanced", "importance": X}, 'importance cannot be used with sim="balanced"'),
        (min, {"sim": "poisson", "m": 2}, 'm cannot be used with sim="poisson"'),
        (min, {"cluster": STRATA, "m": 2}, "m cannot be used with cluster"),
        (min, {"ran_gen": min}, "ran_gen cannot be used"),
        (min, {"sim": "parametric"}, "needs ran_gen"),
        (min, {"sim": "parametric", "ran_gen": min, "strata": STRATA}, "strata cannot be used"),
        (min, {"sim": "permutation", "stype": "f"}, "stype cannot be used .* only reorders"),
        (min, {"sim": "bayesian"}, 'needs stype="w" or "f"'),
        (min, {"strata": STRATA, "m": 2}, "one count for each of the 4 strata"),
        ("mean", {"sim": "permutation"}, "needs a function of your own"),
        ("mean", {"stype": "w"}, "stype cannot be used with a built-in"),
        ("mean", {"L": X[1:]}, "L must have 58 rows"),
        ("mean", {"sim": "wild"}, "sim must be one of"),
    ],
)
def test_options_that_do_not_combine(statistic, options, message):
    with pytest.raises(ValueError, match=message):
        gd.boot(X, statistic, 5, **options)
