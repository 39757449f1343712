"""Tasks that are over before a sleeping thread could wake, such as those that only make views."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

from gpudds.runtime.backend import Backend, Ref, Task
from gpudds.runtime.device_memory import call_within_memory
from gpudds.runtime.worker import execute
from gpudds_kernels.arrays import is_array


def _call_each(tasks: list[Task]) -> list[Any]:
    return [task.function(*task.refs) for task in tasks]


def _in_this_thread(backend: Backend, tasks: Sequence[Task], elsewhere: Callable[..., Any]) -> list[Any]:
    """Only where the refs are the arrays themselves: any other shard may have to be read from a file."""
    if not (backend.shares_memory and all(is_array(ref) for task in tasks for ref in task.refs)):
        return elsewhere(tasks)
    backend.check_open()
    results = []
    for device, own in groupby(tasks, lambda task: backend.devices[task.worker]):
        results += execute(device, call_within_memory, (_call_each, list(own)))
    return results


def keep_brief(backend: Backend, tasks: Sequence[Task]) -> list[Ref]:
    """`backend.keep`, in the calling thread where that can stand in for the workers."""
    return _in_this_thread(backend, tasks, backend.keep)


def run_brief(backend: Backend, tasks: Sequence[Task]) -> list[Any]:
    """`backend.run`, likewise."""
    return _in_this_thread(backend, tasks, backend.run)
