"""Give each variable one type: the narrowest that holds all that is assigned or put to it."""

from collections.abc import Sequence
from typing import NamedTuple

from gpudds.bsp.kernels.errors import CompileError
from gpudds.bsp.kernels.numbers import Mistyped, Typed, folded, integer, joined, typed
from gpudds.bsp.kernels.splitting import Program
from gpudds.bsp.kernels.tree import Statement, shown


class ArrayType(NamedTuple):
    dtype: str
    ndim: int
    packed: bool
    """Whether neighbours along the last axis are neighbours in memory."""
    constant: bool
    """Whether the kernel writes to none of its memory."""


def fold_of(cut: Statement) -> str:
    """The operation that a cut applies to its operand, if any."""
    return cut.subject or {"scan": "sum", "fork": "sum", "split": "count", "kill": "count"}.get(cut.kind, "")


class Types:
    """A program's types, for one combination of its arguments' types."""

    def __init__(self, program: Program, arguments: Sequence[str | ArrayType]) -> None:
        given = dict(zip(program.function.parameters, arguments, strict=True))
        self.arrays = {name: kind for name, kind in given.items() if isinstance(kind, ArrayType)}
        self._types = {name: kind for name, kind in given.items() if isinstance(kind, str)}
        earlier = None
        while earlier != self._types:
            earlier = dict(self._types)
            for statement in (*program.recomputed, *program.statements):
                try:
                    name, kind = self._effect(statement)
                except Mistyped as error:
                    raise CompileError(str(error), statement.place) from None
                if name:
                    self._types[name] = joined(self[name], kind)

    def __getitem__(self, name: str) -> str:
        if name in self.arrays:
            raise Mistyped(f"{shown(name)} is an array, and a thread works on its elements: index it")
        owner, _, axis = name.partition(".")
        if axis and owner != "t":
            ndim = self._array(owner).ndim
            if axis not in ("size", "ndim") and not -ndim <= int(axis) < ndim:
                raise Mistyped(f"{shown(owner)} has {ndim} axes, so it has no axis {axis}")
        return "int" if axis else self._types.get(name, "bool")

    def _array(self, name: str) -> ArrayType:
        if name not in self.arrays:
            raise Mistyped(f"{shown(name)} is used as an array, but the argument is a number")
        return self.arrays[name]

    def _effect(self, statement: Statement) -> tuple[str, str]:
        """The variable that a statement sets, if any, and the type of what it sets it to."""
        kind, target, subject = statement.kind, statement.target, statement.subject
        args = [typed(arg, lambda name: Typed("", self[name])) for arg in statement.args]
        if kind in ("load", "store"):
            array, indices = self._array(subject), args[kind == "store" :]
            if len(indices) != array.ndim:
                raise Mistyped(
                    f"{shown(subject)} needs {array.ndim} indices, one an axis, not {len(indices)}"
                )
            for index in indices:
                integer(index, "an index")
            return target, array.dtype
        if kind in ("get", "put"):
            integer(args[0], "a rank")
            return (target, self[subject]) if kind == "get" else (subject, args[1].type)
        if kind == "fork":
            integer(args[0], "a fork's count")
            return target, "int"
        if kind in ("reduce", "scan"):
            return target, folded(fold_of(statement), args[0].type)
        return target, args[0].type if target else ""
