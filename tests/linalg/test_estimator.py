import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import decomposition
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import gpudds as gd
from tests.support import (
    assert_meets_contract,
    assert_same,
    centred,
    correlated,
    run_script,
    with_singular_values,
)

X = correlated(120, 6) + 3
FRAME = pd.DataFrame(X, columns=list("abcdef"), index=range(100, 220))

ATTRIBUTES = [
    *("components_", "explained_variance_", "explained_variance_ratio_", "singular_values_", "mean_"),
    *("n_components_", "n_samples_", "noise_variance_", "n_features_in_"),
]


def assert_same_fit(fit, expected):
    for name in ATTRIBUTES:
        assert_same(getattr(fit, name), getattr(expected, name), rtol=1e-9, atol=1e-10)


@estimator_checks.parametrize_with_checks([gd.PCA(), gd.PCA(1, whiten=True, nan_policy="omit")])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_scikit_learns_checks_of_output():
    estimator_checks.check_set_output_transform("PCA", gd.PCA())
    estimator_checks.check_set_output_transform_pandas("PCA", gd.PCA())
    estimator_checks.check_global_output_transform_pandas("PCA", gd.PCA())
    estimator_checks.check_transformer_get_feature_names_out_pandas("PCA", gd.PCA())


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_scikit_learns_check_of_polars_output():
    pytest.importorskip("polars")
    estimator_checks.check_set_output_transform_polars("PCA", gd.PCA())


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize(
    ("x", "n_components"),
    [*((X, k) for k in (None, 0, 2, 0.9, "mle")), (correlated(15, 40), 4), (correlated(15, 40), 0.8)],
)
def test_equals_scikit_learn(x, n_components, whiten):
    fit, expected = (
        gd.PCA(n_components, whiten),
        decomposition.PCA(n_components, whiten=whiten, svd_solver="full"),
    )
    scores = fit.fit_transform(x)
    assert_same(scores, expected.fit_transform(x), atol=1e-10)
    assert_same_fit(fit, expected)
    new = 2 * x[:7]
    for method, argument in [("transform", [new]), ("score_samples", [new]), ("score", [new])]:
        assert_same(getattr(fit, method)(*argument), getattr(expected, method)(*argument), 1e-9, 1e-10)
    assert_same(fit.get_covariance(), expected.get_covariance(), atol=1e-10)
    assert_same(fit.get_precision(), expected.get_precision(), atol=1e-9)
    if n_components != 0:
        assert_same(fit.inverse_transform(scores), expected.inverse_transform(scores), atol=1e-10)
    assert fit.get_params().keys() >= expected.get_params().keys()


def test_float32_stays_float32_and_accurate():
    x = (correlated(50_000, 20) + 100).astype(np.float32)
    fit = gd.PCA()
    scores = fit.fit_transform(x)
    assert_meets_contract(np.sqrt(fit.explained_variance_), centred(x))
    assert_same(scores, (centred(x) @ fit.components_.T).astype(np.float32), atol=2e-6)
    assert fit.inverse_transform(scores).dtype == fit.transform(pd.DataFrame(x)).dtype == np.float32


def test_whitened_scores_of_ill_conditioned_data():
    scores = gd.PCA(whiten=True).fit_transform(with_singular_values(1000, np.geomspace(1, 3e-9, 10)))
    assert_same(scores.std(axis=0, ddof=1), np.ones(10), rtol=1e-6)
    assert np.abs(scores).max() < 4.5
    assert np.isfinite(gd.PCA(whiten=True).fit_transform(np.ones((5, 3)))).all()


def test_in_a_pipeline_and_a_search():
    y = X @ np.arange(6.0)
    ours, theirs = (
        make_pipeline(StandardScaler(), pca(3), LinearRegression()) for pca in (gd.PCA, decomposition.PCA)
    )
    assert_same(ours.fit(FRAME, y).predict(FRAME), theirs.fit(FRAME, y).predict(FRAME), rtol=1e-10)
    assert GridSearchCV(ours, {"pca__n_components": [1, 6]}).fit(X, y).best_params_ == {
        "pca__n_components": 6
    }


def test_tables_are_matched_by_name():
    fit = gd.PCA(2).fit(FRAME)
    assert list(fit.feature_names_in_) == list("abcdef")
    assert_same(fit.transform(FRAME[list("fedcba")]), fit.transform(X), atol=1e-13)
    with pytest.raises(ValueError, match="no column 'a'"):
        fit.transform(FRAME.drop(columns="a"))
    table = fit.set_output(transform="pandas").transform(FRAME)
    assert (list(table.columns), table.index[0]) == (["pca0", "pca1"], 100)
    assert_same(fit.transform(gd.asarray(X, 3)).to_numpy(), table.to_numpy(), atol=1e-13)
    assert not hasattr(fit.fit(X), "feature_names_in_")


@pytest.mark.backends
def test_sharded_data_gives_sharded_results_and_a_plain_pickle():
    array, fit = gd.asarray(X, (50, 0, 70)), gd.PCA(3, whiten=True)
    scores, expected = fit.fit_transform(array), gd.PCA(3, whiten=True).fit(X)
    assert scores.shard_sizes == fit.inverse_transform(scores).shard_sizes == array.shard_sizes
    assert_same(fit.score_samples(array), expected.score_samples(X), rtol=1e-12)
    assert fit.score(array) == pytest.approx(expected.score(X), rel=1e-12)
    saved = pickle.dumps(fit)
    assert len(saved) < 2500
    with gd.use_backend("threads", workers=1, device="cpu"):
        restored = pickle.loads(saved).transform(X)
    assert_same(restored, scores, atol=1e-12)


def test_changed_attributes_take_effect():
    fit = gd.PCA(2).fit(X)
    fit.components_, fit.mean_ = -fit.components_, np.zeros(6)
    assert_same(fit.transform(X), X @ fit.components_.T, atol=1e-12)


def test_scikit_learn_loads_on_first_use():
    source = """
        import sys, gpudds as gd
        print("sklearn" in sys.modules, "PCA" in dir(gd), gd.PCA.__name__, "sklearn" in sys.modules)
    """
    assert run_script(source) == "False True PCA True"


@pytest.mark.parametrize("size", [1, 2, 7, 119])
@pytest.mark.parametrize("n_components", [None, 4, 0.9])
def test_batches_of_any_size_give_the_one_shot_fit(size, n_components):
    fit = gd.PCA(n_components)
    for start in range(0, 120, size):
        fit.partial_fit(X[start : start + size])
        assert n_components != 4 or fit.transform(X).shape == (120, 4)
    assert_same_fit(fit.partial_fit(X[:0]), gd.PCA(n_components).fit(X))


@pytest.mark.backends
@pytest.mark.parametrize("smallest", [0.1, 1e-6, 1e-14])
def test_two_large_batches_meet_the_contract(smallest):
    x = with_singular_values(100_000, np.geomspace(1, smallest, 8)) * 300 + [1.7e9, *range(7)]
    fit = gd.PCA().partial_fit(gd.asarray(x[:50_000], 3))
    fit = pickle.loads(pickle.dumps(fit)).partial_fit(x[50_000:])
    assert_meets_contract(np.sqrt(fit.explained_variance_), centred(x))


def test_batches_go_on_from_a_fit_and_take_weights():
    weights = np.arange(120) % 3
    fit = gd.PCA(2).fit(X[:50], weights=weights[:50]).partial_fit(X[50:], weights=weights[50:])
    assert_same_fit(fit, gd.PCA(2).fit(X, weights=weights))
    assert_same_fit(gd.PCA().fit(X[:4]).partial_fit(X[4:]), gd.PCA().fit(X))
    with pytest.raises(ValueError, match="kept only its leading components"):
        gd.PCA(2).fit(X[:4]).partial_fit(X[4:])


def test_a_bad_batch_changes_nothing():
    fit = gd.PCA(2).partial_fit(X[:60])
    for batch, message in [(X[:, :5], "5 features"), (X * np.nan, "NaN"), (X * 1e300, "too large")]:
        with pytest.raises(ValueError, match=message):
            fit.partial_fit(batch)
    assert_same_fit(fit.partial_fit(X[60:]), gd.PCA(2).fit(X))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 7}, r"n_components=7 must be between 0 and min\(n_samples, n_features\)=6"),
        ({"n_components": 1.0}, "a share of the variance above 0 and below 1"),
        ({"n_components": 0.5, "svd_solver": "randomized"}, "needs a count from 1 to 6"),
        ({"svd_solver": "fast"}, "svd_solver must be one of 'auto'"),
    ],
)
def test_bad_parameters(options, message):
    with pytest.raises(ValueError, match=message):
        gd.PCA(**options).fit(X)


def test_bad_values_are_named():
    with pytest.raises(ValueError, match="too small"):
        gd.PCA().fit(X * 1e-200)
    with pytest.raises(TypeError, match="column 'c' is not real"):
        gd.PCA().fit(FRAME.assign(c="text"))
    fit, bad = gd.PCA(2).fit(FRAME), FRAME.assign(c=np.inf)
    for call in (gd.PCA().fit, fit.transform, fit.score, fit.score_samples, fit.partial_fit):
        with pytest.raises(ValueError, match="row 0, column 'c'"):
            call(bad)


def test_scores_go_back_by_name():
    fit = gd.PCA(2).set_output(transform="pandas")
    scores = fit.fit_transform(FRAME)
    assert_same(fit.inverse_transform(scores[["pca1", "pca0"]]), fit.inverse_transform(scores), atol=1e-13)


def test_batches_cannot_add_components_that_a_fit_did_not_resolve():
    x = with_singular_values(400, [1, 0.1, 1e-8])
    with pytest.raises(ValueError, match="kept only its leading components"):
        gd.PCA(1).fit(x).set_params(n_components=3).partial_fit(x)
    assert_same_fit(gd.PCA(1).fit(X[:50]).set_params(n_components=3).partial_fit(X[50:]), gd.PCA(3).fit(X))
