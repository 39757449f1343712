"""Any table with named columns, in shards whose rows a formula reads as small pandas frames."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gpudds.bsp.mapping import map_keep
from gpudds.containers import layout
from gpudds.containers.conversion import local_data
from gpudds.containers.darray import DArray
from gpudds.containers.frames import as_table, check_columns_exist, is_frame
from gpudds.containers.lazy import LazyRows, blocks
from gpudds.containers.observations import Observations, observations
from gpudds.containers.tables.arrow import is_number, to_table
from gpudds.containers.tables.dframe import DFrame
from gpudds.containers.tables.rows import Held, Rows
from gpudds.runtime.caching import cached_property
from gpudds.runtime.errors import require
from gpudds.runtime.selection import current_backend, inline_backend
from gpudds.runtime.sharded import Distributed, Sharded, contiguous_owners
from gpudds.runtime.tiles import as_array
from gpudds_kernels.arrays import CPU, to_host

TILE_ROWS = 1 << 17


def _pandas() -> Any:
    return require("pandas", "formula")


def _widened(column: Any) -> Any:
    """In 64 bits, so that a product neither wraps around nor rounds, and in types that formulaic knows."""
    pandas, dtype = _pandas(), column.dtype
    if dtype.kind in "iuf" and dtype != np.uint64:
        return column.astype(np.float64 if dtype.kind == "f" else np.int64)
    if dtype.kind == "b":
        return column.astype(bool)
    if dtype.name == "object" and pandas.api.types.infer_dtype(column) in (
        "floating",
        "integer",
        "mixed-integer-float",
        "decimal",
    ):
        return column.astype(np.float64)
    is_text = pandas.api.types.is_string_dtype(dtype) and dtype not in ("object", "str")
    return column.astype(object) if is_text else column


class Reader:
    """One shard of a table: a pandas frame, a `DFrame`'s rows, or an array whose columns have `names`.

    Only in a table `from_pandas` has a user chosen the order of categories that are not marked as ordered.
    """

    def __init__(self, names: Sequence[Hashable], from_pandas: bool, shard: Any, first_row: int) -> None:
        self._from_pandas = from_pandas
        self._names, self._shard, self.first_row = list(names), shard, first_row
        self.length = shard.length if isinstance(shard, Rows) else shard.shape[0]

    def _columns(self, names: Sequence[str], start: int, stop: int) -> tuple[Any, np.ndarray]:
        """The columns, as an Arrow table or a pandas frame, and which of their values are missing."""
        shard, missing = self._shard, np.empty((len(names), stop - start), bool)
        if isinstance(shard, Rows) and names:
            table = shard.read(names, start, stop)
            for j, column in enumerate(table.columns):
                missing[j] = column.is_null(nan_is_null=True).to_numpy()
            return table, missing
        if not names:
            return _pandas().DataFrame(index=range(stop - start)), missing
        if hasattr(shard, "iloc"):
            frame = shard.iloc[start:stop][list(names)]
        else:
            values = to_host(as_array(shard[start:stop])).reshape(stop - start, len(self._names))
            frame = _pandas().DataFrame({name: values[:, self._names.index(name)] for name in names})
        return frame, frame.isna().to_numpy().T

    def read(self, names: Sequence[str], start: int, stop: int, omit: bool) -> tuple[Any, np.ndarray]:
        """The complete rows among those, and their positions. Without `omit`, any other is an error."""
        table, missing = self._columns(names, start, stop)
        incomplete = missing.any(axis=0)
        if (some := incomplete.any()) and not omit:
            row = int(incomplete.argmax())
            raise ValueError(
                f"the data has a missing value at row {self.first_row + start + row}, "
                f'column {names[int(missing[:, row].argmax())]!r}; nan_policy="omit" drops such rows'
            )
        if hasattr(table, "iloc"):
            frame = table[~incomplete] if some else table
        else:  # Dropping nulls first keeps integers from becoming floats in some tiles alone.
            frame = (table.filter(~incomplete) if some else table).to_pandas(use_threads=False)
        frame = frame.reset_index(drop=True)
        for name, dtype in zip(names, frame.dtypes, strict=True):
            if dtype not in (np.float64, np.int64):
                by_chance = dtype == "category" and not (self._from_pandas or dtype.ordered)
                frame[name] = _widened(
                    frame[name].astype(dtype.categories.dtype) if by_chance else frame[name]
                )
        return frame, np.flatnonzero(~incomplete)

    def frames(self, names: Sequence[str], omit: bool, size: int | None = None) -> Iterator[Any]:
        for start, stop in blocks(0, self.length, size or TILE_ROWS):
            if len(frame := self.read(names, start, stop, omit)[0]):
                yield frame


class _Computed:
    """The source of columns that `compute` makes of a frame's complete rows. The other rows are NaN."""

    dtype, on_disk = np.dtype(np.float64), True

    def __init__(
        self,
        compute: Callable[[Any], np.ndarray],
        names: Sequence[str],
        width: int,
        omit: bool,
        reader: Reader,
    ) -> None:
        self._compute, self._names, self._omit, self._reader = compute, names, omit, reader
        self.shape: tuple[int, ...] = (reader.length, width)

    def read(self, start: int, stop: int) -> np.ndarray:
        frame, complete = self._reader.read(self._names, start, stop, self._omit)
        if len(complete) == stop - start:
            return self._compute(frame)
        out = np.full((stop - start, self.shape[1]), np.nan)
        if len(complete):
            out[complete] = self._compute(frame)
        return out


def _lazy(make: Callable[[Reader], _Computed], reader: Reader, first_row: int) -> LazyRows:
    return LazyRows(make(reader))


@dataclass(frozen=True, eq=False)
class Source:
    """A table, and how its rows are split. Everything that is made from it has the same shards."""

    data: Any
    names: tuple[Hashable, ...]
    n: int
    passes: int = 1

    @classmethod
    def of(cls, data: Any, passes: int = 1) -> "Source":
        if isinstance(data, DFrame | DArray) and data.names:
            data.sharded.check_current()
            by_rows = (
                data.repartition(len(data.sharded.sizes), axis=0)
                if isinstance(data, DArray) and data.axis
                else data
            )
            return cls(by_rows, data.names, len(data))
        if isinstance(data, Mapping):
            data = _pandas().DataFrame(
                {name: np.asarray(v) if isinstance(v, DArray) else v for name, v in data.items()}
            )
        if not is_frame(data):
            raise TypeError(
                "a formula needs columns with names: a pandas, Polars or Arrow table, a dict, a DFrame, "
                f"or a DArray made from a table; not {type(data).__name__}"
            )
        table = as_table(data)[0]
        return cls(table.to_native(), tuple(table.columns), len(table), passes)

    @cached_property
    def _placement(self) -> Sharded:
        """The shards' sizes and workers."""
        if isinstance(self.data, Distributed):
            return self.data.sharded
        backend, values = current_backend(), self.n * min(len(self.names), 16)
        if not backend.shares_memory and values * self.passes < 8 * layout.LEAST_SHARD_VALUES:
            backend = inline_backend(CPU)
        sizes = layout.shard_sizes(None, self.n, values, backend.workers)
        return Sharded(backend, (), sizes, contiguous_owners(len(sizes), backend.workers))

    def _placed(self, pieces: Sequence[Any]) -> Sharded:
        place = self._placement
        return replace(place, refs=place.backend.put(pieces, place.owners, resident=False))

    def _local_columns(self, names: Sequence[str]) -> Any:
        if hasattr(self.data, "iloc"):
            return self.data[list(names)]
        return as_table(self.data)[0].select(names).to_native()

    def readers(self, names: Sequence[str]) -> Sharded:
        """A `Reader` of each shard. Of a local table, only those columns travel."""
        check_columns_exist(names, self.names)
        if isinstance(self.data, Distributed):
            from_pandas = getattr(self.data, "library", None) == "pandas"
            return map_keep(self.data.sharded, partial(Reader, self.names, from_pandas))
        spans = layout.spans(self._placement.sizes)
        pieces: list[Any]
        if not names:
            pieces = [np.empty((span.stop - span.start, 0)) for span in spans]
        elif hasattr(table := self._local_columns(names), "iloc"):
            pieces = [table.iloc[span] for span in spans]
        else:
            table = to_table(table)[0]
            pieces = [Held(table[span]) for span in spans]
        return self._placed(
            [
                Reader(names, hasattr(piece, "iloc"), piece, span.start)
                for piece, span in zip(pieces, spans, strict=True)
            ]
        )

    def are_numbers(self, names: Sequence[str]) -> bool:
        if isinstance(self.data, DFrame):
            return all(is_number(self.data.schema.field(name).type) for name in names)
        if isinstance(self.data, DArray):
            return True
        if hasattr(self.data, "iloc"):
            types = dict(zip(self.names, self.data.dtypes, strict=True))
            return all(types[name].kind in "biuf" for name in names)
        schema = as_table(self.data)[0].schema
        return all(schema[name].is_numeric() or schema[name].is_boolean() for name in names)

    def _rows(self, sharded: Sharded, labels: Sequence[Hashable]) -> Observations:
        return Observations(sharded, self.n, len(labels), tuple(labels), 2, self.data)

    def numbers(self, names: Sequence[str]) -> Observations:
        """Numeric columns as they are, with no copy."""
        check_columns_exist(names, self.names)
        if isinstance(self.data, Distributed):
            return observations(self.data, least_rows=0, columns=names)
        rows = local_data(self._local_columns(names))[0]
        if self.n * len(names) <= layout.LEAST_SHARD_VALUES:
            rows = np.asarray(rows)
        return self._rows(self._placed([rows[span] for span in layout.spans(self._placement.sizes)]), names)

    def computed(
        self, compute: Callable[[Any], np.ndarray], names: Sequence[str], labels: Sequence[str], omit: bool
    ) -> Observations:
        """The float64 columns `labels`, which `compute` makes of the columns `names`, a tile at a time."""
        make = partial(_Computed, compute, names, len(labels), omit)
        return self._rows(map_keep(self.readers(names), partial(_lazy, make)), labels)

    def no_columns(self) -> Observations:
        """The rows alone, for other values to line up with."""
        return self._rows(self._placed([np.empty((size, 0)) for size in self._placement.sizes]), ())
