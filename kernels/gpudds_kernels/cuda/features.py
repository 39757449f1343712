"""What the bootstrap sums: products of columns, totals by cluster, and the codes of labels."""

import cupy
import numpy as np

from gpudds_kernels.arrays import Array
from gpudds_kernels.cuda import compiler as gpu
from gpudds_kernels.cuda.launch import WARP, Pointer, ceil_div, kernel
from gpudds_kernels.resampling import ABSENT, MIXED

THREADS = 128


def pair_products(x: Array, shift: np.ndarray, pairs: np.ndarray) -> Array:
    with x.device:
        z = cupy.ones((len(x), x.shape[1] + 1))
        cupy.subtract(x, cupy.asarray(shift), out=z[:, :-1])
        left, right = (cupy.asarray(side % z.shape[1]) for side in pairs.T)
        return cupy.ascontiguousarray(z.take(left, axis=1) * z.take(right, axis=1))


@kernel(THREADS)
def add_runs(
    values: Pointer, width: int, order: Pointer, starts: Pointer, runs: int, groups: Pointer, totals: Pointer
) -> None:
    """A warp adds up one group's rows: `order[starts[run] : starts[run + 1]]`."""
    run, lane = (gpu.block() * THREADS + gpu.thread()) // WARP, gpu.thread() % WARP
    if run < runs:
        for column in range(width):
            total = 0.0
            for place in range(starts[run] + lane, starts[run + 1], WARP):
                total += values[order[place] * width + column]
            distance = WARP // 2
            while distance:
                total += gpu.shuffle(total, lane ^ distance)
                distance >>= 1
            if lane == 0:
                totals[groups[order[starts[run]]] * width + column] += total


def add_to_groups(values: Array, groups: Array, totals: Array) -> None:
    """Sorting the rows by group fixes the order of the sums, which atomic additions would not."""
    with values.device:
        order = cupy.argsort(groups)
        ordered = groups[order]
        begins = cupy.ones(len(groups) + 1, bool)
        begins[1:-1] = ordered[1:] != ordered[:-1]
        starts = cupy.flatnonzero(begins)
        runs = len(starts) - 1
        add_runs.launch(
            ceil_div(runs * WARP, THREADS), values, values.shape[1], order, starts, runs, groups, totals
        )


def common_labels(groups: Array, labels: Array, count: int) -> np.ndarray:
    with groups.device:
        found = cupy.full(count, ABSENT, np.int32)
        found[groups] = labels
        found[groups[found.take(groups) != labels]] = MIXED
        return found.get()


def factorize(labels: Array) -> tuple[np.ndarray, Array]:
    with labels.device:
        distinct, codes = cupy.unique(labels, return_inverse=True)
        return distinct.get(), codes
