"""Single trees, against scikit-learn's. With a bin for each value and no sampling, they split alike."""

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor, export_text

import gpudds as gd
from gpudds.models.forest import binning
from tests.support import assert_same

RNG = np.random.default_rng(0)
X = RNG.integers(0, [200, 40, 250, 3, 100], (600, 5)) / 4
NEW = RNG.uniform(-1, 64, (300, 5)).astype(np.float32)
WEIGHTS = RNG.uniform(0.5, 2, len(X)).astype(np.float32).astype(float)
"""Their sums are exact. Otherwise rounding leads scikit-learn to split pure nodes."""

SIGNAL = np.sin(X[:, 0] / 8) + X[:, 1] / 10 * X[:, 3] + X[:, 2] / 50 + RNG.normal(0, 0.5, len(X))
HOLES = np.where(RNG.random(X.shape) < 0.1 + 0.2 * (SIGNAL[:, None] > 1), np.nan, X)


def classes(count, values=SIGNAL):
    return values.argsort().argsort() * count // len(values)


TARGETS = {
    "gini, 2 classes": ("gini", classes(2)),
    "gini, 9 classes": ("gini", classes(9)),
    "entropy, 2 classes": ("entropy", classes(2)),
    "entropy, 5 classes": ("log_loss", classes(5)),
    "gini, 2 outputs": ("gini", np.c_[classes(3), classes(4, X[:, 4] + 9 * SIGNAL)]),
    "squared": ("squared_error", SIGNAL),
    "squared, 2 outputs": ("squared_error", np.c_[SIGNAL, X[:, 4] / 10]),
    "poisson": ("poisson", RNG.poisson(np.exp(SIGNAL))),
    "absolute": ("absolute_error", SIGNAL),
}


def both(criterion, **options):
    """Our forest of one unsampled tree, and scikit-learn's tree."""
    classifier = criterion in ("gini", "entropy", "log_loss")
    forest = gd.RandomForestClassifier if classifier else gd.RandomForestRegressor
    tree = DecisionTreeClassifier if classifier else DecisionTreeRegressor
    options.update(criterion=criterion, max_features=None, random_state=0)
    return forest(1, bootstrap=False, **options), tree(**options)


def predictions(model, x):
    found = getattr(model, "predict_proba", model.predict)(x)
    return np.hstack(found) if isinstance(found, list) else found


def assert_same_tree(criterion, x, y, new=NEW, **options):
    ours, theirs = (model.fit(x, y, sample_weight=WEIGHTS) for model in both(criterion, **options))
    tree = ours.estimators_[0]
    assert (tree.tree_.node_count, tree.get_depth()) == (theirs.tree_.node_count, theirs.get_depth())
    for model in (ours, tree):
        assert_same(predictions(model, new), predictions(theirs, new), atol=1e-9)
        assert_same(model.feature_importances_, theirs.feature_importances_, atol=1e-9)
    for name in ("impurity", "n_node_samples", "weighted_n_node_samples"):
        assert_same(np.sort(getattr(tree.tree_, name)), np.sort(getattr(theirs.tree_, name)), atol=1e-9)


@pytest.mark.parametrize(
    "options",
    [
        {"max_depth": 3, "min_samples_leaf": 6},
        {"min_samples_leaf": 25, "min_samples_split": 0.1},
        {"min_weight_fraction_leaf": 0.05},
        {"max_leaf_nodes": 12, "min_samples_leaf": 10},
        {"min_impurity_decrease": 0.01, "min_samples_leaf": 10},
        {"ccp_alpha": 0.012, "min_samples_leaf": 10},
    ],
    ids=lambda options: next(iter(options)),
)
@pytest.mark.parametrize("name", TARGETS)
def test_equals_scikit_learns_tree(name, options):
    criterion, y = TARGETS[name]
    assert_same_tree(criterion, X, y, **options)


@pytest.mark.parametrize("name", TARGETS)
def test_missing_values_go_where_they_help(name):
    if name in ("poisson", "absolute"):
        pytest.importorskip("sklearn", "1.9", reason="the oracle cannot yet split these with missing values")
    criterion, y = TARGETS[name]
    new = np.where(np.isnan(HOLES[:300]), np.nan, NEW)
    assert_same_tree(criterion, HOLES, y, new, max_depth=4, min_samples_leaf=15)


def test_a_missing_value_that_the_fit_never_saw_follows_the_majority():
    assert_same_tree("squared_error", X, SIGNAL, HOLES, max_depth=4, min_samples_leaf=15)


@pytest.mark.parametrize("name", ["gini, 2 classes", "entropy, 2 classes", "squared", "poisson", "absolute"])
def test_monotonic_constraints(name):
    criterion, y = TARGETS[name]
    model = (
        both(criterion, monotonic_cst=[-1, 1, 0, 0, 0])[0]
        .set_params(n_estimators=3, bootstrap=True)
        .fit(X, y)
    )
    for feature, sign in ((0, -1), (1, 1)):
        raised = NEW + 3 * np.eye(5)[feature]
        change = (predictions(model, raised) - predictions(model, NEW)).reshape(len(NEW), -1)[:, -1]
        assert (sign * change).min() >= 0 < (sign * change).max()
    assert_same_tree(criterion, X, y, monotonic_cst=[-1, 1, 0, 0, 0], max_depth=3, min_samples_leaf=20)


@pytest.mark.parametrize("name", TARGETS)
def test_a_full_tree_fits_its_rows(name):
    criterion, y = TARGETS[name]
    y = y + 1 if criterion == "poisson" else y
    assert_same(both(criterion)[0].fit(X, y).predict(X).astype(y.dtype), y)


def test_offsets_and_neighbouring_floats_lose_nothing():
    x = 1.7e9 + np.spacing(1.7e9) * np.arange(200.0)[:, None]
    y = 1e12 + (np.arange(200) > 76) + np.arange(200) % 2 / 8
    assert_same(both("squared_error")[0].fit(x, y).predict(x), y)
    stump = both("squared_error", max_depth=1)[0].fit(x, y)
    assert stump.estimators_[0].tree_.n_node_samples.tolist() == [200, 77, 123]


def test_a_discrete_feature_keeps_all_its_values():
    x = np.c_[np.arange(6000) % 700, np.zeros((6000, 5))]
    y = np.random.default_rng(1).normal(size=700)[np.arange(6000) % 700]
    model = both("squared_error")[0]
    assert_same(model.fit(x, y).predict(x), y)
    assert len(set(model.set_params(max_bins=16).fit(x, y).predict(x))) == 16


def test_a_long_tail_has_bins_of_its_own():
    x = np.c_[np.random.default_rng(1).lognormal(0, 2.5, 20_000), np.zeros((20_000, 5))]
    assert both("squared_error")[0].fit(x, x[:, 0]).score(x, x[:, 0]) > 0.999


def test_a_value_that_the_sample_misses_is_still_a_bin(monkeypatch):
    monkeypatch.setattr(binning, "SAMPLE_ROWS", (10, 10))
    x = np.c_[np.arange(500) == 333, np.full(500, np.nan)]
    assert_same(both("gini")[0].fit(gd.asarray(x, 4), x[:, 0]).predict(x), x[:, 0])


def test_paths_and_leaves_are_those_of_the_exported_trees():
    model = gd.RandomForestClassifier(3, random_state=0).fit(X, classes(3))
    indicator, starts = model.decision_path(NEW)
    for number, tree in enumerate(model):
        assert_same(model.apply(NEW)[:, number], tree.apply(NEW))
        assert (indicator[:, starts[number] : starts[number + 1]] != tree.decision_path(NEW)).nnz == 0
    assert len(model) == len(model.estimators_[:]) == 3
    assert "feature_" in export_text(model[0])
