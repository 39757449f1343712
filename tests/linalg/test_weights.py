"""Row weights against repeated rows, and dropped rows against their absence."""

import pickle

import numpy as np
import pandas as pd
import pytest

import gpudds as gd
from gpudds.containers import grouping
from tests.support import assert_meets_contract, assert_same, centred, correlated, layouts, peak_bytes

X = correlated(90, 4) + 1e6
COUNTS = np.random.default_rng(0).integers(0, 4, 90)
REPEATED = X.repeat(COUNTS, axis=0)

FITS = [gd.cov, gd.corr, gd.prcomp, lambda x, **options: gd.PCA().fit(x, **options)]


@pytest.mark.backends
def test_weights_repeat_rows_on_every_layout(small_tiles):
    expected = gd.prcomp(REPEATED, scale=True)
    for shards in layouts(90):
        array = gd.asarray(X, shards)
        for weights in (COUNTS, gd.asarray(COUNTS, 4)):
            assert_same(gd.cov(array, 1, weights), gd.cov(REPEATED), rtol=1e-12)
        assert_same(gd.corr(array, COUNTS), gd.corr(REPEATED), rtol=1e-12)
        fit = gd.prcomp(array, True, True, True, None, None, COUNTS)
        assert_same(fit.sdev, expected.sdev, rtol=1e-12)
        assert_same(fit.x, expected.predict(X), atol=1e-11)


@pytest.mark.parametrize("kind", [list, pd.Series, gd.asarray, np.float32, lambda w: w[:, None]])
def test_kinds_of_weights(kind):
    assert_same(gd.cov(X, weights=kind(COUNTS)), gd.cov(REPEATED), rtol=1e-12)


def test_fractional_weights():
    weights = np.random.default_rng(0).uniform(size=90)
    assert_same(gd.cov(X, 0, weights), np.cov(centred(X).T, ddof=0, aweights=weights), rtol=1e-12)


@pytest.mark.parametrize("options", [{}, {"center": False, "scale": True}, {"method": "qr"}])
@pytest.mark.parametrize(
    "x",
    [X, (X - 1e6)[:, [0, 1, 1, 2]], (X - 1e6) * 1e200, correlated(90, 400) + 5],
    ids=["plain", "deficient", "huge", "wide"],
)
def test_every_route_takes_weights(x, options):
    fit, expected = gd.prcomp(x, weights=COUNTS, **options), gd.prcomp(x.repeat(COUNTS, axis=0), **options)
    assert_same(fit.sdev, expected.sdev[: len(fit.sdev)], rtol=1e-9, atol=1e-13 * fit.sdev[0])


@pytest.mark.parametrize("solver", ["auto", "arpack", "randomized", "truncated"])
def test_every_solver_takes_weights(solver):
    x = correlated(90, 3) @ correlated(3, 60) + 7
    fit = gd.PCA(3, svd_solver=solver).fit(x, weights=COUNTS)
    assert_same(
        fit.explained_variance_, gd.PCA(3).fit(x.repeat(COUNTS, axis=0)).explained_variance_, rtol=1e-9
    )


def test_rows_of_no_weight_may_hold_anything(small_tiles):
    x = np.vstack([np.full((900, 4), 1e30), X])
    weights = np.append(np.zeros(900), COUNTS)
    for shards in layouts(990):
        assert_meets_contract(gd.prcomp(gd.asarray(x, shards), weights=weights).sdev, centred(REPEATED))


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (np.where(np.arange(90) == 70, -2, 1), "finite and at least 0, but row 70 has -2"),
        (np.where(np.arange(90) == 3, np.nan, 1), "row 3 has nan"),
        (np.full(90, np.inf), "row 0 has inf"),
        (np.ones(89), "weights has 89 rows, but the data has 90"),
        (np.ones((90, 2)), "one number for each row"),
        (np.zeros(90), "weights"),
    ],
)
def test_bad_weights(fit, weights, message):
    with pytest.raises(ValueError, match=message):
        fit(X, weights=weights)


def with_holes(x):
    holes = x.copy()
    holes[[0, 1, 17, 40, 41, 42, 89], [0, 1, 2, 3, 0, 1, 2]] = np.nan
    return holes, ~np.isnan(holes).any(axis=1)


@pytest.mark.backends
@pytest.mark.parametrize("x", [X, correlated(90, 120)], ids=["tall", "wide"])
def test_omit_drops_incomplete_rows(x, small_tiles):
    holes, complete = with_holes(x)
    expected = gd.prcomp(x[complete], rank=3)
    for array in [holes, gd.asarray(holes, 2, axis=1), *(gd.asarray(holes, s) for s in layouts(90))]:
        fit = gd.prcomp(array, rank=3, nan_policy="omit")
        assert fit.n_dropped == 7
        assert_same(fit.sdev, expected.sdev, atol=1e-12)
        for scores in map(np.asarray, (fit.x, fit.predict(array))):
            assert_same(scores[complete], expected.x, atol=1e-10)
            assert np.isnan(scores[~complete]).all()


def test_omit_with_weights_and_tables():
    holes, complete = with_holes(X)
    weights = np.where(np.arange(90) == 50, np.nan, COUNTS)
    complete[50] = False
    for function in (gd.cov, gd.corr):
        result = function(pd.DataFrame(holes).astype("Float64"), weights=weights, nan_policy="omit")
        assert pickle.loads(pickle.dumps(result)).n_dropped == 8
        assert_same(result, function(X[complete], weights=COUNTS[complete]), rtol=1e-12)
    assert gd.cov(X, nan_policy="omit").n_dropped == gd.cov(X).n_dropped == 0
    assert_same(gd.cov([1, np.nan, 3], nan_policy="omit"), 2.0, rtol=1e-15)


def test_omit_in_the_estimator():
    holes, complete = with_holes(X)
    fit, expected = gd.PCA(2, nan_policy="omit"), gd.PCA(2).fit(X[complete])
    scores = fit.fit_transform(holes)
    assert (fit.n_dropped, fit.n_samples_) == (7, 83)
    assert_same(scores[complete], expected.transform(X[complete]), atol=1e-12)
    assert np.isnan(scores[~complete]).all()
    assert fit.score(holes) == pytest.approx(expected.score(X[complete]))
    batched = gd.PCA(2, nan_policy="omit").partial_fit(holes[:40]).partial_fit(holes[40:43])
    assert batched.partial_fit(holes[43:]).n_dropped == 7
    assert_same(batched.components_, expected.components_, atol=1e-12)


def test_omit_copies_only_tiles():
    x = np.random.default_rng(0).standard_normal((1_500_000, 8))
    x[::100, 3] = np.nan
    assert peak_bytes(lambda: gd.cov(x, nan_policy="omit")) < x.nbytes / 2


def test_what_omit_still_refuses():
    holes, _ = with_holes(X)
    fit = gd.prcomp(holes, nan_policy="omit")
    holes[60, 1] = np.inf
    for call in (lambda: gd.cov(holes, nan_policy="omit"), lambda: fit.predict(holes)):
        with pytest.raises(ValueError, match=r"infinite value .* row 60, column 1"):
            call()
    with pytest.raises(ValueError, match="only 1 of the 3 rows have no missing value"):
        gd.prcomp(holes[:3], nan_policy="omit")
    with pytest.raises(ValueError, match="nan_policy must be one of 'raise', 'omit'"):
        gd.corr(X, nan_policy="propagate")


@pytest.mark.backends
def test_many_small_shards_give_the_same_bits_on_any_workers(monkeypatch):
    monkeypatch.setattr(grouping, "GROUP_VALUES", 28)
    sizes = (0, *[1] * 70, 0, 20)
    found = gd.cov(gd.asarray(X, sizes), weights=COUNTS)
    assert_same(found, gd.cov(REPEATED), rtol=1e-12)
    with gd.use_backend("threads", workers=2):
        assert_same(gd.cov(gd.asarray(X, sizes), weights=COUNTS), found)
