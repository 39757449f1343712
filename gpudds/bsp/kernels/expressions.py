"""Lower Python expressions. Whatever can fail, or waits for other threads, becomes a statement of its own."""

import ast
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from inspect import Parameter, Signature
from itertools import count
from types import FunctionType
from typing import Any

import numpy as np

from gpudds.bsp.kernels import numbers
from gpudds.bsp.kernels.scopes import MISSING, THREAD, Scope
from gpudds.bsp.kernels.tree import CUTS, RANK, SIZE, Const, Expr, Op, Statement, Var, extent, op, walk
from gpudds.bsp.operators import OPERATORS
from gpudds_kernels.arrays import KERNEL_DTYPES, is_array
from gpudds_kernels.supersteps import MATH

_SYMBOLS: dict[Any, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%"},
    **{ast.Pow: "**", ast.LShift: "<<", ast.RShift: ">>", ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^"},
    **{ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="},
    **{ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "~", ast.Not: "not"},
}

_FUNCTIONS: dict[Any, str] = {
    **{getattr(np, twin): name for name, twin in MATH.items() if hasattr(np, twin)},
    **{getattr(math, name): name for name in MATH},
    **{dtype.type: dtype.name for dtype in KERNEL_DTYPES},
    **{function: function.__name__ for function in (bool, int, float, abs, min, max, round)},
    **{
        np.abs: "abs",
        np.minimum: "minimum",
        np.maximum: "maximum",
        pow: "**",
        np.power: "**",
        math.pow: "**",
    },
}

_ROUNDED = (round, math.floor, math.ceil, math.trunc)
"""These give integers, and NumPy's namesakes give floats."""


def _signature(*names: str, **defaults: Any) -> Signature:
    given = dict.fromkeys(names, Parameter.empty) | defaults
    return Signature([Parameter(n, Parameter.POSITIONAL_OR_KEYWORD, default=d) for n, d in given.items()])


_PRIMITIVES = {
    "barrier": _signature(),
    "get": _signature("rank", "local"),
    "put": _signature("rank", "local", "value"),
    "reduce": _signature("value", op=ast.Constant("sum")),
    "scan": _signature("value"),
    "sort_by": _signature("key"),
    "split": _signature("flag"),
    "kill": _signature("flag"),
    "fork": _signature("count"),
}


class Expressions:
    """Appends statements to `block`, and returns what is left of each expression."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.block: list[Statement] = []
        self.numbers = count(1)

    def inline(self, node: ast.Call, helper: FunctionType) -> list[Expr]:
        raise NotImplementedError

    def emit(self, node: ast.AST, kind: str, target: str = "", *args: Expr, **fields: Any) -> Var:
        self.block.append(Statement(kind, self.scope.place(node), target, args, **fields))
        return Var(target)

    def fresh(self) -> str:
        return f"${next(self.numbers)}"

    def held(self, node: ast.AST, value: Expr) -> Expr:
        """`value` as it is now."""
        return value if isinstance(value, Const) else self.emit(node, "assign", self.fresh(), value)

    def atom(self, node: ast.AST, value: Expr) -> Expr:
        """`value` in a form that costs nothing to repeat."""
        return self.held(node, value) if isinstance(value, Op) else value

    @contextmanager
    def apart(self) -> Iterator[list[Statement]]:
        outer, self.block = self.block, []
        yield self.block
        self.block = outer

    def operands(self, nodes: Sequence[ast.expr], before: Sequence[Expr] = ()) -> list[Expr]:
        """Evaluate from left to right: a barrier in one operand must not change those before it."""
        values = list(before)
        for node in nodes:
            with self.apart() as block:
                value = self.value(node)
            if any(statement.kind in CUTS for statement in walk(block)):
                values = [self.held(node, earlier) for earlier in values]
            self.block += block
            values.append(value)
        return values

    def values(self, node: ast.expr) -> list[Expr]:
        """The items of a tuple or of a helper's result, or else a single value."""
        if isinstance(node, ast.Tuple):
            return self.operands(node.elts)
        return self._call(node) if isinstance(node, ast.Call) else [self.value(node)]

    def value(self, node: ast.expr) -> Expr:
        scope = self.scope
        if (outer := scope.outer(node)) is not MISSING:
            return self.constant(node, outer)
        match node:
            case ast.Constant(value):
                return self.constant(node, value)
            case ast.Name(name) if scope.alias(node) != THREAD:
                return Var(scope.alias(node) or name + scope.suffix)
            case ast.Attribute(owner, "rank" | "size") if scope.alias(owner) == THREAD:
                return RANK if node.attr == "rank" else SIZE
            case ast.Attribute(owner, "size" | "ndim"):
                return extent(self.array(owner), node.attr)
            case ast.Subscript(ast.Attribute(owner, "shape"), position):
                if not isinstance(axis := self.value(position), Const) or type(axis.value) is not int:
                    raise scope.error(node, "the axis of a shape must be a constant integer")
                return extent(self.array(owner), axis.value)
            case ast.Subscript():
                array, indices = self.element(node)
                return self.emit(node, "load", self.fresh(), *self.operands(indices), subject=array)
            case ast.BinOp(left, operator, right):
                return self.operation(node, self.symbol(node, operator), *self.operands([left, right]))
            case ast.UnaryOp(operator, operand):
                inner = self.value(operand)
                if isinstance(operator, ast.USub) and isinstance(inner, Const):
                    return self.constant(node, -inner.value)
                return op(self.symbol(node, operator), inner)
            case ast.Compare(left, operators, rights):
                return self._comparisons(node, self.value(left), list(zip(operators, rights, strict=True)))
            case ast.BoolOp(operator, [first, *rest]):
                head = self.atom(node, self.value(first))
                tail = rest[0] if len(rest) == 1 else ast.copy_location(ast.BoolOp(operator, rest), node)
                branches = [lambda: self.value(tail), lambda: head]
                return self._choice(node, head, *branches[:: 1 if isinstance(operator, ast.And) else -1])
            case ast.IfExp(test, yes, no):
                return self._choice(node, self.value(test), lambda: self.value(yes), lambda: self.value(no))
            case ast.Call():
                if len(results := self._call(node)) != 1:
                    raise scope.error(node, f"{ast.unparse(node.func)} gives {len(results)} values, not one")
                return results[0]
        raise scope.error(node, f"a kernel cannot use `{ast.unparse(node)}` as a value")

    def constant(self, node: ast.expr, value: Any) -> Const:
        if numbers.type_of(value) is None:
            advice = "; pass the array as an argument" * is_array(value)
            raise self.scope.error(
                node, f"`{ast.unparse(node)}` is not a real number of up to 64 bits{advice}"
            )
        return Const(value)

    def symbol(self, node: ast.AST, operator: ast.AST) -> str:
        if type(operator) not in _SYMBOLS:
            raise self.scope.error(node, f"a kernel cannot use the operator in `{ast.unparse(node)}`")
        return _SYMBOLS[type(operator)]

    def array(self, node: ast.expr) -> str:
        if (name := self.scope.alias(node)) in (None, THREAD):
            raise self.scope.error(
                node, f"`{ast.unparse(node)}` must be an array argument of the kernel, never assigned to"
            )
        return str(name)

    def element(self, node: ast.expr) -> tuple[str, list[ast.expr]]:
        """The array and the indices of `a[i, j]` or `a[i][j]`."""
        if not isinstance(node, ast.Subscript):
            return self.array(node), []
        array, indices = self.element(node.value)
        return array, indices + (node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice])

    def operation(self, node: ast.AST, name: str, *args: Expr) -> Expr:
        """Apply an operator, after a check of what the hardware would get silently wrong."""
        if name in ("//", "%", "**"):
            args = args[0], self.atom(node, args[1])
            problem = (
                "an integer is raised to a negative power" if name == "**" else "integer division by zero"
            )
            self.emit(node, "check", "", Op("raises" if name == "**" else "divides", args), subject=problem)
        elif name in ("<<", ">>", "min", "max", "minimum", "maximum"):
            args = tuple(self.atom(node, arg) for arg in args)
        elif name == "int" or name in numbers.INTEGERS:
            args = (self._convertible(node, args[0]),)
        return Op(name, args)

    def _convertible(self, node: ast.AST, value: Expr) -> Expr:
        value = self.atom(node, value)
        self.emit(node, "check", "", op("fits", value), subject=numbers.UNFIT)
        return value

    def _choice(self, node: ast.expr, test: Expr, *branches: Any) -> Expr:
        """A conditional that evaluates only the branch that it takes."""
        result, blocks, values = self.fresh(), [], []
        for branch in branches:
            with self.apart() as block:
                values.append(branch())
                self.emit(node, "assign", result, values[-1])
            blocks.append(tuple(block))
        if all(len(block) == 1 for block in blocks):
            # As a flag, the operand of a scan is saved in one byte.
            counts = repr(values) == repr([Const(1), Const(0)])
            return op("count", test) if counts else op("select", test, *values)
        self.emit(node, "if", "", test, body=blocks[0], orelse=blocks[1])
        return Var(result)

    def _comparisons(self, node: ast.expr, left: Expr, links: list[tuple[ast.cmpop, ast.expr]]) -> Expr:
        (operator, operand), *rest = links
        symbol = self.symbol(node, operator)
        left, right = self.operands([operand], [left])
        if not rest:
            return op(symbol, left, right)
        right = self.atom(node, right)
        first = op(symbol, left, right)
        return self._choice(node, first, lambda: self._comparisons(node, right, rest), lambda: Const(False))

    def bound(self, node: ast.Call, signature: Signature) -> dict[str, Any]:
        """Each parameter's argument, in the order written, and then the defaults."""
        try:
            bound = signature.bind(*node.args, **{str(word.arg): word.value for word in node.keywords})
        except TypeError as error:
            raise self.scope.error(node, f"{ast.unparse(node.func)}: {error}") from None
        written = dict(sorted(bound.arguments.items(), key=lambda i: (i[1].lineno, i[1].col_offset)))
        bound.apply_defaults()
        return written | bound.arguments

    def _call(self, node: ast.Call) -> list[Expr]:
        scope = self.scope
        if isinstance(node.func, ast.Attribute) and scope.alias(node.func.value) == THREAD:
            return self._primitive(node, node.func.attr)
        function = scope.outer(node.func)
        if function is len:
            return [extent(self.array(self.bound(node, _signature("array"))["array"]), 0)]
        name = next((name for known, name in _FUNCTIONS.items() if known is function), None)
        if name is None:
            # Numba's functions, and other kernels, keep the plain function.
            helper = getattr(function, "py_func", None) or function
            if isinstance(helper, FunctionType) and not (helper.__module__ or "").startswith("numpy"):
                return self.inline(node, helper)
            raise scope.error(node, f"a kernel cannot call {ast.unparse(node.func)}")
        wanted = max(len(node.args), 2) if name in ("min", "max") else 1 + (name in numbers.BINARY)
        if node.keywords or len(node.args) != wanted:
            raise scope.error(
                node, f"in a kernel, {ast.unparse(node.func)} takes {wanted} number(s), by position"
            )
        args = self.operands(node.args)
        if function in _ROUNDED:
            return [op("int", op(name, self._convertible(node, args[0])))]
        if getattr(function, "__module__", "") == "math":
            args = [op("float", arg) for arg in args]
        if wanted > 1:
            return [reduce(lambda a, b: self.operation(node, name, a, b), args)]
        return [self.operation(node, name, *args)]

    def _primitive(self, node: ast.Call, name: str) -> list[Expr]:
        scope = self.scope
        if name not in _PRIMITIVES:
            raise scope.error(node, f"a thread has no {name}(); it has {', '.join(_PRIMITIVES)}")
        given = self.bound(node, _PRIMITIVES[name])
        subject: Any = ""
        if name in ("get", "put"):
            local = given.pop("local")
            subject = getattr(local, "id" if isinstance(local, ast.Name) else "value", None)
            if not isinstance(subject, str) or subject not in scope.locals or subject in scope.aliases:
                raise scope.error(node, f"{name} needs the name of a local, not `{ast.unparse(local)}`")
            subject += scope.suffix
        elif name == "reduce":
            chosen = given.pop("op")
            subject = chosen.value if isinstance(chosen, ast.Constant) else scope.outer(chosen)
            if not isinstance(subject, str) or subject not in OPERATORS:
                allowed = ", ".join(map(repr, OPERATORS))
                raise scope.error(node, f"op must be one of {allowed}, not `{ast.unparse(chosen)}`")
        values = dict(zip(given, self.operands(list(given.values())), strict=True))
        args = [values[key] for key in _PRIMITIVES[name].parameters if key in values]
        if name == "scan" and isinstance(args[0], Op) and args[0].name == "count":
            test = args[0].args[0]
            args, subject = [test], "count"
        if name in ("split", "kill"):
            args = [op("bool", args[0])]
        if name == "fork":
            args = [self.atom(node, args[0])]
            allowed_count = op("&", op(">=", args[0], Const(0)), op("<", args[0], Const(2**31)))
            self.emit(node, "check", "", allowed_count, subject="a fork's count must be from 0 to 2**31 - 1")
        target = self.fresh() if name in ("get", "reduce", "scan", "fork") else ""
        result = self.emit(node, name, target, *args, subject=subject)
        return [result] if target else []
