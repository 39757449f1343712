"""Sparse arrays on GPUs, against dense NumPy."""

import sys
from importlib import import_module

import cupyx.scipy.sparse as real_sparse
import numpy as np
import pytest
from scipy import sparse

import gpudds as gd
from gpudds_kernels import sparse_centred
from gpudds_kernels.arrays import to_host
from gpudds_kernels.cuda import sparse_gram
from tests.gpu import standin
from tests.sparse.support import assert_matches, counts
from tests.support import assert_meets_contract, assert_same, centred

DENSE = counts(40, 7, np.geomspace(0.05, 1, 7)).toarray()
SHARDS = (12, 0, 1, 27)


class PretendCsr:
    """What gpudds uses of `cupyx.scipy.sparse.csr_array`, with its constructor's checks."""

    format = "csr"

    def __init__(self, arg1, shape):
        self.data, self.indices, self.indptr = arg1
        assert all(isinstance(part, standin.ndarray) and part.ndim == 1 for part in arg1)
        assert (len(self.indices), len(self.indptr)) == (len(self.data), shape[0] + 1)
        real_sparse._sputils.check_data_dtype(self.data.dtype)
        self.shape, self.dtype, self.nnz = shape, self.data.dtype, len(self.data)

    def tocsr(self):
        return self

    def get(self):
        return sparse.csr_array((self.data.get(), self.indices.get(), self.indptr.get()), self.shape)


@pytest.fixture(autouse=True)
def gpus(cupy, monkeypatch):
    if cupy is standin.cupy:
        module = standin.namespace(real_sparse, None, csr_array=PretendCsr)
        monkeypatch.setitem(sys.modules, "cupyx.scipy.sparse", module)
    with gd.use_backend("threads", device="cuda") as backend:
        yield backend


def place(dense=DENSE):
    return gd.asarray(sparse.csr_array(dense), shards=SHARDS)


def on_gpu(cupy, matrix):
    parts = tuple(map(cupy.asarray, (matrix.data, matrix.indices, matrix.indptr)))
    return import_module("cupyx.scipy.sparse").csr_array(parts, shape=matrix.shape)


@pytest.mark.parametrize("dtype", ["f8", "i2", "?"])
def test_shards_go_to_the_gpus_and_come_back(dtype):
    dense = DENSE.astype(dtype)
    x = place(dense)
    assert [f"cuda:{shard.data.device.id}" for shard in x.sharded.refs] == list(x.devices)
    assert_matches(x.repartition((0, 39, 1)), dense)
    assert_matches(x.repartition((3, 0, 4), axis=1), dense)
    assert_same(x.T.toarray().collect(), dense.T)
    parts = gd.bsp.run(lambda peer, part: part.get().toarray(), x).values
    np.testing.assert_array_equal(np.concatenate(parts), dense)


def test_takes_a_cupy_matrix_and_leaves_it_as_it_is(cupy):
    matrix = sparse.csr_array((np.arange(1.0, 7), [2, 0, 2, 1, 2, 1], [0, 3, 3, 6]), shape=(3, 3))
    given = on_gpu(cupy, matrix)
    assert_matches(gd.asarray(given, shards=2), matrix.toarray())
    assert given.indices.tolist() == [2, 0, 2, 1, 2, 1]
    scores = gd.prcomp(given).x
    assert isinstance(scores, cupy.ndarray)
    assert_same(to_host(scores)[:, :2], np.asarray(gd.prcomp(matrix.toarray()).x)[:, :2], atol=1e-13)


@pytest.mark.parametrize("dtype", ["f8", "i4", "u1"])
@pytest.mark.parametrize("function", [np.sum, np.mean, np.std, np.min, np.max, np.count_nonzero])
def test_statistics(function, dtype):
    dense = (abs(DENSE) if dtype == "u1" else DENSE).astype(dtype)
    for axis in (0, 1, None):
        assert_same(function(place(dense), axis), function(dense, axis), rtol=1e-14)


@pytest.mark.parametrize(("width", "dtype"), [((), "f8"), ((3,), "f4"), ((35,), "f8"), ((2,), "i8")])
def test_products(width, dtype):
    dense = DENSE.astype(dtype)
    right = np.random.default_rng(0).integers(-3, 4, (7, *width)).astype(dtype)
    x = place(dense)
    assert_same(x @ right, dense @ right)
    assert_same(x.T @ (x @ right), dense.T @ dense @ right)


def test_mapped_shards_stay_sparse():
    matrix = counts(9, 5, 0.5)
    x = gd.asarray(matrix, (4, 0, 5))
    assert_matches(
        gd.concatenate([gd.map_shards(lambda part: part, x), x]), np.vstack([matrix.toarray()] * 2)
    )


def test_preparation():
    x, factors = place(), np.arange(1.0, 41)[:, None]
    assert_matches(
        np.log1p(abs(x) / factors * np.arange(7)), np.log1p(abs(DENSE) / factors * np.arange(7)), 1e-15
    )
    assert_matches(x * (DENSE + 1), DENSE * (DENSE + 1))
    assert_matches((x > 2).astype("f4") - x[::-1], (DENSE > 2).astype("f4") - DENSE[::-1])
    assert_matches(x[x.max(1) > 3][:, [6, 0, 6, 3]], DENSE[DENSE.max(1) > 3][:, [6, 0, 6, 3]])
    assert_matches(x[3:20, 2:][:, []], DENSE[3:20, :0])
    assert_matches(x[[39, 2, 2, 20]], DENSE[[39, 2, 2, 20]])
    assert_same(x[:, 3], DENSE[:, 3])


@pytest.mark.parametrize("panel", [4, 2048])
def test_gram_kernel_in_panels_and_shares(monkeypatch, panel):
    monkeypatch.setattr(sparse_gram, "PANEL", panel)
    monkeypatch.setattr(sparse_centred, "GRAM_SHARE", 0.5)
    dense, weights = counts(220, 6, 0.4).toarray(), np.arange(220) % 3
    assert_same(
        gd.cov(sparse.csr_array(dense), weights=weights), np.cov(dense.T, fweights=weights), atol=1e-13
    )


def test_gram_kernel_with_rows_longer_than_a_warp():
    dense = counts(12, 45, 0.02).toarray()
    dense[5] = np.arange(45)
    assert_same(gd.cov(gd.asarray(sparse.csr_array(dense), shards=1)), np.cov(dense.T), atol=1e-12)


def test_principal_components(monkeypatch):
    monkeypatch.setitem(sparse_centred.BLOCK_VALUES, "cuda", 64)
    dense = DENSE.copy()
    dense[:, 6] += 1.7e9
    dense[:, 2] = dense[:, 3] - dense[:, 1]
    fit = gd.prcomp(place(dense))
    assert_meets_contract(fit.sdev, centred(dense))
    assert_same(fit.x, centred(dense) @ fit.rotation, atol=1e-12)
    options = {"rank": 2, "method": "randomized", "seed": 0, "retx": False}
    assert_same(gd.prcomp(place(dense), **options).sdev, fit.sdev[:2], rtol=1e-10)


def test_wide_and_incomplete_data():
    wide = counts(6, 11, 0.4).toarray()
    with_nan = sparse.csr_array(np.vstack([wide, np.full(11, np.nan)]))
    assert_meets_contract(gd.prcomp(with_nan, nan_policy="omit").sdev, centred(wide))
