"""The dense array's functions, beside NumPy's on the same values.

Each code path is timed in every form. A function that only passes other options to one of those paths is
timed on the tiny and the usual form. The operands are placed beforehand; `asarray` has a line of its own.
"""

from functools import lru_cache, partial
from types import SimpleNamespace

import numpy as np
import pytest

import gpudds as gd
from benchmarks.sweep.forms import FORMS, TEN_TIMES, USUAL, float64, matrix

# Products overflow, and the other MPI ranks would make errors of the warnings.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def wide(x):
    """NumPy adds float32 in float32, which is not as accurate. It is told to do as we do."""
    return {"dtype": np.float64} if type(x) is np.ndarray and x.dtype == np.float32 else {}


def inner(x, y):
    return x.T @ y if isinstance(x, gd.DArray) or x.dtype.kind != "f" else float64(x).T @ float64(y)


PATHS = {
    "x + y": lambda d: d.x + d.y,
    "x - row": lambda d: d.x - d.row,
    "where": lambda d: np.where(d.flags, d.x, 0),
    "sum": lambda d: d.x.sum(**wide(d.x)),
    "mean down": lambda d: d.x.mean(0, **wide(d.x)),
    "sum across": lambda d: d.x.sum(1, **wide(d.x)),
    "std down": lambda d: d.x.std(0, **wide(d.x)),
    "max down": lambda d: d.x.max(0),
    "argmax": lambda d: d.x.argmax(),
    "argmax down": lambda d: d.x.argmax(0),
    "argmax across": lambda d: d.x.argmax(1),
    "cumsum down": lambda d: d.x.cumsum(0, **wide(d.x)),
    "diff down": lambda d: np.diff(d.x, axis=0),
    "median down": lambda d: np.median(d.x, 0),
    "sort of a vector": lambda d: np.sort(d.flat),
    "sort down": lambda d: np.sort(d.x, 0),
    "argsort of a column": lambda d: np.argsort(d.x[:, 0]),
    "unique": lambda d: np.unique(d.x),
    "histogram": lambda d: np.histogram(d.x, 100),
    "x[mask of rows]": lambda d: d.x[d.kept],
    "x[positions]": lambda d: d.x[d.positions],
    "concatenate": lambda d: np.concatenate([d.x, d.y]),
    "x @ w": lambda d: d.x @ d.w,
    "x.T @ y": lambda d: inner(d.x, d.y),
}

VARIANTS = {
    "exp": lambda d: np.exp(d.x),
    "sqrt": lambda d: np.sqrt(d.x),
    "x > 3": lambda d: d.x > 3,
    "x * column": lambda d: d.x * d.x[:, :1],
    "x + local": lambda d: d.x + d.local,
    "divmod": lambda d: divmod(d.codes, 7),
    "astype": lambda d: d.x.astype(np.float32),
    "copy": lambda d: d.x.copy(),
    "clip": lambda d: d.x.clip(2, 4),
    "round": lambda d: d.x.round(2),
    "nan_to_num": lambda d: np.nan_to_num(d.x),
    "isclose": lambda d: np.isclose(d.x, d.y),
    **{f.__name__: lambda d, f=f: f(d.x) for f in (np.real, np.imag, np.angle, np.isposinf, np.isneginf)},
    "sinc": lambda d: np.sinc(d.x),
    "isin": lambda d: np.isin(d.codes, [1, 5, 9]),
    "digitize": lambda d: np.digitize(d.x, [2, 3, 4]),
    "searchsorted": lambda d: np.searchsorted([2.0, 3.0, 4.0], d.x),
    "allclose": lambda d: np.allclose(d.x, d.y),
    "array_equal": lambda d: np.array_equal(d.x, d.y),
    "in": lambda d: 3.5 in d.x,
    **{
        f"{f.__name__} down": lambda d, f=f: f(d.x, axis=0)
        for f in (
            *(np.sum, np.prod, np.var, np.min, np.argmin, np.ptp, np.linalg.norm, np.cumprod),
            *(np.nansum, np.nanprod, np.nanmean, np.nanvar, np.nanstd, np.nanmin, np.nanmax),
            *(np.nanargmin, np.nanargmax, np.nancumsum, np.nancumprod, np.nanmedian),
        )
    },
    **{
        f"{f.__name__} across": lambda d, f=f: f(d.x, axis=1)
        for f in (np.std, np.max, np.linalg.norm, np.cumsum, np.diff, np.median, np.sort, np.argsort)
    },
    **{f.__name__: lambda d, f=f: f(d.x) for f in (np.max, np.nanmax, np.linalg.norm, np.cumsum, np.median)},
    **{f.__name__: lambda d, f=f: f(d.flags) for f in (np.any, np.all, np.count_nonzero, np.nonzero)},
    "flatnonzero": lambda d: np.flatnonzero(d.flags),
    "average": lambda d: np.average(d.x, 0, d.weights),
    "quantile": lambda d: np.quantile(d.flat, [0.1, 0.5, 0.9]),
    "percentile down": lambda d: np.percentile(d.x, [25, 75], 0),
    "nanquantile": lambda d: np.nanquantile(d.flat, 0.9),
    "nanpercentile down": lambda d: np.nanpercentile(d.x, 90, 0),
    "argsort of a vector": lambda d: np.argsort(d.flat),
    "stable argsort": lambda d: np.argsort(d.codes, kind="stable"),
    "unique codes": lambda d: np.unique(d.codes),
    "unique with counts": lambda d: np.unique(d.codes, return_counts=True),
    "unique with inverse": lambda d: np.unique(d.flat, return_inverse=True),
    "bincount": lambda d: np.bincount(d.codes),
    "weighted histogram": lambda d: np.histogram(d.x, 100, weights=d.y),
    "histogram_bin_edges": lambda d: np.histogram_bin_edges(d.x),
    "x[5]": lambda d: d.x[5],
    "x[5:-5]": lambda d: d.x[5:-5],
    "x[::-1]": lambda d: d.x[::-1],
    "x[:, 1]": lambda d: d.x[:, 1],
    "x[:, columns]": lambda d: d.x[:, [2, 0]],
    "x[mask]": lambda d: d.x[d.flags],
    "x[rows, columns]": lambda d: d.x[d.positions, d.positions % 3],
    "take": lambda d: np.take(d.flat, d.codes),
    "x.T": lambda d: d.x.T,
    "swapaxes": lambda d: d.x.swapaxes(0, 1),
    "moveaxis": lambda d: np.moveaxis(d.x, 0, 1),
    "reshape": lambda d: d.flat.reshape(d.x.shape),
    "ravel": lambda d: d.x.ravel(),
    "squeeze": lambda d: np.expand_dims(d.x, 1).squeeze(),
    "column_stack": lambda d: np.column_stack([d.weights, d.x]),
    **{f.__name__: lambda d, f=f: f([d.x, d.y]) for f in (np.vstack, np.hstack, np.stack)},
    "x @ vector": lambda d: d.x @ d.row,
    "x.T @ x": lambda d: d.x.T @ d.x,
    "dot": lambda d: d.flat.dot(d.flat),
    "outer": lambda d: np.outer(d.weights, d.row),
    "np.cov": lambda d: np.cov(d.x, rowvar=False),
    "np.corrcoef": lambda d: np.corrcoef(d.x, rowvar=False),
    "zeros_like": lambda d: np.zeros_like(d.x),
    "full_like": lambda d: np.full_like(d.x, 2),
}

CALLS = PATHS | VARIANTS

SHARDED_FORMS = [form for form in FORMS if form not in ("tiny pandas", "tiny DArray", "DArray", "pandas")]
"""Once it is placed, a table is an array in Fortran order."""

FEW_FORMS = ["tiny", USUAL]


@lru_cache(maxsize=1)
def operands(form):
    """The same operands as DArrays and as NumPy arrays."""
    given, random = matrix(form), np.random.default_rng(2)
    x, shards = given.theirs, FORMS[form].shards or None
    large = {
        "x": x,
        "y": FORMS[form].convert(random.random(x.shape)),
        "flat": x.ravel(),
        "flags": x > np.median(x[:99]),
        "kept": given.response > 3,
        "weights": abs(given.response),
        "codes": random.integers(0, min(x.size, 1000), x.size),
    }
    small = {
        "local": large["y"],
        "row": x[0].copy(),
        "w": x[:8].T.copy(),
        "positions": random.permutation(len(x)),
    }
    placed = {name: gd.asarray(values, shards) for name, values in large.items()}
    return SimpleNamespace(**placed, **small), SimpleNamespace(**large, **small)


def assert_close(ours, theirs):
    if isinstance(theirs, tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_close(*pair)
        return
    some = slice(None, None, 97) if np.size(theirs) > 10_000 and len(theirs) > 97 else ...
    ours, theirs = np.asarray(ours)[some], np.asarray(theirs)[some]
    if ours.dtype.kind == "f":
        np.testing.assert_allclose(ours, theirs, 1e-5 if ours.dtype == np.float32 else 1e-9, 1e-9)
    else:
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    ("form", "name"),
    [(form, name) for form in SHARDED_FORMS for name in (CALLS if form in FEW_FORMS else PATHS)],
)
def test_call(sweep, form, name):
    (placed, local), call = operands(form), CALLS[name]
    shards = len(placed.x.shard_sizes)
    ours, theirs = sweep(name, form, partial(call, placed), partial(call, local), shards=shards)
    if name == "argsort of a column":  # NumPy's default puts equal values in any order.
        theirs = np.argsort(local.x[:, 0], kind="stable")
    assert_close(ours, theirs)


@pytest.mark.parametrize("form", [form for form in FORMS if "DArray" not in form])
def test_placing_and_collecting(sweep, form):
    given, shards = matrix(form).theirs, FORMS[form].shards
    x, a = sweep(
        "asarray", form, lambda: gd.asarray(given, shards), lambda: np.asarray(given), shards=shards or 1
    )
    assert_close(*sweep("collect", form, x.collect, partial(np.array, a), shards=shards or 1))


def doubled(block):
    return 2 * block


def makers(x, a):
    """Our call and NumPy's, for each function that has no namesake to dispatch on."""
    shape, shards, random = a.shape, x.shard_sizes, np.random.default_rng(0)
    pieces, items = np.array_split(a, len(shards)), list(range(len(a)))
    return {
        "zeros": (lambda: gd.zeros(shape, shards=shards), lambda: np.zeros(shape)),
        "ones": (lambda: gd.ones(shape, shards=shards), lambda: np.ones(shape)),
        "arange": (lambda: gd.arange(a.size, shards=len(shards)), lambda: np.arange(a.size)),
        "from_parts": (lambda: gd.from_parts(pieces), lambda: np.concatenate(pieces)),
        "repartition": (lambda: x.repartition(3), lambda: np.array(a)),
        "map_shards": (lambda: gd.map_shards(doubled, x), lambda: doubled(a)),
        "dmapply": (lambda: gd.dmapply(doubled, items).collect(), lambda: list(map(doubled, items))),
        "random.normal": (
            lambda: gd.random.normal(shape, seed=0, shards=shards),
            lambda: random.standard_normal(shape),
        ),
        "random.uniform": (
            lambda: gd.random.uniform(shape, seed=0, shards=shards),
            lambda: random.random(shape),
        ),
        "random.integers": (
            lambda: gd.random.integers(0, 1000, shape, seed=0, shards=shards),
            lambda: random.integers(0, 1000, shape),
        ),
    }


@pytest.mark.parametrize("form", [*FEW_FORMS, TEN_TIMES, "1,000 shards"])
def test_making(sweep, form):
    placed, local = operands(form)
    for name, calls in makers(placed.x, local.x).items():
        ours, theirs = sweep(name, form, *calls, shards=len(placed.x.shard_sizes))
        if not name.startswith("random"):
            assert_close(ours, theirs)
