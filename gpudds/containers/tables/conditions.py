"""Conditions on a frame's columns, and the masks that they give."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np

from gpudds.containers.darray import DArray
from gpudds.containers.frames import check_columns_exist
from gpudds.containers.tables import arrow
from gpudds.containers.tables.arrow import Kinds, acero, pa, pc
from gpudds.containers.tables.rows import Rows
from gpudds.containers.tables.runs import map_rows
from gpudds.runtime.arguments import checked_choice
from gpudds.runtime.sharded import Distributed, Sharded
from gpudds.runtime.worker import make_resident

Test: TypeAlias = Callable[[Rows], np.ndarray]
"""Gives a flag for each row of a shard."""

COMPARISONS = {
    "==": "equal",
    "=": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}


def _comparable(name: str, kind: Any, operator: str, value: Any) -> Any:
    """`value`, in a form that Arrow compares with that column as pandas would."""
    if isinstance(value, Distributed):
        raise TypeError(f"column {name!r} can be compared with a value, not with a {type(value).__name__}")
    if operator[0] in "<>" and arrow.is_ordered_category(kind):
        raise TypeError(f'column {name!r} holds ordered categories; choose them with isin or "in"')
    if isinstance(value, str) and (pa.types.is_timestamp(kind) or pa.types.is_date(kind)):
        return pa.scalar(value).cast(kind)
    if isinstance(value, np.datetime64) and value.dtype == "M8[D]":
        return value.astype("M8[s]")
    whole = isinstance(value, int | np.integer) and not isinstance(value, bool | np.timedelta64)
    if whole and pa.types.is_uint64(kind):  # Arrow would cast the column to int64.
        return pa.scalar(int(value), pa.decimal128(38, 0) if value < 0 else kind)
    if whole and pa.types.is_float32(kind):  # Arrow would refuse an integer that float32 may round.
        return pa.scalar(float(value), kind if abs(value) < 1 << 24 else pa.float64())
    return value


def _flags(names: Sequence[str], truth: Callable[[Any], Any], missing: bool, rows: Rows) -> np.ndarray:
    mask = np.empty(rows.length, bool)
    for start, batch in rows.batches(names):
        flags = truth(batch)
        mask[start : start + len(batch)] = arrow.unpacked(
            flags.fill_null(missing) if flags.null_count else flags
        )
    return mask


def _called(function: str, arguments: Sequence[Any], batch: Any) -> Any:
    return getattr(pc, function)(batch.column(0), *arguments)


def of_column(name: str, kind: Any, function: str, *arguments: Any, missing: bool = False) -> Test:
    """Arrow's `function` of a column. That is several times as fast as an expression."""
    try:
        getattr(pc, function)(pa.nulls(1, kind), *arguments)
    except (pa.ArrowException, TypeError) as error:
        raise TypeError(f"column {name!r} cannot be compared with that: {error}") from None
    return partial(_flags, [name], partial(_called, function, arguments), missing)


def _among(name: str, kind: Any, values: Any) -> Test:
    """Values keep their own type, so that none is cut short to match, unless Arrow cannot compare that."""
    listed = [values] if isinstance(values, str) else values if type(values) is np.ndarray else list(values)
    with suppress(pa.ArrowException, TypeError, OverflowError):
        return of_column(name, kind, "is_in", pa.array(listed))
    try:
        members = pa.array(listed, arrow.decoded_type(kind))
    except (pa.ArrowException, OverflowError) as error:
        raise TypeError(f"column {name!r} cannot be compared with that: {error}") from None
    return of_column(name, kind, "is_in", members)


def _negated(test: Test, rows: Rows) -> np.ndarray:
    return ~test(rows)


def comparison(kinds: Kinds, name: str, operator: str, value: Any, *, missing: bool = False) -> Test:
    """`missing` is the flag of a row that has no value."""
    check_columns_exist([name], kinds)
    kind = kinds[name]
    if checked_choice("an operator", operator, [*COMPARISONS, "in", "not in"]) in COMPARISONS:
        value = _comparable(name, kind, operator, value)
        return of_column(name, kind, COMPARISONS[operator], value, missing=missing)
    test = _among(name, kind, value)
    return test if operator == "in" else partial(_negated, test)


def _joined(join: np.ufunc, tests: Sequence[Test], rows: Rows) -> np.ndarray:
    return reduce(join, (test(rows) for test in tests))


def of_triples(kinds: Kinds, triples: Sequence[Any]) -> Test:
    """A list of `(column, operator, value)` that must all hold, or a list of such lists."""
    groups = [triples] if triples[0] and isinstance(triples[0][0], str) else triples
    if not all(groups) or any(len(triple) != 3 for group in groups for triple in group):
        raise ValueError(f"a filter's conditions must each be (column, operator, value), not {triples!r}")
    tests = [[comparison(kinds, *triple) for triple in group] for group in groups]
    return partial(_joined, np.logical_or, [partial(_joined, np.logical_and, group) for group in tests])


def _columns_read(condition: Any, kinds: Kinds) -> list[str]:
    """Arrow does not list an expression's columns, but it can check a guess."""
    text, error = str(condition), None
    for names in ([name for name in kinds if name in text], list(kinds)):
        empty = arrow.ds.InMemoryDataset([], pa.schema([(name, kinds[name]) for name in names]))
        try:
            (kind,) = empty.scanner(columns={"x": condition}).projected_schema.types
        except pa.ArrowException as problem:
            error = str(problem).partition("\n")[0]
            continue
        if kind != pa.bool_():
            raise TypeError(f"a filter must be true or false, but {condition} gives {kind}")
        return names or list(kinds)[:1]
    raise ValueError(f"the filter {condition} does not fit the frame's columns: {error}")


def _of_expression(condition: Any, batch: Any) -> Any:
    source = acero.Declaration("table_source", acero.TableSourceNodeOptions(batch))
    plan = acero.Declaration("project", acero.ProjectNodeOptions([condition]), [source])
    return plan.to_table(use_threads=False).column(0)


def of_expression(kinds: Kinds, condition: Any) -> Test:
    return partial(_flags, _columns_read(condition, kinds), partial(_of_expression, condition), False)


def _complete(names: Sequence[str], rows: Rows) -> np.ndarray:
    mask = np.ones(rows.length, bool)
    for start, batch in rows.held(names):
        for column in map(arrow.missing_as_null, batch.vectors(names).suspects()):
            if column.null_count:
                mask[start : start + batch.length] &= arrow.unpacked(column.is_valid())
    return mask


def none_missing(names: Sequence[str]) -> Test:
    return partial(_complete, names)


def _evaluated(test: Test, resident: bool, rows: Rows, first: int) -> Any:
    return make_resident(test(rows)) if resident else test(rows)


def mask_of(sharded: Sharded, test: Test, *, resident: bool) -> DArray:
    """Where `test` holds. The mask stays in host memory unless it is to be `resident`."""
    sharded.check_current()
    return DArray(
        map_rows(sharded, partial(_evaluated, test, resident)), (sum(sharded.sizes),), np.dtype(bool)
    )
