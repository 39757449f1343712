"""Generalised linear models beside glum and scikit-learn, at equal accuracy, and beside CuPy on a GPU."""

import warnings
from functools import lru_cache

import numpy as np
import pytest
from scipy.special import expit

import gpudds as gd
from benchmarks.test_gpu import cupy, finished  # noqa: F401 (a fixture)

ACCURACY = 1e-7
"""Every contestant's coefficients are within this share of the largest from the exact ones."""

GPU_SHAPE = 10_000_000, 50


@lru_cache(maxsize=1)
def problem(n, p, family="binomial", dtype="f8", order="C"):
    """Independent columns, which are L-BFGS's best case, and the fully converged coefficients."""
    rng = np.random.default_rng(0)
    x = np.asarray(rng.standard_normal((n, p), dtype), order=order)
    eta = x @ (rng.standard_normal(p) / p**0.5) - 0.3
    y = rng.poisson(np.exp(eta / 2)) if family == "poisson" else rng.random(n) < expit(eta)
    return x, y * 1.0, gd.glm(x, y, family, tol=1e-13).coef


def by_glum(x, y, family):
    """Without standard errors, which would cost it more."""
    glum = pytest.importorskip("glum")
    fit = glum.GeneralizedLinearRegressor(family=family, alpha=0, gradient_tol=1e-8).fit(x, y)
    return np.r_[fit.intercept_, fit.coef_]


def by_scikit_learn(x, y, family, solver="lbfgs"):
    from sklearn.linear_model import LogisticRegression, PoissonRegressor

    options = {"tol": 1e-8, "solver": solver}
    model = (
        PoissonRegressor(alpha=0, **options)
        if family == "poisson"
        else LogisticRegression(C=np.inf, **options)
    )
    with warnings.catch_warnings(action="ignore"):
        fit = model.fit(x, y)
    return np.r_[fit.intercept_, fit.coef_.ravel()]


FITS = {
    "gpudds": lambda x, y, family: gd.glm(x, y, family).coef,
    "glum": by_glum,
    "scikit-learn L-BFGS": by_scikit_learn,
    "scikit-learn Newton": lambda x, y, family: by_scikit_learn(x, y, family, "newton-cholesky"),
}


@pytest.mark.parametrize("ours", [True, False])
@pytest.mark.parametrize(("peer", "required"), [("glum", 2), ("scikit-learn L-BFGS", 1)])
def test_logistic(race, peer, required, ours):
    x, y, exact = problem(1_000_000, 50)
    who, work = "gpudds" if ours else peer, f"logistic regression, 1,000,000 x 50, against {peer}"
    coef = race(work, who, lambda: FITS[who](x, y, "binomial"), required, memory=ours)
    np.testing.assert_allclose(coef, exact, rtol=0, atol=ACCURACY * abs(exact).max())


@pytest.mark.parametrize("who", FITS)
@pytest.mark.parametrize(
    "case",
    [
        (200, 4, "binomial", "f8", "C"),
        (10_000, 13, "poisson", "f8", "C"),
        (2_000_000, 3, "binomial", "f8", "C"),
        (300_000, 37, "binomial", "f4", "F"),
        (40_000, 301, "binomial", "f8", "C"),
    ],
    ids=str,
)
def test_other_shapes(race, case, who):
    x, y, exact = problem(*case)
    work = "{2} regression, {0:,} x {1}, {3}, order {4}".format(*case)
    coef = race(work, who, lambda: FITS[who](x, y, case[2]), memory=who == "gpudds")
    # The peers compute in the data's own precision.
    np.testing.assert_allclose(coef, exact, rtol=0, atol=1e-3 if case[3] == "f4" else 1e-6)


@pytest.mark.parametrize("who", ["gpudds", "glum"])
@pytest.mark.parametrize("terms", ["a + b + c + d", "a + np.log(e) + b:c + g"])
def test_formula(race, terms, who):
    pandas, glum = pytest.importorskip("pandas"), pytest.importorskip("glum")
    x, y, _ = problem(500_000, 4)
    groups = np.array(list("pqrstuvwxyz"))[np.arange(len(x)) % 11]
    frame = pandas.DataFrame(x, columns=list("abcd")).assign(y=y, e=np.exp(x[:, 3]), g=groups)

    def peer():
        options = {"family": "binomial", "alpha": 0, "gradient_tol": 1e-8, "drop_first": True}
        return glum.GeneralizedLinearRegressor(formula=f"y ~ {terms}", **options).fit(frame)

    def ours():
        return gd.glm(f"y ~ {terms}", data=frame, family="binomial")

    fit = race(
        f"logistic regression, 500,000 rows, y ~ {terms}",
        who,
        ours if who == "gpudds" else peer,
        memory=False,
    )
    np.testing.assert_allclose(fit.predict(frame[:99]), ours().predict()[:99], rtol=1e-6)


def careful_logistic(xp, x, y):
    """Newton's method in CuPy, with one weighted copy of the data at a time."""
    coef = xp.zeros(x.shape[1])
    for _ in range(50):
        mu = 1 / (1 + xp.exp(-(x @ coef)))
        weighted = x * xp.sqrt(mu * (1 - mu))[:, None]
        step = xp.linalg.solve(weighted.T @ weighted, (y - mu) @ x)
        coef += step
        if float(abs(step).max()) < 1e-9:
            break
    return coef.get()


@pytest.mark.parametrize("who", ["gpudds", "careful CuPy"])
def test_logistic_on_a_gpu(cupy, race, who):  # noqa: F811
    rng = cupy.random.default_rng(0)
    x = rng.standard_normal(GPU_SHAPE)
    y = (rng.random(len(x)) < 1 / (1 + cupy.exp(-x[:, 0]))).astype(np.float64)
    fits = {
        "gpudds": lambda: gd.glm(x, y, "binomial", intercept=False).coef,
        "careful CuPy": lambda: careful_logistic(cupy, x, y),
    }
    coef = race(
        f"logistic regression on a GPU, {len(x):,} x {x.shape[1]}",
        who,
        finished(cupy, fits[who]),
        memory=False,
    )
    np.testing.assert_allclose(coef, fits["careful CuPy"](), rtol=0, atol=ACCURACY)
