"""Supersteps on two threads, beside what a user would write with a barrier and shared lists."""

import time
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest

import gpudds as gd

STEPS = 2000
MOST_MICROSECONDS = 100

MESSAGES = {
    "an integer": 1,
    "a NumPy scalar": np.float64(1),
    "70 floats": np.ones(70),
    "a dict": {"vertex": 1, "scores": [0.5, 0.25]},
    "a set": {1, 2},
}


@pytest.fixture(autouse=True)
def two_threads():
    with gd.use_backend("threads", workers=2, device="cpu"):
        yield


def ring(peer, message, steps):
    for _ in range(steps):
        peer.send(1 - peer.rank, message)
        peer.sync()
    return peer.messages[0]


def by_hand(step, steps):
    """Run `step(rank, slots, wait)` on two threads. It needs two barriers to reuse its slots."""
    barrier, slots = Barrier(2), [None, None]

    def loop(rank):
        for _ in range(steps):
            result = step(rank, slots, barrier.wait)
            barrier.wait()
        return result

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(loop, range(2)))


@pytest.mark.parametrize("name", ["gpudds", "threading.Barrier"])
def test_small_supersteps(race, name):
    def step(rank, slots, wait):
        slots[1 - rank] = 1
        wait()
        return slots[rank]

    ours = name == "gpudds"
    work = (lambda: gd.bsp.run(ring, 1, STEPS).values) if ours else (lambda: by_hand(step, STEPS))
    assert race(f"{STEPS:,} small supersteps", name, work, memory=False) == [1, 1]


@pytest.mark.parametrize("kind", MESSAGES)
def test_microseconds_a_superstep(benchmark, report, kind):
    seconds = []

    def timed():
        start = time.perf_counter()
        run = gd.bsp.run(ring, MESSAGES[kind], STEPS)
        seconds.append(time.perf_counter() - start)
        return run

    np.testing.assert_equal(benchmark.pedantic(timed, rounds=5).values[0], MESSAGES[kind])
    microseconds = np.median(seconds) / STEPS * 1e6
    missed = " MISSED" * bool(microseconds > MOST_MICROSECONDS)
    report(
        f"A superstep on threads with {kind}", f"{microseconds:.1f} us (at most {MOST_MICROSECONDS}{missed})"
    )


@pytest.mark.parametrize("name", ["gpudds", "threading.Barrier"])
@pytest.mark.parametrize(("length", "steps"), [(70, STEPS), (4_000_000, 10)])
def test_allreduce(race, name, length, steps):
    x = np.ones((2, length))
    rows = gd.asarray(x, shards=2)

    def program(peer, part):
        for _ in range(steps):
            total = peer.allreduce(part[0])
        return total

    def step(rank, slots, wait):
        slots[rank] = x[rank]
        wait()
        return slots[0] + slots[1]

    work = (lambda: gd.bsp.run(program, rows).values) if name == "gpudds" else (lambda: by_hand(step, steps))
    assert (np.array(race(f"{steps:,} allreduces of {length:,} floats", name, work, memory=False)) == 2).all()


@pytest.mark.parametrize("name", ["gpudds", "threading.Barrier"])
def test_large_messages(race, name):
    x = np.ones((2, 12_500_000))
    rows = gd.asarray(x, shards=2)

    def step(rank, slots, wait):
        slots[1 - rank] = x[rank].copy()
        wait()
        return slots[rank]

    def ours():
        return gd.bsp.run(lambda peer, part: ring(peer, part[0], 10), rows).values

    received = race("10 swaps of 100 MB", name, ours if name == "gpudds" else lambda: by_hand(step, 10))
    assert all(np.array_equal(array, x[0]) for array in received)


def test_an_empty_run(race):
    assert race("An empty run", "gpudds", lambda: gd.bsp.run(lambda peer: peer.rank).values) == [0, 1]


def test_cost_model(benchmark, report):
    costs = benchmark.pedantic(gd.bsp.probe)
    assert costs.g > 0
    report("Cost model on two threads", f"g = {costs.g * 1e9:.3f} ns a byte, l = {costs.l * 1e6:.1f} us")
