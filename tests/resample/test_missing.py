"""`nan_policy="omit"`."""

import pickle

import numpy as np
import pandas as pd
import pytest

import gpudds as gd
from tests.resample.plain import BUILT_IN, skewed
from tests.support import assert_same

N, GAPS = 120, [0, 1, 50, 119]
X = skewed(N)
X[GAPS, [0, 0, 1, 2]] = np.nan
KEPT = np.setdiff1d(np.arange(N), GAPS)
FRAME = pd.DataFrame(X, columns=["y", "a", "b"]).assign(arm=["u", "v"] * 60, note=None)
FRAME.loc[7, "arm"] = None
OMIT = {"seed": 1, "nan_policy": "omit"}


@pytest.mark.backends
@pytest.mark.parametrize(
    ("name", "gaps"),
    [("mean", GAPS), ("lm", GAPS), ("list", GAPS), ("ratio", [0, 1, 119]), ("quantiles", [50])],
)
@pytest.mark.parametrize("shards", [None, [2, 0, 49, 69]])
def test_only_the_columns_that_are_read_count(name, gaps, shards):
    statistic, plain = BUILT_IN[name]
    result = gd.boot(X if shards is None else gd.asarray(X, shards), statistic, 5, **OMIT)
    assert result.n_dropped == len(gaps)
    assert_same(result.t, gd.boot(np.delete(X, gaps, axis=0), statistic, 5, seed=1).t, rtol=1e-10)
    assert_same(result.t[3], np.array(plain(X[result.indices(3)])), rtol=1e-10)
    assert_same(result.counts(3), np.bincount(result.indices(3), minlength=N))


@pytest.mark.parametrize("kind", ["pandas", "polars", "pyarrow", "dframe"])
@pytest.mark.parametrize(
    ("statistic", "gaps"),
    [
        (gd.stats.compare(gd.stats.mean("y", weights="b"), "arm", "u"), [0, 1, 7, 119]),
        (gd.stats.lm("y ~ np.sqrt(a) + arm"), [0, 1, 7, 50]),
    ],
)
def test_tables(kind, statistic, gaps):
    pytest.importorskip("formulaic")
    data = FRAME.drop(columns="note").assign(unused=np.nan)
    if kind != "pandas":
        data = pytest.importorskip("pyarrow").table(data)
        data = gd.dframe(data, 3) if kind == "dframe" else data
        data = pytest.importorskip("polars").from_arrow(data) if kind == "polars" else data
    result, expected = gd.boot(data, statistic, 5, **OMIT), gd.boot(FRAME.drop(gaps), statistic, 5, seed=1)
    assert (result.n_dropped, result.names) == (4, expected.names)
    assert_same(result.t, expected.t, rtol=1e-10)


@pytest.mark.parametrize("option", ["strata", "cluster", "importance"])
@pytest.mark.parametrize(
    "form", [np.array, pd.Series, lambda v: gd.asarray(v, 4)], ids=["", "series", "shards"]
)
def test_arrays_beside_the_data_lose_the_same_rows(option, form):
    values = 20.0 + np.arange(N) % 6
    values[9] = np.nan
    kept = KEPT[KEPT != 9]
    result = gd.boot(X, "mean", 5, **{option: form(values)}, **OMIT)
    assert result.n_dropped == 5
    assert_same(result.t, gd.boot(X[kept], "mean", 5, seed=1, **{option: values[kept]}).t, rtol=1e-12)
    assert len(result.influence()) == (6 if option == "cluster" else N)


def test_results_by_row_keep_the_callers_numbers():
    result, expected = gd.boot(X, "var", 199, **OMIT), gd.boot(X[KEPT], "var", 199, seed=1)
    influence = result.influence()
    assert_same(influence[KEPT], expected.influence())
    assert not influence[GAPS].any()
    assert_same(gd.boot(X, "var", 199, L=influence, **OMIT).acceleration, expected.acceleration, rtol=1e-10)
    assert_same(result.jack_after_boot().quantiles[KEPT], expected.jack_after_boot().quantiles)
    assert_same(
        result.jack_after_boot(L=influence[:, 0], standardise=False).influence[KEPT], influence[KEPT, 0]
    )
    assert_same(pickle.loads(pickle.dumps(result)).indices(2), KEPT[expected.indices(2)])
    assert "4 rows with a missing value left out" in repr(result)
    assert expected.n_dropped == 0


@pytest.mark.parametrize("statistic", ["mean", lambda d, i: d[i].mean(axis=0)], ids=["built in", "own"])
def test_the_jackknife(statistic):
    result, expected = gd.jackknife(X, statistic, nan_policy="omit"), gd.jackknife(X[KEPT], "mean")
    assert_same(result.se, expected.se, rtol=1e-10)
    assert_same(result.values[KEPT], expected.values, rtol=1e-12)
    assert np.isnan(result.values[GAPS]).all()
    assert "116 deletions; 4 rows with a missing value" in repr(result)


@pytest.mark.parametrize("data", [X, X.astype(object), np.ma.masked_invalid(X), FRAME.iloc[:, :3]])
def test_a_function_sees_complete_rows(data):
    result = gd.boot(data, lambda d, i: np.asarray(d, float)[i].mean(axis=0), 5, **OMIT)
    assert_same(result.t, gd.boot(X, "mean", 5, **OMIT).t, rtol=1e-12)
    simulated = gd.boot(data, len, 2, "parametric", ran_gen=lambda d, mle, rng: d, **OMIT)
    assert (simulated.t0, simulated.n_dropped) == (116, 4)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([1, np.nan, np.nan], OMIT, "only 1 of the 3 rows have no missing value"),
        ([np.nan, 1, 2, np.inf], OMIT, r"infinite value \(inf\) at row 3"),
        (X, {"strata": KEPT, **OMIT}, "strata has 116 labels, but the data has 120 rows"),
        (X, {"L": X[KEPT], **OMIT}, "L must have 120 rows"),
        (X, {"nan_policy": "propagate"}, "nan_policy"),
    ],
)
def test_errors(data, options, message):
    with pytest.raises(ValueError, match=message):
        gd.boot(data, "mean", 5, **options)
