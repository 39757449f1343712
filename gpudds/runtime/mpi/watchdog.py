"""Reach a task that never looks whether its job has failed, such as one that sleeps or loops.

A rank has one main thread for its tasks and for the script, so such a task would hold up both. A signal
breaks into it as Ctrl-C would. SIGURG is ignored by default, so one that comes late does no harm.
"""

import signal
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import FrameType
from typing import Protocol

from mpi4py import MPI

TICK_SECONDS = 0.5

FRAGILE = ("importlib", "numba", "llvmlite")
"""An import or a compilation that is cut short can leave the process broken, so it may finish."""


class Watched(Protocol):
    def has_news(self) -> bool:
        """Whether the job may have failed. It is called from another thread."""

    def break_in(self) -> None:
        """Raise in the task if the job has failed."""


_lock = threading.Lock()
_watched: Watched | None = None


def _on_signal(number: int, frame: FrameType | None) -> None:
    for caller, _ in traceback.walk_stack(frame):
        module = caller.f_globals.get("__name__") or ""
        if module.startswith(FRAGILE):
            return
        if module.startswith(f"{__package__}.job"):
            break
    if _watched is not None:
        _watched.break_in()


def _watch(main_thread: int) -> None:
    before = None
    while True:
        time.sleep(TICK_SECONDS)
        with _lock:
            if _watched is not None and id(_watched) == before and _watched.has_news():
                signal.pthread_kill(main_thread, signal.SIGURG)
            before = id(_watched)


@cache
def _start() -> None:
    if MPI.Query_thread() == MPI.THREAD_MULTIPLE and signal.getsignal(signal.SIGURG) == signal.SIG_DFL:
        signal.signal(signal.SIGURG, _on_signal)
        arguments = (threading.get_ident(),)
        threading.Thread(target=_watch, args=arguments, name="gpudds-watchdog", daemon=True).start()


@contextmanager
def watching(job: Watched) -> Iterator[None]:
    """Python handles signals in the main thread only, so a job in another thread goes unwatched."""
    global _watched
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    _start()
    outer, _watched = _watched, job
    try:
        yield
    finally:
        with _lock:
            _watched = outer
