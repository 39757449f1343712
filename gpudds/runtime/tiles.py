"""Read a shard a tile at a time. Algorithms read shards in no other way.

A shard is an array, or any object with a `shape` whose row slices are arrays or convert to NumPy arrays.
One whose `on_disk` is true is read a tile ahead of a GPU.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np

from gpudds.runtime.device_memory import shrinkage
from gpudds.runtime.sparse_tiles import COPIED_ENTRIES, is_sparse, sparse_tiles
from gpudds.runtime.worker import check_cancelled, current_device
from gpudds_kernels.arrays import CPU, KERNEL_DTYPES, Array, activated, device_of, is_array, to_device

SCRATCH_BYTES = {"cpu": 4 << 20, "cuda": 32 << 20}
"""The size of a tile that is copied, or of the scratch that is made from one."""

VIEW_VALUES = {"cpu": 1 << 24, "cuda": 1 << 30}
"""The most values in a tile that is read in place. It bounds the wait for Ctrl-C.

CuPy gives cuBLAS its sizes, and counts a mask, in 32 bits.
"""

STEPS_PER_CALL = {"cpu": 1 << 28, "cuda": 1 << 36}
"""The most inner-loop steps that one kernel call should take, to bound that wait too."""


def _device_kind() -> str:
    return current_device().partition(":")[0]


def scratch_values() -> int:
    """The number of float64 values in this worker's scratch."""
    return SCRATCH_BYTES[_device_kind()] // (8 * shrinkage())


def view_values() -> int:
    """A kernel's own scratch grows with its tile, so these tiles shrink too when memory is short."""
    return VIEW_VALUES[_device_kind()] if shrinkage() == 1 else scratch_values()


def _readable(shard: Any) -> bool:
    if isinstance(shard, np.ndarray) and not shard.flags.aligned:
        return False
    return is_array(shard) and shard.dtype in KERNEL_DTYPES


def tiles(
    shard: Any, first_row: int = 0, *, scratch_columns: int = 0, min_rows: int = 1, align: int = 1
) -> Iterator[tuple[int, Array]]:
    """Yield each tile's global first row and its rows: 2-D, on this worker's device, of a kernel's type.

    `scratch_columns` is the number of float64 values that the caller makes for each row. Cuts fall on
    global multiples of `align`. A sparse shard gives `Csr` tiles, cut anywhere.
    """
    device = current_device()
    if is_sparse(shard):  # Scratch may be as large as the stored values, so that a tile repays its merge.
        room = max(scratch_values(), min(shard.nnz, COPIED_ENTRIES))
        yield from sparse_tiles(
            shard, first_row, max(room // scratch_columns, min_rows) if scratch_columns else None
        )
        return
    columns = max(prod(shard.shape[1:]), 1)
    in_place = _readable(shard) and device_of(shard) == device
    scratch_columns += 0 if in_place else columns
    rows = scratch_values() // scratch_columns if scratch_columns else view_values() // columns
    rows = max(max(rows, min_rows) // align, 1) * align
    length = shard.shape[0]
    cuts = [0, *range(rows - first_row % align, length, rows), length] if length else []
    # CPU workers fill the cores, so a reader thread would slow them; the system reads ahead for them.
    ahead = device != CPU and len(cuts) > 2 and getattr(shard, "on_disk", False)
    read = _read_ahead if ahead else _read_in_turn
    for start, tile in read(shard, cuts):
        check_cancelled()
        if not in_place:
            tile = as_array(tile)
            tile = to_device(tile if _readable(tile) else _as_float64(tile), device)
        yield first_row + start, tile[:, None] if tile.ndim == 1 else tile


def _read_in_turn(shard: Any, cuts: list[int]) -> Iterator[tuple[int, Any]]:
    return ((start, shard[start:stop]) for start, stop in pairwise(cuts))


def _read_ahead(shard: Any, cuts: list[int]) -> Iterator[tuple[int, Array]]:
    """Another thread reads the next tile while this one moves to the device and is worked on."""
    with ThreadPoolExecutor(1, "gpudds-reader") as reader:
        reads = ((start, reader.submit(as_array, rows)) for start, rows in _read_in_turn(shard, cuts))
        start, tile = next(reads)
        for following in reads:
            yield start, tile.result()
            start, tile = following
        yield start, tile.result()


def _as_float64(tile: Array) -> Array:
    with activated(device_of(tile)):
        return tile.astype(np.float64)


def as_array(shard: Any) -> Array:
    """All of a shard's rows at once, where they are."""
    if is_sparse(shard):
        raise TypeError("this function does not take sparse data; toarray() makes it dense, if that fits")
    rows = shard if is_array(shard) else shard[:]
    return rows if is_array(rows) else np.asarray(rows)


def batches(count: int, steps_each: int, least: int = 1) -> Iterator[slice]:
    """Cut `count` items of work into one kernel call's worth at a time."""
    size = max(STEPS_PER_CALL[_device_kind()] // max(steps_each, 1), least)
    for start in range(0, count, size):
        check_cancelled()
        yield slice(start, min(start + size, count))
