"""What the estimator reads off the small end of the spectrum, where rounding could decide."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import decomposition

import gpudds as gd
from tests.support import assert_same, centred, correlated, layouts

RANDOM = np.random.default_rng(0)
RANK_THREE = RANDOM.standard_normal((500, 3)) @ RANDOM.standard_normal((3, 8))
NOISY = RANK_THREE + 0.1 * RANDOM.standard_normal((500, 8))
ONE_HOT = np.column_stack([NOISY[:, :2], np.eye(4)[RANDOM.integers(0, 4, 500)]])


@given(n=st.integers(20, 80), p=st.integers(2, 15), decay=st.floats(0.5, 1), seed=st.integers(0, 1000))
def test_mle_equals_scikit_learns(n, p, decay, seed):
    x = np.random.default_rng(seed).standard_normal((n, p)) * decay ** np.arange(p)
    assert gd.PCA("mle").fit(x).n_components_ == decomposition.PCA("mle").fit(x).n_components_


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
@pytest.mark.parametrize("x", [RANK_THREE, NOISY], ids=["singular", "noisy"])
def test_mle_depends_on_neither_units_nor_layout(x, unit):
    assert {gd.PCA("mle").fit(gd.asarray(x * unit, shards)).n_components_ for shards in layouts(500)} == {3}


def test_tied_variances_give_one_count_on_every_layout():
    design = np.reshape(np.meshgrid(*[[-0.1, 0.1]] * 4), (4, -1)).T.repeat(7, axis=0) + 0.3
    for shards in range(1, 12):
        assert gd.PCA(0.5).fit(gd.asarray(design, shards)).n_components_ == 3
        assert gd.PCA("mle").fit(gd.asarray(design * [5, 5, 1, 1], shards)).n_components_ == 2


@pytest.mark.parametrize("x", [ONE_HOT, correlated(10, 40)], ids=["one-hot", "wide"])
def test_rounding_is_neither_whitened_nor_scored(x):
    expected = gd.PCA().fit(x).score(x)
    for shards in layouts(len(x)):
        fit, array = gd.PCA(whiten=True), gd.asarray(x, shards)
        scores = fit.fit_transform(array).collect()
        assert not scores[:, -1].any()
        assert_same(scores[:, :-1].std(axis=0, ddof=1), np.ones(min(x.shape) - 1), rtol=1e-12)
        assert_same(fit.inverse_transform(scores), x, atol=1e-13)
        assert gd.PCA().fit(array).score(x) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("shape", [(300, 60), (40, 60)], ids=["tall", "wide"])
@pytest.mark.parametrize("route", ["auto", "arpack", "batches"])
def test_the_noise_survives_a_dominant_column(shape, route):
    x, counts = correlated(*shape), np.arange(shape[0]) % 3 + 1
    x[:, 7] = 1.7e9 + 3e7 * x[:, 7]
    repeated = x.repeat(counts, axis=0)
    values = np.linalg.svd(centred(repeated), compute_uv=False)
    if route == "batches":
        fit = gd.PCA(1).partial_fit(x[:25], weights=counts[:25]).partial_fit(x[25:], weights=counts[25:])
    else:
        fit = gd.PCA(1, svd_solver=route).fit(x, weights=counts)
    assert fit.noise_variance_ == pytest.approx((values[1:] ** 2).mean() / (len(repeated) - 1), rel=1e-7)
