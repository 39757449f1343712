"""Let each step of a chain such as `abs(x * 2 + 1)` write into the memory that the step before has freed.

The system clears every new page, and that takes as long as the arithmetic. malloc recycles small arrays and
CuPy has a pool, so this is only for large arrays on the host.
"""

import threading
import time
import weakref
from math import prod
from queue import SimpleQueue
from typing import Any

import numpy as np

from gpudds.runtime.worker import current_device
from gpudds_kernels.arrays import CPU, Array, device_namespace

LEAST_BYTES = 16 << 20
PAGE_BYTES = 2 << 20

LINGER_SECONDS = 0.1
"""Freed memory goes back to the system after this long."""

# A finaliser may run anywhere, so these are touched only by single atomic calls, never under a lock.
_spares: dict[object, np.ndarray] = {}
_deadlines: SimpleQueue[tuple[float, object]] = SimpleQueue()
_reaper = threading.Thread()


class _Lease:
    """The base of an array and of all its views, so it lives for as long as any of them."""

    def __init__(self, memory: np.ndarray) -> None:
        self.__array_interface__ = memory.__array_interface__
        weakref.finalize(self, _give_back, memory).atexit = False


def _give_back(memory: np.ndarray) -> None:
    if _reaper.is_alive():  # A forked child has none.
        _spares[key := object()] = memory
        _deadlines.put((time.monotonic() + LINGER_SECONDS, key))


def _reap() -> None:
    while True:
        deadline, key = _deadlines.get()
        time.sleep(max(deadline - time.monotonic(), 0))
        _spares.pop(key, None)


def _memory(size: int) -> np.ndarray:
    global _reaper
    if not _reaper.is_alive():
        _reaper = threading.Thread(target=_reap, name="gpudds-recycling", daemon=True)
        _reaper.start()
    for key in [key for key, spare in _spares.copy().items() if len(spare) == size]:
        if (memory := _spares.pop(key, None)) is not None:
            return memory
    _spares.clear()  # Spares of other sizes must not add to the peak.
    return np.empty(size, np.uint8)


def empty(shape: tuple[int, ...], dtype: np.dtype, order: Any = "C") -> Array:
    """An array on this worker's device, with any values in it."""
    device, size = current_device(), prod(shape) * dtype.itemsize
    if device != CPU or size < LEAST_BYTES:
        return device_namespace(device).empty(shape, dtype, order)
    lease = _Lease(_memory(size + -size % PAGE_BYTES))
    return np.asarray(lease)[:size].view(dtype).reshape(shape, order=order)
