"""Read a shard of a table as pandas columns, a tile at a time."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpudds.containers.lazy import blocks
from gpudds.containers.observations import OMIT_HINT
from gpudds.containers.tables.rows import Rows
from gpudds.runtime.errors import require
from gpudds.runtime.tiles import as_array
from gpudds_kernels.arrays import to_host

TILE_ROWS = 1 << 17


def pandas() -> Any:
    return require("pandas", "formula")


class Tile(NamedTuple):
    """Series of the same rows. A pandas frame takes longer to make than to use."""

    columns: dict[str, Any]
    length: int

    def only(self, names: Sequence[str]) -> "Tile":
        return Tile({name: self.columns[name] for name in names}, self.length)

    def between(self, start: int, stop: int) -> "Tile":
        """The rows keep their numbers."""
        if stop - start == self.length:
            return self
        return Tile({name: column.iloc[start:stop] for name, column in self.columns.items()}, stop - start)

    def take(self, rows: range) -> "Tile":
        """The rows are numbered from 0, as a `Reader` gives them."""
        span = slice(rows.start, None if rows.stop < 0 else rows.stop, rows.step)
        columns = {name: column.iloc[span].reset_index(drop=True) for name, column in self.columns.items()}
        return Tile(columns, len(rows))


def stacked(tiles: Sequence[Tile]) -> Tile:
    if len(tiles) == 1:
        return tiles[0]
    columns = {
        name: pandas().concat([tile.columns[name] for tile in tiles], ignore_index=True)
        for name in tiles[0].columns
    }
    return Tile(columns, sum(tile.length for tile in tiles))


def _widened(column: Any) -> Any:
    """In 64 bits, so that a product neither wraps around nor rounds, and in types that formulaic knows."""
    types, dtype = pandas().api.types, column.dtype
    if dtype.kind in "iuf" and dtype != np.uint64:
        return column.astype(np.float64 if dtype.kind == "f" else np.int64)
    if dtype.kind == "b":
        return column.astype(bool)
    if dtype.name == "object" and types.infer_dtype(column) in (
        "floating",
        "integer",
        "mixed-integer-float",
        "decimal",
    ):
        return column.astype(np.float64)
    is_text = types.is_string_dtype(dtype) and dtype not in ("object", "str")
    return column.astype(object) if is_text else column


def _is_missing(column: Any) -> np.ndarray:
    return np.asarray(column.array.isna() if hasattr(column, "iloc") else column.is_null(nan_is_null=True))


class Reader:
    """One shard of a table: a `Tile` of pandas columns, a `DFrame`'s rows, or an array with column `names`.

    Only in a table `from_pandas` has a user chosen the order of categories that are not marked as ordered.
    """

    def __init__(self, names: Sequence[Hashable], from_pandas: bool, shard: Any, first_row: int) -> None:
        self._from_pandas = from_pandas
        self._names, self._shard, self.first_row = list(names), shard, first_row
        self.length = shard.length if isinstance(shard, Rows | Tile) else shard.shape[0]

    def _columns(self, names: Sequence[str], start: int, stop: int) -> list[Any]:
        """Those of Arrow or of pandas."""
        if not names:
            return []
        if isinstance(shard := self._shard, Rows):
            return shard.read(names, start, stop).columns
        if isinstance(shard, Tile):
            return list(shard.only(names).between(start, stop).columns.values())
        values = to_host(as_array(shard[start:stop])).reshape(stop - start, len(self._names))
        return [pandas().Series(values[:, self._names.index(name)], copy=True) for name in names]

    def _series(self, name: str, column: Any, kept: np.ndarray | None) -> Any:
        if hasattr(column, "iloc"):
            column = (column if kept is None else column[kept]).reset_index(drop=True)
        else:  # Dropping nulls first keeps integers from becoming floats in some tiles alone.
            column = (column if kept is None else column.filter(kept)).to_pandas(use_threads=False).copy()
        column.name = name
        if (dtype := column.dtype) in (np.float64, np.int64):
            return column
        by_chance = dtype == "category" and not (self._from_pandas or dtype.ordered)
        return _widened(column.astype(dtype.categories.dtype) if by_chance else column)

    def read(self, names: Sequence[str], start: int, stop: int, omit: bool) -> tuple[Tile, np.ndarray | None]:
        """The complete rows among those, and a mask of them unless all are. Any other needs `omit`."""
        columns = self._columns(names, start, stop)
        kept: Any = None
        missing = np.array([_is_missing(column) for column in columns], bool)
        if missing.any():
            kept = ~missing.any(axis=0)
            if not omit:
                row = int(kept.argmin())
                raise ValueError(
                    f"the data has a missing value at row {self.first_row + start + row}, "
                    f"column {names[int(missing[:, row].argmax())]!r}; {OMIT_HINT}"
                )
        series = {name: self._series(name, column, kept) for name, column in zip(names, columns, strict=True)}
        return Tile(series, stop - start if kept is None else int(kept.sum())), kept

    def tiles(self, names: Sequence[str], omit: bool, size: int | None = None) -> Iterator[Tile]:
        for start, stop in blocks(0, self.length, size or TILE_ROWS):
            if (tile := self.read(names, start, stop, omit)[0]).length:
                yield tile
