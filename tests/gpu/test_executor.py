"""The executor catches the faults that it is there for."""

import numpy as np
import pytest

pytest.importorskip("greenlet")

from gpudds_kernels.cuda import compiler as gpu
from gpudds_kernels.operations import resampled_sums, shifted_gram
from tests.gpu import executor
from tests.gpu.executor import KernelFault, Pointer

pytestmark = pytest.mark.usefixtures("pretend")


def reverse(x, wait):
    staged = gpu.shared(np.float64, 0)
    staged[gpu.thread()] = x[gpu.thread()]
    if wait:
        gpu.barrier()
    x[gpu.thread()] = staged[63 - gpu.thread()]


@pytest.mark.parametrize("seed", range(10))
def test_a_missing_barrier_is_caught(seed):
    x = np.arange(64.0)
    executor.run(reverse, 1, 64, [Pointer(x), np.int64(1)], 512, seed)
    np.testing.assert_array_equal(x, np.arange(64.0)[::-1])
    with pytest.raises(KernelFault, match=r"race|never written"):
        executor.run(reverse, 1, 64, [Pointer(x), np.int64(0)], 512, seed)


def _drop_barrier(monkeypatch, dropped):
    """Make each thread skip its barrier number `dropped`."""

    def barrier():
        me = executor.getcurrent()
        me.barriers = getattr(me, "barriers", -1) + 1
        if me.barriers != dropped:
            executor.barrier()

    monkeypatch.setattr(gpu, "barrier", barrier)


@pytest.mark.parametrize("dropped", [1, 2, 3])
def test_the_gram_kernel_needs_its_barriers(pretend, dropped):
    with pytest.MonkeyPatch.context() as patch:
        _drop_barrier(patch, dropped)
        with pytest.raises(KernelFault, match=r"race|never written"):
            shifted_gram(pretend.ones((32 * 7, 32)), np.zeros(32))


@pytest.mark.parametrize(("width", "dropped"), [(1, 0), (9, 0), (9, 1), (9, 2), (9, 3)])
def test_the_resampling_kernels_need_their_barriers(pretend, width, dropped):
    with pytest.MonkeyPatch.context() as patch:
        _drop_barrier(patch, dropped)
        with pytest.raises(KernelFault, match=r"race|never written"):
            resampled_sums(pretend.ones((64, width)), 0, 64, (1, 2), np.arange(16))


def test_accesses_out_of_bounds_are_caught():
    with pytest.raises(KernelFault, match="outside an allocation"):
        executor.run(reverse, 1, 64, [Pointer(np.zeros(63)), np.int64(1)], 512)
    with pytest.raises(KernelFault, match="outside 504 bytes"):
        executor.run(reverse, 1, 64, [Pointer(np.zeros(64)), np.int64(1)], 504)


def test_a_divergent_warp_primitive_is_caught():
    def half_shuffle():
        if gpu.thread() < 16:
            gpu.shuffle(1.0, 0)

    with pytest.raises(KernelFault, match="part of a warp"):
        executor.run(half_shuffle, 1, 32, [])


def test_the_product_for_older_cards_is_the_tensor_cores():
    rng = np.random.default_rng(0)
    a, b, c = (rng.integers(-99, 99, shape).astype(float) for shape in [(16, 4), (4, 8), (16, 8)])
    expected = a @ b + c

    def both():
        g, k = divmod(gpu.thread(), 4)
        held = [g, g, g + 8, g + 8], [2 * k, 2 * k + 1] * 2
        sums = list(c[held])
        by_shuffles = gpu.multiply_add_by_shuffles(a[g, k], a[g + 8, k], b[k, g], *sums)
        gpu.multiply_add(sums, 0, a[g, k], a[g + 8, k], b[k, g])
        assert sums == list(by_shuffles) == list(expected[held])

    executor.run(both, 1, 32, [])
