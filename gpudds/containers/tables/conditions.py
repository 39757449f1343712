"""Conditions on a frame's columns, and the masks that they give."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from gpudds.bsp.mapping import map_keep
from gpudds.containers.darray import DArray
from gpudds.containers.frames import check_columns_exist
from gpudds.containers.tables import arrow
from gpudds.containers.tables.arrow import pa, pc
from gpudds.containers.tables.rows import Rows
from gpudds.runtime.sharded import Distributed, Sharded
from gpudds.runtime.worker import make_resident


class Test(NamedTuple):
    """`truth` gives a flag for each row of a batch of the columns `names`."""

    names: Sequence[str]
    truth: Callable[[Any], Any]


def comparable(schema: Any, name: str, operator: str, value: Any) -> Any:
    """`value`, in a form that Arrow compares with that column as pandas would."""
    check_columns_exist([name], schema.names)
    kind = schema.field(name).type
    if isinstance(value, Distributed):
        raise TypeError(f"column {name!r} can be compared with a value, not with a {type(value).__name__}")
    if operator[0] in "<>" and arrow.is_ordered_category(kind):
        raise TypeError(f'column {name!r} holds ordered categories; choose them with isin or "in"')
    if isinstance(value, str) and (pa.types.is_timestamp(kind) or pa.types.is_date(kind)):
        return pa.scalar(value).cast(kind)
    return value.astype("M8[s]") if isinstance(value, np.datetime64) and value.dtype == "M8[D]" else value


def from_triples(schema: Any, triples: Sequence[Any]) -> Any:
    """A list of `(column, operator, value)` that must all hold, or a list of such lists."""
    groups = [triples] if isinstance(triples[0][0], str) else triples
    return arrow.pq.filters_to_expression(
        [[(name, op, comparable(schema, name, op, value)) for name, op, value in group] for group in groups]
    )


def _columns_read(condition: Any, schema: Any) -> list[str]:
    """Arrow does not list an expression's columns, but it can check a guess."""
    text, error = str(condition), None
    for names in ([name for name in schema.names if name in text], schema.names):
        try:
            found = arrow.ds.dataset(schema.empty_table().select(names)).to_table(columns={"x": condition})
        except pa.ArrowException as problem:
            error = str(problem).partition("\n")[0]
            continue
        if found["x"].type != pa.bool_():
            raise TypeError(f"a filter must be true or false, but {condition} gives {found['x'].type}")
        return names or schema.names[:1]
    raise ValueError(f"the filter {condition} does not fit the frame's columns: {error}")


def _of_expression(condition: Any, batch: Any) -> Any:
    return arrow.ds.dataset(batch).to_table(columns={"truth": condition}, use_threads=False)["truth"]


def of_expression(schema: Any, condition: Any) -> Test:
    return Test(_columns_read(condition, schema), partial(_of_expression, condition))


def _of_column(function: str, arguments: Sequence[Any], missing: bool, batch: Any) -> Any:
    return getattr(pc, function)(batch.column(0), *arguments).fill_null(missing)


def of_column(schema: Any, function: str, *arguments: Any, missing: bool = False) -> Test:
    """Arrow's `function` of the only column. That is several times as fast as an expression."""
    test = Test(schema.names, partial(_of_column, function, arguments, missing))
    try:
        test.truth(pa.table([pa.nulls(1, schema.types[0])], schema.names))
    except (pa.ArrowException, TypeError) as error:
        raise TypeError(f"column {schema.names[0]!r} cannot be compared with that: {error}") from None
    return test


def _complete(batch: Any) -> Any:
    columns = map(arrow.missing_as_null, batch.columns)
    present = [column.is_valid() for column in columns if column.null_count]
    return reduce(pc.and_, present) if present else pa.repeat(True, len(batch))


def none_missing(names: Sequence[str]) -> Test:
    return Test(names, _complete)


def _evaluated(test: Test, resident: bool, rows: Rows, first: int) -> Any:
    mask = np.empty(rows.length, bool)
    for start, batch in rows.batches(test.names):
        mask[start : start + len(batch)] = test.truth(batch).fill_null(False).to_numpy(zero_copy_only=False)
    return make_resident(mask) if resident else mask


def mask_of(sharded: Sharded, test: Test, *, resident: bool) -> DArray:
    """Where `test` holds. The mask stays in host memory unless it is to be `resident`."""
    sharded.check_current()
    return DArray(
        map_keep(sharded, partial(_evaluated, test, resident)), (sum(sharded.sizes),), np.dtype(bool)
    )
