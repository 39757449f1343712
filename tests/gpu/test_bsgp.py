"""BSGP kernels on a GPU, or else on the pretend ones; and their supersteps compile to sm_80 and sm_90."""

import math
import re
from importlib import import_module

import numpy as np
import pytest

import gpudds as gd
from benchmarks import test_kernels as benchmarks
from examples import compaction, radix_sort, run_length, stencil
from gpudds_kernels.arrays import to_host
from gpudds_kernels.cuda import compiler, launch
from tests.bsp.generated import check_generated
from tests.gpu import standin
from tests.gpu.test_compile import pretend_driver
from tests.support import assert_same


def record_launches(patch):
    """Let the pretend GPUs run generated kernels, which are in no list of variants."""
    kernels = set()

    def binary(kernel, signature, capability):
        kernels.add((kernel, signature))
        return compiler.Binary("", (kernel, signature), "")

    patch.setattr(launch, "_binary", binary)
    return kernels


@pytest.fixture
def cupy(cupy):
    with pytest.MonkeyPatch.context() as patch:
        if cupy is standin.cupy:
            record_launches(patch)
        yield cupy


@pytest.mark.parametrize("seed", range(20))
def test_generated_programs(cupy, seed):
    check_generated(seed, 11, 3, cupy.asarray, cupy.asnumpy)


def test_examples_and_benchmarks(cupy, monkeypatch):
    x = np.random.default_rng(0).integers(0, 8, 300)
    there = cupy.asarray(x)
    assert_same(compaction.above(there, 3).get(), x[x > 3])
    assert_same(radix_sort.radix_sort(there).get(), np.sort(x))
    assert_same(run_length.decode(*run_length.encode(there)).get(), x)
    monkeypatch.setattr(benchmarks, "SIZE", 100)
    for work in ("compaction", "stencil"):
        for ours in (True, False):
            benchmarks.test_on_a_gpu(cupy, lambda work, name, call, *_, **__: call(), work, ours)


def test_failures(cupy):
    x = cupy.ones(5)
    with pytest.raises(gd.bsp.KernelIndexError, match="thread 5 has index 5 on axis 0 of x"):
        stencil.diffuse.spawn(6)(x, cupy.ones(6), 2)
    with pytest.raises(ValueError, match="x is on cuda:0, out is on cpu"):
        stencil.diffuse.spawn(5)(x, np.ones(5), 2)


def test_each_peer_runs_on_its_own_gpu(cupy):
    with gd.use_backend("threads", device="cuda"):
        run = gd.bsp.run(lambda peer, part: compaction.above(part, 4), gd.asarray(np.arange(20), shards=2))
    assert_same(np.concatenate(run.values), np.arange(5, 20))


@gd.bsp.kernel
def everything(t, x, out):
    v, odd = x[t.rank] * 0.5, t.rank % 2 == 1
    for k in range(t.rank % 3):
        t.put(k, v, np.sqrt(v) + np.floor(v))
    t.sort_by(-v)
    w = t.scan(v) + math.erf(t.get(0, v)) + round(v) + math.ceil(v) + math.hypot(v, 2) + math.log2(v + 1)
    t.split(odd)
    child = t.fork(1 + odd)
    t.kill(t.rank == 1)
    out[t.rank, 0] = w + (child << t.rank) // 3 + abs(v) ** 2 + max(v, 1) % 0.75 + math.isnan(v)
    return t.reduce(v, "max"), t.reduce(odd, "any"), t.reduce(child)


def run_everything(xp):
    out = xp.zeros((10, 2))
    return everything.spawn(7)(xp.arange(7, dtype="f4"), out), to_host(out)


def test_every_primitive_equals_the_cpu(cupy):
    (result, out), (expected_result, expected) = run_everything(cupy), run_everything(np)
    assert result == expected_result
    assert_same(out, expected, rtol=1e-6)


def test_every_primitive_compiles(monkeypatch):
    pytest.importorskip("greenlet")
    with import_module("tests.gpu.pretend").pretend_gpus() as xp, pytest.MonkeyPatch.context() as patch:
        kernels = record_launches(patch)
        run_everything(xp)
        stencil.smooth(compaction.above(xp.arange(9.0), 2.0), 2)
    assert len(kernels) > 10
    pretend_driver(monkeypatch)
    for kernel, signature in kernels:
        for capability in (80, 90):
            report = kernel.compile(signature, capability).report
            assert f"for 'sm_{capability}'" in report
            assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}, report
