"""Read a sparse shard a tile at a time.

A sparse shard is a `Csr`, or any object with `shape`, `dtype` and `nnz` whose runs of rows are SciPy or CuPy
CSR matrices. Such an object's `nnz` only sizes its tiles, so an estimate will do.
"""

from collections.abc import Iterator
from typing import Any

from gpudds.runtime.device_memory import shrinkage
from gpudds.runtime.worker import check_cancelled, current_device
from gpudds_kernels.arrays import Compressed, device_of
from gpudds_kernels.csr import Csr
from gpudds_kernels.sparse_operations import canonical, viewed

VIEWED_ENTRIES = {"cpu": 1 << 24, "cuda": 1 << 25}
"""About the most stored values in a tile that is read in place. Kernels make scratch in proportion."""

COPIED_ENTRIES = 1 << 22


def is_sparse(shard: Any) -> bool:
    return hasattr(shard, "nnz")


def as_csr(shard: Any, rows: slice = slice(None)) -> Csr:
    """Some or all of a sparse shard's rows at once, on this worker's device."""
    part = shard[rows]
    if isinstance(part, Csr):
        return part.on(current_device())
    return canonical(viewed(part.tocsr()).on(current_device()))


def sparse_tile_rows(shard: Any) -> int:
    device = current_device()
    in_place = isinstance(shard, Compressed) and device_of(shard) == device
    entries = VIEWED_ENTRIES[device.partition(":")[0]] if in_place else COPIED_ENTRIES
    return max(entries // shrinkage() * shard.shape[0] // max(shard.nnz, shard.shape[0], 1), 1)


def sparse_tiles(shard: Any, first_row: int = 0, most_rows: int | None = None) -> Iterator[tuple[int, Csr]]:
    """Yield each tile's global first row and its rows, on this worker's device."""
    rows = min(sparse_tile_rows(shard), most_rows or shard.shape[0]) or 1
    for start in range(0, shard.shape[0], rows):
        check_cancelled()
        yield first_row + start, as_csr(shard, slice(start, min(start + rows, shard.shape[0])))
