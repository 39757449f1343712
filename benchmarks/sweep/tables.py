"""The forms of a table, each as a frame of ours and as a table of each peer."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import gpudds as gd
from benchmarks.sweep.forms import FORMS, ON_CLUSTERS, TEN_TIMES, USUAL

SOURCES = {"Polars": pl.from_pandas, "Arrow": pa.table}
"""These have the usual size. The other forms come from pandas."""

MISSING = "missing values"
"""The usual size, with a twentieth of the numbers missing."""

NAMES = ["tiny", "3 columns", USUAL, "33 columns", "200 columns", TEN_TIMES, "float32", "integers"]
NAMES += [*SOURCES, "1,000 shards", MISSING]


class Table(NamedTuple):
    source: Any
    frame: gd.DFrame
    pandas: pd.DataFrame
    polars: pl.DataFrame
    arrow: pa.Table


def _keys(rows):
    rng = np.random.default_rng(2)
    return {
        "city": np.array([f"city {k}" for k in range(100)])[rng.integers(min(rows // 12, 100), size=rows)],
        "page": np.array([f"/articles/{k}/index.html" for k in range(5000)])[rng.integers(5000, size=rows)],
        "store": rng.integers(min(rows // 12, 1000), size=rows),
        "user": rng.integers(rows // 2, size=rows) * 1_000_003,
    }


@lru_cache(maxsize=2)
def table(name, keyed=False):
    """Columns of numbers, x0, x1 and so on; and if `keyed`, two of text and two of integers after them."""
    if gd.current_backend().name != "threads" and name not in ON_CLUSTERS:
        pytest.skip("timed on threads only")
    form = FORMS[USUAL if name in (*SOURCES, MISSING) else name]
    values = form.convert(np.random.default_rng(0).standard_normal((form.rows, form.columns)))
    if name == MISSING:
        values[np.random.default_rng(3).random(values.shape) < 0.05] = np.nan
    pandas = pd.DataFrame(values, columns=[f"x{j}" for j in range(form.columns)])
    if keyed:
        pandas = pd.concat([pandas, pd.DataFrame(_keys(form.rows))], axis=1)
    source = SOURCES[name](pandas) if name in SOURCES else pandas
    return Table(source, gd.dframe(source, form.shards), pandas, pl.from_pandas(pandas), pa.table(pandas))


def as_arrow(result):
    return result.to_arrow() if isinstance(result, gd.DFrame | pl.DataFrame) else pa.table(result)


def assert_same_table(ours, theirs):
    """The columns' values, in order."""
    for own, other in zip(as_arrow(ours).columns, as_arrow(theirs).columns, strict=True):
        if pa.types.is_floating(own.type):
            np.testing.assert_allclose(own, other, rtol=1e-6 if own.type == pa.float32() else 1e-9, atol=1e-9)
        else:
            assert own.equals(other.cast(own.type))
