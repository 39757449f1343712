"""Launch kernels through CuPy, so that they share a device and a stream with its array operations."""

import threading
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeAlias

import cupy
import numpy as np

from gpudds_kernels.cuda import compiler

Pointer: TypeAlias = Any
"""Inside a kernel, an array argument: the address of its first element, indexed in elements of any sign."""

WARP = 32

SCRATCH_BYTES = 32 << 20
"""The size of a scratch array."""

_lock = threading.Lock()


class Kernel:
    """A kernel, compiled on first use for each card and each combination of argument types."""

    def __init__(self, function: Callable[..., None], threads: int, resident: int | None = None) -> None:
        self.function = function
        self.threads = threads
        """The most threads in a block."""
        self.resident = resident or threads
        """The threads that a multiprocessor's registers must hold."""

    def compile(self, signature: tuple[str, ...], capability: int) -> compiler.Binary:
        # Without tensor cores a product takes more registers, and a spill costs more than a lost warp.
        threads = self.resident if capability >= 80 else self.threads
        return compiler.compile_kernel(self.function, signature, capability, threads)

    def compiles(self, signature: tuple[str, ...]) -> bool:
        """Whether a kernel with a user's code in it compiles for the current device."""
        try:
            with _lock:
                _binary(self, signature, int(cupy.cuda.Device().compute_capability))
        except Exception:  # Numba, NVVM and the linker each refuse in their own way.
            return False
        return True

    def launch(self, blocks: int, *arguments: Any, threads: int | None = None, shared_bytes: int = 0) -> None:
        """Queue the kernel on the current device and stream.

        An array passes as a pointer, a Python int as an int64, and a NumPy scalar as itself.
        """
        device = cupy.cuda.Device().id
        signature: list[str] = []
        values: list[np.generic] = []
        for argument in arguments:
            if isinstance(argument, cupy.ndarray):
                if argument.device.id != device:
                    raise ValueError(f"an array on GPU {argument.device.id} met a kernel on GPU {device}")
                signature.append("uint8*" if argument.dtype == bool else f"{argument.dtype.name}*")
                values.append(np.uint64(argument.data.ptr))
            else:
                values.append(np.int64(argument) if isinstance(argument, int) else argument)
                signature.append(values[-1].dtype.name)
        with _lock:
            loaded = _load(self, tuple(signature), device)
        loaded((blocks,), (threads or self.threads,), tuple(values), shared_mem=shared_bytes)


def kernel(threads: int, resident: int | None = None) -> Callable[[Callable[..., None]], Kernel]:
    return partial(Kernel, threads=threads, resident=resident)


_binary = cache(Kernel.compile)


@cache
def _load(kernel: Kernel, signature: tuple[str, ...], device: int) -> Any:
    binary = _binary(kernel, signature, int(cupy.cuda.Device(device).compute_capability))
    module = cupy.cuda.Module()
    module.load(binary.cubin)
    return module.get_function(binary.name)


@cache
def multiprocessors(device: int) -> int:
    return cupy.cuda.Device(device).attributes["MultiProcessorCount"]


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)
