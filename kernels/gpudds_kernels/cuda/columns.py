"""Counts, sums and sums of squares of columns. A thread sums one column over one group of rows."""

import cupy

from gpudds_kernels.arrays import Array
from gpudds_kernels.cuda import compiler as gpu
from gpudds_kernels.cuda.launch import Pointer, ceil_div, kernel, multiprocessors
from gpudds_kernels.cuda.partials import add_partials

THREADS = 128
RESIDENT_THREADS = 2048
LEAST_ROWS = 32
"""With fewer rows a thread, the partial sums would weigh as much as the data."""


@kernel(THREADS, RESIDENT_THREADS // 2)
def sum_groups(
    x: Pointer,
    row_stride: int,
    column_stride: int,
    rows: int,
    columns: int,
    groups: int,
    origin: Pointer,
    skip_nan: int,
    partials: Pointer,
) -> None:
    place = gpu.block() * THREADS + gpu.thread()
    if place < groups * columns:
        # Neighbouring threads read neighbouring memory, in either order of storage.
        if abs(row_stride) < abs(column_stride):
            group, column = place % groups, place // groups
        else:
            group, column = place // columns, place % columns
        shift, count, total, square = origin[column], 0.0, 0.0, 0.0
        for row in range(group, rows, groups):
            term = x[row * row_stride + column * column_stride] - shift
            if term == term or not skip_nan:
                count += 1.0
                total += term
                square += term * term
        first = 3 * group * columns + column
        partials[first], partials[first + columns], partials[first + 2 * columns] = count, total, square


def column_sums(x: Array, origin: Array | None, skip_nan: bool) -> Array:
    rows, columns = x.shape
    with x.device:
        wanted = ceil_div(multiprocessors(x.device.id) * RESIDENT_THREADS, columns)
        groups = min(wanted, ceil_div(rows, LEAST_ROWS))
        origin, partials = (
            cupy.zeros(columns) if origin is None else origin,
            cupy.empty((groups, 3 * columns)),
        )
        strides = (stride // x.itemsize for stride in x.strides)
        blocks = ceil_div(groups * columns, THREADS)
        sum_groups.launch(blocks, x, *strides, rows, columns, groups, origin, int(skip_nan), partials)
        return add_partials(partials).reshape(3, columns)
