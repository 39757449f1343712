"""Any table with named columns, in shards from which a formula makes its own."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress, repeat
from typing import Any

import numpy as np

from gpudds.bsp.mapping import map_keep
from gpudds.containers import layout
from gpudds.containers.conversion import local_data
from gpudds.containers.darray import DArray
from gpudds.containers.formulas.reading import Reader, Tile, pandas
from gpudds.containers.frames import as_table, check_columns_exist, is_frame, is_pandas, is_plain
from gpudds.containers.grouping import grouped_rows
from gpudds.containers.lazy import LazyRows
from gpudds.containers.observations import Observations, observations
from gpudds.containers.tables.arrow import is_number, to_table
from gpudds.containers.tables.dframe import DFrame
from gpudds.containers.tables.rows import Held
from gpudds.runtime.caching import cached_property
from gpudds.runtime.selection import current_backend, inline_backend
from gpudds.runtime.sharded import Distributed, Sharded
from gpudds_kernels.arrays import CPU


class _Computed:
    """The source of columns that `compute` makes of a tile's complete rows. The other rows are NaN."""

    dtype, on_disk = np.dtype(np.float64), True

    def __init__(
        self,
        compute: Callable[[Tile], np.ndarray],
        names: Sequence[str],
        width: int,
        omit: bool,
        reader: Reader,
    ) -> None:
        self._compute, self._names, self._omit, self._reader = compute, names, omit, reader
        self.shape: tuple[int, ...] = (reader.length, width)

    def read(self, start: int, stop: int) -> np.ndarray:
        tile, kept = self._reader.read(self._names, start, stop, self._omit)
        if kept is None:
            return self._compute(tile)
        out = np.full((stop - start, self.shape[1]), np.nan)
        if tile.length:
            out[kept] = self._compute(tile)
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
    joined: bool = False
    """Whether `coarse` made the shards of many pieces."""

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
            data = pandas().DataFrame(
                {name: np.asarray(v) if isinstance(v, DArray) else v for name, v in data.items()}
            )
        if not is_frame(data):
            raise TypeError(
                "a formula needs columns with names: a pandas, Polars or Arrow table, a dict, a DFrame, "
                f"or a DArray made from a table; not {type(data).__name__}"
            )
        if is_pandas(data) and data.columns.is_unique:
            return cls(data, tuple(data.columns.tolist()), len(data), passes)
        table = as_table(data)[0]
        return cls(table.to_native(), tuple(table.columns), len(table), passes)

    def coarse(self) -> "Source":
        """With many small shards read as a few, since pandas takes a millisecond or so for each."""
        data = self.data
        if isinstance(data, DFrame):
            sizes = layout.in_groups(data.sharded, self.n * min(len(self.names), 16)).sizes
            data = data.repartition(sizes) if 2 * len(sizes) <= len(data.shard_sizes) else data
        return self if (data := grouped_rows(data)) is self.data else replace(self, data=data, joined=True)

    @cached_property
    def _placement(self) -> Sharded:
        """The shards' sizes and workers."""
        if isinstance(self.data, Distributed):
            return self.data.sharded
        backend, values = current_backend(), self.n * min(len(self.names), 16)
        if not backend.shares_memory and values * self.passes < 8 * layout.LEAST_SHARD_VALUES:
            backend = inline_backend(CPU)
        sizes = layout.shard_sizes(None, self.n, values, backend.workers)
        return layout.planned(backend, sizes)

    def _placed(self, pieces: Sequence[Any]) -> Sharded:
        place = self._placement
        return replace(place, refs=place.backend.put(pieces, place.owners, resident=False))

    def readers(self, names: Sequence[str]) -> Sharded:
        """A `Reader` of each shard. Of a local table, only those columns travel."""
        check_columns_exist(names, self.names)
        if isinstance(self.data, Distributed):
            from_pandas = getattr(self.data, "library", None) == "pandas"
            return map_keep(self.data.sharded, partial(Reader, self.names, from_pandas))
        spans, from_pandas = layout.spans(self._placement.sizes), is_pandas(self.data)
        pieces: list[Any]
        if from_pandas or not names:
            whole = Tile({name: self.data[name] for name in names}, self.n)
            pieces = [whole.between(span.start, span.stop) for span in spans]
        else:
            table = to_table(as_table(self.data)[0].select(names).to_native())[0]
            pieces = [Held(table[span]) for span in spans]
        pairs = zip(pieces, spans, strict=True)
        return self._placed([Reader(names, from_pandas, piece, span.start) for piece, span in pairs])

    @cached_property
    def _numeric(self) -> set[Hashable]:
        kinds: Iterable[bool]
        if isinstance(self.data, DFrame):
            kinds = map(is_number, self.data.schema.types)
        elif isinstance(self.data, DArray):
            kinds = repeat(True)
        elif is_pandas(self.data):
            kinds = (dtype.kind in "biuf" for dtype in self.data.dtypes.tolist())
        else:
            kinds = (
                kind.is_numeric() or kind.is_boolean() for kind in as_table(self.data)[0].schema.values()
            )
        return set(compress(self.names, kinds))

    def are_numbers(self, names: Sequence[str]) -> bool:
        return self._numeric.issuperset(names)

    def _rows(self, sharded: Sharded, labels: Sequence[Hashable]) -> Observations:
        return Observations(sharded, self.n, len(labels), tuple(labels), 2, self.data)

    def numbers(self, names: Sequence[str]) -> Observations:
        """Numeric columns as they are, with no copy."""
        check_columns_exist(names, self.names)
        if isinstance(self.data, Distributed):
            return observations(self.data, least_rows=0, columns=names)
        if is_pandas(self.data) and len(names) == 1 and is_plain((column := self.data[names[0]]).dtype):
            rows = column.to_numpy()[:, None]  # A frame of one column takes far longer to make.
        else:
            rows = local_data(self.data, names)[0]
        return self._rows(self._placed([rows[span] for span in layout.spans(self._placement.sizes)]), names)

    def computed(
        self, compute: Callable[[Tile], np.ndarray], names: Sequence[str], labels: Sequence[str], omit: bool
    ) -> Observations:
        """The float64 columns `labels`, which `compute` makes of the columns `names`, a tile at a time."""
        make = partial(_Computed, compute, names, len(labels), omit)
        return self._rows(map_keep(self.readers(names), partial(_lazy, make)), labels)

    def no_columns(self) -> Observations:
        """The rows alone, for other values to line up with."""
        return self._rows(self._placed([np.empty((size, 0)) for size in self._placement.sizes]), ())
