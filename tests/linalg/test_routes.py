"""Wide data, the iterative solver, and the two approximations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpudds as gd
from gpudds.linalg import iterative
from tests.support import (
    assert_meets_contract,
    assert_same,
    centred,
    correlated,
    layouts,
    peak_bytes,
    with_singular_values,
)


def assert_leading_are_exact(fit, x):
    exact, k = np.linalg.svd(centred(x), compute_uv=False), fit.n_components_
    error = np.abs(fit.singular_values_ - exact[:k])
    np.testing.assert_array_less(error, np.maximum(1e-9 * exact[:k], 1e-13 * exact[0]))
    assert_same(fit.components_ @ fit.components_.T, np.eye(k), atol=1e-13)
    scores = centred(x) @ fit.components_.T
    assert_same(scores.T @ scores, np.diag(exact[:k] ** 2), atol=1e-12 * exact[0] ** 2)
    assert_same(np.linalg.norm(scores, axis=0), exact[:k], rtol=1e-9, atol=1e-13 * exact[0])
    assert_same(fit.explained_variance_ratio_, exact[:k] ** 2 / (exact**2).sum(), atol=1e-12)


@given(
    rows=st.integers(2, 40),
    digits=st.floats(0, 18),
    offset=st.sampled_from([0, 1, 1e9]),
    axis=st.sampled_from([0, 1]),
    scale=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_wide_data_at_any_condition_number(rows, digits, offset, axis, scale, seed):
    rng = np.random.default_rng(seed)
    values = np.geomspace(1e3, 10 ** (3 - digits), rows)
    x = with_singular_values(int(rng.integers(rows + 1, 900)), values, seed).T + offset
    exact = centred(x) / (centred(x).std(axis=0, ddof=1) if scale else 1)
    array = gd.asarray(x, int(rng.integers(1, 6)), axis)
    fit = gd.prcomp(array, scale=scale)
    assert_meets_contract(fit.sdev, exact)
    assert_same(fit.rotation.T @ fit.rotation, np.eye(rows), atol=1e-13)
    assert_same(fit.x.collect() @ fit.rotation.T, exact, atol=1e-11 * np.abs(exact).max())
    assert_leading_are_exact(gd.PCA(int(rng.integers(1, rows + 1))).fit(array), x)


@pytest.mark.backends
def test_wide_data_split_by_columns_stays_where_it_is(monkeypatch):
    x = correlated(12, 300) + 50
    array, expected = gd.asarray(x, (100, 0, 200), axis=1), gd.prcomp(x, weights=np.arange(12), rank=5)
    monkeypatch.delattr(gd.DArray, "repartition")
    fit = gd.prcomp(array, weights=np.arange(12), rank=5)
    assert_same(fit.rotation, expected.rotation, atol=1e-12)
    assert_same(fit.x, expected.x, atol=1e-11)
    assert_same(gd.linalg.svd(array).S, np.linalg.svd(x, compute_uv=False), rtol=1e-12)


@pytest.mark.parametrize("axis", [0, 1])
def test_wide_data_is_not_copied(axis):
    array = gd.asarray(np.random.default_rng(0).standard_normal((200, 100_000)), 4, axis)
    assert peak_bytes(lambda: gd.PCA(3).fit_transform(array)) < array.nbytes / 3
    assert peak_bytes(lambda: gd.prcomp(array, rank=3)) < array.nbytes / 3


def test_wide_data_with_bad_columns():
    x = correlated(5, 40)
    x[:, 30] = 2
    with pytest.raises(ValueError, match="column 30 is constant"):
        gd.prcomp(x, scale=True)
    x[3, 20] = np.inf
    with pytest.raises(ValueError, match="row 3, column 20"):
        gd.prcomp(gd.asarray(x, 3, axis=1))
    assert_same(gd.prcomp(np.ones((3, 9))).sdev, np.zeros(3))


SPECTRA = {
    "flat": np.linspace(1, 0.99, 150),
    "falling": 0.9 ** np.arange(150.0),
    "steep": 0.03 ** np.arange(150.0),
    "tied": np.append(np.ones(20), np.full(130, 0.5)),
    "one large": np.append(1e9, np.linspace(1, 0.5, 149)),
    "three levels": np.concatenate([[1, 1], [1e-6] * 3, np.linspace(1e-11, 0, 145)]),
    "near the switch": np.append([1, 4e-3, 3.2e-3], np.linspace(3.1e-3, 1e-3, 147)),
    "of rank three": np.append([3.0, 2, 1], np.zeros(147)),
}


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("spectrum", SPECTRA)
def test_iteration_meets_the_contract(spectrum, wide):
    x = with_singular_values(400, SPECTRA[spectrum])
    x = x.T if wide else x
    fit = gd.PCA(10, svd_solver="arpack").fit(x)
    assert fit.method_ == "iterative"
    assert_leading_are_exact(fit, x)


@pytest.mark.parametrize("case", ["one varying column", "one-hot", "timestamps", "tiny", "few rows"])
def test_iteration_on_awkward_data(case):
    x = correlated(300, 100)
    x = {
        "one varying column": x * (np.arange(100) == 0),
        "one-hot": np.eye(100, dtype=bool)[np.arange(300) % 100],
        "timestamps": x + 1.7e9,
        "tiny": x * 1e-120,
        "few rows": x[:5],
    }[case]
    assert_leading_are_exact(gd.PCA(5, svd_solver="arpack").fit(x), x)


@pytest.mark.backends
def test_iteration_gives_one_answer_on_every_layout():
    x = correlated(200, 60) + 100
    expected = gd.PCA(3).fit(x)
    for shards in layouts(200)[1:4]:
        fit = gd.PCA(3, svd_solver="arpack").fit(gd.asarray(x, shards))
        assert_same(fit.components_, expected.components_, atol=1e-9)
        assert fit.noise_variance_ == pytest.approx(expected.noise_variance_, rel=1e-12)


def test_two_long_sides_make_no_square_matrix():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((3000, 3000), np.float32)
    x[:, :2] *= 30
    fit = gd.PCA(2)
    assert peak_bytes(lambda: fit.fit(x)) < 8 * 3000**2 / 4
    assert fit.method_ == "iterative"


def test_iteration_never_returns_an_unsettled_answer(monkeypatch):
    monkeypatch.setattr(iterative, "MOST_PASSES", 3)
    with pytest.raises(gd.GpuddsError, match="did not settle"):
        gd.PCA(2, svd_solver="arpack").fit(with_singular_values(400, SPECTRA["flat"]))


@pytest.mark.backends
@pytest.mark.parametrize("options", [{}, {"scale": True}, {"center": False}])
def test_randomized(options):
    x = with_singular_values(300, 0.7 ** np.arange(50.0)) + 0.01
    exact = gd.prcomp(x, rank=3, **options)
    fit = gd.prcomp(gd.asarray(x, 4), rank=3, method="randomized", **options)
    assert fit.method == "randomized"
    assert_same(fit.x, exact.x, atol=1e-9)
    assert_same(fit.summary().importance, exact.summary().importance[:, :3], rtol=1e-9)
    assert_same(
        gd.prcomp(gd.asarray(x, 4), rank=3, method="randomized", seed=fit.seed, **options).sdev, fit.sdev
    )


@given(
    rank=st.integers(1, 12),
    shards=st.integers(1, 30),
    decay=st.floats(0.3, 1),
    options=st.sampled_from([{}, {"scale": True}, {"center": False}]),
)
def test_truncated_stays_within_its_bound(rank, shards, decay, options):
    x = with_singular_values(200, decay ** np.arange(12.0))
    x = x[np.argsort(x[:, 0])] + 0.1  # Sorted, so that the shards' means differ.
    exact = gd.prcomp(x, retx=False, **options)
    fit = gd.prcomp(gd.asarray(x, shards), rank=rank, method="truncated", **options)
    shortfall, rounding = exact.sdev[:rank] ** 2 - fit.sdev**2, 1e-12 * exact.sdev[0] ** 2
    assert (shortfall > -rounding).all()
    assert (shortfall < fit.error_bound + rounding).all()
    assert fit.summary().proportion[0] == pytest.approx(fit.sdev[0] ** 2 / (exact.sdev**2).sum())


@pytest.mark.backends
def test_truncated_sends_only_the_leading_pairs():
    x, sizes = correlated(300, 8), (100, 0, 1, 199)
    parts = [centred(x[:100]), centred(x[101:])]
    expected, bound = centred(x).T @ centred(x), 0
    for _, values, vectors in (np.linalg.svd(part, full_matrices=False) for part in parts):
        expected -= vectors[2:].T * values[2:] ** 2 @ vectors[2:]
        bound += values[2] ** 2 / 299
    fit = gd.prcomp(gd.asarray(x, sizes), rank=2, method="truncated")
    assert_same(fit.sdev**2, np.linalg.eigvalsh(expected)[:-3:-1] / 299, rtol=1e-11)
    assert fit.error_bound == pytest.approx(bound, rel=1e-10)
    assert gd.prcomp(x, rank=8, method="truncated").error_bound == 0
    assert gd.prcomp(x * 1e200, rank=2, method="truncated").error_bound == 0
    assert gd.prcomp(x).error_bound is None


@pytest.mark.parametrize("method", ["randomized", "truncated"])
def test_approximations_need_a_rank(method):
    with pytest.raises(ValueError, match="needs a rank from 1 to 3"):
        gd.prcomp(correlated(9, 3), method=method)
    with pytest.raises(ValueError, match="rank must be from 1 to 3, not 4"):
        gd.prcomp(correlated(9, 3), rank=4, method=method)
