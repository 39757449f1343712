"""Assign rows to centres and update the clusters' totals, in one kernel.

A block takes a tile of the rows that have no slack left, one for each thread. Slabs of the rows and of the
centres pass through shared memory, and a thread keeps its distances to a group of centres in registers. The
block then moves the rows that changed cluster between its own totals, in row order and with no atomics, so
two runs give the same bits.
"""

import math
from collections.abc import Iterator

import cupy
import numpy as np
from numba.extending import register_jitable

from gpudds_kernels.arrays import Array
from gpudds_kernels.cuda import compiler as gpu
from gpudds_kernels.cuda.launch import SCRATCH_BYTES, Pointer, ceil_div, kernel, multiprocessors
from gpudds_kernels.cuda.partials import add_partials
from gpudds_kernels.kmeans import CLOSER, Bounds

THREADS = 128
RESIDENT_BLOCKS = 3
GROUP = 16
SLAB = 16
"""Columns at a time. A row of a slab is padded by one value, which keeps the threads on different banks."""

_CENTRES = 8 * THREADS * (SLAB + 1)
_STARTS = _CENTRES + 8 * GROUP * SLAB
_MOVES = _STARTS + 8 * THREADS
_LABELS = _MOVES + 8 * 3 * THREADS
SHARED_BYTES = _LABELS + 4 * 2 * THREADS


@register_jitable(forceinline=True)
def _measure_group(
    x: Pointer,
    strides: tuple[int, int],
    rows: int,
    centres: Pointer,
    first: int,
    k: int,
    p: int,
    squares: Pointer,
) -> None:
    """Set `squares` to this thread's squared distances to the centres from `first` on.

    The whole block calls it. The tile has `rows` rows, whose offsets in `x` are in shared memory.
    """
    slab, group = gpu.shared(np.float64, 0), gpu.shared(np.float64, _CENTRES)
    starts, me = gpu.shared(np.int64, _STARTS), gpu.thread()
    for j in range(GROUP):
        squares[j] = 0.0
    for left in range(0, p, SLAB):
        width = min(SLAB, p - left)
        gpu.barrier()
        # Neighbouring threads read neighbouring memory, in either order of storage.
        if abs(strides[0]) < abs(strides[1]):
            for column in range(width if me < rows else 0):
                slab[me * (SLAB + 1) + column] = x[starts[me] + (left + column) * strides[1]]
        elif me % SLAB < width:
            column = me % SLAB
            for row in range(me // SLAB, rows, THREADS // SLAB):
                slab[row * (SLAB + 1) + column] = x[starts[row] + (left + column) * strides[1]]
        for place in range(me, GROUP * SLAB, THREADS):
            j, column = place // SLAB, place % SLAB
            if column < width:
                group[column * GROUP + j] = centres[min(first + j, k - 1) * p + left + column]
        gpu.barrier()
        for column in range(width if me < rows else 0):
            value = slab[me * (SLAB + 1) + column]
            for j in range(GROUP):
                difference = value - group[column * GROUP + j]
                squares[j] = gpu.fused(difference, difference, squares[j])


@register_jitable(forceinline=True)
def _move_rows(
    x: Pointer, stride: int, rows: int, centres: Pointer, p: int, totals: Pointer, base: int
) -> None:
    """Each total has one owner: a thread has a column, for the clusters whose low bits match its own."""
    starts, moves = gpu.shared(np.int64, _STARTS), gpu.shared(np.float64, _MOVES)
    changes, lanes = gpu.shared(np.int32, _LABELS), THREADS
    while lanes >= 2 * (p + 2):
        lanes //= 2
    part, mask = gpu.thread() // lanes, THREADS // lanes - 1
    for entry in range(2 * rows):
        j = np.int64(changes[entry])
        if j >= 0 and j & mask == part:
            row = entry >> 1
            weight = moves[3 * row + 2] if entry & 1 else -moves[3 * row + 2]
            for column in range(gpu.thread() % lanes, p + 2, lanes):
                if column < p:
                    value = x[starts[row] + column * stride] - centres[j * p + column]
                else:
                    value = 1.0 if column == p else moves[3 * row + (entry & 1)]
                totals[base + j * (p + 2) + column] += weight * value


@kernel(THREADS, THREADS * RESIDENT_BLOCKS)
def assign_rows(
    x: Pointer,
    row_stride: int,
    column_stride: int,
    listed: Pointer,
    count: int,
    centres: Pointer,
    k: int,
    p: int,
    labels: Pointer,
    slack: Pointer,
    weights: Pointer,
    costs: Pointer,
    totals: Pointer,
    tallies: Pointer,
    has_slack: int,
    has_weights: int,
    has_costs: int,
    has_totals: int,
    offset: int,
) -> None:
    """`approach` if there are costs, else `assign`."""
    starts, moves = gpu.shared(np.int64, _STARTS), gpu.shared(np.float64, _MOVES)
    changes, squares, me = gpu.shared(np.int32, _LABELS), gpu.registers(centres, GROUP), gpu.thread()
    moved = lost = 0
    for top in range(gpu.block() * THREADS, count, gpu.blocks() * THREADS):
        rows, row = min(THREADS, count - top), min(top + me, count - 1)
        if has_slack:
            row = listed[row]
        gpu.barrier()
        starts[me] = row * row_stride
        old, new, best, second, before = np.int64(labels[row]), -1, math.inf, math.inf, 0.0
        for first in range(0, k, GROUP):
            _measure_group(x, (row_stride, column_stride), rows, centres, first, k, p, squares)
            for j in range(GROUP):
                square = squares[j] if first + j < k else math.inf
                before = square if first + j == old else before
                if square < best * CLOSER:
                    new, best, square = first + j, square, best
                second = square if square < second else second
        weight, changed = weights[row] if has_weights else 1.0, me < rows and new != old
        if me < rows:
            if not has_costs:
                labels[row] = new
            elif best < costs[row] * CLOSER:
                labels[row], costs[row] = offset + new, best
            moved += changed and weight > 0
            lost += new < 0
            if has_slack:  # Rounded down, whatever its size.
                room = min(math.sqrt(second), 1e38) * (1 - 2.0**-20) - math.sqrt(best)
                slack[row] = max(room, 0.0) * (1 - 2.0**-22) - 1e-37
        if has_totals:
            changes[2 * me], changes[2 * me + 1] = old if changed else -1, new if changed else -1
            moves[3 * me], moves[3 * me + 1], moves[3 * me + 2] = before, best, weight
            gpu.barrier()
            _move_rows(x, column_stride, rows, centres, p, totals, gpu.block() * k * (p + 2))
    if moved:
        gpu.atomic_add(tallies, 0, moved)
    if lost:
        gpu.atomic_add(tallies, 1, lost)


@kernel(THREADS, THREADS * RESIDENT_BLOCKS)
def write_distances(
    x: Pointer, row_stride: int, column_stride: int, n: int, centres: Pointer, k: int, p: int, out: Pointer
) -> None:
    squares, me, top = gpu.registers(centres, GROUP), gpu.thread(), gpu.block() * THREADS
    gpu.shared(np.int64, _STARTS)[me] = (top + me) * row_stride
    for first in range(0, k, GROUP):
        _measure_group(x, (row_stride, column_stride), min(THREADS, n - top), centres, first, k, p, squares)
        for j in range(GROUP):
            if top + me < n and first + j < k:
                out[(top + me) * k + first + j] = math.sqrt(squares[j])


def _floats(x: Array) -> Iterator[tuple[slice, Array, list[int]]]:
    """Runs of rows, with their strides in elements. Integers are converted a run at a time."""
    height = len(x) if x.dtype.kind == "f" else max(SCRATCH_BYTES // (8 * x.shape[1]), 1)
    for start in range(0, len(x), max(height, 1)):
        tile = x[start : start + height]
        tile = tile if x.dtype.kind == "f" else tile.astype(np.float64)
        yield slice(start, start + height), tile, [stride // tile.itemsize for stride in tile.strides]


def _without_slack(labels: Array, slack: Array, drift: Array) -> Array:
    left = slack - drift[labels]
    slack[...] = left * (1 - 2.0**-22) - 1e-37
    return cupy.flatnonzero(~(left > 0) | (labels < 0))


def assign(
    x: Array,
    centres: np.ndarray,
    labels: Array,
    bounds: Bounds | None,
    weights: Array | None,
    totals: np.ndarray | None,
    costs: Array | None = None,
    offset: int = 0,
) -> tuple[int, int]:
    (k, p), most = centres.shape, multiprocessors(x.device.id) * RESIDENT_BLOCKS
    with x.device:
        points, tallies = cupy.asarray(centres), cupy.zeros(2, np.int64)
        for rows, tile, strides in _floats(x):
            if bounds is None:  # The kernel does not touch the arrays that stand in for absent ones.
                slack, listed, count = cupy.empty(1, np.float32), tallies, len(tile)
            else:
                slack = bounds.slack[rows]
                count = len(listed := _without_slack(labels[rows], slack, cupy.asarray(bounds.drift)))
            if not count:
                continue
            room = most if totals is None else max(4 * SCRATCH_BYTES // totals.nbytes, 1)
            blocks = min(ceil_div(count, THREADS), most, room)
            partials = points if totals is None else cupy.zeros((blocks, totals.size))
            assign_rows.launch(
                blocks,
                *(tile, *strides, listed, count, points, k, p, labels[rows], slack),
                *(points if values is None else values[rows] for values in (weights, costs)),
                *(partials, tallies),
                *(int(value is not None) for value in (bounds, weights, costs, totals)),
                offset,
                shared_bytes=SHARED_BYTES,
            )
            if totals is not None:
                with np.errstate(all="ignore"):
                    totals += add_partials(partials).get().reshape(totals.shape)
        moved, lost = tallies.tolist()
    return moved, lost


def approach(x: Array, centres: np.ndarray, first: int, labels: Array, costs: Array) -> int:
    return assign(x, centres, labels, None, None, None, costs, first)[1]


def distances(x: Array, centres: np.ndarray, out: Array) -> None:
    with x.device:
        points = cupy.asarray(centres)
        for rows, tile, strides in _floats(x):
            arguments = tile, *strides, len(tile), points, *centres.shape, out[rows]
            write_distances.launch(ceil_div(len(tile), THREADS), *arguments, shared_bytes=SHARED_BYTES)
