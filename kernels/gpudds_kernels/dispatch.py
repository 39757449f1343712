"""Find the module that holds an operation's kernels, and import it on first use."""

from functools import cache
from importlib import import_module
from types import ModuleType

from gpudds_kernels.arrays import Array, Compressed, is_cuda


@cache
def kernels_on(target: str, name: str) -> ModuleType:
    """`target` is "cpu" or "cuda"."""
    return import_module(f"gpudds_kernels.{target}.{name}")


def kernels_for(array: Array, name: str) -> ModuleType:
    if isinstance(array, Compressed):
        return import_module("gpudds_kernels.sparse_centred")
    return kernels_on("cuda" if is_cuda(array) else "cpu", name)
