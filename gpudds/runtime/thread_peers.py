"""Peers that are threads of one process: their channel, and how their job ends."""

import ctypes
import threading
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Any

from gpudds.runtime.backend import Task
from gpudds.runtime.errors import Cancelled
from gpudds.runtime.worker import check_cancelled, execute

GRACE_SECONDS = 0.5
"""How long the peers of a failed job get to reach a barrier, and then to unwind once interrupted."""

_FAILED = object()


class ThreadChannel:
    """`queues[receiver][sender]` carries one pair's values in order, so no round needs a number."""

    shares_memory = True

    def __init__(
        self, rank: int, queues: Sequence[Sequence[SimpleQueue[Any]]], when_cancelled: Callable[[], None]
    ) -> None:
        self.rank, self.size = rank, len(queues)
        self._when_cancelled = when_cancelled
        self._puts = [row[rank].put for row in queues]
        self._gets = [queue.get for queue in queues[rank]]

    def exchange(self, outgoing: Sequence[Any]) -> list[Any]:
        try:
            check_cancelled()
            for put, value in zip(self._puts, outgoing, strict=True):
                put(value)
            incoming = []
            for get in self._gets:
                if (value := get()) is _FAILED:
                    raise Cancelled
                incoming.append(value)
        except Cancelled:
            self._when_cancelled()
            raise
        return incoming


def run_alone(task: Task, device: str) -> Any:
    """Run the only peer in the calling thread."""
    return execute(device, task.function, (ThreadChannel(0, [[SimpleQueue()]], lambda: None), *task.refs))


class PeerJob:
    """One run's peers. The caller only waits, so that it sees an error or Ctrl-C whatever they are doing."""

    def __init__(self, tasks: Sequence[Task], when_idle: Callable[[], None]) -> None:
        self._tasks, self._when_idle = tasks, when_idle
        self._queues: list[list[SimpleQueue[Any]]] = [[SimpleQueue() for _ in tasks] for _ in tasks]
        self._lock = threading.Lock()
        self._unfinished = len(tasks)
        self._interruptible: set[int] = set()
        self._decided: SimpleQueue[None] = SimpleQueue()
        self._idle = threading.Event()
        self._error: BaseException | None = None
        self._results: list[Any] = [None] * len(tasks)

    def is_set(self) -> bool:
        return self._error is not None

    def _spare_this_thread(self) -> None:
        """A peer that has finished, or knows of the failure and is cleaning up, is not to be interrupted."""
        with self._lock:
            self._interruptible.discard(threading.get_ident())

    def _run_peer(self, rank: int) -> None:
        task, channel = self._tasks[rank], ThreadChannel(rank, self._queues, self._spare_this_thread)
        try:
            self._interruptible.add(threading.get_ident())
            check_cancelled()
            self._results[rank] = task.function(channel, *task.refs)
        finally:
            self._spare_this_thread()

    def work(self, rank: int, device: str) -> None:
        try:
            execute(device, self._run_peer, (rank,), self)
        except BaseException as error:
            self._fail(error)
        with self._lock:
            self._unfinished -= 1
            if not self._unfinished:
                self._when_idle()
                self._idle.set()
                self._decided.put(None)

    def _fail(self, error: BaseException) -> None:
        with self._lock:
            if self._error is not None:
                return
            self._error = error
        for row in self._queues:
            for queue in row:
                queue.put(_FAILED)
        self._decided.put(None)

    def stop(self, error: BaseException) -> None:
        """End the job. A peer inside one long native call is left to unwind when that returns."""
        self._fail(error)
        if self._idle.wait(GRACE_SECONDS):
            return
        with self._lock:
            while self._interruptible:
                # As Ctrl-C does to the main thread: a loop with no barrier in it would never notice.
                thread = ctypes.c_ulong(self._interruptible.pop())
                ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(Cancelled))
        self._idle.wait(GRACE_SECONDS)

    def results(self) -> list[Any]:
        self._decided.get()
        if self._error is not None:
            raise self._error
        return self._results
