"""Run a superstep on a GPU, with a CUDA thread for each of the kernel's."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import cupy
import numpy as np
from numba.extending import register_jitable

from gpudds_kernels.arrays import Array
from gpudds_kernels.cuda import compiler as gpu
from gpudds_kernels.cuda.launch import Kernel, Pointer, ceil_div
from gpudds_kernels.cuda.like_numpy import cumsum
from gpudds_kernels.supersteps import MATH, Fault, Fold, Source, defined, indented

THREADS = 256


@register_jitable
def swap(words: Pointer, index: int, old: int, new: int) -> int:
    return gpu.compare_and_swap(words, index, old, new)


@register_jitable
def fail(fault: Pointer, code: int, rank: int, value: int) -> None:
    if gpu.compare_and_swap(fault, 0, 0, code) == 0:
        fault[1], fault[2] = rank, value


@register_jitable
def store_if(flag: bool, target: Pointer, index: int, value: Any) -> None:
    if flag:
        target[index] = value


_NAMES = {name: getattr(math, name) for name in MATH} | {
    "gpu": gpu,
    "swap": swap,
    "fail": fail,
    "store_if": store_if,
}


@lru_cache(1024)
def kernel_for(source: Source) -> Kernel:
    scanned = source.scanned
    lines = [
        f"def superstep(size, fault, {', '.join(name for name, _ in source.parameters)}):",
        f"    rank = gpu.block() * {THREADS} + gpu.thread()",
        # The host looks for a failure only when it must wait anyway, so later supersteps do nothing.
        "    if rank >= size or fault[0] != 0:",
        "        return",
    ]
    if scanned:
        lines.append(f"    prefix = {scanned.dtype}(sums[rank - 1]) if rank else {scanned.dtype}(0)")
    return Kernel(defined(lines + indented(source.body), _NAMES), THREADS)


def _summed(fold: Fold, operand: Array) -> Array:
    return operand != 0 if fold.op == "count" and operand.dtype != bool else operand


class Card:
    """A `Device`: the current GPU."""

    folds = False

    def __init__(self) -> None:
        self._fault = cupy.zeros(len(Fault._fields), np.int64)

    def run(self, source: Source, size: int, arguments: Sequence[Any], interior: range = range(0)) -> None:
        if size and source.body:
            kernel_for(source).launch(ceil_div(size, THREADS), size, self._fault, *arguments)

    def total(self, fold: Fold, operand: Array, folded: None) -> Any:
        if not len(operand):
            return fold.identity()
        if fold.op in ("min", "max"):
            return np.dtype(fold.dtype).type(getattr(operand, fold.op)().item())
        reduce = cupy.prod if fold.op == "prod" else cupy.sum
        return reduce(_summed(fold, operand), dtype=fold.dtype).get()[()]

    def sums(self, fold: Fold, operand: Array, folded: None) -> Array:
        return cumsum(_summed(fold, operand), dtype=fold.dtype)

    def fault(self, *, wait: bool) -> Fault | None:
        fault = Fault(*self._fault.tolist()) if wait else None
        return fault if fault and fault.code else None
