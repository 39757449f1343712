import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import datasets, ensemble
from sklearn.metrics import f1_score, r2_score
from sklearn.model_selection import GridSearchCV
from sklearn.utils import estimator_checks

import gpudds as gd
from gpudds.models.forest import binning, growing
from gpudds.resample import sharing
from tests.support import assert_same, layouts

Classifier, Regressor = gd.RandomForestClassifier, gd.RandomForestRegressor

X, Y = datasets.make_friedman1(400, 6, noise=1, random_state=0)
LABELS = np.digitize(Y, [12, 17])


@estimator_checks.parametrize_with_checks([Classifier(5), Regressor(5)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("ours", [Classifier, Regressor])
def test_takes_scikit_learns_parameters(ours):
    assert ours().get_params() == {**getattr(ensemble, ours.__name__)().get_params(), "max_bins": "auto"}


@pytest.mark.parametrize(
    ("ours", "load"),
    [
        (Classifier, datasets.load_digits),
        (Classifier, datasets.load_breast_cancer),
        (Regressor, datasets.load_diabetes),
    ],
)
def test_is_as_accurate_as_scikit_learn_on_real_data(ours, load):
    x, y = load(return_X_y=True)
    fit, expected = (
        kind(100, oob_score=True, random_state=0).fit(x, y)
        for kind in (ours, getattr(ensemble, ours.__name__))
    )
    assert fit.oob_score_ == pytest.approx(expected.oob_score_, abs=0.01 if ours is Classifier else 0.025)
    assert np.corrcoef(fit.feature_importances_, expected.feature_importances_)[0, 1] > 0.85


@pytest.mark.backends
@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")
@pytest.mark.parametrize(("kind", "y"), [(Classifier, LABELS), (Regressor, Y)])
def test_one_seed_gives_one_forest_on_any_layout(kind, y, monkeypatch, small_tiles):
    monkeypatch.setattr(binning, "SAMPLE_ROWS", (300, 300))
    model, weights = kind(25, oob_score=True, random_state=3, max_bins=50), X[:, 5] + 0.5
    expected = pickle.loads(pickle.dumps(model.set_params(n_jobs=1).fit(X, y, weights)))
    for shards in layouts(len(X)):
        x = gd.asarray(X, shards)
        model.set_params(n_jobs=None).fit(x, gd.asarray(y, 2), gd.asarray(weights, 5))
        predicted = model.predict(x)
        assert predicted.shard_sizes == x.shard_sizes
        assert_same(predicted, expected.predict(X))
        assert_same(model.apply(x), expected.apply(X))
        assert_same(model.feature_importances_, expected.feature_importances_)
        assert_same(getattr(model, model._out_of_bag_name), getattr(expected, model._out_of_bag_name))
        assert (model.oob_score_, model.score(x, y)) == (expected.oob_score_, expected.score(X, y))
    assert (model.set_params(random_state=4).fit(X, y).apply(X) != expected.apply(X)).any()


@pytest.mark.backends
def test_rows_sorted_by_class_with_a_class_in_each_shard_and_one_shard_empty():
    x, y = datasets.load_iris(return_X_y=True)
    model = Classifier(7, random_state=0).fit(gd.asarray(x, (50, 0, 50, 50)), y)
    assert_same(
        model.predict_proba(x), Classifier(7, random_state=0).fit(gd.asarray(x, 1), y).predict_proba(x)
    )
    assert model.score(x, y) > 0.98
    assert len(model.estimators_) == 7
    assert all(set(y[rows]) == {0, 1, 2} for rows in model.estimators_samples_)


@pytest.mark.backends
def test_pickles_without_its_sharded_results():
    model = Classifier(25, oob_score=True, random_state=0).fit(gd.asarray(X, 3), LABELS)
    assert isinstance(model.oob_decision_function_, gd.DArray)
    copy = pickle.loads(pickle.dumps(model))
    assert not hasattr(copy, "oob_decision_function_")
    assert not hasattr(copy, "estimators_samples_")
    assert len(model.estimators_samples_) == 25
    assert copy.oob_score_ == model.oob_score_
    assert_same(copy.predict_proba(X), model.predict_proba(X))


KINDS = {
    "Fortran": np.asfortranarray,
    "float32": lambda x: x.astype(np.float32),
    "int16": lambda x: x.astype(np.int16),
    "list": np.ndarray.tolist,
    "frame": pd.DataFrame,
    "sparse": sparse.csc_array,
    "sharded sparse": lambda x: gd.asarray(sparse.csr_array(x), 3),
    "split by columns": lambda x: gd.asarray(x, 2, axis=1),
}


@pytest.mark.parametrize("kind", KINDS)
def test_any_kind_of_input_gives_the_same_forest(kind):
    x = np.maximum(100 * X - 40, 0).round()
    expected = Regressor(4, random_state=0).fit(x, Y).predict(x)
    assert_same(Regressor(4, random_state=0).fit(KINDS[kind](x), Y).predict(KINDS[kind](x)), expected)


def test_tables_and_text_labels():
    table = pd.DataFrame(X, columns=list("abcdef")).assign(size=np.array(["low", "mid", "top"])[LABELS])
    model = Classifier(4, random_state=0).fit(table.iloc[:, :6], table["size"])
    expected = model.classes_[Classifier(4, random_state=0).fit(X, LABELS).predict(X)].tolist()
    assert model.feature_names_in_.tolist() == list("abcdef")
    assert model.predict(table.iloc[:, ::-1]).tolist() == expected
    frame = gd.dframe(table, 3)
    assert model.fit(frame.drop("size"), frame["size"]).predict(frame).tolist() == expected
    assert model.predict_proba(X[:0]).shape == (0, 3)


def test_text_labels_and_paths_for_enough_sparse_rows_to_share_out():
    x, words = sparse.csr_array(X), np.array(["low", "mid", "top"])[LABELS]
    model, many = Classifier(60, max_depth=2, random_state=0).fit(x, words), sparse.vstack([x] * 12)
    with gd.use_backend("threads", workers=2):
        assert model.predict(many).tolist() == model.predict(X).tolist() * 12
        assert model.decision_path(many)[0].shape[0] == 12 * len(X)


def test_a_dask_array_is_sharded_data_too():
    x = pytest.importorskip("dask.array").from_array(X, (150, -1))
    model = Regressor(30, oob_score=True).fit(x, Y)
    assert isinstance(model.oob_prediction_, type(x))
    assert not hasattr(pickle.loads(pickle.dumps(model)), "oob_prediction_")
    again = Regressor(30, oob_score=True, random_state=model.seed_).fit(X, Y)
    assert_same(model.oob_prediction_.compute(), again.oob_prediction_)


def test_each_tree_is_grown_on_its_draws_and_scored_on_the_rest():
    with pytest.warns(UserWarning, match="rows were drawn by every tree"):
        model = Regressor(4, oob_score=True, random_state=0, max_bins=400).fit(X, Y)
    votes = np.ma.masked_array([tree.predict(X) for tree in model.estimators_])
    for number, rows in enumerate(model.estimators_samples_):
        assert len(rows) == len(X)
        assert_same(votes[number, rows].data, Y[rows])
        assert model[number].tree_.value[0, 0, 0] == pytest.approx(Y[rows].mean())
        votes[number, rows] = np.ma.masked
    means = votes.mean(axis=0)
    assert_same(model.oob_prediction_, means.filled(np.nan), rtol=1e-12)
    assert model.oob_score_ == pytest.approx(r2_score(Y[~means.mask], means.compressed()))


def test_out_of_bag_scorer_and_several_outputs():
    model = Classifier(30, oob_score=f1_score, random_state=0).fit(X, Y > 14)
    assert model.oob_score_ == f1_score(Y > 14, model.oob_decision_function_.argmax(axis=1))
    y = np.c_[Y > 14, X[:, 0] > 0.5]
    model.set_params(oob_score=True).fit(gd.asarray(X, 2), y)
    assert model.oob_decision_function_.shape == (len(X), 2, 2)
    assert model.oob_score_ == (model.oob_decision_function_.argmax(axis=1) == y).all(axis=1).mean()
    assert_same(model.predict_proba(gd.asarray(X, 2))[1], model.predict_proba(X)[1])
    assert not hasattr(model.set_params(oob_score=False).fit(X, y), "oob_score_")


@pytest.mark.parametrize("weights", [None, (np.arange(400) % 4) * 0.3])
def test_rows_are_drawn_in_proportion_to_their_weights(weights):
    model = Regressor(50, max_depth=1, max_samples=1000, random_state=0).fit(X, Y, weights)
    counts = np.bincount(np.concatenate(model.estimators_samples_), minlength=400)
    expected = np.full(400, 125.0) if weights is None else 50_000 * weights / weights.sum()
    drawn = expected > 0
    assert not counts[~drawn].any()
    assert 0.75 < ((counts - expected)[drawn] ** 2 / expected[drawn]).mean() < 1.25


@pytest.mark.parametrize(
    ("weights", "max_samples", "draws"),
    [(None, 0.25, 100), (2, None, 800), (2, 0.5, 400), (1e-3, None, 400), (1000, None, 400), (2, 30, 30)],
)
def test_number_of_draws(weights, max_samples, draws):
    model = Regressor(1, max_samples=max_samples).fit(X, Y, weights and np.full(400, weights))
    assert len(model.estimators_samples_[0]) == model[0].tree_.weighted_n_node_samples[0] == draws


@pytest.mark.parametrize(
    ("class_weight", "bootstrap", "within"),
    [
        ("balanced", True, 0.03),
        ("balanced_subsample", True, 1e-12),
        ("balanced", False, 1e-12),
        ({1: 9}, False, 1e-12),
    ],
)
def test_class_weights_balance_the_classes(class_weight, bootstrap, within):
    model = Classifier(10, class_weight=class_weight, bootstrap=bootstrap, random_state=0)
    model.fit(X, (np.arange(400) < 40).astype(int))
    assert np.mean([tree.tree_.value[0, 0, 1] for tree in model]) == pytest.approx(0.5, abs=within)


@pytest.mark.parametrize("weight", [2.0**-700, 3, 2.0**700])
def test_equal_weights_of_any_size_change_no_split(weight):
    model = Regressor(1, bootstrap=False, max_depth=4, random_state=0)
    assert_same(model.fit(X, Y, weight).apply(X), model.fit(X, Y).apply(X))


def test_max_features_limits_each_split():
    def root_features(wanted):
        model = Classifier(60, max_features=wanted, max_depth=1, random_state=0).fit(X, X[:, 2] > 0.5)
        return np.bincount([tree.tree_.feature[0] for tree in model], minlength=6)

    assert root_features(None)[2] == 60
    assert 20 <= root_features(0.5)[2] <= 40
    assert root_features(1).min() >= 4


def test_a_warm_start_adds_the_trees_of_one_fit():
    model = Regressor(5, warm_start=True, random_state=0).fit(X, Y)
    model.set_params(n_estimators=30, oob_score=True).fit(X, Y)
    expected = Regressor(30, oob_score=True, random_state=0).fit(X, Y)
    assert_same(model.oob_prediction_, expected.oob_prediction_)
    with pytest.warns(UserWarning, match="no new trees"):
        model.fit(X, Y)
    with pytest.raises(ValueError, match="at least the 30 trees"):
        model.set_params(n_estimators=3).fit(X, Y)
    with pytest.raises(ValueError, match="same outputs and classes"):
        Classifier(1, warm_start=True).fit(X, LABELS).set_params(n_estimators=2).fit(X, LABELS + 1)


def test_progress(monkeypatch, capsys):
    Classifier(4).fit(X, LABELS)
    assert not capsys.readouterr().err
    Classifier(4, verbose=1).fit(X, LABELS)
    assert "4/4" in capsys.readouterr().err
    monkeypatch.setattr(growing, "STEPS_PER_ROUND", 1)
    monkeypatch.setattr(sharing, "_is_watched", lambda: True)
    monkeypatch.setattr(sharing, "QUIET_SECONDS", 0)
    assert len(Classifier(10).fit(X, LABELS)) == 10
    assert " trees/s" in capsys.readouterr().err


def test_in_a_grid_search():
    search = GridSearchCV(Regressor(5, random_state=0), {"max_depth": [1, 6]}, cv=2).fit(X, Y)
    assert search.best_params_ == {"max_depth": 6}


def spoiled(values, place, value):
    values = values.copy()
    values[place] = value
    return values


@pytest.mark.parametrize(
    ("kind", "options", "arguments", "message"),
    [
        (Regressor, {}, (spoiled(X, (333, 2), -np.inf), Y), r"infinite value \(-inf\) at row 333, column 2"),
        (Regressor, {}, (X, Y[1:]), "y has 399 rows, but X has 400"),
        (Regressor, {}, (X, spoiled(Y, 7, np.nan)), "row 7 has NaN"),
        (Regressor, {}, (X, Y * 1e-200), "rescale"),
        (Regressor, {}, (X, ["a"] * 400), "y must be numbers"),
        (Regressor, {}, (X, np.arange(400).astype("m8[s]")), "not timedelta64"),
        (Classifier, {}, (X, ["a"] * 399 + [np.nan]), "row 399 has NaN"),
        (Regressor, {}, (X, Y, spoiled(Y, 3, -1)), "row 3 has -1"),
        (Regressor, {"criterion": "poisson"}, (X, spoiled(Y, 5, -1)), "negative.*row 5"),
        (Regressor, {"criterion": "absolute_error"}, (X, X), "one output"),
        (Regressor, {"criterion": "gini"}, (X, Y), "criterion must be one of"),
        (Regressor, {"bootstrap": False, "oob_score": True}, (X, Y), "oob_score needs bootstrap"),
        (Regressor, {"bootstrap": False, "max_samples": 5}, (X, Y), "max_samples needs bootstrap"),
        (Regressor, {"max_features": 1.5}, (X, Y), "max_features must be"),
        (Regressor, {"max_bins": 50_000}, (X, Y), "max_bins must be from 2 to 16383"),
        (Regressor, {"n_estimators": 0}, (X, Y), "n_estimators must be"),
        (Regressor, {"n_jobs": 0}, (X, Y), "n_jobs must not be 0"),
        (Regressor, {"monotonic_cst": [1]}, (X, Y), "each of the 6 features"),
        (Classifier, {"monotonic_cst": [1] * 6}, (X, LABELS), "at most two classes"),
        (Classifier, {}, (X, Y), "Unknown label type"),
        (Classifier, {}, (X, np.array(["a"] * 399 + [None])), "missing value at row 399"),
        (Classifier, {"class_weight": {0: -1}}, (X, LABELS), "at least 0"),
        (Classifier, {"class_weight": "even"}, (X, LABELS), "class_weight must be"),
        (Classifier, {}, (sparse.csr_array((10**6, 10**8)), LABELS), "a byte for each value"),
    ],
)
def test_bad_input_is_named(kind, options, arguments, message):
    model = kind(**{"n_estimators": 2, **options})
    with pytest.raises(ValueError, match=message):
        model.fit(*arguments)
    assert not hasattr(model, "n_features_in_")


def test_an_infinity_is_named_in_prediction_too():
    with pytest.raises(ValueError, match="row 333, column 2"):
        Regressor(1).fit(X, Y).predict(spoiled(X, (333, 2), np.inf))
