"""Each place where CuPy departs from NumPy, through the public functions."""

import numpy as np
import pytest
from scipy import sparse

import gpudds as gd
from gpudds_kernels.cuda import product
from tests.gpu import differences

FLOATS = np.array([1, -1, 0.3, 2.675, 1e17, -0.0, 0, 7, np.nan, np.inf, -np.inf, np.nan])
DIVISORS = np.array([0.1, -0.1, 3, np.inf, -np.inf, 0, -0.0, np.nan])
INTEGERS = np.array([0, 7, -7, 2**62 + 1, -(2**62) - 3, 123_456_789_012_345, 55, -15])


@pytest.fixture(autouse=True)
def gpus(cupy):
    with gd.use_backend("threads", workers=2, device="cuda"), np.errstate(all="ignore"):
        yield


def check(call, values):
    actual, expected = (np.asarray(call(x)) for x in (gd.asarray(values, 2), values))
    np.testing.assert_array_equal(actual, expected, strict=True)
    if expected.dtype.kind == "f":
        assert (np.signbit(actual) == np.signbit(expected))[expected == 0].all()


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("divide", [np.floor_divide, np.remainder, np.divmod])
def test_floats_divide_exactly(divide, dtype):
    check(lambda x: divide(x, DIVISORS.astype(dtype)), FLOATS.astype(dtype)[:, None])
    check(lambda x: divide(x, 0.1), FLOATS.astype(dtype))
    check(lambda x: divide(7, x), FLOATS.astype(dtype))


CALLS = {
    "fmod": (lambda x: np.fmod(x, np.array([10, -10, 0])), INTEGERS[:, None]),
    "integer remainder": (lambda x: divmod(x, 10), INTEGERS),
    "integer power": (lambda x: x**2, INTEGERS),
    "comparison with a dtype": (lambda x: np.less(x, 2, dtype=bool), FLOATS),
    "sum with a dtype": (lambda x: np.add(x, 1.5, dtype="f4"), INTEGERS),
    "complex truth": (lambda x: np.logical_and(x, np.logical_not(x.real)), np.array([0, 1j, 1, 2j])),
    "clip at NaN": (lambda x: np.clip(x, np.array([np.nan, 0.5]), 2), FLOATS[:, None]),
    "clip beyond the type": (lambda x: np.clip(x, -1000, 5), INTEGERS.astype("i1")),
    "clip flags": (lambda x: np.clip(x, None, True), INTEGERS > 0),
    "round float32": (lambda x: np.round(x, 2), FLOATS.astype("f4")),
    "round integers": (lambda x: (np.round(x, -10), np.round(x, -1), np.round(x, 1)), INTEGERS),
    "sinc": (np.sinc, np.array([0, np.nan, np.inf, -0.0])),
    "sinc of integers": (np.sinc, np.zeros(3, "i1")),
    "angle": (lambda x: np.angle(x, deg=True), FLOATS),
    "isclose": (lambda x: np.isclose(x, 0.3, rtol=0, atol=0), FLOATS.astype("f4")),
    "isclose with NaN": (lambda x: np.isclose(x[:, None], FLOATS, equal_nan=True), FLOATS),
    "the first NaN": (lambda x: (np.argmax(x), np.argmin(x)), FLOATS),
    "each first NaN": (lambda x: np.argmax(x, axis=1), np.stack([FLOATS, FLOATS[::-1]])),
    "flags by columns": (lambda x: np.argmin(x.T), np.array([[1, 0, 1], [1, 1, 1], [1, 1, 1]], bool)),
    "flat scans": (lambda x: (np.cumsum(x), np.cumprod(x)), np.arange(1.0, 9)),
    "weighted counts": (lambda x: np.bincount(x, np.arange(6.0), 9), np.array([3, 0, 3, 5, 3, 0])),
}


@pytest.mark.parametrize("name", CALLS)
def test_calls(name):
    check(*CALLS[name])


def test_an_integer_has_no_negative_power():
    with pytest.raises(ValueError, match="negative integer powers"):
        gd.asarray(INTEGERS) ** gd.asarray(-INTEGERS)


@pytest.mark.parametrize("call", [lambda x: x // 0.1, lambda x: x.round(2), lambda x: x.clip(-(2**70), 2)])
def test_sparse_values(call):
    dense = np.diag(FLOATS[:4]).astype("f4")
    np.testing.assert_array_equal(call(gd.asarray(sparse.csr_array(dense))).toarray(), call(dense))


def test_a_tall_integer_product(monkeypatch):
    monkeypatch.setattr(product, "MOST_ROWS", 4)
    monkeypatch.setattr(differences, "INTEGER_PRODUCT_ROWS", 4)
    check(lambda x: x @ np.arange(6).reshape(3, 2), np.arange(60).reshape(20, 3))
    tall = np.arange(60).reshape(20, 3)
    np.testing.assert_array_equal(gd.asarray(tall, 2, axis=1) @ np.arange(3), tall @ np.arange(3))


def test_a_filled_array_keeps_the_sign_of_zero():
    assert np.signbit(gd.full(3, -0.0).collect()).all()
