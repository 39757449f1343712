import operator
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import gpudds as gd
from gpudds.containers.observations import observations
from gpudds.runtime import sparse_tiles
from tests.sparse.support import assert_matches, counts, examples, placed, sizes
from tests.support import assert_same, layouts, peak_bytes

pytestmark = pytest.mark.backends

ALL_TYPES = ("f8", "f4", "i8", "u1", "?")


@pytest.fixture(autouse=True)
def _several_tiles(monkeypatch):
    monkeypatch.setitem(sparse_tiles.VIEWED_ENTRIES, "cpu", 16)


def operand(data, array):
    """`array` as it is, or as a DArray in any layout."""
    if not data.draw(st.booleans()):
        return array
    axis = data.draw(st.integers(0, array.ndim - 1))
    return gd.asarray(array, shards=data.draw(sizes(array.shape[axis])), axis=axis)


def small_integers(shape, dtype):
    return np.random.default_rng(1).integers(1, 5, shape).astype(dtype)


@pytest.mark.parametrize("function", [np.sum, np.mean, np.var, np.std, np.min, np.max, np.count_nonzero])
@examples
@given(placed(least=1, dtypes=ALL_TYPES), st.booleans())
def test_statistics_count_the_zeros(function, pair, keepdims):
    matrix, x = pair
    for axis in (None, 0, -1):
        result, expected = (function(each, axis, keepdims=keepdims) for each in (x, matrix.toarray()))
        assert isinstance(result, gd.DArray) == (axis is not None and axis % 2 != x.axis)
        assert_same(result, expected, rtol=1e-5 if matrix.dtype == "f4" else 1e-13)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_statistics_of_nothing(shape):
    x, axis = gd.asarray(sparse.csr_array(shape), shards=2), shape.index(0)
    assert_same(x.sum(axis), np.zeros(3))
    assert_same(x.max(1 - axis), np.zeros(0))
    with pytest.raises(ValueError, match="no maximum"):
        x.max(axis)
    with pytest.raises(ValueError, match="ddof"):
        x.var(axis)


@pytest.mark.parametrize("shards", layouts(60))
def test_statistics_keep_their_digits(shards):
    dense = counts(60, 3).toarray()
    dense[:, 0] += 1.7e9
    x = gd.asarray(sparse.csr_array(dense), shards=shards)
    assert_same(x.var(0, ddof=1), (dense - dense[0]).var(0, ddof=1), rtol=1e-14)
    assert_same(x.repartition(axis=1).std(0), (dense - dense[0]).std(0), rtol=1e-14)
    ids = gd.asarray(sparse.csr_array(np.array([[2**62 + 1, 0], [0, 0], [2, 2**53 + 1]])), shards=2)
    assert ids.sum(0).tolist() == (ids.T @ np.ones(3, int)).tolist() == [2**62 + 3, 2**53 + 1]


def test_missing_values_and_stored_zeros():
    matrix = sparse.csr_array(([np.nan, 0.0, -1, 2], [0, 1, 0, 2], [0, 2, 4]), shape=(2, 3))
    x = gd.asarray(matrix, shards=2)
    for function in (np.min, np.max, np.var, np.count_nonzero):
        for axis in (0, 1):
            assert_same(function(x, axis), function(matrix.toarray(), axis), rtol=1e-15)
    assert (x.nnz, x.without_zeros().nnz) == (4, 3)


@pytest.mark.parametrize("width", [(), (1,), (3,), (37,)])
@examples
@given(placed(), st.sampled_from(["f8", "f4", "i4"]), st.data())
def test_products(width, pair, dtype, data):
    matrix, x = pair
    right, left = small_integers((x.shape[1], *width), dtype), small_integers((*width, x.shape[0]), dtype)
    for result, expected, summed in [
        (x @ operand(data, right), matrix.toarray() @ right, 1),
        (operand(data, left) @ x, left @ matrix.toarray(), 0),
    ]:
        assert isinstance(result, np.ndarray if summed == x.axis else gd.DArray)
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
        assert_same(result, expected)


@pytest.mark.parametrize("k", [8, 9, 17, 25, 70])
def test_products_of_every_register_width(k):
    matrix, right = counts(30, 11), small_integers((11, k), "f8")
    x = gd.asarray(matrix)
    assert_same(np.dot(x.T, x.dot(right)), matrix.T @ (matrix @ right))


@examples
@given(placed(), st.sampled_from([operator.mul, operator.truediv]), st.sampled_from(["f8", "i2"]), st.data())
def test_scaling(pair, function, dtype, data):
    matrix, x = pair
    n, p = x.shape
    for shape in [(p,), (1, p), (n, 1), (n, p), (1, 1)]:
        factors = small_integers(shape, dtype)
        assert_matches(function(x, operand(data, factors)), function(matrix.toarray(), factors))
    assert_matches(operand(data, factors) * x, factors * matrix.toarray())


def test_an_empty_row_stays_empty_when_divided_by_its_total():
    x = gd.asarray(sparse.csr_array(np.array([[1, 3], [0, 0]])))
    assert_matches(x / x.sum(1, keepdims=True), np.array([[0.25, 0.75], [0, 0]]))


@examples
@given(placed())
def test_functions_that_keep_zeros(pair):
    matrix, x = pair
    for function in [
        lambda a: np.log1p(abs(a)),
        lambda a: -(a**2) / 4,
        lambda a: np.float32(3) * a,
        lambda a: a > 2,
        lambda a: a != 0,
        lambda a: np.maximum(0, a),
        lambda a: np.clip(a, -1, 2.5),
        lambda a: np.round(a / 7, 1),
        lambda a: a.astype("i2"),
    ]:
        assert_matches(function(x), function(matrix.toarray()), rtol=1e-6 if x.dtype == "f4" else 1e-15)


def test_small_integers_give_float32_not_float16():
    matrix = counts(5, 4, dtype="u1")
    assert_matches(np.log1p(gd.asarray(matrix)), np.log1p(matrix.toarray().astype("f4")), rtol=1e-6)


@examples
@given(placed(), st.sampled_from([operator.add, operator.sub, operator.mul, operator.lt]), st.data())
def test_two_sparse_operands(pair, function, data):
    matrix, x = pair
    other = counts(*x.shape, 0.4, seed=100)
    y = gd.asarray(other, shards=data.draw(sizes(len(x))))
    assert_matches(function(x, y), function(matrix.toarray(), other.toarray()))
    assert_matches(function(x, other), function(matrix.toarray(), other.toarray()))
    assert_matches(function(x, x), function(matrix.toarray(), matrix.toarray()))
    for axis in (0, 1):
        assert_matches(
            np.concatenate([x, y, other], axis), [sparse.vstack, sparse.hstack][axis]([matrix, other, other])
        )


def test_joins_and_shuffles_keep_the_split_axis_on_many_shards():
    matrix, order = counts(300, 7), np.random.default_rng(0).integers(-300, 300, 400)
    x = gd.asarray(matrix, shards=30)
    joined = np.hstack([x, matrix[:, :2], x.repartition(axis=1)])
    assert (joined.axis, joined.shard_sizes) == (0, x.shard_sizes)
    assert_matches(joined, sparse.hstack([matrix, matrix[:, :2], matrix]))
    assert_matches(x[order], matrix[order])
    assert_same(x[-11], matrix.toarray()[-11])


def test_many_small_shards_are_read_in_groups():
    matrix, weights = counts(300, 7), np.arange(300) % 3
    x, dense = gd.asarray(matrix, shards=(0, *[3] * 100, 0)), matrix.toarray()
    assert_same(x.var(0), dense.var(0), rtol=1e-13)
    assert_same(x.max(), dense.max())
    assert_same(gd.cov(x, weights=weights), np.cov(dense.T, fweights=weights), atol=1e-13)
    assert_same(gd.prcomp(x).x, gd.prcomp(dense).x, atol=1e-10)


def index(data, length):
    """An index for NumPy, and the same as it may be given to a DArray."""
    kind = data.draw(st.sampled_from(["slice", "mask", "positions"]))
    if kind == "slice":
        return (data.draw(st.slices(length)),) * 2
    if kind == "mask":
        chosen = np.array(data.draw(st.lists(st.booleans(), min_size=length, max_size=length)), bool)
    else:
        chosen = np.array(data.draw(st.lists(st.integers(-length, length - 1), max_size=9)), int)
    return chosen, operand(data, chosen)


@examples
@given(placed(least=1), st.data())
def test_selection(pair, data):
    matrix, x = pair
    dense = matrix.toarray()
    for _ in range(3):
        (rows, given_rows), (columns, given_columns) = (index(data, length) for length in x.shape)
        assert_matches(x[given_rows][..., given_columns], dense[rows][:, columns])
        assert_matches(x[1:, given_columns], dense[1:, columns])
    for key in [-1, (slice(None), 0), (0, -1), (0, [0, 0])]:
        assert_same(x[key], dense[key])
    assert_matches(x[np.ix_([0, -1], [-1, 0])], dense[np.ix_([0, -1], [-1, 0])])


def test_column_names_follow_a_selection():
    matrix = counts(6, 3)
    plain = gd.asarray(matrix)
    x = gd.SparseArray(plain.sharded, plain.shape, plain.dtype, names=("a", "b", "c"))
    assert np.log1p(abs(x[1:, ["c", "a"]])).names == ("c", "a")
    assert_same(x[:, "b"], matrix.toarray()[:, 1])


@pytest.mark.parametrize(
    ("attempt", "error", "words"),
    [
        (lambda x: x + 1, TypeError, "turns 0 into 1.*toarray"),
        (np.log, TypeError, "turns 0 into -inf"),
        (lambda x: x == 0, TypeError, "turns 0 into True"),
        (lambda x: x / x, TypeError, "turns 0 into nan"),
        (lambda x: x.clip(1), TypeError, "turns 0 into 1"),
        (lambda x: x - x.mean(0), TypeError, "changes the zeros"),
        (lambda x: x.toarray() + x, TypeError, "changes the zeros"),
        (lambda x: np.ones(4) / x, TypeError, "changes the zeros"),
        (np.asarray, TypeError, "collect.*toarray"),
        (np.cumsum, TypeError, "cumsum.*toarray"),
        (lambda x: x.to_dask(), TypeError, "to_dask.*toarray"),
        (lambda x: x.T @ x, TypeError, "must be dense"),
        (lambda x: np.concatenate([x, x.toarray()]), TypeError, "cannot be joined"),
        (lambda x: x * 1j, TypeError, "complex"),
        (lambda x: x @ np.ones(5), ValueError, r"\(6, 4\) and \(5,\)"),
        (lambda x: x * np.ones(6), ValueError, r"v\[:, None\]"),
        (lambda x: x[6], IndexError, "out of bounds"),
        (lambda x: x[[True]], IndexError, "mask"),
        (lambda x: x[[0.5]], IndexError, "float64"),
        (lambda x: x[[0, 1], [0, 1]], IndexError, "single values"),
        (lambda x: gd.boot(x, "mean", 9), TypeError, "sparse"),
        (lambda x: gd.boot(x.collect(), "mean", 9), TypeError, "sparse"),
    ],
)
def test_nothing_goes_dense_in_silence(attempt, error, words):
    with pytest.raises(error, match=words):
        attempt(gd.asarray(counts(6, 4)))


def test_preparing_counts_takes_memory_in_proportion_to_what_is_stored(monkeypatch):
    monkeypatch.undo()
    matrix = sparse.random_array((20_000, 50_000), density=1e-4, format="csr", rng=0)

    def prepare():
        x = gd.asarray(matrix, shards=3)
        x = x[np.asarray(x.sum(1)) > 0][:, x.count_nonzero(0) > 1]
        return np.log1p(x / x.sum(1, keepdims=True)).var(0)

    assert peak_bytes(prepare) < 20e6


@pytest.mark.parametrize("axis", [0, 1])
def test_joins_maps_and_numpys_covariance(axis):
    matrix = counts(9, 5, 0.5)
    x, dense = gd.asarray(matrix, (2, 0, matrix.shape[axis] - 2), axis), matrix.toarray()
    assert_matches(gd.concatenate([matrix, x], axis), np.concatenate([dense, dense], axis))
    assert_matches(np.hstack([x, x], dtype="f4"), np.hstack([dense, dense], dtype="f4"))
    assert_matches(gd.map_shards(lambda part: part * 2, x), dense * 2)
    assert_same(np.cov(x, x, rowvar=False), np.cov(dense, dense, rowvar=False), atol=1e-13)
    assert_same(np.corrcoef(x.T), np.corrcoef(dense.T), atol=1e-14)
    with pytest.raises(TypeError, match="sparse and dense"):
        gd.concatenate([dense, x])
    with pytest.raises(TypeError, match="the other is dense"):
        gd.dmapply(lambda part: part, [matrix, dense], output="darray", shards=2)


@pytest.mark.backends
def test_shuffled_rows_keep_the_number_of_shards():
    matrix, order = sparse.csr_array(np.eye(35, 4)), np.random.default_rng(0).permutation(35)
    shuffled = gd.asarray(matrix, 7)[order]
    assert shuffled.shard_sizes == (5,) * 7
    assert_same(shuffled.toarray(), matrix[order].toarray())


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("sizes", [(0, 2, 1) * 10, (0,) * 20 + (30,), (30,) + (0,) * 20])
def test_many_small_shards_become_dense_in_their_own_layout(axis, sizes):
    x = gd.asarray(matrix := counts(30, 30), sizes, axis)
    dense = x.toarray()
    assert (dense.axis, dense.shard_sizes, dense.sharded.owners) == (axis, sizes, x.sharded.owners)
    assert_same(dense, matrix.toarray())


def hard_values(dtype):
    """Every bit of a value matters, and some rows and columns are empty and some full."""
    rng = np.random.default_rng(0)
    dense = rng.integers(256, size=(23, 40 * np.dtype(dtype).itemsize), dtype=np.uint8).view(dtype)
    dense[rng.random(dense.shape) < rng.choice([0, 0.5, 1], (23, 1))] = 0
    dense[[0, -1]] = dense[:, 5] = 0
    return dense


@pytest.mark.parametrize("dtype", ["f8", "u8", "f4", "i1"])
def test_rearranging_keeps_every_bit(dtype):
    dense, shards = hard_values(dtype), (0, 4, 0, 1, 18, 0)
    x, rows = gd.asarray(sparse.csc_array(dense), shards), [22, 3, 3, 4, 0, 11]
    assert x.shard_sizes == shards
    for column in (0, 5, 17, -1):
        np.testing.assert_array_equal(x[:, column].collect(), dense[:, column])
    np.testing.assert_array_equal(x[rows].collect().toarray(), dense[rows])
    np.testing.assert_array_equal(x.repartition(3, axis=1).collect().toarray(), dense)
    np.testing.assert_array_equal(gd.asarray(sparse.csr_array(dense), 7, 1).collect().toarray(), dense)


def test_a_few_shuffled_rows_cost_no_copy_of_the_rest():
    matrix, rows = counts(4000, 100, 0.5), [3999, 7, 2000]
    assert_matches(gd.asarray(matrix, 5)[rows], matrix[rows])
    with gd.use_backend("threads", workers=2, device="cpu"):  # Other processes' memory is not traced.
        x = gd.asarray(matrix, 5)
        assert peak_bytes(lambda: x[rows]) < matrix.data.nbytes / 10


def test_threads_collect_a_large_matrix_into_new_memory():
    x = gd.asarray(matrix := counts(3000, 100, 0.5), (1, 0, 1999, 1000))
    x.collect().data[:] = 0
    assert (x.collect() != matrix).nnz == 0


def test_rows_stay_sparse_when_their_original_is_forgotten():
    rows = observations(gd.asarray(counts(9, 4)), sparse=True)
    assert replace(rows, original=None).sparse
    assert not observations(np.eye(3)).sparse


@pytest.mark.parametrize("dtype", ["f8", "u8", "f4", "i1"])
def test_extremes_of_long_rows(dtype):
    dense = np.tile(hard_values(dtype), 9)
    dense[7] = np.arange(360) % 100 + 1
    x = gd.asarray(sparse.csr_array(dense), (0, 1, 22))
    np.testing.assert_array_equal(x.min(axis=1).collect(), dense.min(axis=1))
    np.testing.assert_array_equal(x.max(axis=1).collect(), dense.max(axis=1))
