"""A user's compiled statistic, with a thread for each replicate.

Indices that are made here lie side by side, a replicate to a column, so that a warp reads them together.
"""

from collections.abc import Hashable
from functools import lru_cache
from typing import Any

import cupy
import numpy as np

from gpudds_kernels.arrays import KERNEL_DTYPES, Array, to_device
from gpudds_kernels.common.draws import DRAWS_PER_CALL, FIELDS_PER_WORD, position, position_words
from gpudds_kernels.common.outputs import caller
from gpudds_kernels.common.philox import SHUFFLE, Word
from gpudds_kernels.common.samplers import below, stream_words
from gpudds_kernels.cuda import compiler as gpu
from gpudds_kernels.cuda.launch import Kernel, Pointer, ceil_div, kernel
from gpudds_kernels.cuda.resample import block_edges, draw_table
from gpudds_kernels.operations import Key
from gpudds_kernels.statistic import Arguments, Call

THREADS = 32
"""Small blocks spread a few thousand replicates over all the multiprocessors."""

MOST_INDICES = 1 << 25
LEAST_REPLICATES = 256
"""A sample too long for this many replicates at once would leave the card idle, so it stays on the CPU."""


@kernel(THREADS)
def write_indices(
    edges: Pointer, blocks: int, table: Pointer, replicates: Pointer, count: int, key0: Word, key1: Word,
    out: Pointer,
) -> None:  # fmt: skip
    """Fill `out`, (rows, count). Each draw takes its step of Fisher and Yates's shuffle as it is made."""
    which = gpu.block() * THREADS + gpu.thread()
    if which >= count:
        return
    key, replicate, place = (key0, key1), replicates[which], 0
    low = high = even = odd = np.uint64(0)
    for block in range(blocks):
        start = edges[block]
        size = edges[block + 1] - start
        for draw in range(table[block * count + which]):
            field = draw % DRAWS_PER_CALL
            if field == 0:
                low, high = position_words(key, replicate, start, draw // DRAWS_PER_CALL)
            if place % 2 == 0:
                even, odd = stream_words(key, SHUFFLE, replicate, place // 2)
            there = np.int64(
                below(odd if place % 2 else even, np.uint64(place + 1), key, SHUFFLE, replicate, place)
            )
            row = position(low if field < FIELDS_PER_WORD else high, field % FIELDS_PER_WORD, size)
            out[place * count + which] = out[there * count + which]
            out[there * count + which] = start + np.int64(row)
            place += 1


def statistic_kernel(
    function: Any, form: Hashable, takes_draw: bool, ndim: int, before: Any, after: Any
) -> Kernel:
    call = caller(function, form, takes_draw)

    @kernel(THREADS)
    def apply_statistic(
        data: Pointer, rows: int, columns: int, second: Pointer, draw: Pointer, starts: Pointer,
        lengths: Pointer, stride: int, count: int, results: Pointer, width: int,
    ) -> None:  # fmt: skip
        which = gpu.block() * THREADS + gpu.thread()
        if which >= count:
            return
        start, length, place = starts[which], (lengths[which],), which * width
        whole = gpu.array(data, 0, (rows, columns)[:ndim], (columns, 1)[:ndim])
        own, drawn = gpu.array(second, start, length, (stride,)), gpu.array(draw, start, length, (stride,))
        # An exception ends the thread, which leaves the NaN that was there.
        if call(whole, own, drawn, before, after, results, place, place + width) != width:
            results[place] = np.nan

    return apply_statistic


def signature(data: np.dtype, second: np.dtype, takes_draw: bool) -> tuple[str, ...]:
    pointers = f"{second.name}*", "int64*" if takes_draw else f"{second.name}*", "int64*", "int64*"
    return f"{data.name}*", "int64", "int64", *pointers, "int64", "int64", "float64*", "int64"


@lru_cache(32)
def _kernel_if_it_compiles(device: int, types: tuple[str, ...], constants: str, *parts: Any) -> Kernel | None:
    """`constants` spells the options out, since 1, 1.0 and True are one key but compile differently."""
    made = statistic_kernel(*parts)
    return made if made.compiles(types) else None


class _Accelerated:
    def __init__(self, call: Call, made: Kernel) -> None:
        self._call, self._kernel = call, made
        self._data = to_device(np.ascontiguousarray(call.data), f"cuda:{cupy.cuda.Device().id}")
        self.replicates_at_once = max(MOST_INDICES // max(len(call.data), call.width), 1)

    def _launch(self, second: Array, draw: Array, starts: Array, lengths: Array, stride: int) -> np.ndarray:
        count, data = len(starts), self._data
        results = cupy.full((count, self._call.width), np.nan)
        arguments = data, len(data), data.size // len(data), second, draw, starts, lengths, stride, count
        self._kernel.launch(ceil_div(count, THREADS), *arguments, results, self._call.width)
        return results.get()

    def apply(self, arguments: Arguments) -> np.ndarray:
        device = f"cuda:{self._data.device.id}"
        second, starts = to_device(arguments.second, device), cupy.asarray(arguments.starts)
        draw = to_device(arguments.draw, device) if self._call.takes_draw else second
        return self._launch(second, draw, starts[:-1], starts[1:] - starts[:-1], 1)

    def apply_to_ordinary(self, key: Key, replicates: np.ndarray) -> np.ndarray:
        n, count = len(self._data), len(replicates)
        indices = ordinary_indices(n, key, replicates)
        return self._launch(indices, indices, cupy.arange(count), cupy.full(count, n, np.int64), count)


def ordinary_indices(n: int, key: Key, replicates: np.ndarray) -> Array:
    """(n, replicates): the transpose of the host's `ordinary_indices` for one stratum."""
    edges, numbers = cupy.asarray(block_edges(0, n, n)), cupy.asarray(replicates)
    table, out = draw_table(n, key, edges, numbers), cupy.empty((n, len(numbers)), np.int64)
    drawing = edges, len(table), table, numbers, len(numbers), *map(np.uint64, key)
    write_indices.launch(ceil_div(len(numbers), THREADS), *drawing, out)
    return out


def accelerated(call: Call, dtype: np.dtype) -> _Accelerated | None:
    data, options = call.data, (call.before, call.after)
    readable = data.ndim <= 2 and data.dtype in KERNEL_DTYPES and data.dtype.kind != "b"
    scalars = all(value is None or np.isscalar(value) for value in call.before + call.after)
    if not (readable and scalars and len(data) * LEAST_REPLICATES <= MOST_INDICES):
        return None
    parts = call.function, call.form, call.takes_draw, data.ndim, *options
    types = signature(data.dtype, dtype, call.takes_draw)
    made = _kernel_if_it_compiles(cupy.cuda.Device().id, types, repr(options), *parts)
    return None if made is None else _Accelerated(call, made)
