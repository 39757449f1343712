"""The MPI backend on two ranks, beside plain mpi4py and the threads backend.

This file is also the job's script. Ours and the peer take turns, and each figure is a median.
"""

import json
import sys
import time
from functools import partial
from statistics import median

import numpy as np
import pytest

import gpudds as gd
from gpudds.runtime.backend import Task
from gpudds.runtime.selection import install
from tests.backends.mpi_jobs import on_this_machine, output
from tests.support import correlated

LARGE_VALUES = 12_500_000


def in_turns(contestants, rounds, calls=1, before=lambda: None):
    """Each contestant's median seconds a call, after a round of warm-up."""
    seconds = [[] for _ in contestants]
    for _ in range(rounds + 1):
        for contestant, own in zip(contestants, seconds, strict=True):
            before()
            start = time.perf_counter()
            for _ in range(calls):
                contestant()
            own.append((time.perf_counter() - start) / calls)
    return [median(own[1:]) for own in seconds]


def small_messages(peer, message):
    from mpi4py import MPI

    def superstep():
        peer.send(1 - peer.rank, message)
        peer.sync()

    seconds = in_turns([superstep, partial(MPI.COMM_WORLD.alltoall, [message] * 2)], 21, 500)
    np.testing.assert_equal(peer.messages, [message])
    return seconds


def large_message(peer):
    from mpi4py import MPI
    from mpi4py.util import pkl5

    comm, array, last = pkl5.Intracomm(MPI.COMM_WORLD), np.arange(float(LARGE_VALUES)), {}

    def superstep():
        if peer.rank == 0:
            peer.send(1, array)
        peer.sync()
        last["ours"] = peer.messages

    def plain():
        last["theirs"] = comm.send(array, 1) if peer.rank == 0 else [comm.recv(source=0)]

    seconds = in_turns([superstep, plain], 11, before=comm.Barrier)
    assert peer.rank == 0 or all(np.array_equal(received, array) for (received,) in last.values())
    return seconds


def principal_components():
    data = correlated(2_000_000, 70) + 100
    fits = {}

    def fit(x):
        install(x.sharded.backend)
        fits[x.sharded.backend.name] = gd.prcomp(x, retx=False).sdev

    on_ranks = gd.asarray(data)
    gd.use_backend("threads", workers=2)
    seconds = in_turns([partial(fit, on_ranks), partial(fit, gd.asarray(data))], 7)
    assert np.array_equal(fits["mpi"], fits["threads"])
    return seconds


def idle_share(backend):
    tasks = [Task(rank, time.process_time) for rank in range(2)]
    before, start = backend.run(tasks), time.perf_counter()
    time.sleep(3)
    return max(np.subtract(backend.run(tasks), before)) / (time.perf_counter() - start)


JOBS = {
    "number": lambda backend: gd.bsp.run(small_messages, 1.5).values[0],
    "array": lambda backend: gd.bsp.run(small_messages, np.arange(16.0)).values[0],
    "large": lambda backend: gd.bsp.run(large_message).values[1],
    "prcomp": lambda backend: principal_components(),
    "idle": idle_share,
}


def measured(job):
    return json.loads(output(on_this_machine(2), [__file__, job]))


def verdict(met):
    return "" if met else " MISSED"


@pytest.mark.parametrize("message", ["number", "array"])
def test_small_superstep(report, message):
    ours, theirs = measured(message)
    report(
        f"MPI superstep, a small {message} each way",
        f"{ours * 1e6:.1f} us, pickled alltoall {theirs * 1e6:.1f} us: "
        f"{ours / theirs:.2f}x its time, at most 2x required{verdict(ours <= 2 * theirs)}",
    )


def test_large_message(report):
    ours, theirs = (8 * LARGE_VALUES / seconds / 1e9 for seconds in measured("large"))
    report(
        "MPI superstep, a 100 MB array",
        f"{ours:.2f} GB/s, pkl5 {theirs:.2f} GB/s: "
        f"{ours / theirs:.0%} of its rate, 70% required{verdict(ours >= 0.7 * theirs)}",
    )


def test_prcomp(report):
    ours, theirs = measured("prcomp")
    report(
        "PCA on MPI, resident 2,000,000 x 70",
        f"{ours * 1e3:.0f} ms, threads {theirs * 1e3:.0f} ms: "
        f"{ours / theirs:.2f}x its time, at most 1.3x required{verdict(ours <= 1.3 * theirs)}",
    )


def test_idle(report):
    share = measured("idle")
    report("An idle MPI rank", f"{share:.1%} of a core, under 5% required{verdict(share < 0.05)}")


if __name__ == "__main__":
    print(json.dumps(JOBS[sys.argv[1]](gd.use_backend("mpi"))))
