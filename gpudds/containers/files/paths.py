"""Find files, notice when they change, and keep a reader's place between tiles."""

import glob
import os
import re
import threading
import time
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple, TypeAlias
from weakref import WeakValueDictionary

from gpudds.runtime.errors import FileError, GpuddsError

Paths: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

CLOCK_TICK_NS = 10**7
"""Two writes that are closer in time than this may leave a file with the same date."""


def natural_key(path: str) -> list[Any]:
    """Puts part-2 before part-10."""
    return [[int(part) if k % 2 else part for k, part in enumerate(re.split(r"([0-9]+)", path))], path]


def absolute(path: Any) -> str:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"a path must be a string or a Path, not {path!r}")
    if not os.fspath(path) or "://" in os.fspath(path):
        raise ValueError(f"{path!r} is not the path of a local file")
    return os.path.abspath(os.path.expanduser(path))


def expanded(paths: Paths) -> list[str]:
    """Absolute paths: a list's in its own order, and a pattern's matches in natural order."""
    found: list[str] = []
    for given in paths if isinstance(paths, list | tuple) else [paths]:
        path, pattern = absolute(given), os.path.expanduser(given)  # type: ignore[arg-type]
        matches = (
            [path] if os.path.exists(path) else sorted(glob.glob(pattern, recursive=True), key=natural_key)
        )
        if not matches:
            raise FileNotFoundError(f"no file matches {path}")
        found += map(os.path.abspath, matches)
    if not found:
        raise ValueError("the list of files is empty")
    return found


def stamp(path: str) -> tuple[int, ...]:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return ()
    return status.st_mtime_ns, status.st_size, status.st_ino


class Opened(NamedTuple):
    """A file as it was when it was first opened."""

    path: str
    stamp: tuple[int, ...]

    @classmethod
    def now(cls, path: str) -> "Opened":
        found = stamp(path)
        if found and 0 <= (age := time.time_ns() - found[0]) < CLOCK_TICK_NS:
            time.sleep((CLOCK_TICK_NS - age) / 1e9)
        return cls(path, found)

    def changed(self) -> FileError:
        return FileError(f"{self.path} has changed or gone since it was opened; load it again")

    def check(self) -> None:
        if stamp(self.path) != self.stamp:
            raise self.changed()

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Each library has errors of its own for a damaged file, and few of them name it."""
        self.check()
        try:
            yield
        except (GpuddsError, MemoryError, PermissionError):
            raise
        except Exception as error:
            self.check()
            raise FileError(f"{self.path} is truncated, damaged or of another format: {error}") from error
        self.check()


class KeepsPlace:
    """A reader that keeps what it has decoded for the next tile. Only the most recent places are kept."""

    _idle: ClassVar["WeakValueDictionary[tuple[int, Hashable], KeepsPlace]"] = WeakValueDictionary()
    _lock = threading.Lock()
    MOST_IDLE = 4 + 2 * (os.cpu_count() or 1)

    def __init__(self) -> None:
        self._places: dict[Hashable, Any] = {}

    def take_place(self, key: Hashable) -> Any:
        with self._lock:
            self._idle.pop((id(self), key), None)
            return self._places.pop(key, None)

    def keep_place(self, key: Hashable, place: Any) -> None:
        with self._lock:
            self._places[key], self._idle[id(self), key] = place, self
            if len(self._idle) > self.MOST_IDLE:
                for oldest, reader in list(self._idle.items())[: -self.MOST_IDLE]:
                    del self._idle[oldest], reader._places[oldest[1]]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_places": {}}


def _unlock_in_child() -> None:
    KeepsPlace._lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_in_child)
