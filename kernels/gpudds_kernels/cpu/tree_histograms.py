"""One feature's histogram over a node's rows, at a cost that follows the rows and not the bins."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gpudds_kernels.cpu.emitting import step
from gpudds_kernels.cpu.simd import I64, address, load_vector, pointer, store_vector, zero_vector
from gpudds_kernels.cpu.tree_state import CHANNELS, NARROW, Scratch, Summary, Training

_BYTES = ir.VectorType(ir.IntType(8), 64)


@intrinsic
def _take_flags(typing: Any, place: Any) -> Any:
    """A bit for each of the 64 bytes at an address that is not 0. It clears them."""

    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        flags = pointer(builder, arguments[0], _BYTES)
        bits = builder.bitcast(builder.icmp_unsigned("!=", builder.load(flags, align=1), _BYTES(None)), I64)
        builder.store(_BYTES(None), flags, align=1)
        return bits

    return types.int64(types.int64), build


@intrinsic
def _count_bits(typing: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, _, arguments: builder.ctpop(*arguments)


@intrinsic
def _lowest_bit(typing: Any, bits: Any) -> Any:
    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.int64), build


@step
def planes_of(data: Training, feature: int) -> tuple[Any, Any, bool]:
    """A feature's low bytes, its high bytes, and whether it has any high bytes."""
    first, last = data.first_plane[feature], data.first_plane[feature + 1] - 1
    return data.codes[first], data.codes[last], last > first


@step
def code_of(planes: tuple[Any, Any, bool], row: Any) -> Any:
    low = np.int64(planes[0][row])
    return low | np.int64(planes[1][row]) << 8 if planes[2] else low


@step
def fill_histogram(planes: Any, rows: Any, outputs: int, stride: int, work: Scratch) -> None:
    bins, payloads = address(work.histogram), address(work.payloads)
    if stride == NARROW:
        four = zero_vector(4)
        for i in range(len(rows)):
            code = code_of(planes, rows[i])
            work.seen[code] = 1
            store_vector(load_vector(four, bins, code) + load_vector(four, payloads, i), bins, code)
        return
    two = zero_vector(2)
    for i in range(len(rows)):
        code = code_of(planes, rows[i])
        work.seen[code] = 1
        place = bins + 8 * stride * code
        store_vector(load_vector(two, place, 0) + load_vector(two, payloads, 2 * i), place, 0)
        for output in range(outputs):
            cell = np.uint64(i * outputs + output)
            work.histogram[np.uint64(stride * code + CHANNELS + work.channels[cell])] += work.amounts[cell]


@step
def list_occupied(bins: int, work: Scratch) -> int:
    """Write the codes that were seen, in order, from `work.occupied[1]` on, and count them.

    Writing eight at a time, needed or not, spares a small node from mispredicted branches.
    """
    count = 0
    for first in range(0, bins + 1, 64):
        bits = _take_flags(address(work.seen) + first)
        if bins > 255 and not bits:
            continue
        place = count + 1
        count += _count_bits(bits)
        while True:
            for k in range(8):
                work.occupied[np.uint64(place + k)] = first + _lowest_bit(bits)
                bits &= bits - 1
            place += 8
            if not bits:
                break
    return count


@step
def clear_histogram(occupied: Any, node: Summary, work: Scratch) -> None:
    if node.stride == NARROW:
        for k in range(len(occupied)):
            store_vector(zero_vector(4), address(work.histogram), occupied[k])
        return
    for k in range(len(occupied)):
        cells = work.histogram[occupied[k] * node.stride :]
        for cell in range(node.stride):
            cells[cell] = 0.0
