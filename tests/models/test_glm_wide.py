"""A wide fit coasts on passes for the score alone, and ends where plain scoring does."""

import warnings

import numpy as np
import pytest

import gpudds as gd
from gpudds.models.glm import scoring
from gpudds.models.glm.problem import Problem
from tests.models.test_glm import assert_fits, logistic, newton
from tests.support import assert_same

X, Y = logistic(2001, 140)
WEIGHTS, OFFSET = np.arange(2001.0) % 4, np.sin(np.arange(2001.0)) / 4


@pytest.mark.backends
@pytest.mark.parametrize(("dtype", "order", "shards"), [("f8", "C", 1), ("f4", "F", (0, 1, 700, 1300))])
def test_it_takes_few_whole_passes(dtype, order, shards, monkeypatch):
    x, widths, at = np.asarray(X, dtype, order=order), [], Problem.at
    monkeypatch.setattr(Problem, "at", lambda self, *rest: widths.append(len(rest[1])) or at(self, *rest))
    fit = gd.glm(gd.asarray(x, shards), Y, "binomial", weights=WEIGHTS, offset=OFFSET)
    assert_fits(fit, *newton(x, Y, WEIGHTS, OFFSET))
    assert widths.count(141) <= 3


@pytest.mark.parametrize(
    ("x", "y", "options"),
    [
        (X, Y, {"family": "binomial", "link": "cloglog", "intercept": False}),
        (X + 1e6, np.floor(np.exp(X[:, 0] + OFFSET)), {"family": "poisson"}),
        (X, np.exp(X[:, 0] + 4 * OFFSET), {"family": "gamma", "link": "log", "start": np.zeros(141)}),
        (X, 1 / (9 + X[:, 0] + OFFSET), {"family": "gamma"}),
        (X[:600], Y[:600], {"family": "binomial", "link": "cauchit"}),
        (np.c_[X, X[:, 3]], Y, {"family": "binomial"}),
        (X[:200], Y[:200], {"family": "binomial"}),
        (np.c_[X, Y & (WEIGHTS == 0)], Y, {"family": "binomial"}),
        (np.c_[X, Y & (WEIGHTS == 0)], Y, {"family": "binomial", "tol": 1e-3}),
    ],
    ids=[
        "cloglog",
        "shifted",
        "start",
        "inverse",
        "cauchit",
        "aliased",
        "separated",
        "partly separated",
        "loosely",
    ],
)
def test_the_result_is_that_of_plain_scoring(x, y, options, monkeypatch):
    with warnings.catch_warnings(action="ignore"):
        fit = gd.glm(x, y, **options)
        monkeypatch.setattr(scoring, "LEAST_COASTING_COLUMNS", 10**9)
        plain = gd.glm(x, y, **options)
    assert (fit.converged, fit.problems) == (plain.converged, plain.problems)
    if plain.converged:
        assert_same(fit.coef / plain.se, plain.coef / plain.se, 1e-9, 1e-7)
        assert_same(fit.se, plain.se, 1e-8)


@pytest.mark.parametrize(("seed", "link"), [(550, "logit"), (104, "cloglog"), (761, "cloglog")])
def test_separation_is_named_where_a_step_leaves_too_few_rows_with_weight(seed, link):
    rng = np.random.default_rng(seed)
    n = rng.choice([260, 300, 340, 380])
    x = rng.normal(size=(n, 128))
    y = rng.random(n) < 1 / (1 + np.exp(-x[:, 1] / 2))
    x[:, 0] = ~y * rng.random(n) * (rng.random(n) < 0.1)
    weights = rng.integers(4, size=n) * (1.0 if seed == 104 else 1e6)
    with pytest.warns(gd.GlmWarning, match="separated.*exist for '"):
        gd.glm(x, y, "binomial", link, weights=weights)
