"""Write beside the target and then rename, so that a failed save leaves the old data whole."""

import ctypes
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import IO, Any
from uuid import uuid4

from gpudds.runtime.backend import Backend, Task
from gpudds.runtime.errors import GpuddsError

_AT_FDCWD, _RENAME_EXCHANGE, _START_WRITING = -100, 2, 2

WRITTEN_BYTES = 1 << 20


def once(backend: Backend, function: Callable[..., Any], *arguments: Any) -> Any:
    """As a task, since inside `gd.spmd` every rank runs the caller's code."""
    return backend.run([Task(0, partial(function, *arguments))])[0]


def remove(path: str) -> None:
    if os.path.isdir(path):
        shutil.rmtree(path)
    elif os.path.exists(path):
        os.remove(path)


def files_under(path: str) -> list[str]:
    return [os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names]


def _flush(path: str) -> None:
    with open(path, "rb+") as file:
        os.fsync(file.fileno())


@cache
def _linux(name: str) -> Callable[..., int]:
    """One of Linux's own calls, which gives 0 if it succeeds. Elsewhere it fails."""
    return (sys.platform == "linux" and getattr(ctypes.CDLL(None), name, None)) or (lambda *_: -1)


def reserve(file: IO[bytes], size: int) -> None:
    """Find room for the next bytes at once, if the system can. `os.posix_fallocate` might write them."""
    if size > WRITTEN_BYTES:
        _linux("fallocate64")(file.fileno(), 0, ctypes.c_int64(file.tell()), ctypes.c_int64(size))


def start_flush(file: IO[bytes], start: int = 0, size: int = 0) -> None:
    """Have the disk take those bytes, or all, in the background, so that the last flush has little to do."""
    _linux("sync_file_range")(file.fileno(), ctypes.c_int64(start), ctypes.c_int64(size), _START_WRITING)


def write_behind(file: IO[bytes], data: Any) -> None:
    """Write bytes, with the disk following close behind."""
    view = memoryview(data)
    for start in range(0, len(view), WRITTEN_BYTES):
        if (size := file.write(view[start : start + WRITTEN_BYTES])) > WRITTEN_BYTES // 8:
            start_flush(file, file.tell() - size, size)


def _swapped(a: str, b: str) -> bool:
    """Only Linux can exchange two folders in one step, and not on every file system."""
    return _linux("renameat2")(_AT_FDCWD, os.fsencode(a), _AT_FDCWD, os.fsencode(b), _RENAME_EXCHANGE) == 0


def _publish(new: str, target: str) -> None:
    for path in files_under(new) if os.path.isdir(new) else [new]:
        _flush(path)
    if os.path.exists(target):
        shutil.copymode(target, new)
    if not os.path.isdir(target):
        os.replace(new, target)
    elif not _swapped(new, target):
        old = f"{target}.old-{uuid4().hex[:8]}"
        os.rename(target, old)
        try:
            os.rename(new, target)
        except BaseException:
            os.rename(old, target)
            raise
        remove(old)


def _begin(target: str) -> str:
    if not os.path.isdir(folder := os.path.dirname(target)):
        raise FileNotFoundError(f"there is no folder {folder}")
    if os.path.exists(target) and not os.access(target, os.W_OK):
        raise PermissionError(f"{target} is read-only")
    os.mkdir(scratch := os.path.join(folder, f".gpudds-{uuid4().hex}"), 0o700)
    return scratch


def _discard(scratch: str) -> None:
    try:
        os.rmdir(scratch)
    except OSError:
        remove(scratch)


@contextmanager
def replacing(backend: Backend, target: str) -> Iterator[str]:
    """Yield a new path in a private folder. What the block writes there then takes the target's place."""
    target = os.path.realpath(target)
    scratch = once(backend, _begin, target)
    try:
        yield (new := os.path.join(scratch, "new"))
        once(backend, _publish, new, target)
    finally:
        with suppress(GpuddsError, OSError):
            once(backend, _discard, scratch)
