"""The data to resample, with columns that go by name or by position."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, TypeAlias

import numpy as np

from gpudds.bsp.mapping import map_keep
from gpudds.containers.conversion import local_data
from gpudds.containers.creation import asarray
from gpudds.containers.darray import DArray
from gpudds.containers.dask_arrays import is_dask_array
from gpudds.containers.frames import as_table, is_frame
from gpudds.containers.grouping import grouped_rows
from gpudds.containers.labels import Labels, encode, gather, local_labels
from gpudds.containers.observations import Observations, observations
from gpudds.containers.tables.dframe import DFrame
from gpudds.runtime.backend import Task
from gpudds.runtime.sharded import Distributed, Sharded
from gpudds.runtime.tiles import as_array
from gpudds_kernels.arrays import Array, is_array, namespace

Column: TypeAlias = Hashable
"""A column's name, or else its position."""

FEW_VALUES = 1 << 16
"""This many values are converted once, rather than in every pass."""


def is_column(value: Any) -> bool:
    return isinstance(value, str | int | np.integer) and not isinstance(value, bool)


def _converted(shard: Any, first_row: int) -> Array:
    return as_array(shard)


def _masked(kept: np.ndarray, shard: Any) -> Any:
    if hasattr(shard, "iloc"):
        return shard.iloc[kept]
    labels = as_array(shard)
    return labels[namespace(labels).asarray(kept)]


def _only(kept: np.ndarray, labels: Sharded) -> Sharded:
    masks = np.split(kept, labels.starts[1:])
    shards = zip(labels.owners, masks, labels.refs, strict=True)
    refs = labels.backend.keep([Task(owner, partial(_masked, mask), (ref,)) for owner, mask, ref in shards])
    return replace(labels, refs=refs, sizes=tuple(int(mask.sum()) for mask in masks))


class Table:
    """Any kind of data. Only the columns that are asked for need to be numeric.

    If `data` is only some of the caller's rows, the mask `kept` says which.
    """

    def __init__(self, data: Any, kept: np.ndarray | None = None) -> None:
        self.kept = kept
        self.data = grouped_rows(asarray(data) if is_dask_array(data) else data)
        self.frame = None
        self.names: tuple[Hashable, ...] | None = None
        if isinstance(self.data, Distributed):
            self.names = getattr(self.data, "names", None)
        elif not is_array(data) and is_frame(data):
            self.frame, one_column = as_table(data)
            self.names = tuple(self.frame.columns) if not one_column or getattr(data, "name", None) else None
        elif not is_array(data):
            self.data = local_data(data)[0]
        shape = getattr(self.data if self.frame is None else self.frame, "shape", ())
        if not shape:
            raise TypeError(f"the data must be an array, a list or a table, not {type(data).__name__}")
        self.n, self.width = shape[0], prod(shape[1:])
        if not self.n or not self.width:
            raise ValueError(f"the data is empty: its shape is {shape}")
        if self.n == 1:
            raise ValueError("the data has only 1 row; at least 2 rows are needed")
        self._label_columns: set[int] = set()

    def position(self, column: Column) -> int:
        if not isinstance(column, Hashable):
            raise TypeError(
                f"a column goes by its name or position, not as a {type(column).__name__}; add it to the data"
            )
        if self.names and column in self.names:
            return self.names.index(column)
        if isinstance(column, int | np.integer) and is_column(column) and -self.width <= column < self.width:
            return int(column) % self.width
        known = (
            f"it has {list(self.names)}" if self.names else f"its columns are numbered 0 to {self.width - 1}"
        )
        raise ValueError(f"the data has no column {column!r}; {known}")

    def name(self, position: int) -> Hashable:
        return self.names[position] if self.names else position

    def positions(self, columns: Column | Sequence[Column] | None) -> list[int]:
        """None means every column that does not hold strata, clusters or groups."""
        if columns is None:
            found = [j for j in range(self.width) if j not in self._label_columns]
        else:
            several = isinstance(columns, list | range | np.ndarray) or (
                isinstance(columns, tuple) and columns not in (self.names or ())
            )
            found = [self.position(column) for column in (columns if several else [columns])]  # type: ignore[union-attr]
        if not found:
            raise ValueError("the statistic has no column to work on")
        return found

    def numeric(self, positions: Sequence[int], passes: int) -> Observations:
        distinct = list(dict.fromkeys(positions))
        if self.names:
            rows = observations(self.data, columns=[self.names[j] for j in distinct], passes=passes)
        else:
            rows = observations(self.data, passes=passes).select(distinct)
        rows = rows.select([distinct.index(j) for j in positions])
        small = rows.n * rows.p <= FEW_VALUES and rows.sharded.backend.shares_memory
        as_it_is = type(self.data) is np.ndarray and list(positions) == list(range(self.width))
        return replace(rows, sharded=map_keep(rows.sharded, _converted)) if small and not as_it_is else rows

    def _column(self, position: int) -> Any:
        if self.frame is not None:
            return self.frame[:, position].to_native()
        if isinstance(self.data, DFrame):
            return self.data.select(self.data.names[position])
        if isinstance(self.data, DArray):
            return observations(self.data).select([position]).sharded
        return self.data[:, position] if self.data.ndim > 1 else self.data

    def side_column(self, column: Column) -> np.ndarray:
        """A whole numeric column that describes the rows, and is not one for the statistic."""
        position = self.position(column)
        self._label_columns.add(position)
        return gather(self.numeric([position], 1).sharded).ravel().astype(np.float64)

    def labels(self, source: Any, what: str) -> Labels:
        """The labels in one of the columns, or in an array with one for each row."""
        if is_column(source):
            position = self.position(source)
            self._label_columns.add(position)
            return encode(self.label_shards(self._column(position), what), what)
        if self.kept is None:
            return encode(self.label_shards(source, what), what)
        return encode(_only(self.kept, self.label_shards(source, what, len(self.kept))), what)

    def label_shards(self, source: Any, what: str, rows: int | None = None) -> Sharded:
        """An array of labels, with one for each of the table's rows, or of `rows`."""
        if is_dask_array(source):
            source = asarray(source)
        if isinstance(source, DFrame):
            if source.shape[1] != 1:
                raise ValueError(f"{what} must be one column of labels, not {source.shape[1]}")
            source = source.label_shards(source.names[0])
        if isinstance(source, DArray):
            if prod(source.shape[1:]) != 1:
                raise ValueError(f"{what} must be one column of labels, not an array of shape {source.shape}")
            source = observations(source).sharded
        sharded = source if isinstance(source, Sharded) else local_labels(source, what)
        if sum(sharded.sizes) != (rows := rows or self.n):
            raise ValueError(f"{what} has {sum(sharded.sizes)} labels, but the data has {rows} rows")
        return sharded
