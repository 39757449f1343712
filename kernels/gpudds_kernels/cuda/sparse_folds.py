"""Fold each sparse row with a team of threads, in a fixed order. Columns are the rows of the transpose."""

from typing import Any

import cupy
import numpy as np

from gpudds_kernels.arrays import Array
from gpudds_kernels.common.folds import folded
from gpudds_kernels.csr import SUM, Csr
from gpudds_kernels.cuda import compiler as gpu
from gpudds_kernels.cuda.launch import WARP, Kernel, Pointer, ceil_div, kernel
from gpudds_kernels.cuda.sparse_layout import entry_rows, transposed

THREADS = 256

ENTRIES_PER_THREAD = 4
"""A team grows until each thread has about this many of an average row's entries."""


def _folder(dtype: Any) -> Kernel:
    @kernel(THREADS)
    def fold_rows(
        data: Pointer,
        indices: Pointer,
        indptr: Pointer,
        rows: int,
        matrix: Pointer,
        k: int,
        how: int,
        start: Any,
        team_bits: int,
        width_bits: int,
        out: Pointer,
    ) -> None:
        """Fold each row's values, or with `k` above 0 their products with each column of `matrix`.

        Neighbouring threads take neighbouring columns, and then neighbouring entries.
        """
        thread, width, columns = gpu.thread(), 1 << width_bits, max(k, 1)
        panels = (columns + width - 1) >> width_bits
        place = gpu.block() // panels * THREADS + thread
        row, member = place >> (team_bits + width_bits), (place >> width_bits) & ((1 << team_bits) - 1)
        column = gpu.block() % panels * width + (thread & (width - 1))
        wanted = row < rows and column < columns
        total = start
        if wanted:
            entry, stop = indptr[row] + member, indptr[row + 1]
            while entry < stop:
                value = data[entry] * matrix[indices[entry] * k + column] if k else data[entry]
                total = folded(how, total, value)
                entry += 1 << team_bits
        totals = gpu.shared(dtype, 0)
        half = (1 << team_bits) >> 1
        while half:
            if half <= member < 2 * half:
                totals[thread] = total
            gpu.barrier()
            if member < half:
                total = folded(how, total, totals[thread + half * width])
            half >>= 1
        if wanted and member == 0:
            out[row * columns + column] = total

    return fold_rows


FOLDERS = {np.dtype(dtype): _folder(dtype) for dtype in (np.float64, np.int64, np.uint64)}


def fold_into(out: Array, x: Csr, how: int, start: np.generic, matrix: Array = None) -> None:
    """`out` and `matrix` are C-ordered, and of the type of `start`."""
    if not out.size:
        return
    k = 0 if matrix is None else matrix.shape[1]
    width = 1 << (min(max(k, 1), WARP) - 1).bit_length()
    team = min(1 << (max(x.nnz // (len(x) * ENTRIES_PER_THREAD), 1).bit_length() - 1), THREADS // width)
    data = x.data.astype(out.dtype, copy=False)
    FOLDERS[out.dtype].launch(
        ceil_div(len(x) * team * width, THREADS) * ceil_div(max(k, 1), width),
        *(data, x.indices, x.indptr, len(x), data if matrix is None else matrix, k, how, start),
        *(team.bit_length() - 1, width.bit_length() - 1, out),
        shared_bytes=8 * THREADS,
    )


def fold(x: Csr, axis: int, how: int, start: np.generic) -> Array:
    out = cupy.empty(x.shape[1 - axis], start.dtype)
    fold_into(out, x if axis else transposed(x), how, start)
    return out


def deviations(x: Csr, axis: int, centres: Array) -> Array:
    x = x if axis else transposed(x)
    apart = x.data - centres[entry_rows(x)]
    sums = [fold(x.with_data(values), 1, SUM, np.float64(0)) for values in (apart, apart * apart)]
    return cupy.stack([(x.indptr[1:] - x.indptr[:-1]).astype(np.float64), *sums])


def column_lengths(x: Csr) -> Array:
    return cupy.bincount(x.indices, minlength=x.shape[1])
