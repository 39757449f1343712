"""BSGP kernels beside the same supersteps split by hand, on the same cores or card, and beside NumPy."""

from functools import cache, partial
from importlib import import_module

import numba
import numpy as np
import pytest

import gpudds as gd
from benchmarks.test_gpu import cupy, finished  # noqa: F401
from examples.compaction import above
from examples.radix_sort import radix_sort
from examples.run_length import encode
from examples.stencil import smooth
from gpudds.runtime.backend import Task

SIZE = 10_000_000
STEPS = 20
THREADS = 256
WITHIN = 1 / 1.3

jit = numba.njit(nogil=True)


@cache
def data(size, dtype="f8"):
    return np.random.default_rng(0).standard_normal(size).astype(dtype)


def on_cores(function, size, *arguments):
    """`function(core, first, last, *arguments)` on each worker's share of the elements."""
    backend = gd.current_backend()
    ends = [size * core // backend.workers for core in range(backend.workers + 1)]
    calls = [partial(function, core, *ends[core : core + 2], *arguments) for core in range(backend.workers)]
    return backend.run([Task(core, call) for core, call in enumerate(calls)])


@jit
def count_above(core, first, last, x, threshold):
    part, count = x[first:last], 0
    for i in range(len(part)):
        count += part[i] > threshold
    return count


@jit
def write_above(core, first, last, x, threshold, starts, out):
    """With no branch on the data: every element is stored, and the slot moves on only past a kept one."""
    i, slot, end = np.uint64(first), np.uint64(starts[core]), np.uint64(starts[core + 1])
    while slot < end:
        value = x[i]
        out[slot] = value
        slot += np.uint64(value > threshold)
        i += np.uint64(1)


def above_by_hand(x, threshold):
    starts = np.cumsum([0, *on_cores(count_above, len(x), x, threshold)])
    out = np.empty(starts[-1], x.dtype)
    on_cores(write_above, len(x), x, threshold, starts, out)
    return out


@jit
def diffuse_once(core, first, last, u, new, quarter, half):
    """Slices that start at 0 let the loop vectorise."""
    low, high = max(first, 1), min(last, len(u) - 1)
    left, centre, right, out = u[low - 1 :], u[low:], u[low + 1 :], new[low:]
    for i in range(high - low):
        out[i] = quarter * left[i] + half * centre[i] + quarter * right[i]
    for i in (first, last - 1):
        new[i] = quarter * u[max(i - 1, 0)] + half * u[i] + quarter * u[min(i + 1, len(u) - 1)]


def smooth_by_hand(x, steps):
    buffers = np.empty_like(x), np.empty_like(x)
    for step in range(steps):
        on_cores(diffuse_once, len(x), x, buffers[step % 2], x.dtype.type(0.25), x.dtype.type(0.5))
        x = buffers[step % 2]
    return x


def smooth_with_numpy(x, steps):
    for _ in range(steps):
        quarter, new = 0.25 * x, 0.5 * x
        new[1:] += quarter[:-1]
        new[0] += quarter[0]
        new[:-1] += quarter[1:]
        new[-1] += quarter[-1]
        x = new
    return x


def contest(race, work, peer, ours, functions, *arguments):
    required = WITHIN if peer == "hand-split" else 1.0
    name = "gpudds" if ours else peer
    return race(f"{work}, against {peer}", name, partial(functions[name], *arguments), required)


COMPACTIONS = {"gpudds": above, "hand-split": above_by_hand, "NumPy": lambda x, least: x[x > least]}
STENCILS = {"gpudds": smooth, "hand-split": smooth_by_hand, "NumPy": smooth_with_numpy}

ours_and_theirs = pytest.mark.parametrize("ours", [True, False])
each_peer = pytest.mark.parametrize("peer", ["hand-split", "NumPy"])


@ours_and_theirs
@each_peer
@pytest.mark.parametrize(("dtype", "threshold"), [("f8", 0.0), ("f8", 2.0), ("f4", 0.0)])
def test_compaction(race, dtype, threshold, peer, ours):
    x = data(SIZE, dtype)
    work = f"compaction, {SIZE:,} {dtype} above {threshold}"
    assert np.array_equal(contest(race, work, peer, ours, COMPACTIONS, x, threshold), x[x > threshold])


@ours_and_theirs
@each_peer
@pytest.mark.parametrize(
    ("size", "dtype", "steps"), [(SIZE, "f8", STEPS), (SIZE, "f4", 5), (SIZE // 50, "f8", 100)]
)
def test_stencil(race, size, dtype, steps, peer, ours):
    x = data(size, dtype)
    result = contest(race, f"stencil, {size:,} {dtype}, {steps} steps", peer, ours, STENCILS, x, steps)
    assert np.array_equal(result, smooth_by_hand(x, steps))


def runs_with_numpy(x):
    starts = np.flatnonzero(np.concatenate([[True], x[1:] != x[:-1]]))
    return x[starts], np.diff(starts, append=len(x))


@pytest.mark.parametrize("who", ["gpudds", "NumPy"])
def test_run_length(race, who):
    x = np.cumsum(data(SIZE) > 0.5)
    result = race(
        f"run-length coding, {SIZE:,}", who, partial(encode if who == "gpudds" else runs_with_numpy, x)
    )
    assert np.array_equal(np.repeat(*result), x)


@pytest.mark.parametrize("who", ["gpudds", "NumPy"])
def test_radix_sort(race, who):
    keys = np.random.default_rng(0).integers(0, 1 << 20, SIZE, np.int32)
    result = race(
        f"sort, {SIZE:,} keys of 20 bits", who, partial(radix_sort if who == "gpudds" else np.sort, keys)
    )
    assert np.array_equal(result, np.sort(keys))


@cache
def cuda_kernels():
    gpu = import_module("gpudds_kernels.cuda.compiler")
    kernel = import_module("gpudds_kernels.cuda.launch").kernel(THREADS)

    @kernel
    def flag(size, x, threshold, flags):
        i = gpu.block() * THREADS + gpu.thread()
        if i < size:
            flags[i] = x[i] > threshold

    @kernel
    def scatter(size, x, flags, sums, out):
        i = gpu.block() * THREADS + gpu.thread()
        if i < size and flags[i]:
            out[sums[i] - 1] = x[i]

    @kernel
    def diffuse(size, u, new):
        i = gpu.block() * THREADS + gpu.thread()
        if i < size:
            new[i] = 0.25 * u[max(i - 1, 0)] + 0.5 * u[i] + 0.25 * u[min(i + 1, size - 1)]

    return flag, scatter, diffuse


def above_in_cuda(xp, x, threshold):
    flag, scatter, _ = cuda_kernels()
    blocks, flags, out = -(-len(x) // THREADS), xp.empty(len(x), bool), xp.empty_like(x)
    flag.launch(blocks, len(x), x, np.float64(threshold), flags)
    sums = xp.cumsum(flags, dtype=np.int32)
    scatter.launch(blocks, len(x), x, flags, sums, out)
    return out[: int(sums[-1])]


def smooth_in_cuda(xp, x, steps):
    buffers = xp.empty_like(x), xp.empty_like(x)
    for step in range(steps):
        cuda_kernels()[2].launch(-(-len(x) // THREADS), len(x), x, buffers[step % 2])
        x = buffers[step % 2]
    return x


@ours_and_theirs
@pytest.mark.parametrize("work", ["compaction", "stencil"])
def test_on_a_gpu(cupy, race, work, ours):  # noqa: F811
    functions, by_hand, argument = {
        "compaction": (COMPACTIONS, above_in_cuda, 0.0),
        "stencil": (STENCILS, smooth_in_cuda, STEPS),
    }[work]
    call = partial(
        functions["gpudds"] if ours else partial(by_hand, cupy), cupy.asarray(data(SIZE)), argument
    )
    name = "gpudds" if ours else "hand-split CUDA"
    result = race(f"{work} on a GPU, {SIZE:,}", name, finished(cupy, call), WITHIN, memory=False)
    assert np.array_equal(result.get(), functions["NumPy"](data(SIZE), argument))
