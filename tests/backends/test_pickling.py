"""Arrays keep their values, type, order and flags on their way between processes."""

import copyreg
from fractions import Fraction
from functools import partial

import numpy as np
import pytest

from gpudds.runtime.pickling import dumps, loads

LAYOUTS = {
    "C": lambda x: x,
    "Fortran": np.asfortranarray,
    "strided Fortran": lambda x: np.asfortranarray(x)[::2],
    "reversed": lambda x: x[::-1],
    "permuted": lambda x: x.transpose(1, 0, 2),
    "empty": lambda x: x[:0],
    "no dimensions": lambda x: x[0, 0, 1, ...],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f2", "g", "c16", ">f8", "M8[s]", "U4", "O", "i4,f8"])
def test_an_array_arrives_as_it_left(dtype, layout):
    for rows in (4, 6_000):
        for writeable in (True, False):
            array = LAYOUTS[layout](np.arange(rows * 6).reshape(rows, 3, 2).astype(dtype))
            array.flags.writeable = writeable
            pickled, *buffers = dumps(array, "an array")
            received = loads([pickled, *map(bytearray, buffers)])
            np.testing.assert_array_equal(received, array, strict=True)
            assert received.flags.aligned
            assert received.flags.writeable or not writeable
            if array.dtype.kind in "biufc":
                assert received.flags.writeable == writeable
                assert received.flags.fnc == array.copy("K").flags.fnc


def test_a_large_array_is_not_copied_and_is_sent_once():
    array = np.ones(100_000)
    pickled, buffer = dumps([partial(np.add, array, out=None), array], "an array")
    assert np.shares_memory(buffer, array)
    function, received = loads([pickled, buffer])
    assert (function.args[0] is received, function.keywords) == (True, {"out": None})


def test_reducers_of_cloudpickle_and_copyreg_apply(monkeypatch):
    class Local:
        module = np

    monkeypatch.setitem(copyreg.dispatch_table, Fraction, lambda value: (float, (str(float(value)),)))
    values = Local(), lambda: 3, {1: 2}.keys(), Fraction(1, 2), np.sum, np.add, len
    local, function, keys, half, *named = loads(dumps(values, "values"))
    assert (local.module, function(), list(keys), type(half)) == (np, 3, [1], float)
    assert named == [np.sum, np.add, len]
