"""Where an array lives, and how it moves. A device is named "cpu" or "cuda:<index>"."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy or CuPy array."""

CPU = "cpu"

KERNEL_DTYPES = frozenset(map(np.dtype, ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"]))
"""The types that kernels read in place. Callers convert the others a tile at a time."""

_default_gpu = 0


class Compressed:
    """The base of `csr.Csr`. Its device and namespace are those of its `data`."""

    data: Array


def is_cuda(value: object) -> bool:
    cupy = sys.modules.get("cupy")
    return isinstance(value, getattr(cupy, "ndarray", ()))


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or is_cuda(value)


def device_of(array: Array) -> str:
    array = array.data if isinstance(array, Compressed) else array
    return f"cuda:{array.device.id}" if is_cuda(array) else CPU


def device_namespace(device: str) -> ModuleType:
    """NumPy or CuPy itself, to make arrays with or to hand to a user."""
    return np if device == CPU else import_module("cupy")


def namespace(array: Array) -> ModuleType:
    """The module whose functions take `array`: NumPy, or CuPy as `cuda.like_numpy` corrects it."""
    array = array.data if isinstance(array, Compressed) else array
    return import_module("gpudds_kernels.cuda.like_numpy") if is_cuda(array) else np


def call_ufunc(ufunc: np.ufunc, *inputs: Any, **options: Any) -> Any:
    """`ufunc(*inputs, **options)`, with NumPy's results on a GPU too. Use it for any that a user chose."""
    for value in inputs:
        if is_cuda(value):
            return namespace(value).call_ufunc(ufunc, *inputs, **options)
    return ufunc(*inputs, **options)


def set_default_gpu(ordinal: int) -> None:
    """Choose where a thread starts that has not used CUDA yet.

    CUDA's own choice is GPU 0. Going back there after a call would leave a context of some hundred megabytes
    on that card for each process, or fail if the card is another job's.
    """
    global _default_gpu
    _default_gpu = ordinal


def on_current_gpu(array: np.ndarray) -> Array:
    """A copy of a host array on this thread's GPU."""
    return to_device(array, f"cuda:{_cuda_in_this_thread().Device().id}")


def _cuda_in_this_thread() -> ModuleType:
    cuda = import_module("cupy").cuda
    if _default_gpu and not cuda.driver.ctxGetCurrent():
        cuda.Device(_default_gpu).use()
    return cuda


@contextmanager
def _on_gpu(ordinal: int) -> Iterator[None]:
    # Each thread has a current stream of its own, so only a wait orders this one's work with the others'.
    with _cuda_in_this_thread().Device(ordinal) as gpu:
        gpu.synchronize()
        yield
        gpu.synchronize()


def activated(device: str) -> AbstractContextManager[None]:
    """A context in which this thread allocates and launches on `device`.

    It starts after the device's earlier work, on any stream, and ends once its own is done.
    """
    return nullcontext() if device == CPU else _on_gpu(int(device.removeprefix("cuda:")))


def to_host(array: Array) -> np.ndarray:
    if not is_cuda(array):
        return np.asarray(array)
    with activated(device_of(array)):
        return array.get(order="A")


def to_device(array: Array, device: str) -> Array:
    """`array` itself if `device` holds it, else a copy there."""
    if device == CPU:
        return to_host(array)
    if device_of(array) == device:
        return array
    order: Any = "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"
    if is_cuda(array):
        # The copy between cards runs on the target's stream, which does not wait for the source's.
        with activated(device_of(array)):
            packed = array.astype(array.dtype, order=order, copy=False)
        with activated(device):
            return packed.copy(order=order)
    if array.dtype.char in "gG":
        raise TypeError(f"a GPU cannot hold long doubles ({array.dtype}); convert the data with astype first")
    packed = np.asarray(array, array.dtype.newbyteorder("="), order=order)
    with activated(device):
        # `cupy.asarray` would keep a pinned host buffer of the array's size in its pool.
        copy = import_module("cupy").empty(packed.shape, packed.dtype, order=order)
        copy.set(packed)
        return copy
