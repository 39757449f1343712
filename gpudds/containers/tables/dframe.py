"""The distributed frame."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import numpy as np

from gpudds.bsp.mapping import map_keep, shard_tasks
from gpudds.bsp.running import part_maker
from gpudds.containers.creation import asarray
from gpudds.containers.darray import DArray
from gpudds.containers.display import html_summary, text_summary
from gpudds.containers.frames import check_columns_exist
from gpudds.containers.layout import Shards, shard_sizes, spans
from gpudds.containers.pieces import HasParts, on_each, placed, recut, within
from gpudds.containers.tables import arrow, conditions, groupby, numbers
from gpudds.containers.tables.arrow import pa, pc
from gpudds.containers.tables.rows import Held, Rows, cut_rows, filtered, join_rows, with_columns
from gpudds.runtime.arguments import checked_integer
from gpudds.runtime.backend import Task
from gpudds.runtime.selection import current_backend
from gpudds.runtime.sharded import Distributed, Sharded
from gpudds.runtime.tiles import as_array
from gpudds_kernels.arrays import to_host


def _held(names: Sequence[str], rows: Rows, first: int) -> Held:
    return Held(rows.whole(names))


def _on_disk(rows: Rows) -> bool:
    return rows.on_disk


def _length(rows: Rows) -> int:
    return rows.length


def _filtered(names: Sequence[str], rows: Rows, mask: Any) -> Rows:
    return filtered(names, rows, to_host(as_array(mask)))


def _renamed(old_names: Mapping[str, str], rows: Rows, first: int) -> Rows:
    return with_columns({new: (rows, old) for new, old in old_names.items()})


def _assigned(names: Sequence[str], name: str, own_name: str, rows: Rows, values: Any) -> Rows:
    if not isinstance(values, Rows):
        values = Held(arrow.to_table({own_name: as_array(values)})[0])
    return with_columns({**{each: (rows, each) for each in names}, name: (values, own_name)})


class DFrame(HasParts, Distributed):
    """An immutable table of named, typed columns, split by rows. See `gd.dframe` and `gd.read_parquet`.

    Its shards stay in their workers' host memory, or in their files; the arrays made from it go to devices.
    """

    axis = 0

    def __init__(self, sharded: Sharded, schema: Any, library: str = "pandas") -> None:
        self.sharded = sharded
        self.schema = schema
        """The columns' names and types, as an Arrow schema."""
        self.names: tuple[str, ...] = tuple(schema.names)
        self.library = library
        """Whose tables `collect` gives: "pandas", "polars" or "pyarrow"."""

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.names)

    @property
    def dtypes(self) -> dict[str, str]:
        return {field.name: groupby.type_name(field.type) for field in self.schema}

    def _like(self, sharded: Sharded, schema: Any = None) -> "DFrame":
        return DFrame(sharded, self.schema if schema is None else schema, self.library)

    def _checked(self, columns: Any) -> list[str]:
        self.sharded.check_current()
        names = list(self.names if columns is None else [columns] if isinstance(columns, str) else columns)
        check_columns_exist(names, self.names)
        return names

    def select(self, columns: str | Sequence[str]) -> "DFrame":
        """Those columns, in that order. Nothing is read or copied."""
        arrow.check_distinct(names := self._checked(columns))
        return self._like(self.sharded, pa.schema(map(self.schema.field, names)))

    def drop(self, columns: str | Sequence[str]) -> "DFrame":
        dropped = set(self._checked(columns))
        return self.select([name for name in self.names if name not in dropped])

    def rename(self, columns: Mapping[str, str]) -> "DFrame":
        self._checked(columns)
        arrow.check_distinct(names := [str(columns.get(name, name)) for name in self.names])
        sharded = map_keep(self.sharded, partial(_renamed, dict(zip(names, self.names, strict=True))))
        return self._like(sharded, pa.schema(zip(names, self.schema.types, strict=True)))

    def __getitem__(self, key: Any) -> Any:
        """A column by name, a frame of a list of names, or the rows of a slice or of a filter.

        A column of numbers is a `DArray`, with NaN where missing; one of lists of numbers is a matrix.
        """
        if isinstance(key, str):
            column = self.select(key)
            if numbers.has_numbers(column.schema.types[0]):
                return column._to_darray([key], None, vector=True)
            return DColumn(self.sharded, column.schema, self.library)
        if isinstance(key, slice):
            return self._rows(within(self.shard_sizes, key), self.sharded.owners)
        if isinstance(key, list | tuple) and all(isinstance(name, str) for name in key):
            return self.select(key)
        return self.filter(key)

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __iter__(self) -> NoReturn:
        raise TypeError("a DFrame cannot be iterated; use its names, its parts() or collect()")

    def _rows(self, wanted: Sequence[slice], owners: Sequence[int] | None = None) -> "DFrame":
        self.sharded.check_current()
        return self._like(recut(self.sharded, wanted, partial(cut_rows, self.names), join_rows, owners))

    def repartition(self, shards: Shards = None) -> "DFrame":
        """The same rows in other shards: a count, or each one's length. Rows in files stay there."""
        sizes = shard_sizes(shards, len(self), len(self) * len(self.names), self.sharded.backend.workers)
        return self if sizes == self.shard_sizes else self._rows(spans(sizes))

    def _beside(self, what: str, values: Any, combine: Callable[..., Rows]) -> Sharded:
        if len(values) != len(self):
            raise ValueError(f"{what} has {len(values)} rows, but the frame has {len(self)}")
        sizes, own = self.shard_sizes, self.sharded
        other = values.repartition(sizes) if isinstance(values, DFrame) else asarray(values, sizes)
        other.sharded.check_current()
        pairs = zip(own.owners, own.refs, other.sharded.refs, strict=True)
        return replace(own, refs=own.backend.keep([Task(owner, combine, refs) for owner, *refs in pairs]))

    def filter(self, condition: Any) -> "DFrame":
        """The rows where a condition holds, each on the worker where it was. Rows in files stay there.

        `condition` is a boolean vector, a `pyarrow.compute` expression, or a list of conditions like
        `("age", ">=", 18)` that must all hold (in a list of such lists, any one must).
        """
        self.sharded.check_current()
        mask: Any
        if isinstance(condition, list) and condition and isinstance(condition[0], list | tuple):
            condition = conditions.from_triples(self.schema, condition)
        if isinstance(condition, pc.Expression):
            mask = conditions.mask_of(
                self.sharded, conditions.of_expression(self.schema, condition), resident=False
            )
        else:
            mask = condition if np.isscalar(condition) else asarray(condition)
        if not isinstance(mask, DArray) or mask.dtype != bool or mask.ndim != 1:
            raise TypeError(f"a filter must be a boolean vector or a condition on columns, not {mask!r}")
        kept = self._beside("the filter", mask, partial(_filtered, self.names))
        return self._like(replace(kept, sizes=tuple(on_each(kept.backend, kept.refs, kept.owners, _length))))

    def dropna(self, columns: str | Sequence[str] | None = None) -> "DFrame":
        """The rows that have no null or NaN in those columns, or in any."""
        test = conditions.none_missing(self._checked(columns))
        return self.filter(conditions.mask_of(self.sharded, test, resident=False)) if test.names else self

    def assign(self, /, **columns: Any) -> "DFrame":
        """A frame with those columns added or replaced. Each is one value, or has one for every row."""
        self.sharded.check_current()
        frame = self
        for name, values in columns.items():
            if arrow.is_scalar(values):
                values = pa.repeat(values, len(self))
            if not isinstance(values, DArray | DFrame):
                values = dframe({name: values})
            model = values
            if isinstance(values, DArray):
                model = dframe({name: np.empty((0, *values.shape[1:]), values.dtype)})
            if len(model.names) != 1:
                raise ValueError(f"column {name!r} must be one column, not a frame of {len(model.names)}")
            sharded = frame._beside(
                f"column {name!r}", values, partial(_assigned, frame.names, name, model.names[0])
            )
            types = dict(zip(frame.names, frame.schema.types, strict=True)) | {name: model.schema.types[0]}
            frame = self._like(sharded, pa.schema(types.items()))
        return frame

    def persist(self) -> "DFrame":
        """The same frame, with any rows that are still in files read into their workers' memory."""
        return self._like(map_keep(self.sharded, partial(_held, self._checked(None))))

    def to_arrow(self) -> Any:
        """Gather the whole frame into an Arrow table."""
        pieces = self.sharded.backend.run(shard_tasks(self.sharded, partial(_held, self.names)))
        return pa.concat_tables([piece.table for piece in pieces])

    def to_pandas(self) -> Any:
        return arrow.from_table(self.to_arrow(), "pandas")

    def collect(self) -> Any:
        """Gather the whole frame into a table of the library that it came from, or else of pandas."""
        return arrow.from_table(self.to_arrow(), self.library)

    def head(self, n: int = 5) -> Any:
        """The first rows, as `collect` gives them."""
        return self[: checked_integer("n", n, 0)].collect()

    def tail(self, n: int = 5) -> Any:
        return self[max(len(self) - checked_integer("n", n, 0), 0) :].collect()

    def numeric_view(self, columns: Sequence[Any] | None = None) -> DArray:
        """Columns as the algorithms read them: converted a tile at a time, and rounded as need be."""
        return numbers.numeric_view(self.sharded, self.schema, self._checked(columns))

    def label_shards(self, name: str) -> Sharded:
        """A column of any type, in shards that `as_array` makes into NumPy vectors."""
        return numbers.label_shards(self.sharded, self.schema, self._checked(name)[0])

    def _to_darray(self, names: list[str], dtype: Any, *, vector: bool = False) -> DArray:
        sharded = self.sharded
        view = numbers.numeric_view(sharded, self.schema, names, dtype, exact=True, vector=vector)
        return (
            view if any(on_each(sharded.backend, sharded.refs, sharded.owners, _on_disk)) else view.persist()
        )

    def to_darray(self, columns: Sequence[str] | None = None, dtype: Any = None) -> DArray:
        """The columns as a matrix, with NaN where missing. Rows in files stay there.

        `dtype` is by default the columns' common type. A value that it cannot hold exactly is an error.
        """
        return self._to_darray(self._checked(columns), dtype)

    def to_parquet(self, path: str | os.PathLike[str], partition_by: str | Sequence[str] = ()) -> None:
        """Write one file, if `path` ends in .parquet, or a folder with a file for each shard, atomically.

        `partition_by` makes Hive folders, `key=value`, for those columns.
        """
        from gpudds.containers.files.parquet_writing import write_parquet

        write_parquet(self, path, self._checked(partition_by))

    def groupby(self, keys: str | Sequence[str]) -> groupby.GroupBy:
        arrow.check_distinct(names := self._checked(keys))
        return groupby.GroupBy(self.sharded, self.schema, names, self._from_summary)

    def _from_summary(self, table: Any) -> "DFrame":
        frame = dframe(table)
        return self._like(frame.sharded, frame.schema)

    def describe(self) -> Any:
        """A table with a row for each column: its type, count, missing, mean, std, min and max."""
        self.sharded.check_current()
        return arrow.from_table(groupby.describe(self.sharded, self.schema), self.library)

    def _each(self, function: str) -> dict[str, Any]:
        self.sharded.check_current()
        return groupby.of_whole_columns(self.sharded, self.schema, function)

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


def _comparison(function: str, operator: str, *, missing: bool = False) -> Any:
    def compare(self: "DColumn", value: Any) -> DArray:
        value = conditions.comparable(self.schema, self.names[0], operator, value)
        return self._mask(function, value, missing=missing)

    return compare


class DColumn(DFrame):
    """A frame of one column that is not numeric. Comparing it with a value gives a boolean `DArray`."""

    def _mask(self, function: str, *arguments: Any, missing: bool = False) -> DArray:
        test = conditions.of_column(self.schema, function, *arguments, missing=missing)
        return conditions.mask_of(self.sharded, test, resident=True)

    __eq__, __ne__ = _comparison("equal", "=="), _comparison("not_equal", "!=", missing=True)
    __lt__, __le__ = _comparison("less", "<"), _comparison("less_equal", "<=")
    __gt__, __ge__ = _comparison("greater", ">"), _comparison("greater_equal", ">=")

    def isin(self, values: Sequence[Any]) -> DArray:
        return self._mask(
            "is_in",
            pa.array(
                [values] if isinstance(values, str) else list(values),
                arrow.decoded_type(self.schema.types[0]),
            ),
        )

    def isna(self) -> DArray:
        return self._mask("is_null")

    def collect(self) -> np.ndarray:
        """Gather the column into a NumPy vector."""
        return arrow.decoded(self.to_arrow().column(0)).to_numpy()


def _of_distributed(columns: Mapping[Any, Any], leader: Any) -> DFrame:
    arrow.check_distinct(names := list(map(str, columns)))
    rows = leader.repartition(len(leader.shard_sizes), 0) if leader.axis else leader
    return DFrame(rows.sharded, pa.schema([])).assign(**dict(zip(names, columns.values(), strict=True)))


def dframe(table: Any, shards: Shards = None) -> DFrame:
    """Split a pandas, Polars or Arrow table, or a dict of columns, by rows. A pandas index is left out.

    A `DArray`, whole or as a column in the dict, stays on its workers. `shards` is a count or each shard's
    length.
    """
    if isinstance(table, DArray) and table.ndim == 2:
        arrow.check_distinct(names := list(map(str, table.names or range(table.shape[1]))))
        table = {name: table[:, j] for j, name in enumerate(names)}
    if isinstance(table, Mapping) and (held := [c for c in table.values() if isinstance(c, DArray | DFrame)]):
        table = _of_distributed(table, held[0])
    if isinstance(table, DFrame):
        table.sharded.check_current()
        return table if shards is None else table.repartition(shards)
    backend = current_backend()
    data, library = arrow.to_table(table)
    sizes = shard_sizes(shards, data.num_rows, data.num_rows * data.num_columns, backend.workers)
    return DFrame(placed(backend, [Held(data[span]) for span in spans(sizes)], sizes), data.schema, library)


def _joined(schema: Any, library: str, shards: Sequence[Rows]) -> Any:
    tables = [rows.whole(schema.names) for rows in shards] or [schema.empty_table()]
    return arrow.from_table(pa.concat_tables(tables), library)


@part_maker.register
def _frame_part(frame: DFrame) -> Callable[[Sequence[Any]], Any]:
    return partial(_joined, frame.schema, frame.library)
