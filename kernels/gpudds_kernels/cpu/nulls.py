"""Missing values in many columns to a call. A column's bitmap has a bit set for each row that has a value.

A bitmap is given by where its first bit lies, which is eight times a byte's address plus the bit's number.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from gpudds_kernels.cpu.compiler import kernel, reads, writes
from gpudds_kernels.cpu.simd import I64, address, pointer, splat
from gpudds_kernels.cpu.texts import load_word
from gpudds_kernels.cpu.vectors import Columns, values_at

STEP = 32
"""Rows are taken this many at a time, while at least 64 are left, so that no load passes a bitmap's end."""


@intrinsic
def _load_byte(typing: Any, place: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.zext(builder.load(pointer(builder, arguments[0], ir.IntType(8))), I64)

    return types.int64(types.int64), build


@register_jitable(forceinline=True)
def _bit(place: int) -> int:
    return (_load_byte(place >> 3) >> (place & 7)) & 1


@register_jitable(forceinline=True)
def _bits(place: int) -> int:
    return (load_word(place >> 3) >> (place & 7)) & ((1 << STEP) - 1)


@intrinsic
def _fill_step(typing: Any, like: Any, source: Any, bits: Any, target: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(context.get_value_type(like.dtype), STEP)
        flags = builder.bitcast(
            builder.trunc(arguments[2], ir.IntType(STEP)), ir.VectorType(ir.IntType(1), STEP)
        )
        values = builder.load(pointer(builder, arguments[1], vector), align=1)
        filled = builder.select(flags, values, splat(builder, vector.element(np.nan), STEP))
        builder.store(filled, pointer(builder, arguments[3], vector), align=1)

    return types.void(like, types.int64, types.int64, types.int64), build


@kernel(writes, reads("i8"), reads("i8"), types.int64)
def fill(out: Any, addresses: Any, bitmaps: Any, rows: int) -> None:
    """Copy columns of floats, one after another, with NaN where they have no value."""
    for j in range(len(addresses)):
        source, bitmap, target, i = addresses[j], bitmaps[j], address(out) + j * rows * out.itemsize, 0
        while i + 64 <= rows:
            _fill_step(out, source + i * out.itemsize, _bits(bitmap + i), target + i * out.itemsize)
            i += STEP
        for k in range(i, rows):
            out[j * rows + k] = values_at(out, source)[k] if _bit(bitmap + k) else np.nan


@intrinsic
def _number_bits(typing: Any, like: Any, source: Any) -> Any:
    """A bit for each value of a step that is not NaN."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(context.get_value_type(like.dtype), STEP)
        values = builder.load(pointer(builder, arguments[1], vector), align=1)
        return builder.zext(
            builder.bitcast(builder.fcmp_ordered("==", values, values), ir.IntType(STEP)), I64
        )

    return types.int64(like, types.int64), build


@kernel(reads, reads("i8"), types.int64, reads("i8"))
def nulls_are_nan(like: Any, addresses: Any, rows: int, bitmaps: Any) -> bool:
    """Whether NaN lies under every null of some `Columns` of floats, as it does if they came from pandas."""
    for j in range(len(addresses)):
        source, bitmap, hidden, i = addresses[j], bitmaps[j], 0, 0
        while i + 64 <= rows and not hidden:
            hidden, i = _number_bits(like, source + i * like.itemsize) & ~_bits(bitmap + i), i + STEP
        while i < rows and not hidden:
            value = values_at(like, source)[i]
            hidden, i = np.int64(value == value) & ~_bit(bitmap + i), i + 1
        if hidden:
            return False
    return True


@kernel(reads, reads("i8"), types.int64, writes("?"))
def _clear_at_nan(like: Any, addresses: Any, rows: int, flags: Any) -> None:
    for first in addresses:
        values = values_at(like, first)
        for i in range(rows):
            flags[i] &= values[i] == values[i]


def clear_at_nan(columns: Columns, flags: np.ndarray) -> None:
    _clear_at_nan(*columns, flags)


@intrinsic
def _extract(typing: Any, bits: Any, mask: Any) -> Any:
    """The bits where `mask` has one, side by side; and their number."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pext = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(I64, [I64, I64]), "llvm.x86.bmi.pext.64"
        )
        return context.make_tuple(
            builder, signature.return_type, [builder.call(pext, arguments), builder.ctpop(arguments[1])]
        )

    return types.UniTuple(types.int64, 2)(types.int64, types.int64), build


@kernel(reads("i8"), reads("?"), reads("u1"), writes("u4", 2))
def compress(bitmaps: Any, mask: Any, bits: Any, out: Any) -> None:
    """Each row of `out`, with a word to spare, takes a bitmap's bits where `mask` holds. It needs BMI2."""
    for j in range(len(bitmaps)):
        i, done, waiting = 0, 0, 0
        while i < len(mask):
            if i + 64 <= len(mask):
                (kept, count), step = _extract(_bits(bitmaps[j] + i), _bits(8 * address(bits) + i)), STEP
            else:
                kept, count, step = _bit(bitmaps[j] + i) & mask[i], np.int64(mask[i]), 1
            waiting |= kept << (done & 31)
            out[j, np.uint64(done >> 5)] = waiting
            waiting >>= ((done & 31) + count) & 32
            i, done = i + step, done + count
        out[j, done >> 5] = waiting


@kernel(reads("i8"), reads("i8"), writes("u4", 2))
def gather(bitmaps: Any, positions: Any, out: Any) -> None:
    """Each row of `out` takes a bitmap's bits at `positions`."""
    for j in range(len(bitmaps)):
        for first in range(0, len(positions), 32):
            word = 0
            for k in range(min(len(positions) - first, 32)):
                word |= _bit(bitmaps[j] + positions[np.uint64(first + k)]) << k
            out[j, first >> 5] = word
