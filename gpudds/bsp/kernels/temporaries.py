"""The arrays that hold locals between supersteps."""

import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from gpudds_kernels.arrays import Array


class Temporaries:
    """Lends memory, and lends it again, for any type, once the array that `take` returned is dropped."""

    def __init__(self, xp: ModuleType) -> None:
        self._xp = xp
        self._loans: list[tuple[Array, Callable[[], Any]]] = []

    def take(self, length: int, dtype: Any) -> Array:
        size = length * np.dtype(dtype).itemsize
        fitting = [
            n for n, (memory, user) in enumerate(self._loans) if user() is None and len(memory) >= size
        ]
        if fitting:
            memory = self._loans.pop(min(fitting, key=lambda n: len(self._loans[n][0])))[0]
        else:
            self._loans = [loan for loan in self._loans if loan[1]() is not None]
            memory = self._xp.empty(-(-size // 8) * 8, np.uint8)
        array = memory[:size].view(dtype)
        self._loans.append((memory, weakref.ref(array)))
        return array
