"""A Python function's source, and what the names in it refer to."""

import ast
import builtins
import inspect
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from gpudds.bsp.kernels.errors import CompileError, Place, UndefinedNameError

MISSING = object()

THREAD = "t."
"""What the thread's handle is an alias of."""


class Capture(NamedTuple):
    """A global, an enclosing function's variable or a module's attribute, as it was when compiled in."""

    owner: Any
    name: str
    value: Any

    def is_current(self) -> bool:
        return look_up(self.owner, self.name) is self.value


def look_up(owner: FunctionType | ModuleType, name: str) -> Any:
    if not isinstance(owner, FunctionType):
        return getattr(owner, name, MISSING)
    if name not in owner.__code__.co_freevars:
        return owner.__globals__.get(name, vars(builtins).get(name, MISSING))
    try:
        return (owner.__closure__ or ())[owner.__code__.co_freevars.index(name)].cell_contents
    except ValueError:
        return MISSING


@lru_cache(256)
def _parsed(code: CodeType, file: str) -> tuple[ast.FunctionDef, list[str], int]:
    """The definition, its lines, and what to add to a node's `lineno`. Equal code can be in two `file`s."""
    try:
        lines, first = inspect.getsourcelines(code)
    except OSError:
        raise CompileError(
            f"the source of {code.co_name} cannot be read; define it in a file or a notebook cell, "
            "and not inside a function that is sent to another process",
            Place(file, code.co_firstlineno, ""),
        ) from None
    place = Place(file, first, lines[0].strip())
    if code.co_name == "<lambda>" or code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise CompileError("a kernel or helper must be written with a plain def", place)
    if code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
        raise CompileError("a kernel or helper cannot take *args or **kwargs", place)
    # Dedenting would fail on a comment or string that starts left of the def.
    lines = ["if 1:\n" if lines[0][0].isspace() else "\n", *lines]
    tree = ast.parse("".join(lines))
    return next(node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)), lines, first - 2


@dataclass
class Scope:
    """The kernel, or one inlined call of a helper."""

    function: FunctionType
    suffix: str
    captures: list[Capture]
    aliases: dict[str, str] = field(default_factory=dict)
    """Parameters that stand for one of the kernel's own."""
    results: list[str] = field(default_factory=list)
    returns_tuple: bool = False
    counts: set[int] = field(default_factory=set)
    """How many values its returns so far have given."""
    skips: list[str] = field(default_factory=list)
    """For each open loop, the flag that `continue` sets."""

    def __post_init__(self) -> None:
        code = self.function.__code__
        self.definition, self._lines, self._offset = _parsed(code, code.co_filename)
        self.locals = {*code.co_varnames, *code.co_cellvars}
        self.assigned = {
            node.id
            for node in ast.walk(self.definition)
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        }
        self.returned = f"$returned{self.suffix}"

    def place(self, node: Any) -> Place:
        file = self.function.__code__.co_filename
        return Place(file, node.lineno + self._offset, self._lines[node.lineno - 1].strip())

    def error(self, node: ast.AST, problem: str) -> CompileError:
        return CompileError(problem, self.place(node))

    def alias(self, node: ast.AST) -> str | None:
        return self.aliases.get(node.id) if isinstance(node, ast.Name) else None

    def outer(self, node: ast.AST) -> Any:
        """The object that a dotted name means, or MISSING if it starts with a local."""
        owner: Any
        if isinstance(node, ast.Name) and node.id not in self.locals:
            owner, name = self.function, node.id
        elif isinstance(node, ast.Attribute) and (owner := self.outer(node.value)) is not MISSING:
            name = node.attr
        else:
            return MISSING
        if (value := look_up(owner, name)) is MISSING:
            raise UndefinedNameError(f"{ast.unparse(node)} is not defined", self.place(node))
        self.captures.append(Capture(owner, name, value))
        return value
