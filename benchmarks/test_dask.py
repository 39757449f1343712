"""The Dask backend beside Dask's own tasks and dask-ml, on one cluster of two workers."""

import socket
import struct
import sys
from contextlib import suppress
from functools import partial
from statistics import median
from time import perf_counter

import numpy as np
import psutil
import pytest

import gpudds as gd
from gpudds.runtime.backend import Task
from tests.backends.dask_support import eventually

distributed = pytest.importorskip("distributed")
da = pytest.importorskip("dask.array")

STEPS = 200
VALUES_IN_100_MB = 12_500_000
N, P = 2_000_000, 70
COVARIANCE = 0.9 ** np.abs(np.subtract.outer(np.arange(P), np.arange(P)))


@pytest.fixture(scope="module")
def cluster():
    with gd.use_backend("dask", workers=2, set_as_default=True) as started:
        yield started


def task_round(cluster):
    client = cluster.client
    return client.gather([client.submit(int, workers=[address], pure=False) for address in cluster.addresses])


@pytest.mark.parametrize("who", ["gpudds", "Dask tasks"])
def test_one_round(race, cluster, who):
    ours = partial(cluster.run, [Task(0, int), Task(1, int)])
    work = ours if who == "gpudds" else partial(task_round, cluster)
    assert race("Dask: an empty task on each of two workers", who, work, memory=False) == [0, 0]


def ring(peer):
    for step in range(STEPS):
        peer.send(1 - peer.rank, step)
        peer.sync()
    return list(peer.messages)


@pytest.mark.parametrize("who", ["gpudds", "Dask tasks"])
def test_supersteps(race, cluster, who):
    work = f"Dask: {STEPS} small-message supersteps on two workers"
    if who == "gpudds":
        assert race(work, who, lambda: gd.bsp.run(ring), 10, memory=False).values == [[STEPS - 1]] * 2
    else:
        assert race(work, who, lambda: [task_round(cluster) for _ in range(STEPS)], memory=False)[-1] == [
            0,
            0,
        ]


def send_over(peer, part):
    if peer.rank == 0:
        peer.send(1, part)
    peer.sync()
    return sum(map(len, peer.messages))


def test_large_array(report, cluster):
    """The contestants take turns, and Dask's copy is dropped between them, or it would not move again."""
    client, (source, target) = cluster.client, cluster.addresses
    x = gd.random.uniform(VALUES_IN_100_MB, seed=0, shards=(VALUES_IN_100_MB, 0))
    times = {"message": [], "borrowed shard": [], "Dask task": []}
    for _ in range(15):
        held = client.submit(np.ones, VALUES_IN_100_MB, workers=[source], pure=False)
        distributed.wait(held)
        moves = {
            "message": lambda: gd.bsp.run(send_over, x).values[1],
            "borrowed shard": lambda: cluster.run([Task(1, len, x.sharded.refs[:1])])[0],
            "Dask task": lambda held=held: client.submit(len, held, workers=[target]).result(),
        }
        for name, move in moves.items():
            start = perf_counter()
            assert move() == VALUES_IN_100_MB
            times[name].append(perf_counter() - start)
        held.release()
        eventually(lambda key=held.key: not any(key in keys for keys in client.has_what().values()))
    rates = {name: 0.1 / median(seconds) for name, seconds in times.items()}
    peer = rates.pop("Dask task")
    for name, rate in rates.items():
        figure = f"{rate:.2f} GB/s, {rate / peer:.0%} of a Dask task's {peer:.2f} (required: 70%)"
        report(f"Dask: 100 MB between workers as a {name}", figure)


def socket_bytes():
    """What the kernel has counted on each of the driver's connections, those of its scheduler included."""
    counts = {}
    for link in psutil.Process().net_connections("tcp"):
        with suppress(OSError), socket.fromfd(link.fd, link.family, link.type) as copy:
            info = copy.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 256)
            counts[link.laddr, link.raddr] = sum(struct.unpack_from("QQ", info, 120))  # Acked and received.
    return counts


def through_driver(function):
    before = socket_bytes()
    function()
    return sum(count - before.get(link, 0) for link, count in socket_bytes().items())


def correlate(block):
    return block @ np.linalg.cholesky(COVARIANCE).T + 100


def resident(chunks):
    rows = da.random.default_rng(0).standard_normal((N, P), chunks=(N // chunks, P))
    persisted = rows.map_blocks(correlate, dtype=float).persist()
    distributed.wait(persisted)
    return persisted


@pytest.mark.parametrize("who", ["gpudds", "dask-ml, 100 chunks", "dask-ml, 400 chunks"])
def test_pca(race, report, cluster, who):
    work = f"Dask: PCA of resident {N:,} x {P}"
    if who == "gpudds":
        x = gd.asarray(resident(20))
        fit = partial(gd.prcomp, x, retx=False)
        variance = race(work, who, fit, 10, memory=False).sdev[0] ** 2
        if sys.platform == "linux":
            assert through_driver(partial(gd.asarray, np.ones(1_000_000))) > 8e6
            report(f"{work}, through the driver", f"{through_driver(fit) / 1e6:.3f} MB (required: under 1)")
    else:
        pca, x = pytest.importorskip("dask_ml.decomposition").PCA, resident(int(who.split()[1]))
        variance = race(work, who, lambda: pca(svd_solver="full").fit(x), memory=False).explained_variance_[0]
    assert variance == pytest.approx(np.linalg.eigvalsh(COVARIANCE)[-1], rel=0.005)
