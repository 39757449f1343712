import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import gpudds as gd
from gpudds.containers import layout
from tests.support import assert_same, correlated, layouts, peak_bytes, with_singular_values

X = correlated(200, 7) + 100

# Longley (1967), from NIST's Statistical Reference Datasets: employment, then its six predictors.
LONGLEY = np.array(
    [
        [60323, 83.0, 234289, 2356, 1590, 107608, 1947],
        [61122, 88.5, 259426, 2325, 1456, 108632, 1948],
        [60171, 88.2, 258054, 3682, 1616, 109773, 1949],
        [61187, 89.5, 284599, 3351, 1650, 110929, 1950],
        [63221, 96.2, 328975, 2099, 3099, 112075, 1951],
        [63639, 98.1, 346999, 1932, 3594, 113270, 1952],
        [64989, 99.0, 365385, 1870, 3547, 115094, 1953],
        [63761, 100.0, 363112, 3578, 3350, 116219, 1954],
        [66019, 101.2, 397469, 2904, 3048, 117388, 1955],
        [67857, 104.6, 419180, 2822, 2857, 118734, 1956],
        [68169, 108.4, 442769, 2936, 2798, 120445, 1957],
        [66513, 110.8, 444546, 4681, 2637, 121950, 1958],
        [68655, 112.6, 482704, 3813, 2552, 123366, 1959],
        [69564, 114.2, 502601, 3931, 2514, 125368, 1960],
        [69331, 115.7, 518173, 4806, 2572, 127852, 1961],
        [70551, 116.9, 554894, 4007, 2827, 130081, 1962],
    ]
)
CERTIFIED = [
    *(-3482258.63459582, 15.0618722713733, -0.358191792925910e-1, -2.02022980381683),
    *(-1.03322686717359, -0.511041056535807e-1, 1829.15146461355),
]

HARD = {
    "repeated column": X[:, [0, 1, 2, 1]],
    "zero column": X * (np.arange(7) != 3),
    "zeros": np.zeros((9, 3)),
    "equal rows": np.tile(X[0], (50, 1)),
    "square": X[:7],
    "one row": X[:1],
    "one column": X[:, :1],
    "wide": X[:20].T,
    "wide, of rank two": np.tile(X[:30, :2].T, (3, 1)),
    "huge": X * 1e200,
    "tiny": X * 1e-200,
    "one tiny column": X * [1, 1e-200, 1, 1, 1, 1, 1],
    "int8": np.random.default_rng(0).integers(-128, 128, (300, 4), np.int8),
    "float32": X.astype(np.float32),
}


def check_factorisations(x, array):
    exact, k = np.asarray(x, np.float64), min(x.shape)
    size = np.abs(exact).max() or 1.0
    values = np.linalg.svd(exact, compute_uv=False)
    q, r = gd.linalg.qr(array)
    u, s, vh = gd.linalg.svd(array)
    q, u, alone = np.asarray(q), np.asarray(u), gd.linalg.qr(array, mode="r")
    for basis in (q, u, vh.T):
        assert_same(basis.T @ basis, np.eye(k), atol=1e-13)
    for product in (q @ r, u * s @ vh):
        assert_same(product, exact, atol=1e-13 * size)
    for triangle in (r, alone):
        assert_same(triangle, np.triu(triangle))
        assert (triangle.diagonal() >= 0).all()
    gram = (exact / size).T @ (exact / size)
    assert_same((alone / size).T @ (alone / size), gram, atol=1e-14 * gram.trace())
    for found in (s, gd.linalg.svd(array, compute_uv=False), np.linalg.svd(alone, compute_uv=False)):
        assert_same(found, values, rtol=1e-9, atol=1e-14 * values[0])


@given(
    columns=st.integers(1, 40),
    digits=st.floats(0, 17),
    offset=st.sampled_from([0, 0, 1, 1e4]),
    units=st.sampled_from([0, 0, 8]),
    seed=st.integers(0, 1000),
)
def test_any_condition_number(columns, digits, offset, units, seed):
    rng = np.random.default_rng(seed)
    x = with_singular_values(
        int(rng.integers(columns + 1, 2000)), np.geomspace(1, 10**-digits, columns), seed
    )
    x = (x + offset) * 10 ** rng.uniform(-units, units, columns)
    check_factorisations(x, gd.asarray(x, int(rng.integers(1, 9))))


@pytest.mark.parametrize("digits", [5, 7, 7.5, 8, 9, 15])
def test_about_the_switch_to_householder(digits):
    x = with_singular_values(20_000, np.geomspace(1, 10**-digits, 30))
    check_factorisations(x, x)


@pytest.mark.parametrize("case", HARD)
def test_hard_inputs(case, small_tiles):
    check_factorisations(HARD[case], gd.asarray(HARD[case], 4))


@pytest.mark.parametrize("case", HARD)
def test_small_arrays_go_straight_to_lapack(case, monkeypatch):
    sharded = gd.linalg.svd(gd.asarray(HARD[case], 2))
    monkeypatch.setattr(layout, "LEAST_SHARD_VALUES", 1 << 17)
    check_factorisations(HARD[case], HARD[case])
    assert case == "zeros" or gd.linalg.svd(HARD[case]).Vh[0] == pytest.approx(sharded.Vh[0])


@pytest.mark.backends
@pytest.mark.parametrize("x", [X, HARD["repeated column"], HARD["wide"]], ids=["plain", "deficient", "wide"])
def test_every_layout(x):
    for array in [*(gd.asarray(x, shards) for shards in layouts(len(x))), gd.asarray(x, 3, axis=1)]:
        check_factorisations(x, array)


@pytest.mark.backends
def test_numpys_results_up_to_sign_in_the_inputs_kind():
    array = gd.asarray(X, (50, 0, 150))
    q, r = np.linalg.qr(X)
    signs = np.sign(r.diagonal())
    ours = gd.linalg.qr(array)
    assert ours.Q.shard_sizes == gd.linalg.svd(array).U.shard_sizes == array.shard_sizes
    assert_same(ours.Q, q * signs, atol=1e-12)
    assert_same(gd.linalg.qr(array, "r"), r * signs[:, None], atol=1e-11)
    frame = pd.DataFrame(X, index=range(5, 205))
    assert gd.linalg.svd(frame).U.index.equals(frame.index)
    assert_same(gd.linalg.svd(frame).Vh, gd.linalg.svd(array).Vh, atol=1e-10)


@pytest.mark.parametrize(("n", "p", "shards"), [(200, 50_000, 3), (20, 10, (3, 3, 3, 3, 3, 3, 2))])
def test_wide_data_and_short_shards(n, p, shards):
    x = np.random.default_rng(0).standard_normal((n, p))
    u, s, vh = gd.linalg.svd(gd.asarray(x, shards))
    assert_same(s, np.sqrt(np.linalg.eigvalsh(x @ x.T)[::-1][: min(n, p)]), rtol=1e-12)
    assert_same(vh @ vh.T, np.eye(len(s)), atol=1e-13)
    assert np.abs(u.collect() * s @ vh - x).max() < 1e-12


def test_q_is_formed_only_on_request():
    x = np.random.default_rng(0).standard_normal((600_000, 16))
    for call in (lambda: gd.linalg.qr(x, "r"), lambda: gd.linalg.svd(x, compute_uv=False)):
        assert peak_bytes(call) < 2e6
    assert peak_bytes(lambda: gd.linalg.lstsq(x, x[:, 0])) < 32e6
    assert peak_bytes(lambda: gd.linalg.svd(x)) < x.nbytes + 32e6


@pytest.mark.backends
@pytest.mark.parametrize("shape", [(300, 40), (40, 300)])
def test_randomized_svd(shape):
    x = with_singular_values(300, 0.5 ** np.arange(40.0))
    x = x if x.shape == shape else x.T
    u, s, vh = gd.linalg.randomized_svd(gd.asarray(x, 3), 4, seed=1)
    exact = gd.linalg.svd(x)
    assert_same(s, exact.S[:4], rtol=1e-12)
    assert_same(vh, exact.Vh[:4], atol=1e-10)
    assert_same(u, exact.U[:, :4], atol=1e-10)


def test_a_seed_fixes_the_randomized_svd_on_any_layout():
    x = np.random.default_rng(0).standard_normal((300, 80))
    first, second, other = (
        gd.linalg.randomized_svd(gd.asarray(x, k), 3, s).S for k, s in [(1, 5), (7, 5), (1, 6)]
    )
    assert_same(first, second, rtol=1e-12)
    assert (first != other).all()
    assert (first < np.linalg.svd(x, compute_uv=False)[:3]).all()


@pytest.mark.parametrize("case", ["zeros", "equal rows", "huge", "tiny", "one row"])
def test_randomized_svd_of_hard_inputs(case):
    x = HARD[case]
    u, s, vh = gd.linalg.randomized_svd(x, min(x.shape), seed=0)
    assert_same(u * s @ vh, x, atol=1e-13 * np.abs(x).max())


@pytest.mark.backends
@pytest.mark.parametrize("least_shard_values", [8, 1 << 17], ids=["in passes", "by LAPACK"])
def test_longley(monkeypatch, least_shard_values):
    monkeypatch.setattr(layout, "LEAST_SHARD_VALUES", least_shard_values)
    x, y = np.column_stack([np.ones(16), LONGLEY[:, 1:]]), LONGLEY[:, 0]
    for shards in [*layouts(16), 16]:
        for response in (y, gd.asarray(y, 2)):
            assert_same(gd.linalg.lstsq(gd.asarray(x, shards), response), CERTIFIED, rtol=1e-10)
    assert_same(gd.linalg.lstsq(gd.asarray(x, 3, axis=1), y), CERTIFIED, rtol=1e-10)
    assert_same(gd.linalg.lstsq(x, gd.asarray(y, 3)), CERTIFIED, rtol=1e-10)


@pytest.mark.parametrize("case", [case for case in HARD if case != "one tiny column"])
@pytest.mark.parametrize("outputs", [(), (2,)])
def test_lstsq_gives_numpys_shortest_solution(case, outputs):
    x = HARD[case]
    y = np.random.default_rng(0).standard_normal((len(x), *outputs))
    expected = np.linalg.lstsq(x.astype(np.float64), y)[0]
    assert_same(gd.linalg.lstsq(x, y), expected, atol=1e-9 * np.abs(expected).max())


def test_lstsq_does_not_depend_on_the_columns_units():
    y, units = X @ np.arange(1.0, 8), np.array([1, 1e-200, 1e30, 1, 1e-9, 1, 1])
    assert_same(gd.linalg.lstsq(X * units, y) * units, np.arange(1.0, 8), rtol=1e-10)
    seconds = 1.7e9 + np.arange(5000) / 512
    line = gd.linalg.lstsq(np.column_stack([np.ones(5000), seconds]), 2 * seconds - 3e9)
    assert_same(line, [-3e9, 2], rtol=1e-6)


@pytest.mark.parametrize("x", [X, X[:9].T], ids=["tall", "wide"])
def test_a_bad_value_is_named(x):
    bad = x.copy()
    bad[5, 2] = np.nan
    calls = [gd.linalg.qr, gd.linalg.svd, lambda x: gd.linalg.qr(x, "r"), lambda x: gd.linalg.svd(x, False)]
    calls += [lambda x: gd.linalg.randomized_svd(x, 2), lambda x: gd.linalg.lstsq(x, np.ones(len(x)))]
    for call in calls:
        with pytest.raises(ValueError, match="row 5, column 2"):
            call(bad)
    with pytest.raises(ValueError, match=r"y: .* row 5"):
        gd.linalg.lstsq(x, bad[:, 2])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gd.linalg.qr(X, "complete"), "mode must be one of 'reduced', 'r'"),
        (lambda: gd.linalg.qr(X[0]), "must be a matrix"),
        (lambda: gd.linalg.svd(X, full_matrices=True), "only the thin SVD"),
        (lambda: gd.linalg.randomized_svd(X, 8), "k must be from 1 to 7, not 8"),
        (lambda: gd.linalg.lstsq(X, X[:5, 0]), "y has 5 rows, but the data has 200"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("shards", [1, 3])
def test_a_randomized_svd_that_spans_the_columns_is_exact(shards):
    x = with_singular_values(500, np.logspace(0, -5, 8))
    u, s, vh = gd.linalg.randomized_svd(gd.asarray(x, shards), 7, n_iter=0)
    exact = gd.linalg.svd(x)
    assert_same(s, exact.S[:7], rtol=1e-9)
    assert_same(vh, exact.Vh[:7], atol=1e-9)
    assert_same(u, exact.U[:, :7], atol=1e-9)


def test_many_small_sparse_shards():
    x = gd.asarray(sparse.csr_array(X), 100)
    u, s, vh = gd.linalg.randomized_svd(x, 7, seed=0)
    assert u.shard_sizes == x.shard_sizes
    assert_same(u.collect() * s @ vh, X, rtol=1e-11)
    assert_same(np.cov(x, rowvar=False), np.cov(X, rowvar=False), atol=1e-9)


def test_lstsq_of_many_small_shards():
    x, y = np.hsplit(np.random.default_rng(0).normal(size=(900, 5)), [4])
    assert_same(gd.linalg.lstsq(gd.asarray(x, 200), y), np.linalg.lstsq(x, y)[0], rtol=1e-11)


@pytest.mark.parametrize("least", [1e-3, 1e-13], ids=["Cholesky", "Householder"])
def test_q_keeps_many_small_shards(least):
    x = gd.asarray(with_singular_values(500, [1, 0.1, least]), (0, *[5] * 100, 0))
    q, r = gd.linalg.qr(x)
    assert q.shard_sizes == x.shard_sizes
    assert_same(q.collect() @ r, x.collect(), atol=1e-15)
    assert_same(q.collect().T @ q.collect(), np.eye(3), atol=1e-13)
