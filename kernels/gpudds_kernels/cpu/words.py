"""A vector of uint64 values for Numba code, with the operators that the generator uses."""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from gpudds_kernels.cpu.simd import I32, I64, LANES, pointer, splat

WORD_LANES = 2 * LANES
"""Two registers, since a round of the generator waits for the one before."""

_IR = ir.VectorType(I64, WORD_LANES)


class _Words(types.Type):
    pass


WORDS = _Words("Words")


@register_model(_Words)
class _WordsModel(models.PrimitiveModel):
    def __init__(self, manager: Any, words: _Words) -> None:
        super().__init__(manager, words, _IR)


@intrinsic
def counting(typing: Any, first: Any, step: Any) -> Any:
    """The vector `first + step * lane`."""

    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        first, step = (splat(builder, value, WORD_LANES) for value in arguments)
        return builder.add(first, builder.mul(step, _IR(list(range(WORD_LANES)))))

    return WORDS(types.uint64, types.uint64), build


@intrinsic
def store_in_turn(typing: Any, even: Any, odd: Any, address: Any) -> Any:
    """Write the lanes of two vectors alternately."""

    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        order = [place // 2 + place % 2 * WORD_LANES for place in range(2 * WORD_LANES)]
        both = builder.shuffle_vector(*arguments[:2], ir.VectorType(I32, len(order))(order))
        builder.store(both, pointer(builder, arguments[2], both.type), align=8)

    return types.void(WORDS, WORDS, types.int64), build


def _add_operator(function: Any, instruction: str) -> None:
    @intrinsic
    def apply(typing: Any, a: Any, b: Any) -> Any:
        def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
            left, right = arguments
            return getattr(builder, instruction)(
                left, right if b == WORDS else splat(builder, right, WORD_LANES)
            )

        return WORDS(a, b), build

    @overload(function, strict=False)
    def implement(a: Any, b: Any) -> Any:
        return (lambda a, b: apply(a, b)) if a == WORDS and b in (WORDS, types.uint64) else None


for _pair in {
    operator.and_: "and_",
    operator.or_: "or_",
    operator.xor: "xor",
    operator.mul: "mul",
    operator.lshift: "shl",
    operator.rshift: "lshr",
}.items():
    _add_operator(*_pair)
