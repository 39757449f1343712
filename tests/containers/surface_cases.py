"""Calls that must give NumPy's answer, and the comparison that the CPU and GPU tests share."""

import warnings

import numpy as np

import gpudds as gd

REDUCTIONS = [
    *("sum", "prod", "mean", "var", "std", "min", "max", "any", "all", "count_nonzero", "ptp", "median"),
    *("nansum", "nanprod", "nanmean", "nanvar", "nanstd", "nanmin", "nanmax", "nanmedian", "average"),
]
LOCATORS = ["argmin", "argmax", "nanargmin", "nanargmax"]
SCANS = ["cumsum", "cumprod", "nancumsum", "nancumprod", "sort"]

TOLERANCES = {2: 2e-2, 4: 1e-5, 8: 1e-12, 16: 1e-12}

MATRIX_CALLS = {
    "standardise": lambda x, y: (x - x.mean(axis=0)) / x.std(axis=0),
    "chain": lambda x, y: np.sqrt(abs(x * 2 + 1)) - y,
    "promotion": lambda x, y: (x.astype("f4") * 2.0, x.astype("i1") + 1, x.astype("i1") + np.float32(1)),
    "local operands": lambda x, y: np.arange(len(x))[:, None] - x + [1, 2, 3, 4],
    "broadcast shards": lambda x, y: (x * y[:1], x + y.T[:, 0], x[:, :1] * y[:, 0], x[:1] + np.ones((3, 4))),
    "powers": lambda x, y: (x**2, abs(x) ** 0.5, x.astype("i1") ** 2, x.astype("f4") ** 0.5, 2**x, x**3),
    "two outputs": lambda x, y: divmod(x, 2),
    "where": lambda x, y: (np.where(x > y, x, 0), np.where(True, x, y), np.where(x > 1)),
    "clip": lambda x, y: (x.clip(-1, 1), np.clip(x, y, None), np.clip(x.astype("i1"), -1000, 1000)),
    "rounding": lambda x, y: (x.round(1), np.nan_to_num(x / 0, posinf=9), np.isclose(x, y, atol=1)),
    "tables": lambda x, y: (np.digitize(x, [0, 1]), np.isin(x.astype(int), [0, 1]), np.searchsorted([0], x)),
    "comparisons": lambda x, y: (np.allclose(x, x), np.array_equal(x, y), 1e9 in x, bool(x[:1, :1])),
    "ufunc methods": lambda x, y: (np.add.reduce(x), np.maximum.reduce(x, 1), np.add.accumulate(x)),
    "weighted mean": lambda x, y: (
        np.average(x, 0, abs(y[:, 0])),
        np.average(x, 1, abs(y)),
        np.average(x, 1, [1, 2, 3, 4], keepdims=True),
        np.average(x[:, 0], 0, np.arange(len(x))),
        np.average(x[None], 1, abs(y[:, 0])),
        x.var(0, ddof=1),
    ),
    "norms": lambda x, y: (np.linalg.norm(x), np.linalg.norm(x, 1, 0), np.linalg.norm(x, axis=1)),
    "quantiles": lambda x, y: (np.quantile(x, [0.1, 0.5], 0), np.percentile(x, 30, 1), np.quantile(x, 0.7)),
    "wide quantiles": lambda x, y: np.nanquantile(np.hstack([x, y]), [0.2, 1], axis=0),
    "sorts": lambda x, y: (np.sort(x, None), np.argsort(x[:, 0].round(), kind="stable"), np.diff(x, 2, 0)),
    "unique": lambda x, y: (np.unique(x.round()), np.unique(x.round(), True, True, True)),
    "histogram": lambda x, y: (np.histogram(x), np.histogram(x, [-1, 0, 3], weights=y, density=True)),
    "whole weights": lambda x, y: np.histogram(x, [-1, 0, 1], weights=y.astype(int) + 2**55),
    "bincount": lambda x, y: (np.bincount(abs(x[:, 0]).astype("u1")), np.bincount(x[:, 0] > 0, y[:, 1], 5)),
    "slices": lambda x, y: (x[3:-2:2, ::-1], x[::-3], x[5], x[-1, 2], x[:, 1], x[None, ..., None], x[:0]),
    "masks": lambda x, y: (x[y[:, 0] > 0], x[y > 0], x[:, [True, False, True, True]], x[x[:, 0] > 1e9]),
    "positions": lambda x, y: (
        x[[7, -1, 0, 7]],
        x[:, [3, 0]],
        x[y[:, 0].argsort()],
        x[[1, 9], [0, -1]],
        x[[]],
    ),
    "take": lambda x, y: (np.take(np.eye(2), (y[:, 0] > 0).astype(int), axis=0), x.take([[5, 1], [0, 30]])),
    "joins": lambda x, y: (np.concatenate([x, y.astype("f4"), np.ones((2, 4))]), np.hstack([x, y])),
    "stacks": lambda x, y: (
        np.column_stack([np.ones(len(x)), x, y[:, 0]]),
        np.stack([x, y], 1),
        np.vstack([x, y]),
    ),
    "reshapes": lambda x, y: (x.T, x.ravel(), x.reshape(2, -1), x.reshape(-1, 2, 2), np.expand_dims(x, 0)),
    "tall product": lambda x, y: (x @ np.arange(12.0).reshape(4, 3), x @ [1, 2, 3, 4], np.ones((2, 4)) @ x.T),
    "inner product": lambda x, y: (x.T @ y, x[:, 0] @ y, x[:, 0].dot(y[:, 1]), np.ones(len(x)) @ x),
    "sharded product": lambda x, y: (x @ y.T, x @ y[:4], x @ y.T[:, 0], np.outer(x[:, 0], y[:, 1])),
    "covariance": lambda x, y: (np.cov(x.T), np.cov(x, y, rowvar=False, ddof=0), np.cov(x[:, 0]), np.cov(x)),
    "weighted covariance": lambda x, y: np.cov(x.T, fweights=np.arange(len(x)), aweights=abs(y[:, 0])),
    "correlation": lambda x, y: (np.corrcoef(x, rowvar=False), np.corrcoef(x[:, 0], y[:, 0])),
    "like": lambda x, y: (
        np.zeros_like(x),
        np.full_like(x, 3, "i2"),
        np.shape(x),
        np.result_type(x, 1j).char,
    ),
}


def matrices():
    return np.random.default_rng(0).standard_normal((2, 13, 4)) * 2


def hard_vector(n, dtype):
    """Ties, neighbours that differ in the last bit, and both ends of the type. Floats have zeros and NaNs."""
    dtype, random = np.dtype(dtype), np.random.default_rng(0)
    if dtype.kind == "f":
        near = 1 + np.arange(40) * np.finfo(dtype).eps
        odd = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, np.finfo(dtype).smallest_subnormal]
        pool = np.concatenate([near, -near, odd * 9, random.standard_normal(n // 9)])
    else:
        limits, near = np.iinfo(dtype), np.arange(40, dtype=dtype)
        pool = np.concatenate([limits.min + near, limits.max - near, limits.max // 2 + near])
    return random.choice(pool, n).astype(dtype)


def assert_matches(actual, expected):
    """The same values, shape and type, and shards that are what the array says they are."""
    if isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_matches(*pair)
        return
    if isinstance(actual, gd.DArray):
        assert sum(actual.shard_sizes) == actual.shape[actual.axis]
        assert list(actual.sharded.owners) == sorted(actual.sharded.owners)
        if actual.sharded.backend.shares_memory:
            assert tuple(shard.shape[actual.axis] for shard in actual.sharded.refs) == actual.shard_sizes
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        actual = actual.collect()
    assert type(actual) is type(expected) or np.ndim(expected) == 0
    dtype = np.asarray(expected).dtype
    if dtype.kind in "fc":
        tolerance = TOLERANCES[np.finfo(dtype).dtype.itemsize]
        np.testing.assert_allclose(actual, expected, tolerance, tolerance, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def assert_like_numpy(call, arrays, distributed):
    """`call` gives the same result on both lists of arguments, or the same kind of error."""
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            expected = call(*arrays)
        except (ValueError, TypeError, IndexError, OverflowError) as error:
            kinds = tuple(
                k for k in (ValueError, TypeError, IndexError, OverflowError) if isinstance(error, k)
            )
            np.testing.assert_raises(kinds, call, *distributed)
        else:
            assert_matches(call(*distributed), expected)
