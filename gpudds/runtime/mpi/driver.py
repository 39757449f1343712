"""Rank 0 runs the script and does its share of the work. The other ranks follow its orders."""

import ctypes
import os
import sys
import threading
import time
import traceback
import weakref
from collections import defaultdict
from contextlib import suppress
from functools import partial
from itertools import count
from queue import SimpleQueue
from typing import Any, NoReturn

from mpi4py import MPI

from gpudds.runtime import threads
from gpudds.runtime.arguments import checked_integer
from gpudds.runtime.backend import Backend, Task
from gpudds.runtime.devices import device_choice, own_device
from gpudds.runtime.mpi.interrupts import Interrupts
from gpudds.runtime.mpi.job import Job, Share
from gpudds.runtime.mpi.post import NO_JOB, Frames, Post
from gpudds.runtime.mpi.ranks import RanksBackend, Turns, before_mpi_ends, check_mpi_usable
from gpudds.runtime.pickling import dumps, loads
from gpudds_kernels.arrays import CPU

STOP_SECONDS = 10.0
"""How long the driver waits at exit for a rank that is still in a cancelled task."""

BATCH_SECONDS = 0.05
"""Shards that are dropped within this time of each other are freed by one message."""


def _obey(post: Post, order: Frames, stores: dict[int, dict[int, Any]], interrupts: Interrupts) -> None:
    """An order's first frame is plain data, so a function that cannot be loaded fails only its own job."""
    match loads(order[:1]):
        case "free", dropped:
            for backend, key in dropped:
                if key is None:
                    stores.pop(backend, None)
                elif backend in stores:
                    stores[backend].pop(key, None)
        case "work", number, ranks, backend, device:
            interrupts.error = None
            with Job(post, number, ranks, interrupts) as job:
                job.work(partial(loads, order[1:]), stores[backend], device, report_to=[0])
            for stream in (sys.stdout, sys.stderr):
                with suppress(Exception):
                    stream.flush()


def _serve(post: Post) -> NoReturn:
    """Follow orders, then end the process. Raising SystemExit would run the script's own handlers here."""
    orders = post.mailbox(NO_JOB)["order"][0]
    stores: dict[int, dict[int, Any]] = defaultdict(dict)
    try:
        # mpiexec passes Ctrl-C to every rank, and only the script may decide that it is the end.
        with Interrupts() as interrupts:
            while post.wait(lambda: orders or 0 in post.departed) and 0 not in post.departed:
                _obey(post, orders.popleft(), stores, interrupts)
            post.close()
            MPI.Finalize()
            # Not os._exit: MPICH signs off in a C exit handler, and mpiexec kills the job if it does not.
            ctypes.PyDLL(None).exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        MPI.COMM_WORLD.Abort(1)
    raise AssertionError("MPI_Abort returned")


class World:
    """The job's ranks as rank 0 sees them. They outlast any one backend."""

    def __init__(self, post: Post) -> None:
        self.post = post
        self.turns = Turns()
        self.process = os.getpid()
        self.jobs, self.backend_numbers = count(1), count()
        self.backends: weakref.WeakSet[Backend] = weakref.WeakSet()
        self._dropped: SimpleQueue[tuple[int, int, int | None]] = SimpleQueue()
        self._wake: SimpleQueue[None] = SimpleQueue()
        self._stopped = False
        if MPI.Query_thread() == MPI.THREAD_MULTIPLE:
            threading.Thread(target=self._free_between_jobs, name="gpudds-free", daemon=True).start()
        before_mpi_ends(self._stop)
        os.register_at_fork(after_in_child=self._disown)

    def drop(self, rank: int, backend: int, key: int | None) -> None:
        """Have a value freed soon, or with no key all of a backend's. It is safe in `__del__`."""
        self._dropped.put((rank, backend, key))
        if self._wake.empty():
            self._wake.put(None)

    def send_frees(self) -> None:
        by_rank = defaultdict(list)
        while not self._dropped.empty():
            rank, backend, key = self._dropped.get()
            by_rank[rank].append((backend, key))
        for rank, dropped in by_rank.items():
            self.post.send(rank, NO_JOB, "order", dumps(("free", dropped), "an order"))

    def _free_between_jobs(self) -> None:
        while True:
            self._wake.get()
            time.sleep(BATCH_SECONDS)
            with self.turns.lock:
                if self._stopped:
                    return
                while not self._wake.empty():
                    self._wake.get()
                self.send_frees()
                self.post.wait(self.post.sent, BATCH_SECONDS)

    def _disown(self) -> None:
        self._stopped = True
        for backend in self.backends:
            backend.closed = True

    def _stop(self) -> bool:
        if self.turns.lock.acquire(timeout=STOP_SECONDS):
            try:
                self._disown()
                if self.post.close(STOP_SECONDS):
                    return True
            finally:
                self.turns.lock.release()
        print("gpudds: the script has ended with a task still running; aborting the job", file=sys.stderr)
        return False


class DriverBackend(RanksBackend):
    def __init__(self, world: World, workers: int, device: str) -> None:
        super().__init__(world.turns)
        self._world, self._number = world, next(world.backend_numbers)
        world.backends.add(self)
        self.devices = (CPU,) * workers
        self.devices = tuple(self.run([Task(rank, partial(_choose, device)) for rank in range(workers)]))

    def release(self, owner: int, key: int) -> None:
        super().release(owner, key)
        if owner != 0 and not self.closed:
            self._world.drop(owner, self._number, key)

    def _travels_to(self, owner: int) -> bool:
        return owner != 0

    def _perform(self, shares: dict[int, Share]) -> dict[int, list[Any]]:
        post, number = self._world.post, next(self._world.jobs)
        own, ranks = shares[0], sorted(shares)
        orders = {
            rank: dumps(("work", number, ranks, self._number, self.devices[rank]), "an order")
            + dumps(shares[rank], "the function or its data")
            for rank in ranks[1:]
        }
        with Interrupts() as interrupts, Job(post, number, ranks, interrupts) as job:
            self._world.send_frees()
            for rank in ranks[1:]:
                post.send(rank, NO_JOB, "order", orders.pop(rank))
            results = job.work(lambda: own, self._store, self.devices[0], report_to=[])
            return {0: results, **job.gather(patient=False)}

    def close(self) -> None:
        if self.closed:
            return
        with self._turns.take():
            super().close()
            self._store.clear()
            for rank in range(1, self.workers):
                self._world.drop(rank, self._number, None)


_post: Post | None = None
_world: World | None = None
_start_lock = threading.Lock()


def _choose(device: str) -> str:
    assert _post is not None
    return own_device(device, _post.rank_in_host)


def has_followers() -> bool:
    """Whether the job's other ranks have left the script to work for rank 0."""
    return _post is not None and _post.size > 1


def start_driver(workers: int | None, device: str | None) -> Backend:
    global _post, _world
    with _start_lock:
        if _world is None:
            check_mpi_usable()
            _post = Post(MPI.COMM_WORLD)
            if _post.rank != 0:
                _serve(_post)
            _world = World(_post)
    if _world.process != os.getpid():  # A forked child is no rank, and must not touch MPI.
        return threads.start(1, device)
    size = _world.post.size
    count = size if workers is None else checked_integer("workers (one per MPI rank)", workers, 1, size)
    return DriverBackend(_world, count, device_choice(device))
