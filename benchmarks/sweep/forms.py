"""The sizes, widths, types and containers that a matrix comes in."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytest

import gpudds as gd
from tests.support import correlated

VALUES = 1_000_000

USUAL, TEN_TIMES = "17 columns", "ten times the rows"
"""A function's growth in time and memory is measured between these two forms."""


class Form(NamedTuple):
    rows: int
    columns: int
    convert: Callable[[np.ndarray], Any] = np.asarray
    shards: int | None = None
    """Set where the form is a container of ours. 0 leaves the number to the library."""


def _strided(x):
    return np.repeat(x, 2, axis=1)[:, ::2]


FORMS = {
    "tiny": Form(60, 4),
    "tiny pandas": Form(60, 4, pd.DataFrame),
    "tiny DArray": Form(60, 4, shards=0),
    **{f"{p} columns": Form(VALUES // p, p) for p in (3, 17, 33, 200)},
    TEN_TIMES: Form(10 * VALUES // 17, 17),
    "float32": Form(VALUES // 17, 17, lambda x: x.astype(np.float32)),
    "integers": Form(VALUES // 17, 17, lambda x: (1000 * x).astype(np.int32)),
    "Fortran order": Form(VALUES // 17, 17, np.asfortranarray),
    "strided": Form(VALUES // 17, 17, _strided),
    "pandas": Form(VALUES // 17, 17, pd.DataFrame),
    "DArray": Form(VALUES // 17, 17, shards=0),
    "1,000 shards": Form(VALUES // 17, 17, shards=1000),
}

ON_CLUSTERS = {"tiny", "tiny DArray", USUAL, "pandas", "DArray", "1,000 shards"}
"""A cluster's workers run the same kernels as threads do, so only containers and sizes are timed there."""


class Job(NamedTuple):
    """Two ways to do one thing. Each takes the data and a response."""

    ours: Callable[..., Any]
    peer: Callable[..., Any]
    most_columns: int = 200


class Matrix(NamedTuple):
    ours: Any
    theirs: Any
    """The same values as NumPy or pandas."""
    response: np.ndarray
    shards: int


@lru_cache(maxsize=2)
def _values(rows, columns):
    x = correlated(rows, columns) + 3
    return x, x.mean(axis=1) + np.random.default_rng(1).standard_normal(rows)


def matrix(name, most_columns=200):
    """The data in the named form. It skips the test where the form does not apply."""
    form = FORMS[name]
    if form.columns > most_columns:
        pytest.skip("too wide for this function")
    if gd.current_backend().name != "threads" and name not in ON_CLUSTERS:
        pytest.skip("timed on threads only")
    x, response = _values(form.rows, form.columns)
    given = form.convert(x)
    if form.shards is None:
        return Matrix(given, given, response, 1)
    sharded = gd.asarray(given, form.shards or None)
    return Matrix(sharded, given, response, len(sharded.shard_sizes))


def float64(x):
    """A peer must work in float64 to be as accurate."""
    return np.asarray(x, np.float64)
