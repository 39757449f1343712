import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpudds as gd
from tests.support import assert_same

X = np.arange(35, dtype=np.int16).reshape(7, 5)


def cuts(length):
    return st.lists(st.integers(0, length), max_size=5).map(
        lambda at: np.diff([0, *sorted(at), length]).tolist()
    )


@pytest.mark.backends
@given(data=st.data(), axis=st.integers(0, 1), new_axis=st.integers(0, 1))
def test_any_layout_holds_the_same_values(data, axis, new_axis):
    sizes, new_sizes = data.draw(cuts(X.shape[axis])), data.draw(cuts(X.shape[new_axis]))
    x = gd.asarray(X, sizes, axis)
    moved = x.repartition(new_sizes, new_axis)
    assert (x.shape, x.dtype, x.ndim, len(x)) == (X.shape, X.dtype, 2, 7)
    assert (x.shard_sizes, moved.shard_sizes) == (tuple(sizes), tuple(new_sizes))
    assert_same(x.collect(), X)
    assert_same(gd.collect(moved), X)


def test_default_and_counted_shards(monkeypatch):
    assert gd.asarray(X, 3).shard_sizes == (3, 2, 2)
    assert gd.asarray(X[:2], 3).shard_sizes == (1, 1, 0)
    monkeypatch.undo()
    assert gd.asarray(X).shard_sizes == (7,)
    assert gd.asarray(np.zeros((300_000, 2))).shard_sizes == (100_000,) * 3


def test_shards_are_read_only_views_unless_copied():
    with gd.use_backend("threads", device="cpu"):
        data = X.copy()
        view, copied = gd.asarray(data, 2, copy=False), gd.asarray(data, 2, copy=True)
        view.collect()[:] = 0
        data[0, 0] = 99
        assert (view.collect()[0, :2].tolist(), copied.collect()[0, 0]) == ([99, 1], 0)
        assert not any(shard.flags.writeable for shard in view.sharded.refs)
        with pytest.raises(ValueError, match="needs a copy"):
            gd.asarray([1, 2], copy=False)


def test_a_table_keeps_its_names_and_type():
    x = gd.asarray(pd.DataFrame({"a": [1, 2], "b": [3, 4]}))
    assert (x.names, x.dtype) == (("a", "b"), np.int64)
    assert "shape=(2, 2), dtype=int64, shards=1" in repr(x)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"shards": 0}, ValueError, "shards must be at least 1"),
        ({"shards": 2.5}, TypeError, "shards must be an integer"),
        ({"shards": [3, 3]}, ValueError, "add up to 7; these add up to 6"),
        ({"shards": [8, -1]}, ValueError, "size must be at least 0"),
        ({"axis": 2}, ValueError, "axis must be from -2 to 1"),
    ],
)
def test_bad_layouts(options, error, message):
    with pytest.raises(error, match=message):
        gd.asarray(X, **options)


def test_a_mask_is_never_dropped():
    with pytest.raises(ValueError, match="masked value at row 1, column 2"):
        gd.asarray(np.ma.masked_equal(X, 7))
