import numpy as np
import pytest
from scipy import sparse

import gpudds as gd
from tests.stream.support import fed, rows
from tests.support import assert_meets_contract, assert_same, centred, with_singular_values


@pytest.mark.parametrize("size", [1, 7, 400])
@pytest.mark.parametrize(
    "data",
    [
        with_singular_values(400, np.logspace(0, -8.5, 8)),
        np.sort(rows(400), axis=0) + 1.7e9,
        rows(400).astype(np.float32),
        rows(400) * 1e-180,
        np.random.default_rng(0).normal(size=(6, 40)),
    ],
    ids=["ill-conditioned", "timestamps", "float32", "tiny", "wide"],
)
def test_components_meet_the_accuracy_contract(data, size):
    sketch, unit = fed(gd.stream.Moments(), np.split(data, range(size, len(data), size))), np.abs(data).max()
    assert_meets_contract(sketch.prcomp().sdev / float(unit), centred(data) / float(unit))


@pytest.mark.parametrize("options", [{}, {"scale": True, "rank": 2}, {"center": False}, {"tol": 0.2}])
def test_prcomp_is_that_of_all_rows(options):
    data = rows(60)
    ours, whole = fed(gd.stream.Moments(), np.split(data, 4)).prcomp(**options), gd.prcomp(data, **options)
    assert_same(ours.sdev, whole.sdev, rtol=1e-10)
    assert_same(ours.predict(data), whole.x, atol=1e-9)
    assert_same(ours.summary().cumulative, whole.summary().cumulative, rtol=1e-10)


def test_weights_missing_values_and_sparse_batches():
    data, weights = rows(60), np.arange(60) % 3
    data[5, 1] = np.nan
    sketch = gd.stream.Moments(nan_policy="omit").update(data[5:6]).update(data[:1], weights[:1])
    sketch.update(data[:30], weights[:30]).update(sparse.csr_array(data[30:]), weights[30:])
    repeated = np.delete(data, 5, axis=0).repeat(np.delete(weights, 5), axis=0)
    assert (sketch.count, sketch.n_dropped, sketch.cov().n_dropped) == (len(repeated), 2, 2)
    assert_same(sketch.cov(ddof=0), np.cov(repeated.T, ddof=0), rtol=1e-11)
    assert_same(sketch.corr(), np.corrcoef(repeated.T), rtol=1e-11)
    assert_same(sketch.var(), repeated.var(axis=0, ddof=1), rtol=1e-11)


def test_vectors_give_numbers():
    sketch = fed(gd.stream.Moments(), [[1], [2, 3], np.array([4, 5], np.int8)])
    assert (sketch.mean, sketch.var(), float(sketch.cov())) == pytest.approx((3, 2.5, 2.5))


def test_columns_are_matched_by_name():
    frame = pytest.importorskip("pandas").DataFrame(rows(40), columns=["a", "b", "c"])
    sketch = fed(gd.stream.Moments(), [frame[:20], frame[20:][["c", "a", "b"]]])
    assert sketch.names == sketch.cov().names == sketch.prcomp().names == ("a", "b", "c")
    assert_same(sketch.cov(), frame.cov().to_numpy(), rtol=1e-11)
    with pytest.raises(ValueError, match="no column 'c'"):
        sketch.update(frame.rename(columns={"c": "d"}))
    with pytest.raises(ValueError, match="has 4 columns, but the sketch has 3"):
        sketch.update(frame.assign(d=1))
    with pytest.raises(ValueError, match="same columns in order"):
        sketch.merge(gd.stream.Moments().update(frame[["c", "a", "b"]]))


def test_errors_name_the_cause():
    sketch = gd.stream.Moments()
    with pytest.raises(ValueError, match="seen 0 rows"):
        sketch.cov()
    with pytest.raises(ValueError, match=r"pass one row as \[row\]"):
        sketch.update([[1, 1e308]]).update([1, 2])
    with pytest.raises(ValueError, match="ddof must be below"):
        sketch.cov()
    with pytest.raises(ValueError, match="column 1 is too large"):
        sketch.update([[1, -1e308]])
    with pytest.raises(ValueError, match="column 0 is constant"):
        sketch.update([[1, 0]]).prcomp(scale=True)


def test_the_first_table_names_the_columns():
    data = rows(40)
    frame = pytest.importorskip("pandas").DataFrame(data, columns=["a", "b", "c"])
    batches = [data[:10], frame[10:20], frame[20:][["c", "a", "b"]]]
    assert_same(fed(gd.stream.Moments(), batches).mean, data.mean(axis=0), rtol=1e-13)
    result = fed(gd.stream.Bootstrap("mean", 9, 1), batches).result()
    assert_same(result.t0, data.mean(axis=0), rtol=1e-13)
    assert list(result.names) == ["a", "b", "c"]
