"""Copy the rows that a filter keeps, from many columns to a call."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpudds_kernels.cpu.compiler import kernel, reads, writes
from gpudds_kernels.cpu.simd import I64, LANES, LINE, address, pointer
from gpudds_kernels.cpu.vectors import Columns, values_at

SPARE_BYTES = LINE
"""An output has this much room after its last column."""


@kernel(writes, reads("i8"), reads("i8"))
def _gather(out: Any, addresses: Any, positions: Any) -> None:
    for j in range(len(addresses)):
        values, column = values_at(out, addresses[j]), out[j * len(positions) :]
        for i in range(len(positions)):
            column[i] = values[positions[i]]


def gather(columns: Columns, positions: np.ndarray, out: Any) -> None:
    """Fill the buffer `out` with the values at `positions`, which are in range, one column after another."""
    _gather(np.frombuffer(out, f"u{columns.like.itemsize}"), columns.addresses, positions)


@intrinsic
def _compress_line(typing: Any, like: Any, source: Any, bits: Any, target: Any) -> Any:
    """Write a whole line, that starts with the values whose bits are set. Gives their number."""
    width = like.dtype.bitwidth
    lanes = 8 * LINE // width
    vector, word = ir.VectorType(ir.IntType(width), lanes), ir.IntType(lanes)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = builder.load(pointer(builder, arguments[1], vector), align=1)
        flags = builder.load(pointer(builder, arguments[2], word), align=1)
        mask = builder.bitcast(flags, ir.VectorType(ir.IntType(1), lanes))
        compress = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(vector, [vector, vector, mask.type]),
            f"llvm.x86.avx512.mask.compress.v{lanes}i{width}",
        )
        kept = builder.call(compress, [values, values, mask])
        builder.store(kept, pointer(builder, arguments[3], vector), align=1)
        return builder.ctpop(builder.zext(flags, I64))

    return types.int64(like, types.int64, types.int64, types.int64), build


@kernel(writes, reads("i8"), reads("?"), reads("u1"))
def _compress(out: Any, addresses: Any, mask: Any, bits: Any) -> None:
    lanes, done = LINE // out.itemsize, 0
    for first in addresses:
        for line in range(len(mask) // lanes):
            target = address(out) + done * out.itemsize
            done += _compress_line(out, first + line * LINE, address(bits) + line * (lanes >> 3), target)
        for i in range(len(mask) // lanes * lanes, len(mask)):
            out[done] = values_at(out, first)[i]
            done += mask[i]


def can_compress(dtype: np.dtype, share: float) -> bool:
    """Whether `compress` beats `gather`, with this `share` of the rows kept. It needs AVX-512."""
    return LANES == 8 and dtype.itemsize >= 4 and share * LINE >= dtype.itemsize


def compress(columns: Columns, mask: np.ndarray, bits: np.ndarray, out: Any) -> None:
    """`gather`, of the rows where a contiguous `mask` holds. `bits` is that mask, packed from the low bit."""
    _compress(np.frombuffer(out, f"u{columns.like.itemsize}"), columns.addresses, mask, bits)
