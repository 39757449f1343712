"""The Dask backend on a cluster of its own, while nothing dies."""

import asyncio
import gc
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import psutil
import pytest

import gpudds as gd
from gpudds.containers.observations import observations
from gpudds.runtime.backend import Task
from tests.backends.dask_support import (
    count,
    ended,
    eventually,
    everywhere,
    greet,
    greetings,
    processes,
    spin,
)
from tests.support import assert_same, correlated, run_script, script_environment

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def cluster():
    with gd.use_backend("dask", workers=2) as started:
        yield started


def held_keys(backend):
    return sum(backend.client.run(lambda dask_worker: len(dask_worker.data)).values())


def test_shards_are_futures_on_their_owners(cluster):
    data = correlated(9_000, 3)
    x = gd.asarray(data, shards=3)
    futures = cluster.futures(x.sharded.refs)
    assert all(isinstance(future, distributed.Future) for future in futures)
    holders = cluster.client.who_has(futures)
    assert [list(holders[f.key]) for f in futures] == [[cluster.addresses[k]] for k in (0, 0, 1)]
    assert_same(cluster.client.submit(np.copy, futures[2]).result(), data[6_000:])
    assert_same(x.collect(), data)


@pytest.mark.parametrize("rows", [1, 2_049, 100_003])
@pytest.mark.parametrize("order", "CF")
def test_arrays_arrive_aligned_and_results_writable(cluster, rows, order):
    data = np.asarray(correlated(rows, 3), order=order)
    (ref,) = cluster.put([data], [0])
    here, there = cluster.run([Task(w, lambda a: (a.flags.aligned, a), [ref]) for w in (0, 1)])
    for aligned, array in (here, there):
        assert aligned
        assert array.flags.aligned
        assert array.flags.writeable
        assert_same(array, data)


def test_a_ref_of_another_worker_comes_straight_from_it_and_leaves_no_copy(cluster):
    (ref,) = cluster.keep([Task(0, partial(np.arange, 100_000))])
    assert cluster.run([Task(1, np.sum, [ref])]) == [np.arange(100_000).sum()]
    (future,) = cluster.futures([ref])
    assert list(cluster.client.who_has([future])[future.key]) == [cluster.addresses[0]]


def sizes_known_to_dask(backend, refs):
    return list(backend.client.nbytes(list({ref.place[0].key for ref in refs}), summary=False).values())


def test_small_shards_share_a_key_and_large_ones_do_not(cluster):
    lengths = [10] * 300 + [1_000_000, 0, 200_000, 200_000, 200_000]
    refs = cluster.keep([Task(0, partial(np.full, length, k)) for k, length in enumerate(lengths)])
    assert sorted(sizes_known_to_dask(cluster, refs)) == [24_000, 1_600_000, 3_200_000, 8_000_000]
    expected = [k * length for k, length in enumerate(lengths)]
    for worker in (0, 1):  # The second borrows each value twice, and a pack in one request.
        before = cluster.client.run(count_reads)[cluster.addresses[0]]
        assert cluster.run([Task(worker, np.sum, [ref]) for ref in refs * 2]) == expected * 2
        assert cluster.client.run(count_reads)[cluster.addresses[0]] - before == 4 * worker
    assert [part.sum() for part in cluster.client.gather(cluster.futures(refs[298:]))] == expected[298:]


def count_reads(dask_worker):
    return dask_worker.counters["op"].components[0]["gpudds_read"]


def test_dask_knows_the_size_of_a_frames_shard_and_does_not_charge_a_view_for_its_source(cluster):
    pd = pytest.importorskip("pandas")
    frame = gd.dframe(pd.DataFrame(correlated(50_000, 3), columns=list("abc")), shards=1)
    assert sizes_known_to_dask(cluster, frame.sharded.refs) == [pytest.approx(1_200_000, rel=0.01)]
    view = observations(gd.asarray(correlated(50_000, 3), shards=1)).select([0, 2])
    assert sum(sizes_known_to_dask(cluster, view.sharded.refs)) < 10_000


def test_a_job_may_need_more_connections_than_its_client_allows(cluster):
    with (
        distributed.Client(
            cluster.client.scheduler.address, set_as_default=False, connection_limit=1
        ) as client,
        gd.use_backend("dask", client=client) as backend,
    ):
        assert backend.run_peers(everywhere(backend, greet)) == greetings(2)


def test_peers_exchange_in_order(cluster):
    def program(channel):
        sizes = [0, 1, 5_000, 300_000] * 5
        got = [channel.exchange([np.full(n, channel.rank + n)] * 2)[1 - channel.rank] for n in sizes]
        return all(
            np.array_equal(a, np.full(n, 1 - channel.rank + n)) for a, n in zip(got, sizes, strict=True)
        )

    assert cluster.run_peers(everywhere(cluster, program)) == [True, True]
    assert cluster.run_peers(everywhere(cluster, greet)) == greetings(2)


def divide_by_zero(*unused):
    return 1 / 0


def test_an_exception_keeps_its_type_and_traceback_and_stops_the_other_tasks(cluster, tmp_path):
    def fail_once_the_other_runs():
        eventually(lambda: count(tmp_path, "started"))
        divide_by_zero()

    with pytest.raises(ZeroDivisionError) as caught:
        cluster.run([Task(0, partial(spin, tmp_path)), Task(1, fail_once_the_other_runs)])
    assert "in divide_by_zero" in str(caught.value.__cause__)
    eventually(lambda: count(tmp_path, "stopped"))
    assert cluster.run(everywhere(cluster, int)) == [0, 0]


@pytest.mark.parametrize(
    ("other", "error"),
    [(divide_by_zero, ZeroDivisionError), (lambda channel: sys.exit(3), SystemExit), (id, gd.BackendError)],
)
def test_a_peer_that_leaves_frees_the_one_at_the_barrier(cluster, other, error):
    with pytest.raises(error):
        cluster.run_peers([Task(0, greet), Task(1, other)])
    assert cluster.run_peers(everywhere(cluster, greet)) == greetings(2)


def test_what_cannot_be_pickled_is_named(cluster):
    lock = threading.Lock()
    with pytest.raises(TypeError, match=r"the function cannot be pickled.*lock"):
        cluster.run([Task(0, lambda: lock.locked())])
    with pytest.raises(TypeError, match="result cannot be pickled"):
        cluster.run([Task(0, lambda: threading.Lock())])
    with pytest.raises(TypeError, match="a message cannot be pickled"):
        cluster.run_peers(everywhere(cluster, lambda channel: channel.exchange([threading.Lock()] * 2)))


def test_ctrl_c_while_a_job_is_handed_to_the_loop_stops_it(cluster, tmp_path, monkeypatch):
    def interrupted(*arguments):
        monkeypatch.undo()
        asyncio.run_coroutine_threadsafe(*arguments)
        eventually(lambda: count(tmp_path, "started") == 2)
        raise KeyboardInterrupt

    monkeypatch.setattr(asyncio, "run_coroutine_threadsafe", interrupted)
    with pytest.raises(KeyboardInterrupt):
        cluster.run(everywhere(cluster, partial(spin, tmp_path)))
    eventually(lambda: count(tmp_path, "stopped") == 2)


def test_ctrl_c_stops_the_tasks(cluster, tmp_path):
    def interrupt():
        eventually(lambda: count(tmp_path, "started") == 2)
        os.kill(os.getpid(), signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Thread(target=interrupt).start()
        with pytest.raises(KeyboardInterrupt):
            cluster.run(everywhere(cluster, partial(spin, tmp_path)))
    finally:
        signal.signal(signal.SIGINT, previous)
    eventually(lambda: count(tmp_path, "stopped") == 2)
    assert cluster.run_peers(everywhere(cluster, greet)) == greetings(2)


def test_runs_from_several_threads_and_clients_at_once(cluster):
    def program(tag, channel):
        return [channel.exchange([(tag, step)] * 2) for step in range(3)]

    def call(tag):
        backend = (cluster, second)[tag % 2]
        return backend.run_peers(everywhere(backend, partial(program, tag)))

    with (
        gd.use_backend("dask", address=cluster.client.scheduler.address) as second,
        ThreadPoolExecutor(6) as pool,
    ):
        for tag, values in enumerate(pool.map(call, range(120))):
            assert values == [[[(tag, step)] * 2 for step in range(3)]] * 2


def test_a_thousand_rounds_of_create_and_drop_leave_memory_flat(cluster):
    def resident_after(rounds):
        for _ in range(rounds):
            cluster.keep(everywhere(cluster, partial(np.ones, 1 << 17)))
        eventually(lambda: held_keys(cluster) == 0)
        return np.array([worker.memory_info().rss for worker in workers])

    workers = processes(cluster)
    gc.collect()
    before = resident_after(50)
    gc.disable()
    try:
        growth = resident_after(1_000) - before
    finally:
        gc.enable()
    assert growth.max() < 50e6  # Each worker has made 1,000 MB.


def test_a_derived_array_does_not_keep_its_source_and_a_failed_job_keeps_nothing(cluster):
    gc.collect()
    x = gd.random.normal(100, seed=0, shards=2).repartition(3).repartition(4)
    with pytest.raises(ZeroDivisionError):
        cluster.keep([Task(0, int), Task(1, lambda: time.sleep(0.1) or divide_by_zero())])
    eventually(lambda: held_keys(cluster) == 2)
    del x
    eventually(lambda: held_keys(cluster) == 0)


def test_round_trips_through_dask_arrays_keep_only_the_last(cluster):
    x = gd.asarray(np.zeros(10), shards=2)
    for _ in range(3):
        x = gd.asarray(x.to_dask() + 1, shards=2)
    assert_same(x.collect(), np.full(10, 3.0))
    eventually(lambda: gc.collect() >= 0 and held_keys(cluster) == 2)


def test_arrays_of_another_or_a_closed_backend_are_refused(cluster):
    x = gd.asarray(correlated(20, 2))
    with gd.use_backend("dask", client=cluster.client) as other:
        y = gd.asarray(correlated(20, 2))
        with pytest.raises(gd.BackendError, match="different backend"):
            gd.cov(x)
        with pytest.raises(gd.BackendError, match="different backend"):
            other.run([Task(0, len, x.sharded.refs[:1])])
    with pytest.raises(gd.BackendError, match="closed"):
        y.collect()
    gc.collect()
    eventually(lambda: held_keys(cluster) == len(x.shard_sizes))


def test_nccl_is_kept_on_loopback(cluster):
    settings = cluster.run(everywhere(cluster, partial(os.getenv, "NCCL_SOCKET_IFNAME")))
    assert settings == [os.getenv("NCCL_SOCKET_IFNAME", "=lo")] * 2


def test_the_cluster_listens_on_loopback_alone_and_serves_no_pages(cluster):
    listening = {
        f"tcp://{link.laddr.ip}:{link.laddr.port}"
        for process in processes(cluster)
        for link in process.net_connections()
        if link.status == psutil.CONN_LISTEN
    }
    assert listening == set(cluster.addresses)
    assert all(address.startswith("tcp://127.0.0.1:") for address in listening)


UNGUARDED = """
import os, sys, psutil
targets = set()
sys.addaudithook(lambda event, args: event in ("socket.connect", "socket.bind") and targets.add(args[1][0]))
import distributed, gpudds as gd

def ports():
    return sum(link.status == psutil.CONN_LISTEN for link in psutil.Process().net_connections())

with gd.use_backend("dask", workers=1, dashboard=True, set_as_default=True) as backend:
    assert distributed.default_client() is backend.client and ports() == 2
    assert backend.client.dashboard_link.startswith("http://127.0.0.1:")
assert not psutil.Process().children()

backend = gd.use_backend("dask", workers=1)
assert ports() == 1
try:
    distributed.default_client()
except ValueError:
    x = gd.asarray([1, 2, 3])
if os.fork() == 0:
    assert gd.asarray([4, 5]).collect().tolist() == [4, 5]
    os._exit(0)
assert os.wait()[1] == 0
print(x.collect(), targets)
"""


def test_a_script_with_no_guard_starts_forks_and_ends_in_silence(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED)
    command = [sys.executable, tmp_path / "script.py"]
    done = subprocess.run(command, env=script_environment(), capture_output=True, text=True, timeout=200)
    assert (done.stderr, done.stdout) == ("", "[1 2 3] {'127.0.0.1'}\n")


def test_a_backend_that_is_replaced_stops_once_its_arrays_are_gone():
    source = """
        import time, psutil, gpudds as gd
        gd.use_backend("dask", workers=1)
        x = gd.asarray([1, 2])
        gd.use_backend("threads")
        gd.use_backend("threads")
        before = len(psutil.Process().children()), x.collect().tolist()
        del x
        print(*before, len(psutil.Process().children()))
    """
    assert run_script(source) == "1 [1, 2] 0"


@pytest.mark.parametrize("workers", [1, 2, 3, 4])
def test_the_same_bits_as_threads(workers):
    def results():
        for order in "CF":
            data = np.asarray(correlated(30_011, 6) + 100, order=order)
            x = gd.asarray(data, shards=(9_000, 0, 1, 11_010, 4_000, 3_000, 3_000))
            fit, b = gd.prcomp(x), gd.boot(x, "mean", 40, seed=1)
            yield from (fit.sdev, fit.rotation, fit.x.collect(), b.t0, b.t)

    with gd.use_backend("threads", workers=2):
        expected = list(results())
    with gd.use_backend("dask", workers=workers) as backend:
        started = processes(backend)
        assert backend.run_peers(everywhere(backend, greet)) == greetings(workers)
        for actual, wanted in zip(results(), expected, strict=True):
            assert_same(actual, wanted)
    assert len(set(started)) == workers
    assert all(map(ended, started))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"workers": 0}, ValueError, "workers must be at least 1"),
        ({"device": "tpu"}, ValueError, "device must be one of"),
        ({"timeout": 0}, ValueError, "timeout must be"),
        ({"security": "yes"}, TypeError, "security must be"),
        ({"client": "tcp://127.0.0.1:1"}, TypeError, "client must be"),
        ({"address": 8786}, TypeError, "address must be"),
        ({"address": 1, "client": 2}, ValueError, "pass it alone"),
        ({"address": 1, "dashboard": True}, ValueError, "dashboard applies"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        gd.use_backend("dask", **options)
