"""Peers on GPUs. The same programs run by peer copies, through the host, and over a mock of NCCL."""

import ctypes
import pickle
import re
import sys
import threading
from collections import defaultdict
from functools import partial, reduce
from importlib.util import find_spec
from pathlib import Path
from queue import SimpleQueue
from types import SimpleNamespace

import numpy as np
import pytest

import gpudds as gd
from gpudds.bsp import collectives, nccl
from gpudds.runtime.selection import install
from gpudds.runtime.threads import ThreadsBackend
from gpudds_kernels.arrays import device_of
from tests.gpu import standin
from tests.support import assert_same


class HostOnly(pickle.Pickler):
    def reducer_override(self, value):
        assert not isinstance(value, standin.ndarray), "a device array reached a channel between processes"
        return NotImplemented


class Apart(ThreadsBackend):
    """Threads that act as processes do: their channel copies, and carries no device array."""

    shares_memory = False

    def __init__(self, devices, **traits):
        super().__init__(devices)
        self.traits = {"encrypted": False} | traits

    def _call(self, function, channel, *refs):
        def exchange(outgoing):
            HostOnly(SimpleNamespace(write=id), 5).dump(
                outgoing[: channel.rank] + outgoing[channel.rank + 1 :]
            )
            return channel.exchange(
                [
                    v if rank == channel.rank else pickle.loads(pickle.dumps(v))
                    for rank, v in enumerate(outgoing)
                ]
            )

        ranks = {"rank": channel.rank, "size": channel.size}
        return function(
            SimpleNamespace(exchange=exchange, shares_memory=False, **ranks, **self.traits), *refs
        )

    def run_peers(self, tasks):
        return super().run_peers([t._replace(function=partial(self._call, t.function)) for t in tasks])


class MockNccl(threading.local):
    """`cupy.cuda.nccl`, and the stream. A receive lands only once the stream is polled."""

    NCCL_UINT8 = 1

    def __init__(self, shared):
        self.shared, self.group, self.arriving, self.ptr = shared, False, [], 0

    @property
    def available(self):
        return self.shared.installed

    def get_version(self):
        return 22707

    def get_unique_id(self):
        return np.random.default_rng().bytes(128)

    def groupStart(self):
        self.group = True

    def groupEnd(self):
        self.group = False

    def synchronize(self):
        if self.shared.fault:
            raise RuntimeError("cudaErrorIllegalAddress")

    def streamQuery(self, stream):
        assert not self.group
        if self.shared.fault:
            return 700
        while self.arriving and not self.arriving[0][0].empty():
            wire, address, count = self.arriving.pop(0)
            data = wire.get()
            assert len(data) == count
            ctypes.memmove(address, data, count)
        return 600 if self.arriving else 0

    def NcclCommunicator(self, ndev, commId, rank):
        assert type(commId) is bytes
        self.shared.connected.append(rank)
        return MockCommunicator(self, ndev, commId, rank)


class MockCommunicator:
    def __init__(self, library, ndev, commId, rank):
        self._library, self._size, self._rank, self._device = library, ndev, rank, standin.Device()
        self._wires = library.shared.wires.setdefault(commId, defaultdict(SimpleQueue))

    def _check(self, datatype, peer, stream):
        assert self._library.group, "sends and receives outside a group wait for each other"
        assert (datatype, stream, self._device) == (MockNccl.NCCL_UINT8, 0, standin.Device())
        assert peer in range(self._size)

    def send(self, sendbuf, count, datatype, peer, stream):
        self._check(datatype, peer, stream)
        if self._rank == self._library.shared.broken_rank:
            raise RuntimeError("NCCL_ERROR_SYSTEM_ERROR")
        self._library.shared.sent.append(count)
        self._wires[self._rank, peer].put(ctypes.string_at(sendbuf, count))

    def recv(self, recvbuf, count, datatype, peer, stream):
        self._check(datatype, peer, stream)
        self._library.arriving.append((self._wires[peer, self._rank], recvbuf, count))

    def size(self):
        return self._size

    def check_async_error(self):
        pass

    def abort(self):
        self._library.arriving.clear()
        self._library.shared.aborted.append(self._rank)


@pytest.fixture(autouse=True)
def small_loans(monkeypatch):
    monkeypatch.setattr(collectives, "LEAST_LENT_BYTES", 200)


@pytest.fixture
def mock_nccl(pretend, monkeypatch):
    """Three pretend GPUs with NCCL. It gives the record of what NCCL was asked to do."""
    shared = SimpleNamespace(installed=True, broken_rank=None, wires={}, connected=[], sent=[], aborted=[])
    shared.fault, library = False, MockNccl(shared)
    runtime = standin.namespace(standin.real_cupy.cuda.runtime, None, streamQuery=library.streamQuery)
    monkeypatch.setitem(vars(pretend.cuda), "runtime", runtime)
    monkeypatch.setitem(sys.modules, "cupy.cuda.nccl", library)
    monkeypatch.setitem(vars(pretend.cuda), "get_current_stream", lambda: library)
    monkeypatch.setattr(
        standin.Device, "pci_bus_id", property(lambda gpu: f"0000:0{gpu.id}:00.0"), raising=False
    )
    monkeypatch.setattr(standin, "DEVICES", 3)
    monkeypatch.setattr(nccl, "_connections", {})
    monkeypatch.delenv("GPUDDS_NCCL", raising=False)
    return shared


THREE_GPUS = ["cuda:0", "cuda:1", "cuda:2"]


@pytest.fixture(params=["peer copies", "one card", "host", "nccl"])
def gpus(request):
    if request.param in ("host", "nccl"):
        request.getfixturevalue("mock_nccl").installed = request.param == "nccl"
        backend = Apart(THREE_GPUS)
    else:
        request.getfixturevalue("cupy")
        with gd.use_backend("threads", device="cuda", workers=3) as found:
            backend = ThreadsBackend(
                found.devices if request.param == "peer copies" else found.devices[:1] * 3
            )
    with install(backend):
        yield backend


def test_messages_arrive_as_copies_on_the_receivers_device(gpus):
    def places(peer):
        peer.send((peer.rank + 1) % peer.size, (peer.xp.ones(2), np.ones(2)))
        peer.sync()
        return [device_of(array) for array in peer.messages[0]]

    def totals(peer):
        array = peer.xp.full(4, peer.rank)
        for rank in range(peer.size):
            peer.send(rank, array)
            peer.send(rank, array)
        array += 100
        peer.sync()
        for message in peer.messages:
            message += peer.rank
        peer.allgather(None)
        return peer.xp.stack(peer.messages).sum(axis=0)

    assert gd.bsp.run(places).values == [[device, "cpu"] for device in gpus.devices]
    assert_same(gd.bsp.run(totals).values, np.repeat([[6], [12], [18]], 4, axis=1))
    assert_same(gd.bsp.run(totals, combiner="sum").values, np.repeat([[6], [9], [12]], 4, axis=1))


@pytest.mark.parametrize("shape", [(), (3,), (41, 5)])
def test_collectives_give_the_bits_of_the_cpu_on_each_peers_device(gpus, shape):
    def program(peer, values):
        own = peer.xp.asarray(values[peer.rank], order="F")
        results = [peer.allreduce(own), peer.allreduce(own, "max"), peer.scan(own), peer.broadcast(own, 1)]
        results += peer.allgather(own) + peer.alltoall([own + rank for rank in range(peer.size)])
        own *= 0
        peer.sync()
        assert {device_of(result) for result in results} == {peer.device}
        return results

    values = np.random.default_rng(0).standard_normal((3, *shape)) ** 9
    for rank, results in enumerate(gd.bsp.run(program, values).values):
        before = reduce(np.add, values[:rank], np.zeros(shape))
        folds = [reduce(np.add, values), values.max(axis=0), before]
        assert_same(results, [*folds, values[1], *values, *(values + rank)])


@pytest.mark.parametrize("length", [3, 100])
def test_host_and_device_arrays_reduce_together(gpus, length):
    run = gd.bsp.run(lambda peer: peer.allreduce((peer.xp if peer.rank else np).ones(length)))
    assert_same(run.values, np.full((3, length), 3.0))


def test_a_part_is_on_the_device_and_is_not_the_shard(gpus):
    def program(peer, part):
        part += 1
        return device_of(part), part.shape

    x = gd.asarray(np.zeros((4, 2)), shards=2)
    assert gd.bsp.run(program, x).values == list(zip(gpus.devices, [(2, 2), (2, 2), (0, 2)], strict=True))
    assert not x.collect().any()


def test_puts_and_gets_reach_device_memory(gpus):
    def program(peer):
        xp, right = peer.xp, (peer.rank + 1) % peer.size
        cells = peer.register("cells", xp.full(4, peer.rank))
        peer.put(right, "cells", xp.asarray([7, 8]), xp.asarray([0, 1]))
        peer.put(right, "cells", [9], slice(2, 3))
        fetch = peer.get(right, "cells", np.array([0, 3]))
        peer.sync()
        return xp.concatenate([cells, fetch.value])

    assert_same(gd.bsp.run(program).values, [[7, 8, 9, r, (r + 1) % 3, (r + 1) % 3] for r in range(3)])
    with pytest.raises(gd.bsp.SuperstepError, match="out of bounds"):
        gd.bsp.run(lambda peer: (peer.register("a", peer.xp.ones(2)), peer.get(0, "a", [2]), peer.sync()))


def test_a_checkpoint_returns_device_arrays_to_the_device(gpus, tmp_path):
    def program(peer, part):
        cells = peer.register("cells", peer.xp.zeros(2))
        if peer.restored is None:
            peer.send(peer.rank, part + 1)
            peer.put(peer.rank, "cells", 5)
            peer.save(part)
            return peer.sync()
        return peer.restored + peer.messages[0] + cells

    x = gd.asarray(np.ones(6), shards=3)
    assert gd.bsp.run(program, x, checkpoint=tmp_path).values == [None] * 3
    assert_same(gd.bsp.run(program, x, checkpoint=tmp_path).values, np.full((3, 2), 8.0))


def add_ones():
    run = gd.bsp.run(lambda peer: peer.allreduce(peer.xp.ones(300)))
    assert_same(run.values, np.full((len(run.values), 300), float(len(run.values))))


def test_nccl_carries_large_collectives_and_connects_once(mock_nccl):
    with install(Apart(THREE_GPUS)):
        add_ones()
        add_ones()
    assert (sorted(mock_nccl.connected), mock_nccl.sent) == ([0, 1, 2], [800] * 24)
    with install(Apart(THREE_GPUS[:2])):
        add_ones()
    assert (sorted(mock_nccl.connected[3:]), sorted(mock_nccl.aborted)) == ([0, 1], [0, 1])


@pytest.mark.parametrize(
    ("devices", "hosts", "traits", "switch", "used"),
    [
        (["cuda:0", "cuda:0"], 1, {}, "1", False),
        (["cuda:0", "cpu"], 1, {}, "1", False),
        (THREE_GPUS, 1, {}, "0", False),
        (THREE_GPUS, 3, {"encrypted": True}, "1", False),
        (THREE_GPUS, 3, {"encrypted": False}, "1", True),
    ],
)
def test_nccl_is_used_only_where_it_works_and_is_safe(
    mock_nccl, monkeypatch, devices, hosts, traits, switch, used
):
    monkeypatch.setenv("GPUDDS_NCCL", switch)
    monkeypatch.setattr(nccl.platform, "node", lambda: f"host {standin.Device().id % hosts}")
    with install(Apart(devices, **traits)):
        add_ones()
    assert bool(mock_nccl.sent) == used


def test_a_failed_transfer_is_aborted_and_the_next_run_connects_again(mock_nccl):
    with install(Apart(THREE_GPUS)):
        add_ones()
        mock_nccl.broken_rank = 1
        with pytest.raises(RuntimeError, match="NCCL_ERROR"):
            add_ones()
        mock_nccl.broken_rank = None
        add_ones()
    assert (sorted(mock_nccl.aborted), len(mock_nccl.connected)) == ([0, 1, 2], 6)


def test_the_mock_has_the_signatures_of_cupys_binding():
    """The binding does not import without NCCL, but its signatures are in its file."""
    compiled = Path(find_spec("cupy_backends.cuda.libs.nccl").origin).read_bytes().decode("latin-1")
    methods = {f"NcclCommunicator.{name}": method for name, method in vars(MockCommunicator).items()}
    for name, method in (methods | vars(MockNccl)).items():
        elsewhere = name in ("synchronize", "streamQuery") or name.rpartition(".")[2].startswith("_")
        if callable(method) and not elsewhere:
            parameters = re.search(rf"\0{re.escape(name)}\(([^)]*)\)", compiled)[1].split(",")
            required = [p.split()[-1] for p in parameters if p not in ("", "self") and "=" not in p]
            assert required == list(method.__code__.co_varnames[1 : method.__code__.co_argcount]), name
    assert {"synchronize", "ptr", "pci_bus_id"} <= {
        *dir(standin.real_cupy.cuda.Stream.null),
        *dir(standin.real_cupy.cuda.Device),
    }


def test_a_fault_on_the_gpu_ends_a_transfer(mock_nccl):
    mock_nccl.fault = True
    with install(Apart(THREE_GPUS)), pytest.raises(RuntimeError, match="cudaErrorIllegalAddress"):
        gd.bsp.run(lambda peer: peer.allgather(peer.xp.ones(100)))
