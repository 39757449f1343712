"""DArray beside NumPy and Dask. Each starts from its own array in memory, and leaves large results there."""

from functools import lru_cache, partial
from timeit import repeat

import numpy as np
import pytest

import gpudds as gd

da = pytest.importorskip("dask.array")

ROWS, COLUMNS = 2_000_000, 32
DASK_CHUNKS = {"Dask, 2 chunks": 2, "Dask, 16 chunks": 16, "Dask, 64 chunks": 64}
CONTESTANTS = ["gpudds", "NumPy", *DASK_CHUNKS]


@lru_cache
def small_matrix(rows, columns, dtype):
    return np.random.default_rng(1).standard_normal((rows, columns)).astype(np.promote_types(dtype, "f4"))


def product(columns):
    return lambda x: x @ small_matrix(x.shape[1], columns, x.dtype)


WORK = {
    "column mean": (lambda x: x.mean(axis=0), 1.5, 1),
    "column var": (lambda x: x.var(axis=0), 4, 1),
    "column std": (lambda x: x.std(axis=0), 4, 1),
    "standardise": (lambda x: (x - x.mean(axis=0)) / x.std(axis=0), 1.3, 4),
    "elementwise chain": (lambda x: np.sqrt(abs(x * 2 + 1)) - x, 1.3, 5),
    "product with 8 columns": (product(8), 1.3, 1),
    "product with 32 columns": (product(32), 1.3, 1),
}
"""Each work, its required ratio, and the number of operations in it."""

OTHER_WORK = {
    "row sums": lambda x: x.sum(axis=1),
    "column max": lambda x: x.max(axis=0),
    "column argmax": lambda x: x.argmax(axis=0),
    "column nanstd": lambda x: np.nanstd(x, axis=0),
    "column cumsum": lambda x: x.cumsum(axis=0),
    "column median": lambda x: np.median(x, axis=0),
    "median": np.median,
    "sort": lambda x: np.sort(x, axis=None),
    "argsort": lambda x: np.argsort(x[:, 0], kind="stable"),
    "row norms": lambda x: np.linalg.norm(x, axis=1),
    "histogram": lambda x: np.histogram(x, 100)[0],
    "unique": lambda x: np.unique(x.astype(int)),
    "bincount": lambda x: np.bincount(x.astype(int).ravel()),
    "mask": lambda x: x[x[:, 0] > 100],
    "index array": lambda x: x[np.arange(len(x)) * 7919 % len(x)],
    "where": lambda x: np.where(x > 100, x, 0),
    "column_stack": lambda x: np.column_stack([x[:, 0], x]),
    "x.T @ x": lambda x: x.T @ x,
}

FORMS = {
    "8,000,000 x 3": lambda: data(8_000_000, 3),
    "20,000 x 1,001": lambda: data(20_000, 1_001),
    "1,000,000 x 17 float32": lambda: data(1_000_000, 17).astype(np.float32),
    "1,000,000 x 17 int16": lambda: data(1_000_000, 17).astype(np.int16),
    "1,000,000 x 17 in Fortran order": lambda: np.asfortranarray(data(1_000_000, 17)),
}


@lru_cache(maxsize=1)
def data(n, p):
    return np.random.default_rng(0).standard_normal((n, p)) + 100


def finished(result):
    return result.persist() if isinstance(result, da.Array) else result


def enter(race, title, who, function, a, required=None):
    if who in DASK_CHUNKS:
        x = da.from_array(a, chunks=(-(-len(a) // DASK_CHUNKS[who]), -1), name=False).persist()
    else:
        x = gd.asarray(a) if who == "gpudds" else a
    result = race(title, who, lambda: finished(function(x)), required, memory=False)
    if who == "gpudds":
        exact = function(a.astype(float, copy=False))
        tolerance = 1e-3 if a.dtype == np.float32 else 1e-9
        some = slice(None, None, 97) if exact.size > 10_000 else ...
        np.testing.assert_allclose(np.asarray(result[some]), exact[some], tolerance, tolerance)


@pytest.mark.parametrize("who", CONTESTANTS)
@pytest.mark.parametrize("work", WORK)
def test_large(race, work, who):
    function, required, _ = WORK[work]
    enter(race, f"{work}, {ROWS:,} x {COLUMNS}", who, function, data(ROWS, COLUMNS), required)


@pytest.mark.parametrize("work", WORK)
def test_small(race, report, work):
    """The allowance is 100 microseconds an operation beyond NumPy's time."""
    (function, _, operations), a = WORK[work], data(1_000, COLUMNS)
    enter(race, f"{work}, 1,000 x {COLUMNS}", "gpudds", function, a)
    ours, theirs = (np.median(repeat(partial(function, x), number=1, repeat=500)) for x in (gd.asarray(a), a))
    extra = (ours - theirs) / operations * 1e6
    report(f"{work}, 1,000 x {COLUMNS}", f"{extra:+.0f} microseconds an operation beyond NumPy (100 allowed)")


@pytest.mark.parametrize("rows", [10, 1_000])
@pytest.mark.parametrize("work", WORK)
def test_extra_shards(report, work, rows):
    (function, _, operations), a = WORK[work], data(1_000 * rows, COLUMNS)
    many, few = (min(repeat(partial(function, gd.asarray(a, n)), number=1, repeat=3)) for n in (1_000, None))
    extra = (many - few) / operations * 1e3
    report(f"{work}, 1,000 shards of {rows:,} rows", f"{extra:+.0f} microseconds a shard (20 allowed)")


@pytest.mark.parametrize("who", ["gpudds", "NumPy", "Dask, 16 chunks"])
@pytest.mark.parametrize("work", ["column mean", "column var", "standardise", "product with 8 columns"])
@pytest.mark.parametrize("form", FORMS)
def test_other_forms(race, form, work, who):
    enter(race, f"{work}, {form}", who, WORK[work][0], FORMS[form]())


@pytest.mark.parametrize("who", ["gpudds", "NumPy"])
@pytest.mark.parametrize("work", OTHER_WORK)
def test_other_work(race, work, who):
    enter(race, f"{work}, 500,000 x {COLUMNS}", who, OTHER_WORK[work], data(500_000, COLUMNS))
