"""The accuracy contract, on the inputs that break other tools."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpudds as gd
from tests.support import (
    assert_meets_contract,
    assert_same,
    centred,
    correlated,
    layouts,
    peak_bytes,
    with_singular_values,
)


@pytest.mark.parametrize(("offset", "dtype"), [(1e6, np.float64), (100, np.float32)])
def test_a_large_mean_costs_no_digits(offset, dtype):
    x = (correlated(240_000, 70) + offset).astype(dtype)
    fit = gd.prcomp(x, retx=False)
    assert fit.method == "covariance"
    assert_meets_contract(fit.sdev, centred(x))


@pytest.mark.parametrize("c", [1, 1e2, 1e4, 1e5])
def test_two_float32_rows(c):
    fit = gd.prcomp(np.array([[c + 1, c], [c, c + 1]], np.float32))
    assert_same(fit.sdev**2, [1.0, 0.0], atol=1e-14)
    assert_same(fit.rotation[:, 0], np.array([1, -1]) / np.sqrt(2), atol=1e-14)


@pytest.mark.backends
@pytest.mark.parametrize("scale", [False, True])
def test_timestamps_give_the_same_signs_on_every_layout(scale):
    rng = np.random.default_rng(0)
    x = np.column_stack([1.7e9 + np.sort(rng.uniform(0, 10, 20_000)), rng.normal(size=20_000)])
    exact = centred(x) / (centred(x).std(axis=0, ddof=1) if scale else 1)
    fits = [gd.prcomp(gd.asarray(x, shards), scale=scale) for shards in layouts(len(x))]
    for fit in fits:
        assert_meets_contract(fit.sdev, exact)
        assert_same(fit.rotation, fits[0].rotation, atol=1e-9)
        assert_same(fit.x, exact @ fit.rotation, atol=1e-12)


def test_float32_means_are_float64_sums():
    x = np.random.default_rng(0).random((10_000_000, 2), np.float32) * 70 + 250
    exact = [column.astype(np.float64).mean() for column in x.T]
    assert_same(gd.prcomp(x, retx=False).center, exact, rtol=1e-14)


@pytest.mark.backends
def test_whitened_scores_of_ill_conditioned_data():
    fit = gd.prcomp(with_singular_values(1000, np.geomspace(1, 3e-9, 10)))
    whitened = fit.x / fit.sdev
    assert fit.method == "qr"
    assert_same(whitened.std(axis=0, ddof=1), np.ones(10), rtol=1e-6)
    assert np.abs(whitened).max() < 4.5


@pytest.mark.backends
def test_empty_and_one_row_shards():
    x = gd.asarray([1, 2, 3, 4, 5], shards=(0, 0, 1, 4))
    assert_same(gd.cov(x), 2.5, rtol=1e-15)
    assert_same(gd.prcomp(x).center, [3.0], rtol=1e-15)


def test_int8_neither_overflows_nor_is_copied():
    x = np.random.default_rng(0).integers(0, 5, (4_000_000, 4), np.int8)
    assert_same(gd.cov(x), np.cov(x.T), atol=1e-12)
    assert peak_bytes(lambda: gd.cov(x)) < 1e6


@pytest.mark.parametrize("dependent", [False, True])
def test_scratch_is_a_few_tiles(dependent):
    x = np.random.default_rng(0).standard_normal((1_000_000, 16))
    x[:, 0] = x[:, 1] + x[:, 2] if dependent else x[:, 0]
    gd.prcomp(x[:100])
    assert peak_bytes(lambda: gd.prcomp(x, rank=2)) < x[:, :2].nbytes + 32e6


@pytest.mark.backends
@pytest.mark.parametrize(("n", "p", "shards"), [(200, 50_000, 3), (20, 10, 7), (10, 10, 4), (3, 40, 3)])
def test_wide_data_and_short_shards(n, p, shards):
    x = np.random.default_rng(0).standard_normal((n, p)) + 5
    fit = gd.prcomp(gd.asarray(x, shards))
    assert_meets_contract(fit.sdev, centred(x))
    assert_same(fit.rotation.T @ fit.rotation, np.eye(min(n, p)), atol=1e-13)
    assert_same(fit.x.collect() @ fit.rotation.T, centred(x), atol=1e-11)


def test_wide_data_makes_no_square_matrix():
    x = np.random.default_rng(0).standard_normal((20, 20_000))
    assert peak_bytes(lambda: gd.prcomp(x, retx=False)) < 10 * x.nbytes


@given(
    columns=st.integers(1, 40),
    digits=st.floats(0, 18),
    units=st.sampled_from([0, 0, 3, 12]),
    offset=st.sampled_from([0, 1, 1e3, 1e9]),
    repeated=st.integers(0, 3),
    scale=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_the_contract_at_any_condition_number(columns, digits, units, offset, repeated, scale, seed):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(columns + 5, 3000))
    x = with_singular_values(n, np.geomspace(1, 10**-digits, columns), seed)
    x = (x * 100 + offset) * 10 ** rng.uniform(-units, units, columns)
    x = np.column_stack([x, x[:, :repeated]])
    exact = centred(x) / (centred(x).std(axis=0, ddof=1) if scale else 1)
    fit = gd.prcomp(gd.asarray(x, int(rng.integers(1, 9))), retx=False, scale=scale)
    assert_meets_contract(fit.sdev, exact)
    assert_same(fit.rotation.T @ fit.rotation, np.eye(x.shape[1]), atol=1e-13)


@pytest.mark.parametrize("smallest", [1e-2, 4e-3, 3e-3, 1e-3])
def test_the_contract_near_the_switch_on_many_rows(smallest):
    signs = np.random.default_rng(0).choice([-0.1, 0.1], (3_000_000, 2))
    x = signs @ np.array([[1, 1], [smallest, -smallest]])
    assert_meets_contract(gd.prcomp(x, retx=False).sdev, centred(x))


def test_columns_in_different_units_need_only_one_pass():
    x = correlated(500, 6) * np.geomspace(1e-6, 1e6, 6)
    fit = gd.prcomp(np.column_stack([x, np.full(500, 0.1)]))
    assert fit.method == "covariance"
    assert_meets_contract(fit.sdev, np.column_stack([centred(x), np.zeros(500)]))


@pytest.mark.parametrize("size", [1e-200, 1e200])
def test_values_whose_squares_leave_float64(size, small_tiles):
    x = correlated(300, 3)
    array = gd.asarray(x * size, 4)
    assert_meets_contract(gd.prcomp(array).sdev / size, centred(x))
    assert_same(gd.prcomp(array, scale=True).sdev, gd.prcomp(x, scale=True).sdev, rtol=1e-12)
    assert_same(gd.corr(x * [1, size, 1]), np.corrcoef(x.T), rtol=1e-12)


def test_a_sampled_origin_that_misleads():
    x = np.random.default_rng(0).standard_normal((63 * 4000, 2))
    x[::4000] += 1e8
    assert_same(gd.cov(gd.asarray(x, 1)), centred(x).T @ centred(x) / (len(x) - 1), rtol=1e-14)


def test_constant_data_has_no_spread():
    fit = gd.prcomp(np.full((30, 3), 0.1))
    assert_same(fit.sdev, np.zeros(3))
    assert_same(fit.x, np.zeros((30, 3)))


@pytest.mark.backends
def test_bits_depend_on_the_shards_and_not_on_the_workers(backend):
    x = correlated(5000, 9) + 3
    x[:, 0] = x[:, 1] - x[:, 2]

    def results():
        array = gd.asarray(x, 11)
        return gd.cov(array), gd.prcomp(array).rotation, gd.boot(array, "var", 50, seed=1).t

    expected = results()
    for workers in (1, 2, 4):
        with gd.use_backend("threads", workers=workers):
            for actual, wanted in zip(results(), expected, strict=True):
                assert_same(actual, wanted)
