"""Ufuncs, and the other functions that broadcast their operands and work on each element."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from gpudds.containers.darray import DArray, Names
from gpudds.containers.numpy_protocol import OVERRIDES, implements, unsupported
from gpudds.containers.surface.templates import Result, Shape, Style, map_blocks, numeric, operand, shape_of
from gpudds_kernels.array_operations import search_sorted, square_root
from gpudds_kernels.arrays import Array, call_ufunc, is_cuda, namespace, to_host

FOLDED_WIDTH = 2048
"""NumPy pays for each row that it broadcasts over, so short rows are laid end to end up to this length."""


def _common_names(arrays: Sequence[DArray], shape: Shape) -> Names:
    names = {x.names for x in arrays if x.names is not None and x.shape[1:] == shape[1:]}
    return names.pop() if len(names) == 1 else None


def elementwise(function: Callable[..., Any], *values: Any, style: Style = "returns") -> DArray:
    """Broadcast `values` and apply `function`. NumPy itself, given no elements, checks and types the call."""
    operands = [operand(value) for value in values]
    shapes = [shape_of(x) for x in operands]
    distinct = set(shapes) - {()}
    shape = distinct.pop() if len(distinct) == 1 else np.broadcast_shapes(*shapes)
    samples = [np.empty(0, x.dtype) if own else x for x, own in zip(operands, shapes, strict=True)]
    dtype = numeric(function(*samples).dtype)
    arrays = [x for x in operands if isinstance(x, DArray)]
    if not arrays:
        raise unsupported("that argument")
    spanning = [x for x in arrays if x.shape[x.axis] == shape[x.axis - x.ndim]]
    leader = max(spanning, key=lambda x: x.size, default=None)
    back = -len(shape) if leader is None else leader.axis - leader.ndim
    axes = [len(own) + back if len(own) >= -back and own[back] == shape[back] else None for own in shapes]
    result = Result(shape, dtype, len(shape) + back, _common_names(arrays, shape))
    return map_blocks(function, operands, axes, result, style)


def _foldable(out: Array, inputs: Sequence[Any]) -> bool:
    if out.ndim != 2 or out.size < 32 * FOLDED_WIDTH or not 1 < out.shape[1] < FOLDED_WIDTH // 8:
        return False
    shapes, rows = {shape_of(x) for x in inputs} - {(), out.shape}, {out.shape[1:], (1, out.shape[1])}
    whole = [x for x in (out, *inputs) if shape_of(x) == out.shape]
    return bool(shapes) and shapes <= rows and all(x.flags.c_contiguous for x in whole)


def _write(ufunc: np.ufunc, options: dict[str, Any], *inputs: Any, out: Array = None) -> Array:
    if out is None:
        return call_ufunc(ufunc, *inputs, **options)
    if ufunc is np.sqrt and not options:
        return square_root(inputs[0], out)
    if _foldable(out, inputs):
        xp, shape, fold = namespace(out), out.shape, FOLDED_WIDTH // out.shape[1]
        head = len(out) - len(out) % fold
        *folded, target = (
            x[:head].reshape(-1, fold * shape[1])
            if shape_of(x) == shape
            else xp.tile(x, fold)
            if shape_of(x)
            else x
            for x in (*inputs, out)
        )
        call_ufunc(ufunc, *folded, out=target, **options)
        inputs, out = tuple(x[head:] if shape_of(x) == shape else x for x in inputs), out[head:]
    return call_ufunc(ufunc, *inputs, out=out, **options)


def _output(ufunc: np.ufunc, options: dict[str, Any], number: int, *inputs: Any) -> Array:
    return call_ufunc(ufunc, *inputs, **options)[number]


@implements(np.ufunc)
def apply_ufunc(ufunc: np.ufunc, *inputs: Any, **options: Any) -> Any:
    if unknown := options.keys() - {"dtype", "casting"}:
        raise TypeError(f"{ufunc.__name__} takes no `{min(unknown)}` with a DArray")
    if ufunc is np.divmod and not options:
        return apply_ufunc(np.floor_divide, *inputs), apply_ufunc(np.remainder, *inputs)
    if ufunc.nout == 1:
        return elementwise(partial(_write, ufunc, options), *inputs, style="writes")
    return tuple(elementwise(partial(_output, ufunc, options, k), *inputs) for k in range(ufunc.nout))


def _cast(dtype: np.dtype, block: Array, out: Array = None) -> Array:
    return block.astype(dtype) if out is None else namespace(out).copyto(out, block, casting="unsafe")


@implements(np.astype)
def astype(x: DArray, dtype: Any, *, casting: Any = "unsafe", copy: bool = True) -> DArray:
    dtype = np.empty(0, x.dtype).astype(numeric(dtype), casting=casting).dtype.newbyteorder("=")
    return x if dtype == x.dtype and not copy else elementwise(partial(_cast, dtype), x, style="writes")


@implements(np.copy)
def copy(a: DArray) -> DArray:
    return astype(a, a.dtype)


@implements(np.where)
def where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return np.nonzero(condition)
    return elementwise(_where, condition, *choices, style="lean")


def _where(condition: Any, *choices: Any) -> Array:
    xp = namespace(next(value for value in (condition, *choices) if shape_of(value)))
    return xp.where(xp.asarray(condition), *choices)


def _clip(has_low: bool, has_high: bool, *values: Any) -> Array:
    xp = namespace(next(value for value in values if shape_of(value)))
    return xp.clip(xp.asarray(values[0]), values[1] if has_low else None, values[-1] if has_high else None)


@implements(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> DArray:
    a, low, high = operand(a), min if a_min is None else a_min, max if a_max is None else a_max
    bounds = [bound for bound in (low, high) if bound is not None]
    limit = partial(_clip, low is not None, high is not None)
    return elementwise(limit, a, *bounds, style="lean") if bounds else copy(a)


def _with_options(name: str, arguments: Any, options: Any, *blocks: Any) -> Array:
    xp = namespace(next(block for block in blocks if shape_of(block)))
    return getattr(xp, name)(*blocks, *arguments, **options)


def _override(name: str, arity: int, *arguments: Any, **options: Any) -> DArray:
    if not options.pop("copy", True) or len(arguments) < arity:
        raise TypeError(f"{name} takes a DArray by position, and cannot change it in place")
    if any(shape_of(value) for value in (*arguments[arity:], *options.values())):
        raise TypeError(f"the options of {name} must be scalars with a DArray")
    if name == "real" and arguments[0].dtype.kind != "c":
        return operand(arguments[0])
    if name == "imag" and arguments[0].dtype.kind != "c":
        zeros = np.zeros_like(x := operand(arguments[0]))
        return DArray(zeros.sharded, x.shape, zeros.dtype, x.axis, x.names)
    function = partial(_with_options, name, arguments[arity:], options)
    return elementwise(function, *arguments[:arity], style="lean" if "round" in name else "returns")


for _name in ["round", "around", "real", "imag", "angle", "nan_to_num", "isposinf", "isneginf", "sinc"]:
    OVERRIDES[getattr(np, _name)] = partial(_override, _name, 1)
OVERRIDES[np.isclose] = partial(_override, "isclose", 2)


def _comparable(name: str, table: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """CuPy's searches compare two types by C's rules, under which -1 can exceed an unsigned value."""
    if name == "isin" and {table.dtype.kind, dtype.kind} == {"i", "u"}:
        limits = np.iinfo(dtype)
        return table[(table >= limits.min) & (table <= limits.max)].astype(dtype)
    return table.astype(np.promote_types(table.dtype, dtype), copy=False)


def _look_up(name: str, table: np.ndarray, options: dict[str, Any], block: Array) -> Array:
    xp, table = namespace(block), _comparable(name, table, block.dtype) if is_cuda(block) else table
    if name == "searchsorted":
        return search_sorted(xp.asarray(table), block, **options)
    return getattr(xp, name)(block, xp.asarray(table), **options)


def _against_table(name: str, x: Any, table: Any, **options: Any) -> DArray:
    if isinstance(table, DArray):
        raise TypeError(f"{name} sends its table to every worker, so that must be local; collect() it")
    return elementwise(partial(_look_up, name, to_host(operand(table)), options), x)


@implements(np.isin)
def isin(element: Any, test_elements: Any, *, invert: bool = False) -> DArray:
    return _against_table("isin", element, test_elements, invert=invert)


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> DArray:
    return _against_table("digitize", x, bins, right=right)


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left") -> DArray:
    return _against_table("searchsorted", v, a, side=side)


@implements(np.allclose)
def allclose(*arguments: Any, **options: Any) -> bool:
    return bool(np.all(np.isclose(*arguments, **options)))


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    a, b = operand(a1), operand(a2)
    if shape_of(a) != shape_of(b):
        return False
    return bool(np.all(elementwise(_equal_or_nan, a, b) if equal_nan else np.equal(a, b)))


def _equal_or_nan(a: Array, b: Array) -> Array:
    return (a == b) | ((a != a) & (b != b))
