"""The Gram matrix of sparse rows. A warp builds part of one of its rows in shared memory.

The warp takes the data's rows that hold its column, in order. The entries of one row fall in different
columns, so its lanes add them at once with no atomics.
"""

import cupy
import numpy as np

from gpudds_kernels.arrays import Array
from gpudds_kernels.csr import SUM, Csr
from gpudds_kernels.cuda import compiler as gpu
from gpudds_kernels.cuda.launch import SCRATCH_BYTES, WARP, Pointer, ceil_div, kernel, multiprocessors
from gpudds_kernels.cuda.partials import add_partials
from gpudds_kernels.cuda.sparse_folds import fold
from gpudds_kernels.cuda.sparse_layout import by_columns, entry_rows, pointers

PANEL = 2048
"""The most columns that a warp holds. A multiprocessor has room for a dozen such warps."""

WARPS_PER_MULTIPROCESSOR = 64

_LISTS_BYTES = 3 * 8 * WARP


@kernel(WARP)
def add_gram_rows(
    data: Pointer,
    indices: Pointer,
    factors: Pointer,
    starts: Pointer,
    places: Pointer,
    colptr: Pointer,
    p: int,
    panel: int,
    shares: int,
    out: Pointer,
) -> None:
    """Add the lower triangle to `out`, which is (shares, p, p): each share takes part of every column.

    `factors`, `starts` and `places` list, by column, each entry's weighted value, its row's first entry and
    its own position.
    """
    lane, panels = gpu.thread(), (p + panel - 1) // panel
    left, column, share = gpu.block() % panels * panel, gpu.block() // panels % p, gpu.block() // panels // p
    if left > column:
        return
    width = min(panel, column + 1 - left)
    row_factors, row_starts = gpu.shared(np.float64, 0), gpu.shared(np.int64, 8 * WARP)
    row_stops, sums = gpu.shared(np.int64, 16 * WARP), gpu.shared(np.float64, _LISTS_BYTES)
    for j in range(lane, width, WARP):
        sums[j] = 0.0
    length = colptr[column + 1] - colptr[column]
    stop = colptr[column] + length * (share + 1) // shares
    for first in range(colptr[column] + length * share // shares, stop, WARP):
        if first + lane < stop:
            row_factors[lane] = factors[first + lane]
            row_starts[lane], row_stops[lane] = starts[first + lane], places[first + lane] + 1
        gpu.barrier()
        for row in range(min(WARP, stop - first)):
            for entry in range(row_starts[row] + lane, row_stops[row], WARP):
                j = indices[entry] - left
                if 0 <= j < width:
                    sums[j] = gpu.fused(row_factors[row], data[entry], sums[j])
            gpu.barrier()
    for j in range(lane, width, WARP):
        out[(share * p + column) * p + left + j] += sums[j]


def add_lower_gram(x: Csr, weights: Array, sums: Array, gram: Array) -> None:
    p, data = x.shape[1], x.data.astype(np.float64, copy=False)
    places, colptr = by_columns(x)
    rows = entry_rows(x)[places]
    factors = data[places] if weights is None else data[places] * weights[rows]
    sums += fold(Csr(factors, x.indices, colptr, len(x)), 1, SUM, np.float64(0))
    wanted = WARPS_PER_MULTIPROCESSOR * multiprocessors(x.data.device.id)
    shares = max(min(wanted // p, SCRATCH_BYTES // (8 * p * p), x.nnz // (p * WARP)), 1)
    out, panel = gram if shares == 1 else cupy.zeros((shares, p * p)), min(p, PANEL)
    add_gram_rows.launch(
        shares * p * ceil_div(p, panel),
        *(data, x.indices, factors, x.indptr[rows], places, colptr, p, panel, shares, out),
        shared_bytes=_LISTS_BYTES + 8 * panel,
    )
    if shares > 1:
        gram += add_partials(out).reshape(p, p)


def mirror_lower(gram: Array) -> None:
    gram += cupy.tril(gram, -1).T


def dense_block(x: Csr, slots: np.ndarray, width: int) -> Array:
    dense = cupy.zeros((len(x), width + 1))
    dense[entry_rows(x), cupy.asarray(slots)[x.indices]] = x.data
    return dense[:, :-1]


def only_columns(x: Csr, kept: np.ndarray) -> Csr:
    chosen = cupy.asarray(kept)[x.indices]
    return Csr(x.data[chosen], x.indices[chosen], pointers(chosen)[x.indptr], x.shape[1])
