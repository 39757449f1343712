"""The stand-in refuses what CuPy refuses."""

import numpy as np
import pytest


@pytest.mark.parametrize(
    ("misuse", "error"),
    [
        (lambda cp, x: np.asarray(x), TypeError),
        (lambda cp, x: x + np.ones(3), TypeError),
        (lambda cp, x: np.ones(3) @ x, TypeError),
        (lambda cp, x: cp.concatenate([x, np.ones(3)]), TypeError),
        (lambda cp, x: cp.sum([1, 2]), TypeError),
        (lambda cp, x: x.__setitem__(slice(None), np.ones(3)), TypeError),
        (lambda cp, x: np.ones(3).__setitem__(slice(None), x), TypeError),
        (lambda cp, x: x.sum(where=True), TypeError),
        (lambda cp, x: cp.add(x, x, where=True), TypeError),
        (lambda cp, x: cp.asarray(["text"]), ValueError),
        (lambda cp, x: cp.errstate, AttributeError),
        (lambda cp, x: cp.linalg.multi_dot, AttributeError),
        (lambda cp, x: x.flags.writeable, AttributeError),
    ],
)
def test_misuse_is_refused(pretend, misuse, error):
    with pytest.raises(error):
        misuse(pretend, pretend.ones(3))


def test_devices_do_not_mix(pretend):
    first = pretend.ones(3)
    with pretend.cuda.Device(1):
        second = first.copy()
        assert (second + second).device.id == 1
        assert first[1:].device.id == 0
        with pytest.raises(ValueError, match="device 0 was used on device 1"):
            first + second
    with pytest.raises(ValueError, match="device 1 was used on device 0"):
        second.sum()


def test_new_memory_is_not_zero(pretend):
    assert np.isnan(pretend.empty((2, 3), order="F").get()).all()


@pytest.mark.parametrize(
    "misuse",
    [
        lambda cp, x: x[cp.asarray([3])],
        lambda cp, x: x.take(cp.asarray([-4])),
        lambda cp, x: x.__setitem__(slice(1, None), x[:-1]),
        lambda cp, x: cp.bincount(cp.arange(3), x),
        lambda cp, x: cp.partition(x * np.nan, 1),
        lambda cp, x: cp.arange(3) ** -1,
    ],
)
def test_what_cupy_gets_wrong_in_silence_is_refused(pretend, misuse):
    with pytest.raises(AssertionError, match="CuPy"):
        misuse(pretend, pretend.ones(3))


def test_new_arrays_have_cupys_order_of_memory(pretend):
    x = pretend.ones((3, 2), order="F")
    assert all(new.flags.c_contiguous for new in (x + 1, x[:, [0, 1]], pretend.concatenate([x, x])))
    assert all(new.flags.fnc for new in (x.astype(int), pretend.linalg.qr(x)[0], x.copy().cumsum(axis=0)))
