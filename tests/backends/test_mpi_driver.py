"""Rank 0 drives a job of four ranks. This file is also that job's script."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count

import numpy as np
import pytest

import gpudds as gd
from gpudds.runtime.backend import Task
from gpudds.runtime.worker import check_cancelled
from tests.backends.mpi_jobs import Checks, assert_passed, outcomes_of
from tests.support import assert_same, correlated

psutil = pytest.importorskip("psutil")

check = Checks()
FOR_EVER = 3600


def on_each(backend, function):
    return backend.run([Task(rank, function) for rank in range(backend.workers)])


def assert_usable(backend):
    assert gd.bsp.run(lambda peer: peer.allreduce(1)).values == [backend.workers] * backend.workers


def resident_megabytes(backend):
    return np.array(on_each(backend, lambda: psutil.Process().memory_info().rss)) / 1e6


def answers(data, shards):
    x = gd.asarray(data, shards=shards)
    fit = gd.prcomp(x)
    return fit.sdev, fit.rotation, fit.x.collect(), gd.boot(x, "var", 400, seed=5).t


@check
def each_rank_is_a_worker_and_the_driver_is_the_first(backend):
    processes = on_each(backend, os.getpid)
    assert (backend.name, len(set(processes)), processes[0]) == ("mpi", 4, os.getpid())


@check
def one_to_four_ranks_give_the_bits_of_threads(backend):
    data = correlated(9_000, 6) + 100
    for shards in (1, 7, (0, 5_000, 1, 3_999)):
        with gd.use_backend("threads", workers=2):
            expected = answers(data, shards)
        for workers in (1, 2, 3, 4):
            with gd.use_backend("mpi", workers=workers):
                for ours, theirs in zip(answers(data, shards), expected, strict=True):
                    assert_same(ours, theirs)


@check
def bad_options_are_refused(backend):
    with pytest.raises(ValueError, match=r"one per MPI rank.*from 1 to 4, not 5"):
        gd.use_backend("mpi", workers=5)
    with pytest.raises(ValueError, match="device must be one of"):
        gd.use_backend("mpi", device="tpu")
    with pytest.raises(gd.BackendError, match="only rank 0"):
        gd.spmd()


@check
def shards_do_not_follow_changes_to_the_source(backend):
    data = np.arange(40_000.0)
    x = gd.asarray(data, shards=4)
    held = backend.put([[data]] * 2, [0, 1], resident=False)
    data[:] = 0
    assert backend.run([Task(rank, np.max, [held[rank]]) for rank in (0, 1)]) == [39_999] * 2
    assert_same(x.collect(), np.arange(40_000.0))


@check
def a_message_over_two_gigabytes_arrives(backend):
    length, step = (1 << 31) + 12_345, 1 << 24
    if psutil.virtual_memory().available < 2 * length:
        pytest.skip("the message needs 4.3 GB of free memory")

    def sparse():
        values = np.zeros(length, np.uint8)  # Pages that are never written take no memory.
        values[::step], values[-1] = np.arange(1, length // step + 2), 255
        return values

    def digest(values):
        return len(values), values[::step].tolist(), values[-1]

    held = backend.keep([Task(1, sparse)])
    assert backend.run([Task(2, digest, held)]) == [(length, list(range(1, 130)), 255)]


@check
def memory_stays_flat_over_a_thousand_arrays(backend):
    def create_and_drop(rounds):
        for _ in range(rounds):
            backend.keep([Task(rank, partial(np.ones, 25_000)) for rank in range(4)])
        return resident_megabytes(backend)

    before = create_and_drop(20)
    assert (create_and_drop(1000) - before).max() < 10  # A leak would be 200.


@check
def dropping_or_closing_frees_shards_with_no_further_call(backend):
    ranks = [psutil.Process(process) for process in on_each(backend, os.getpid)]

    def falls_below(limits):
        deadline = time.monotonic() + 20
        while any(rank.memory_info().rss > limit for rank, limit in zip(ranks, limits, strict=True)):
            assert time.monotonic() < deadline
            time.sleep(0.02)

    for closing in (False, True):
        with gd.use_backend("mpi"):
            x = gd.asarray(np.ones(20_000_000), shards=4)
            limits = [rank.memory_info().rss - 30e6 for rank in ranks]
            if not closing:
                del x
                falls_below(limits)
        falls_below(limits)


@check
def several_threads_may_call_at_once(backend):
    def calls(number):
        x = gd.asarray(np.arange(100.0) * number, shards=5).repartition(3)
        return gd.bsp.run(lambda peer, part: peer.allreduce(part.sum()), x).values

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(calls, range(40))) == [[4950.0 * number] * 4 for number in range(40)]


@check
def an_error_keeps_its_type_and_traceback_and_stops_the_other_tasks(backend):
    def polite():
        for _ in count():
            check_cancelled()

    def doomed():
        raise KeyError("no such thing")

    for culprit in (0, 3):
        with pytest.raises(KeyError, match="no such thing") as caught:
            backend.run([Task(rank, doomed if rank == culprit else polite) for rank in range(4)])
        assert_usable(backend)
    assert "On MPI rank 3" in str(caught.value.__cause__)
    assert "in doomed" in str(caught.value.__cause__)


@check
def an_error_stops_peers_that_sleep_loop_or_send(backend):
    def program(peer):
        if peer.rank == 0:
            time.sleep(FOR_EVER)
        while peer.rank == 1:
            pass
        if peer.rank == 2:
            peer.send(0, np.zeros(5_000_000))
            peer.sync()
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        gd.bsp.run(program)
    assert_usable(backend)


@check
def a_peer_that_skips_a_barrier_is_an_error(backend):
    with pytest.raises(gd.BackendError, match="peer 2 has finished"):
        backend.run_peers([Task(r, lambda link: link.rank == 2 or link.exchange([0] * 4)) for r in range(4)])
    assert_usable(backend)


@check
def an_interrupt_of_the_driver_alone_stops_every_rank(backend):
    for busy_ranks in ([0, 1, 2], [1, 2]):
        threading.Timer(0.3, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            backend.run([Task(rank, partial(time.sleep, FOR_EVER)) for rank in busy_ranks])
        assert_usable(backend)


@check
def what_cannot_be_pickled_is_named(backend):
    lock = threading.Lock()

    class Unloadable:
        def __reduce__(self):
            return int, ("not a number",)

    class Stubborn(Exception):
        def __init__(self):
            self.lock = threading.Lock()

    def stubborn():
        raise Stubborn

    with pytest.raises(TypeError, match="function or its data cannot be pickled"):
        backend.run([Task(1, lambda: lock.locked())])
    with pytest.raises(TypeError, match="result of a task cannot be pickled"):
        backend.run([Task(1, threading.Lock)])
    with pytest.raises(TypeError, match="shard cannot be pickled"):
        backend.run([Task(2, repr, backend.keep([Task(1, threading.Lock)]))])
    with pytest.raises(Stubborn) as caught:
        backend.run([Task(1, stubborn)])
    assert "lock object" in caught.value.lock
    for function in (partial(repr, Unloadable()), Unloadable):
        with pytest.raises(ValueError, match="not a number"):
            backend.run([Task(1, function)])
    assert_usable(backend)


@check
def arrays_of_closed_and_other_backends_are_refused(backend):
    outer = gd.asarray(np.eye(4), shards=4)
    with gd.use_backend("mpi"):
        inner = gd.asarray(np.eye(4), shards=4)
        with pytest.raises(gd.BackendError, match="different backend"):
            gd.cov(outer)
    with pytest.raises(gd.BackendError, match="closed"):
        inner.collect()
    with pytest.raises(gd.BackendError, match="a task cannot use"):
        backend.run([Task(0, outer.collect)])
    assert_same(outer.collect(), np.eye(4))


@check
def a_forked_child_computes_by_itself(backend):
    if set(backend.devices) != {"cpu"}:
        pytest.skip("CUDA does not survive a fork")
    if (child := os.fork()) == 0:
        try:
            os._exit(int(gd.asarray(np.arange(4), shards=4).collect().sum()))
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 6
    assert_usable(backend)


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    return outcomes_of(__file__, 4, tmp_path_factory.mktemp("outcomes"))


def test_only_rank_0_goes_on(outcomes):
    assert list(outcomes) == [0]


@pytest.mark.parametrize("name", check)
def test_that(outcomes, name):
    assert_passed(outcomes[0][name])


if __name__ == "__main__":
    from mpi4py import MPI

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.
    with gd.use_backend("mpi") as started:
        check.run(MPI.COMM_WORLD.rank, started)
