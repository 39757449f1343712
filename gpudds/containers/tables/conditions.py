"""Conditions on a frame's columns, and the masks that they give."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np

from gpudds.containers.darray import DArray
from gpudds.containers.frames import check_columns_exist
from gpudds.containers.tables import arrow, expressions, filtering, flags
from gpudds.containers.tables.arrow import Kinds, pa, pc, plain_dtypes
from gpudds.containers.tables.rows import Rows
from gpudds.containers.tables.runs import map_rows
from gpudds.runtime.arguments import checked_choice
from gpudds.runtime.sharded import Distributed, Sharded
from gpudds.runtime.worker import make_resident

Test: TypeAlias = Callable[[Rows], np.ndarray]
"""Gives a flag for each row of a shard."""

MOST_TEXTS_COMPARED = 6
"""More are quicker to hash."""

_TIMES = np.datetime64, np.timedelta64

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
    return value


def _side_by_side(columns: Sequence[Any]) -> list[list[Any]]:
    """Arrays of the same rows. A lone column's chunks need not be joined."""
    if len(columns) == 1:
        return [[chunk] for chunk in arrow.chunks_of(columns[0])]
    return [list(map(arrow.one_array, columns))]


def _flags(names: Sequence[str], truth: Callable[..., np.ndarray], missing: bool, rows: Rows) -> np.ndarray:
    """`truth` takes an array of each column. `missing` is the flag of a row where any has no value."""
    masks = []
    for _, batch in rows.held(list(dict.fromkeys(names))):
        columns = list(map(batch.vectors(names).column, range(len(names))))
        for arrays in _side_by_side(columns):
            masks.append(mask := truth(*arrays))
            for array in arrays:
                if array.null_count and missing:
                    mask |= arrow.unpacked(array.is_null())
                elif array.null_count:
                    mask &= arrow.unpacked(array.is_valid())
    return _end_to_end(masks)


def _end_to_end(masks: Sequence[np.ndarray]) -> np.ndarray:
    return masks[0] if len(masks) == 1 else np.concatenate([np.empty(0, bool), *masks])


def _of_column(name: str, kind: Any, truth: Callable[[Any], np.ndarray], missing: bool) -> Test:
    return partial(
        _flags, [name], partial(flags.of_labels, truth) if pa.types.is_dictionary(kind) else truth, missing
    )


def _never(array: Any) -> np.ndarray:
    return np.zeros(len(array), bool)


def is_missing(name: str) -> Test:
    return partial(_flags, [name], _never, True)


def _by_arrow(
    name: str, kind: Any, function: str, argument: Any, missing: bool = False
) -> Callable[[Any], np.ndarray]:
    try:
        getattr(pc, function)(pa.nulls(1, kind), argument)
    except (pa.ArrowException, TypeError) as error:
        raise TypeError(f"column {name!r} cannot be compared with that: {error}") from None
    return partial(flags.by_arrow, function, argument, missing)


def _are_few_texts(kind: Any, values: Any) -> bool:
    few = pa.types.is_large_string(kind) and len(values) <= MOST_TEXTS_COMPARED
    return few and all(isinstance(value, str) for value in values)


def _among(name: str, kind: Any, values: Any) -> Callable[[Any], np.ndarray]:
    """Values keep their own type, so that none is cut short to match, unless Arrow cannot compare that."""
    if _are_few_texts(kind, values):
        return partial(flags.among_texts, [value.encode() for value in values])
    if kind.id in plain_dtypes() and (own := flags.members(kind, values)) is not None:
        return _by_arrow(name, kind, "is_in", own)
    with suppress(pa.ArrowException, TypeError, OverflowError):
        return _by_arrow(name, kind, "is_in", pa.array(values))
    try:
        members = pa.array(values, kind)
    except (pa.ArrowException, OverflowError) as error:
        raise TypeError(f"column {name!r} cannot be compared with that: {error}") from None
    return _by_arrow(name, kind, "is_in", members)


def _compared(
    name: str, kind: Any, function: str, value: Any, missing: bool = False
) -> Callable[[Any], np.ndarray]:
    if kind.id in plain_dtypes() and flags.is_real(value):
        return partial(flags.of_numbers, function, flags.bound(plain_dtypes()[kind.id], function, value))
    if function in ("equal", "not_equal") and _are_few_texts(kind, [value]):
        equal = _among(name, kind, [value])
        return equal if function == "equal" else partial(flags.negated, equal)
    return _by_arrow(name, kind, function, value, missing)


def _is_null(value: Any) -> bool:
    if isinstance(value, _TIMES):
        return bool(np.isnat(value))
    return value is None or (isinstance(value, pa.Scalar) and not value.is_valid)


def _has_null(values: Any) -> bool:
    if type(values) is np.ndarray and values.dtype != object:
        return values.dtype.kind in "mM" and bool(np.isnat(values).any())
    return any(map(_is_null, values))


def comparison(kinds: Kinds, name: str, operator: str, value: Any, *, missing: bool = False) -> Test:
    """`missing` is the flag of a row that has no value. A list has that row if it has None."""
    check_columns_exist([name], kinds)
    kind, labels = kinds[name], arrow.decoded_type(kinds[name])
    if checked_choice("an operator", operator, [*COMPARISONS, "in", "not in"]) in COMPARISONS:
        value = _comparable(name, kind, operator, value)
        return _of_column(name, kind, _compared(name, labels, COMPARISONS[operator], value, missing), missing)
    if type(value) is np.ndarray and value.ndim != 1:
        raise TypeError(f"column {name!r} needs a list of values to look among, not shape {value.shape}")
    values = [value] if isinstance(value, str) else value if type(value) is np.ndarray else list(value)
    test = _of_column(name, kind, _among(name, labels, values), _has_null(values))
    return test if operator == "in" else partial(flags.negated, test)


def _joined(join: np.ufunc, tests: Sequence[Test], rows: Rows) -> np.ndarray:
    return reduce(join, (test(rows) for test in tests))


def of_triples(kinds: Kinds, triples: Sequence[Any]) -> Test:
    """A list of `(column, operator, value)` that must all hold, or a list of such lists."""
    groups = [triples] if triples[0] and isinstance(triples[0][0], str) else triples
    if not all(groups) or any(len(triple) != 3 for group in groups for triple in group):
        raise ValueError(f"a filter's conditions must each be (column, operator, value), not {triples!r}")
    tests = [[comparison(kinds, *triple) for triple in group] for group in groups]
    return partial(_joined, np.logical_or, [partial(_joined, np.logical_and, group) for group in tests])


def _of_step(kinds: Kinds, step: expressions.Step) -> Any:
    function, left, right = step
    if left is None:
        return getattr(np, function)
    if isinstance(right, str):
        return partial(_flags, [left, right], partial(flags.of_two, function), False)
    return partial(_flags, [left], _compared(left, kinds[left], function, right), False)


def _in_turn(steps: Sequence[Any], rows: Rows) -> np.ndarray:
    """Each step is a test, or a ufunc that joins the last two masks."""
    masks: list[np.ndarray] = []
    for step in steps:
        masks.append(step(masks.pop(), masks.pop()) if isinstance(step, np.ufunc) else step(rows))
    return masks[0]


def _of_expression(names: Sequence[str], condition: Any, rows: Rows) -> np.ndarray:
    found = (expressions.evaluated(condition, batch) for _, batch in rows.batches(names))
    return _end_to_end([flags.filled(own, False) for own in found])


def of_expression(kinds: Kinds, condition: Any) -> Test:
    if steps := expressions.as_steps(condition, kinds):
        return partial(_in_turn, [_of_step(kinds, step) for step in steps])
    return partial(_of_expression, expressions.columns_read(condition, kinds), condition)


def _complete(names: Sequence[str], rows: Rows) -> np.ndarray:
    return _end_to_end([filtering.complete(batch.vectors(names)) for _, batch in rows.held(names)])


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
