"""Find the row groups that a filter cannot keep any of, from the least and greatest values in the footer."""

from contextlib import suppress
from typing import Any

import numpy as np

from gpudds.containers.tables import conditions
from gpudds.containers.tables.arrow import Kinds, pa
from gpudds.containers.tables.rows import Held

_BOUNDS = {
    "<": [("min", "<")],
    "<=": [("min", "<=")],
    ">": [("max", ">")],
    ">=": [("max", ">=")],
    **{equal: [("min", "<="), ("max", ">=")] for equal in ("==", "=")},
}
"""What a group's ends must satisfy if any of its values satisfies a comparison."""


def _is_ordered_alike(kind: Any) -> bool:
    """Whether the footer's ends keep their exact values, and bound the column as Arrow compares it."""
    types = pa.types
    tests = (types.is_integer, types.is_float32, types.is_float64, types.is_date32, types.is_large_string)
    return any(test(kind) for test in (*tests, types.is_timestamp))


def _end(facts: Any, end: str, kind: Any) -> Any:
    if facts is None or not facts.has_min_max:
        return None
    if pa.types.is_timestamp(kind):  # A datetime would drop nanoseconds.
        units = {"ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
        return getattr(facts, f"{end}_raw") if units.get(kind.unit, "?") in str(facts.logical_type) else None
    try:
        value = getattr(facts, end)
    except (ValueError, OverflowError):  # Text may be cut within a character.
        return None
    return value if value == value else None


def _may_hold(footer: Any, kinds: Kinds, name: str, operator: str, value: Any) -> np.ndarray:
    possible, kind = np.ones(footer.num_row_groups, bool), kinds.get(name)
    if kind is None or operator not in _BOUNDS or not _is_ordered_alike(kind):
        return possible
    schema = footer.schema
    if len(found := [j for j in range(footer.num_columns) if schema.column(j).path == name]) != 1:
        return possible
    facts = [footer.row_group(k).column(found[0]).statistics for k in range(len(possible))]
    for end, bound in _BOUNDS[operator]:
        ends = pa.table({name: pa.array([_end(each, end, kind) for each in facts], kind)})
        possible &= conditions.comparison(kinds, name, bound, value, missing=True)(Held(ends))
    return possible


def possible_groups(footer: Any, kinds: Kinds, filters: Any) -> list[bool] | None:
    """A flag for each row group, where `filters` is a list of triples, or a list of such lists."""
    if not isinstance(filters, list) or not filters or not isinstance(filters[0], list | tuple):
        return None
    # `DFrame.filter` will say what is wrong with a bad filter.
    with suppress(TypeError, ValueError, IndexError, OverflowError, pa.ArrowException):
        lists = [filters] if isinstance(filters[0][0], str) else filters
        flags = [np.all([_may_hold(footer, kinds, *triple) for triple in own], axis=0) for own in lists]
        return np.any(flags, axis=0).tolist() if all(lists) else None
    return None
