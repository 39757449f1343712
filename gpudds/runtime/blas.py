"""Hold BLAS to one thread while workers run: they fill the cores, and its threads change its bits."""

import os
import sys
import threading
from typing import Any

from threadpoolctl import ThreadpoolController


class _OneThread:
    """The limit is process-wide, so the first user sets it and the last one lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._modules_seen = 0
        self._libraries: list[Any] = []
        self._original: dict[str, tuple[Any, int]] = {}

    def __enter__(self) -> None:
        with self._lock:
            # A search takes a millisecond, and only an import can have loaded another library.
            imported = len(sys.modules) != self._modules_seen
            if imported:
                self._modules_seen = len(sys.modules)
                self._libraries = ThreadpoolController().select(user_api="blas").lib_controllers
            if imported or not self._users:
                for library in self._libraries:
                    if library.filepath not in self._original:
                        self._original[library.filepath] = library, library.get_num_threads()
                        library.set_num_threads(1)
            self._users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users = max(self._users - 1, 0)
            if not self._users:
                self._restore()

    def _restore(self) -> None:
        while self._original:
            library, threads = self._original.popitem()[1]
            library.set_num_threads(threads)

    def _after_fork(self) -> None:
        self._lock = threading.Lock()
        self._users = 0


one_blas_thread = _OneThread()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=one_blas_thread._after_fork)
