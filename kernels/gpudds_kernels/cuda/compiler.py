"""Compile Python kernels with numba-cuda, and give them their primitives. Nothing else imports numba-cuda.

A kernel is a plain function of pointers and 64-bit scalars, on a one-dimensional grid. It reaches each
primitive as an attribute of this module, so the tests can run its source with Python twins in their place.
"""

import re
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

if "row_stack" not in vars(np):  # NumPy 2.5 dropped it, and numba-cuda 0.30 compiles nothing without it.
    vars(np)["row_stack"] = np.vstack

from cuda.core import Linker, LinkerOptions, ObjectCode
from llvmlite import ir
from numba import cuda, from_dtype, types
from numba.cuda import cgutils
from numba.cuda.extending import intrinsic
from numba.extending import register_jitable

_DOUBLE = ir.DoubleType()
_SHARED_SPACE = 3

_lock = threading.Lock()
_capability = 0
"""The compute capability being compiled for, under `_lock`."""


class Binary(NamedTuple):
    name: str
    cubin: bytes
    report: str
    """The assembler's account of registers and spills."""


def _numba_type(code: str) -> Any:
    scalar = from_dtype(np.dtype(code.removesuffix("*")))
    return types.CPointer(scalar) if code.endswith("*") else scalar


def link(
    function: Callable[..., None], signature: Sequence[str], capability: int, threads: int, output: str
) -> tuple[bytes, str]:
    """A kernel's "cubin" or "ptx", and the linker's log. `signature` names dtypes, starred for pointers."""
    global _capability
    with _lock:
        _capability = capability
        code, _ = cuda.compile(
            function,
            types.void(*map(_numba_type, signature)),
            device=False,
            abi="numba",
            cc=divmod(capability, 10),
            output="ltoir",
            launch_bounds=threads,
        )
        # A fused multiply-add rounds differently from the CPU, and the samplers must make the same draws.
        options = LinkerOptions(
            arch=f"sm_{capability}",
            link_time_optimization=True,
            fma=False,
            ptx=output == "ptx" or None,
            ptxas_options="-v",
            no_cache=True,
        )
        linker = Linker(ObjectCode.from_ltoir(code), options=options)
        return bytes(linker.link(output).code), linker.get_info_log()


def compile_kernel(
    function: Callable[..., None], signature: Sequence[str], capability: int, threads: int
) -> Binary:
    """Compile for blocks of up to `threads`, and a compute capability such as 90. Needs no driver."""
    cubin, report = link(function, signature, capability, threads, "cubin")
    [name] = set(re.findall(rb"\.nv\.constant0\.(\w+)\0", cubin))
    return Binary(name.decode(), cubin, report)


@register_jitable
def thread() -> int:
    return np.int64(cuda.threadIdx.x)  # type: ignore[return-value]


@register_jitable
def block() -> int:
    return np.int64(cuda.blockIdx.x)  # type: ignore[return-value]


@register_jitable
def blocks() -> int:
    return np.int64(cuda.gridDim.x)  # type: ignore[return-value]


@register_jitable
def barrier() -> None:
    cuda.syncthreads()


@register_jitable
def shuffle(value: float, lane: int) -> float:
    """The `value` of another lane. The whole warp must call it."""
    return cuda.shfl_sync(0xFFFFFFFF, value, np.int32(lane))


@intrinsic
def shared(typing: Any, dtype: Any, offset: Any) -> Any:
    """A pointer to `dtype` values, `offset` bytes into the block's shared memory."""
    pointer = types.CPointer(dtype.dtype)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        memory = builder.module.globals.get("shared_memory")
        if memory is None:
            empty = ir.ArrayType(ir.IntType(8), 0)
            memory = ir.GlobalVariable(builder.module, empty, "shared_memory", _SHARED_SPACE)
            memory.linkage, memory.align = "external", 16
        start = builder.addrspacecast(memory, ir.IntType(8).as_pointer())
        return builder.bitcast(builder.gep(start, [arguments[1]]), context.get_value_type(pointer))

    return pointer(dtype, types.int64), emit


@intrinsic
def registers(typing: Any, like: Any, count: Any) -> Any:
    """A thread's own `count` values, of the type that `like` points to. Index them in loops that unroll."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = ir.ArrayType(context.get_data_type(like.dtype), count.literal_value)
        return builder.bitcast(cgutils.alloca_once(builder, values), context.get_value_type(like))

    return like(like, count), emit


@intrinsic
def array(typing: Any, pointer: Any, start: Any, shape: Any, steps: Any) -> Any:
    """An array over the values from `pointer[start]` on. `steps` are its strides, in elements."""
    kind = types.Array(pointer.dtype, len(shape), "A")

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        made = context.make_array(signature.return_type)(context, builder)
        size = context.get_constant(types.intp, pointer.dtype.bitwidth // 8)
        context.populate_array(
            made,
            data=builder.gep(arguments[0], [arguments[1]]),
            shape=cgutils.unpack_tuple(builder, arguments[2]),
            strides=[builder.mul(step, size) for step in cgutils.unpack_tuple(builder, arguments[3])],
            itemsize=size,
            meminfo=None,
        )
        return made._getvalue()

    sizes = types.UniTuple(types.int64, len(shape))
    return kind(pointer, types.int64, sizes, sizes), emit


@intrinsic
def atomic_add(typing: Any, pointer: Any, index: Any, value: Any) -> Any:
    """Add to an integer. Floating-point sums are never atomic: their order would vary between runs."""
    if not isinstance(pointer.dtype, types.Integer):
        return None

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.atomic_rmw("add", builder.gep(arguments[0], [arguments[1]]), arguments[2], "monotonic")

    return types.void(pointer, types.int64, pointer.dtype), emit


@intrinsic
def compare_and_swap(typing: Any, pointer: Any, index: Any, old: Any, new: Any) -> Any:
    """Atomically replace an int64 by `new` if it is `old`, and return what it was."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = builder.gep(arguments[0], [arguments[1]])
        return builder.extract_value(builder.cmpxchg(place, *arguments[2:], "monotonic", "monotonic"), 0)

    return types.int64(pointer, types.int64, types.int64, types.int64), emit


@register_jitable
def fused(a: float, b: float, c: float) -> float:
    return cuda.fma(a, b, c)


def multiply_add_by_shuffles(
    top: float, bottom: float, b: float, c0: float, c1: float, c2: float, c3: float
) -> tuple[float, float, float, float]:
    """`multiply_add`'s arithmetic, for cards with no float64 tensor cores."""
    lane = thread() & 31
    for k in range(4):
        a0, a1 = shuffle(top, (lane & 28) + k), shuffle(bottom, (lane & 28) + k)
        b0, b1 = shuffle(b, 8 * (lane & 3) + k), shuffle(b, 8 * (lane & 3) + 4 + k)
        c0, c1, c2, c3 = fused(a0, b0, c0), fused(a0, b1, c1), fused(a1, b0, c2), fused(a1, b1, c3)
    return c0, c1, c2, c3


def _mma(builder: Any, shape: str, a: Sequence[Any], b: Any, c: Sequence[Any]) -> list[Any]:
    numbers = iter(range(16))
    operands = ", ".join(
        "{" + ", ".join(f"${next(numbers)}" for _ in group) + "}" for group in (c, a, [b], c)
    )
    inputs = [*a, b, *c]
    result = builder.asm(
        ir.FunctionType(ir.LiteralStructType([_DOUBLE] * len(c)), [_DOUBLE] * len(inputs)),
        f"mma.sync.aligned.{shape}.row.col.f64.f64.f64.f64 {operands};",
        ",".join(["=d"] * len(c) + ["d"] * len(inputs)),
        inputs,
        side_effect=True,
    )
    result.attributes.add("convergent")
    return [builder.extract_value(result, k) for k in range(len(c))]


@intrinsic
def multiply_add(typing: Any, sums: Any, first: Any, top: Any, bottom: Any, b: Any) -> Any:
    """The whole warp adds A (16 x 4) times B (4 x 8) to C (16 x 8).

    With g, k = divmod(lane, 4), a lane gives A[g, k] as `top`, A[g + 8, k] as `bottom` and B[k, g] as `b`.
    `sums[first:first + 4]` holds C[g, 2k], C[g, 2k + 1], C[g + 8, 2k] and C[g + 8, 2k + 1]. Call it from a
    kernel's own body: Numba would reuse a helper's code for another card.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, start, a0, a1, b0 = arguments
        places = [builder.gep(pointer, [builder.add(start, start.type(k))]) for k in range(4)]
        c = [builder.load(place) for place in places]
        if _capability >= 90:  # Hopper runs the smaller shape at half its rate.
            c = _mma(builder, "m16n8k4", [a0, a1], b0, c)
        elif _capability >= 80:
            c = _mma(builder, "m8n8k4", [a0], b0, c[:2]) + _mma(builder, "m8n8k4", [a1], b0, c[2:])
        else:
            plain = types.UniTuple(types.float64, 4)(*[types.float64] * 7)
            result = context.compile_internal(builder, multiply_add_by_shuffles, plain, [a0, a1, b0, *c])
            c = cgutils.unpack_tuple(builder, result, 4)
        for place, value in zip(places, c, strict=True):
            builder.store(value, place)

    return types.void(sums, types.int64, types.float64, types.float64, types.float64), emit
