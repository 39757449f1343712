"""Look into Arrow's expressions, which show nothing but their text. Arrow checks each guess."""

import ast
import operator
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from gpudds.containers.tables.arrow import Kinds, acero, ds, pa, pc, plain_dtypes

MOST_GUESSES = 256

_FUNCTIONS = {
    ast.Eq: ("equal", operator.eq),
    ast.NotEq: ("not_equal", operator.ne),
    ast.Lt: ("less", operator.lt),
    ast.LtE: ("less_equal", operator.le),
    ast.Gt: ("greater", operator.gt),
    ast.GtE: ("greater_equal", operator.ge),
    ast.And: ("logical_and", operator.and_),
    ast.Or: ("logical_or", operator.or_),
}


class Call(NamedTuple):
    """NumPy's `function` of two calls, or of a column's name and a number or another name."""

    function: str
    left: Any
    right: Any


def _guesses(node: Any, kinds: Kinds) -> Iterator[tuple[Any, Any]]:
    """What a piece of the text may stand for, as an expression and as plain values. 1.0 is printed as 1."""
    match node:
        case ast.Name(name) if name in kinds:
            if kinds[name].id in plain_dtypes():
                yield pc.field(name), name
        case ast.Constant(int() | float() as value) if not isinstance(value, bool):
            for own in [value, float(value)] if isinstance(value, int) else [value]:
                if isinstance(own, float) or -(2**63) <= own < 2**63:
                    yield pc.scalar(own), own
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as value)):
            yield from _guesses(ast.Constant(-value), kinds)
        case ast.Compare(ast.Name() as left, [kind], [right]) | ast.BoolOp(kind, [left, right]):
            (function, build), joins = _FUNCTIONS[type(kind)], isinstance(node, ast.BoolOp)
            rights = list(islice(_guesses(right, kinds), MOST_GUESSES))
            for a, own_a in islice(_guesses(left, kinds), MOST_GUESSES):
                for b, own_b in rights:
                    if isinstance(own_a, Call) == isinstance(own_b, Call) == joins:
                        yield build(a, b), Call(function, own_a, own_b)


def as_calls(condition: Any, kinds: Kinds) -> Call | None:
    """The expression's parts, if it only compares columns of numbers, and joins that with `&` and `|`."""
    if '"' in (text := str(condition)):  # Python would warn of the escapes in a pattern.
        return None
    with suppress(SyntaxError, ValueError, KeyError, RecursionError):
        for guess, call in islice(_guesses(ast.parse(text, mode="eval").body, kinds), MOST_GUESSES):
            if isinstance(call, Call) and guess.equals(condition):
                return call
    return None


def columns_read(condition: Any, kinds: Kinds) -> list[str]:
    text, error = str(condition), None
    by_position = "FieldPath(" in text
    for names in ([name for name in kinds if by_position or name in text], list(kinds)):
        empty = ds.InMemoryDataset([], pa.schema([(name, kinds[name]) for name in names]))
        try:
            (kind,) = empty.scanner(columns={"x": condition}).projected_schema.types
        except pa.ArrowException as problem:
            error = str(problem).partition("\n")[0]
            continue
        if kind != pa.bool_():
            raise TypeError(f"a filter must be true or false, but {condition} gives {kind}")
        return names or list(kinds)[:1]
    raise ValueError(f"the filter {condition} does not fit the frame's columns: {error}")


def evaluated(condition: Any, table: Any) -> Any:
    source = acero.Declaration("table_source", acero.TableSourceNodeOptions(table))
    plan = acero.Declaration("project", acero.ProjectNodeOptions([condition]), [source])
    try:
        return plan.to_table(use_threads=False).column(0)
    except pa.ArrowInvalid as error:
        hint = '; a list such as [("x", ">", 0.5)] compares integers with floats exactly'
        raise ValueError(
            f"Arrow cannot work out the filter {condition}: {error}{hint * ('not in range' in str(error))}"
        ) from None
