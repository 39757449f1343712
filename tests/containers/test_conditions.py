"""Filters against Python's own comparisons, which are exact."""

import operator
import warnings
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import gpudds as gd
from gpudds.containers.tables import rows, texts, vectors
from gpudds_kernels.dispatch import kernels_on

OPERATORS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
COLUMNS = {
    "i8": pa.array([-(2**63), -(2**53) - 1, 0, 1, 2**24 + 1, 2**53, 2**53 + 1, 2**63 - 1, None]),
    "u8": pa.array([0, 1, 2, 2**53 + 1, 2**63, 2**63 + 1, 2**64 - 1, 7, None], pa.uint64()),
    "i1": pa.array([-128, -1, 0, 1, 2, 127, 5, 6, 7], pa.int8()),
    "f8": pa.array([-np.inf, -(2.0**53), -0.0, 0.1, 1.5, 2.0**53, 2.0**53, 2.0**63, np.nan]),
    "f4": pa.array([-np.inf, 0.0, 0.1, 1.5, 2.0**24, 2.0**53, 3e38, np.inf, None], pa.float32()),
}
COLUMNS["labels"] = COLUMNS["i8"].dictionary_encode()
TABLE = pa.table({**COLUMNS, "row": np.arange(9)})
VALUES = [0, -1, 1.5, 0.1, -0.5, 127.5, 1e6, 2**24 + 1, 2.0**53, -(2.0**53), 2**53 + 1, 2.0**63, 2**63 + 1]
VALUES += [2.0**64, 1e39, 10**400, -(10**400), np.inf, np.nan, np.float32(1.5), np.uint64(2**63)]


def kept(frame, condition):
    return frame.filter(condition).to_arrow()["row"].to_pylist()


def holding(compare, left, right):
    right = [value.item() if isinstance(value, np.generic) else value for value in right]
    pairs = enumerate(zip(left, right, strict=True))
    return [row for row, (a, b) in pairs if a is not None and b is not None and compare(a, b)]


@pytest.mark.parametrize("name", COLUMNS)
def test_numbers_are_compared_exactly(name):
    frame, own = gd.dframe(TABLE, (2, 0, 7)), COLUMNS[name].to_pylist()
    for value in VALUES:
        for symbol, compare in OPERATORS.items():
            wanted = holding(compare, own, [value] * 9)
            assert kept(frame, [(name, symbol, value)]) == wanted, (symbol, value)
            if name != "labels" and not isinstance(value, int):
                assert kept(frame, compare(pc.field(name), value)) == wanted, (symbol, value)


@pytest.mark.backends
@pytest.mark.parametrize("symbol", OPERATORS)
@pytest.mark.parametrize(("a", "b"), [("i8", "f8"), ("f4", "i8"), ("u8", "i8"), ("f8", "u8"), ("i8", "i8")])
def test_columns_are_compared_exactly(a, b, symbol):
    compare = OPERATORS[symbol]
    wanted = holding(compare, COLUMNS[a].to_pylist(), COLUMNS[b].to_pylist())
    assert kept(gd.dframe(TABLE, 2), compare(pc.field(a), pc.field(b))) == wanted


@pytest.mark.parametrize("name", COLUMNS)
@pytest.mark.parametrize(
    "values",
    [
        [1.5, 2**53 + 1],
        [0.0, 2.0**53, 0.1, 2.0**63],
        [-1, 2**63 + 1],
        [0, 1, 257],
        [None, 1],
        np.int8([-1, 7]),
        [],
    ],
    ids=str,
)
def test_numbers_are_looked_up_exactly(name, values):
    frame, listed = gd.dframe(TABLE, 2), np.array(values, object).tolist()
    for symbol, truth in [("in", True), ("not in", False)]:
        wanted = [row for row, own in enumerate(COLUMNS[name].to_pylist()) if (own in listed) == truth]
        assert kept(frame, [(name, symbol, values)]) == wanted


@pytest.mark.backends
def test_joined_expressions():
    frame, big = gd.dframe(TABLE, 3), pc.field("i8")
    assert kept(frame, (big > 1e6) & (big <= 2.0**53) | (pc.field("i1") == 7)) == [4, 5, 8]
    assert kept(frame, pc.field("i1") / 2 == 2) == [6]
    assert kept(frame, pc.field("f4") == pa.scalar(0.1, pa.float32())) == [2]
    with pytest.raises(ValueError, match="compares integers with floats exactly"):
        frame.filter(big * 0.5 > 1)


@pytest.mark.backends
def test_long_expressions_are_compared_exactly():
    frame, parts = gd.dframe(TABLE, 2), [pc.field("i8") > float(k) for k in range(400)]
    assert kept(frame, reduce(operator.and_, parts)) == [4, 5, 6, 7]
    assert kept(frame, reduce(lambda a, b: b | a, parts)) == [3, 4, 5, 6, 7]


@pytest.mark.parametrize(
    ("name", "big"),
    [(name, 2**53 + 1) for name in ["class", "2", "size 10in", "a and b", "\xb5", "-" * 9000]]
    + [(name, 9) for name in ["x > 1) or (x", "x > x", "(x", ")", '"x"', ""]],
    ids=lambda value: str(value)[:12],
)
def test_a_name_in_an_expression_stays_text(name, big):
    frame = gd.dframe({name: [0, big, 0], "x": [5.0, 0, -1], "row": [0, 1, 2]})
    with warnings.catch_warnings(record=True, action="always") as warned:
        assert kept(frame, pc.field(name) > 2.0) == [1]
        assert kept(frame, pc.field("x") < pc.field(name)) == [1, 2]
        assert kept(frame, (pc.field("x") < 2) & (pc.field("x") < pc.field(name))) == [1, 2]
    assert not warned


def test_nat_in_a_list_finds_missing_times():
    times = np.array([0, "NaT", 1], "M8[s]")
    frame = gd.dframe({"t": times, "row": [0, 1, 2]})
    assert kept(frame, [("t", "in", list(times[:2]))]) == kept(frame, [("t", "in", times[:2])]) == [0, 1]


@pytest.mark.parametrize("values", [np.array(1), np.eye(2)])
def test_values_to_look_among_must_be_a_vector(values):
    with pytest.raises(TypeError, match="'f8' needs a list of values"):
        gd.dframe(TABLE).filter([("f8", "in", values)])


def test_an_expression_may_give_a_column_by_position():
    frame = gd.dframe({"x": [1, 2, 3], "a": [9, 0, 0], "row": [0, 1, 2]})
    assert kept(frame, pc.field(0) > 1) == [1, 2]


WORDS = [
    "",
    "a",
    "a\0",
    "b",
    "seven 7",
    "eight 88",
    "eight 89",
    "Eight 88",
    "é" * 20,
    "x" * 70,
    "x" * 70 + "y",
    None,
]


@pytest.mark.backends
@pytest.mark.parametrize("encode", [False, True])
def test_texts(encode, monkeypatch):
    monkeypatch.setattr(texts, "LEAST_OWN_TEXTS", 1)
    monkeypatch.setattr(rows, "LEAST_GATHERED_VALUES", 1)
    own = [WORDS[k] for k in np.random.default_rng(0).integers(len(WORDS), size=90)]
    column = pa.array(["cut off", *own], pa.large_string())[1:]
    frame = gd.dframe(pa.table({"s": column.dictionary_encode() if encode else column}), (1, 0, 89))
    for word in WORDS[:-1]:
        assert (frame["s"] == word).collect().tolist() == [each == word for each in own]
        others = frame[frame["s"] != word].to_arrow()
        others.validate(full=True)
        assert others["s"].to_pylist() == [each for each in own if each != word]
    for words in (WORDS[2:6], WORDS[3:], []):
        assert frame["s"].isin(words).collect().tolist() == [each in words for each in own]


@pytest.mark.parametrize("count", [3, 80])
@pytest.mark.parametrize("missing", [None, np.nan])
def test_a_category_whose_label_is_missing_is_missing(missing, count):
    labels = [pa.DictionaryArray.from_arrays([1, 0, 2], [missing, k % 2 * 1.0, 5.0]) for k in range(count)]
    frame = gd.from_parts([pa.table({"k": own}) for own in labels])
    assert frame.count() == {"k": 2 * count}
    assert len(frame.dropna()) == 2 * count
    assert frame.repartition(1).groupby("k").size().to_arrow().to_pydict() == {
        "k": [0, 1, 5, None],
        "size": [(count + 1) // 2, count // 2, count, count],
    }


@pytest.mark.parametrize("share", [0, 0.02, 0.5, 0.99])
@pytest.mark.parametrize("length", [5, 16, 1003])
def test_rows_of_every_width_are_kept(length, share, monkeypatch):
    monkeypatch.setattr(rows, "LEAST_GATHERED_VALUES", 1)
    rng = np.random.default_rng(0)
    values, mask = rng.integers(100, size=(6, length + 1)), rng.random(length) < share
    dtypes = ["f8", "i4", "f8", "i1", "i4", "?"]
    table = pa.table({str(j): values[j].astype(dtype) for j, dtype in enumerate(dtypes)})[1:]
    frame, wanted = gd.dframe(table, (2, 0, length - 2))[mask], table.filter(mask)
    assert frame.to_arrow().equals(wanted)
    assert frame[["2", "1"]][1:].to_arrow().equals(wanted.select(["2", "1"])[1:])
    assert frame[1:].max() == {name: pc.max(wanted[name][1:]).as_py() for name in frame.names}


@pytest.mark.parametrize("compresses", [True, False])
@pytest.mark.parametrize("share", [0.02, 0.5, 0.99])
def test_nulls_stay_with_their_rows(share, compresses, monkeypatch):
    """What lies under a null must not be read, and bitmaps may start within a byte."""
    monkeypatch.setattr(rows, "LEAST_GATHERED_VALUES", 1)
    monkeypatch.setattr(vectors, "SCRATCH_VALUES", 1000)
    if not compresses:
        monkeypatch.setattr(kernels_on("cpu", "filters"), "LANES", 4)
    rng = np.random.default_rng(0)
    values, mask = rng.integers(1, 100, size=(7, 603)), rng.random(600) < share
    dtypes, most = ["f8", "f4", "f8", "i4", "f8", "i1", "f8"], [90, 50, 99, 90, 0, 90, 100]
    columns = [pa.array(v.astype(d), mask=v >= m) for v, d, m in zip(values, dtypes, most, strict=True)]
    table = pa.table(columns, list("abcdefg"))[3:]
    frame = gd.dframe(table, (2, 0, 131, 467))
    for own, wanted in [(frame, table), (frame[mask][1:], table.filter(mask)[1:])]:
        assert own.to_arrow().equals(wanted)
        assert own.drop("e").dropna().to_arrow().equals(wanted.drop_columns("e").drop_null())
        assert own.sum() == {name: pc.sum(wanted[name], min_count=0).as_py() for name in own.names}
        assert own.max() == {name: pc.max(wanted[name]).as_py() for name in own.names}


@pytest.mark.parametrize("row", [0, 63, 64, 130, 199])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_one_number_under_a_null_is_not_read(dtype, row):
    values = np.where(np.arange(200) % 3, 1, np.nan).astype(dtype)
    missing, wanted = np.isnan(values), values.copy()
    values[row], missing[row], wanted[row] = 99, True, np.nan
    frame = gd.dframe(
        pa.table({"a": pa.array(wanted, from_pandas=True), "b": pa.array(values, mask=missing)})
    )
    assert frame.max() == {"a": 1, "b": 1}
    for name in "ab":
        np.testing.assert_array_equal(frame[name].collect(), wanted)


def test_rows_in_files_are_compared_exactly(tmp_path):
    gd.dframe(TABLE, 2).to_parquet(tmp_path / "t")
    frame = gd.read_parquet(tmp_path / "t", shards=3)
    assert kept(frame, [("i8", ">", 2.0**53)]) == kept(frame, [("labels", ">", 2.0**53)]) == [6, 7]
    assert kept(frame, pc.field("f8") == pc.field("f8")) == list(range(8))


def test_categories_with_no_labels():
    frame = gd.dframe(pa.table({"k": pa.nulls(3, pa.string()).dictionary_encode()}))
    assert [(frame["k"] == "a").sum(), (frame["k"] != "a").sum(), frame["k"].isna().sum()] == [0, 3, 3]
