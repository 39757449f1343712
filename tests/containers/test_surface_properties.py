"""Every operation against NumPy, over random shapes, types and layouts."""

import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import gpudds as gd
from gpudds.containers import selection
from gpudds.containers.surface import products
from gpudds.runtime import tiles
from tests.containers.surface_cases import LOCATORS, REDUCTIONS, SCANS, assert_like_numpy
from tests.containers.test_darray import cuts

REAL = ["f8", "f4", "f2", "i8", "i1", "u1", "u8", "?"]
ANY = [*REAL, "c16"]
SHAPES = hnp.array_shapes(max_dims=3, min_side=1, max_side=7) | hnp.array_shapes(max_dims=3, min_side=0)
METHODS = [
    *("linear", "lower", "higher", "nearest", "midpoint", "inverted_cdf", "averaged_inverted_cdf"),
    *("closest_observation", "interpolated_inverted_cdf", "hazen", "weibull", "median_unbiased"),
    "normal_unbiased",
]
many = settings(max_examples=150)


@pytest.fixture(autouse=True)
def tiny_blocks(monkeypatch):
    for kind in ("cpu", "cuda"):
        monkeypatch.setitem(tiles.SCRATCH_BYTES, kind, 16 * 6)
        monkeypatch.setitem(tiles.VIEW_VALUES, kind, 12)
    monkeypatch.setattr(products, "SMALL_VALUES", 1)
    monkeypatch.setattr(selection, "FEW_VALUES", 8)


def values(data, shape=None, dtypes=ANY, special=(np.nan, np.inf, -np.inf)):
    """Small values with ties, in either order of storage. Floats may hold `special` ones."""
    shape = data.draw(SHAPES) if shape is None else shape
    dtype, random = (
        np.dtype(data.draw(st.sampled_from(dtypes))),
        np.random.default_rng(data.draw(st.integers(0, 99))),
    )
    a = random.integers(-3 * (dtype.kind in "ifc"), 4, shape).astype(float)
    if dtype.kind in "fc":
        a /= 2
    if dtype.kind == "f" and special:
        a[random.random(shape) < data.draw(st.sampled_from([0, 0.1, 0.7]))] = random.choice(special)
    a = a + 1j * random.integers(-1, 2, shape) if dtype.kind == "c" else a
    return np.asarray(a, dtype, order=data.draw(st.sampled_from("CF")))


def spread(data, a):
    if not np.ndim(a):
        return a
    axis = data.draw(st.integers(0, a.ndim - 1))
    return gd.asarray(a, data.draw(cuts(a.shape[axis])), axis)


def check(data, call, first, *others):
    """The first array is always distributed, and the others may be."""
    rest = [spread(data, a) if data.draw(st.booleans()) else a for a in others]
    assert_like_numpy(call, [first, *others], [spread(data, first), *rest])


def one_axis(data, a):
    return data.draw(st.integers(-a.ndim, a.ndim - 1) | st.none())


def some_axes(data, a):
    return (
        one_axis(data, a) if data.draw(st.booleans()) else data.draw(hnp.valid_tuple_axes(a.ndim, min_size=1))
    )


BINARY = "add sub mul truediv floordiv mod pow lt ge eq ne and_ or_ xor lshift".split()  # noqa: SIM905


@many
@given(st.data(), hnp.mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_dims=3), st.booleans())
def test_operators(data, shapes, reflected):
    a, b = (values(data, shape) for shape in sorted(shapes.input_shapes, key=len, reverse=True))
    b = data.draw(st.sampled_from([b, b, 2, 300, -1, 0.5, True, np.float32(2)]))
    function = getattr(operator, data.draw(st.sampled_from(BINARY)))
    if function is operator.pow:
        function = np.power  # An array's own `**` swaps in other ufuncs for some exponents.
    check(data, lambda a, b: function(b, a) if reflected else function(a, b), np.atleast_1d(a), b)


@many
@given(st.data(), hnp.mutually_broadcastable_shapes(num_shapes=3, min_dims=1, max_dims=3))
def test_where_clip_and_astype(data, shapes):
    dtype = data.draw(st.sampled_from(ANY))
    arrays = [values(data, shape, REAL, special=()) for shape in shapes.input_shapes]
    check(data, lambda a, b, c: (np.where(a, b, c), np.clip(a, b, c), abs(a).astype(dtype)), *arrays)


@pytest.mark.parametrize("name", REDUCTIONS)
@given(data=st.data(), keepdims=st.booleans())
def test_reductions(name, data, keepdims):
    special = (np.nan,) if "median" in name else (np.nan, np.inf, -np.inf)
    dtypes = ["f8", "i1", "u8", "?"] if "prod" in name else REAL if "median" in name else ANY
    a = values(data, None, dtypes, special)
    axis = some_axes(data, a)
    if a.size or name != "average":
        check(data, lambda a: getattr(np, name)(a, axis=axis, keepdims=keepdims), a)


@many
@given(st.data(), st.sampled_from(LOCATORS), st.booleans())
def test_argmin_and_argmax(data, name, keepdims):
    a = values(data)
    axis = one_axis(data, a)
    check(data, lambda a: getattr(np, name)(a, axis=axis, keepdims=keepdims), a)


@many
@given(st.data(), st.sampled_from(SCANS))
def test_scans_and_sorts(data, name):
    a = values(data, None, ["f8", "i1", "?"] if "prod" in name else REAL)
    axis = one_axis(data, a)
    check(data, lambda a: (getattr(np, name)(a, axis=axis), np.argsort(a, axis, "stable")), a)
    check(data, lambda a: (np.diff(a, 1, axis or 0), np.diff(a, 3)), a)


@many
@given(st.data(), st.sampled_from(METHODS), st.sampled_from([0, 0.25, 0.5, 1, [0.9, 0.125], [[0.3]], 1.5]))
def test_quantiles(data, method, q):
    shape = data.draw(hnp.array_shapes(max_dims=3, max_side=8))
    a = values(data, shape, ["f8", "f4", "i8", "u1"], (np.nan,))
    axis, keepdims = some_axes(data, a), data.draw(st.booleans())
    check(data, lambda a: np.quantile(a, q, axis, method=method, keepdims=keepdims), a)
    a = a.astype(float)
    if np.ndim(q) < 2:
        check(data, lambda a: np.nanpercentile(a, np.multiply(q, 100), axis, method=method), a)


@many
@given(st.data(), st.tuples(st.booleans(), st.booleans(), st.booleans()))
def test_counting(data, flags):
    a = values(data, None, REAL)
    bins, limits = data.draw(st.sampled_from([(4, None), (3, (-1, 1)), ([-1, 0, 0, 2], None)]))
    check(data, lambda a: np.unique(a, *flags), a)
    check(data, lambda a: np.histogram(a, bins, limits), a)
    weights = values(data, a.shape, ["f8", "i8"], ())
    check(data, lambda a, w: np.histogram(a, bins, limits, weights=w), a, weights)
    codes = values(data, (a.size,), ["i8", "u1", "?"])
    check(data, lambda a, w: (np.bincount(a), np.bincount(a, w, 6)), codes, weights.ravel())


@many
@given(st.data())
def test_slices(data):
    a = values(data)
    key = data.draw(hnp.basic_indices(a.shape, allow_newaxis=True, min_dims=1))
    check(data, lambda a: a[key], a)


@many
@given(st.data())
def test_masks_and_index_arrays(data):
    a, key = values(data), []
    shape = data.draw(st.sampled_from([(3,), (0,), (9,), (2, 3)]))
    for length in a.shape[: data.draw(st.integers(1, a.ndim))]:
        positions = hnp.arrays("i2", shape, elements=st.integers(-length, max(length - 1, 0)))
        key.append(data.draw(positions | hnp.arrays("?", length) | st.slices(length) | st.just(0)))
    if 0 not in a.shape:
        check(data, lambda a, *key: a[key], a, *key)
    mask = data.draw(hnp.arrays("?", a.shape[data.draw(st.integers(0, a.ndim - 1)) :]))
    check(data, lambda a, mask: (a[..., mask], np.nonzero(a)), a, mask)


@many
@given(st.data())
def test_joins_and_reshapes(data):
    a = values(data)
    axis = data.draw(st.integers(0, a.ndim - 1))
    b = values(data, (*a.shape[:axis], data.draw(st.integers(0, 4)), *a.shape[axis + 1 :]))
    check(data, lambda a, b: (np.concatenate([b, a, b], axis), np.concatenate([a, b], None)), a, b)
    order = data.draw(st.permutations(range(a.ndim)))
    shape = data.draw(st.permutations([*a.shape, 1]))
    check(data, lambda a: (a.transpose(order), a.reshape(shape), a.T.reshape(-1, 2)), a)
    check(data, lambda a: (a.transpose(order).reshape(shape), np.stack([a, a], -1), a.swapaxes(0, -1)), a)


@many
@given(st.data(), st.tuples(*[st.integers(0, 7)] * 3), st.booleans(), st.booleans())
def test_products(data, lengths, left_vector, right_vector):
    a, b = (
        values(data, lengths[left_vector:2], special=()),
        values(data, lengths[1 : 3 - right_vector], special=()),
    )
    check(data, lambda a, b: a @ b, a, b)
    check(data, lambda b, a: a @ b, b, a)


@given(st.data(), st.tuples(st.integers(2, 8), st.integers(2, 8)), st.booleans())
def test_covariance(data, shape, rowvar):
    a, b = values(data, shape), values(data, shape, REAL)
    check(data, lambda a, b: (np.cov(a, b, rowvar), np.cov(a[:, 0], bias=True)), a, b)


@given(
    st.sampled_from([0, -7, 0.1, 3]), st.sampled_from([9, -2, 2.5]), st.sampled_from([1, -2, 0.3]), st.data()
)
def test_arange(start, stop, step, data):
    dtype = data.draw(st.sampled_from([None, "f4", "i2"]))
    expected = np.arange(start, stop, step, dtype)
    x = gd.arange(start, stop, step, dtype, shards=data.draw(cuts(len(expected))))
    np.testing.assert_array_equal(x.collect(), expected, strict=True)
