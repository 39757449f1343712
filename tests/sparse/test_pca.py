import pickle

import numpy as np
import pytest
from hypothesis import given
from scipy import sparse
from sklearn.decomposition import PCA

import gpudds as gd
from gpudds.runtime import sparse_tiles
from gpudds_kernels import sparse_centred
from tests.sparse.support import counts, examples, placed
from tests.support import ROOT, assert_meets_contract, assert_same, centred, layouts, peak_bytes

pytestmark = pytest.mark.backends

N = 300


@pytest.fixture(autouse=True)
def _several_tiles_and_blocks(monkeypatch):
    monkeypatch.setitem(sparse_tiles.VIEWED_ENTRIES, "cpu", 2000)
    monkeypatch.setitem(sparse_centred.BLOCK_VALUES, "cpu", 200)


def mixed(n=N, p=12):
    """Columns from nearly empty to full."""
    return counts(n, p, np.geomspace(0.03, 1, p)).toarray() * np.random.default_rng(0).random((n, p))


def with_timestamps(n=N, p=12):
    dense = mixed(n, p)
    dense[:, 3] = 1.7e9 + np.sort(np.random.default_rng(1).random(n))
    return dense


def one_hot():
    return np.hstack([np.eye(9)[np.random.default_rng(2).integers(0, 9, N)] * 0.1, mixed(p=3)])


def nearly_dependent(gap):
    dense = mixed()
    dense[:, 0] = dense[:, 1] + gap * dense[:, 2] ** 2
    return dense


def full_in_some_shards():
    dense = mixed()
    dense[: N // 2, 0] = 1e6 + dense[: N // 2, -1]
    return dense


HARD = {
    "mixed": mixed(),
    "timestamps": with_timestamps(),
    "one-hot": one_hot(),
    "nearly dependent": nearly_dependent(1e-5),
    "dependent to 1e-10": nearly_dependent(1e-10),
    "full in some shards": full_in_some_shards(),
    "empty and constant columns": np.hstack([mixed(), np.zeros((N, 2)), np.full((N, 1), 0.1)]),
    "too large to square": mixed() * 1e170,
    "too small to square": mixed() * 1e-170,
    "float32": (mixed() + 100 * (mixed() > 0)).astype("f4"),
    "int8": counts(N, 12, dtype="i1").toarray() * np.int8(14),
    "wide": with_timestamps(N, 400),
}


@examples
@given(placed(least=2))
def test_covariance(pair):
    matrix, x = pair
    assert_same(gd.cov(x), np.cov(matrix.toarray().astype(float).T), atol=1e-12)


@pytest.mark.parametrize("shards", [None, *layouts(N)[2:4]])
@pytest.mark.parametrize("name", HARD)
def test_meets_the_accuracy_contract(name, shards):
    dense = HARD[name]
    matrix = sparse.csr_matrix(dense)
    fit = gd.prcomp(matrix if shards is None else gd.asarray(matrix, shards=shards))
    assert_meets_contract(fit.sdev, centred(dense))
    assert type(fit.x) is (np.ndarray if shards is None else gd.DArray)
    assert_same(fit.x, centred(dense) @ fit.rotation, atol=1e-12 * fit.sdev[0])
    assert_same(fit.predict(matrix[:7]), fit.predict(dense[:7]), atol=1e-12 * fit.sdev[0])


@pytest.mark.parametrize(
    "options",
    [{"scale": True}, {"center": False}, {"center": np.arange(12.0)}, {"method": "qr"}],
)
def test_options_give_the_dense_answer(options):
    ours, expected = (gd.prcomp(x, **options) for x in (sparse.csc_array(mixed()), mixed()))
    assert_same(ours.sdev, expected.sdev, rtol=1e-11)
    assert_same(ours.x, expected.x, atol=1e-9)


@pytest.mark.parametrize("method", ["randomized", "truncated"])
def test_approximate_methods_give_the_dense_answer(method):
    ours, expected = (
        gd.prcomp(gd.asarray(x, shards=(5, 0, N - 5)), rank=3, method=method, seed=1)
        for x in (sparse.csr_array(mixed()), mixed())
    )
    assert_same(ours.sdev, expected.sdev, rtol=1e-10)


@pytest.mark.parametrize("solver", ["full", "arpack"])
@pytest.mark.parametrize("shards", [1, 3])
def test_weights_repeat_rows(solver, shards):
    dense, weights = with_timestamps(N, 60), np.random.default_rng(3).integers(1, 4, N)
    weights[np.arange(N) % 10 > 0] = 0
    dense[weights == 0, 3] = 0  # The timestamps fill a tenth of the rows, but all of the weight.
    x, repeated = gd.asarray(sparse.csr_array(dense), shards=shards), centred(dense.repeat(weights, axis=0))
    assert_same(gd.cov(x, weights=weights), np.cov(repeated.T), atol=1e-13)
    fit = gd.PCA(4, svd_solver=solver).fit(x, weights=weights)
    assert_same(fit.singular_values_, np.linalg.svd(repeated, compute_uv=False)[:4], rtol=1e-11)


def test_correlation():
    assert_same(
        gd.corr(sparse.coo_array(with_timestamps())), np.corrcoef(centred(with_timestamps()).T), atol=1e-13
    )


@pytest.mark.parametrize("solver", ["auto", "arpack"])
def test_the_estimator_agrees_with_scikit_learn(solver):
    dense = with_timestamps(N, 60)
    matrix, shifted = sparse.csr_array(dense), dense - dense[0]
    ours, theirs = gd.PCA(4, svd_solver=solver), PCA(4, svd_solver="full")
    assert_same(ours.fit_transform(matrix), theirs.fit_transform(shifted), atol=1e-7)
    assert ours.method_ == ("iterative" if solver == "arpack" else "covariance")
    assert_same(ours.explained_variance_, theirs.explained_variance_, rtol=1e-11)
    assert_same(ours.explained_variance_ratio_, theirs.explained_variance_ratio_, rtol=1e-11)
    assert_same(ours.score_samples(matrix), theirs.score_samples(shifted), rtol=1e-7)
    assert_same(pickle.loads(pickle.dumps(ours)).transform(matrix), ours.transform(dense), atol=1e-11)


def test_partial_fit():
    dense, fit = HARD["empty and constant columns"], gd.PCA()
    for rows in (slice(0, 1), slice(1, 8), slice(8, N)):
        fit.partial_fit(sparse.csr_array(dense[rows]))
    assert_meets_contract(np.sqrt(fit.explained_variance_), centred(dense))


def test_bad_values_are_named_or_dropped():
    dense = mixed()
    dense[200, 1] = dense[250, -1] = np.nan
    x, complete = gd.asarray(sparse.csr_array(dense), shards=3), np.delete(dense, [200, 250], axis=0)
    for function in (gd.cov, gd.prcomp, gd.prcomp(complete).predict):
        with pytest.raises(ValueError, match=r"NaN\) at row 200, column 1"):
            function(x)
    fit = gd.prcomp(x, nan_policy="omit")
    assert_meets_contract(fit.sdev, centred(complete))
    assert (fit.n_dropped, np.flatnonzero(np.isnan(fit.x.collect()[:, 0])).tolist()) == (2, [200, 250])
    with pytest.raises(ValueError, match="column 12 is constant"):
        gd.corr(sparse.csr_array(HARD["empty and constant columns"]))
    with pytest.raises(TypeError, match="sparse"):
        gd.linalg.qr(x)


def test_two_runs_give_the_same_bits():
    x = gd.asarray(sparse.csr_array(mixed()), shards=5)
    assert_same(gd.prcomp(x).x, gd.prcomp(x).x)


def test_the_gram_kernel_over_several_runs(monkeypatch):
    monkeypatch.undo()
    matrix = counts(6000, 40, 0.15)
    assert_same(gd.cov(gd.asarray(matrix, shards=1)), np.cov(matrix.toarray().T), atol=1e-13)


@pytest.mark.parametrize("n", [600, 6000])
def test_many_columns_need_no_square_matrix_and_no_dense_copy(monkeypatch, n):
    monkeypatch.undo()
    p, rng = 6000, np.random.default_rng(0)
    matrix = sparse.random_array((n, p), density=0.004, format="csr", rng=rng) * (1 + np.arange(p)) ** -0.7
    x, fit = gd.asarray(matrix, shards=2), gd.PCA(3)
    assert peak_bytes(lambda: fit.fit(x)) < 25e6
    assert_same(fit.singular_values_, PCA(3, svd_solver="arpack").fit(matrix).singular_values_, rtol=1e-9)


def test_the_manuals_example_agrees_with_dense_numpy():
    names = {}
    exec((ROOT / "docs/sparse.md").read_text().split("```python")[1].split("```")[0], names)
    x = names["counts"].toarray()
    x = x[(x > 0).sum(1) >= 60]
    x = x[:, (x > 0).sum(0) >= 3]
    x = np.log1p(x / x.sum(1, keepdims=True) * 1e4)
    x = x[:, np.sort(np.argsort(x.var(0))[-200:])]
    assert 1000 < len(x) < 2000
    assert_same(names["scores"], PCA(20, svd_solver="full").fit_transform(x / x.std(0, ddof=1)), atol=1e-8)


def test_randomized_svd():
    u, s, vh = gd.linalg.randomized_svd(sparse.csr_array(mixed()), 3, seed=0)
    assert_same(s, np.linalg.svd(mixed(), compute_uv=False)[:3], rtol=1e-12)
    assert_same(u * s, mixed() @ vh.T, atol=1e-12)
