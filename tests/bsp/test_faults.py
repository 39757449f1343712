import gc
import os
import threading
import time
import traceback
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib.util import module_from_spec, spec_from_file_location

import numpy as np
import pytest

import gpudds as gd
from gpudds.bsp.mapping import map_merge
from gpudds.runtime.backend import Task
from gpudds.runtime.cancellation import GRACE_SECONDS
from tests.backends.dask_support import eventually
from tests.support import run_script


@pytest.fixture
def several(backend):
    if backend.workers < 2:
        pytest.skip("needs two workers")
    yield
    assert gd.bsp.run(lambda peer: peer.allreduce(1)).values == [backend.workers] * backend.workers


@pytest.mark.backends
@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("others", ["sync", "allreduce", "return", "go on syncing"])
def test_an_exception_arrives_with_its_type_rank_and_traceback(backend, several, others, last):
    culprit = (backend.workers - 1) * last

    def divide_badly():
        return 1 / 0

    def program(peer):
        peer.sync()
        if peer.rank == culprit:
            divide_badly()
        if others == "allreduce":
            peer.allreduce(np.ones(100_000))
        if others == "sync":
            peer.sync()
        while others == "go on syncing":
            try:
                peer.sync()
            except Exception:
                continue

    with pytest.raises(
        ZeroDivisionError, match=f"peer {culprit} of {backend.workers}, in superstep 1"
    ) as caught:
        gd.bsp.run(program)
    assert caught.value.rank == culprit
    assert "divide_badly" in "".join(traceback.format_exception(caught.value))


@pytest.mark.backends
@pytest.mark.parametrize(
    ("first", "rest", "words"),
    [
        (
            lambda p: None,
            lambda p: p.sync(),
            "peer 0 reached the end of the program; peers? 1.* reached sync",
        ),
        (lambda p: p.sync(), lambda p: None, "peer 0 reached sync; .* reached the end of the program"),
        (lambda p: p.allgather(1), lambda p: p.allreduce(1), r"allgather; .* allreduce\(sum\)"),
        (lambda p: p.allreduce(1, "min"), lambda p: p.allreduce(1), r"allreduce\(min\); .* allreduce\(sum\)"),
        (lambda p: p.broadcast(1, 0), lambda p: p.broadcast(1, 1), "from peer 0; .* from peer 1"),
        (lambda p: p.scan(np.ones(1)), lambda p: p.scan(np.ones(99_999)), r"\(1,\); .*\(99999,\)"),
    ],
)
def test_peers_that_disagree_get_an_error(several, first, rest, words):
    with pytest.raises(gd.bsp.SuperstepError, match=words):
        gd.bsp.run(lambda peer: (rest if peer.rank else first)(peer))


@pytest.mark.backends
def test_runs_from_several_threads_do_not_mix_or_deadlock(backend):
    def program(peer, job, part):
        for _ in range(5):
            peer.send((peer.rank + 1) % peer.size, job)
            peer.sync()
            assert peer.messages == [job]
        if job % 4 == 3 and peer.rank == 0:
            raise KeyError(job)
        return peer.allreduce(job * len(part))

    def work(job):
        try:
            return gd.bsp.run(program, job, x).values[0], gd.cov(x)[0, 0]
        except KeyError as error:
            return error.args

    x = gd.asarray(np.array([[0.0], [1.0], [2.0]]), shards=3)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(16))) == [
            (job,) if job % 4 == 3 else (3 * job, 1) for job in range(16)
        ]


@pytest.mark.backends
def test_an_array_of_a_closed_or_different_backend_is_refused():
    outer = gd.asarray(np.ones(4))
    with gd.use_backend("threads", workers=2):
        inner = gd.asarray(np.ones(4))
        with pytest.raises(gd.BackendError, match="different backend"):
            gd.bsp.run(print, outer)
    with pytest.raises(gd.BackendError, match="closed"):
        gd.bsp.run(print, inner)


@pytest.mark.backends
def test_an_exception_with_its_own_constructor_arrives_whole(backend, several):
    class TwoArguments(Exception):
        def __init__(self, a, b):
            super().__init__(f"{a} and {b}")
            self.b, self.lock = b, threading.Lock()

    class Worded(Exception):
        def __init__(self, a, b=2):
            super().__init__(f"{a} and {b}")
            self.b = b

    def program(peer, kind):
        if peer.rank == 1:
            raise kind(1, 2)

    for kind in (TwoArguments, Worded):
        with pytest.raises(kind) as caught:
            gd.bsp.run(program, kind)
        assert (str(caught.value), caught.value.b, caught.value.rank) == ("1 and 2", 2, 1)


def loop_until_stopped(folder):
    try:
        (folder / "started").touch()
        while True:
            time.sleep(0.001)
    finally:
        (folder / "stopped").touch()


def fail_once_started(folder):
    eventually((folder / "started").exists)
    raise KeyError("failed")


@pytest.mark.backends
@pytest.mark.parametrize("looping", [0, 1])
@pytest.mark.parametrize("kind", ["peers", "tasks"])
def test_an_error_interrupts_work_that_never_looks_up(backend, several, tmp_path, kind, looping):
    jobs = {looping: partial(loop_until_stopped, tmp_path), 1 - looping: partial(fail_once_started, tmp_path)}
    run = {
        "peers": lambda: gd.bsp.run(lambda peer: jobs.get(peer.rank, int)()),
        "tasks": lambda: backend.run([Task(worker, jobs[worker]) for worker in (0, 1)]),
    }
    with pytest.raises(KeyError, match="failed"):
        run[kind]()
    eventually((tmp_path / "stopped").exists)


@pytest.mark.backends
def test_an_import_finishes_before_its_peer_is_interrupted(several, tmp_path):
    (tmp_path / "slow.py").write_text(
        "import pathlib, time\n"
        "pathlib.Path(__file__).with_name('started').touch()\n"
        f"time.sleep({3 * GRACE_SECONDS})\n"
        "pathlib.Path(__file__).with_name('imported').touch()\n"
    )

    def program(peer):
        if peer.rank == 0:
            fail_once_started(tmp_path)
        if peer.rank == 1:
            spec = spec_from_file_location("slow", tmp_path / "slow.py")
            spec.loader.exec_module(module_from_spec(spec))
            loop_until_stopped(tmp_path)

    with pytest.raises(KeyError, match="failed"):
        gd.bsp.run(program)
    eventually((tmp_path / "stopped").exists)
    assert (tmp_path / "imported").exists()


@pytest.mark.backends
def test_a_failed_job_does_not_hold_its_shards_until_the_next_garbage_collection(several):
    jobs = [
        lambda x: gd.bsp.run(lambda peer, part: 1 / peer.rank, x),
        lambda x: gd.bsp.run(lambda peer, part: 1 / (peer.rank - 1), x),
        lambda x: map_merge(x.sharded, lambda shard, start: 1 / start, max),
    ]
    gc.disable()
    try:
        for job in jobs:
            x = gd.random.normal(100, seed=0, shards=2)
            ref = weakref.ref(x.sharded.refs[0])
            with suppress(ZeroDivisionError):
                job(x)
            del x
            eventually(lambda ref=ref: ref() is None, 10)
    finally:
        gc.enable()


def test_a_slow_cleanup_is_not_interrupted():
    cleaned = threading.Event()

    class Program:
        def bsp(self, peer):
            peer.sync()
            peer.allreduce(1 / peer.rank)

        def cleanup(self, peer):
            if peer.rank:
                time.sleep(2 * GRACE_SECONDS)
                cleaned.set()

    with gd.use_backend("threads", workers=2), pytest.raises(ZeroDivisionError):
        gd.bsp.run(Program)
    assert cleaned.wait(20)


def test_a_thread_stuck_in_a_native_call_holds_up_neither_the_error_nor_the_next_run():
    started, release = threading.Event(), threading.Event()

    def program(peer):
        if peer.rank == 1:
            started.wait()
            raise KeyError("failed")
        started.set()
        release.wait()

    with gd.use_backend("threads", workers=2):
        try:
            with pytest.raises(KeyError, match="failed"):
                gd.bsp.run(program)
            assert gd.bsp.run(lambda peer: peer.allreduce(1)).values == [2, 2]
        finally:
            release.set()


def test_runs_in_turn_share_their_threads_and_closing_ends_them():
    with gd.use_backend("threads", workers=2):
        threads = {t for _ in range(20) for t in gd.bsp.run(lambda peer: threading.get_ident()).values}
        threads = [thread for thread in threading.enumerate() if thread.ident in threads]
    assert len(threads) == 2
    for thread in threads:
        thread.join(20)
        assert not thread.is_alive()


@pytest.mark.skipif(os.name != "posix", reason="needs signals and fork")
def test_ctrl_c_stops_peers_and_mapped_tasks():
    printed = run_script("""
        import os, signal, threading, time
        import numpy as np
        import gpudds as gd
        from gpudds.bsp.mapping import map_merge
        from gpudds.runtime.tiles import tiles

        signal.signal(signal.SIGINT, signal.default_int_handler)
        gd.use_backend("threads", workers=2, device="cpu")
        started, stopped = threading.Semaphore(0), threading.Semaphore(0)

        def forever(step):
            try:
                started.release()
                while True:
                    step()
            finally:
                stopped.release()

        def press_ctrl_c():
            started.acquire(), started.acquire()
            os.kill(os.getpid(), signal.SIGINT)

        x = gd.asarray(np.ones(8), shards=2)
        for job in (
            lambda: gd.bsp.run(lambda peer: forever(peer.sync)),
            lambda: gd.bsp.run(lambda peer: forever(time.time)),
            lambda: map_merge(x.sharded, lambda shard, start: forever(lambda: list(tiles(shard))), max),
        ):
            threading.Thread(target=press_ctrl_c).start()
            try:
                job()
            except KeyboardInterrupt:
                print(stopped.acquire(timeout=20) and stopped.acquire(timeout=20), end=" ")
        print(gd.bsp.run(lambda peer: peer.allreduce(1)).values)
    """)
    assert printed == "True True True [2, 2]"


@pytest.mark.skipif(os.name != "posix", reason="needs signals and fork")
def test_ctrl_c_that_does_not_wake_the_caller_still_stops_it():
    printed = run_script("""
        import signal, threading, time
        import gpudds as gd
        from gpudds.runtime.backend import Task

        signal.signal(signal.SIGINT, signal.default_int_handler)
        backend = gd.use_backend("threads", workers=2, device="cpu")

        def receive_ctrl_c(*_):
            time.sleep(0.2)
            signal.pthread_kill(threading.get_ident(), signal.SIGINT)
            while True:
                time.sleep(0.01)

        for job in (
            lambda: gd.bsp.run(lambda peer: receive_ctrl_c() if peer.rank else peer.sync()),
            lambda: backend.run([Task(0, int, ()), Task(1, receive_ctrl_c, ())]),
            lambda: gd.stream.Pipeline([int]).run(map(receive_ctrl_c, [1])),
        ):
            try:
                job()
            except KeyboardInterrupt:
                print("stopped", end=" ")
    """)
    assert printed == "stopped stopped stopped"


@pytest.mark.skipif(os.name != "posix", reason="needs signals and fork")
def test_a_run_works_in_a_child_forked_during_another():
    printed = run_script("""
        import os, threading
        import numpy as np
        import gpudds as gd

        gd.use_backend("threads", workers=2, device="cpu")
        x = gd.asarray(np.arange(5), shards=2)
        total = lambda: gd.bsp.run(lambda peer, part: int(peer.allreduce(part.sum())), x).values
        running, release = threading.Event(), threading.Event()
        threading.Thread(target=gd.bsp.run, args=(lambda peer: (running.set(), release.wait()),)).start()
        running.wait()
        total()
        if not os.fork():
            print(total(), flush=True)
            os._exit(0)
        os.wait()
        release.set()
        print(total())
    """)
    assert printed.splitlines() == ["[10, 10]"] * 2
