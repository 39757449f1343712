"""k-means and its kernels on GPUs."""

import pickle

import numpy as np
import pytest

import gpudds as gd
from benchmarks import test_kmeans as benchmarks
from gpudds.models.kmeans import lloyd, starts
from gpudds.runtime import tiles
from gpudds_kernels.arrays import is_cuda, to_host
from gpudds_kernels.cuda import kmeans
from tests.gpu.test_benchmarks import race
from tests.models.kmeans_checks import blobs, check_kernels, check_skipping
from tests.support import assert_same

X = blobs(48, 2, 3)


@pytest.mark.parametrize(
    ("n", "p", "k", "dtype", "order"),
    [(530, 1, 2, "f8", "C"), (131, 3, 18, "f4", "F"), (40, 18, 3, "i2", "C"), (5, 130, 1, "f8", "C")],
)
def test_kernels(cupy, monkeypatch, n, p, k, dtype, order):
    monkeypatch.setattr(kmeans, "SCRATCH_BYTES", 4000)
    x = np.asarray(9 * blobs(n, p, k), dtype, order)
    check_kernels(cupy, x, np.ascontiguousarray(x[:k], np.float64))


def test_reversed_rows_and_skipping(cupy):
    check_kernels(cupy, X, X[:4], lambda x: x[::-2])
    check_skipping(cupy)


@pytest.mark.parametrize(("p", "k"), [(1, 3), (16, 16), (33, 40), (200, 7)])
def test_kernels_at_size(hardware, p, k):
    x = blobs(20_000_000 // (p * k) + 1, p, k)
    check_kernels(hardware, x, x[:k])


@pytest.mark.parametrize(
    ("kind", "init"), [("host", "random"), ("device", np.array([[0, 0], [99, 99]])), ("sharded", "k-means||")]
)
def test_equals_the_cpu(cupy, monkeypatch, kind, init):
    monkeypatch.setattr(starts, "GATHERED_VALUES", 0)
    monkeypatch.setattr(lloyd, "KEPT_VALUES", 0)
    weights, options = np.arange(48) % 3, {"init": init, "n_init": 1, "max_iter": 3, "random_state": 1}
    with gd.use_backend("threads", device="cpu"):
        expected = gd.KMeans(2, **options).fit(X, sample_weight=weights)
    with gd.use_backend("threads", device="cuda"):
        x = {"host": np.asarray, "device": cupy.asarray, "sharded": lambda x: gd.asarray(x, (9, 0, 39))}[
            kind
        ](X)
        fit = gd.KMeans(2, **options).fit(x, sample_weight=weights)
        assert_same(fit.cluster_centers_, expected.cluster_centers_, 1e-12)
        assert_same(fit.within_ss_, expected.within_ss_, 1e-12)
        for labels in (fit.labels_, fit.predict(x)):
            assert type(labels) is type(x)
            assert_same(to_host(labels), expected.labels_)
        assert_same(to_host(fit.transform(x)), expected.transform(X), 1e-12)
        assert fit.score(x, sample_weight=weights) == pytest.approx(-expected.inertia_, rel=1e-12)
        loaded = pickle.loads(pickle.dumps(fit))
    assert not any(map(is_cuda, vars(loaded).values()))
    with gd.use_backend("threads", device="cpu"):
        assert_same(loaded.predict(X), expected.labels_)


def test_first_centres_on_a_gpu_are_pickled_on_the_host(cupy):
    assert type(pickle.loads(pickle.dumps(gd.KMeans(2, init=cupy.asarray(X[:2])))).init) is np.ndarray


def test_host_rows_are_sent_to_the_card_once(pretend, monkeypatch):
    monkeypatch.setattr(lloyd, "KEPT_VALUES", 0)
    sent, to_device = [], tiles.to_device
    monkeypatch.setattr(tiles, "to_device", lambda tile, device: sent.append(tile) or to_device(tile, device))
    with gd.use_backend("threads", workers=1, device="cuda"):
        assert gd.KMeans(2, init=X[:2], max_iter=2).fit(X).n_iter_ == 2
    assert not sent


def test_a_bad_value_is_named(cupy):
    x = np.where(np.arange(48)[:, None] == 30, np.inf, X)
    with gd.use_backend("threads", device="cuda"), pytest.raises(ValueError, match=r"\(inf\) at row 30"):
        gd.KMeans(2, init=X[:2]).fit(cupy.asarray(x))


@pytest.mark.parametrize("who", benchmarks.ON_A_GPU)
def test_benchmark(cupy, monkeypatch, who):
    monkeypatch.setattr(benchmarks, "STEPS", 2)
    with gd.use_backend("threads", workers=1, device="cuda"):
        benchmarks.test_on_a_gpu(cupy, race, 40, 2, 3, "f4", who)
