"""A process that owns one GPU keeps off the others."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from gpudds.runtime.worker import execute
from gpudds_kernels.arrays import on_current_gpu, to_host
from gpudds_kernels.cuda import probe
from tests.gpu import standin


def in_a_new_thread(function, *arguments, **options):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments, **options).result()


@pytest.fixture
def driver(pretend, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    calls = SimpleNamespace(cuInit=lambda flags: 0, cuDeviceGetCount=2, cuDriverGetVersion=13000)
    monkeypatch.setattr(probe, "_load_driver", lambda: calls)
    monkeypatch.setattr(probe, "_ask", int)


def test_no_thread_makes_a_context_on_gpu_0(driver, pretend):
    assert in_a_new_thread(probe.probe_gpus, turn=1).usable == (1,)
    ones = in_a_new_thread(execute, "cuda:1", pretend.ones, (3,))
    arrived = in_a_new_thread(on_current_gpu, in_a_new_thread(to_host, ones))
    assert standin.contexts == {arrived.device.id} == {1}
    np.testing.assert_array_equal(arrived.get(), np.ones(3))


def test_an_old_cupy_is_named(driver, pretend, monkeypatch):
    monkeypatch.setattr(pretend, "__version__", "14.1.1")
    assert "CuPy 14.1.1 is too old" in probe.probe_gpus().problem
