"""Which backend is in use."""

import os
import threading
import weakref
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from typing import Any

from gpudds.runtime.arguments import checked_choice
from gpudds.runtime.backend import Backend
from gpudds.runtime.threads import ThreadsBackend
from gpudds.runtime.worker import current_device, inside_worker


def _start_adapter(module: str, **options: Any) -> Backend:
    return import_module(f"gpudds.runtime.{module}").start(**options)


_factories: dict[str, Callable[..., Backend]] = {"threads": partial(_start_adapter, "threads")}
_factories["dask"] = partial(_start_adapter, "dask")
_factories["mpi"] = partial(_start_adapter, "mpi")
_started: weakref.WeakSet[Backend] = weakref.WeakSet()
_current: Backend | None = None
_default_lock = threading.Lock()


def register_backend(name: str, factory: Callable[..., Backend]) -> None:
    """Make `use_backend(name, **options)` call `factory(**options)`, which returns a `Backend`."""
    if not callable(factory):
        raise TypeError(f"factory must be callable, not {factory!r}")
    _factories[name] = factory


def available_backends() -> list[str]:
    """The names that `use_backend` takes."""
    return list(_factories)


def _set_current(backend: Backend | None) -> None:
    global _current
    _current = backend


def install(backend: Backend) -> Backend:
    """Make `backend` the current one, until its `with` block ends or another replaces it."""
    previous = _current
    if previous is not None and not previous.entered:
        # No `with` will return to the one before it, which stops once its arrays are gone.
        previous.on_exit = None
    backend.on_exit = partial(_set_current, previous)
    _started.add(backend)
    _set_current(backend)
    return backend


def use_backend(name: str | None = None, **options: Any) -> Backend:
    """Start a backend and make it the current one. In a `with` block, it closes on exit.

    `name` is "threads", "dask" or "mpi". Each takes `device`, which is "auto", "cpu" or "cuda", and
    `workers`. GPUDDS_BACKEND and GPUDDS_DEVICE set the defaults.

    - "threads" works in this process, by default with a worker for each GPU, else each core.
    - "dask" starts as many processes on this machine, or joins the cluster at `address` or behind `client`.
      It also takes `security`, `timeout`, `dashboard` and `set_as_default`; see docs/dask.md.
    - "mpi" uses the ranks of the job, by default all. Only rank 0 returns from this call; see docs/mpi.md.
    """
    name = name or os.environ.get("GPUDDS_BACKEND") or "threads"
    return install(_factories[checked_choice("backend", name, _factories)](**options))


@cache
def inline_backend(device: str) -> Backend:
    """A backend of one worker: the calling thread."""
    return ThreadsBackend([device])


def current_backend() -> Backend:
    """The backend in use, started on the first call. Inside a worker, that worker alone."""
    if inside_worker():
        return inline_backend(current_device())
    backend = _current
    if backend is not None and not backend.closed:
        return backend
    with _default_lock:
        return use_backend() if _current is None or _current.closed else _current


def shutdown() -> None:
    """Close every backend. The next call that needs one starts the default."""
    _set_current(None)
    for backend in list(_started):
        backend.close()
