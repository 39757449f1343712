"""QR, SVD and least squares beside NumPy, SciPy, Dask and CuPy."""

import numpy as np
import pytest
import scipy.linalg
from sklearn.utils.extmath import randomized_svd

import gpudds as gd
from benchmarks.test_gpu import cupy, finished  # noqa: F401
from benchmarks.test_pca import FORMS, data

GPU_SHAPE = 4_000_000, 64

CASES = [
    (240_000, 70, None),
    *((240_000, 70, form) for form in ("float32", "Fortran order", "rank-deficient")),
    *((n, p, None) for n, p in [(2_000_000, 9), (20_000, 500), (5_000, 33), (1_000, 10)]),
]


def matrix(n, p, form):
    return FORMS[form](data(n, p)) if form else data(n, p), f"{n:,} x {p}" + f", {form}" * bool(form)


def with_dask(function, x):
    array = pytest.importorskip("dask.array").from_array(x, (-(-len(x) // 24), -1), name=False)
    return pytest.importorskip("dask").compute(
        *getattr(pytest.importorskip("dask.array.linalg"), function)(array)
    )


@pytest.mark.parametrize("who", ["gpudds", "NumPy"])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_r(race, case, who):
    x, shape = matrix(*case)
    qr = gd.linalg.qr if who == "gpudds" else np.linalg.qr
    r = race(f"QR, R only, {shape}", who, lambda: qr(x, mode="r"), 6 if case == CASES[0] else None)
    assert abs(r[0, 0]) == pytest.approx(np.linalg.norm(x[:, 0].astype(float)), rel=1e-6)


SVDS = {
    "gpudds": gd.linalg.svd,
    "NumPy": lambda x: np.linalg.svd(x, full_matrices=False),
    "Dask": lambda x: with_dask("svd", x),
}


@pytest.mark.parametrize("who", SVDS)
@pytest.mark.parametrize("case", CASES, ids=str)
def test_svd(race, case, who):
    x, shape = matrix(*case)
    u, s, vh = race(f"Thin SVD with U, {shape}", who, lambda: SVDS[who](x), 4 if case == CASES[0] else None)
    if who == "gpudds":
        np.testing.assert_allclose(u.T @ u, np.eye(len(s)), atol=1e-13)
        np.testing.assert_allclose(u[:999] * s @ vh, x[:999], rtol=1e-12)


SOLVERS = {
    "gpudds": gd.linalg.lstsq,
    "NumPy": lambda x, y: np.linalg.lstsq(x, y)[0],
    "SciPy, gelsy": lambda x, y: scipy.linalg.lstsq(x, y, lapack_driver="gelsy")[0],
}


@pytest.mark.parametrize("who", SOLVERS)
@pytest.mark.parametrize(("n", "p"), [(240_000, 70), (2_000_000, 9), (1_000, 10)])
def test_lstsq(race, n, p, who):
    x, y = data(n, p), data(n, p) @ np.arange(p)
    solution = race(f"Least squares, {n:,} x {p}", who, lambda: SOLVERS[who](x, y))
    np.testing.assert_allclose(solution, np.arange(p), atol=1e-8)


@pytest.mark.parametrize("who", ["gpudds", "scikit-learn"])
def test_randomized_svd(race, who):
    x = data(20_000, 2_000)
    calls = {
        "gpudds": lambda: gd.linalg.randomized_svd(x, 10, seed=0),
        "scikit-learn": lambda: randomized_svd(x, 10, n_iter=7, random_state=0),
    }
    u, s, vh = race("Randomized SVD, 10 of 20,000 x 2,000", who, calls[who])
    np.testing.assert_allclose(u.T @ x @ vh.T, np.diag(s), atol=1e-10 * s[0])


@pytest.mark.parametrize("who", ["gpudds", "CuPy"])
def test_gpu_svd(cupy, race, who):  # noqa: F811
    n, p = GPU_SHAPE
    mixing = np.linalg.cholesky(0.9 ** np.abs(np.subtract.outer(np.arange(p), np.arange(p)))).T
    x = cupy.random.default_rng(0).standard_normal((n, p)) @ cupy.asarray(mixing) + 100
    svd = gd.linalg.svd if who == "gpudds" else cupy.linalg.svd
    work = f"GPU thin SVD with U, {n:,} x {p}, resident"
    u, s, vh = race(work, who, finished(cupy, lambda: svd(x, full_matrices=False)), 5, memory=False)
    np.testing.assert_allclose((u.T @ u).get(), np.eye(p), atol=1e-12)
    np.testing.assert_allclose(
        (u[:999] * cupy.asarray(s) @ cupy.asarray(vh)).get(), x[:999].get(), rtol=1e-11
    )
