"""Find the GPUs that can run our kernels."""

import ctypes
import sys
from typing import NamedTuple


class Gpus(NamedTuple):
    usable: tuple[int, ...]
    present: bool
    """Whether the machine has a GPU at all."""
    problem: str | None
    """Why a GPU is not usable, worded to follow "but"."""


def probe_gpus() -> Gpus:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return Gpus((), False, "no NVIDIA driver is installed")
    import cupy

    return Gpus(tuple(range(cupy.cuda.runtime.getDeviceCount())), True, None)
