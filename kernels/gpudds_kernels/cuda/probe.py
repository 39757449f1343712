"""Find the GPUs that can run our kernels. With no driver, this imports neither CuPy nor Numba."""

import ctypes
import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpudds_kernels.arrays import activated, set_default_gpu

PCI_DEVICES = Path("/sys/bus/pci/devices")
OLDEST_CUDA = 12
OLDEST_CUPY = "14.2.0"
"""Earlier ones have no sparse arrays, and until 14.1 a sort that ran out of memory went on regardless."""

_NO_GPU = (34, 100)
"""What `cuInit` returns from the toolkit's stub library, and from a driver with no visible device."""


class Gpus(NamedTuple):
    usable: tuple[int, ...]
    present: bool
    """Whether the machine has a GPU at all. One that CUDA_VISIBLE_DEVICES hides does not count."""
    problem: str | None
    """Why a GPU is not usable, worded to follow "but"."""


def _load_driver() -> Any:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def _card_on_bus() -> bool:
    try:
        return any(
            (card / "vendor").read_text().strip() == "0x10de"
            and (card / "class").read_text().startswith("0x03")
            for card in PCI_DEVICES.iterdir()
        )
    except OSError:
        return False


def _ask(function: Any) -> int:
    answer = ctypes.c_int()
    function(ctypes.pointer(answer))
    return answer.value


def _error_name(driver: Any, status: int) -> str:
    name = ctypes.c_char_p()
    driver.cuGetErrorName(status, ctypes.pointer(name))
    return name.value.decode() if name.value else f"error {status}"


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def _software_problem(driver_cuda: int) -> str | None:
    if driver_cuda < OLDEST_CUDA:
        return f"the NVIDIA driver is too old: it runs CUDA {driver_cuda}, and gpudds needs {OLDEST_CUDA}"
    install = f'in the gpudds checkout, run: pip install ".[cuda{min(driver_cuda, 13)}]"'
    for name, module in [
        ("CuPy", "cupy"),
        ("cuBLAS", "cupy.cublas"),
        ("numba-cuda", f"{__package__}.compiler"),
    ]:
        try:
            import_module(module)
        except Exception as error:  # A broken installation fails in many ways.
            return f"{name} cannot be imported ({_describe(error)}); {install}"
    if np.lib.NumpyVersion(version := import_module("cupy").__version__) < OLDEST_CUPY:
        return f"CuPy {version} is too old, as gpudds needs {OLDEST_CUPY}; {install}"
    # Unlike the calls that report the runtime's version, this one works under an older driver.
    built_for = import_module("cupy").cuda.driver.get_build_version() // 1000
    if built_for > driver_cuda:
        return (
            f"the NVIDIA driver is too old: it runs CUDA {driver_cuda}, and this CuPy needs {built_for}; "
            f"update the driver, or uninstall CuPy and, {install}"
        )
    return None


def _trial_problem(ordinal: int) -> str | None:
    """Compile and run one of CuPy's kernels and one of ours."""
    try:
        import cupy

        from gpudds_kernels.cuda.partials import add_partials

        with activated(f"cuda:{ordinal}"):
            sums = add_partials(cupy.arange(6.0).reshape(3, 2)).get().tolist()
    except Exception as error:
        return f"GPU {ordinal} cannot compile or launch a kernel ({_describe(error)})"
    return None if sums == [6, 9] else f"GPU {ordinal} gives {sums} for a test sum of [6, 9]"


def probe_gpus(*, turn: int | None = None, trial: bool = True) -> Gpus:
    """Try each visible GPU. Ordinals are CUDA's, so they count only what CUDA_VISIBLE_DEVICES leaves.

    A trial leaves a context, and its memory, on the card. With `turn`, trials start at that GPU, counting
    round, and end at the first that works. Without `trial`, no card is touched.
    """
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    none = "no GPU was found" if visible is None else f"CUDA_VISIBLE_DEVICES={visible!r} leaves no GPU"
    if visible is not None and visible.strip()[:1] in ("", "-"):
        return Gpus((), False, none)
    try:
        driver = _load_driver()
    except OSError:
        return Gpus((), _card_on_bus(), "no NVIDIA driver is installed")
    status = driver.cuInit(0)
    if status and status not in _NO_GPU:
        return Gpus((), True, f"the NVIDIA driver does not start ({_error_name(driver, status)})")
    count = 0 if status else _ask(driver.cuDeviceGetCount)
    if not count:
        return Gpus((), False, none)
    if problem := _software_problem(_ask(driver.cuDriverGetVersion) // 1000):
        return Gpus((), True, problem)
    usable: list[int] = []
    problems = []
    for step in range(count):
        ordinal = (step + (turn or 0)) % count
        if trial and not usable:
            set_default_gpu(ordinal)
        if trial and (problem := _trial_problem(ordinal)):
            problems.append(problem)
            continue
        usable.append(ordinal)
        if turn is not None:
            break
    if not usable:
        set_default_gpu(0)
    return Gpus(tuple(usable), True, "; ".join(problems) or None)
