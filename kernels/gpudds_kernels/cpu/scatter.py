"""Conditional stores with no branch: one on random data is mispredicted half the time."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpudds_kernels.cpu.compiler import TARGET

GROUP = 16
"""The elements that `pack` takes at once."""

STAGE = 64
"""The elements of a `stage`. With more, memory would stand idle while they are packed."""

_HAS_COMPRESS = "+avx512f" in TARGET[2].split(",")
_INDEX, _BYTE, _WORD = ir.IntType(64), ir.IntType(8), ir.IntType(32)


def _store_if(builder: Any, chosen: Any, place: Any, item: Any) -> None:
    place = builder.select(chosen, place, cgutils.alloca_once(builder, item.type))
    place.set_metadata("unpredictable", builder.module.add_metadata([]))
    # Empty assembly hides the choice from LLVM, which would make a branch of it again.
    hidden = builder.asm(ir.FunctionType(place.type, [place.type]), "", "=r,0", [place], side_effect=False)
    builder.store(item, hidden)


@intrinsic
def store_if(typing: Any, flag: Any, target: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        chosen, start, offset, item = arguments
        _store_if(builder, chosen, builder.gep(start, [offset]), item)
        return context.get_dummy_value()

    return types.none(types.boolean, target, types.int64, target.dtype), emit


@intrinsic
def stage(typing: Any, like: Any) -> Any:
    """Room on the stack for `STAGE` values of the type that `like` points to."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        room = cgutils.alloca_once(builder, ir.ArrayType(context.get_data_type(like.dtype), STAGE))
        room.align = 64
        return builder.bitcast(room, context.get_value_type(like))

    return like(like), emit


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _compress(builder: Any, bits: int, target: Any, items: Any, flags: Any, wanted: Any) -> Any:
    """Pack one AVX-512 register, and give the count. Compressing straight to memory can be slow."""
    lanes = 512 // bits
    vector, marks = ir.VectorType(ir.IntType(bits), lanes), ir.VectorType(_BYTE, lanes)
    values = builder.load(builder.bitcast(items, vector.as_pointer()), align=1)
    found = builder.load(builder.bitcast(flags, marks.as_pointer()), align=1)
    mask = builder.icmp_unsigned("!=" if wanted else "==", found, marks(None))
    packed = _call(
        builder, f"llvm.x86.avx512.mask.compress.v{lanes}i{bits}", vector, values, vector(None), mask
    )
    count = builder.ctpop(builder.zext(builder.bitcast(mask, ir.IntType(lanes)), _INDEX))
    leading = builder.trunc(builder.sub(builder.shl(_INDEX(1), count), _INDEX(1)), ir.IntType(lanes))
    place, filled = builder.bitcast(target, vector.as_pointer()), builder.bitcast(leading, mask.type)
    _call(builder, f"llvm.masked.store.v{lanes}i{bits}.p0", ir.VoidType(), packed, place, _WORD(1), filled)
    return count


@intrinsic(prefer_literal=True)
def pack(
    typing: Any, target: Any, slot: Any, items: Any, item: Any, flags: Any, flag: Any, wanted: Any
) -> Any:
    """Copy those of the `GROUP` items from `item` on whose flags, from `flag` on, have the truth `wanted`.

    They go to `target` from `slot` on, and the next slot is returned.
    """
    if not isinstance(wanted, types.Literal):
        return None
    bits = target.dtype.bitwidth
    lanes = 512 // bits if _HAS_COMPRESS and bits >= 32 else 1

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start, position, values, first_value, marks, first_mark, _ = arguments
        for lane in range(0, GROUP, lanes):
            place = builder.gep(start, [position])
            value = builder.gep(values, [builder.add(first_value, _INDEX(lane))])
            mark = builder.gep(marks, [builder.add(first_mark, _INDEX(lane))])
            if lanes > 1:
                count = _compress(builder, bits, place, value, mark, wanted.literal_value)
            else:
                chosen = builder.icmp_unsigned(
                    "!=" if wanted.literal_value else "==", builder.load(mark), _BYTE(0)
                )
                _store_if(builder, chosen, place, builder.load(value))
                count = builder.zext(chosen, _INDEX)
            position = builder.add(position, count)
        return position

    return types.int64(target, types.int64, items, types.int64, flags, types.int64, wanted), emit
