import numpy as np
import pytest

import gpudds as gd
from tests.oracles import from_r
from tests.support import assert_same, layouts

pytestmark = pytest.mark.backends

CASES = {
    "default": {},
    "scaled": {"scale": True},
    "uncentred": {"center": False},
    "uncentred_scaled": {"center": False, "scale": True},
    "given": {"center": [1, 2, 3, 4], "scale": [2, 0.5, 4, 1]},
    "given_centre_scaled": {"center": [1, 2, 3, 4], "scale": True},
    "rank": {"rank": 2},
    "tol": {"tol": 0.1},
    "rank_and_tol": {"tol": 0.5, "rank": 3},
}


@pytest.fixture(params=["iris", "USArrests"])
def oracle(request):
    return from_r("prcomp")[request.param]


def matrix(oracle):
    return np.column_stack(list(oracle["data"].values())).astype(float)


def assert_equals_r(fit, expected, x):
    signs = np.sign(np.sum(fit.rotation * expected["rotation"], axis=0))
    assert_same(fit.sdev, expected["sdev"], rtol=1e-10)
    assert_same(fit.rotation * signs, expected["rotation"], atol=1e-10)
    assert_same(np.asarray(fit.x)[[0, 1, -1]] * signs, expected["x"], atol=1e-10)
    assert_same(fit.predict(2 * x[[0, 1, -1]] + 1) * signs, expected["predicted"], atol=1e-10)
    for name in ("center", "scale"):
        if expected[name] == 0:  # R's FALSE
            assert getattr(fit, name) is None
        else:
            assert_same(getattr(fit, name), np.array(expected[name], float), rtol=1e-10)
    # R rounds the proportions to five places.
    assert_same(fit.summary().importance, expected["importance"], atol=5.1e-6)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("method", ["auto", "covariance", "qr"])
def test_every_argument(oracle, case, method):
    x = matrix(oracle)
    assert_equals_r(gd.prcomp(x, method=method, **CASES[case]), oracle[case], x)


@pytest.mark.parametrize("case", ["default", "scaled"])
def test_every_layout(oracle, case):
    x = matrix(oracle)
    arrays = [gd.asarray(x, shards) for shards in layouts(len(x))] + [gd.asarray(x, 2, axis=1)]
    for array in arrays:
        assert_equals_r(gd.prcomp(array, **CASES[case]), oracle[case], x)


def test_covariance_and_correlation(oracle):
    x = matrix(oracle)
    for shards in layouts(len(x)):
        array = gd.asarray(x, shards)
        assert_same(gd.cov(array), oracle["cov"], rtol=1e-12)
        assert_same(gd.corr(array), np.array(oracle["cor"], float), rtol=1e-12)
