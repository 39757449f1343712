"""Run tasks that hold the GIL in joblib's pool of processes."""

import os
import threading
import time
from collections.abc import Sequence
from functools import cache
from typing import Any

from gpudds.runtime.backend import Task
from gpudds.runtime.worker import execute
from gpudds_kernels.arrays import CPU


def _exit_with(driver: int) -> None:
    while os.getppid() == driver:
        time.sleep(0.5)
    os._exit(1)


@cache
def _watch(driver: int) -> None:
    """The pool's processes would otherwise wait for minutes after the driver is killed."""
    threading.Thread(target=_exit_with, args=(driver,), daemon=True).start()


def _run(driver: int, task: Task) -> Any:
    if os.getppid() == driver:  # joblib runs the task in the caller where it cannot start processes.
        _watch(driver)
    return execute(CPU, task.function, task.refs)


def run_in_processes(tasks: Sequence[Task], workers: int) -> list[Any]:
    """joblib shares large arrays with the processes through one read-only memory map."""
    from joblib import Parallel, delayed

    pool = Parallel(workers, backend="loky", batch_size=1)
    return pool(delayed(_run)(os.getpid(), task) for task in tasks)
