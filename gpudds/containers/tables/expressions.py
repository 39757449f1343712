"""Look into Arrow's expressions, which show nothing but their text and constants. Arrow checks each guess."""

import operator
import re
from contextlib import suppress
from typing import Any, NamedTuple

from gpudds.containers.tables.arrow import Kinds, acero, ds, pa, pc, plain_dtypes

_FUNCTIONS = {
    "==": ("equal", operator.eq),
    "!=": ("not_equal", operator.ne),
    "<": ("less", operator.lt),
    "<=": ("less_equal", operator.le),
    ">": ("greater", operator.gt),
    ">=": ("greater_equal", operator.ge),
    "and": ("logical_and", operator.and_),
    "or": ("logical_or", operator.or_),
}

_TOKEN = re.compile(r"\(([^()]+?) ([=!<>]=|[<>]) ([^()]+)\)| (and|or) |\)")
"""A comparison, a word that joins two, or the end of such a pair."""


class Step(NamedTuple):
    """NumPy's `function` of a column and a number or another column; or else of the last two results."""

    function: str
    left: str | None = None
    right: Any = None


def _constants(condition: Any) -> list[Any]:
    """From last to first. The text prints 1.0 as 1, but a pickle holds a column for each constant."""
    _, (stored,) = condition.__reduce__()
    return [column[0] for column in reversed(pa.ipc.open_file(stored).get_batch(0).columns)]


def _operand(text: str, kinds: Kinds, constants: list[Any]) -> tuple[Any, Any]:
    """A number or a column of numbers, as an expression and as a plain value."""
    if constants and str(guess := pc.scalar(constants[-1])) == text:
        if (constant := constants.pop()).type.id in plain_dtypes() and constant.is_valid:
            return guess, constant.as_py()
    elif kinds[text].id in plain_dtypes():
        return pc.field(text), text
    raise KeyError(text)


def as_steps(condition: Any, kinds: Kinds) -> list[Step] | None:
    """The expression in postfix order, if it only compares numbers, and joins that with `&` and `|`."""
    if _TOKEN.sub("", text := str(condition)).strip("("):
        return None
    with suppress(LookupError, pa.ArrowException):
        steps, guesses, words, constants = [], list[Any](), [], _constants(condition)
        for left, symbol, right, word in _TOKEN.findall(text):
            if word:
                words.append(word)
                continue
            function, build = _FUNCTIONS[symbol or words.pop()]
            if symbol:
                (a, _), (b, value) = _operand(left, kinds, []), _operand(right, kinds, constants)
            else:
                b, a = guesses.pop(), guesses.pop()
            guesses.append(build(a, b))
            steps.append(Step(function, left, value) if symbol else Step(function))
        if len(guesses) == 1 and guesses[0].equals(condition):
            return steps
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
