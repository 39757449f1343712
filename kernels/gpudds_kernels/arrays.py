"""Where an array lives, and how it moves. A device is named "cpu" or "cuda:<index>"."""

import sys
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy or CuPy array."""

CPU = "cpu"

KERNEL_DTYPES = frozenset(map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f4 f8".split()))
"""The types that kernels read in place. Callers convert the others a tile at a time."""


def is_cuda(value: object) -> bool:
    cupy = sys.modules.get("cupy")
    return isinstance(value, getattr(cupy, "ndarray", ()))


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or is_cuda(value)


def device_of(array: Array) -> str:
    return f"cuda:{array.device.id}" if is_cuda(array) else CPU


def device_namespace(device: str) -> ModuleType:
    return np if device == CPU else import_module("cupy")


def namespace(array: Array) -> ModuleType:
    """The module, NumPy or CuPy, whose functions take `array`."""
    return sys.modules["cupy"] if is_cuda(array) else np


def activated(device: str) -> AbstractContextManager[Any]:
    """A context in which this thread allocates and launches on `device`."""
    if device == CPU:
        return nullcontext()
    return import_module("cupy").cuda.Device(int(device.removeprefix("cuda:")))


def to_host(array: Array) -> np.ndarray:
    return array.get(order="A") if is_cuda(array) else np.asarray(array)


def to_device(array: Array, device: str) -> Array:
    """`array` itself if `device` holds it, else a copy there."""
    if device == CPU:
        return to_host(array)
    if device_of(array) == device:
        return array
    with activated(device):
        # CuPy's `copy` lands on the current device, by a peer copy where the cards allow it.
        return array.copy() if is_cuda(array) else import_module("cupy").asarray(array)
