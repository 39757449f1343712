import os

import pytest
from hypothesis import settings

import gpudds as gd
from gpudds.containers import layout
from gpudds.runtime import tiles

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


def pytest_configure():
    """Under mpiexec the other ranks become workers here, before a test's time limit could apply to them."""
    if os.environ.get("GPUDDS_BACKEND") == "mpi":
        gd.use_backend().close()


@pytest.fixture(scope="session", autouse=True)
def backend():
    """The backend that GPUDDS_BACKEND and GPUDDS_DEVICE name. Three workers make uneven runs of shards."""
    options = {} if os.environ.get("GPUDDS_BACKEND") == "mpi" else {"workers": 3}
    with gd.use_backend(**options) as started:
        yield started


@pytest.fixture
def cpu_workers(backend):
    """For a test of what CuPy's arrays lack: a read-only flag, an error state, or a broadcast's size."""
    if set(backend.devices) != {"cpu"}:
        pytest.skip("needs CPU workers")


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    """Small inputs take the distributed path."""
    monkeypatch.setattr(layout, "LEAST_SHARD_VALUES", 8)


@pytest.fixture
def small_tiles(monkeypatch):
    """Small shards are read in several tiles, by the workers in this process."""
    for kind in ("cpu", "cuda"):
        monkeypatch.setitem(tiles.SCRATCH_BYTES, kind, 1 << 12)
        monkeypatch.setitem(tiles.VIEW_VALUES, kind, 1 << 9)
