"""Turn values into the codes of their bins, a thread for each value."""

import cupy
import numpy as np

from gpudds_kernels.arrays import Array
from gpudds_kernels.cuda import compiler as gpu
from gpudds_kernels.cuda.launch import Pointer, ceil_div, kernel
from gpudds_kernels.forest_operations import Binning

THREADS = 128


@kernel(THREADS)
def write_codes(
    x: Pointer,
    n: int,
    p: int,
    row_step: int,
    column_step: int,
    first_bin: Pointer,
    first_plane: Pointer,
    cuts: Pointer,
    out: Pointer,
) -> None:
    item = gpu.block() * THREADS + gpu.thread()
    if item < n * p:
        feature = item // n
        row = item - feature * n
        value = np.float64(x[row * row_step + feature * column_step])
        low, high = first_bin[feature], first_bin[feature + 1]
        while low < high:
            middle = (low + high) >> 1
            if value <= cuts[middle]:
                high = middle
            else:  # A NaN passes every cut, even the last.
                low = middle + 1
        code = low - first_bin[feature]
        for plane in range(first_plane[feature], first_plane[feature + 1]):
            out[plane * n + row] = code & 255
            code >>= 8


def bin_rows(x: Array, binning: Binning, out: Array) -> None:
    steps = (stride // x.itemsize for stride in x.strides)
    tables = map(cupy.asarray, (binning.first_bin, binning.first_plane, binning.cuts))
    write_codes.launch(ceil_div(x.size, THREADS), x, *x.shape, *steps, *tables, out)
