"""The distributed frame."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np

from gpudds.bsp.running import part_maker
from gpudds.containers.creation import asarray
from gpudds.containers.darray import DArray
from gpudds.containers.display import html_summary, text_summary
from gpudds.containers.frames import check_columns_exist
from gpudds.containers.layout import Shards, shard_sizes, spans
from gpudds.containers.pieces import HasParts, recut
from gpudds.containers.tables import arrow, conditions, groupby, numbers, summaries
from gpudds.containers.tables import shards as row_shards
from gpudds.containers.tables.arrow import Kinds, pa, pc
from gpudds.containers.tables.exports import from_table
from gpudds.containers.tables.rows import Held, Rows, cut_rows, join_rows
from gpudds.runtime.arguments import checked_integer
from gpudds.runtime.caching import cached_property
from gpudds.runtime.selection import current_backend
from gpudds.runtime.sharded import Distributed, Sharded


class DFrame(HasParts, Distributed):
    """An immutable table of named, typed columns, split by rows. See `gd.dframe` and `gd.read_parquet`.

    Its shards stay in their workers' host memory, or in their files; the arrays made from it go to devices.
    """

    axis = 0

    def __init__(self, sharded: Sharded, schema: Any, library: str = "pandas") -> None:
        self.sharded = sharded
        self._kinds: Kinds = schema if isinstance(schema, dict) else arrow.kinds_of(schema)
        self.names = tuple(self._kinds)
        self.library = library
        """Whose tables `collect` gives: "pandas", "polars" or "pyarrow"."""

    @cached_property
    def schema(self) -> Any:
        """The columns' names and types, as an Arrow schema."""
        return pa.schema(self._kinds)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.names)

    @property
    def dtypes(self) -> dict[str, str]:
        return {name: arrow.type_name(kind) for name, kind in self._kinds.items()}

    def _like(self, sharded: Sharded, kinds: Kinds | None = None) -> "DFrame":
        return DFrame(sharded, kinds or self._kinds, self.library)

    def _checked(self, columns: Any) -> list[str]:
        self.sharded.check_current()
        if columns is None:
            return list(self.names)
        check_columns_exist(names := [columns] if isinstance(columns, str) else list(columns), self._kinds)
        return names

    def select(self, columns: str | Sequence[str]) -> "DFrame":
        """Those columns, in that order. Nothing is read or copied."""
        arrow.check_distinct(names := self._checked(columns))
        return self._like(self.sharded, {name: self._kinds[name] for name in names})

    def drop(self, columns: str | Sequence[str]) -> "DFrame":
        dropped = set(self._checked(columns))
        return self.select([name for name in self.names if name not in dropped])

    def rename(self, columns: Mapping[str, str]) -> "DFrame":
        self._checked(columns)
        arrow.check_distinct(names := [str(columns.get(name, name)) for name in self.names])
        sharded = row_shards.with_names(self.sharded, self.names, names)
        return self._like(sharded, dict(zip(names, self._kinds.values(), strict=True)))

    def __getitem__(self, key: Any) -> Any:
        """A column by name, a frame of a list of names, or the rows of a slice or of a filter.

        A column of numbers is a `DArray`, with NaN where missing; one of lists of numbers is a matrix.
        """
        if isinstance(key, str):
            if numbers.has_numbers(kind := self._kinds[self._checked(key)[0]]):
                return numbers.numeric_view(self.sharded, self._kinds, [key], exact=True, vector=True)
            return DColumn(self.sharded, {key: kind}, self.library)
        if isinstance(key, slice):
            return self._like(row_shards.sliced(self.sharded, self._checked(None), key))
        if isinstance(key, list | tuple) and all(isinstance(name, str) for name in key):
            return self.select(key)
        return self.filter(key)

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __iter__(self) -> NoReturn:
        raise TypeError("a DFrame cannot be iterated; use its names, its parts() or collect()")

    def repartition(self, shards: Shards = None) -> "DFrame":
        """The same rows in other shards: a count, or each one's length. Rows in files stay there."""
        sizes = shard_sizes(shards, len(self), len(self) * len(self.names), self.sharded.backend.workers)
        self.sharded.check_current()
        if sizes == self.shard_sizes:
            return self
        return self._like(recut(self.sharded, spans(sizes), partial(cut_rows, self.names), join_rows))

    def _aligned(self, what: str, values: Any) -> Sharded:
        if len(values) != len(self):
            raise ValueError(f"{what} has {len(values)} rows, but the frame has {len(self)}")
        values.sharded.check_current()
        if values.axis:
            return values.repartition(self.shard_sizes, 0).sharded
        return (
            values if values.shard_sizes == self.shard_sizes else values.repartition(self.shard_sizes)
        ).sharded

    def filter(self, condition: Any) -> "DFrame":
        """The rows where a condition holds, each on the worker where it was. Rows in files stay there.

        `condition` is a boolean vector, a `pyarrow.compute` expression, or a list of conditions like
        `("age", ">=", 18)` that must all hold (in a list of such lists, any one must).
        """
        self.sharded.check_current()
        if isinstance(condition, list) and condition and isinstance(condition[0], list | tuple):
            return self._passing(conditions.of_triples(self._kinds, condition))
        if isinstance(condition, pc.Expression):
            return self._passing(conditions.of_expression(self._kinds, condition))
        mask = condition if isinstance(condition, DArray) or np.isscalar(condition) else asarray(condition)
        if not isinstance(mask, DArray) or mask.dtype != bool or mask.ndim != 1:
            raise TypeError(f"a filter must be a boolean vector or a condition on columns, not {mask!r}")
        return self._like(row_shards.masked(self.sharded, self.names, self._aligned("the filter", mask)))

    def _passing(self, test: conditions.Test) -> "DFrame":
        return self._like(row_shards.passing(self.sharded, self.names, test))

    def dropna(self, columns: str | Sequence[str] | None = None) -> "DFrame":
        """The rows that have no null or NaN in those columns, or in any."""
        return self._passing(conditions.none_missing(names)) if (names := self._checked(columns)) else self

    def assign(self, /, **columns: Any) -> "DFrame":
        """A frame with those columns added or replaced. Each is one value, or has one for every row."""
        self.sharded.check_current()
        frame = self
        for name, values in columns.items():
            if arrow.is_scalar(values):
                values = pa.repeat(values, len(self))
            if not isinstance(values, DArray | DFrame):
                values = dframe({name: values})
            if isinstance(values, DArray):
                own = {name: arrow.plain_column(name, np.empty((0, *values.shape[1:]), values.dtype)).type}
            elif len(own := dict(values._kinds)) != 1:
                raise ValueError(f"column {name!r} must be one column, not a frame of {len(own)}")
            [(own_name, kind)] = own.items()
            aligned = frame._aligned(f"column {name!r}", values)
            sharded = row_shards.assigned(frame.sharded, frame.names, name, aligned, own_name)
            frame = DFrame(sharded, {**frame._kinds, name: kind}, self.library)
        return frame

    def persist(self) -> "DFrame":
        """The same frame, with any rows that are still in files read into their workers' memory."""
        return self._like(row_shards.persisted(self.sharded, self._checked(None)))

    def to_arrow(self) -> Any:
        """Gather the whole frame into an Arrow table."""
        return row_shards.gathered(self.sharded, self.names, 0, len(self))

    def to_pandas(self) -> Any:
        return from_table(self.to_arrow(), "pandas", self._kinds)

    def collect(self) -> Any:
        """Gather the whole frame into a table of the library that it came from, or else of pandas."""
        return from_table(self.to_arrow(), self.library, self._kinds)

    def head(self, n: int = 5) -> Any:
        """The first rows, as `collect` gives them."""
        return self._collected(0, min(checked_integer("n", n, 0), len(self)))

    def tail(self, n: int = 5) -> Any:
        return self._collected(max(len(self) - checked_integer("n", n, 0), 0), len(self))

    def _collected(self, start: int, stop: int) -> Any:
        self.sharded.check_current()
        table = row_shards.gathered(self.sharded, self.names, start, stop)
        return from_table(table, self.library, self._kinds)

    def numeric_view(self, columns: Sequence[Any] | None = None) -> DArray:
        """Columns as the algorithms read them: converted a tile at a time, and rounded as need be."""
        return numbers.numeric_view(self.sharded, self._kinds, self._checked(columns))

    def label_shards(self, name: str) -> Sharded:
        """A column of any type, in shards that `as_array` makes into NumPy vectors."""
        return numbers.label_shards(self.sharded, self._kinds[self._checked(name)[0]], name)

    def to_darray(self, columns: Sequence[str] | None = None, dtype: Any = None) -> DArray:
        """The columns as a matrix, with NaN where missing. Rows in files stay there.

        `dtype` is by default the columns' common type. A value that it cannot hold exactly is an error.
        """
        return numbers.numeric_view(self.sharded, self._kinds, self._checked(columns), dtype, exact=True)

    def to_parquet(self, path: str | os.PathLike[str], partition_by: str | Sequence[str] = ()) -> None:
        """Write one file, if `path` ends in .parquet, or a folder with a file for each shard, atomically.

        `partition_by` makes Hive folders, `key=value`, for those columns.
        """
        from gpudds.containers.files.parquet_writing import write_parquet

        write_parquet(self, path, self._checked(partition_by))

    def groupby(self, keys: str | Sequence[str]) -> groupby.GroupBy:
        arrow.check_distinct(names := self._checked(keys))
        return groupby.GroupBy(self.sharded, self._kinds, names, partial(_of_rows, self.library, None))

    def describe(self) -> Any:
        """A table with a row for each column: its type, count, missing, mean, std, min and max."""
        return from_table(summaries.describe(self.sharded, self._kinds), self.library)

    def _each(self, function: str) -> dict[str, Any]:
        wanted = {function: summaries.having(function, self._kinds)}
        return summaries.of_whole_columns(self.sharded, self._kinds, wanted)[function]

    def count(self) -> dict[str, Any]:
        """By name, each column's number of values. This and the other summaries skip nulls and NaN."""
        return self._each("count")

    def sum(self) -> dict[str, Any]:
        return self._each("sum")

    def mean(self) -> dict[str, Any]:
        return self._each("mean")

    def var(self) -> dict[str, Any]:
        return self._each("var")

    def std(self) -> dict[str, Any]:
        return self._each("std")

    def min(self) -> dict[str, Any]:
        return self._each("min")

    def max(self) -> dict[str, Any]:
        return self._each("max")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise TypeError("a DFrame does not become a NumPy array in silence; use to_darray() or collect()")

    def __repr__(self) -> str:
        return text_summary(type(self).__name__, {"shape": self.shape}, self.sharded, self.names)

    def _repr_html_(self) -> str:
        columns = [f"{name}: {kind}" for name, kind in self.dtypes.items()]
        return html_summary(type(self).__name__, {"shape": self.shape}, self.sharded, columns)


def _comparison(operator: str) -> Any:
    return lambda self, value: self._compared(operator, value)


class DColumn(DFrame):
    """A frame of one column that is not numeric. Comparing it with a value gives a boolean `DArray`."""

    def _compared(self, operator: str, value: Any) -> DArray:
        test = conditions.comparison(self._kinds, self.names[0], operator, value, missing=operator == "!=")
        return conditions.mask_of(self.sharded, test, resident=True)

    __eq__, __ne__ = _comparison("=="), _comparison("!=")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ["<", "<=", ">", ">="])

    def isin(self, values: Sequence[Any]) -> DArray:
        return self._compared("in", values)

    def isna(self) -> DArray:
        return conditions.mask_of(self.sharded, conditions.is_missing(self.names[0]), resident=True)

    def collect(self) -> np.ndarray:
        """Gather the column into a NumPy vector."""
        return arrow.decoded(self.to_arrow().column(0)).to_numpy()


def _by_rows(leader: Any) -> Sharded:
    leader.sharded.check_current()
    return (leader.repartition(len(leader.shard_sizes), 0) if leader.axis else leader).sharded


def _of_matrix(x: DArray) -> DFrame:
    arrow.check_distinct(names := list(map(str, x.names or range(x.shape[1]))))
    kind = arrow.plain_column(names[0], np.empty(0, x.dtype)).type
    return DFrame(row_shards.of_matrix(_by_rows(x), names), dict.fromkeys(names, kind))


def _of_distributed(columns: Mapping[Any, Any], leader: Any) -> DFrame:
    arrow.check_distinct(names := list(map(str, columns)))
    return DFrame(_by_rows(leader), {}).assign(**dict(zip(names, columns.values(), strict=True)))


def _of_rows(library: str, shards: Shards, rows: Held, kinds: Kinds) -> DFrame:
    backend = current_backend()
    sizes = shard_sizes(shards, rows.length, rows.length * len(kinds), backend.workers)
    return DFrame(row_shards.of_rows(backend, rows, sizes), kinds, library)


def of_table(library: str, shards: Shards, table: Any) -> DFrame:
    """A frame of an Arrow table whose types are plain."""
    return _of_rows(library, shards, Held(table), arrow.kinds_of(table.schema))


def dframe(table: Any, shards: Shards = None) -> DFrame:
    """Split a pandas, Polars or Arrow table, or a dict of columns, by rows. A pandas index is left out.

    A `DArray`, whole or as a column in the dict, stays on its workers. `shards` is a count or each shard's
    length.
    """
    if isinstance(table, DArray) and table.ndim == 2:
        table = _of_matrix(table)
    if isinstance(table, Mapping) and (held := [c for c in table.values() if isinstance(c, DArray | DFrame)]):
        table = _of_distributed(table, held[0])
    if isinstance(table, DFrame):
        table.sharded.check_current()
        return table if shards is None else table.repartition(shards)
    data, library = arrow.to_table(table)
    return of_table(library, shards, data)


def _joined(schema: Any, library: str, shards: Sequence[Rows]) -> Any:
    tables = [rows.whole(schema.names) for rows in shards] or [schema.empty_table()]
    return from_table(pa.concat_tables(tables), library)


@part_maker.register
def _frame_part(frame: DFrame) -> Callable[[Sequence[Any]], Any]:
    return partial(_joined, frame.schema, frame.library)
