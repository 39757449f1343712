"""Run a user's Numba-compiled statistic on many replicates, with no Python between them."""

from collections.abc import Hashable
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpudds_kernels.arrays import CPU
from gpudds_kernels.dispatch import kernels_on
from gpudds_kernels.operations import Key


class Call(NamedTuple):
    """`function(data, second, *before)`, or with `takes_draw`, `function(..., *before, draw, *after)`."""

    function: Any
    data: np.ndarray
    before: tuple[Any, ...]
    after: tuple[Any, ...]
    takes_draw: bool
    form: Hashable
    width: int
    """The number of outputs."""


class Arguments(NamedTuple):
    """Replicate r's indices, frequencies or weights are `second[starts[r] : starts[r + 1]]`. So is `draw`."""

    second: np.ndarray
    starts: np.ndarray
    draw: np.ndarray


class Accelerated(Protocol):
    """A call on a device. Results are (replicates, width), with a NaN wherever the statistic failed."""

    replicates_at_once: int

    def apply(self, arguments: Arguments) -> np.ndarray: ...

    def apply_to_ordinary(self, key: Key, replicates: np.ndarray) -> np.ndarray:
        """`apply` to one stratum's `ordinary_indices`, which are made on the device."""


def form_of(output: Any) -> Hashable:
    return kernels_on("common", "outputs").form_of(output)


def compiles(call: Call, dtype: np.dtype) -> bool:
    """Whether compiled code can make the call, with a second argument of this type."""
    return kernels_on("cpu", "statistic").compiles(call, dtype)


def is_thread_safe() -> bool:
    """Numba's own thread pool aborts the process if two threads enter `parallel=True` code at once."""
    return kernels_on("cpu", "statistic").is_thread_safe()


def apply(call: Call, arguments: Arguments, results: np.ndarray, state: np.ndarray) -> None:
    """Fill `results` on the host, stopping at an exception or at the wrong number of outputs.

    `state`, two int64 values, ends as the number of replicates done and the last one's number of outputs.
    """
    kernels_on("cpu", "statistic").apply(call, arguments, results, state)


def accelerated(call: Call, dtype: np.dtype, device: str) -> Accelerated | None:
    """The call on `device`, the current one. None if that is the CPU, or if the call cannot run there."""
    return None if device == CPU else kernels_on("cuda", "statistic").accelerated(call, dtype)
