"""Frames of many small shards, which are worked on in runs, keep their shards and their rows."""

import pickle

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import gpudds as gd
from gpudds.containers.layout import spans
from gpudds.containers.tables import rows, runs
from tests.support import assert_same

pytestmark = pytest.mark.backends

RNG = np.random.default_rng(0)
SIZES = (0, 0, *RNG.integers(0, 5, 66).tolist(), 70, 1, 0)
N = sum(SIZES)
X = RNG.standard_normal(N)
TEXT = RNG.choice(["a", "b", None], N)
TABLE = pa.table(
    {"x": X, "n": pa.array(np.arange(N), mask=X > 1), "s": pa.array(TEXT, pa.large_string())}
).append_column("kind", pa.array(TEXT).dictionary_encode())


@pytest.fixture(autouse=True, params=[30, N], ids=["short runs", "one run"])
def most_rows(monkeypatch, request):
    monkeypatch.setattr(runs, "MOST_ROWS", request.param)
    monkeypatch.setattr(rows, "LEAST_GATHERED_VALUES", 100)


def assert_rows(frame, table, kept=None):
    kept = np.ones(N, bool) if kept is None else kept
    assert frame.shard_sizes == tuple(own.sum() for own in np.split(kept, np.cumsum(SIZES)[:-1]))
    assert frame.to_arrow().to_pydict() == table.filter(kept).to_pydict()


def separate_tables():
    """Each has categories of its own."""
    tables = [TABLE[span] for span in spans(SIZES)]
    return gd.from_parts([t.set_column(3, "kind", t["s"].dictionary_encode()) for t in tables])


@pytest.mark.parametrize("make", [lambda: gd.dframe(TABLE, SIZES), separate_tables], ids=["cut", "separate"])
@pytest.mark.parametrize("least", [-9, 0, 9])
def test_filters(least, make):
    frame = make()
    for condition in (frame["x"] > least, [("x", ">", least)], pc.field("x") > least):
        assert_rows(frame.filter(condition), TABLE, np.greater(X, least))
    assert_rows(frame.filter([("kind", "==", "a")]), TABLE, TEXT == "a")


def test_one_step_after_another():
    frame = gd.dframe(TABLE, SIZES).rename({"x": "y"})
    frame = frame.assign(z=frame["y"] * 2)[5:-3].dropna("n")
    kept = (X <= 1) & (TEXT == "a")
    kept[:5] = kept[-3:] = False
    table = TABLE.rename_columns({"x": "y"}).append_column("z", [X * 2])
    assert_rows(frame[frame["s"] == "a"], table, kept)


def test_columns_and_masks():
    frame = gd.dframe(TABLE, SIZES)
    for found, wanted in [
        (frame["n"], np.where(X > 1, np.nan, np.arange(N))),
        (frame["kind"].isin(["b"]), TEXT == "b"),
        (frame["s"].isna(), TABLE["s"].is_null().to_numpy()),
    ]:
        assert found.shard_sizes == SIZES
        assert_same(found, wanted)


def test_a_matrix():
    frame = gd.dframe(gd.asarray(np.column_stack([X, -X]), SIZES))
    assert_rows(frame, pa.table({"0": X, "1": -X}))


def test_shards_in_another_order_are_not_joined():
    parts = gd.dframe(TABLE, SIZES).parts()
    frame = gd.from_parts(parts[9:] + parts[:9] + parts[8:9])
    x = np.concatenate([X[sum(SIZES[:9]) :], X[: sum(SIZES[:9])], X[sum(SIZES[:8]) : sum(SIZES[:9])]])
    assert_same(frame.filter([("x", ">", 0)])["x"], x[x > 0])


def test_totals_keep_their_bits_when_shards_do_not_adjoin():
    frame = gd.dframe(TABLE, SIZES)
    together, apart = (x.groupby("s").var().to_arrow() for x in (frame, frame.persist()))
    assert together.equals(apart)


def test_a_piece_pickles_alone():
    _, piece = rows.pieces_of(rows.Held(pa.table({"x": np.arange(10_000)})), (9_998, 2))
    assert len(pickled := pickle.dumps(piece)) < 1000
    assert pickle.loads(pickled).table["x"].to_pylist() == [9_998, 9_999]


def test_a_long_expression_keeps_the_order_of_rows():
    x = RNG.standard_normal(200_000)
    table = pa.concat_tables([pa.table({"x": part}) for part in np.split(x, [5, 5, 90_000])])
    assert_same(gd.dframe(table, 1).filter(pc.field("x") > 0)["x"], x[x > 0])


def test_bad_expressions():
    frame = gd.dframe(TABLE)
    with pytest.raises(TypeError, match="true or false"):
        frame.filter(pc.field("x") + 1)
    for condition in (pc.field("absent") > 0, pc.field("s") > 0):
        with pytest.raises(ValueError, match="does not fit"):
            frame.filter(condition)
    assert [len(frame.filter(pc.scalar(truth))) for truth in (True, False)] == [N, 0]
