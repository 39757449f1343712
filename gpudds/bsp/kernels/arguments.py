"""Check a kernel's arguments, and choose the device that runs it."""

from collections.abc import Callable, Collection, Mapping
from importlib import import_module
from typing import Any

import numpy as np

from gpudds.bsp.kernels.inference import ArrayType
from gpudds.bsp.kernels.numbers import dtype_name, type_of
from gpudds.bsp.kernels.tree import shown
from gpudds.runtime.backend import Task
from gpudds.runtime.selection import current_backend, inline_backend
from gpudds.runtime.sharded import Distributed
from gpudds.runtime.worker import current_device
from gpudds_kernels.arrays import CPU, KERNEL_DTYPES, Array, device_of, is_array, is_cuda, namespace
from gpudds_kernels.supersteps import Device

_DLPACK_CUDA = 2


def _as_array(name: str, value: Any, written: bool) -> Array:
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array, whose mask a kernel would ignore; fill it first")
    if is_array(value):
        return value
    if isinstance(value, Distributed):
        raise TypeError(
            f"{name} is distributed, and a kernel runs on one device: "
            "collect it, or call the kernel on each peer's part in gd.bsp.run"
        )
    if hasattr(value, "__dlpack_device__"):
        return (import_module("cupy") if value.__dlpack_device__()[0] == _DLPACK_CUDA else np).from_dlpack(
            value
        )
    if written:
        raise TypeError(f"the kernel writes to {name}, so it must be an array, not a {type(value).__name__}")
    if not (array := np.asarray(value)).ndim:
        raise TypeError(f"{name} must be an array or a real number of up to 64 bits, not {value!r}")
    return array


def _checked(name: str, value: Any, written: bool) -> Any:
    if type_of(value):
        return value
    array = _as_array(name, value, written)
    if array.dtype.newbyteorder("=") not in KERNEL_DTYPES:
        raise TypeError(f"{name} must hold booleans, integers, float32 or float64, not {array.dtype}")
    if not array.ndim:
        return array.dtype.type(array.item())
    if is_cuda(array):
        return array
    if written and not array.flags.writeable:
        raise ValueError(f"the kernel writes to {name}, which is read-only")
    if array.dtype.isnative and array.flags.aligned:
        return array
    if written:
        raise ValueError(
            f"the kernel writes to {name}, so it must be aligned and in the machine's byte order"
        )
    return array.astype(array.dtype.newbyteorder("="))


def checked(given: Mapping[str, Any], written: Collection[str]) -> dict[str, Any]:
    """Each argument as a number, or as an array that a kernel can address."""
    return {name: _checked(shown(name), value, name in written) for name, value in given.items()}


def types_for(given: Mapping[str, Any], written: Collection[str]) -> tuple[str | ArrayType, ...]:
    targets = [given[name] for name in written if is_array(given[name])]

    def array_type(array: Array) -> ArrayType:
        changes = any(
            array is target or namespace(array).may_share_memory(array, target) for target in targets
        )
        return ArrayType(
            dtype_name(array.dtype), array.ndim, array.strides[-1] == array.itemsize, not changes
        )

    return tuple(type_of(value) or array_type(value) for value in given.values())


def device_for(given: Mapping[str, Any]) -> str:
    places = {shown(name): device_of(value) for name, value in given.items() if is_array(value)}
    if len(set(places.values())) > 1:
        listed = ", ".join(f"{name} is on {device}" for name, device in places.items())
        raise ValueError(f"a kernel's arrays must be on one device, but {listed}")
    return next(iter(places.values()), current_device())


def opened(device: str) -> Device:
    """The GPU; or else the workers' threads, if they are in this process."""
    if device != CPU:
        return import_module("gpudds_kernels.cuda.supersteps").Card()
    backend = current_backend()
    if not backend.shares_memory or set(backend.devices) != {CPU}:
        backend = inline_backend(CPU)

    def spread(calls: list[Callable[[], None]]) -> None:
        backend.run([Task(worker, call) for worker, call in enumerate(calls)])

    return import_module("gpudds_kernels.cpu.supersteps").Cores(backend.workers, spread)
