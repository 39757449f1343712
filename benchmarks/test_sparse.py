"""Sparse PCA against scikit-learn, and the preparation of counts against SciPy and scikit-learn."""

from functools import cache

import numpy as np
import pytest
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize
from sklearn.utils.sparsefuncs import mean_variance_axis

import gpudds as gd


@cache
def uniform(n, p, density):
    return sparse.random_array((n, p), density=density, format="csr", rng=0)


@cache
def cells(n, p, density):
    """float32 counts in ten groups of rows, with columns from nearly empty to full."""
    rng, blocks = np.random.default_rng(0), []
    rates = rng.lognormal(0, 1.5, p)
    for _ in range(10):
        own = rates * rng.lognormal(0, 0.5, p)
        draws = rng.multinomial(int(1.5 * density * p) * n // 10, own / own.sum())
        columns = np.arange(p, dtype=np.int32).repeat(draws)
        rows = rng.integers(0, n // 10, len(columns), np.int32)
        blocks.append(sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), (n // 10, p)))
    return sparse.vstack(blocks, "csr")


FITS = {
    "200,000 x 2,000 at 2%": (uniform, 200_000, 2_000, 0.02, 50),
    "100,000 x 2,000 float32 counts at 10%": (cells, 100_000, 2_000, 0.1, 50),
    "50,000 x 20,000 float32 counts at 2%": (cells, 50_000, 20_000, 0.02, 20),
    "1,000,000 x 101 at 5%": (uniform, 1_000_000, 101, 0.05, 10),
    "2,000 x 300 at 5%": (uniform, 2_000, 300, 0.05, 10),
}


@pytest.mark.parametrize("solver", ["gpudds", "covariance_eigh", "arpack"])
@pytest.mark.parametrize("work", FITS)
def test_pca(race, work, solver):
    make, n, p, density, k = FITS[work]
    if solver == "covariance_eigh" and p > 10_000:
        pytest.skip("its matrix takes gigabytes")
    x = make(n, p, density)
    model = gd.PCA(k) if solver == "gpudds" else PCA(k, svd_solver=solver)
    name = solver if solver == "gpudds" else f"scikit-learn {solver}"
    required = 2 if work.startswith("200,000") else None
    fit = race(f"Sparse PCA({k}), {work}", name, lambda: model.fit(x), required)
    scores = x @ fit.components_.T.astype(np.float64)
    rtol = 1e-9 if solver == "gpudds" else 1e-2
    np.testing.assert_allclose(fit.explained_variance_, scores.var(axis=0, ddof=1), rtol=rtol)


def _same(function):
    return function, function


@cache
def _dense(*shape):
    return np.random.default_rng(0).standard_normal(shape)


STEPS = {
    "x @ vector": _same(lambda x: x @ _dense(x.shape[1])),
    "x @ 50 columns": _same(lambda x: x @ _dense(x.shape[1], 50)),
    "x.T @ vector": _same(lambda x: x.T @ _dense(x.shape[0])),
    "x.T @ 50 columns": _same(lambda x: x.T @ _dense(x.shape[0], 50)),
    "row sums": _same(lambda x: x.sum(axis=1)),
    "column sums": _same(lambda x: x.sum(axis=0)),
    "column counts": _same(lambda x: x.count_nonzero(axis=0)),
    "column maxima": (lambda x: x.max(axis=0), lambda x: x.max(axis=0).toarray()),
    "column variances": (lambda x: x.var(axis=0), lambda x: mean_variance_axis(x, 0)[1]),
    "rows scaled to sum 1": (lambda x: x / x.sum(axis=1, keepdims=True), lambda x: normalize(x, "l1")),
    "log1p": (np.log1p, lambda x: x.log1p()),
    "a third of the columns": _same(lambda x: x[:, _dense(x.shape[1]) > 0.43]),
    "a third of the rows": _same(lambda x: x[_dense(x.shape[0]) > 0.43]),
    "x + log1p(x)": (lambda x: x + np.log1p(x), lambda x: x + x.log1p()),
}


def _values(result):
    result = result.collect() if isinstance(result, gd.DArray) else result
    return result.data if sparse.issparse(result) else result


@pytest.mark.parametrize("name", ["gpudds", "SciPy or scikit-learn"])
@pytest.mark.parametrize("step", STEPS)
def test_preparation(race, step, name):
    matrix, (ours, theirs) = uniform(200_000, 2_000, 0.02), STEPS[step]
    function, x = (ours, gd.asarray(matrix)) if name == "gpudds" else (theirs, matrix)
    result = race(f"Sparse {step}, 200,000 x 2,000 at 2%", name, lambda: function(x))
    np.testing.assert_allclose(_values(result), _values(theirs(matrix)), rtol=1e-10, atol=1e-10)
