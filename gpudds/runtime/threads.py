"""The embedded backend: a thread per worker, in the caller's process."""

import os
import threading
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from queue import SimpleQueue
from time import perf_counter
from typing import Any

from gpudds.runtime.backend import Backend, Ref, Task
from gpudds.runtime.cancellation import Cancellation
from gpudds.runtime.device_memory import call_within_memory
from gpudds.runtime.devices import local_devices
from gpudds.runtime.errors import Cancelled
from gpudds.runtime.processes import pool_is_usable, run_in_processes
from gpudds.runtime.thread_peers import PeerJob, run_alone
from gpudds.runtime.waiting import next_from
from gpudds.runtime.worker import check_cancelled, execute, inside_worker, make_resident
from gpudds_kernels.arrays import CPU

Inbox = SimpleQueue[Callable[[], None] | None]

BRIEF_SECONDS = 50e-6
"""Threads that run tasks this brief lose more in passing the GIL back and forth than they gain."""

MANY_TASKS_EACH = 64
"""With this many tasks for each worker, it costs little to try the first one alone."""


def _serve(inbox: Inbox) -> None:
    while (work := inbox.get()) is not None:
        work()
        del work  # An idle thread must not keep the last job's shards alive.


def _stop(inboxes: dict[int, Inbox]) -> None:
    while inboxes:
        inboxes.popitem()[1].put(None)


def _run_while_brief(tasks: Sequence[Task]) -> list[Any]:
    """The results of the first tasks, for as long as they are brief on average. The first may be cold."""
    results, deadline = [], perf_counter() + 4 * BRIEF_SECONDS
    for task in tasks:
        results.append(task.function(*task.refs))
        if perf_counter() > (deadline := deadline + BRIEF_SECONDS):
            break
    return results


class _Job(Cancellation):
    """One call's tasks, with their results or their first error."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        super().__init__()
        self.tasks = tasks
        self.results: list[Any] = [None] * len(tasks)
        self.finished: SimpleQueue[None] = SimpleQueue()

    def _run_tasks(self, numbers: list[int]) -> None:
        for number in numbers:
            check_cancelled()
            task = self.tasks[number]
            self.results[number] = call_within_memory(task.function, *task.refs)

    def work(self, device: str, numbers: list[int]) -> None:
        try:
            self.execute(device, self._run_tasks, numbers)
        except BaseException as error:
            self.cancel(error)
        finally:
            self.finished.put(None)


class ThreadsBackend(Backend):
    """A ref is the value itself. The calling thread does the first worker's share, which saves a wake-up."""

    name = "threads"
    shares_memory = True

    def __init__(self, devices: Sequence[str]) -> None:
        self.devices = tuple(devices)
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._process = os.getpid()
        self._lock = threading.Lock()
        self._inboxes: dict[int, Inbox] = {}
        self._stop_threads = weakref.finalize(self, _stop, self._inboxes)
        # Peers wait for each other, so each run has a crew of threads to itself, numbered from these.
        self._new_crews = count(self.workers, self.workers)
        self._idle_crews: list[int] = []

    def _notice_fork(self) -> None:
        if self._process != os.getpid():  # A forked child inherits no threads.
            self._start_afresh()

    def _submit(self, thread: int, work: Callable[[], None]) -> None:
        self._notice_fork()
        with self._lock:
            self.check_open()
            if thread not in self._inboxes:
                inbox: Inbox = SimpleQueue()
                threading.Thread(target=_serve, args=(inbox,), name=f"gpudds-{thread}", daemon=True).start()
                self._inboxes[thread] = inbox
            self._inboxes[thread].put(work)

    def put(self, values: Sequence[Any], owners: Sequence[int], *, resident: bool = True) -> list[Ref]:
        self.check_open()
        if not resident:
            return list(values)
        return self.run([Task(owner, make_resident, (v,)) for v, owner in zip(values, owners, strict=True)])

    def keep(self, tasks: Sequence[Task]) -> list[Ref]:
        return self.run(tasks)

    def run(self, tasks: Sequence[Task]) -> list[Any]:
        self.check_open()
        if len(tasks) < MANY_TASKS_EACH * self.workers or set(self.devices) != {CPU} or inside_worker():
            return self._run_on_workers(tasks)
        results: list[Any] = execute(CPU, _run_while_brief, (tasks,))
        return results + self._run_on_workers(tasks[len(results) :])

    def _run_on_workers(self, tasks: Sequence[Task]) -> list[Any]:
        if len(tasks) <= 1 or inside_worker():
            return [execute(self.devices[t.worker], call_within_memory, (t.function, *t.refs)) for t in tasks]
        shares: dict[int, list[int]] = {}
        for number, task in enumerate(tasks):
            shares.setdefault(task.worker, []).append(number)
        job = _Job(tasks)
        (own_worker, own_numbers), *others = shares.items()
        try:
            for worker, numbers in others:
                self._submit(worker, partial(job.work, self.devices[worker], numbers))
            job.work(self.devices[own_worker], own_numbers)
            for _ in shares:
                next_from(job.finished)
        except BaseException:
            job.cancel(Cancelled())
            raise
        if job.reason is not None:
            raise job.take_reason()
        return job.results

    def run_python(self, tasks: Sequence[Task]) -> list[Any]:
        self.check_open()
        if len(tasks) <= 1 or inside_worker() or not pool_is_usable():
            return self.run(tasks)
        return run_in_processes(tasks, self.workers)

    def run_peers(self, tasks: Sequence[Task]) -> list[Any]:
        self.check_open()
        if len(tasks) == 1:
            return [run_alone(tasks[0], self.devices[tasks[0].worker])]
        self._notice_fork()
        with self._lock:
            crew = self._idle_crews.pop() if self._idle_crews else next(self._new_crews)
        job = PeerJob(tasks, partial(self._idle_crews.append, crew))
        try:
            for rank, task in enumerate(tasks):
                self._submit(crew + task.worker, partial(job.work, rank, self.devices[task.worker]))
            return job.results()
        except BaseException:
            job.stop()
            raise

    def close(self) -> None:
        with self._lock:
            super().close()
            self._stop_threads()


def start(workers: int | None = None, device: str | None = None) -> ThreadsBackend:
    return ThreadsBackend(local_devices(workers, device))
