"""Distributed data structures on GPUs."""

from gpudds import bsp
from gpudds.containers import random
from gpudds.containers.creation import asarray, collect
from gpudds.containers.darray import DArray
from gpudds.containers.local import from_local
from gpudds.containers.sparse.array import SparseArray
from gpudds.linalg.covariance import corr, cov
from gpudds.linalg.prcomp import prcomp
from gpudds.resample.boot import boot
from gpudds.runtime.backend import Backend
from gpudds.runtime.errors import BackendError, DeviceError, GpuddsError, MissingExtraError, WorkerLostError
from gpudds.runtime.mpi import spmd
from gpudds.runtime.selection import (
    available_backends,
    current_backend,
    register_backend,
    shutdown,
    use_backend,
)

__version__ = "0.1.0"

__all__ = [
    "Backend",
    "BackendError",
    "DArray",
    "DeviceError",
    "GpuddsError",
    "MissingExtraError",
    "SparseArray",
    "WorkerLostError",
    "asarray",
    "available_backends",
    "boot",
    "bsp",
    "collect",
    "corr",
    "cov",
    "current_backend",
    "from_local",
    "prcomp",
    "random",
    "register_backend",
    "shutdown",
    "spmd",
    "use_backend",
]
