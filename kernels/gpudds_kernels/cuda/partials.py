"""Add the partial sums of thread blocks in a fixed order, so that two runs give the same bits."""

import cupy

from gpudds_kernels.arrays import Array
from gpudds_kernels.cuda import compiler as gpu
from gpudds_kernels.cuda.launch import Pointer, ceil_div, kernel

THREADS = 128
FAN_IN = 16


@kernel(THREADS)
def add_groups(partials: Pointer, rows: int, width: int, out: Pointer) -> None:
    """Row i of `out` is the sum of the i-th group of `FAN_IN` rows."""
    place = gpu.block() * THREADS + gpu.thread()
    first = place // width * FAN_IN
    if first < rows:
        column = place % width
        total = 0.0
        for step in range(FAN_IN):
            if first + step < rows:
                total += partials[(first + step) * width + column]
        out[place] = total


def add_partials(partials: Array) -> Array:
    """The column sums of a C-ordered float64 matrix. A column's bits depend on that column alone."""
    rows, width = partials.shape
    while rows > 1:
        out = cupy.empty((ceil_div(rows, FAN_IN), width))
        add_groups.launch(ceil_div(out.size, THREADS), partials, rows, width, out)
        partials, rows = out, len(out)
    return partials[0]
