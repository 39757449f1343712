"""The weights that replicates give to chosen units."""

import cupy
import numpy as np

from gpudds_kernels.arrays import Array
from gpudds_kernels.common.draws import DRAWS_PER_CALL, FIELDS_PER_WORD, position, position_words
from gpudds_kernels.common.philox import Word
from gpudds_kernels.common.weights import exponential_weight, poisson_weight, unit_uniform
from gpudds_kernels.cuda import compiler as gpu
from gpudds_kernels.cuda.launch import Pointer, ceil_div, kernel
from gpudds_kernels.cuda.resample import SEGMENT_BLOCKS, block_edges, draw_table
from gpudds_kernels.operations import BLOCK_ROWS, Key

THREADS = 64


@kernel(THREADS)
def count_units(
    edges: Pointer, table: Pointer, replicates: Pointer, count: int, key0: Word, key1: Word,
    firsts: Pointer, units: Pointer, width: int, out: Pointer,
) -> None:  # fmt: skip
    """A thread block counts one replicate's draws in one logical block, whose units start at `firsts`."""
    block, which, thread = gpu.block() // count, gpu.block() % count, gpu.thread()
    if firsts[block] == firsts[block + 1]:
        return
    start = edges[block]
    size = edges[block + 1] - start
    counts = gpu.shared(np.uint32, 0)
    for row in range(thread, size, THREADS):
        counts[row] = 0
    gpu.barrier()
    draws = table[block * count + which]
    for call in range(thread, (draws + DRAWS_PER_CALL - 1) // DRAWS_PER_CALL, THREADS):
        low, high = position_words((key0, key1), replicates[which], start, call)
        for draw in range(DRAWS_PER_CALL):
            drawn = position(low if draw < FIELDS_PER_WORD else high, draw % FIELDS_PER_WORD, size)
            if call * DRAWS_PER_CALL + draw < draws:
                gpu.atomic_add(counts, np.int64(drawn), 1)
    gpu.barrier()
    for j in range(firsts[block] + thread, firsts[block + 1], THREADS):
        out[which * width + j] = counts[units[j] - start]


@kernel(THREADS)
def write_weights(
    units: Pointer, width: int, replicates: Pointer, count: int, key0: Word, key1: Word, poisson: int,
    out: Pointer,
) -> None:  # fmt: skip
    place = gpu.block() * THREADS + gpu.thread()
    if place < count * width:
        u = unit_uniform((key0, key1), replicates[place // width], units[place % width])
        out[place] = poisson_weight(u) if poisson else exponential_weight(u)


def fill_counts(out: Array, units: np.ndarray, n: int, key: Key, replicates: np.ndarray) -> None:
    if not out.size:
        return
    all_edges = block_edges(int(units[0]), int(units[-1]) + 1, n)
    with out.device:
        numbers, on_device = cupy.asarray(replicates), cupy.asarray(units)
        for first in range(0, len(all_edges) - 1, SEGMENT_BLOCKS):
            part = all_edges[first : first + SEGMENT_BLOCKS + 1]
            edges, firsts = cupy.asarray(part), cupy.asarray(np.searchsorted(units, part))
            table = draw_table(n, key, edges, numbers)
            drawing = edges, table, numbers, len(numbers), *map(np.uint64, key)
            count_units.launch(
                table.size, *drawing, firsts, on_device, len(units), out, shared_bytes=4 * BLOCK_ROWS
            )


def fill_independent(out: Array, units: np.ndarray, key: Key, replicates: np.ndarray, poisson: bool) -> None:
    if out.size:
        with out.device:
            chosen = cupy.asarray(units), len(units), cupy.asarray(replicates), len(replicates)
            write_weights.launch(
                ceil_div(out.size, THREADS), *chosen, *map(np.uint64, key), int(poisson), out
            )
