"""Copy chosen rows out of several arrays. It moves bytes, so one compilation serves every type."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpudds_kernels.cpu.compiler import kernel, reads
from gpudds_kernels.cpu.simd import pointer


@intrinsic
def _copy(typing: Any, target: Any, source: Any, size: Any) -> Any:
    """`memcpy`. With a constant size it is one load and one store."""

    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        target, source = (pointer(builder, address, ir.IntType(8)) for address in arguments[:2])
        cgutils.raw_memcpy(builder, target, source, arguments[2], 1)

    return types.void(types.int64, types.int64, types.int64), build


@kernel(reads("i8", 2), reads("i8"), types.int64, types.int64, types.int64)
def _gather(table: Any, positions: Any, columns: int, item: int, target: int) -> None:
    """A row of `table` holds a shard's first row, its address and its two strides."""
    for i in range(len(positions)):
        row, k, count = positions[i], np.uint64(0), len(table)
        while count > 1:  # A search without branches, since random positions would defeat their prediction.
            half = np.uint64(count >> 1)
            k += half & np.uint64((table[k + half, 0] - row - 1) >> 63)
            count -= count >> 1
        source, stride = table[k, 1] + (row - table[k, 0]) * table[k, 2], table[k, 3]
        if columns == 1 and item == 8:
            _copy(target, source, 8)
        elif stride == item:
            _copy(target, source, columns * item)
        else:
            for j in range(columns):
                if item == 8:
                    _copy(target + 8 * j, source + j * stride, 8)
                else:
                    _copy(target + item * j, source + j * stride, item)
        target += columns * item


def gather_rows(shards: Sequence[np.ndarray], positions: np.ndarray, out: np.ndarray) -> None:
    table, start = [], 0
    for shard in shards:
        table.append((start, shard.ctypes.data, *shard.strides, shard.itemsize)[:4])
        start += len(shard)
    positions, columns = np.ascontiguousarray(positions, np.int64), out.shape[1] if out.ndim == 2 else 1
    _gather(np.array(table, np.int64), positions, columns, out.itemsize, out.ctypes.data)
