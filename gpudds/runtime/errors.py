"""Failures at run time. Bad arguments raise ValueError or TypeError instead."""

from importlib import import_module
from types import ModuleType


class GpuddsError(Exception):
    """The base of every run-time failure."""


class DeviceError(GpuddsError):
    """A GPU that was asked for cannot be used."""


class DeviceMemoryError(DeviceError, MemoryError):
    """A GPU has too little free memory for a task, even in small tiles."""


class BackendError(GpuddsError):
    """A backend is closed, is not the one that holds an array, or cannot do the work."""


class WorkerLostError(BackendError):
    """A worker died or stopped answering, and its work or data cannot be made again."""


class FileError(GpuddsError, ValueError):
    """A file is damaged or ambiguous, has changed since it was opened, or does not match the others."""


class MissingExtraError(GpuddsError, ImportError):
    """An optional dependency is not installed."""


class Cancelled(BaseException):
    """Unwinds a task whose job has failed or been interrupted elsewhere. It never reaches the caller."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f'{module} cannot be imported ({error}). In the gpudds checkout, run: pip install ".[{extra}]"'
        ) from error
