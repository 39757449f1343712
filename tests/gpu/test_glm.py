"""Generalised linear models on GPUs, beside the CPU's answers."""

import pickle

import numpy as np
import pytest

import gpudds as gd
from benchmarks import test_glm as benchmarks
from gpudds import diagnostics
from gpudds.runtime import tiles
from gpudds.runtime.worker import execute
from gpudds_kernels import glm_operations as codes
from tests.gpu.test_benchmarks import race
from tests.models.test_glm import assert_fits, logistic, newton
from tests.support import assert_same

MODELS = [
    *((codes.BINOMIAL, link) for link in (codes.LOGIT, codes.PROBIT, codes.CAUCHIT, codes.CLOGLOG)),
    (codes.GAUSSIAN, codes.IDENTITY),
    (codes.POISSON, codes.LOG),
    (codes.POISSON, codes.SQRT),
    (codes.GAMMA, codes.INVERSE),
    (codes.INVERSE_GAUSSIAN, codes.INVERSE_SQUARE),
]


def check_kernels(cupy, model, n, p, dtype="f8", order="C", k=None):
    rng = np.random.default_rng(n)
    x = np.asarray(rng.random((n, p)), dtype, order=order)
    response = codes.Response(rng.uniform(0.1, 0.9, n), np.arange(n) % 4 * 20.0, 1 + rng.random(n))
    small = rng.random(p), k and rng.random((p + 1, k)), rng.random(k or p + 1) / (4 * p + 4)
    on_gpu = codes.Response(*map(cupy.asarray, response))
    actual = codes.scoring_sums(cupy.asarray(x), *small, on_gpu, model)
    for found, expected in zip(actual, codes.scoring_sums(x, *small, response, model), strict=True):
        assert_same(found, expected, atol=1e-12 * abs(expected).max())
    if k is None and model.mode == codes.FITTED:
        for data, values in ((x, response), (cupy.asarray(x), on_gpu)):
            last_row, totals = codes.score_sums(data, small[0], small[2], values, model)
            assert_same(last_row, actual[0][-1:], atol=1e-12 * abs(actual[0]).max())
            assert_same(totals, actual[1], 1e-12)
    for what in range(codes.SATURATED + 1):
        expected = codes.row_values(response.offset, *response[:2], model, what)
        assert_same(codes.row_values(on_gpu.offset, *on_gpu[:2], model, what).get(), expected, 1e-10, 1e-12)


@pytest.mark.parametrize(("family", "link"), MODELS)
def test_every_family_and_link(cupy, family, link):
    check_kernels(cupy, codes.Model(family, link), 20, 2)


@pytest.mark.parametrize(
    ("mode", "shape"),
    [
        (codes.FITTED, (643, 1)),
        (codes.FITTED, (9, 0)),
        (codes.FITTED, (5, 131, "f4", "F")),
        (codes.NEAR_RESPONSE, (131, 7, "f4", "C", 5)),
        (codes.LEVEL, (30, 3, "f8", "F")),
    ],
)
def test_shapes_and_starts(cupy, mode, shape):
    check_kernels(cupy, codes.Model(codes.POISSON, codes.LOG, mode, 0.5, -0.7), *shape)


@pytest.mark.parametrize("p", [1, 10, 50, 200])
def test_at_size(hardware, p):
    x, y = logistic(4_000_000 // (p + 9), p)
    assert_fits(gd.glm(hardware.asarray(x), hardware.asarray(y), "binomial"), *newton(x, y))


def test_a_fit_on_two_gpus_predicts_on_a_cpu(cupy):
    x, y = logistic(45, 2)
    x, weights = (9 * x).astype(np.int16), np.arange(45.0) % 3
    with gd.use_backend("threads", device="cuda"):
        with pytest.warns(gd.GlmWarning, match="aliased"):
            fit = gd.glm(
                gd.asarray(np.c_[x, x[:, 0]], (20, 0, 25)), np.c_[y, ~y], "binomial", weights=weights
            )
        fitted, residuals = fit.predict().collect(), fit.residuals().collect()
    assert_same(np.array([fit.coef, fit.se])[:, :3], np.array(newton(x, y, weights)), 1e-9)
    assert (residuals**2).sum() == pytest.approx(fit.deviance, 1e-12)
    with gd.use_backend("threads", device="cpu"):
        assert_same(pickle.loads(pickle.dumps(fit)).predict(np.c_[x, x[:, 0]]), fitted, 1e-12)


def test_device_arrays_give_device_results(cupy):
    x, y = logistic(30, 2)
    x[4, 1] = np.nan
    with gd.use_backend("threads", device="cuda"):
        fit = gd.glm(cupy.asarray(x), cupy.asarray(y), offset=np.ones(30), nan_policy="omit")
        results = [fit.residuals(), *fit.predict(cupy.asarray(x), offset=np.ones(30), se=True)]
    with gd.use_backend("threads", device="cpu"):
        fit = gd.glm(x, y, offset=np.ones(30), nan_policy="omit")
        expected = [fit.residuals(), *fit.predict(x, offset=np.ones(30), se=True)]
    assert_same([result.get() for result in results], expected, 1e-10)


def test_separation_and_formulas(cupy, monkeypatch):
    pytest.importorskip("formulaic")
    pytest.importorskip("pyarrow")
    monkeypatch.setattr("gpudds.containers.persisting.free_bytes", lambda: 1 << 30)
    monkeypatch.setattr("gpudds.containers.formulas.state.GATHERED_ROWS", 0)
    with gd.use_backend("threads", device="cuda"):
        frame = gd.dframe({"y": [0, 1, 0, 1, 1, 1], "a": [1, 2, 4, 3, 5, 6], "g": list("ppppqq")}, 2)
        with pytest.warns(gd.GlmWarning, match=r"separated.*'g\[T.q\]'"):
            gd.glm("y ~ scale(a) + g", data=frame, family="binomial")


def test_terms_are_multiplied_out_on_the_card(cupy):
    pytest.importorskip("formulaic")
    rng = np.random.default_rng(0)
    table = {
        "y": rng.random(24),
        "a": [np.nan, *rng.random(23)],
        "g": [*"pq" * 11, "p", None],
        "k": [1, 2, 3] * 8,
    }
    found = []
    for device in ("cpu", "cuda"):
        with gd.use_backend("threads", workers=1, device=device):
            found.append(gd.glm("y ~ a * g + C(k, contr.sum)", data=table, nan_policy="omit").coef)
    assert_same(*found, 1e-10)


def test_host_rows_are_sent_to_the_card_once(pretend, monkeypatch):
    x, y = logistic(20, 2)
    sent, to_device = [], tiles.to_device
    monkeypatch.setattr(tiles, "to_device", lambda tile, device: sent.append(tile) or to_device(tile, device))
    with gd.use_backend("threads", workers=1, device="cuda"):
        gd.glm(x, y)
    assert [tile.shape for tile in sent] == [y.shape]


@pytest.mark.parametrize("name", ["GLM step, whitened", "GLM means"])
def test_the_installations_own_check(cupy, name):
    actual, expected = execute("cuda:0", diagnostics._CHECKS[name], ("cuda:0",))
    assert_same(actual, expected, atol=diagnostics.TOLERANCE * abs(expected).max())


def test_benchmark(cupy, monkeypatch):
    monkeypatch.setattr(benchmarks, "GPU_SHAPE", (40, 2))
    with gd.use_backend("threads", workers=1, device="cuda"):
        benchmarks.test_logistic_on_a_gpu(cupy, race, "gpudds")
