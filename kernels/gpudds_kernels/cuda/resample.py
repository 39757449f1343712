"""Sums of resampled rows.

One kernel walks the draw tree and tabulates each replicate's draws in each logical block. Another gives a
thread block one logical block and a few replicates. With one or two columns it gathers from shared memory.
With more, it counts the draws there and multiplies the counts by the rows. No sum's order depends on the
other replicates.
"""

import cupy
import numpy as np
from numba.extending import register_jitable

from gpudds_kernels.arrays import Array
from gpudds_kernels.common.draws import (
    DRAWS_PER_CALL,
    FIELD_BITS,
    FIELDS_PER_WORD,
    block_around,
    is_block,
    left_size,
    position,
    position_words,
    right_draws,
)
from gpudds_kernels.common.philox import Word
from gpudds_kernels.cuda import compiler as gpu
from gpudds_kernels.cuda.launch import SCRATCH_BYTES, WARP, Kernel, Pointer, ceil_div, kernel
from gpudds_kernels.cuda.partials import add_partials
from gpudds_kernels.operations import BLOCK_ROWS, Key

THREADS = 256
WARPS = THREADS // WARP

WALK_BLOCKS = 16
"""The blocks that share one walk from the root."""
SEGMENT_BLOCKS = 4096
"""The most blocks in a launch."""

GATHER_LANES = 8
"""The lanes that share a replicate's draws in a block."""
GATHER_REPLICATES = THREADS // GATHER_LANES

COUNTED_REPLICATES = 16
COUNT_LANES = THREADS // COUNTED_REPLICATES
COUNT_BYTES = COUNTED_REPLICATES * BLOCK_ROWS
"""A count is a byte. The chance that a replicate draws a given row 256 times is below 1 / 256!, or 1e-506."""


@register_jitable
def block_number(start: int) -> int:
    """How many blocks come before the one at `start`. Each low bit stands for one short block."""
    number, short = start >> FIELD_BITS, start & (BLOCK_ROWS - 1)
    while short:
        number, short = number + 1, short & (short - 1)
    return number


@kernel(THREADS)
def split_draws(
    edges: Pointer,
    blocks: int,
    replicates: Pointer,
    count: int,
    key0: Word,
    key1: Word,
    n: int,
    table: Pointer,
) -> None:
    """Fill `table`, (blocks, count), with each replicate's draws between consecutive `edges`.

    The table is also the walk's stack: a right half's draws wait in the place of its first block.
    """
    place = gpu.block() * THREADS + gpu.thread()
    first, which = place // count * WALK_BLOCKS, place % count
    if first >= blocks:
        return
    row, stop, before = edges[first], edges[min(first + WALK_BLOCKS, blocks)], block_number(edges[0])
    start, size, draws = 0, n, n
    while True:
        while is_block(size):
            table[(block_number(start) - before) * count + which] = draws
            start = row = start + size
            if start >= stop:
                return
            size, draws = (
                min(start & -start, n - start),
                table[(block_number(start) - before) * count + which],
            )
        left = left_size(size)
        right = right_draws(draws, start, size, (key0, key1), replicates[which])
        if row >= start + left:
            start, size, draws = start + left, size - left, right
        else:
            if start + left < stop:
                table[(block_number(start + left) - before) * count + which] = right
            size, draws = left, draws - right


def _gathering(width: int) -> Kernel:
    @kernel(THREADS)
    def gather(
        edges: Pointer, table: Pointer, replicates: Pointer, count: int, key0: Word, key1: Word,
        values: Pointer, first_row: int, rows: int, partials: Pointer,
    ) -> None:  # fmt: skip
        groups = (count + GATHER_REPLICATES - 1) // GATHER_REPLICATES
        block, thread = gpu.block() // groups, gpu.thread()
        start = edges[block]
        size = edges[block + 1] - start
        staged = gpu.shared(np.float64, 0)
        for row in range(thread, size, THREADS):
            held = start + row - first_row
            for column in range(width):
                staged[column * BLOCK_ROWS + row] = values[held * width + column] if 0 <= held < rows else 0.0
        gpu.barrier()

        which = gpu.block() % groups * GATHER_REPLICATES + thread // GATHER_LANES
        draws, replicate = (table[block * count + which], replicates[which]) if which < count else (0, 0)
        first = second = 0.0
        call = thread % GATHER_LANES
        left = np.int32(draws - call * DRAWS_PER_CALL)
        while left > 0:
            low, high = position_words((key0, key1), replicate, start, call)
            for draw in range(DRAWS_PER_CALL):
                drawn = np.int64(
                    position(low if draw < FIELDS_PER_WORD else high, draw % FIELDS_PER_WORD, size)
                )
                if draw < left:
                    first += staged[drawn]
                    if width == 2:
                        second += staged[BLOCK_ROWS + drawn]
            call += GATHER_LANES
            left = np.int32(left - GATHER_LANES * DRAWS_PER_CALL)

        for column in range(width):
            total = second if column else first
            distance = GATHER_LANES // 2
            while distance:
                total += gpu.shuffle(total, (thread & 31) ^ distance)
                distance >>= 1
            if which < count and thread % GATHER_LANES == 0:
                partials[(block * count + which) * width + column] = total

    return gather


GATHERS = {width: _gathering(width) for width in (1, 2)}


@kernel(THREADS)
def count_and_multiply(
    edges: Pointer, table: Pointer, replicates: Pointer, count: int, key0: Word, key1: Word,
    values: Pointer, first_row: int, rows: int, partials: Pointer, width: int,
) -> None:  # fmt: skip
    """Replicate r of the group counts a row in byte r // 4 of that row's word r % 4."""
    groups = (count + COUNTED_REPLICATES - 1) // COUNTED_REPLICATES
    block, thread = gpu.block() // groups, gpu.thread()
    leader = gpu.block() % groups * COUNTED_REPLICATES
    start = edges[block]
    size = edges[block + 1] - start
    counts = gpu.shared(np.uint32, 0)
    for word in range(thread, 4 * max(size, WARP), THREADS):
        counts[word] = 0
    gpu.barrier()

    member = thread % COUNTED_REPLICATES
    if leader + member < count:
        replicate = replicates[leader + member]
        call = thread // COUNTED_REPLICATES
        left = np.int32(table[block * count + leader + member] - call * DRAWS_PER_CALL)
        while left > 0:
            low, high = position_words((key0, key1), replicate, start, call)
            for draw in range(DRAWS_PER_CALL):
                drawn = np.int64(
                    position(low if draw < FIELDS_PER_WORD else high, draw % FIELDS_PER_WORD, size)
                )
                if draw < left:
                    gpu.atomic_add(counts, 4 * drawn + (member & 3), 1 << 8 * (member >> 2))
            call += COUNT_LANES
            left = np.int32(left - COUNT_LANES * DRAWS_PER_CALL)

    # The warps share out the rows, 32 at a time, and then add their products in order.
    warp, lane = thread >> 5, thread & 31
    exchanged = gpu.shared(np.float64, COUNT_BYTES)
    products, loaded = gpu.registers(values, 4), gpu.registers(values, 8)
    for first_column in range(0, width, 8):
        gpu.barrier()
        for slot in range(4):
            products[slot] = 0.0
        column = first_column + (lane >> 2)
        for run in range(WARP * warp, size, THREADS):
            for step in range(8):
                row = run + 4 * step + (lane & 3)
                held = start + row - first_row
                inside = (column < width) & (row < size) & (held >= 0) & (held < rows)
                loaded[step] = values[held * width + column] if inside else 0.0
            for step in range(8):
                packed = counts[4 * (run + 4 * step + (lane & 3)) + (lane >> 2 & 3)] >> 8 * (lane >> 4)
                top, bottom = np.float64(np.int32(packed & 255)), np.float64(np.int32(packed >> 16 & 255))
                gpu.multiply_add(products, 0, top, bottom, loaded[step])
        for slot in range(4):
            exchanged[(4 * warp + slot) * WARP + lane] = products[slot]
        gpu.barrier()
        which, column = leader + (lane >> 2) + 8 * (warp >> 1), first_column + 2 * (lane & 3) + (warp & 1)
        if warp < 4 and which < count and column < width:
            total = 0.0
            for source in range(WARPS):
                total += exchanged[4 * source * WARP + thread]
            partials[(block * count + which) * width + column] = total


def block_edges(first_row: int, stop: int, n: int) -> np.ndarray:
    """The starts of the blocks that hold rows `first_row` to `stop`, then the end of the last."""
    start = block_around(first_row, n)[0]
    full = np.arange(start, min(stop, n - n % BLOCK_ROWS), BLOCK_ROWS, dtype=np.int64)
    short = [start + len(full) * BLOCK_ROWS]
    while short[-1] < stop:
        short.append(sum(block_around(short[-1], n)))
    return np.concatenate([full, short])


def draw_table(n: int, key: Key, edges: Array, replicates: Array) -> Array:
    """(blocks, replicates): the draws between consecutive `edges`."""
    blocks, count = len(edges) - 1, len(replicates)
    table = cupy.empty((blocks, count), np.int64)
    grid = ceil_div(ceil_div(blocks, WALK_BLOCKS) * count, THREADS)
    split_draws.launch(grid, edges, blocks, replicates, count, *map(np.uint64, key), n, table)
    return table


def _segment_sums(values: Array, first_row: int, n: int, key: Key, edges: Array, replicates: Array) -> Array:
    (rows, width), blocks, count = values.shape, len(edges) - 1, len(replicates)
    drawing = replicates, count, *map(np.uint64, key)
    table, partials = draw_table(n, key, edges, replicates), cupy.empty((blocks, count * width))
    arguments = edges, table, *drawing, values, first_row, rows, partials
    if width in GATHERS:
        grid = blocks * ceil_div(count, GATHER_REPLICATES)
        GATHERS[width].launch(grid, *arguments, shared_bytes=8 * BLOCK_ROWS * width)
    else:
        grid = blocks * ceil_div(count, COUNTED_REPLICATES)
        count_and_multiply.launch(grid, *arguments, width, shared_bytes=COUNT_BYTES + 8 * 4 * THREADS)
    return add_partials(partials).reshape(count, width)


def resampled_sums(values: Array, first_row: int, n: int, key: Key, replicates: np.ndarray) -> np.ndarray:
    (rows, width), first_row, n = values.shape, int(first_row), int(n)
    sums = np.zeros((len(replicates), width))
    if not (rows and sums.size):
        return sums
    # A block and a replicate take an entry of the table and a row of partials.
    pairs = SCRATCH_BYTES // (8 * (width + 1))
    segment = max(min(pairs // GATHER_REPLICATES, SEGMENT_BLOCKS), 1)
    with values.device:
        edges = cupy.asarray(block_edges(first_row, first_row + rows, n))
        numbers = cupy.asarray(np.ascontiguousarray(replicates, np.int64))
        for first in range(0, len(edges) - 1, segment):
            part = edges[first : first + segment + 1]
            batch = max(pairs // (len(part) - 1) // GATHER_REPLICATES, 1) * GATHER_REPLICATES
            for start in range(0, len(replicates), batch):
                chosen = slice(start, start + batch)
                sums[chosen] += _segment_sums(values, first_row, n, key, part, numbers[chosen]).get()
    return sums
