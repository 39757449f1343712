"""The types of a kernel's numbers, and expressions as Python text.

A type is a dtype's name, or "int" or "float" for Python's own numbers, which as in NumPy leave a float32 a
float32. Every operand is cast, so the text means the same to Numba's CPU and CUDA targets and to NumPy.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpudds.bsp.kernels.tree import SIZE, Const, Expr, Var
from gpudds_kernels.arrays import KERNEL_DTYPES
from gpudds_kernels.supersteps import MATH

INTEGERS = frozenset(dtype.name for dtype in KERNEL_DTYPES if dtype.kind in "iu")
FLOATS = frozenset(("float", "float32", "float64"))
BINARY = frozenset(("atan2", "hypot", "copysign", "minimum", "maximum", "**"))
COMPARISONS = frozenset(("<", "<=", ">", ">=", "==", "!="))

UNFIT = "a NaN, an infinity or a float of 2**63 or more is converted to an integer"

_WEAK = {"int": "int64", "float": "float64"}


class Mistyped(Exception):
    """An operation does not take its operands. Whoever knows the line makes a `CompileError` of it."""


class Typed(NamedTuple):
    text: str
    type: str

    def to(self, wanted: str) -> str:
        if stored(wanted) == stored(self.type):
            return self.text
        if wanted == "bool":
            return f"({self.text} != 0)"
        narrow = self.type in FLOATS and wanted not in FLOATS and wanted != "uint64"
        return f"{stored(wanted)}({f'int64({self.text})' if narrow else self.text})"


@cache
def dtype_name(dtype: np.dtype) -> str:
    """NumPy takes microseconds to find it."""
    return dtype.name


def stored(kind: str) -> str:
    """The dtype that holds a type."""
    return _WEAK.get(kind, kind)


def type_of(value: Any) -> str | None:
    if isinstance(value, np.generic):
        return dtype_name(value.dtype) if value.dtype in KERNEL_DTYPES else None
    if isinstance(value, bool):
        return "bool"
    if isinstance(value, int):
        return "int" if -(2**63) <= value < 2**63 else "uint64" if 0 <= value < 2**64 else None
    return "float" if isinstance(value, float) else None


def widened(a: str, b: str = "bool") -> str:
    """The type in which arithmetic is done. Integers have 64 bits."""
    strong = [kind for kind in (a, b) if kind not in ("bool", *_WEAK)]
    if FLOATS.isdisjoint((a, b)):
        return "uint64" if "uint64" in strong else "int64" if strong else "int"
    return np.result_type(*strong, 1.0).name if strong else "float"


def joined(a: str, b: str) -> str:
    """The type of a variable that holds both."""
    return b if a in (b, "bool") else a if b == "bool" else widened(a, b)


def folded(op: str, kind: str) -> str:
    """The type of a reduction or scan. Floats are added in float64."""
    if op in ("any", "all", "count"):
        return "int" if op == "count" else "bool"
    return kind if op in ("min", "max") else "float" if kind == "float32" else widened(kind)


def integer(value: Typed, what: str) -> Typed:
    if value.type in FLOATS:
        raise Mistyped(f"{what} must be an integer, not a {value.type}")
    return value


def _literal(value: Any) -> Typed:
    kind = type_of(value) or ""
    if kind == "bool":
        return Typed(str(bool(value)), kind)
    text = repr(float(value) if kind in FLOATS else int(value))
    return Typed(f"({text})" if stored(kind) == "int64" else f"{stored(kind)}({text})", kind)


def _compared(name: str, a: Typed, b: Typed) -> str:
    kind = widened(a.type, b.type)
    text = f"({a.to(kind)} {name} {b.to(kind)})"
    signed = [value for value in (a, b) if value.type.startswith("int")]
    if kind == "uint64" and signed:
        negative = f"(-1 {name} 0)" if signed[0] is a else f"(0 {name} -1)"
        return f"({negative} if {signed[0].text} < 0 else {text})"
    return text


def _binary(name: str, a: Typed, b: Typed) -> Typed:
    if name in COMPARISONS:
        return Typed(_compared(name, a, b), "bool")
    if name in ("&", "|", "^", "<<", ">>"):
        a, b = (integer(value, f"an operand of {name}") for value in (a, b))
        if a.type == b.type == "bool" and len(name) == 1:
            return Typed(f"({a.text} {name} {b.text})", "bool")
    kind = widened(a.type, b.type)
    if name in ("<<", ">>"):  # The hardware's shift by 64 or more is undefined. These give what NumPy does.
        kind = widened(a.type)
        beyond = f"({a.to(kind)} >> 63)" if name == ">>" and kind != "uint64" else f"{stored(kind)}(0)"
        within = f"uint64(int64({b.text})) < uint64(64)"
        return Typed(f"({a.to(kind)} {name} {b.to(kind)} if {within} else {beyond})", kind)
    if name == "/" or name in MATH:
        kind = widened(kind, "float")
    x, y = a.to(kind), b.to(kind)
    if name.startswith(("min", "max")):
        if kind not in FLOATS:
            return Typed(f"{name[:3]}({x}, {y})", kind)
        nan_wins = f" | ({y} != {y})" * name.endswith("imum")
        return Typed(f"({y} if ({y} {'<' if name.startswith('min') else '>'} {x}){nan_wins} else {x})", kind)
    text = f"{name}({x}, {y})" if name in MATH else f"({x} {name} {y})"
    return Typed(stored(kind) + f"({text})" if name in MATH or name in ("**", "//", "%") else text, kind)


def _unary(name: str, a: Typed) -> Typed:
    kind = widened(a.type)
    if name == "not" or (name == "~" and a.type == "bool"):
        return Typed(f"(not {a.to('bool')})", "bool")
    if name == "count":
        return Typed(f"int64({a.to('bool')})", "int")
    if name == "index":
        return Typed(integer(a, "an argument of range").to("int"), "int")
    if name == "fits":
        return Typed(f"(abs({a.to('float')}) < {2.0**63!r})" if kind in FLOATS else "True", "bool")
    if name in ("neg", "pos", "~", "abs"):
        operand = (integer(a, "the operand of ~") if name == "~" else a).to(kind)
        return Typed(f"{stored(kind)}({ {'neg': '-', 'pos': ''}.get(name, name) }({operand}))", kind)
    if name in ("round", "floor", "ceil", "trunc") and kind not in FLOATS:
        return a
    if name in MATH or name == "round":
        kind = widened(kind, "float")
        text = f"{name}({a.to(kind)})"
        return Typed(text, "bool") if name.startswith("is") else Typed(f"{stored(kind)}({text})", kind)
    return Typed(a.to(name), name)


def typed(expression: Expr, variable: Callable[[str], Typed]) -> Typed:
    if isinstance(expression, Const):
        return _literal(expression.value)
    if isinstance(expression, Var):
        return variable(expression.name)
    name, args = expression.name, [typed(arg, variable) for arg in expression.args]
    if name == "select":
        kind = joined(args[1].type, args[2].type)
        return Typed(f"({args[1].to(kind)} if {args[0].to('bool')} else {args[2].to(kind)})", kind)
    last = expression.args[-1]
    constant = last.value if isinstance(last, Const) else math.nan
    if name in ("divides", "raises"):
        floats = widened(args[0].type, args[1].type) in FLOATS
        if name == "divides":
            safe = floats or abs(constant) > 0 or (last == SIZE and variable(SIZE.name).text == "size")
            return Typed("True" if safe else args[1].to("bool"), "bool")
        return Typed("True" if floats or isinstance(last, Const) else f"({args[1].text} >= 0)", "bool")
    if name == "**" and constant < 0:
        args[1] = Typed(args[1].to("float"), "float")
    return _unary(name, *args) if len(args) == 1 else _binary(name, *args)
