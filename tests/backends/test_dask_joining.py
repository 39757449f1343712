"""Clusters that gpudds does not own: over TLS, through a user's client, and across hosts."""

import shutil
import subprocess
import sys
import time
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import gpudds as gd
from gpudds.runtime.backend import Task
from tests.backends.dask_support import (
    command_line_cluster,
    count,
    eventually,
    everywhere,
    greet,
    greetings,
    hold_the_gil,
    processes,
)
from tests.support import assert_same, correlated, script_environment

distributed = pytest.importorskip("distributed")
da = pytest.importorskip("dask.array")


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    if not shutil.which("openssl"):
        pytest.skip("making a certificate needs the `openssl` command")
    folder = tmp_path_factory.mktemp("tls")
    key, cert = str(folder / "key.pem"), str(folder / "cert.pem")
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost"]
    subprocess.run([*request, "-keyout", key, "-out", cert], check=True, capture_output=True)
    return cert, key


@pytest.fixture(scope="module")
def security(certificate):
    cert, key = certificate
    files = {"cert": cert, "key": key}
    roles = {
        f"tls_{role}_{kind}": files[kind] for role in ("client", "scheduler", "worker") for kind in files
    }
    return distributed.Security(tls_ca_file=cert, require_encryption=True, **roles)


@pytest.fixture(scope="module")
def cluster(certificate, tmp_path_factory):
    cert, key = certificate
    options = ["--protocol", "tls", "--tls-ca-file", cert, "--tls-cert", cert, "--tls-key", key]
    with command_line_cluster(tmp_path_factory.mktemp("cluster"), 2, options) as started:
        yield started


@pytest.fixture
def client(cluster, security):
    with distributed.Client(cluster.address, security=security, set_as_default=False) as connected:
        connected.wait_for_workers(2, timeout=100)
        yield connected


def peer_connections(dask_worker):
    return [type(comm).__name__ for comm, op in dask_worker._comms.items() if op == "gpudds_post"]


def check_every_route(backend):
    data = correlated(40_000, 3)
    assert_same(gd.asarray(data, shards=2).repartition(3).collect(), data)
    assert backend.run_peers(everywhere(backend, greet)) == greetings(backend.workers)


def test_peers_keep_the_tls_of_a_cluster_that_is_joined_by_address(cluster, security):
    with gd.use_backend("dask", address=cluster.address, security=security, workers=2) as backend:
        check_every_route(backend)
        assert list(backend.client.run(peer_connections).values()) == [["TLS"], ["TLS"]]
    assert backend.client.status == "closed"


def test_a_local_cluster_takes_tls(security):
    with gd.use_backend("dask", workers=2, security=security) as backend:
        check_every_route(backend)
        assert list(backend.client.run(peer_connections).values()) == [["TLS"], ["TLS"]]


def test_a_client_stays_open_and_its_persisted_arrays_are_taken(cluster, security, client):
    data = correlated(100, 4)
    persisted = client.persist(da.from_array(data, (30, 3)))
    for options in ({"client": client}, {"address": cluster.address, "security": security}):
        with gd.use_backend("dask", **options) as backend:
            assert backend.workers == 2
            assert_same(gd.asarray(persisted).collect(), data)
    assert client.submit(abs, -1).result() == 1
    with gd.use_backend("dask", workers=1), pytest.raises(gd.WorkerLostError, match="another cluster"):
        gd.asarray(persisted)


def test_a_client_that_reaches_only_the_scheduler(cluster, security):
    options = {"security": security, "set_as_default": False, "direct_to_workers": False}
    with (
        distributed.Client(cluster.address, **options) as client,
        gd.use_backend("dask", client=client, workers=2) as backend,
    ):
        check_every_route(backend)
        assert list(backend._roster.link._pool.available) == [cluster.address]
        x = gd.asarray([1, 2])
        client.close()
        with pytest.raises(gd.BackendError, match="client is closed"):
            x.collect()


def test_workers_in_the_drivers_own_process(monkeypatch):
    monkeypatch.setattr("distributed.comm.inproc.get_ip", lambda: "127.0.0.1")  # It would probe outside.
    options = {"n_workers": 2, "processes": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.Client(set_as_default=False, **options) as client,
        gd.use_backend("dask", client=client) as backend,
    ):
        assert backend.addresses[0].startswith("inproc://127.0.0.1")
        check_every_route(backend)
        data = np.ones(100_000)
        x = gd.asarray(data, copy=True)
        data[:] = 0
        assert x.collect().all()


def test_spilled_shards_come_back(tmp_path):
    options = {"n_workers": 1, "processes": False, "protocol": "tcp", "host": "127.0.0.1"}
    options |= {"dashboard_address": "127.0.0.1:0", "local_directory": tmp_path, "set_as_default": False}
    with distributed.Client(**options) as client, gd.use_backend("dask", client=client):
        data = np.asfortranarray(correlated(10_000, 3))
        x = gd.asarray(data, shards=(1, 0, 9_999))
        spilled = client.run(lambda dask_worker: (dask_worker.data.evict(), len(dask_worker.data.disk)))
        assert list(spilled.values()) == [(data.nbytes, 1)]
        assert_same(x.collect(), data)


def test_too_few_workers(client):
    with pytest.raises(gd.BackendError, match="2 of 3 workers"):
        gd.use_backend("dask", client=client, workers=3, timeout=1)


@pytest.mark.parametrize("shards", [2, 4])
def test_shards_that_dask_moves_are_found(client, shards):
    with gd.use_backend("dask", client=client) as backend:
        data = correlated(10_000, 2)
        x = gd.asarray(data, shards=shards)
        future = backend._roster.futures[x.sharded.refs[0].place[0]]
        client.replicate([future], 2)

        async def drop_original(dask_scheduler, key=future.key, address=backend.addresses[0]):
            await dask_scheduler.delete_worker_data(address, [key], "test")

        client.run_on_scheduler(drop_original)
        assert list(client.who_has([future])[future.key]) == [backend.addresses[1]]
        assert_same(x.collect(), data)


DRIVER = """
import sys, gpudds as gd
from functools import partial
from tests.backends.dask_support import everywhere, spin

backend = gd.use_backend("dask", address=sys.argv[1], workers=2)
x = gd.asarray([1, 2], shards=2)
backend.run(everywhere(backend, partial(spin, sys.argv[2])))
"""


def test_losses_on_a_cluster_that_does_not_replace_its_workers(tmp_path):
    with (
        command_line_cluster(tmp_path, 2) as cluster,
        gd.use_backend("dask", address=cluster.address, workers=2) as backend,
    ):
        command = [sys.executable, "-c", DRIVER, cluster.address, tmp_path]
        with subprocess.Popen(command, env=script_environment()) as other_driver:
            try:
                eventually(lambda: count(tmp_path, "started") == 2, 100)
            finally:
                other_driver.kill()
        eventually(lambda: count(tmp_path, "stopped") == 2 and not any(backend.client.has_what().values()))

        x = gd.random.normal((1_000, 3), seed=0, shards=4)
        expected = x.collect()
        processes(backend)[0].kill()
        assert_same(x.collect(), expected)
        assert len(set(backend.addresses)) == 1
        assert backend.run_peers(everywhere(backend, greet)) == greetings(2)

        sent = gd.asarray(expected, shards=2)
        cluster.add_worker(nanny=True)
        backend.client.wait_for_workers(2, timeout=100)
        assert_same(sent.collect(), expected)
        assert_same(x.collect(), expected)
        assert len(set(processes(backend))) == 2

        # The nanny's first look at its worker imports gpudds, which can outlast so short a time-out.
        backend.client.run(
            exec, "import gpudds.runtime.dask.link", {}, workers=backend.addresses[1:], nanny=True
        )
        with gd.use_backend("dask", client=backend.client, timeout=2.5) as hasty:
            sent, frozen = gd.asarray(expected, shards=2), processes(hasty)[1]
            nannied = hasty.addresses.index(backend.addresses[1])
            assert hasty.run([Task(nannied, partial(hold_the_gil, 3.5))]) == [True]
            frozen.suspend()
            with pytest.raises(gd.WorkerLostError, match=r"has not answered for 2\.5 s"):
                sent.collect()
            frozen.resume()
            eventually(lambda: not hasty._roster.frozen)
            assert_same(sent.collect(), expected)

        addresses = set(backend.addresses)
        assert backend.run_peers(everywhere(backend, greet)) == greetings(2)
        with gd.use_backend("dask", client=backend.client) as unaware:
            y = gd.random.normal((1_000, 3), seed=0, shards=4)
            processes(backend)[1].kill()
            assert_same(x.collect(), expected)
            backend.client.wait_for_workers(2, timeout=100)
            assert_same(y.collect(), expected)
            assert unaware.run_peers(everywhere(unaware, greet)) == greetings(2)
        assert_same(x.collect(), expected)
        assert set(backend.addresses) == addresses

        cluster.scheduler.kill()
        with pytest.raises(gd.BackendError, match="scheduler"):
            backend.run([Task(0, partial(time.sleep, 100))])


@pytest.mark.parametrize(
    ("visible", "devices"),
    [
        ([None] * 3, ["cuda:0", "cuda:1", "cuda:0"]),
        (["0,1", "1,0"], ["cuda:0", "cuda:0"]),  # dask-cuda
        (["0,1", "2,3", "0,1"], ["cuda:0", "cuda:0", "cuda:1"]),
    ],
)
def test_workers_that_see_the_same_gpus_take_them_in_turn(visible, devices):
    from gpudds.runtime.dask.roster import Roster
    from gpudds.runtime.dask.station import Profile, install

    answers = {f"worker {k}": Profile(("host", seen), False) for k, seen in enumerate(visible)}

    def run(function, *arguments, workers):
        return answers if function is install else {w: f"cuda:{arguments[1][w] % 2}" for w in workers}

    client = SimpleNamespace(run=run)
    roster = Roster(SimpleNamespace(client=client, nannied=set(), wait=lambda work, workers: work()), "auto")
    roster.fill(list(answers))
    assert [seat.device for seat in roster.seats] == devices


ACROSS_HOSTS = """
import sys, numpy as np, dask.array as da, gpudds as gd
from tests.backends.dask_support import everywhere

def swap(channel):
    return channel.exchange([np.full(1_000_000, channel.rank)] * 2)[1 - channel.rank].mean()

def fit():
    x = gd.random.normal((200_000, 10), seed=0, shards=5).repartition(2, axis=1).repartition(3, axis=0)
    return gd.prcomp(x).sdev.tobytes() + gd.boot(x, "mean", 9, seed=0).t.tobytes()

with gd.use_backend("dask", address=sys.argv[1], workers=2) as backend:
    assert backend.run_peers(everywhere(backend, swap)) == [1, 0]
    x = gd.asarray(da.random.default_rng(0).normal(size=(200_000, 10), chunks=(50_000, 4)), shards=2)
    assert abs(x.to_dask().std().compute(scheduler=backend.client) - 1) < 0.01
    spread = fit()
assert spread == fit()
"""


def test_three_hosts(hosts, tmp_path):
    driver, *others = hosts
    with command_line_cluster(tmp_path, 0, address=driver.address, prefix=driver.command()) as cluster:
        for host in others:
            cluster.add_worker(host.address, host.command())
        command = driver.command(sys.executable, "-c", ACROSS_HOSTS, cluster.address)
        done = subprocess.run(command, env=script_environment(), capture_output=True, text=True, timeout=200)
        assert done.returncode == 0, done.stderr
        assert all(np.minimum(host.sent(), host.received()) > 12e6 for host in others)
        assert driver.sent() + driver.received() < 1e6
