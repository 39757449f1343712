"""Two pretend GPUs: the stand-in takes CuPy's place, and the executor runs what is launched."""

import pkgutil
import sys
from contextlib import contextmanager
from importlib import import_module

import numpy as np
import pytest

import gpudds_kernels.cuda
from gpudds.runtime import devices
from gpudds_kernels import arrays
from gpudds_kernels.cuda import compiler, launch
from gpudds_kernels.cuda.probe import Gpus
from tests.gpu import executor, standin
from tests.gpu.variants import VARIANTS

# Import them all while CuPy is the real one, so that none keeps the stand-in afterwards.
CUDA_MODULES = [
    import_module(f"gpudds_kernels.cuda.{module.name}")
    for module in pkgutil.iter_modules(gpudds_kernels.cuda.__path__)
]


def _pointer(address, code):
    allocation = standin.allocations[int(address)]
    elements = allocation.ravel(order="K").view(np.uint8).view(code.removesuffix("*"))
    start, misaligned = divmod(int(address) - elements.ctypes.data, elements.itemsize)
    assert not misaligned
    return executor.Pointer(elements, start)


class _Module:
    """`cupy.cuda.Module`. A pretend cubin is a kernel with its signature."""

    def load(self, cubin):
        self.kernel, self.signature = cubin
        self.device = standin.Device()

    def get_function(self, name):
        return self._launch

    def _launch(self, grid, block, args, shared_mem=0):
        assert self.device == standin.Device(), "a module belongs to the device that loaded it"
        [blocks], [threads] = grid, block
        assert threads <= self.kernel.threads
        arguments = [
            _pointer(value, code) if code.endswith("*") else value
            for value, code in zip(args, self.signature, strict=True)
        ]
        executor.run(self.kernel.function, blocks, threads, arguments, shared_mem)


def _binary(kernel, signature, capability):
    assert (kernel, signature) in VARIANTS, f"add {kernel.function.__name__}{signature} to VARIANTS"
    return compiler.Binary(kernel.function.__name__, (kernel, signature), "")


def _probe(turn=None, trial=True):
    return Gpus(tuple(range(standin.DEVICES)) if turn is None else (turn % standin.DEVICES,), True, None)


def _forget_devices():
    standin.Device(0).use()
    standin.contexts.clear()
    launch._load.cache_clear()
    launch.multiprocessors.cache_clear()


def install_twins(patch):
    for name, twin in executor.TWINS.items():
        patch.setattr(compiler, name, twin)


@contextmanager
def pretend_gpus():
    """Yield the stand-in. Meanwhile it is the process's `cupy`, and backends find two GPUs."""
    with pytest.MonkeyPatch.context() as patch:
        install_twins(patch)
        cublas = standin.namespace(standin.real_cupy, None)
        cublas.syrk = standin.syrk
        patch.setitem(sys.modules, "cupy", standin.cupy)
        patch.setitem(sys.modules, "cupy.cublas", cublas)
        patch.setitem(vars(standin.cupy.cuda), "Module", _Module)
        for module in CUDA_MODULES:
            if hasattr(module, "cupy"):
                patch.setattr(module, "cupy", standin.cupy)
        patch.setattr(launch, "_binary", _binary)
        patch.setattr(arrays, "_default_gpu", 0)
        patch.setattr(devices, "probe_gpus", _probe)
        _forget_devices()
        try:
            yield standin.cupy
        finally:
            _forget_devices()
