"""k-means, generalised linear models and forests. Both sides get the same few steps and trees."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import cluster, ensemble, linear_model

import gpudds as gd
from benchmarks.sweep.forms import FORMS, float64, matrix

CLUSTERS, STEPS = 8, 5

FEW_ROWS = 1000
"""Beyond this, scikit-learn's Newton solver beats statsmodels and glum, and its threads grow trees sooner."""

TRAINING_ROWS = 2000
"""A model whose predictions are timed is fitted to this many."""

forms = pytest.mark.parametrize("form", FORMS)


def head(x, count):
    return x.theirs[:count], x.response[:count]


def kmeans(kind, init="k-means++", max_iter=STEPS):
    return kind(CLUSTERS, init=init, n_init=1, max_iter=max_iter, tol=0, random_state=0)


def first_rows(x):
    return float64(x.theirs[:CLUSTERS])


@forms
def test_kmeans_default_start(sweep, form):
    x = matrix(form)
    fits = partial(kmeans(gd.KMeans).fit, x.ours), partial(kmeans(cluster.KMeans).fit, x.theirs)
    ours, theirs = sweep("KMeans.fit", form, *fits, shards=x.shards)
    assert ours.inertia_ < 1.25 * theirs.inertia_  # The starts differ.


@forms
def test_kmeans_given_start(sweep, form):
    x = matrix(form)
    fit = partial(kmeans(gd.KMeans, first_rows(x)).fit, x.ours)
    peers = [partial(kmeans(cluster.KMeans, first_rows(x)).fit, x.theirs)]
    if form == "float32":  # Faiss has no other type.
        faiss = pytest.importorskip("faiss")
        model = faiss.Kmeans(x.theirs.shape[1], CLUSTERS, niter=STEPS, max_points_per_centroid=len(x.theirs))
        peers.append(partial(model.train, x.theirs, init_centroids=x.theirs[:CLUSTERS]))
    ours, theirs, *_ = sweep("KMeans.fit, given centres", form, fit, *peers, shards=x.shards)
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-4 if form == "float32" else 1e-9)


@forms
@pytest.mark.parametrize("method", ["predict", "transform", "score"])
def test_kmeans_new_rows(sweep, method, form):
    x = matrix(form)
    rows = head(x, TRAINING_ROWS)[0]
    ours, theirs = (kmeans(kind, first_rows(x), 1).fit(rows) for kind in (gd.KMeans, cluster.KMeans))
    calls = partial(getattr(ours, method), x.ours), partial(getattr(theirs, method), x.theirs)
    found, expected = sweep(f"KMeans.{method}", form, *calls, shards=x.shards)
    assert np.isclose(np.asarray(found), expected, rtol=1e-4 if form == "float32" else 1e-7).mean() > 0.999


def response(family, values):
    values = (values - values.mean()) / values.std()
    rng = np.random.default_rng(2)
    if family == "binomial":
        return 1.0 * (rng.random(len(values)) < expit(values))
    if family == "poisson":
        return 1.0 * rng.poisson(np.exp(values / 2))
    return rng.gamma(4, np.exp(values / 2)) if family == "gamma" else values


LINKS = {"gaussian": "identity", "binomial": "logit", "poisson": "log", "gamma": "log"}


def newton(family):
    """L-BFGS takes many times as long to be as accurate on correlated columns."""
    options = {"solver": "newton-cholesky", "tol": 1e-8}
    if family == "binomial":
        return linear_model.LogisticRegression(C=np.inf, **options)
    kind = linear_model.PoissonRegressor if family == "poisson" else linear_model.GammaRegressor
    return kind(alpha=0, **options)


def with_ones(x):
    return np.column_stack([np.ones(len(x)), x])


def by_scikit_learn(family, x, y):
    """Like the other peers' coefficients, these come without standard errors."""
    fit = newton(family).fit(float64(x), y)
    return np.r_[fit.intercept_, fit.coef_.ravel()]


def by_glum(family, x, y):
    glum = pytest.importorskip("glum")
    fit = glum.GeneralizedLinearRegressor(family=family, link=LINKS[family], alpha=0, gradient_tol=1e-8)
    fit.fit(float64(x), y)
    return np.r_[fit.intercept_, fit.coef_]


def by_statsmodels(family, x, y):
    api = pytest.importorskip("statsmodels.api")
    if family == "gamma":
        return api.GLM(y, with_ones(x), api.families.Gamma(api.families.links.Log())).fit().params
    return (api.Logit if family == "binomial" else api.Poisson)(y, with_ones(x)).fit(disp=False).params


def by_least_squares(family, x, y):
    return np.linalg.lstsq(with_ones(x), y)[0]


def glm_peers(family, rows):
    if family == "gaussian":
        return [by_least_squares]
    return [by_scikit_learn, by_glum, by_statsmodels] if rows <= FEW_ROWS else [by_scikit_learn]


def check_coefficients(fit, expected):
    assert abs((fit.coef - expected) / fit.se).max() < 1e-3


@forms
@pytest.mark.parametrize("family", LINKS)
def test_glm(sweep, family, form):
    x = matrix(form)
    y = response(family, x.response)
    peers = [partial(peer, family, x.theirs, y) for peer in glm_peers(family, len(y))]
    fit = partial(gd.glm, x.ours, y, family, LINKS[family])
    check_coefficients(*sweep(f"glm, {family}", form, fit, *peers, shards=x.shards)[:2])


@forms
def test_glm_predict(sweep, form):
    x = matrix(form)
    rows, values = head(x, TRAINING_ROWS)
    fit = gd.glm(rows, response("poisson", values), "poisson")

    def by_numpy():
        return np.exp(float64(x.theirs) @ fit.coef[1:] + fit.coef[0])

    found, expected = sweep("glm predict", form, partial(fit.predict, x.ours), by_numpy, shards=x.shards)
    np.testing.assert_allclose(np.asarray(found), expected, rtol=1e-10)


def tables(form, terms):
    """Our table, the peer's, and a formula with every column and `terms`."""
    if form in ("tiny", "Fortran order", "strided", "pandas"):
        pytest.skip("as a table, it is one of the other forms")
    x = matrix(form)
    frame = pd.DataFrame(x.theirs).add_prefix("x")
    formula = "y ~ " + " + ".join([*frame.columns, *terms])
    groups = np.array(list("pqrst"))[np.arange(len(frame)) % 5]
    frame = frame.assign(y=response("poisson", x.response), g=groups, e=expit(x.response / 10))
    shards = FORMS[form].shards
    return frame if shards is None else gd.dframe(frame, shards or None), frame, formula, x.shards


TERMS = {"numbers": [], "mixed terms": ["np.log(e)", "g", "x0:e"]}


@forms
@pytest.mark.parametrize("terms", TERMS)
def test_formula(sweep, terms, form):
    ours, frame, formula, shards = tables(form, TERMS[terms])

    def peer(solve):
        y, x = pytest.importorskip("formulaic").model_matrix(formula, frame, output="numpy")
        return solve("poisson", np.asarray(x)[:, 1:], np.asarray(y)[:, 0])

    peers = [partial(peer, solve) for solve in glm_peers("poisson", len(frame))]
    fit = partial(gd.glm, formula, data=ours, family="poisson")
    check_coefficients(*sweep(f"glm, a formula of {terms}", form, fit, *peers, shards=shards)[:2])


@forms
def test_formula_predict(sweep, form):
    ours, frame, formula, shards = tables(form, TERMS["mixed terms"])
    rows = frame[:TRAINING_ROWS]
    fit = gd.glm(formula, data=rows, family="poisson")
    spec = pytest.importorskip("formulaic").model_matrix(formula, rows, output="numpy").rhs.model_spec

    def peer():
        return np.exp(np.asarray(spec.get_model_matrix(frame)) @ fit.coef)

    found, expected = sweep("glm predict, a formula", form, partial(fit.predict, ours), peer, shards=shards)
    np.testing.assert_allclose(np.asarray(found), expected, rtol=1e-5 if form == "float32" else 1e-10)


def forests(kind, **options):
    """Ours, then scikit-learn's on all the workers' cores and on one, which is faster for little work."""
    name, options = f"RandomForest{kind}", {"max_features": "sqrt", "random_state": 0, **options}
    peers = (getattr(ensemble, name)(n_jobs=jobs, **options) for jobs in (gd.current_backend().workers, 1))
    return getattr(gd, name)(**options), *peers


def targets(kind, values):
    return 1 * (values > np.median(values)) if kind == "Classifier" else values


@forms
@pytest.mark.parametrize("kind", ["Classifier", "Regressor"])
def test_forest_fit(sweep, kind, form):
    x = matrix(form)
    y = targets(kind, x.response)
    ours, threaded, serial = forests(kind, n_estimators=2, max_depth=3)
    theirs = threaded if len(y) > FEW_ROWS else serial
    fits = partial(ours.fit, x.ours, y), partial(theirs.fit, x.theirs, y)
    sweep(f"RandomForest{kind}.fit", form, *fits, shards=x.shards)
    if len(y) > FEW_ROWS:
        rows = x.theirs[:TRAINING_ROWS], y[:TRAINING_ROWS]
        assert ours.score(*rows) > theirs.score(*rows) - 0.1


@forms
@pytest.mark.parametrize(
    ("kind", "method"), [("Classifier", "predict"), ("Classifier", "predict_proba"), ("Regressor", "predict")]
)
def test_forest_new_rows(sweep, kind, method, form):
    x = matrix(form)
    rows, values = head(x, TRAINING_ROWS // 2)
    ours, *peers = (forest.fit(rows, targets(kind, values)) for forest in forests(kind, n_estimators=6))
    for peer in peers:
        peer.estimators_ = list(ours.estimators_)  # The same trees.
    calls = partial(getattr(ours, method), x.ours), *(partial(getattr(p, method), x.theirs) for p in peers)
    found, expected, _ = sweep(f"RandomForest{kind}.{method}", form, *calls, shards=x.shards)
    assert np.isclose(np.asarray(found), expected).mean() > 0.999  # scikit-learn rounds rows to float32.
