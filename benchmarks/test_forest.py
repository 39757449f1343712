"""Random forests on two threads, beside scikit-learn's on the same two."""

from functools import cache

import numpy as np
import pytest
from sklearn import datasets, ensemble, metrics

import gpudds as gd

HELD_OUT = 20_000


def classes(n, p, count=2, informative=10):
    return datasets.make_classification(
        n + HELD_OUT,
        p,
        n_informative=informative,
        n_classes=count,
        n_clusters_per_class=2 if count < 5 else 1,
        random_state=0,
    )


def friedman(n, p):
    return datasets.make_friedman1(n + HELD_OUT, p, noise=1, random_state=0)


def skewed(n):
    """The response follows the long tails, where quantile bins are widest."""
    rng = np.random.default_rng(0)
    x = rng.lognormal(0, 1.5, (n + HELD_OUT, 10))
    return x, x[:, 0] + x[:, 1] * np.log(x[:, 2]) + rng.normal(size=len(x))


def discrete(n):
    """Indicators, small counts, and a code of 600 values whose neighbours are unrelated."""
    rng = np.random.default_rng(0)
    x = rng.integers(0, [2] * 10 + [5] * 5 + [600], (n + HELD_OUT, 16))
    score = 2 * rng.normal(size=600)[x[:, -1]] + x[:, 0] * x[:, 10] - x[:, 11] + rng.logistic(size=len(x))
    return x, score > 0


def places(n):
    """Two coordinates and a fine pattern."""
    x = np.random.default_rng(0).random((n + HELD_OUT, 2))
    return x, np.sin(60 * x[:, 0]) * np.sin(60 * x[:, 1]) > 0


def table(x):
    return pytest.importorskip("pandas").DataFrame(x).rename(columns=str)


CLASSIFIER, REGRESSOR = "RandomForestClassifier", "RandomForestRegressor"

# Each work: the estimator, its options, the data, its form, and the ratio that the fit must reach.
WORKS = {
    "classifier, 100,000 x 20": (CLASSIFIER, {}, lambda: classes(100_000, 20), np.asarray, 5),
    "regressor, 100,000 x 20": (REGRESSOR, {}, lambda: friedman(100_000, 20), np.asarray, 5),
    "tiny classifier, 100 x 5": (CLASSIFIER, {}, lambda: classes(100, 5, informative=3), np.asarray, 1),
    "tiny regressor, 300 x 10": (REGRESSOR, {}, lambda: friedman(300, 10), np.asarray, 1),
    "wide, 500 x 2,000": (CLASSIFIER, {}, lambda: classes(500, 2000), np.asarray, 1),
    "50 classes, 10,000 x 20": (CLASSIFIER, {}, lambda: classes(10_000, 20, 50, 14), np.asarray, 1),
    "entropy, 10 classes, 10,000 x 20": (
        CLASSIFIER,
        {"criterion": "entropy"},
        lambda: classes(10_000, 20, 10),
        np.asarray,
        1,
    ),
    "absolute error, 3,000 x 10": (
        REGRESSOR,
        {"criterion": "absolute_error"},
        lambda: friedman(3000, 10),
        np.asarray,
        1,
    ),
    "skewed, 20,000 x 10": (REGRESSOR, {}, lambda: skewed(20_000), np.asarray, 1),
    "discrete, 50,000 x 16": (CLASSIFIER, {}, lambda: discrete(50_000), np.asarray, 1),
    "narrow, 50,000 x 2": (CLASSIFIER, {}, lambda: places(50_000), np.asarray, 1),
    "float32 Fortran, 20,000 x 20": (
        CLASSIFIER,
        {},
        lambda: classes(20_000, 20),
        lambda x: x.astype(np.float32, order="F"),
        1,
    ),
    "frame, 20,000 x 20": (CLASSIFIER, {}, lambda: classes(20_000, 20), table, 1),
}

_fitted = {}


@cache
def data(work):
    _, _, make, form, _ = WORKS[work]
    x, y = make()
    return form(x[:-HELD_OUT]), y[:-HELD_OUT], form(x[-HELD_OUT:]), y[-HELD_OUT:]


def fit(work, name):
    estimator, options = WORKS[work][:2]
    model = getattr(gd if name == "gpudds" else ensemble, estimator)(50, n_jobs=2, random_state=0, **options)
    _fitted[work, name] = model.fit(*data(work)[:2])
    return model


def held_out(work, model):
    """On the skewed case a few rows decide R^2, which moves by 0.1 between seeds. Absolute errors do not."""
    x, y = data(work)[2:]
    return metrics.d2_absolute_error_score(y, model.predict(x)) if "skewed" in work else model.score(x, y)


@pytest.fixture(autouse=True)
def two_threads():
    with gd.use_backend("threads", workers=2, device="cpu"):
        yield


@pytest.mark.parametrize("name", ["scikit-learn", "gpudds"])
@pytest.mark.parametrize("work", WORKS)
def test_fit(race, report, work, name):
    data(work)
    model = race(f"forest fit: {work}", name, lambda: fit(work, name), WORKS[work][-1], memory=False)
    score = held_out(work, model)
    report(f"held-out score of {name}, {work}", f"{score:.4f}")
    if name == "gpudds" and (peer := _fitted.get((work, "scikit-learn"))):
        # On a few thousand rows, two of scikit-learn's own seeds differ by more than half a point.
        assert score > held_out(work, peer) - (0.005 if len(data(work)[1]) >= 20_000 else 0.02)


@pytest.mark.parametrize("name", ["scikit-learn", "gpudds"])
@pytest.mark.parametrize(("work", "rows"), [*((work, HELD_OUT) for work in WORKS), (next(iter(WORKS)), 1)])
def test_predict(race, work, rows, name):
    model, new = _fitted.get((work, name)) or fit(work, name), data(work)[2][:rows]
    predicted = race(
        f"forest predict {rows:,} rows: {work}", name, lambda: model.predict(new), 1, memory=False
    )
    assert predicted.shape == (rows,)
