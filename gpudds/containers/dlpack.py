"""View another library's tensor where it lies, and give results back as that library's tensors."""

import ctypes
import sys
from functools import cache
from typing import Any

import numpy as np

from gpudds.containers.frames import is_frame
from gpudds_kernels.arrays import (
    CPU,
    Array,
    activated,
    device_namespace,
    device_of,
    is_array,
    to_device,
    to_host,
)

# Constants of dlpack.h.
_HOST_TYPES, _CUDA_TYPES = (1, 3), (2, 13)
_UNSIGNED, _BFLOAT = 1, 4
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}


class _TensorHead(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
    )


@cache
def _capsule_functions() -> tuple[Any, Any]:
    name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return name(("PyCapsule_GetName", ctypes.pythonapi)), pointer(("PyCapsule_GetPointer", ctypes.pythonapi))


def tensor_head(capsule: Any) -> _TensorHead:
    name_of, pointer_of = _capsule_functions()
    name = name_of(capsule)
    return _TensorHead.from_address(pointer_of(capsule, name) + _TENSOR_OFFSETS[name])


class _Export:
    """Passes a tensor on, with bfloat16, which NumPy lacks, relabelled as its bits."""

    def __init__(self, tensor: Any) -> None:
        self._tensor, self.relabelled = tensor, False

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._tensor.__dlpack__(**options)
        if (head := tensor_head(capsule)).code == _BFLOAT:
            head.code, self.relabelled = _UNSIGNED, True
        return capsule


class BFloat16Rows:
    """A shard of bfloat16. Rows widen to float32, exactly and on their own device, as they are read."""

    dtype = np.dtype(np.float32)

    def __init__(self, bits: Array) -> None:
        self.bits, self.shape, self.ndim = bits, bits.shape, bits.ndim

    def __getitem__(self, rows: slice) -> Any:
        if rows != slice(None):
            return BFloat16Rows(self.bits[rows])
        with activated(device_of(self.bits)):
            wide = self.bits.astype(np.uint32)
            wide <<= 16
            return wide.view(np.float32)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(to_host(self[:]), dtype)


def home_device(data: Any) -> str:
    """Where the caller's data lies. What is neither an array nor a tensor is on the host."""
    if is_array(data):
        return device_of(data)
    if not hasattr(type(data), "__dlpack_device__") or is_frame(data):
        return CPU
    kind, ordinal = data.__dlpack_device__()
    if kind not in _HOST_TYPES + _CUDA_TYPES:
        raise TypeError(f"a tensor must be on the CPU or a CUDA GPU; this one's DLPack device type is {kind}")
    return f"cuda:{ordinal}" if kind in _CUDA_TYPES else CPU


def from_tensor(tensor: Any) -> Array | BFloat16Rows:
    """A view of the tensor's memory."""
    if hasattr(tensor, "resolve_neg"):  # PyTorch exports neither a gradient nor a pending change of sign.
        tensor = tensor.detach().resolve_conj().resolve_neg()
    device, export = home_device(tensor), _Export(tensor)
    try:
        with activated(device):
            array = device_namespace(device).from_dlpack(export)
    except (BufferError, RuntimeError) as error:
        what = f"{type(tensor).__name__} of {getattr(tensor, 'dtype', 'unknown type')}"
        raise TypeError(f"this {what} cannot be read through DLPack: {error}") from error
    return BFloat16Rows(array) if export.relabelled else array


def like_tensor(original: Any, values: Array) -> Any:
    """`values` as a tensor of the same library as `original`, on its device."""
    device = home_device(original)
    values = to_device(values, device)
    if hasattr(original, "__array_namespace__"):
        libraries = [original.__array_namespace__()]
    else:  # A subclass may come from another package.
        libraries = [sys.modules.get(kind.__module__.partition(".")[0]) for kind in type(original).__mro__]
    convert = next((each.from_dlpack for each in libraries if hasattr(each, "from_dlpack")), None)
    with activated(device):
        return values if convert is None else convert(values)
