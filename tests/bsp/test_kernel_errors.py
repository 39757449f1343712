"""What a kernel refuses, and where it says that the fault is."""

import pickle

import numpy as np
import pytest

import gpudds as gd
from examples.compaction import compact
from tests.bsp import uncompiled
from tests.bsp.reference import function_from
from tests.support import run_script


def failure(kind, body, message, size=4):
    """The error must point at the line that ends with `#!`."""
    source = "def program(t, x):\n " + body.replace("\n", "\n ")
    with pytest.raises(kind, match=message) as caught:
        gd.bsp.kernel(function_from(source)).spawn(size)(np.arange(size))
    [(number, text)] = [(n, line) for n, line in enumerate(source.splitlines(), 1) if "#!" in line]
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.lineno == number
    assert text.strip() in str(error)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("if t.rank > 0:\n t.barrier() #!", "depends on the thread, through line 2"),
        ("for i in range(x[t.rank]):\n t.scan(1) #!", "every thread must reach this scan"),
        ("while True:\n t.barrier() #!\n if x[t.rank]: break", "through line 4"),
        ("if t.rank: return\nt.barrier() #!", "every thread must reach"),
        ("k = 0\nif t.rank: k = 1\nif k:\n t.kill(k) #!", "every thread must reach"),
        ("k = 0\nt.put(0, k, 1)\nt.barrier()\nif k: t.barrier() #!", "every thread must reach"),
        ("v = t.rank and t.reduce(1) #!", "every thread must reach"),
        ("return t.rank #!", "same for all threads"),
        ("v = 1\nw = t.get(0, v) #!", "before a barrier"),
        ("v = 1\nt.put(0, v, 2) #!", "never land"),
        ("t.barrier()\nv = t.get(0, x[0]) #!", "name of a local"),
        ("v = w #!\nw = 1", "read before it is assigned"),
        ("v = [1, 2] #!", "cannot use"),
        ("v = x[1:] #!", "cannot use"),
        ("v = x + 1 #!\nx[0] = v", "x is an array"),
        ("v = x[0.5] #!", "must be an integer"),
        ("v = x[0, 0] #!", "needs 1 indices"),
        ("v = np.sum(x) #!", "cannot call np.sum"),
        ("v = nowhere #!", "nowhere is not defined"),
        ("v = t.reduce(1, 'mean') #!", "op must be one of"),
        ("t.sync() #!", "has no sync"),
        ("t.rank = 1 #!", "cannot assign"),
        ("for v in x: pass #!", "over a range"),
        ("import os #!", "cannot have this statement"),
        ("program(t, x) #!", "cannot recurse"),
    ],
)
def test_compile_errors(body, message):
    failure(gd.bsp.CompileError, body, message)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("x[t.rank] = x[t.rank - 5] #!", "thread 0 has index -5 on axis 0 of x"),
        ("v = 1\nt.barrier()\nx[t.rank] = t.get(t.rank - 1, v) #!", "get for rank -1, but there are 4"),
        ("v = 1\nt.put(t.rank + 1, v, 2) #!\nt.barrier()", "thread 3 has a put for rank 4"),
        ("if x[9]: t.barrier() #!", "every thread has index 9"),
        ("x[0] = 1 // x[t.rank] #!", "division by zero, in thread 0"),
        ("x[0] = 2 ** -x[t.rank] #!", "negative power"),
        ("x[0] = 1 / x[t.rank] #!", "converted to an integer"),
        ("t.fork(t.rank - 1) #!", "count must be from 0"),
        ("assert t.rank < 2, 'too high' #!", "too high, in thread 2"),
        ("if t.rank < 3: v = 1\nx[0] = v #!", "v is read before it is assigned, in thread 3"),
    ],
)
def test_run_time_errors(monkeypatch, body, message):
    uncompiled.run_uncompiled(monkeypatch)
    failure(gd.bsp.KernelError, body, message)


def test_compiled_code_stops_at_the_end_of_an_array():
    failure(IndexError, "v = t.rank\nv += x[t.rank + 1] #!", "thread 99999 has index 100000", 100_000)
    x, memory = np.ones(100_000, int), np.zeros(100_000, int)
    with pytest.raises(gd.bsp.KernelIndexError, match="thread 50000 has index 50000 on axis 0 of out"):
        compact.spawn(len(x))(x, 0, memory[:50_000], np.zeros(1, int))
    assert not memory[50_000:].any()


def test_bad_arguments():
    x, count = np.ones(3), np.zeros(1, int)
    for arguments, kind, message in [
        ((x, 0, [0, 0, 0], count), TypeError, "writes to out, so it must be an array"),
        ((x, 0, np.broadcast_to(0.0, 3), count), ValueError, "read-only"),
        ((x.astype(complex), 0, x, count), TypeError, "not complex128"),
        ((gd.asarray(x), 0, x, count), TypeError, "x is distributed"),
        ((x, "0", x, count), TypeError, "threshold must be an array or a real number"),
        ((x, 0), TypeError, "missing a required argument"),
    ]:
        with pytest.raises(kind, match=message):
            compact.spawn(3)(*arguments)
    with pytest.raises(ValueError, match="size must be"):
        compact.spawn(-1)
    with pytest.raises(TypeError, match="spawn"):
        compact(x)
    with pytest.raises(gd.bsp.CompileError, match="plain def"):
        gd.bsp.kernel(lambda t: None)


def test_defining_a_kernel_loads_no_compiler():
    assert run_script("import sys, examples.stencil; print('numba' in sys.modules)") == "False"
