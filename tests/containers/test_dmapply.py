import re
from datetime import date
from operator import add

import numpy as np
import pytest

import gpudds as gd
from tests.support import ROOT, assert_same, layouts

pytestmark = pytest.mark.backends

X = np.arange(60.0).reshape(20, 3)


@pytest.mark.parametrize("shards", layouts(20))
def test_arguments_are_walked_in_step(shards):
    items, x = gd.dlist(range(20), shards), gd.asarray(X, 4)
    result = gd.dmapply(
        lambda a, b, row, k: a + b + float(row[0]) + k, items, range(20), x, more_args={"k": 1}
    )
    assert result.collect() == [5 * i + 1 for i in range(20)]
    assert result.shard_sizes == items.shard_sizes
    assert list(gd.dlapply(items.repartition(2), add, 1)[3:6]) == [4, 5, 6]
    assert items[-1] == 19
    assert_same(gd.dmapply(float, items, output="darray"), np.arange(20.0))
    assert gd.map_shards(lambda part: [v for v in part if v % 2], items).collect() == list(range(1, 20, 2))
    assert_same(gd.map_shards(add, gd.asarray(X, shards), x), 2 * X)


def test_parts_and_lists_of_parts():
    x = gd.asarray(X, (5, 0, 7, 8))
    p = x.parts()
    assert gd.dmapply(len, p).collect() == [5, 0, 7, 8]
    assert gd.dmapply(lambda pair: list(map(len, pair)), [[p[3], p[2]], [p[0]]]).collect() == [[8, 7], [5]]
    assert gd.dmapply(lambda k, whole: k + len(whole), [0, 1], more_args=(x,)).collect() == [20, 21]
    assert_same(gd.from_parts(p[::-1]), np.vstack([X[12:], X[5:12], X[:5]]))
    assert_same(gd.collect(p[2]), X[5:12])
    assert_same(gd.dmapply(lambda k: np.full(2, k), range(3), output="darray", axis=1), [[0, 1, 2]] * 2)


def test_frames_in_and_out():
    frame = gd.dmapply(lambda k: {"k": k, "name": f"n{k}"}, range(7), output="dframe")
    assert gd.dmapply(lambda row: row["name"], frame).collect() == [f"n{k}" for k in range(7)]
    assert gd.map_shards(lambda part: part[part.k > 4], frame).collect()["k"].tolist() == [5, 6]
    run = gd.bsp.run(lambda peer, f, items: peer.allreduce(int(f.k.sum()) + sum(items)), frame, gd.dlist([1]))
    assert set(run.values) == {22}


@pytest.mark.parametrize("shards", [1, 2, 4])
def test_records_give_one_frame_in_any_layout(shards):
    rows = [{"v": v, "day": date(2020, 1, 1)} for v in (1, None, 3.5, 4)]
    assert gd.dmapply(dict, rows, output="dframe", shards=shards).to_arrow().to_pylist() == rows
    with pytest.raises(ValueError, match="columns disagree"):
        gd.dmapply(dict, [*rows[:2], {"v": 1}, {"v": 2}], output="dframe", shards=shards)


def test_from_parts():
    x = gd.from_parts([X[:3].astype(int), X[:0], X[3:]])
    assert x.shard_sizes == (3, 0, 17)
    assert_same(x, X)
    assert gd.from_parts([["a"], ["b", 1]]).collect() == ["a", "b", 1]
    assert gd.from_parts([{"a": [1]}, {"a": [2, 3]}]).shard_sizes == (1, 2)
    with pytest.raises(ValueError, match="part 1 has shape"):
        gd.from_parts([X, X[:, :2]])


def test_errors_reach_the_caller():
    with pytest.raises(ValueError, match=r"lengths are \[2, 3\]"):
        gd.dmapply(add, [1, 2], [1, 2, 3])
    with pytest.raises(ZeroDivisionError, match="call 13 of dmapply"):
        gd.dmapply(lambda k: 1 / (k - 13), range(20))
    with pytest.raises(RuntimeError, match="StopIteration"):
        gd.dmapply(lambda k: next(iter(())), range(3))
    assert gd.dmapply(abs, []).collect() == []


def test_the_manuals_examples():
    scope = {}
    for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs/frames.md").read_text(), re.S):
        exec(example, scope)
    assert scope["counts"] == {"to": 3, "be": 2, "or": 1, "not": 1, "do": 1}
