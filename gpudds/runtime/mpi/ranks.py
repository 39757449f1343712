"""What the two ways of using MPI share: refs, and the division of tasks among the ranks."""

import atexit
import os
import sys
import threading
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from mpi4py import MPI
from mpi4py.run import set_abort_status

from gpudds.runtime.backend import Backend, Ref, Task
from gpudds.runtime.errors import BackendError
from gpudds.runtime.in_step import adopt
from gpudds.runtime.mpi.job import Share, on_host
from gpudds.runtime.pickling import dumps, loads
from gpudds_kernels.arrays import is_array


def check_mpi_usable() -> None:
    """MPI itself would end the process, or corrupt its own state."""
    if not MPI.Is_initialized():
        raise BackendError(
            "MPI has not been started; with mpi4py.rc.initialize off, call MPI.Init_thread() first"
        )
    if MPI.Is_finalized():
        raise BackendError("MPI has been finalized, and cannot be started again")
    if MPI.Query_thread() < MPI.THREAD_SERIALIZED and not MPI.Is_thread_main():
        raise BackendError("MPI was started without thread support, so only the main thread can use it")


def before_mpi_ends(stop: Callable[[], bool]) -> None:
    """Call `stop` when the script ends or calls `MPI.Finalize`, and abort the job if it returns False."""
    process, exiting = os.getpid(), threading.Event()

    def at_exit() -> None:
        if os.getpid() == process and not MPI.Is_finalized():
            exiting.set()
            MPI.COMM_SELF.Delete_attr(key)

    def on_delete(*unused: Any) -> None:
        if stop():
            return
        set_abort_status(1)
        if not exiting.is_set():  # mpi4py heeds the status only at exit, and Finalize would never return.
            sys.stdout.flush()
            MPI.COMM_WORLD.Abort(1)

    # Finalizing begins by deleting this communicator's attributes.
    key = MPI.Comm.Create_keyval(delete_fn=on_delete)
    MPI.COMM_SELF.Set_attr(key, True)
    atexit.register(at_exit)


class Turns:
    """The ranks do one job at a time, so the threads that call them take turns."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.taken = False

    @contextmanager
    def take(self) -> Iterator[None]:
        check_mpi_usable()
        with self.lock:
            if self.taken:
                raise BackendError(
                    "a task cannot use the MPI backend that runs it, nor that backend's arrays"
                )
            try:
                self.taken = True
                yield
            finally:
                self.taken = False


class Held:
    """The ref of the value under `key` in the store of rank `owner`."""

    __slots__ = ("__weakref__", "backend", "key", "owner")

    def __init__(self, backend: "RanksBackend", owner: int, key: int) -> None:
        self.backend, self.owner, self.key = backend, owner, key

    def __del__(self) -> None:
        self.backend.release(self.owner, self.key)


def _take(value: Any, resident: bool, travelled: bool) -> Any:
    """A value that did not travel is copied, so no rank sees the script's later changes.

    The exception is an array that is only lent for a call, and not made resident.
    """
    if is_array(value):
        return adopt(value, not travelled) if resident else value
    if travelled:
        return value
    pickled, *buffers = dumps(value, "the data")
    return loads([pickled, *map(np.array, buffers)])


class RanksBackend(Backend):
    """Worker r is rank r."""

    name = "mpi"

    def __init__(self, turns: Turns) -> None:
        self._turns = turns
        self._keys = count()
        self._store: dict[int, Any] = {}

    @abstractmethod
    def _perform(self, shares: dict[int, Share]) -> dict[int, list[Any]]:
        """Have each rank do its share, and return their results."""

    def release(self, owner: int, key: int) -> None:
        """The garbage collector calls this at any moment, so it takes no lock and makes no MPI call."""
        self._store.pop(key, None)

    def _divide(self, tasks: Sequence[Task], kept: Sequence[Held], peers: bool) -> dict[int, Share]:
        shares: dict[int, Share] = defaultdict(lambda: Share([], {}, {}, peers))
        loans, workers = set(), self.workers
        for number, (worker, function, refs) in enumerate(tasks):
            if not 0 <= worker < workers:
                raise ValueError(f"there is no worker {worker} on {self!r}")
            for ref in refs:
                if getattr(ref, "backend", None) is not self:
                    raise BackendError(f"this array lives on a different backend from {self!r}")
                if ref.owner != worker and (worker, ref.key) not in loans:
                    loans.add((worker, ref.key))
                    shares[ref.owner].lend.setdefault(worker, []).append(ref.key)
                    shares[worker].borrow.setdefault(ref.owner, []).append(ref.key)
            result = kept[number].key if kept else None
            shares[worker].calls.append((function, [ref.key for ref in refs], result))
        return shares

    def _submit(self, tasks: Sequence[Task], *, keep: bool = False, peers: bool = False) -> list[Any]:
        self.check_open()
        with self._turns.take():
            self.check_open()
            kept = [Held(self, task.worker, next(self._keys)) for task in tasks] if keep else []
            results = self._perform(self._divide(tasks, kept, peers))
        in_order = {rank: iter(values) for rank, values in results.items()}
        return kept if keep else [next(in_order[task.worker]) for task in tasks]

    def _travels_to(self, owner: int) -> bool:
        return False

    def put(self, values: Sequence[Any], owners: Sequence[int], *, resident: bool = True) -> list[Ref]:
        tasks = []
        for value, owner in zip(values, owners, strict=True):
            travels = self._travels_to(owner)
            sent = on_host(value) if travels else value
            tasks.append(Task(owner, partial(_take, sent, resident, travels)))
        return self.keep(tasks)

    def keep(self, tasks: Sequence[Task]) -> list[Ref]:
        return self._submit(tasks, keep=True)

    def run(self, tasks: Sequence[Task]) -> list[Any]:
        return self._submit(tasks)

    def run_peers(self, tasks: Sequence[Task]) -> list[Any]:
        if sorted(task.worker for task in tasks) != list(range(self.workers)):
            raise ValueError(f"run_peers takes one task for each worker of {self!r}")
        return self._submit(tasks, peers=True)
