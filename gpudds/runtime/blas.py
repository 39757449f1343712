"""Hold BLAS to one thread while workers run: they fill the cores, and its threads change its bits."""

import os
import sys
import threading
from typing import Any

from threadpoolctl import ThreadpoolController


def _set_threads(library: Any, threads: int) -> None:
    # threadpoolctl 3.8 heeds only one thread for OpenBLAS, but any of ours may be the last to finish.
    getattr(library, "_real_set_num_threads", library.set_num_threads)(threads)


class _Limit:
    """A limit on some libraries that its first user sets and its last user lifts."""

    def __init__(self) -> None:
        self.users = 0
        self._original: dict[str, tuple[Any, int]] = {}

    def acquire(self, libraries: list[Any]) -> None:
        for library in libraries:
            if library.filepath not in self._original:
                self._original[library.filepath] = library, library.get_num_threads()
                _set_threads(library, 1)
        self.users += 1

    def release(self) -> None:
        self.users = max(self.users - 1, 0)
        while self._original and not self.users:
            _set_threads(*self._original.popitem()[1])


class _ThreadLimit(_Limit, threading.local):
    """For MKL and OpenMP builds, where each thread has its own limit."""


class _OneThread:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process_limit, self._thread_limit = _Limit(), _ThreadLimit()
        self._process_wide: list[Any] = []
        self._per_thread: list[Any] = []
        self._modules_seen = 0

    def _find_libraries(self) -> None:
        self._modules_seen = len(sys.modules)
        self._process_wide, self._per_thread = [], []
        for library in ThreadpoolController().select(user_api="blas").lib_controllers:
            own = library.internal_api == "mkl" or getattr(library, "threading_layer", None) == "openmp"
            (self._per_thread if own else self._process_wide).append(library)

    def __enter__(self) -> None:
        with self._lock:
            # A search takes a millisecond, and only an import can have loaded another library.
            if len(sys.modules) != self._modules_seen:
                self._find_libraries()
            self._process_limit.acquire(self._process_wide)
            self._thread_limit.acquire(self._per_thread)

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._thread_limit.release()
            self._process_limit.release()

    def _after_fork(self) -> None:
        """Only the forking thread lives on in the child."""
        self._lock = threading.Lock()
        self._process_limit.users = self._thread_limit.users + 1
        self._process_limit.release()


one_blas_thread = _OneThread()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=one_blas_thread._after_fork)
