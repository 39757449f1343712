import pickle

import numpy as np
import pandas as pd
import pytest

import gpudds as gd
from tests.support import assert_same, correlated

X = correlated(60, 3) + 10
FRAME = pd.DataFrame(X, columns=["a", "b", "c"], index=range(100, 160))


@pytest.mark.backends
def test_scores_come_back_in_the_kind_that_went_in(small_tiles):
    scores = gd.prcomp(X).x
    assert type(scores) is np.ndarray
    assert_same(gd.prcomp(X.tolist()).x, scores)
    sharded = gd.prcomp(gd.asarray(X, (10, 0, 50))).x
    assert sharded.shard_sizes == (10, 0, 50)
    assert_same(sharded, scores, atol=1e-13)
    pd.testing.assert_frame_equal(
        gd.prcomp(FRAME).x, pd.DataFrame(scores, FRAME.index, ["PC1", "PC2", "PC3"])
    )
    assert gd.prcomp(X, retx=False).x is None


@pytest.mark.backends
def test_new_data_is_matched_by_name():
    fit = gd.prcomp(FRAME, scale=True)
    shuffled = FRAME[["c", "a", "b"]]
    assert fit.names == ("a", "b", "c")
    assert_same(fit.predict(shuffled.assign(label="text")), fit.x, atol=1e-13)
    assert_same(fit.predict(gd.asarray(shuffled.assign(other=np.nan), 2)), fit.x, atol=1e-13)
    assert_same(fit.predict(X[:1]), fit.x[:1], atol=1e-13)
    assert fit.predict(X[:0]).shape == (0, 3)
    assert fit.predict() is fit.x
    with pytest.raises(ValueError, match="no column 'b'"):
        fit.predict(FRAME[["a", "c"]])
    with pytest.raises(ValueError, match="has 2 columns, but the fit has 3"):
        fit.predict(X[:, :2])
    with pytest.raises(ValueError, match=r"missing value .* row 0, column 'c'"):
        fit.predict(shuffled.assign(c=np.nan))


def test_a_named_centre_is_matched_by_name():
    fit = gd.prcomp(FRAME, center=FRAME.mean()[::-1], scale={"c": 3, "b": 2, "a": 1})
    assert_same(fit.center, X.mean(axis=0), rtol=1e-14)
    assert_same(fit.scale, [1.0, 2.0, 3.0])


def test_names_reach_the_results():
    fit = gd.prcomp(FRAME, rank=2)
    assert list(fit.to_frame().index) == ["a", "b", "c"]
    assert "Rotation (3 x 2)" in repr(fit)
    assert "first 2 of 3" in repr(fit.summary())
    assert fit.summary().to_frame().loc["Cumulative Proportion", "PC3"] == pytest.approx(1)
    pd.testing.assert_frame_equal(gd.cov(FRAME).to_frame(), FRAME.cov())
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(gd.corr(FRAME))).to_frame(), FRAME.corr())
    assert type(gd.cov(FRAME) * 2) is type(gd.cov(FRAME)[:2]) is np.ndarray


def test_a_fit_pickles_without_distributed_scores():
    fit = gd.prcomp(gd.asarray(X, 2))
    copy = pickle.loads(pickle.dumps(fit))
    assert copy.x is None
    assert_same(copy.predict(X), fit.x, atol=1e-13)


def test_tol_can_drop_every_component():
    assert gd.prcomp(X, tol=1).x.shape == (60, 0)


@pytest.mark.parametrize("ddof", [0, 1, 2.5])
def test_ddof(ddof):
    assert_same(gd.cov(X, ddof), np.cov(X.T, ddof=0) * 60 / (60 - ddof), rtol=1e-13)


@pytest.mark.parametrize("value", [0, 0.1, 1e9])
def test_a_constant_column_cannot_be_scaled(value):
    constant = FRAME.assign(b=value)
    for call in (lambda x: gd.prcomp(x, scale=True), gd.corr, lambda x: gd.prcomp(x[:3], scale=True)):
        with pytest.raises(ValueError, match="column 'b' is constant"):
            call(constant)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"method": "fast"}, ValueError, "method must be one of 'auto'"),
        ({"rank": 0}, ValueError, "rank must be at least 1"),
        ({"rank": 1.5}, TypeError, "rank must be an integer"),
        ({"tol": -1}, ValueError, "tol must be finite and at least 0"),
        ({"center": [1, 2]}, ValueError, "center must be True, False or 3 finite numbers"),
        ({"scale": [1, np.nan, 1]}, ValueError, "scale must be True, False or 3 finite numbers"),
        ({"scale": [1, 0, 1]}, ValueError, "scale is 0 for column 1"),
        ({"retx": 2}, TypeError, "retx must be True or False"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        gd.prcomp(X, **options)


def test_covariance_errors():
    with pytest.raises(ValueError, match="ddof must be below the number of rows, 60"):
        gd.cov(X, ddof=60)
    with pytest.raises(ValueError, match="column 1 is too large"):
        gd.cov(X * [1, 1e200, 1])


def test_a_partly_named_centre_is_not_taken_by_position():
    with pytest.raises(ValueError, match="center has no value for column 'a'"):
        gd.prcomp(FRAME, center=pd.Series([1, 2, 3], ["c", "b", "z"]))
    assert_same(gd.prcomp(FRAME[["c", "a"]], center=FRAME.mean()).center, X.mean(axis=0)[[2, 0]], rtol=1e-14)


@pytest.mark.parametrize("options", [{"center": [0, 1e308, 0]}, {"scale": [1, 1e-308, 1]}])
def test_a_centre_or_scale_that_overflows(options):
    with pytest.raises(ValueError, match="column 'b' is too large"):
        gd.prcomp(FRAME, **options)
