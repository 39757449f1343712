"""Many small shards are read as a few, and results with a row for each row return in the many."""

import numpy as np
import pytest

import gpudds as gd
from tests.support import assert_same, correlated

pytestmark = pytest.mark.backends

X = correlated(300, 3)
Y = 1 * (X[:, 0] + np.sin(np.arange(300)) > 0)
SHARDS = (0, 1, 8) * 30 + (30,)


@pytest.fixture(autouse=True)
def several_groups(monkeypatch):
    monkeypatch.setattr("gpudds.containers.grouping.GROUP_VALUES", 300)


def assert_in_shards(found, expected):
    assert found.shard_sizes == SHARDS
    assert_same(found, np.asarray(expected), 1e-10, 1e-12)


def test_kmeans():
    fit, x = gd.KMeans(3, random_state=0).fit(X), gd.asarray(X, SHARDS)
    assert_in_shards(fit.predict(x), fit.labels_)
    weighted = (gd.KMeans(3, random_state=0).fit_predict(each, sample_weight=Y + 1) for each in (x, X))
    assert_in_shards(*weighted)
    assert_in_shards(fit.transform(x), fit.transform(X))


def test_forest():
    x = gd.asarray(X, SHARDS)
    fit, whole = (
        gd.RandomForestClassifier(30, oob_score=True, random_state=0).fit(each, Y) for each in (x, X)
    )
    assert_in_shards(fit.oob_decision_function_, whole.oob_decision_function_)
    assert_in_shards(fit.predict(x), whole.predict(X))


def test_a_bad_value_is_named_by_its_own_row():
    bad = X.copy()
    bad[205, 2] = np.inf
    for fit in (gd.KMeans(3).fit(X), gd.RandomForestRegressor(2).fit(X, Y), gd.glm(X, Y)):
        with pytest.raises(ValueError, match="row 205, column 2"):
            fit.predict(gd.asarray(bad, SHARDS))


@pytest.mark.parametrize("container", ["dframe", "asarray"])
def test_formula(container):
    pandas, _, _ = map(pytest.importorskip, ("pandas", "pyarrow", "formulaic"))
    frame = pandas.DataFrame({"y": 1.0 * Y, "a": X[:, 0], "b": X[:, 1], "k": np.arange(300) // 100 * 1.0})
    frame.loc[41, "b"] = np.nan
    data = getattr(gd, container)(frame, SHARDS)
    fit, whole = (
        gd.glm("y ~ a + scale(b) * C(k)", each, "binomial", nan_policy="omit") for each in (data, frame)
    )
    assert_same(fit.coef, whole.coef, 1e-10)
    assert_in_shards(fit.residuals(), whole.residuals())
    assert_in_shards(fit.predict(data), whole.predict())


def test_a_dask_array_keeps_its_chunks():
    x = pytest.importorskip("dask.array").from_array(X, (4, 3))
    fit = gd.glm(X, Y)
    found = fit.predict(x)
    assert found.chunks == x.chunks[:1]
    assert_same(found.compute(), fit.predict(), 1e-12)
