"""Summaries of a frame's columns, whole or by group. Arrow summarises each batch, and merges the results."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpudds.bsp.mapping import map_merge, merge_tiles
from gpudds.containers.frames import check_columns_exist
from gpudds.containers.tables.arrow import (
    decoded,
    decoded_type,
    extreme,
    is_number,
    is_ordered_category,
    missing_as_null,
    pa,
    pc,
)
from gpudds.containers.tables.numbers import numeric_view
from gpudds.containers.tables.rows import Rows
from gpudds.runtime.arguments import checked_choice
from gpudds.runtime.sharded import Sharded

NEEDS = {
    "size": (),
    "count": ("count",),
    "sum": ("sum",),
    "mean": ("count", "sum"),
    "min": ("min",),
    "max": ("max",),
    "var": ("count", "sum", "scatter"),
    "std": ("count", "sum", "scatter"),
}
"""The mergeable totals behind each summary."""


class Summary(NamedTuple):
    label: str
    column: str
    function: str


class _Plan(NamedTuple):
    """The totals' tables name the k-th key "key k", and the j-th column's sum "sum j"."""

    keys: Sequence[str]
    columns: Sequence[str]
    totals: Sequence[tuple[str, int]]

    @property
    def key_names(self) -> list[str]:
        return [f"key {k}" for k in range(len(self.keys))]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.keys, *self.columns]))


def _of_all(values: Any, function: str, options: Any = None) -> Any:
    """The result for one group, without the cost of a query plan."""
    if function in ("min", "max") and (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)):
        return pa.array([extreme(values, function)], values.type)
    return pa.repeat(pc.call_function(function, [values], options), 1)


def _aggregate(plan: _Plan, keys: Sequence[Any], work: dict[str, tuple[Any, ...]]) -> dict[str, Any]:
    """The keys' groups, and for each of `work`'s `(values, function, options)` its result by group."""
    if not keys:
        return {name: _of_all(*call) for name, call in work.items()}
    table = pa.table([*keys, *(values for values, *_ in work.values())], [*plan.key_names, *work])
    # With threads, the order of the additions would differ from run to run.
    grouped = table.group_by(plan.key_names, use_threads=False)
    result = grouped.aggregate([(name, *call) for name, (_, *call) in work.items()])
    found = {name: result[f"{name}_{function}"] for name, (_, function, *_) in work.items()}
    return {name: decoded(result[name]) for name in plan.key_names} | found


def _key(column: Any) -> Any:
    if pa.types.is_dictionary(column.type):
        return column.unify_dictionaries()
    if pa.types.is_large_string(column.type):  # Arrow groups these by a slow route.
        return column.dictionary_encode()
    column = missing_as_null(column)
    return pc.add(column, pa.scalar(0, column.type)) if pa.types.is_floating(column.type) else column  # -0.0


def _floats(column: Any) -> Any:
    return column.cast(pa.float64(), safe=False)


def _widened(column: Any) -> Any:
    """Arrow's sums of integers wrap around in silence, and those of decimals have room."""
    return column.cast(pa.decimal128(38, 0)) if pa.types.is_integer(column.type) else column


def _may_overflow(column: Any) -> bool:
    if not pa.types.is_integer(column.type):
        return False
    return max(abs(extreme(column, end) or 0) for end in ("min", "max")) * len(column) >= 1 << 63


def _batch_totals(plan: _Plan, batch: Any) -> Any:
    columns = [missing_as_null(decoded(batch[name])) for name in plan.columns]
    work: dict[str, tuple[Any, ...]] = {"size": (batch.column(0), "count", pc.CountOptions("all"))}
    for total, j in plan.totals:
        values, call = columns[j], (total, None)
        if total == "sum":
            values = _widened(values) if _may_overflow(values) else values
            call = "sum", pc.ScalarAggregateOptions(min_count=0)
        elif total == "scatter":
            values, call = _floats(values), ("variance", None)
        work[f"{total} {j}"] = (values, *call)
    found = _aggregate(plan, [_key(batch[name]) for name in plan.keys], work)
    for total, j in plan.totals:
        name = f"{total} {j}"
        if total == "sum":
            found[name] = _widened(found[name])
        elif total == "scatter":
            found[name] = pc.multiply(found[name], _floats(found[f"count {j}"])).fill_null(0.0)
    return pa.table(found)


def _ratio(total: Any, count: Any) -> Any:
    return pc.divide(_floats(total), pc.if_else(pc.greater(count, 0), _floats(count), None))


def _merge(plan: _Plan, a: Any, b: Any) -> Any:
    if a is None or b is None:
        return b if a is None else a
    both = pa.concat_tables([a, b])
    work: dict[str, tuple[Any, ...]] = {"size": (both["size"], "sum")}
    spread = [j for total, j in plan.totals if total == "scatter"]
    for total, j in plan.totals:
        work[f"{total} {j}"] = both[f"{total} {j}"], total if total in ("min", "max") else "sum"
    for j in spread:
        means = _ratio(both[f"sum {j}"], both[f"count {j}"])
        work |= {f"low {j}": (means, "min"), f"high {j}": (means, "max")}
        work[f"pairs {j}"] = _floats(both[f"count {j}"]), "product"
    found = _aggregate(plan, [both[name] for name in plan.key_names], work)
    for j in spread:  # A group has at most two rows here, so the range of their means is their difference.
        gap = pc.subtract(found[f"high {j}"], found[f"low {j}"])
        between = pc.multiply(pc.multiply(gap, gap), _ratio(found[f"pairs {j}"], found[f"count {j}"]))
        found[f"scatter {j}"] = pc.add(found[f"scatter {j}"], between.fill_null(0.0))
    return pa.table({name: found[name] for name in a.column_names})


def _shard_totals(plan: _Plan, rows: Rows, first: int) -> Any:
    totals = (_batch_totals(plan, batch) for _, batch in rows.batches(plan.names))
    return merge_tiles(totals, partial(_merge, plan))


def _finished(totals: Any, j: int, summary: Summary, kind: Any) -> Any:
    function = summary.function
    if function == "size":
        return totals["size"]
    if function == "mean":
        return _ratio(totals[f"sum {j}"], totals[f"count {j}"])
    if function in ("var", "std"):
        variance = _ratio(totals[f"scatter {j}"], pc.subtract(totals[f"count {j}"], 1))
        return variance if function == "var" else pc.sqrt(variance)
    values = totals[f"{function} {j}"]
    if function != "sum" or not (pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
        return values
    try:
        return values.cast(pa.uint64() if kind == pa.uint64() else pa.int64())
    except pa.ArrowInvalid:
        raise ValueError(f"the sum of column {summary.column!r} does not fit in 64 bits") from None


def applies(function: str, kind: Any) -> bool:
    if function in ("min", "max"):
        lacking = (pa.types.is_nested, pa.types.is_null, pa.types.is_duration, is_ordered_category)
        return not any(test(kind) for test in lacking)
    return "sum" not in NEEDS[function] or is_number(kind)


def summarise(sharded: Sharded, schema: Any, keys: Sequence[str], summaries: Sequence[Summary]) -> Any:
    """An Arrow table of the keys and the summaries: a row for each group, in the order of the keys."""
    columns = list(dict.fromkeys(summary.column for summary in summaries))
    check_columns_exist(columns, schema.names)
    for _, column, function in summaries:
        if not applies(checked_choice("a summary", function, NEEDS), kind := schema.field(column).type):
            raise TypeError(f"column {column!r} holds {kind}, which has no {function}")
    position = {name: j for j, name in enumerate(columns)}
    needed = [(total, position[s.column]) for s in summaries for total in NEEDS[s.function]]
    plan = _Plan(keys, columns, list(dict.fromkeys(needed)))
    totals = map_merge(sharded, partial(_shard_totals, plan), partial(_merge, plan))
    if totals is None:
        totals = _batch_totals(plan, schema.empty_table())
    if keys:
        totals = totals.sort_by([(name, "ascending") for name in plan.key_names])
    results = [_finished(totals, position[s.column], s, schema.field(s.column).type) for s in summaries]
    return pa.table(
        [*(totals[name] for name in plan.key_names), *results], [*keys, *(s.label for s in summaries)]
    )


def for_each_column(function: str, schema: Any, skipped: Sequence[str] = ()) -> list[Summary]:
    """The summary of every column that has it."""
    fields = [field for field in schema if field.name not in skipped and applies(function, field.type)]
    if not fields:
        raise TypeError(f"no column has a {function}: the frame has {schema.names}")
    return [Summary(field.name, field.name, function) for field in fields]


def _spreads(sharded: Sharded, schema: Any, function: str, names: Sequence[str]) -> dict[str, Any]:
    """An array's variances keep their digits on timestamps, which Arrow's lose when they are merged."""
    if not sum(sharded.sizes) or not names:
        return dict.fromkeys(names)
    x = numeric_view(sharded, schema, names, np.float64)
    values = (np.nanvar if function == "var" else np.nanstd)(x, axis=0, ddof=1).tolist()
    return {name: value if value == value else None for name, value in zip(names, values, strict=True)}


def of_whole_columns(sharded: Sharded, schema: Any, function: str) -> dict[str, Any]:
    summaries = for_each_column(function, schema)
    if function in ("var", "std"):
        return _spreads(sharded, schema, function, [summary.column for summary in summaries])
    return summarise(sharded, schema, [], summaries).to_pylist()[0]


def describe(sharded: Sharded, schema: Any) -> Any:
    """An Arrow table with a row for each column."""
    numeric = [field.name for field in schema if is_number(field.type)]
    summaries = [
        Summary(f"{function} {field.name}", field.name, function)
        for field in schema
        for function in ("count", *(("mean", "min", "max") if is_number(field.type) else ()))
    ]
    (found,) = summarise(sharded, schema, [], summaries).to_pylist()
    found |= {f"std {name}": value for name, value in _spreads(sharded, schema, "std", numeric).items()}
    counts = [found[f"count {name}"] for name in schema.names]
    table = {"column": schema.names, "type": [type_name(kind) for kind in schema.types], "count": counts}
    table["missing"] = [sum(sharded.sizes) - count for count in counts]
    for function in ("mean", "std", "min", "max"):
        values = [found.get(f"{function} {name}") for name in schema.names]
        table[function] = pa.array(
            [None if value is None else float(value) for value in values], pa.float64()
        )
    return pa.table(table)


def type_name(kind: Any) -> str:
    if pa.types.is_dictionary(kind):
        return "category"
    names = {"double": "float64", "float": "float32", "halffloat": "float16"}
    return names.get(str(kind), str(kind).replace("large_", "").replace("item: ", ""))


class GroupBy:
    """The result of `frame.groupby(keys)`. Each summary is a `DFrame`, with a row per group in key order.

    Missing values (nulls and NaN) are skipped, and the rows with a missing key form the last group.
    Every group's totals pass through the calling process.
    """

    def __init__(
        self, sharded: Sharded, schema: Any, keys: Sequence[str], make: Callable[[Any], Any]
    ) -> None:
        for name in keys:
            if pa.types.is_nested(kind := decoded_type(schema.field(name).type)):
                raise TypeError(f"column {name!r} holds {kind}, so it cannot be a key")
        self._sharded, self._schema, self.keys, self._make = sharded, schema, list(keys), make

    def __getitem__(self, columns: str | Sequence[str]) -> "GroupBy":
        """The same groups, for summaries of those columns alone."""
        names = list(dict.fromkeys([*self.keys, *([columns] if isinstance(columns, str) else columns)]))
        check_columns_exist(names, self._schema.names)
        return GroupBy(self._sharded, pa.schema(map(self._schema.field, names)), self.keys, self._make)

    def _summaries(self, wanted: Any) -> list[Summary]:
        if isinstance(wanted, str):
            if checked_choice("a summary", wanted, NEEDS) == "size":
                return [Summary("size", self.keys[0], "size")]
            return for_each_column(wanted, self._schema, self.keys)
        if isinstance(wanted, list | tuple):
            plain = [summary for function in wanted for summary in self._summaries(function)]
            return [
                s if s.function == "size" else s._replace(label=f"{s.column}_{s.function}") for s in plain
            ]
        if not isinstance(wanted, Mapping):
            raise TypeError(f"agg takes a summary's name, a list of them or a dict by column, not {wanted!r}")
        summaries = []
        for column, functions in wanted.items():
            if isinstance(functions, list | tuple):
                summaries += [Summary(f"{column}_{function}", column, function) for function in functions]
            else:
                summaries.append(Summary(column, column, functions))
        return summaries

    def agg(self, wanted: Any = None, /, **named: tuple[str, str]) -> Any:
        """`agg("mean")`, `agg({"x": "sum", "y": ["min", "max"]})` or `agg(total=("x", "sum"))`.

        The summaries are "size", "count", "sum", "mean", "min", "max", "var" and "std" (over n - 1).
        """
        summaries = [] if wanted is None else self._summaries(wanted)
        for label, pair in named.items():
            if not isinstance(pair, tuple) or len(pair) != 2:
                raise TypeError(f"{label} must be a pair, (column, summary), not {pair!r}")
            summaries.append(Summary(label, *pair))
        if not summaries:
            raise ValueError('agg needs at least one summary, as in agg({"x": "mean"})')
        self._sharded.check_current()
        return self._make(summarise(self._sharded, self._schema, self.keys, summaries))

    def size(self) -> Any:
        """Each group's number of rows."""
        return self.agg("size")

    def count(self) -> Any:
        """Each column's number of values that are not missing."""
        return self.agg("count")

    def sum(self) -> Any:
        return self.agg("sum")

    def mean(self) -> Any:
        return self.agg("mean")

    def min(self) -> Any:
        return self.agg("min")

    def max(self) -> Any:
        return self.agg("max")

    def var(self) -> Any:
        return self.agg("var")

    def std(self) -> Any:
        return self.agg("std")

    def __repr__(self) -> str:
        return f"GroupBy(keys={self.keys})"
