"""Frames, beside pandas, Polars and PyArrow. A job lists only the peers that are fastest on some form.

Polars is asked to add up in 64 bits, and to skip NaN in counts, where it would not show in the result.
"""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import gpudds as gd
from benchmarks.sweep.forms import FORMS, matrix
from benchmarks.sweep.tables import NAMES, assert_same_table, table


def _other_libraries(t):
    """The quickest ways to give the source to another library."""
    if isinstance(t.source, pd.DataFrame):
        return pl.from_pandas(t.source)
    return t.source.to_arrow() if isinstance(t.source, pl.DataFrame) else pl.from_arrow(t.source)


def _collected(t):
    if isinstance(t.source, pd.DataFrame):
        return t.arrow.to_pandas()
    return pl.from_arrow(t.arrow) if isinstance(t.source, pl.DataFrame) else t.arrow


def _with_column(t):
    return t.frame.assign(y=t.frame["x0"] * 2)


ROWS = {
    "dframe": (lambda t: gd.dframe(t.source, t.frame.shard_sizes), _other_libraries),
    "collect": (lambda t: t.frame.collect(), _collected),
    "head": (lambda t: t.frame.head(), lambda t: t.polars.head()),
    "tail": (lambda t: t.frame.tail(), lambda t: t.polars.tail()),
    "select": (lambda t: t.frame[["x2", "x0"]], lambda t: t.arrow.select(["x2", "x0"])),
    "drop": (lambda t: t.frame.drop("x1"), lambda t: t.arrow.drop_columns("x1")),
    "rename": (lambda t: t.frame.rename({"x1": "y"}), lambda t: t.arrow.rename_columns({"x1": "y"})),
    "frame[a:b]": (lambda t: t.frame[10:-10], lambda t: t.polars[10:-10]),
    "assign": (_with_column, lambda t: t.polars.with_columns(y=pl.col("x0") * 2)),
    "frame[mask]": (lambda t: t.frame[t.frame["x0"] > 0], lambda t: t.polars.filter(pl.col("x0") > 0)),
    "filter, a list": (
        lambda t: t.frame.filter([("x0", ">", 0), ("x1", "<", 1)]),
        lambda t: t.polars.filter(pl.col("x0") > 0, pl.col("x1") < 1),
    ),
    "filter, an expression": (
        lambda t: t.frame.filter(pc.field("x0") > pc.field("x1")),
        lambda t: t.polars.filter(pl.col("x0") > pl.col("x1")),
    ),
    "dropna": (lambda t: t.frame.dropna(), lambda t: t.polars.drop_nulls().drop_nans()),
}


@pytest.mark.parametrize("keyed", [False, True], ids=["numbers", "keyed"])
@pytest.mark.parametrize("form", NAMES)
def test_rows(sweep, form, keyed):
    t = table(form, keyed)
    for name in ["dframe", "collect", "head", "frame[mask]"] if keyed else ROWS:
        calls = [partial(call, t) for call in ROWS[name]]
        assert_same_table(*sweep(name + ", with text" * keyed, form, *calls, shards=len(t.frame.shard_sizes)))


def _summary(polars, function, names):
    columns, floats = pl.col(names), polars["x0"].dtype.is_float()
    if function == "count" and floats:
        return columns.is_not_nan().sum()
    if function == "sum" or (floats and function not in ("min", "max")):
        columns = columns.cast(pl.Float64 if floats else pl.Int64)
    return pl.len() if function == "size" else getattr(columns, function)()


def _in_polars(function, polars):
    return polars.select(_summary(polars, function, "*")).row(0)


def _in_numpy(function, pandas):
    return getattr(np, f"nan{function}")(pandas.to_numpy(), axis=0)


def _described(polars):
    functions = ["count", "mean", "std", "min", "max"]
    return polars.select(_summary(polars, f, "*").name.suffix(f) for f in functions)


@pytest.mark.parametrize("form", NAMES)
def test_columns(sweep, form):
    t = table(form)
    timed = partial(sweep, shards=len(t.frame.shard_sizes))
    for function in ("count", "sum", "mean", "var", "std", "min", "max"):
        peers = [partial(_in_polars, function, t.polars)]
        peers += [partial(_in_numpy, function, t.pandas)] * (function in ("min", "max"))
        ours, theirs, *_ = timed(function, form, getattr(t.frame, function), *peers)
        np.testing.assert_allclose(list(ours.values()), theirs, rtol=1e-9)
    ours, theirs = timed("describe", form, t.frame.describe, partial(_described, t.polars))
    np.testing.assert_allclose(ours["std"][0] if form != "Arrow" else ours["std"][0].as_py(), theirs["x0std"])
    ours, theirs = timed("frame[name]", form, lambda: t.frame["x1"], lambda: t.polars["x1"].to_numpy())
    np.testing.assert_array_equal(ours, theirs)
    peers = [t.polars.to_numpy, *([t.source.to_numpy] if t.source is t.pandas else [])]
    ours, theirs, *_ = timed("to_darray", form, t.frame.to_darray, *peers)
    np.testing.assert_array_equal(ours, theirs)


GROUPINGS = [
    *(("store", function) for function in ("size", "count", "sum", "mean", "min", "max", "var", "std")),
    *((key, "mean") for key in ("city", "page", "user", "city store")),
]


def _grouped(polars, keys, function, names):
    return polars.group_by(keys).agg(_summary(polars, function, names)).sort(keys)


@pytest.mark.parametrize("form", NAMES)
def test_groups(sweep, form):
    t = table(form, True)
    every, shards = [name for name in t.frame.names if name[0] == "x"], len(t.frame.shard_sizes)
    for key, function in GROUPINGS:
        keys, names = key.split(), every if key == "store" else every[:2]
        ours = partial(
            lambda *given: t.frame.groupby(given[0])[given[1]].agg(given[2]), keys, names, function
        )
        peer = partial(_grouped, t.polars, keys, function, names)
        assert_same_table(*sweep(f"groupby({key}).{function}", form, ours, peer, shards=shards))


@pytest.mark.parametrize("form", NAMES)
def test_text(sweep, form):
    t, cities = table(form, True), ["city 1", "city 3"]
    for name, ours, peer in [
        ("text == value", lambda: t.frame["city"] == "city 3", lambda: t.polars["city"] == "city 3"),
        ("text < value", lambda: t.frame["city"] < "city 3", lambda: t.polars["city"] < "city 3"),
        ("isin", lambda: t.frame["city"].isin(cities), lambda: t.polars["city"].is_in(cities)),
        ("isna", lambda: t.frame["city"].isna(), lambda: t.polars["city"].is_null()),
    ]:
        np.testing.assert_array_equal(*sweep(name, form, ours, peer, shards=len(t.frame.shard_sizes)))


@pytest.mark.parametrize("form", [name for name in FORMS if "pandas" not in name])
def test_a_matrix_as_a_frame(sweep, form):
    x = matrix(form)
    names, array = list(map(str, range(x.theirs.shape[1]))), gd.asarray(x.ours)
    peers = [lambda: pl.from_numpy(x.theirs, names), lambda: pa.table(list(x.theirs.T), names)]
    ours, theirs, _ = sweep("dframe(DArray)", form, lambda: gd.dframe(array), *peers, shards=x.shards)
    assert_same_table(ours, theirs)
