"""Forests on data that is on GPUs: binned and predicted there, and grown on the CPU."""

import pickle

import numpy as np
import pytest

import gpudds as gd
from gpudds.models.forest import binning
from gpudds_kernels.arrays import is_cuda, to_host
from gpudds_kernels.forest_operations import Binning, bin_rows
from tests.support import assert_same

RNG = np.random.default_rng(0)
X = RNG.normal(size=(70, 3))
Y = X[:, 0] + X[:, 1] ** 2
X[RNG.random(X.shape) < 0.1] = np.nan


@pytest.mark.parametrize(("dtype", "order"), [("f8", "C"), ("f4", "F"), ("i2", "C")])
def test_codes_of_one_and_two_bytes(cupy, dtype, order):
    cuts = [np.r_[np.arange(bins - 1) * step, np.inf] for bins, step in ((1, 1), (255, 2.5), (700, 1))]
    table = Binning(np.array([0, 1, 256, 956]), np.array([0, 1, 2, 4]), None, None, np.concatenate(cuts))
    x = RNG.integers(-20, 720, (50, 3)).astype(dtype, order=order)
    if dtype != "i2":
        x[7] = np.nan
    codes = [
        np.where(np.isnan(column), len(own), own.searchsorted(column))
        for own, column in zip(cuts, x.T, strict=True)
    ]
    expected = np.array([*codes, codes[2] >> 8]).astype(np.uint8)
    assert_same(bin_rows(x, table), expected)
    assert_same(to_host(bin_rows(cupy.asarray(x), table)), expected)


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")
@pytest.mark.parametrize("place", ["host", "device", "sharded"])
@pytest.mark.parametrize(
    ("kind", "x", "y"),
    [
        ("RandomForestClassifier", X.astype("f4", order="F"), np.digitize(Y, [0, 1]) * 5),
        ("RandomForestRegressor", X, Y),
    ],
    ids=["classifier", "regressor"],
)
def test_equals_the_forest_of_a_cpu(cupy, monkeypatch, place, kind, x, y):
    monkeypatch.setattr(binning, "SAMPLE_ROWS", (50, 50))
    model, weights = getattr(gd, kind)(3, oob_score=True, random_state=0), 0.5 + np.arange(70) % 3
    methods = ["predict", "apply"] + ["predict_log_proba"] * hasattr(model, "predict_proba")
    with gd.use_backend("threads", device="cpu"):
        model.fit(x, y, weights)
        expected, scores = (
            [getattr(model, name)(x) for name in methods],
            (model.oob_score_, model.score(x, y)),
        )
    with gd.use_backend("threads", device="cuda"):
        put = {"host": np.asarray, "device": cupy.asarray, "sharded": lambda x: gd.asarray(x, (33, 0, 37))}[
            place
        ]
        model.fit(put(x), put(y), put(weights))
        assert (model.oob_score_, model.score(put(x), put(y))) == scores
        for name, values in zip(methods, expected, strict=True):
            found = getattr(model, name)(put(x))
            assert (is_cuda(found), isinstance(found, gd.DArray)) == (place == "device", place == "sharded")
            assert_same(to_host(found), values, rtol=1e-15)
        saved = pickle.dumps(model)
    with gd.use_backend("threads", device="cpu"):
        assert_same(pickle.loads(saved).predict(x), expected[0])
