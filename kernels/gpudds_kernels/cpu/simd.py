"""Vector registers for Numba code: their width, aligned scratch, and a small vector type."""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_jitable, register_model

from gpudds_kernels.cpu.compiler import TARGET

LANES = 8 if "+avx512f" in TARGET[2].split(",") else 4
"""float64 values in a vector. LLVM splits the vectors where the registers are narrower."""

LINE = 64
"""Bytes in a cache line."""

F64 = ir.DoubleType()
I32 = ir.IntType(32)
I64 = ir.IntType(64)


@register_jitable
def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


@register_jitable
def padded_width(columns: int) -> int:
    """An odd number of whole cache lines, so that a column's rows spread over all the cache's sets."""
    return round_up(columns, 8) | 8


@intrinsic
def address(typing: Any, array: Any) -> Any:
    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return builder.ptrtoint(context.make_array(array)(context, builder, arguments[0]).data, I64)

    return types.int64(array), build


@intrinsic
def keep_alive(typing: Any, arrays: Any) -> Any:
    """Numba frees an array after its last mention, so name it again after the last use of its address."""
    return types.void(arrays), lambda context, builder, signature, arguments: None


@register_jitable
def aligned_zeros(rows: int, columns: int) -> np.ndarray:
    """A float64 matrix that starts on a cache line."""
    flat = np.zeros(rows * columns + LINE // 8)
    start = -address(flat) % LINE // 8
    return flat[start : start + rows * columns].reshape(rows, columns)


def pointer(builder: ir.IRBuilder, address: ir.Value, pointee: ir.Type) -> ir.Value:
    return builder.inttoptr(address, pointee.as_pointer())


def splat(builder: ir.IRBuilder, scalar: ir.Value, lanes: int = LANES) -> ir.Value:
    empty = ir.VectorType(scalar.type, lanes)(ir.Undefined)
    first = builder.insert_element(empty, scalar, I32(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(I32, lanes)([0] * lanes))


def multiply_add(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    signature = ir.FunctionType(a.type, [a.type] * 3)
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.fmuladd.v{a.type.count}f64")
    return builder.call(function, [a, b, c])


def emit_prefetch(builder: ir.IRBuilder, address: ir.Value, locality: int = 2) -> None:
    byte_pointer = ir.IntType(8).as_pointer()
    signature = ir.FunctionType(ir.VoidType(), [byte_pointer, I32, I32, I32])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    builder.call(function, [builder.inttoptr(address, byte_pointer), I32(0), I32(locality), I32(1)])


@intrinsic
def prefetch(typing: Any, address: Any) -> Any:
    """Start loading the cache line at `address`, which need not be valid."""
    return types.void(types.int64), lambda context, builder, _, arguments: emit_prefetch(builder, *arguments)


@intrinsic
def prefetch_near(typing: Any, address: Any) -> Any:
    """Into the first cache, where `prefetch` stops at the second."""
    return types.void(types.int64), lambda context, builder, _, given: emit_prefetch(builder, given[0], 3)


class Vector(types.Type):
    """Some float64 values in a register."""

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"Vector({lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(F64, vector.lanes))


@intrinsic(prefer_literal=True)
def zero_vector(typing: Any, lanes: Any) -> Any:
    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return context.get_value_type(signature.return_type)(None)

    return Vector(lanes.literal_value)(lanes), build


@intrinsic
def load_vector(typing: Any, like: Any, address: Any, index: Any) -> Any:
    """Element `index` of the array of vectors at `address`."""

    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        vector, base, element = arguments
        return builder.load(builder.gep(pointer(builder, base, vector.type), [element]), align=8)

    return like(like, types.int64, types.int64), build


@intrinsic
def store_vector(typing: Any, vector: Any, address: Any, index: Any) -> Any:
    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        value, base, element = arguments
        builder.store(value, builder.gep(pointer(builder, base, value.type), [element]), align=8)

    return types.void(vector, types.int64, types.int64), build


@intrinsic
def _add_vectors(typing: Any, a: Any, b: Any) -> Any:
    return a(a, a), lambda context, builder, signature, arguments: builder.fadd(*arguments)


@overload(operator.add, strict=False)
def _add(a: Any, b: Any) -> Any:
    return (lambda a, b: _add_vectors(a, b)) if isinstance(a, Vector) and a == b else None
