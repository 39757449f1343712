"""The decompositions and their kernels on GPUs."""

import pickle

import numpy as np
import pytest

import gpudds as gd
from benchmarks import test_linalg as benchmarks
from gpudds_kernels import operations
from gpudds_kernels.arrays import to_host
from gpudds_kernels.cuda import gram
from tests.gpu.test_api import on_cpu
from tests.gpu.test_benchmarks import race
from tests.linalg.kernel_checks import check_kernels
from tests.support import assert_same, correlated


@pytest.mark.parametrize(
    ("n", "p", "dtype", "order"),
    [
        (513, 1, "f8", "C"),
        (170, 3, "f4", "F"),
        (100, 7, "i2", "C"),
        (32 * 9 + 1, 16, "f8", "C"),
        (33, 40, "f8", "F"),
        (2, 130, "f8", "C"),
    ],
)
def test_kernels(cupy, n, p, dtype, order):
    check_kernels(cupy, n, p, dtype, order)


def test_weighted_gram_by_syrk(cupy, monkeypatch):
    monkeypatch.setattr(gram, "PANELLED_COLUMNS", 0)
    x, weights = np.arange(9.0 * 130).reshape(9, 130), np.arange(9.0) ** 2
    sums, products = operations.shifted_gram(cupy.asarray(x), np.zeros(130), cupy.asarray(weights))
    assert_same(sums, weights @ x)
    assert_same(products, x.T * weights @ x)


@pytest.mark.parametrize("p", [1, 8, 10, 64, 70, 128, 200])
def test_kernels_at_size(hardware, p):
    check_kernels(hardware, 4_000_000 // p + 1, p)


X = correlated(70, 9) + 100
WIDE = correlated(9, 70) + 100


@pytest.fixture(params=["host", "device", "sharded"])
def place(request, cupy):
    """Turn a NumPy array into one of the kinds of input, for a worker on each card."""
    with gd.use_backend("threads", device="cuda"):
        kinds = {"host": np.asarray, "device": cupy.asarray}
        yield kinds.get(request.param, lambda x: gd.asarray(x, (len(x) // 2, 0, len(x) - len(x) // 2)))


@pytest.mark.parametrize("data", [X, X[:, [0, 1, 1]], WIDE], ids=["plain", "deficient", "wide"])
def test_svd(place, data):
    x = place(data)
    u, s, vh = gd.linalg.svd(x)
    assert type(u) is type(x)
    u = to_host(u)
    assert_same(u.T @ u, np.eye(len(s)), atol=1e-13)
    assert_same(u * s @ vh, data, rtol=1e-13)


def test_qr_and_lstsq(place):
    q, r = gd.linalg.qr(place(X))
    assert_same(to_host(q) @ r, X, rtol=1e-13)
    assert_same(gd.linalg.qr(place(X), "r"), r, atol=1e-11)
    assert_same(gd.linalg.lstsq(place(X), place(X @ np.arange(9.0))), np.arange(9.0), atol=1e-10)


def test_randomized_svd(place):
    u, s, vh = gd.linalg.randomized_svd(place(X), 2, seed=1)
    expected = on_cpu(gd.linalg.svd, X)
    assert_same(to_host(u) * s @ vh, expected.U[:, :2] * expected.S[:2] @ expected.Vh[:2], rtol=1e-11)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (X, {}),
        (X[:, [0, 1, 2, 1]], {}),
        (X * 1e200, {}),
        (WIDE, {"scale": True}),
        (X, {"method": "truncated", "rank": 9}),
    ],
    ids=["plain", "deficient", "householder", "wide", "truncated"],
)
def test_weights_and_missing_values(place, data, options):
    data, weights = data.copy(), np.arange(len(data)) % 3 + 0.5
    data[4, 1] = np.nan
    options = {"rank": 3, "nan_policy": "omit", **options}
    fit = gd.prcomp(place(data), weights=place(weights), **options)
    expected = on_cpu(gd.prcomp, data, weights=weights, **options)
    assert fit.n_dropped == 1
    assert_same(fit.sdev, expected.sdev, atol=1e-12 * fit.sdev[0])
    assert_same(to_host(fit.x), expected.x, atol=1e-10 * fit.sdev[0])


def test_wide_data_split_by_columns(cupy):
    with gd.use_backend("threads", device="cuda"):
        scores = gd.PCA(3).fit_transform(gd.asarray(WIDE, (30, 0, 40), axis=1)).collect()
    assert_same(scores, on_cpu(gd.PCA(3).fit_transform, WIDE), atol=1e-11)


def test_the_estimator_pickles_for_a_cpu(place):
    data = X.astype(np.float32)
    x, fit, expected = place(data), gd.PCA(3, whiten=True), on_cpu(gd.PCA(3, whiten=True).fit, data)
    scores = fit.fit_transform(x)
    assert type(scores) is type(x)
    assert_same(to_host(scores), on_cpu(pickle.loads(pickle.dumps(fit)).transform, data), atol=1e-6)
    restored = on_cpu(expected.inverse_transform, to_host(scores))
    assert_same(to_host(fit.inverse_transform(scores)), restored, rtol=1e-6)
    assert_same(to_host(fit.score_samples(x)), on_cpu(expected.score_samples, data), rtol=1e-10)
    batched = gd.PCA(3).partial_fit(place(data[:2])).partial_fit(place(data[2:]))
    assert_same(batched.components_, expected.components_, atol=1e-11)


def test_iteration(place):
    data = correlated(60, 50) + 100
    fit = gd.PCA(2, svd_solver="arpack").fit(place(data))
    assert fit.method_ == "iterative"
    assert_same(fit.components_, on_cpu(gd.PCA(2).fit, data).components_, atol=1e-9)


def test_the_noise_beside_a_dominant_column(cupy):
    data, weights = correlated(12, 48) * np.append(1e7, np.ones(47)), np.arange(12) % 3 + 1
    with gd.use_backend("threads", workers=1, device="cuda"):
        fit = gd.PCA(1, svd_solver="arpack").fit(cupy.asarray(data), weights=weights)
    assert_same(fit.noise_variance_, on_cpu(gd.PCA(1).fit, data, weights=weights).noise_variance_, rtol=1e-7)


@pytest.mark.parametrize("who", ["gpudds", "CuPy"])
def test_the_svd_benchmark_runs(cupy, monkeypatch, who):
    monkeypatch.setattr(benchmarks, "GPU_SHAPE", (64, 9))
    with gd.use_backend("threads", workers=1, device="cuda"):
        benchmarks.test_gpu_svd(cupy, race, who)
