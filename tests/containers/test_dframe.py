import pickle
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpudds as gd
from gpudds.containers import lazy
from gpudds.containers.tables import exports, rows
from gpudds.runtime.tiles import as_array
from tests.support import assert_same, layouts

pytestmark = pytest.mark.backends

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "x": RNG.standard_normal(60),
        "holes": np.where(RNG.random(60) < 0.3, np.nan, RNG.random(60)),
        "n": RNG.integers(-9, 9, 60),
        "flag": RNG.random(60) < 0.5,
        "g": RNG.choice(["a", "b", "c"], 60),
        "kind": pd.Categorical(RNG.choice(["u", "v"], 60)),
    }
)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(lazy, "BLOCK_BYTES", 400)
    monkeypatch.setattr(rows, "LEAST_GATHERED_VALUES", 100)


def assert_frame(frame, expected):
    pd.testing.assert_frame_equal(frame.collect(), expected.reset_index(drop=True), rtol=1e-12)


@pytest.mark.parametrize("shards", layouts(60))
def test_selection_and_filters_match_pandas(shards):
    frame = gd.dframe(TABLE, shards)
    assert (frame.shape, frame.names) == (TABLE.shape, tuple(TABLE))
    assert_frame(frame.repartition((7, 0, 53)), TABLE)
    assert_frame(frame[["g", "x"]][5:41], TABLE[["g", "x"]][5:41])
    assert_frame(frame[(frame["x"] > 0) & (frame["g"] != "a")], TABLE[(TABLE.x > 0) & (TABLE.g != "a")])
    assert_frame(frame.filter([("n", ">", 0), ("kind", "==", "u")]), TABLE.query("n > 0 and kind == 'u'"))
    assert_frame(frame.dropna(), TABLE.dropna())
    assert_frame(frame.assign(y=frame["x"] * 2, h=TABLE.g), TABLE.assign(y=TABLE.x * 2, h=TABLE.g))
    assert_frame(frame.rename({"x": "y"}).drop("n"), TABLE.rename(columns={"x": "y"}).drop(columns="n"))
    pd.testing.assert_frame_equal(frame.head(3), TABLE.head(3))
    pd.testing.assert_frame_equal(frame.tail(33), TABLE.tail(33).reset_index(drop=True))
    assert frame[frame["x"] > 9].collect().shape == frame.head(0).shape == (0, 6)
    assert_same(frame["n"], TABLE.n)


@pytest.mark.parametrize("shards", layouts(60))
def test_summaries_match_pandas(shards):
    frame, functions = gd.dframe(TABLE, shards), ["sum", "count", "mean", "min", "max", "var", "std"]
    named = {f"{column}_{f}": (column, f) for column in ("x", "holes", "n") for f in functions}
    expected = TABLE.astype({"kind": str}).groupby(["g", "kind"]).agg(**named).reset_index()
    assert_frame(frame.groupby(["g", "kind"]).agg(**named), expected)
    assert_frame(frame.groupby("g")["flag"].sum(), TABLE.groupby("g")["flag"].sum().reset_index())
    assert frame.std() == pytest.approx(TABLE.std(numeric_only=True).to_dict(), rel=1e-12)
    assert frame.describe()["missing"].tolist() == TABLE.isna().sum().tolist()
    assert len(frame[:0].groupby("g").mean()) == 0


def test_missing_keys_form_a_group_and_sums_never_wrap():
    frame = gd.dframe({"k": [1.0, np.nan, None, 1.0], "v": [2**62, 1, 2, 2**62 - 1]}, 2)
    assert frame.groupby("k").sum().to_arrow().to_pydict() == {"k": [1, None], "v": [2**63 - 1, 3]}
    with pytest.raises(ValueError, match="'v' does not fit"):
        frame.sum()


@pytest.mark.parametrize("shards", [1, (1, 0, 59), 7])
def test_variances_keep_their_digits_on_timestamps(shards):
    times = 1.7e9 + np.sort(TABLE.x.to_numpy()) / 1000
    frame = gd.dframe({"t": times}, shards)
    assert_same(frame.var()["t"], np.var(times - times[0], ddof=1), rtol=1e-12)
    assert_same(frame.describe()["std"][0], np.std(times - times[0], ddof=1), rtol=1e-12)
    assert frame[:1].var() == frame[:0].std() == {"t": None}


def test_whole_column_summaries_match_pandas():
    table = TABLE[["x", "holes", "n", "flag"]]
    for function in ("sum", "count", "mean", "min", "max"):
        expected = {name: getattr(column, function)() for name, column in table.items()}
        assert getattr(gd.dframe(table, (0, 1, 59)), function)() == pytest.approx(expected, rel=1e-12)


def test_conditions_on_dates_text_and_categories():
    size = pd.Categorical(["low", "high", None], ["low", "high"], ordered=True)
    frame = gd.dframe({"t": pd.date_range("2020", periods=3), "size": size, "s": ["a", None, "b"]}, 2)
    assert_same(frame["t"] > "2020-01-02", [False, False, True])
    assert len(frame.filter([("t", "<=", "2020-01-02")])) == 2
    assert_same(frame["size"].isin(["high"]), [False, True, False])
    assert_same(frame["size"] != "low", [False, True, True])
    assert_same(frame["s"].isna(), [False, True, False])
    ids = gd.dframe({"id": np.array([0, 2**63, 2**64 - 1], np.uint64)})
    assert [len(ids.filter([("id", ">", least)])) for least in (-1, 5, 2**63)] == [3, 2, 1]
    for by_label in (
        lambda: frame["size"] < "high",
        lambda: frame.filter([("size", ">=", "low")]),
        lambda: frame.groupby("s").agg({"size": "max"}),
        lambda: frame["s"] == 3,
    ):
        with pytest.raises(TypeError, match=r"column 's(ize)?'"):
            by_label()


@pytest.mark.parametrize(
    "triples",
    [
        [("holes", "!=", 0.5), ("n", "in", [1, 2, -3])],
        [[("g", "not in", ["a"]), ("x", "<=", 0)], [("kind", "in", {"u"}), ("flag", "=", True)]],
        [("n", ">", 0.5), ("holes", "not in", [1])],
    ],
)
def test_listed_conditions_are_arrows(triples):
    table = pa.table(TABLE)
    expected = table.filter(pq.filters_to_expression(triples))
    assert 0 < len(expected) < 60
    for condition in (triples, pq.filters_to_expression(triples)):
        assert gd.dframe(table, 3).filter(condition).to_arrow().to_pydict() == expected.to_pydict()


@pytest.mark.parametrize("dtype", ["f8", "f4", "i4", "?"])
@pytest.mark.parametrize("columns", [[0, 1, 2, 3], [1, 3], [3, 2], [0, 1, 3], [2, 2], [2]])
def test_a_matrix_comes_back_from_a_frame(dtype, columns):
    x, names = (9 * RNG.random((60, 4))).astype(int).astype(dtype), list(map(str, columns))
    for source in (pd.DataFrame(x), gd.asarray(x, 3)):
        frame = gd.dframe(source, (7, 0, 53))
        assert_same(frame[3:].to_darray(names), x[3:, columns])
        assert_same(frame[x[:, 0] > 0].to_darray(names), x[x[:, 0] > 0][:, columns])
        assert frame.to_darray(names).dtype == dtype


def test_a_single_block_is_not_copied(backend):
    table = pd.DataFrame(np.asfortranarray(RNG.random((60, 4))))  # pandas 2 would keep rows together.
    if backend.shares_memory and set(backend.devices) == {"cpu"}:
        assert np.shares_memory(gd.dframe(table, 2).to_darray().sharded.refs[1], table.to_numpy())
    assert len(pickle.dumps(gd.dframe(table, 1).to_arrow())) < 2 * table.to_numpy().nbytes


def test_arrays_become_columns_without_a_gather(monkeypatch):
    x = gd.asarray(TABLE[["x", "holes"]], (7, 0, 53))
    monkeypatch.setattr(gd.DArray, "collect", None)
    assert_frame(gd.dframe(x).assign(k=3, s="a"), TABLE[["x", "holes"]].assign(k=3, s="a"))
    frame = gd.dframe({"g": TABLE.g, "x": x[:, 0]})
    assert frame.shard_sizes == (7, 0, 53)
    assert_frame(frame, TABLE[["g", "x"]])


def test_algorithms_take_a_frame():
    frame, numeric = gd.dframe(TABLE, 4), ["x", "n", "flag"]
    expected = gd.prcomp(TABLE[numeric])
    assert_same(gd.prcomp(frame[numeric]).sdev, expected.sdev, rtol=1e-12)
    assert_same(expected.predict(frame), expected.x, atol=1e-12)
    with pytest.raises(TypeError, match="column 'g'"):
        gd.cov(frame)


def test_label_shards():
    labels = gd.dframe(TABLE, 1).label_shards("kind")
    task = gd.runtime.backend.Task(0, as_array, labels.refs)
    assert labels.backend.run([task])[0].tolist() == TABLE.kind.tolist()


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([1, 2**60 + 1], "f8"),
        ([1, 2**63 - 1], "f8"),
        ([1, 0.1], "f4"),
        ([1, 1.5], "i8"),
        ([1, -1], "u8"),
        ([1, 300], "i1"),
        ([1, None], "i8"),
        ([None, 2**60 + 1], None),
        ([Decimal(1), Decimal("0.12345678901234567891")], None),
    ],
)
def test_lossy_casts_are_refused(values, dtype):
    with pytest.raises(ValueError, match=r"column 'v' has .* at row 1"):
        gd.dframe({"v": values}, 2).to_darray(dtype=dtype)


def test_exact_casts_and_list_columns():
    frame = gd.dframe({"id": [2**60, 3], "e": [[1.0, 2.0], None]})
    assert_same(frame.to_darray(), [[2.0**60, 1, 2], [3, np.nan, np.nan]])
    assert frame["e"].names == ("e[0]", "e[1]")
    with pytest.raises(ValueError, match="'e' is ragged: row 1"):
        gd.dframe({"e": [[1.0], [1.0, 2.0]]})["e"]


def test_tables_come_back_in_their_own_library():
    polars = pytest.importorskip("polars")
    assert isinstance(gd.collect(gd.dframe(pa.table(TABLE))), pa.Table)
    assert gd.dframe(table := polars.DataFrame({"a": ["x", None], "b": [1, 2]}), 2).collect().equals(table)
    assert gd.dframe({"id": [2**60 + 1, None]}).collect()["id"][0] == 2**60 + 1
    assert "<b>" not in gd.dframe({"<b>": [1]})._repr_html_()


@pytest.mark.parametrize(
    ("name", "values", "rows"),
    [
        ("time", ["1970-01-01"], 1),
        ("time", [date(1970, 1, 1)], 1),
        ("time", np.array(["1970-01-01"], "M8[D]"), 1),
        ("time", [datetime(1970, 1, 1, microsecond=5)], 0),
        ("id", [1], 1),
        ("id", [2**63 + 1], 1),
        ("id", [], 0),
    ],
)
def test_membership_takes_values_of_other_types(name, values, rows):
    frame = gd.dframe({"time": np.array([0, 1], "M8[s]"), "id": np.array([1, 2**63 + 1], "u8")})
    assert len(frame.filter([(name, "in", values)])) == rows


def test_float32_is_compared_with_a_large_integer():
    assert len(gd.dframe({"x": np.float32([1, 2**30])}).filter([("x", "<", 2**30 + 1)])) == 2


@pytest.mark.parametrize("dtype", ["f8", "i4"])
def test_a_collected_matrix_is_the_callers_own(dtype, monkeypatch):
    monkeypatch.setattr(exports, "LEAST_THREADED_VALUES", 1)
    table = TABLE[["x", "holes"] if dtype == "f8" else ["n"]].astype(dtype)
    frame = gd.dframe(table.copy(), 1)
    collected = frame.collect()
    collected.iloc[0, 0] = 99
    assert_frame(frame, table)


@pytest.mark.parametrize("kind", [np.int64, np.uint64])
def test_integers_come_out_as_numpys_own_types(kind):
    frame = gd.dframe({"a": np.arange(3, dtype=kind), "b": np.arange(3, dtype=kind)})
    for x in (frame["a"], frame.to_darray()):
        assert x.dtype.type is x.collect().dtype.type is kind
