"""Summaries of every type of column, by every type of key, against plain Python."""

import datetime
import statistics
from collections import Counter, defaultdict
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import gpudds as gd
from gpudds.containers import lazy
from gpudds.containers.tables import texts

N, RNG = 150, np.random.default_rng(0)
LAYOUTS = [1, (3, 0, 100, 47), 75]


def drawn(values, kind=None):
    """A slice, so that it does not start where its buffers do."""
    return pa.array([values[i] for i in RNG.integers(len(values), size=N + 3)], kind)[3:]


TEXTS = ["", "a", "a\0", "seven 7", "eight 88", "eight 89", "é" * 9, "x" * 16 + "a", "x" * 16 + "b", None]
DAYS = [datetime.date(1960, 1, 1), datetime.date(2020, 2, 29), None]
KEYS = {
    "text": drawn(TEXTS, pa.large_string()),
    "short text": drawn(["", "b", "ab"], pa.large_string()),
    "bytes": drawn([b"\xff" * 8, b"\xff" * 7, b""]),
    "category": pa.DictionaryArray.from_arrays(drawn([0, 1, 2, None], pa.int32()), ["b", "a", "b", "unused"]),
    "narrow": drawn([-128, 127, 0, None], pa.int8()),
    "wide": drawn([-(2**63), 2**63 - 1, 0]),
    "unsigned": drawn([2**64 - 1, 2**63, 1], pa.uint64()),
    "many": pa.array(RNG.permutation(N) // 2),
    "float": drawn([0.0, -0.0, -1.5, np.inf, np.nan, None], pa.float32()),
    "flag": drawn([True, False, None]),
    "day": drawn(DAYS),
    "decimal": drawn([Decimal("1.5"), Decimal("-2.25"), None]),
    "nothing": pa.nulls(N),
}
NUMBERS = {
    "f8": pa.array(RNG.standard_normal(N)),
    "times": pa.array(1.7e9 + RNG.random(N) / 1000),
    "NaN": drawn([np.nan, 1.0, -2.5]),
    "nulls": drawn([None, None, np.nan, 0.25, 3.0]),
    "i8": drawn([-(2**52), 2**52 + 1, -1, 2**31]),
    "i8 nulls": drawn([-7, 2**40, None, None]),
    "u4": drawn([2**32 - 1, 0], pa.uint32()),
    "u8": drawn([2**52, 3, None], pa.uint64()),
    "decimals": KEYS["decimal"],
}
OTHERS = {"texts": KEYS["text"], "stamps": KEYS["day"].cast(pa.timestamp("s"))}
ORACLES = {
    "count": len,
    "sum": sum,
    "mean": lambda values: float(statistics.mean(values)) if values else None,
    "var": lambda values: float(statistics.variance(values)) if len(values) > 1 else None,
    "min": lambda values: min(values, default=None),
    "max": lambda values: max(values, default=None),
}


def listed(column):
    return [value if value == value else None for value in column.to_pylist()]


def expected(key_columns, column, function):
    groups = defaultdict(list)
    for value, *key in zip(*map(listed, [column, *key_columns]), strict=True):
        groups[tuple(key)] += [value] * (value is not None)
    ordered = sorted(groups, key=lambda key: [(part is None, part) for part in key])
    return ordered, [ORACLES[function](groups[key]) for key in ordered]


def assert_close(found, wanted):
    assert found == [pytest.approx(v, rel=1e-12, abs=0) if isinstance(v, float) else v for v in wanted]


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(lazy, "BLOCK_BYTES", 1200)


@pytest.mark.parametrize("names", [*([name] for name in KEYS), ["text", "float", "many"]], ids=", ".join)
def test_keys(names):
    wanted, sums = expected([KEYS[name] for name in names], NUMBERS["i8"], "sum")
    for shards in LAYOUTS:
        frame = gd.dframe(pa.table({**KEYS, "v": NUMBERS["i8"]}), shards)
        found = frame.groupby(names)["v"].sum().to_arrow()
        assert [tuple(row.values()) for row in found.select(names).to_pylist()] == wanted
        assert found["v"].to_pylist() == sums
    assert frame[:0].groupby(names)["v"].sum().schema == found.schema


@pytest.mark.backends
@pytest.mark.parametrize("shards", LAYOUTS)
@pytest.mark.parametrize("function", ORACLES)
def test_values(function, shards):
    columns = NUMBERS | (OTHERS if function in ("count", "min", "max") else {})
    frame = gd.dframe(pa.table({"key": KEYS["many"], **columns}), shards)
    by_key, whole = frame.groupby("key").agg(function).to_arrow(), getattr(frame, function)()
    for name, column in columns.items():
        assert_close(by_key[name].to_pylist(), expected([KEYS["many"]], column, function)[1])
        assert_close([whole[name]], expected([], column, function)[1])
    assert frame[:0].groupby("key").agg(function).schema == by_key.schema


@pytest.mark.parametrize("dtype", ["f8", "i8"])
def test_long_columns(dtype, monkeypatch):
    monkeypatch.undo()
    x = (1e6 * RNG.standard_normal((5001, 3))).astype(dtype)
    x[::7, 1] = np.nan if dtype == "f8" else 0
    frame = gd.dframe(gd.asarray(x, 2))
    for function in ("sum", "mean", "min", "max", "var"):
        wanted = getattr(np, f"nan{function}")(x, axis=0, **{"ddof": 1} if function == "var" else {})
        assert list(getattr(frame, function)().values()) == pytest.approx(wanted, rel=1e-11)
    assert len(frame.dropna()) == np.isfinite(x[:, 1]).sum()


def test_sums_may_leave_64_bits_on_the_way():
    frame = gd.dframe({"k": [0] * 6, "v": [2**63 - 1] * 3 + [-(2**63)] * 2 + [-2]}, 2)
    assert frame.sum()["v"] == frame.groupby("k").sum()["v"][0] == 2**63 - 5
    assert frame[:3].mean()["v"] == 2.0**63
    with pytest.raises(ValueError, match="'v' does not fit"):
        gd.dframe({"v": np.array([2**63] * 2, np.uint64)}).sum()


def test_thousands_of_similar_texts_stay_apart(monkeypatch):
    monkeypatch.undo()
    labels = [
        f"{k:08}{'x' * (k % 3 * 8)}" if k % 2 else f"{k:x>17}" for k in RNG.integers(12_000, size=20_000)
    ]
    found = gd.dframe({"k": labels}, 1).groupby("k").size().to_arrow()
    assert list(zip(*found.to_pydict().values(), strict=True)) == sorted(Counter(labels).items())


@pytest.mark.parametrize("arrange", [np.sort, np.unique, np.asarray, lambda k: np.roll(np.unique(k), 9)])
@pytest.mark.parametrize("dtype", ["i8", "u8", "f8", "i4"])
@pytest.mark.parametrize("most", [2, 60])
def test_scattered_keys_are_merged_in_order(most, dtype, arrange):
    key = pa.array(arrange((RNG.integers(-most, most, N) * 1_000_003).astype(dtype)))
    values = NUMBERS["u8"][: len(key)]
    wanted, sums = expected([key], values, "sum")
    for shards in (1, 2, 7):
        found = gd.dframe(pa.table({"k": key, "v": values}), shards).groupby("k").sum().to_arrow()
        assert found.to_pydict() == {"k": [k for (k,) in wanted], "v": sums}


@pytest.mark.parametrize("start", ["", "/a/long/common/start/"])
def test_many_texts_come_in_order(start, monkeypatch):
    monkeypatch.setattr(texts, "LEAST_OWN_TEXTS", 2)
    ends = [f"{word}{tail}" for word in TEXTS[:-1] for tail in ("", "\0", "é", "1234567890", "1234567891")]
    key = drawn([None, *(start + end for end in ends)], pa.large_string())
    for columns in ([key], [KEYS["narrow"], key], [key, KEYS["category"]]):
        wanted, sums = expected(columns, NUMBERS["i8"], "sum")
        table = pa.table([*columns, NUMBERS["i8"]], [*"ab"[: len(columns)], "v"])
        found = gd.dframe(table, 4).groupby(table.column_names[:-1]).sum().to_arrow()
        assert [tuple(row.values()) for row in found.to_pylist()] == [
            (*own, total) for own, total in zip(wanted, sums, strict=True)
        ]


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "i4"])
def test_an_extreme_is_found_wherever_it_lies(dtype, monkeypatch):
    monkeypatch.undo()
    x = (np.eye(70) - 2 * np.eye(70)[::-1]).astype(dtype)
    x[x == 0] = np.nan if dtype[0] == "f" else 0
    frame = gd.dframe(gd.asarray(x, 1))
    assert (set(frame.min().values()), set(frame.max().values())) == ({-2}, {1})
