"""Run a superstep on CPU cores: each takes a run of blocks, and loops over their threads.

The blocks depend on the number of threads alone, so a float sum has the same bits on any number of cores.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from time import perf_counter
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic

from gpudds_kernels.arrays import Array
from gpudds_kernels.cpu.scatter import GROUP, STAGE, pack, stage, store_if
from gpudds_kernels.supersteps import MATH, Fault, Fold, Source, defined, indented

MOST_BLOCK, BLOCKS = 4096, 256

LEAST_SECONDS_EACH = 100e-6
"""Waking a core for less work than this costs more than it saves."""

FIRST_PACE = 2e-9
"""The seconds that a thread is taken to need, until its superstep has been timed."""

_FOLDS = {
    "sum": "total + item",
    "prod": "total * item",
    "min": "item if (item < total) | (item != item) else total",
    "max": "item if (item > total) | (item != item) else total",
}
_FOLDS["count"] = _FOLDS["sum"]


@intrinsic
def pointer(typing: Any, address: Any, dtype: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(dtype.dtype)(address, dtype), emit


@intrinsic
def fail(typing: Any, fault: Any, code: Any, rank: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        for place, field in enumerate(arguments[1:]):
            builder.store(field, builder.gep(arguments[0], [field.type(place)]))
        return context.get_dummy_value()

    return types.none(fault, types.int64, types.int64, types.int64), emit


@intrinsic
def swap(typing: Any, words: Any, index: Any, old: Any, new: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = builder.gep(arguments[0], [arguments[1]])
        return builder.extract_value(builder.cmpxchg(place, *arguments[2:], "monotonic"), 0)

    return types.int64(words, types.int64, types.int64, types.int64), emit


NAMES = {
    **{name: getattr(np, twin, getattr(math, name)) for name, twin in MATH.items()},
    **{"round": np.rint, "pointer": pointer, "fail": fail, "swap": swap, "store_if": store_if},
    **{"stage": stage, "pack": pack},
}


def _packing(source: Source, loop: Sequence[str]) -> list[str]:
    """Stage a run of threads' values, in a loop that vectorises, and then pack them."""
    before, after = ["rank, prefix = start, running"], []
    for k, each in enumerate(source.packs):
        before += [f"stage{k} = stage({each.target})", f"slot{k} = {each.slot}"]
        operands = f"{each.target}, slot{k}, stage{k}, rank - start, {each.flags}, rank, {each.wanted}"
        after += [f"for rank in range(start, stop, {GROUP}):", f"    slot{k} = pack({operands})"]
    stop = f"stop = start + {STAGE}"  # A fixed count lets LLVM unroll both loops.
    return [f"for start in range(first, last, {STAGE}):", *indented([stop, *before, *loop, *after])]


def _lines(source: Source) -> list[str]:
    scanned, fold = source.scanned, source.fold
    pointers = [("fault", "int64*"), ("totals", f"{fold.dtype if fold else 'int64'}*"), *source.parameters]
    before, after, start, finish = [], [], [], []
    if scanned:
        start.append(f"running = sums[block - 1] if block else {scanned.dtype}(0)")
        before += ["prefix = running", f"running = running + {scanned.value}"]
    if fold:
        start.append(f"total = {fold.dtype}({fold.identity()})")
        after += [f"item = {fold.value}", f"total = {_FOLDS[fold.op]}"]
        finish.append("totals[block] = total")

    def loop(body: Sequence[str], ranks: str = "first, last") -> list[str]:
        return [f"for rank in range({ranks}):", *indented([*before, *body, *after] or ["pass"])]

    loops = loop(source.body)
    if source.interior:
        quick = (
            _packing(source, loop(source.interior, "start, stop")) if source.packs else loop(source.interior)
        )
        tests = ["low <= first", "last <= high", *(f"sums[block] <= {each.room}" for each in source.packs)]
        tests += [f"(last - first) % {STAGE} == 0"] * bool(source.packs)
        loops = [f"if ({') & ('.join(tests)}):", *indented(quick), "else:", *indented(loops)]
    names = ", ".join(name + "_at" * code.endswith("*") for name, code in pointers)
    return [
        f"def superstep(begin, end, length, low, high, size, {names}):",
        *(f"    {name} = pointer({name}_at, {code[:-1]})" for name, code in pointers if code.endswith("*")),
        "    for block in range(begin, end):",
        "        first = block * length",
        "        last = min(first + length, size)",
        *indented([*start, *loops, *finish], 2),
    ]


class Superstep:
    """A compiled kernel, and how quick it was when it last ran."""

    def __init__(self, kernel: Callable[..., None], source: Source) -> None:
        self.kernel, self._pace = kernel, FIRST_PACE
        self._loops = any(line.lstrip().startswith("while") for line in source.body)

    def cores_for(self, size: int) -> int:
        """With a loop in it, a thread's work has no bound, and the last run tells nothing."""
        return size if self._loops else int(size * self._pace / LEAST_SECONDS_EACH)

    def timed(self, begin: int, end: int, length: int, *arguments: Any) -> None:
        start = perf_counter()
        self.kernel(begin, end, length, *arguments)
        if (threads := (end - begin) * length) >= MOST_BLOCK:  # With fewer, the call itself would be timed.
            self._pace = (perf_counter() - start) / threads


@lru_cache(1024)
def _compile(source: Source) -> Superstep:
    scalars = [np.dtype("int64" if code.endswith("*") else code) for _, code in source.parameters]
    signature = types.none(*[types.int64] * 8, *map(numba.from_dtype, scalars))
    compiler = numba.njit(signature, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    return Superstep(compiler(defined(_lines(source), NAMES)), source)


@lru_cache(1024)
def compiled(source: Source) -> Superstep:
    with global_compiler_lock:  # Peers that ask at once share one compilation.
        return _compile(source)


def _address(argument: Any) -> Any:
    return argument.ctypes.data if isinstance(argument, np.ndarray) else argument


class Cores:
    """A `Device`. `spread` makes up to `count` calls at once."""

    folds = True

    def __init__(self, count: int, spread: Callable[[list[Callable[[], None]]], Any]) -> None:
        self._count, self._spread = count, spread
        self._faults = np.zeros((count, len(Fault._fields)), np.int64)
        self._fault_addresses = list(map(_address, self._faults))

    def run(self, source: Source, size: int, arguments: Sequence[Any], interior: range = range(0)) -> Any:
        length = min(max(size // BLOCKS // STAGE * STAGE, GROUP), MOST_BLOCK)
        blocks = -(-size // length)
        totals = np.empty(blocks, source.fold.dtype) if source.fold else None
        if not size:
            return totals
        step = compiled(source)
        cores = min(self._count, blocks, step.cores_for(size))
        layout = length, interior.start, interior.stop, size
        addresses = [0 if totals is None else _address(totals), *map(_address, arguments)]
        if cores <= 1:
            step.timed(0, blocks, *layout, self._fault_addresses[0], *addresses)
            return totals
        ends = [blocks * core // cores for core in range(cores + 1)]
        self._spread(
            [
                partial(
                    step.kernel if core else step.timed, *ends[core : core + 2], *layout, fault, *addresses
                )
                for core, fault in enumerate(self._fault_addresses[:cores])
            ]
        )
        return totals

    def total(self, fold: Fold, operand: Array, folded: Any) -> Any:
        return getattr(folded, "sum" if fold.op == "count" else fold.op)(initial=fold.identity())

    def sums(self, fold: Fold, operand: Array, folded: Any) -> Array:
        return np.cumsum(folded)

    def fault(self, *, wait: bool) -> Fault | None:
        for row in self._faults.tolist():
            if row[0]:
                return Fault(*row)
        return None
