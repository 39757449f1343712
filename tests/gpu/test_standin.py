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
