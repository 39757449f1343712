"""What a backend adds to the protocol when each worker's process runs the script too."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from gpudds.runtime.backend import Backend, Ref
from gpudds.runtime.worker import make_resident
from gpudds_kernels.arrays import Array


def read_only(array: Array) -> Array:
    if isinstance(array, np.ndarray):
        array = array.view()
        array.flags.writeable = False
    return array


def adopt(array: Array, copy: bool) -> Array:
    """The script's array as a read-only shard on this worker's device. With `copy`, they share no memory."""
    shard = make_resident(array)
    return read_only(shard.copy(order="K") if copy and shard is array else shard)


class InStep(Backend):
    """Every process makes the same calls, except where a method says otherwise."""

    rank: int
    """The worker that this process is."""

    @abstractmethod
    def run_own(self, function: Callable[[], Any]) -> list[Any]:
        """Each process runs a function of its own, and gets all the results by rank."""

    @abstractmethod
    def keep_own(self, function: Callable[[], Any]) -> list[Ref]:
        """`run_own`, but each result stays on its worker."""

    @abstractmethod
    def value(self, ref: Ref) -> Any:
        """The value of one of this worker's refs. The other processes take no part."""
