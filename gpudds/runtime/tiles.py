"""Read a shard a tile at a time. Algorithms read shards in no other way.

A shard is an array, or any object with `shape` and `dtype` whose row slices convert to NumPy arrays.
"""

from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np

from gpudds.runtime.worker import check_cancelled, current_device
from gpudds_kernels.arrays import CPU, KERNEL_DTYPES, Array, activated, device_of, is_array, to_device

SCRATCH_BYTES = {"cpu": 4 << 20, "cuda": 32 << 20}
"""The size of a tile that is copied, or of the scratch that is made from one."""

VIEW_VALUES = {"cpu": 1 << 24, "cuda": 1 << 40}
"""The most values in a tile that is read in place. It bounds the wait for Ctrl-C."""


def _readable(shard: Any) -> bool:
    if isinstance(shard, np.ndarray) and not shard.flags.aligned:
        return False
    return is_array(shard) and shard.dtype in KERNEL_DTYPES


def tiles(
    shard: Any, first_row: int = 0, *, scratch_columns: int = 0, min_rows: int = 1, align: int = 1
) -> Iterator[tuple[int, Array]]:
    """Yield each tile's global first row and its rows: 2-D, on this worker's device, of a kernel's type.

    `scratch_columns` is the number of float64 values that the caller makes for each row. Cuts fall on
    global multiples of `align`.
    """
    device = current_device()
    kind = CPU if device == CPU else "cuda"
    columns = max(prod(shard.shape[1:]), 1)
    in_place = _readable(shard) and device_of(shard) == device
    scratch_columns += 0 if in_place else columns
    rows = SCRATCH_BYTES[kind] // (8 * scratch_columns) if scratch_columns else VIEW_VALUES[kind] // columns
    rows = max(max(rows, min_rows) // align, 1) * align
    start, length = 0, shard.shape[0]
    while start < length:
        check_cancelled()
        stop = min(start + rows - (first_row + start) % align, length)
        tile = shard[start:stop]
        if not in_place:
            tile = tile if is_array(tile) else np.asarray(tile)
            tile = to_device(tile if _readable(tile) else _as_float64(tile), device)
        yield first_row + start, tile[:, None] if tile.ndim == 1 else tile
        start = stop


def _as_float64(tile: Array) -> Array:
    with activated(device_of(tile)):
        return tile.astype(np.float64)
