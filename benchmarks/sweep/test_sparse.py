"""Sparse arrays, beside SciPy and scikit-learn. Each form stores about a million values, unless it is tiny.

Our sums and products add up in 64 bits, so for those the peer converts its matrix first.
"""

from functools import cache, lru_cache, partial

import numpy as np
import pytest
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize
from sklearn.utils.sparsefuncs import mean_variance_axis

import gpudds as gd
from benchmarks.sweep.forms import ON_CLUSTERS, TEN_TIMES, USUAL

FORMS = {
    "tiny": (60, 20, 0.2, "f8", None),
    USUAL: (200_000, 17, 0.3, "f8", None),
    TEN_TIMES: (2_000_000, 17, 0.3, "f8", None),
    "200 columns": (100_000, 200, 0.05, "f8", None),
    "20,000 columns": (5_000, 20_000, 0.01, "f8", None),
    "float32": (100_000, 200, 0.05, "f4", None),
    "integers": (100_000, 200, 0.05, "i4", None),
    "1,000 shards": (100_000, 200, 0.05, "f8", 1000),
}


@lru_cache(maxsize=2)
def _matrix(form, seed):
    rows, columns, density, dtype, _ = FORMS[form]
    rng = np.random.default_rng(seed)
    places = rng.geometric(density, int(rows * columns * density)).cumsum() - 1
    places = places[places < rows * columns]
    indptr = places.searchsorted(np.arange(rows + 1) * columns).astype(np.int32)
    values = (1 + 9 * rng.random(len(places))).astype(dtype)
    return sparse.csr_array((values, (places % columns).astype(np.int32), indptr), (rows, columns))


def _operands(form, seed=0):
    if gd.current_backend().name != "threads" and form not in ON_CLUSTERS:
        pytest.skip("timed on threads only")
    return gd.asarray(matrix := _matrix(form, seed), FORMS[form][-1]), matrix


@cache
def _dense(*shape):
    return np.random.default_rng(0).standard_normal(shape)


@cache
def _chosen(length):
    return _dense(length) > 0.43


@cache
def _shuffled(length):
    return np.random.default_rng(0).permutation(length)


def _wide(x):
    return x.astype(np.float64, copy=False)


def _same(function):
    return function, function


def _viewed_rows(x, start, stop):
    """SciPy's own slices copy. Ours are views, so the peer's is too."""
    indptr = x.indptr[start : stop + 1]
    entries = slice(indptr[0], indptr[-1])
    return sparse.csr_array(
        (x.data[entries], x.indices[entries], indptr - indptr[0]), (stop - start, x.shape[1])
    )


def _without_zeros(x):
    """Like ours, it copies only if there is a zero to remove."""
    if x.data.astype(bool).all():
        return x
    (x := x.copy()).eliminate_zeros()
    return x


def _covariance(x):
    x, n = _wide(x), x.shape[0]
    mean = x.mean(axis=0)
    return ((x.T @ x).toarray() - n * np.outer(mean, mean)) / (n - 1)


ONE = {
    "x @ vector": _same(lambda x: x @ _dense(x.shape[1])),
    "x @ 10 columns": _same(lambda x: x @ _dense(x.shape[1], 10)),
    "x.T @ vector": _same(lambda x: x.T @ _dense(x.shape[0])),
    "x.T @ 10 columns": _same(lambda x: x.T @ _dense(x.shape[0], 10)),
    "sum": (lambda x: x.sum(), lambda x: x.data.sum(dtype=np.float64)),
    "row sums": (lambda x: x.sum(axis=1), lambda x: _wide(x).sum(axis=1)),
    "column sums": (lambda x: x.sum(axis=0), lambda x: _wide(x).sum(axis=0)),
    "column means": (lambda x: x.mean(axis=0), lambda x: _wide(x).mean(axis=0)),
    "column variances": (lambda x: x.var(axis=0), lambda x: mean_variance_axis(_wide(x), 0)[1]),
    "row deviations": (lambda x: x.std(axis=1), lambda x: mean_variance_axis(_wide(x), 1)[1] ** 0.5),
    "max": _same(lambda x: x.max()),
    "column maxima": (lambda x: x.max(axis=0), lambda x: x.max(axis=0).toarray()),
    "row minima": (lambda x: x.min(axis=1), lambda x: x.min(axis=1).toarray()),
    "count_nonzero": _same(lambda x: x.count_nonzero()),
    "column counts": _same(lambda x: x.count_nonzero(axis=0)),
    "row counts": _same(lambda x: x.count_nonzero(axis=1)),
    "x * 2": _same(lambda x: x * 2),
    "x * row": (lambda x: x * _dense(x.shape[1]), lambda x: x @ sparse.diags_array(_dense(x.shape[1]))),
    "rows scaled to sum 1": (lambda x: x / x.sum(axis=1, keepdims=True), lambda x: normalize(x, "l1")),
    "log1p": (np.log1p, lambda x: x.log1p()),
    "x > 5": _same(lambda x: x > 5),
    "clip": (lambda x: x.clip(0, 5), lambda x: x.minimum(5)),
    "round": (lambda x: x.round(), lambda x: x.rint()),
    "astype": _same(lambda x: x.astype(np.int64)),
    "copy": _same(lambda x: x.copy()),
    "without_zeros": (lambda x: x.without_zeros(), _without_zeros),
    "a run of rows": (lambda x: x[10:-10], lambda x: _viewed_rows(x, 10, x.shape[0] - 10)),
    "a third of the rows": _same(lambda x: x[_chosen(x.shape[0])]),
    "shuffled rows": _same(lambda x: x[_shuffled(x.shape[0])]),
    "one row": (lambda x: x[7], lambda x: x[7:8].toarray()[0]),
    "one column": (lambda x: x[:, 7], lambda x: x[:, 7:8].toarray()[:, 0]),
    "a run of columns": _same(lambda x: x[:, 3:-3]),
    "a third of the columns": _same(lambda x: x[:, _chosen(x.shape[1])]),
    "collect": (lambda x: x.collect(), lambda x: x.copy()),
    "split by columns": (lambda x: x.repartition(axis=1), lambda x: x.tocsc()),
}
NARROW = {
    "toarray": _same(lambda x: x.toarray()),
    "cov": (gd.cov, _covariance),
    "PCA.fit": (
        lambda x: gd.PCA(2).fit(x).explained_variance_,
        lambda x: PCA(2, svd_solver="covariance_eigh").fit(_wide(x)).explained_variance_,
    ),
}
TWO = {
    "x + y": _same(lambda x, y: x + y),
    "x - y": _same(lambda x, y: x - y),
    "x * y": _same(lambda x, y: x * y),
    "maximum": (np.maximum, lambda x, y: x.maximum(y)),
    "x != y": _same(lambda x, y: x != y),
    "vstack": (lambda x, y: np.vstack([x, y]), lambda x, y: sparse.vstack([x, y], "csr")),
    "hstack": (lambda x, y: np.hstack([x, y]), lambda x, y: sparse.hstack([x, y], "csr")),
}


def _assert_close(ours, theirs):
    ours = ours.collect() if isinstance(ours, gd.DArray) else ours
    if sparse.issparse(ours):  # A product with a random vector shows any difference.
        ours, theirs = (each @ _dense(each.shape[1]) for each in (ours, theirs))
    np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("name", ONE | NARROW | TWO)
@pytest.mark.parametrize("form", FORMS)
def test_operation(sweep, form, name):
    if name in NARROW and FORMS[form][1] > 200:
        pytest.skip("too wide for this function")
    own, other = zip(*(_operands(form, seed) for seed in range(1 + (name in TWO))), strict=True)
    ours, peer = (ONE | NARROW | TWO)[name]
    shards = len(own[0].shard_sizes)
    _assert_close(*sweep(f"sparse {name}", form, partial(ours, *own), partial(peer, *other), shards=shards))


@pytest.mark.parametrize("kind", ["csr", "csc", "coo"])
@pytest.mark.parametrize("form", FORMS)
def test_asarray(sweep, form, kind):
    matrix, shards = _operands(form)[1].asformat(kind), FORMS[form][-1]
    calls = partial(gd.asarray, matrix, shards), partial(matrix.tocsr, copy=True)
    _assert_close(*sweep(f"asarray of {kind}", form, *calls, shards=shards or 1))
