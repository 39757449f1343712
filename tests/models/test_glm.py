"""`gd.glm` on arrays: layouts, kinds of input, hard designs, and errors."""

import pickle
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import gpudds as gd
from gpudds.models.glm import fitting
from gpudds.models.glm.problem import Problem
from gpudds.resample import sharing
from gpudds_kernels import glm_operations as codes
from tests.support import assert_same, correlated, layouts, peak_bytes, with_singular_values

pytestmark = pytest.mark.filterwarnings("error::gpudds.GlmWarning")


def logistic(n, p, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, p))
    return x, rng.random(n) < special.expit(x @ np.linspace(-1, 1.5, p) / p**0.5 - 0.3)


def newton(x, y, weights=1.0, offset=0.0):
    """Logistic regression's coefficients and standard errors, as a textbook computes them."""
    design = np.column_stack([np.ones(len(x)), x])
    coef = np.zeros(design.shape[1])
    for _ in range(12):
        mu = special.expit(design @ coef + offset)
        covariance = np.linalg.inv(design.T * (weights * mu * (1 - mu)) @ design)
        coef = coef + covariance @ (weights * (y - mu) @ design)
    return coef, np.sqrt(covariance.diagonal())


def assert_fits(fit, coef, se, rtol=1e-9):
    assert fit.converged
    assert_same(fit.se, se, rtol)
    assert_same(fit.coef / se, coef / se, rtol, rtol)


X, Y = logistic(400, 3)
W, OFFSET = np.arange(400.0) % 4, np.sin(np.arange(400.0))


@pytest.mark.backends
@pytest.mark.parametrize("shards", [*layouts(400), 100])
def test_any_layout(shards, small_tiles):
    x = gd.asarray(X, shards)
    fit = gd.glm(x, gd.asarray(Y, 2), "binomial", weights=W, offset=OFFSET)
    assert_fits(fit, *newton(X, Y, W, OFFSET))
    assert fit.df_residual == 296
    mu = special.expit(fit.coef[0] + X @ fit.coef[1:] + OFFSET)
    for result, expected in [
        (fit.predict(), mu),
        (fit.predict(x, offset=OFFSET), mu),
        (fit.residuals("response"), Y - mu),
    ]:
        assert result.shard_sizes == x.shard_sizes
        assert_same(result, expected, 1e-12)


@pytest.mark.parametrize(
    ("p", "dtype", "order"),
    [(1, "f8", "C"), (6, "f4", "F"), (7, "i2", "C"), (8, "f8", "F"), (15, "f4", "C"), (41, "f8", "C")],
)
def test_widths_types_and_orders(p, dtype, order):
    x, y = logistic(1001, p)
    x = np.asarray(x * 10, dtype, order=order)
    assert_fits(fit := gd.glm(x, y, "binomial"), *newton(x, y))
    for new in (x, x[::-3], np.repeat(x, 2, axis=1)[:, ::2], np.tile(x, (3, 1)).copy(order)):
        assert_same(fit.predict(new), special.expit(fit.coef[0] + new @ fit.coef[1:]), 1e-12)


@pytest.mark.backends
@pytest.mark.parametrize("rare", [False, True])
def test_a_warm_start_spares_passes_and_changes_nothing(rare, monkeypatch):
    x, y = logistic(40_000, 4)
    if rare:  # The sample has one of these rows, which is then separated from the rest.
        x[:, 0] = np.arange(len(x)) < 20
    sizes, at = [], Problem.at
    monkeypatch.setattr(Problem, "at", lambda self, *rest: sizes.append(self.totals.rows) or at(self, *rest))
    assert_fits(gd.glm(gd.asarray(x, 4), y, "binomial"), *newton(x, y))
    warm, sizes[:] = sizes.count(len(x)), []
    monkeypatch.setattr(fitting, "LEAST_SAMPLED_ROWS", 10**9)
    assert_fits(gd.glm(x, y, "binomial"), *newton(x, y))
    assert warm == len(sizes) if rare else warm < len(sizes)


def test_scratch_is_a_few_values_a_row():
    x, y = logistic(200_000, 50)
    x = x.astype(np.float32)
    assert peak_bytes(lambda: gd.glm(x, y, "binomial")) < 8 * 8 * len(x)


@pytest.mark.parametrize(("shift", "scale"), [(1.7e9, 1.0), (0.0, 2.0**600), (0.0, 2.0**-600)])
def test_columns_far_from_one(shift, scale):
    x = np.round(X * 1024) / 1024
    coef, se = newton(x, Y)
    x[:, 1] = x[:, 1] * scale + shift
    fit = gd.glm(x, Y, "binomial")
    assert_same(fit.coef[1:] * [1, scale, 1], coef[1:], 1e-9)
    assert_same(fit.se[1:] * [1, scale, 1], se[1:], 1e-9)


@pytest.mark.backends
def test_an_ill_conditioned_design():
    x = with_singular_values(400, np.logspace(0, -8, 5))
    q, r = np.linalg.qr(x)
    coef, _ = newton(q, Y)
    mu = special.expit(coef[0] + q @ coef[1:])
    weighted = np.column_stack([np.ones(400), x]) * np.sqrt(mu * (1 - mu))[:, None]
    se = np.linalg.norm(np.linalg.inv(np.linalg.qr(weighted, mode="r")), axis=1)
    assert_fits(
        gd.glm(gd.asarray(x, 3), Y, "binomial"), np.r_[coef[0], np.linalg.solve(r, coef[1:])], se, 1e-7
    )


@pytest.mark.parametrize(
    "column", [X[:, 0], np.full(400, 0.1), np.zeros(400), X[:, 0] / 3 - X[:, 1] + 1e3, W == 0], ids=range(5)
)
def test_an_aliased_column_is_named(column):
    x = np.column_stack([X[:, :2], column, X[:, 2]])
    with pytest.warns(gd.GlmWarning, match="aliased.*'x2'"):
        fit = gd.glm(x, Y, "binomial", weights=W)
    assert fit.aliased.tolist() == np.isnan(fit.coef).tolist() == np.isnan(fit.se).tolist() == [0, 0, 0, 1, 0]
    assert_same(np.array([fit.coef, fit.se])[:, ~fit.aliased], np.array(newton(X, Y, W)), 1e-9)
    assert "1 not defined because of singularities" in str(fit.summary())
    assert_same(fit.predict(x), fit.predict(), 1e-12)


def test_more_columns_than_rows():
    with pytest.warns(gd.GlmWarning, match="aliased"):
        fit = gd.glm(correlated(4, 9), np.arange(4.0))
    assert fit.aliased.tolist() == [False] * 4 + [True] * 6
    assert fit.df_residual == 0
    assert np.isnan(fit.se).all()
    assert_same(fit.predict(), np.arange(4.0), atol=1e-12)


@pytest.mark.parametrize("link", ["logit", "probit", "cauchit", "cloglog"])
@pytest.mark.parametrize("kind", ["complete", "one group", "the reference group", "one class"])
def test_separation_is_named(kind, link):
    group = np.arange(400) < 9
    x = np.column_stack([X, ~group if kind == "the reference group" else group])
    y = {"complete": X[:, 0] > X[:, 1], "one class": np.ones(400)}.get(kind, Y | group)
    named = {"one group": "for 'x3'$", "the reference group": "for 'Intercept', 'x3'$"}.get(kind, "")
    with pytest.warns(gd.GlmWarning, match=f"separated.*{named}"):
        fit = gd.glm(x, y, "binomial", link)
    assert not fit.converged
    assert "separated" in repr(fit)


def test_a_group_of_zero_counts_is_separated():
    with pytest.warns(gd.GlmWarning, match="separated.*for 'x3'$"):
        assert not gd.glm(np.column_stack([X, W == 0]), W, "poisson").converged


def test_extreme_probabilities_alone_are_no_problem():
    x, y = np.r_[X[:, 0], -1e6, 1e6], np.r_[Y, 1, 0]
    assert_fits(gd.glm(x, y, "binomial"), *newton(X[:, 0], Y))


def test_the_edge_of_the_range_and_too_few_iterations_are_named():
    with pytest.warns(gd.GlmWarning, match="edge of the poisson"):
        assert not gd.glm(W == 0, W, "poisson", "identity").converged
    with pytest.warns(gd.GlmWarning, match="did not converge in 2 iterations"):
        assert not gd.glm(X, Y, "binomial", max_iter=2).converged


@pytest.mark.parametrize(("family", "link"), [("gaussian", "identity"), ("gamma", "log"), ("poisson", "log")])
def test_a_perfect_fit_converges(family, link):
    eta = 3 + X @ [0.1, 0.2, 0.3]
    fit = gd.glm(X, eta if link == "identity" else np.exp(eta), family, link)
    assert fit.converged
    assert_same(fit.coef, np.array([3, 0.1, 0.2, 0.3]), 1e-12)


def test_a_start_and_a_repeat():
    fit = gd.glm(X + 5, Y, "binomial")
    assert gd.glm(X + 5, Y, "binomial", start=fit.coef).iterations == 1
    assert_same(gd.glm(X + 5, Y, "binomial", start=[1, 0, 0, 0]).coef, fit.coef, 1e-10)
    assert_same(gd.glm(X + 5, Y, "binomial").vcov, fit.vcov)


def test_intervals_agree_with_the_tests():
    for fit in (gd.glm(X, Y, "binomial"), gd.glm(X[:9], OFFSET[:9])):
        assert abs(fit.confint(1 - fit.pvalues[2])[2]).min() < 1e-9
        assert_same(fit.confint().mean(axis=1), fit.coef, 1e-12)


@pytest.mark.backends
def test_missing_rows_are_dropped_on_request():
    x, y, weights = X.copy(), Y * 1.0, W.copy()
    x[5, 1] = y[7] = weights[9] = np.nan
    with pytest.raises(ValueError, match=r"missing value.*row 5, column 1; nan_policy"):
        gd.glm(x, Y, "binomial")
    fit = gd.glm(gd.asarray(x, 3), y, "binomial", weights=weights, nan_policy="omit")
    assert_fits(fit, *newton(*(np.delete(values, [5, 7, 9], axis=0) for values in (X, Y, W))))
    assert fit.n_dropped == 3
    assert np.flatnonzero(np.isnan(fit.residuals().collect())).tolist() == [5, 7, 9]
    assert np.flatnonzero(np.isnan(fit.predict(x))).tolist() == [5]


@pytest.mark.backends
def test_it_pickles_without_its_rows():
    fit = gd.glm(gd.asarray(X, 3), Y, "binomial")
    stored = pickle.dumps(fit)
    assert len(stored) < X.nbytes / 4
    with gd.use_backend("threads", workers=1, device="cpu"):
        copy = pickle.loads(stored)
        predicted = copy.predict(X)
    assert_same(predicted, fit.predict(), 1e-13)
    assert str(copy.summary()) == str(fit.summary())
    with pytest.raises(ValueError, match="pickled"):
        copy.residuals()


def test_residuals_outlive_the_inputs_and_the_backend():
    x, y = X.copy(), Y * 1.0
    with gd.use_backend("threads", workers=2):
        fit = gd.glm(x, y, "binomial")
    x[:] = y[:] = 0
    assert (fit.residuals() ** 2).sum() == pytest.approx(fit.deviance, 1e-12)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_tables_keep_their_names_and_kind(library):
    module = pytest.importorskip(library)
    frame = module.DataFrame(dict(zip("abc", X.T, strict=True)))
    if library == "pandas":
        frame.index += 10
    fit = gd.glm(frame, module.Series(Y), "binomial")
    assert list(fit.to_frame().index) == list(fit.names) == ["Intercept", "a", "b", "c"]
    assert list(fit.to_frame()) == ["Estimate", "Std. Error", "z value", "Pr(>|z|)"]
    predicted = fit.predict(frame[["c", "a", "b"]])
    assert isinstance(predicted, module.Series)
    assert library != "pandas" or fit.residuals().index.equals(frame.index)
    assert_same(predicted, fit.predict(X), 1e-13)
    assert fit.predict(X[:0]).shape == (0,)


def test_a_long_fit_shows_progress(monkeypatch, capsys):
    monkeypatch.setattr(sharing, "_is_watched", lambda: True)
    monkeypatch.setattr(sharing, "QUIET_SECONDS", 0)
    gd.glm(X, Y, "binomial")
    assert "passes" in capsys.readouterr().err


def at(row, value, values=W + 1):
    return np.where(np.arange(400) == row, value, values)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": at(300, 2, Y), "family": "binomial"}, "response must be from 0 to 1.*row 300 has 2"),
        ({"y": at(300, -1), "family": "poisson"}, "at least 0, but row 300 has -1"),
        ({"y": at(3, 0), "family": "gamma"}, "above 0, but row 3 has 0"),
        ({"y": at(3, 0), "family": "inverse_gaussian"}, "above 0, but row 3 has 0"),
        ({"y": at(3, np.inf)}, "finite, but row 3 has inf"),
        ({"y": at(3, np.nan)}, "response has a missing value at row 3"),
        ({"y": np.c_[W, at(3, -2)], "family": "binomial"}, "failures must be.*row 3 has -2"),
        ({"y": np.c_[W, W]}, "one column, not 2"),
        ({"y": W[:5]}, "y has 5 rows, but the data has 400"),
        ({"weights": W[:5]}, "weights has 5 rows"),
        ({"offset": W[:5]}, "offset has 5 rows"),
        ({"weights": at(8, -1)}, "weights must be.*row 8"),
        ({"weights": 0 * W}, "no row has a weight"),
        ({"offset": at(8, np.inf)}, "offset must be finite"),
        ({"x": at(201, np.inf)}, "infinite value.*row 201"),
        ({"y": 1e200 * W}, "too large"),
        ({"y": 1e-170 * W}, "too small"),
        ({"family": "normal"}, "family must be one of"),
        ({"family": "poisson", "link": "logit"}, "link must be one of 'log'"),
        ({"start": [1, 2]}, "start must be 4"),
        ({"family": "poisson", "link": "identity", "start": [-1, 0, 0, 0]}, "start does not keep"),
        ({"y": -W, "link": "log"}, "no starting values"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        gd.glm(**{"x": X, "y": W, **options})


def test_one_number_is_every_rows_offset():
    fit = gd.glm(X, W, "poisson", offset=OFFSET)
    assert_same(fit.predict(X, offset=0), fit.predict() / np.exp(OFFSET), 1e-13)


def test_bad_predictions_are_named():
    fit = gd.glm(X, W, "poisson", offset=OFFSET)
    with pytest.raises(ValueError, match="fitted with an offset"):
        fit.predict(X)
    with pytest.raises(ValueError, match="2 columns, but the fit has 3"):
        fit.predict(X[:, :2], offset=OFFSET)
    with pytest.raises(ValueError, match=r"missing value.*row 0, column 1"):
        fit.predict([[0, np.nan, 0]], offset=[0])


@given(st.floats(-290, 290))
def test_links_keep_their_digits(value):
    eta = np.array([value, value / 13, value / 1000])
    with warnings.catch_warnings(action="ignore"):
        means = {
            codes.LOG: np.exp(eta),
            codes.LOGIT: special.expit(eta),
            codes.PROBIT: special.ndtr(eta.clip(-24)),
            codes.CAUCHIT: np.arctan2(1, -eta) / np.pi,
            codes.CLOGLOG: -np.expm1(-np.exp(eta)),
        }
    for link, expected in means.items():
        actual = codes.row_values(eta, eta, None, codes.Model(codes.BINOMIAL, link), codes.MEAN)
        assert_same(actual, expected, 3e-13 if link == codes.PROBIT else 2e-15)
    logs = codes.row_values(eta, means[codes.LOG], None, codes.Model(codes.GAMMA, codes.LOG), codes.SATURATED)
    assert_same(-logs, np.log(means[codes.LOG]), 1e-15)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("columns", [1, 3, 17])
def test_predictions_have_the_same_bits_in_any_memory_order_and_shards(dtype, columns):
    x, y = logistic(203, columns)
    fit, x = gd.glm(x, y, "binomial"), x.astype(dtype)
    expected = fit.predict(x)
    assert_same(expected, special.expit(fit.coef[0] + x @ fit.coef[1:]), 1e-13)
    for other in np.asfortranarray(x), x.repeat(2, axis=1)[:, ::2], gd.asarray(x, (3, 0, 13, 187)):
        np.testing.assert_array_equal(np.asarray(fit.predict(other)), expected)
    np.testing.assert_array_equal(fit.predict(x[::-1])[::-1], expected)


@pytest.mark.backends
def test_a_prediction_names_the_first_bad_value_and_no_other_error():
    x, y = logistic(40, 3)
    fit, new = gd.glm(x, y, "binomial"), x.copy()
    new[25, 2], new[39, 0] = np.inf, np.nan
    with pytest.raises(ValueError, match=r"infinite value.*row 25, column 2") as caught:
        fit.predict(gd.asarray(new, 4))
    assert caught.value.__context__ is None
