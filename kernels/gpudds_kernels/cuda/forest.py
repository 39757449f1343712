"""Send rows down a tree, a thread for each row."""

import numpy as np

from gpudds_kernels.arrays import Array
from gpudds_kernels.common.tree_steps import child
from gpudds_kernels.cuda import compiler as gpu
from gpudds_kernels.cuda.launch import Pointer, ceil_div, kernel

THREADS = 128


@kernel(THREADS)
def walk_down(
    x: Pointer, n: int, row_step: int, column_step: int, thresholds: Pointer, nodes: Pointer, leaves: Pointer
) -> None:
    row = gpu.block() * THREADS + gpu.thread()
    if row < n:
        place, after = np.int64(-1), np.int64(0)
        while after != place:
            place = after
            left, question = np.int64(nodes[4 * place + 2]), np.int64(nodes[4 * place + 3])
            value = np.float64(x[row * row_step + (question >> 1) * column_step])
            after = child(value, thresholds[2 * place], left, question)
        leaves[row] = place


@kernel(THREADS)
def add_entries(
    out: Pointer,
    n: int,
    width: int,
    leaves: Pointer,
    wanted: Pointer,
    starts: Pointer,
    slots: Pointer,
    values: Pointer,
) -> None:
    row = gpu.block() * THREADS + gpu.thread()
    if row < n and wanted[row]:
        leaf = np.int64(leaves[row])
        for entry in range(starts[leaf], starts[leaf + 1]):
            out[row * width + np.int64(slots[entry])] += values[entry]


def find_leaves(x: Array, nodes: Array, leaves: Array) -> None:
    steps = (stride // x.itemsize for stride in x.strides)
    walk_down.launch(ceil_div(len(x), THREADS), x, len(x), *steps, nodes.view(np.float64), nodes, leaves)


def add_leaves(leaves: Array, wanted: Array, starts: Array, slots: Array, values: Array, out: Array) -> None:
    add_entries.launch(ceil_div(len(out), THREADS), out, *out.shape, leaves, wanted, starts, slots, values)
