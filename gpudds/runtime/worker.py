"""What a task knows of the worker that runs it. Every backend starts its tasks through `execute`."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from gpudds.runtime.blas import one_blas_thread
from gpudds.runtime.errors import Cancelled
from gpudds_kernels.arrays import CPU, activated, is_array, to_device


class Flag(Protocol):
    def is_set(self) -> bool: ...


class _State(threading.local):
    device: str | None = None
    cancelled: Flag | None = None


_state = _State()


def execute(
    device: str, function: Callable[..., Any], arguments: Sequence[Any], cancelled: Flag | None = None
) -> Any:
    """Call `function` in this thread, as a worker that owns `device`."""
    outer = _state.device, _state.cancelled
    _state.device = device
    if cancelled is not None:
        _state.cancelled = cancelled
    try:
        with one_blas_thread, activated(device):
            return function(*arguments)
    finally:
        _state.device, _state.cancelled = outer


def inside_worker() -> bool:
    return _state.device is not None


def current_device() -> str:
    return _state.device or CPU


def check_cancelled() -> None:
    """Long tasks call this between tiles, so that Ctrl-C or another task's error stops them."""
    if _state.cancelled is not None and _state.cancelled.is_set():
        raise Cancelled


def make_resident(value: Any) -> Any:
    """Move an array to this worker's device. Other values stay as they are."""
    return to_device(value, current_device()) if is_array(value) else value
