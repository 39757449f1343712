"""Run tasks that hold the GIL in joblib's pool of processes."""

import os
import threading
import time
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor
from typing import Any

from gpudds.runtime.backend import Task
from gpudds.runtime.errors import WorkerLostError
from gpudds.runtime.pickling import Failure
from gpudds.runtime.worker import execute
from gpudds_kernels.arrays import CPU

_turn = threading.Lock()
"""There is one pool, and a call that fails kills it, along with any other call's tasks."""

_owner: int | None = None


class _Failed(Exception):
    """Carries a `Failure`. Not every exception survives joblib's pickling."""


def _exit_with(driver: int) -> None:
    while os.getppid() == driver:
        time.sleep(0.5)
    os._exit(1)


def _watch(driver: int) -> None:
    """The pool's processes would otherwise wait for minutes after the driver is killed."""
    threading.Thread(target=_exit_with, args=(driver,), daemon=True).start()


def _run(task: Task) -> Any:
    try:
        return execute(CPU, task.function, task.refs)
    except Exception as error:
        raise _Failed(Failure.of(error)) from None


def pool_is_usable() -> bool:
    """A forked child inherits its parent's pool, but not the thread that serves it."""
    return _owner in (None, os.getpid())


def run_in_processes(tasks: Sequence[Task], workers: int) -> list[Any]:
    """joblib shares large arrays with the processes through one read-only memory map."""
    from joblib import Parallel, delayed

    global _owner
    _owner = os.getpid()
    pool = Parallel(workers, backend="loky", batch_size=1, initializer=_watch, initargs=(_owner,))
    try:
        with _turn:
            return pool(map(delayed(_run), tasks))
    except BrokenExecutor as error:
        raise WorkerLostError(f"a worker process could not finish its task: {error}") from error
    except _Failed as failed:
        failure = failed.args[0]
    raise failure.exception()
