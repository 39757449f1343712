"""Emit LLVM's calls, loads, stores and shuffles. An address is an integer, of any alignment."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.extending import register_jitable

from gpudds_kernels.cpu.simd import I32, I64, pointer, splat

step = register_jitable(_nrt=False, forceinline=True, error_model="numpy")
"""A part of a kernel that counts no references. LLVM inlines it, since Numba's inlining compiles slowly."""


def load(builder: ir.IRBuilder, kind: ir.Type, address: ir.Value, offset: int = 0) -> ir.Value:
    return builder.load(pointer(builder, builder.add(address, I64(offset)), kind), align=1)


def store(builder: ir.IRBuilder, value: ir.Value, address: ir.Value, offset: int = 0) -> None:
    builder.store(value, pointer(builder, builder.add(address, I64(offset)), value.type), align=1)


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def gather(builder: ir.IRBuilder, element: ir.Type, addresses: list[ir.Value]) -> ir.Value:
    vector = ir.VectorType(element, len(addresses))(ir.Undefined)
    for lane, address in enumerate(addresses):
        vector = builder.insert_element(vector, load(builder, element, address), I32(lane))
    return vector


def shuffle(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, lanes: Any) -> ir.Value:
    return builder.shuffle_vector(a, b, ir.VectorType(I32, len(lanes))(list(lanes)))


def first_lanes(builder: ir.IRBuilder, count: ir.Value, lanes: int) -> ir.Value:
    numbers = ir.VectorType(I32, lanes)(list(range(lanes)))
    return builder.icmp_signed("<", numbers, splat(builder, builder.trunc(count, I32), lanes))


def load_some(builder: ir.IRBuilder, element: ir.Type, address: ir.Value, mask: ir.Value) -> ir.Value:
    """Zeros in the other lanes, whose memory is not touched."""
    kind = ir.VectorType(element, mask.type.count)
    name = f"llvm.masked.load.v{kind.count}{element.intrinsic_name}.p0"
    return call(builder, name, kind, pointer(builder, address, kind), I32(1), mask, kind(None))


def lane_sum(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    while (half := vector.type.count // 2) > 0:
        vector = builder.fadd(*(shuffle(builder, vector, vector, range(k, k + half)) for k in (0, half)))
    return builder.extract_element(vector, I32(0))
