"""When a GPU runs out of memory, run the task again with smaller tiles. Tasks are pure, so that is safe."""

import sys
import threading
from collections.abc import Callable
from typing import Any

from gpudds.runtime.errors import DeviceMemoryError
from gpudds.runtime.worker import current_device
from gpudds_kernels.arrays import CPU

SHRINKAGES = (4, 16, 64)

_OTHER_SHORTAGES = (
    "std::bad_alloc",
    "cudaErrorMemoryAllocation",
    "CUDA_ERROR_OUT_OF_MEMORY",
    "CUBLAS_STATUS_ALLOC_FAILED",
    "CUSOLVER_STATUS_ALLOC_FAILED",
)
"""How a sort says it, and how the libraries do that load code and allocate outside CuPy's pool."""


class _State(threading.local):
    shrinkage = 1


_state = _State()


def shrinkage() -> int:
    """What this thread's tile sizes are divided by."""
    return _state.shrinkage


def _is_device_shortage(error: Exception) -> bool:
    cupy = sys.modules.get("cupy")
    if cupy is not None and isinstance(error, cupy.cuda.memory.OutOfMemoryError):
        return True
    return current_device() != CPU and str(error).startswith(_OTHER_SHORTAGES)


def call_within_memory(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a task's function. Never a peer's, which cannot take back the messages that it has sent."""
    outer = _state.shrinkage
    try:
        for factor in (1, *SHRINKAGES):
            _state.shrinkage = max(outer, factor)
            try:
                return function(*arguments)
            except (MemoryError, RuntimeError) as error:
                if not _is_device_shortage(error):
                    raise
                cause = str(error).rstrip(".")
            # Only here has the traceback let go of the failed attempt's arrays.
            sys.modules["cupy"].get_default_memory_pool().free_all_blocks()
    finally:
        _state.shrinkage = outer
    raise DeviceMemoryError(
        f"GPU {sys.modules['cupy'].cuda.Device().id} is out of memory, even with tiles of 1/{SHRINKAGES[-1]} "
        f"the size. {cause}. Drop arrays that you no longer need, use more GPUs, or pass host arrays or "
        "files, which go to the GPU a tile at a time"
    )
