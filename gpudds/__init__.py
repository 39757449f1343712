"""Distributed data structures on GPUs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpudds import bsp, graph, linalg, stream
from gpudds.containers import random
from gpudds.containers.creation import asarray, collect
from gpudds.containers.darray import DArray
from gpudds.containers.dlist import DList, dlist
from gpudds.containers.dmapply import dlapply, dmapply, map_shards
from gpudds.containers.files.csv import read_csv
from gpudds.containers.files.loading import load
from gpudds.containers.files.parquet import read_parquet
from gpudds.containers.files.saving import save
from gpudds.containers.joining import from_parts
from gpudds.containers.local import from_local
from gpudds.containers.pieces import parts
from gpudds.containers.sparse.array import SparseArray
from gpudds.containers.surface.filling import arange, full, ones, zeros
from gpudds.containers.surface.joining import concatenate
from gpudds.containers.tables.dframe import DFrame, dframe
from gpudds.graph.ranking import pagerank
from gpudds.linalg import numpy_covariance  # noqa: F401 (it registers np.cov and np.corrcoef)
from gpudds.linalg.covariance import corr, cov
from gpudds.linalg.prcomp import prcomp
from gpudds.models.glm.front import glm
from gpudds.models.glm.result import GlmWarning
from gpudds.resample import statistics as stats
from gpudds.resample.boot import boot
from gpudds.resample.censored import censboot
from gpudds.resample.errors import BootWarning, StatisticError
from gpudds.resample.intervals import boot_ci
from gpudds.resample.jackknife import jackknife
from gpudds.resample.scipy_front import bootstrap
from gpudds.resample.series import tsboot
from gpudds.runtime.backend import Backend
from gpudds.runtime.errors import (
    BackendError,
    DeviceError,
    DeviceMemoryError,
    FileError,
    GpuddsError,
    MissingExtraError,
    WorkerLostError,
)
from gpudds.runtime.mpi import spmd
from gpudds.runtime.selection import (
    available_backends,
    current_backend,
    register_backend,
    shutdown,
    use_backend,
)

__version__ = "0.1.0"

if TYPE_CHECKING:
    from gpudds.linalg.pca import PCA
    from gpudds.models.forest.classifier import RandomForestClassifier
    from gpudds.models.forest.regressor import RandomForestRegressor
    from gpudds.models.kmeans.estimator import KMeans

_ESTIMATORS = {
    "PCA": "gpudds.linalg.pca",
    "KMeans": "gpudds.models.kmeans.estimator",
    "RandomForestClassifier": "gpudds.models.forest.classifier",
    "RandomForestRegressor": "gpudds.models.forest.regressor",
}
"""Their modules import scikit-learn, so they load on first use."""


def __getattr__(name: str) -> Any:
    if name not in _ESTIMATORS:
        raise AttributeError(f"module 'gpudds' has no attribute {name!r}")
    return getattr(import_module(_ESTIMATORS[name]), name)


def __dir__() -> list[str]:
    return [*globals(), *_ESTIMATORS]


__all__ = [
    "PCA",
    "Backend",
    "BackendError",
    "BootWarning",
    "DArray",
    "DFrame",
    "DList",
    "DeviceError",
    "DeviceMemoryError",
    "FileError",
    "GlmWarning",
    "GpuddsError",
    "KMeans",
    "MissingExtraError",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "SparseArray",
    "StatisticError",
    "WorkerLostError",
    "arange",
    "asarray",
    "available_backends",
    "boot",
    "boot_ci",
    "bootstrap",
    "bsp",
    "censboot",
    "collect",
    "concatenate",
    "corr",
    "cov",
    "current_backend",
    "dframe",
    "dlapply",
    "dlist",
    "dmapply",
    "from_local",
    "from_parts",
    "full",
    "glm",
    "graph",
    "jackknife",
    "linalg",
    "load",
    "map_shards",
    "ones",
    "pagerank",
    "parts",
    "prcomp",
    "random",
    "read_csv",
    "read_parquet",
    "register_backend",
    "save",
    "shutdown",
    "spmd",
    "stats",
    "stream",
    "tsboot",
    "use_backend",
    "zeros",
]
