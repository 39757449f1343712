"""Reach a task that never looks whether its job has failed, such as one that sleeps or loops.

A rank has one main thread for its tasks and for the script, so such a task would hold up both. A signal
breaks into it as Ctrl-C would. SIGURG is ignored by default, so one that comes late does no harm.
"""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import FrameType
from typing import Protocol

from mpi4py import MPI

from gpudds.runtime.cancellation import GRACE_SECONDS, can_interrupt


class Watched(Protocol):
    def has_news(self) -> bool:
        """Whether the job may have failed. It is called from another thread."""

    def break_in(self) -> None:
        """Raise in the task if the job has failed."""


_lock = threading.Lock()
_watched: Watched | None = None


def _on_signal(number: int, frame: FrameType | None) -> None:
    if _watched is not None and can_interrupt(frame):
        _watched.break_in()


def _watch(main_thread: int) -> None:
    before = None
    while True:
        time.sleep(GRACE_SECONDS)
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
