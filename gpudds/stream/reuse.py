"""Notice a buffer that is filled again while a later stage may still be reading it."""

from typing import Any

import numpy as np

GLIMPSED_VALUES = 32


def _glimpse(value: Any) -> Any:
    """A few evenly spaced values of a buffer, or None for anything else."""
    if isinstance(value, np.ndarray) and value.dtype.kind != "T":
        return np.asarray(value).flat[:: value.size // GLIMPSED_VALUES | 1].tobytes()
    if isinstance(value, list | bytearray):
        return len(value), *map(id, value[:: len(value) // GLIMPSED_VALUES | 1])
    return None


def _overlap(a: Any, b: Any) -> bool:
    return a is b or (isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and np.shares_memory(a, b))


class ReuseCheck:
    """Called with each item that `producer` gives. The same item, unchanged, may come any number of times."""

    def __init__(self, producer: str) -> None:
        self._producer = producer
        self._last: Any = None
        self._seen: Any = None

    def __call__(self, value: Any) -> None:
        if self._seen is not None and _glimpse(self._last) != self._seen and _overlap(self._last, value):
            raise ValueError(
                f"{self._producer} reuses one buffer, so an item was overwritten while later steps may have "
                "been reading it, and their results cannot be trusted; pass on a copy of each item"
            )
        self._seen = _glimpse(value)
        self._last = None if self._seen is None else value
