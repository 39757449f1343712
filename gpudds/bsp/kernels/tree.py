"""The compiler's form of a kernel: simple statements over expressions that have no effects and never fail."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

from gpudds.bsp.kernels.errors import Place


@dataclass(frozen=True)
class Const:
    value: Any


@dataclass(frozen=True)
class Var:
    """A user's local is `name`, a helper's `name@call`, and the compiler's own `$number`.

    Unrelated uses of one name are told apart by a suffix, `#number`.
    """

    name: str


@dataclass(frozen=True)
class Op:
    name: str
    args: tuple["Expr", ...]


Expr: TypeAlias = Const | Var | Op

RANK, SIZE = Var("t.rank"), Var("t.size")
TRUE, FALSE = Const(True), Const(False)

MOVES = ("sort_by", "split", "kill", "fork")
CUTS = ("barrier", "reduce", "scan", *MOVES)


@dataclass(frozen=True, eq=False)
class Statement:
    """One of these kinds:

    assign  target = args[0]                load   target = subject[args]
    store   subject[args[1:]] = args[0]     check  fail with the message `subject` unless args[0]
    get     target = get(args[0], subject)  put    put(args[0], subject, args[1])
    if      body if args[0] else orelse     loop   repeat body until a `break`
    a cut   target = kind(*args); a reduction's `subject` is its operation
    """

    kind: str
    place: Place
    target: str = ""
    args: tuple[Expr, ...] = ()
    subject: str = ""
    body: tuple["Statement", ...] = ()
    orelse: tuple["Statement", ...] = ()
    origin: "Statement | None" = None
    """The statement of the program that this is a simpler form of."""


Block: TypeAlias = tuple[Statement, ...]


class Function(NamedTuple):
    """A whole kernel. Its last statement is an `end`, whose `args` are the results."""

    name: str
    parameters: tuple[str, ...]
    body: Block
    returns_tuple: bool


def op(name: str, *args: Expr) -> Op:
    return Op(name, args)


def extent(array: str, axis: int | str) -> Var:
    """The length of an axis; or the array's "size" or "ndim"."""
    return Var(f"{array}.{axis}")


def shown(name: str) -> str:
    """A variable's name as the user wrote it."""
    return "(intermediate)" if name[0] == "$" else name.partition("#")[0].partition("@")[0]


def walk(block: Iterable[Statement]) -> Iterator[Statement]:
    for statement in block:
        yield statement
        yield from walk(statement.body)
        yield from walk(statement.orelse)


def names_in(*expressions: Expr) -> set[str]:
    names = set()
    for expression in expressions:
        if isinstance(expression, Var):
            names.add(expression.name)
        elif isinstance(expression, Op):
            names |= names_in(*expression.args)
    return names


def substituted(expression: Expr, values: Mapping[str, Expr]) -> Expr:
    if isinstance(expression, Op):
        return Op(expression.name, tuple(substituted(arg, values) for arg in expression.args))
    return values.get(expression.name, expression) if isinstance(expression, Var) else expression


def rewritten(block: Block, rewrite: Callable[[Statement], Iterable[Statement]]) -> Block:
    """`block` with each statement, at any depth, replaced by those that `rewrite` gives for it."""
    return tuple(
        replace(new, body=rewritten(new.body, rewrite), orelse=rewritten(new.orelse, rewrite))
        for statement in block
        for new in rewrite(statement)
    )
