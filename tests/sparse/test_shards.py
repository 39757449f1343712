import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import gpudds as gd
from tests.sparse.support import assert_matches, counts, examples, placed, sizes
from tests.support import assert_same

pytestmark = pytest.mark.backends


@examples
@given(placed(dtypes=("f8", "f4", "i8", "u1", "?")), st.data())
def test_any_layout_becomes_any_other(pair, data):
    matrix, x = pair
    assert_matches(x, matrix)
    assert_matches(x.T, matrix.T)
    axis = data.draw(st.integers(0, 1))
    shards = data.draw(sizes(matrix.shape[axis]))
    moved = x.repartition(shards, axis)
    assert (moved.shard_sizes, moved.axis) == (shards, axis)
    assert_matches(moved, matrix)
    assert_same(moved.toarray().collect(), matrix.toarray())


@pytest.mark.parametrize("kind", ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"])
@pytest.mark.parametrize("flavour", ["array", "matrix"])
def test_takes_every_scipy_format(kind, flavour):
    matrix = counts(9, 6)
    assert_matches(gd.asarray(getattr(sparse, f"{kind}_{flavour}")(matrix)), matrix)


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize("index", ["i4", "i8"])
def test_sorts_and_adds_duplicates_in_a_copy(kind, index):
    parts = np.arange(1.0, 7), np.array([2, 0, 2, 1, 2, 1], index), np.array([0, 3, 3, 6], index)
    matrix = kind(tuple(part.copy() for part in parts), shape=(3, 3))
    matrix.has_canonical_format = True  # A stale flag, as after an edit in place.
    assert_matches(gd.asarray(matrix, shards=2), matrix.toarray())
    for kept, original in zip((matrix.data, matrix.indices, matrix.indptr), parts, strict=True):
        assert_same(kept, original)


@pytest.mark.parametrize(
    ("field", "place", "value"),
    [("indices", 0, -1), ("indices", -1, 6), ("indptr", 2, 999), ("indptr", 0, 1)],
)
@pytest.mark.parametrize("turned", [False, True])
def test_a_corrupt_matrix_is_refused(field, place, value, turned):
    matrix = counts(9, 6, 0.5)
    matrix = matrix.T if turned else matrix
    getattr(matrix, field)[place] = value
    with pytest.raises(ValueError, match=r"corrupt|pointer should start with 0"):
        gd.asarray(matrix, shards=2)


def test_refuses_what_it_cannot_hold():
    with pytest.raises(TypeError, match="complex128"):
        gd.asarray(counts(3, 3) * 1j)
    with pytest.raises(ValueError, match="two dimensions"):
        gd.asarray(sparse.coo_array(np.ones(3)))
    with pytest.raises(ValueError, match="at most 2147483647 columns"):
        gd.asarray(sparse.csr_array((2, 2**31)))
    with pytest.raises(ValueError, match="needs a copy"):
        gd.asarray(counts(3, 3).tocoo(), copy=False)


def test_copies_share_nothing():
    matrix = counts(9, 6)
    expected = matrix.copy()
    copies = gd.asarray(matrix), gd.asarray(gd.asarray(matrix, shards=1), copy=True)
    matrix.data[::2] = 0
    matrix.eliminate_zeros()
    for x in copies:
        x.collect().data[:] = 0
        assert_matches(x, expected)


@pytest.mark.parametrize("shards", [1, (0, 4, 0, 1, 4)])
def test_a_peer_gets_its_rows_as_csr(shards):
    def program(peer, part):
        return part.format, part.shape[1], part.toarray().tolist()

    matrix = counts(9, 6)
    formats, widths, rows = zip(*gd.bsp.run(program, gd.asarray(matrix, shards=shards)).values, strict=True)
    assert (set(formats), set(widths)) == ({"csr"}, {6})
    assert [row for part in rows for row in part] == matrix.toarray().tolist()


@pytest.mark.parametrize(("axis", "words"), [(0, "rows.*tocsr"), (1, "columns.*tocsc")])
def test_a_matrix_too_long_to_turn_is_refused(axis, words):
    tall = sparse.csc_array(([1.0], [2**31 + 4], [0, 1]), shape=(2**31 + 5, 1))
    with pytest.raises(ValueError, match=f"at most 2147483647 {words}"):
        gd.asarray(tall.T if axis else tall, axis=axis)
