import os
from functools import cache
from importlib import import_module
from importlib.util import find_spec

import pytest

from gpudds_kernels.cuda.probe import probe_gpus

collect_ignore_glob = [] if find_spec("cupy") and find_spec("numba_cuda") else ["test_*.py"]

real_gpus = cache(probe_gpus)


@pytest.fixture
def pretend():
    """The stand-in for CuPy, with two pretend GPUs."""
    pytest.importorskip("greenlet")
    with import_module("tests.gpu.pretend").pretend_gpus() as standin:
        yield standin


@pytest.fixture
def cupy(request):
    """CuPy where there is a usable GPU, else its stand-in."""
    if real_gpus().usable:
        return import_module("cupy")
    if os.environ.get("GPUDDS_DEVICE") == "cuda":
        pytest.fail(f"GPUDDS_DEVICE=cuda needs a usable GPU, but {real_gpus().problem}")
    return request.getfixturevalue("pretend")


@pytest.fixture
def hardware():
    """The real CuPy, for a test that is too large for the executor."""
    if not real_gpus().usable:
        pytest.skip("needs a GPU")
    return import_module("cupy")
