"""Workers and drivers that die or freeze, on clusters that gpudds starts."""

import os
import signal
import subprocess
import sys
import time
from functools import partial

import numpy as np
import psutil
import pytest

import gpudds as gd
from gpudds.containers.observations import observations
from gpudds.runtime.backend import Task
from tests.backends.dask_support import count, ended, eventually, greet, greetings, hold_the_gil, processes
from tests.support import assert_same, correlated, script_environment

pytest.importorskip("distributed")
da = pytest.importorskip("dask.array")


@pytest.fixture(scope="module")
def cluster():
    with gd.use_backend("dask", workers=2) as started:
        yield started


def die(*unused):
    os.kill(os.getpid(), signal.SIGKILL)


def die_once(marker, function, *arguments):
    if not marker.exists():
        marker.touch()
        die()
    return function(*arguments)


def test_a_worker_killed_between_jobs_gives_way_to_one_with_the_same_shards(cluster):
    weights = np.arange(10_000.0)
    (captured,) = cluster.keep([Task(1, partial(np.copy, weights))])
    weights[:] = 0
    arrays = [
        gd.random.normal((999, 4), seed=0, shards=5).repartition(2, axis=1).repartition(3, axis=0),
        gd.asarray(da.random.default_rng(1).normal(size=(90, 4), chunks=(20, 3)), shards=2),
    ]
    expected, lent = [x.collect() for x in arrays], correlated(90, 4)
    rows = observations(lent)
    before = processes(cluster)
    before[1].kill()
    for x, values in zip(arrays, expected, strict=True):
        assert_same(x.collect(), values)
    assert_same(rows.sample(90), lent)
    assert_same(cluster.run([Task(0, np.copy, [captured])])[0], np.arange(10_000.0))
    after = processes(cluster)
    assert after[0] == before[0]
    assert after[1] not in before


def test_a_worker_killed_during_a_job(cluster, tmp_path):
    x = gd.random.normal(1_000, seed=0, shards=2)
    first, second = x.sharded.refs
    expected = cluster.run([Task(0, np.sum, [first]), Task(1, np.sum, [second])])
    tasks = [Task(0, np.sum, [first]), Task(1, partial(die_once, tmp_path / "run", np.sum), [second])]
    assert cluster.run(tasks) == expected
    peers = [Task(0, partial(die_once, tmp_path / "peers", greet)), Task(1, greet)]
    assert cluster.run_peers(peers) == greetings(2)
    assert len(list(tmp_path.iterdir())) == 2


def test_a_program_resumes_from_its_checkpoint_when_a_peer_is_killed(cluster, tmp_path):
    def program(peer, part):
        first, total = peer.restored or (0, 0.0)
        for step in range(first, 5):
            if (peer.rank, step, first) == (1, 3, 0):
                die()
            total += peer.allreduce(part.sum()) * step
            peer.save((step + 1, total))
            peer.sync()
        return first, total

    x = gd.random.integers(0, 9, 100, seed=0, shards=2)
    assert gd.bsp.run(program, x, checkpoint=tmp_path).values == [(3, 10 * x.collect().sum())] * 2


def test_data_that_cannot_be_recomputed_is_named_at_once(cluster):
    x, safe = gd.asarray(correlated(100, 3), shards=2), gd.asarray(correlated(5, 2), shards=1)
    derived = gd.asarray(np.arange(8, dtype=np.int16), shards=1).repartition(2)
    processes(cluster)[1].kill()
    address, start = cluster.addresses[1], time.monotonic()
    for _ in range(2):
        with pytest.raises(
            gd.WorkerLostError, match=rf"shard 1 of 2 \(float64, shape \(50, 3\)\).*{address}"
        ):
            gd.cov(x)
    assert time.monotonic() - start < 5
    with pytest.raises(gd.WorkerLostError, match=r"int16, shape \(8,\).*dropped"):
        derived.collect()
    assert_same(safe.collect(), correlated(5, 2))


def test_a_task_that_always_kills_its_worker_spares_the_others(cluster):
    safe = gd.asarray([1, 2, 3], shards=1)
    with pytest.raises(gd.WorkerLostError, match=r"failed 3 times.*died"):
        cluster.run([Task(1, die)])
    assert safe.collect().tolist() == [1, 2, 3]


def test_a_frozen_worker_times_out_and_a_slow_one_does_not(cluster, monkeypatch):
    x = gd.random.normal(100, seed=0, shards=2)
    expected, frozen = x.collect(), processes(cluster)[1]
    with monkeypatch.context() as patch:
        patch.setattr(cluster._roster.link, "timeout", 1.5)
        assert cluster.run([Task(0, partial(time.sleep, 2.5)), Task(1, partial(hold_the_gil, 2.5))]) == [
            None,
            True,
        ]
        frozen.suspend()
        with pytest.raises(gd.WorkerLostError, match=rf"{cluster.addresses[1]} has not answered for 1.5 s"):
            x.collect()
    assert ended(frozen)
    assert_same(x.collect(), expected)


DRIVER = """
import os, sys, time, gpudds as gd
from pathlib import Path
from tests.backends.dask_support import everywhere

def stubborn(folder=sys.argv[1]):
    Path(folder, f"started-{os.getpid()}").touch()
    time.sleep(600)

backend = gd.use_backend("dask", workers=2)
backend.run(everywhere(backend, stubborn))
"""


def test_no_worker_outlives_a_killed_driver(tmp_path):
    environment = script_environment(TMPDIR=str(tmp_path))
    with subprocess.Popen([sys.executable, "-c", DRIVER, tmp_path], env=environment) as driver:
        try:
            eventually(lambda: count(tmp_path, "started") == 2, 100)
            workers = psutil.Process(driver.pid).children(recursive=True)
        finally:
            driver.kill()
    assert len(workers) == 2
    eventually(lambda: all(map(ended, workers)), 10)
