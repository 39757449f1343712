"""Peers that are threads of one process: their channel, and how their job ends."""

import threading
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Any

from gpudds.runtime.backend import Task
from gpudds.runtime.cancellation import GRACE_SECONDS, Cancellation
from gpudds.runtime.errors import Cancelled
from gpudds.runtime.waiting import next_from
from gpudds.runtime.worker import check_cancelled, execute

_FAILED = object()


class ThreadChannel:
    """`queues[receiver][sender]` carries one pair's values in order, so no round needs a number."""

    shares_memory = True
    encrypted = False

    def __init__(self, rank: int, queues: Sequence[Sequence[SimpleQueue[Any]]]) -> None:
        self.rank, self.size = rank, len(queues)
        self._puts = [row[rank].put for row in queues]
        self._gets = [queue.get for queue in queues[rank]]

    def exchange(self, outgoing: Sequence[Any]) -> list[Any]:
        check_cancelled()
        for put, value in zip(self._puts, outgoing, strict=True):
            put(value)
        incoming = []
        for get in self._gets:
            if (value := get()) is _FAILED:
                check_cancelled()  # It spares the peer's clean-up from being interrupted.
                raise Cancelled
            incoming.append(value)
        return incoming


def run_alone(task: Task, device: str) -> Any:
    """Run the only peer in the calling thread."""
    return execute(device, task.function, (ThreadChannel(0, [[SimpleQueue()]]), *task.refs))


class PeerJob(Cancellation):
    """One run's peers. The caller only waits, so that it sees an error or Ctrl-C whatever they are doing."""

    def __init__(self, tasks: Sequence[Task], when_idle: Callable[[], None]) -> None:
        super().__init__()
        self._tasks, self._when_idle = tasks, when_idle
        self._queues: list[list[SimpleQueue[Any]]] = [[SimpleQueue() for _ in tasks] for _ in tasks]
        self._unfinished = len(tasks)
        self._decided: SimpleQueue[None] = SimpleQueue()
        self._idle = threading.Event()
        self._results: list[Any] = [None] * len(tasks)

    def work(self, rank: int, device: str) -> None:
        task, channel = self._tasks[rank], ThreadChannel(rank, self._queues)
        try:
            self._results[rank] = self.execute(device, task.function, channel, *task.refs)
        except BaseException as error:
            self.cancel(error)
        with self._lock:
            self._unfinished -= 1
            if not self._unfinished:
                self._when_idle()
                self._idle.set()
                self._decided.put(None)

    def cancel(self, reason: BaseException) -> None:
        super().cancel(reason)
        for row in self._queues:
            for queue in row:
                queue.put(_FAILED)
        self._decided.put(None)

    def stop(self) -> None:
        """End the job, and give its peers time to be interrupted and to unwind."""
        self.cancel(Cancelled())
        self._idle.wait(2 * GRACE_SECONDS)

    def results(self) -> list[Any]:
        next_from(self._decided)
        if self.reason is not None:
            raise self.take_reason()
        return self._results
