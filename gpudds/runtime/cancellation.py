"""Stop the tasks of a job that has failed, even those that never look whether it has."""

import ctypes
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

from gpudds.runtime.errors import Cancelled
from gpudds.runtime.worker import check_cancelled, execute

GRACE_SECONDS = 0.5
"""How long a task gets to notice by itself, at a tile or a barrier."""

FRAGILE = ("importlib", "numba", "llvmlite", "gpudds.runtime.blas")
"""An import or a compilation that is cut short can leave the process broken, so it may finish."""


def can_interrupt(frame: FrameType | None) -> bool:
    """Whether it is safe to raise in the task whose innermost frame this is."""
    while frame is not None and frame.f_code is not execute.__code__:
        if str(frame.f_globals.get("__name__")).startswith(FRAGILE):
            return False
        frame = frame.f_back
    return True


class Cancellation:
    """A job's flag in one process, and the threads that work under it."""

    def __init__(self) -> None:
        self.reason: BaseException | None = None
        self._lock = threading.Lock()
        self._unaware: set[int] = set()

    def is_set(self) -> bool:
        if self.reason is None:
            return False
        self._spare_this_thread()
        return True

    def _spare_this_thread(self) -> None:
        """A task that has finished, or knows of the failure and is cleaning up, is not to be interrupted."""
        with self._lock:
            self._unaware.discard(threading.get_ident())

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            self._unaware.add(threading.get_ident())
            check_cancelled()
            return function(*arguments)
        finally:
            self._spare_this_thread()

    def execute(self, device: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call `function` as a worker. It ends with `Cancelled` if the job fails meanwhile."""
        return execute(device, self._call, (function, *arguments), self)

    def take_reason(self) -> BaseException:
        """The reason, to raise. Kept here, its traceback would make a cycle that holds the job's shards."""
        assert self.reason is not None
        reason, self.reason = self.reason, Cancelled()
        return reason

    def cancel(self, reason: BaseException) -> None:
        """Only the first reason counts. A task inside one long native call ends when that returns."""
        with self._lock:
            if self.reason is not None:
                return
            self.reason = reason
        if self._unaware:
            # The thread outlasts the job, so it must not hold it, nor its shards.
            arguments = self._lock, self._unaware
            threading.Thread(target=_interrupt, args=arguments, name="gpudds-interrupt", daemon=True).start()


def _interrupt(lock: Any, unaware: set[int]) -> None:
    """Raise in each thread, as Ctrl-C does in the main one."""
    raise_in = ctypes.pythonapi.PyThreadState_SetAsyncExc
    while unaware:
        time.sleep(GRACE_SECONDS)
        with lock:
            for thread in list(unaware):
                if can_interrupt(sys._current_frames().get(thread)):
                    unaware.remove(thread)
                    raise_in(ctypes.c_ulong(thread), ctypes.py_object(Cancelled))
