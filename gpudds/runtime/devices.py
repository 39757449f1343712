"""Choose the devices that workers own."""

import os
import warnings
from typing import Any

from gpudds.runtime.arguments import checked_choice, checked_integer
from gpudds.runtime.errors import DeviceError
from gpudds_kernels.arrays import CPU
from gpudds_kernels.cuda.probe import probe_gpus

DEVICE_CHOICES = ("auto", "cpu", "cuda")


def device_choice(device: str | None) -> str:
    """The checked value of a `device` argument, which GPUDDS_DEVICE supplies when it is None."""
    choice = device or os.environ.get("GPUDDS_DEVICE") or "auto"
    return checked_choice("device" if device else "GPUDDS_DEVICE", choice, DEVICE_CHOICES)


def usable_gpus(device: str | None, **scope: Any) -> list[str]:
    """The GPUs that `device` selects, within the `scope` of `probe_gpus`. An empty list means the CPU."""
    choice = device_choice(device)
    if choice == CPU:
        return []
    found = probe_gpus(**scope)
    if not found.usable and choice == "cuda":
        raise DeviceError(f'device="cuda" needs a usable GPU, but {found.problem}')
    if found.present and found.problem:
        instead = "the other GPUs" if found.usable else "the CPU"
        warnings.warn(f"gpudds is using {instead}: there is a GPU, but {found.problem}", stacklevel=2)
    return [f"cuda:{ordinal}" for ordinal in found.usable]


def own_device(device: str | None, turn: int) -> str:
    """The device of a process that is one worker. Those on a host take its GPUs in turn."""
    return next(iter(usable_gpus(device, turn=turn)), CPU)


def usable_cores() -> int:
    """The cores that this process may use, within its affinity mask and its container's quota."""
    from joblib import cpu_count

    return cpu_count()


def worker_count(workers: int | None, gpus: list[str]) -> int:
    return (len(gpus) or usable_cores()) if workers is None else checked_integer("workers", workers, 1)


def local_devices(workers: int | None, device: str | None) -> tuple[str, ...]:
    """A device for each worker on this machine. More workers than GPUs share them in turn."""
    gpus = usable_gpus(device)
    return tuple(gpus[worker % len(gpus)] if gpus else CPU for worker in range(worker_count(workers, gpus)))
