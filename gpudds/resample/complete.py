"""`nan_policy="omit"`: resample the complete rows, and number results by the caller's rows."""

from dataclasses import dataclass
from operator import add
from typing import Any

import numpy as np

from gpudds.bsp.mapping import map_merge
from gpudds.containers.darray import DArray
from gpudds.containers.labels import factorize_labels
from gpudds.containers.missing import incomplete_rows
from gpudds.containers.tables import conditions
from gpudds.containers.tables.dframe import DFrame
from gpudds.resample.simulation import take_rows
from gpudds.resample.statistics.base import Statistic
from gpudds.resample.table import Table, is_column
from gpudds.runtime.in_step import read_only
from gpudds_kernels.arrays import to_host


@dataclass(frozen=True, eq=False)
class Dropped:
    """The rows that were left out, rising."""

    rows: np.ndarray
    clustered: bool = False

    @property
    def _kept_before(self) -> np.ndarray:
        return self.rows - np.arange(len(self.rows))

    def callers_rows(self, kept: np.ndarray) -> np.ndarray:
        return kept + self._kept_before.searchsorted(kept, "right") if len(self.rows) else kept

    def by_row(self, values: np.ndarray, fill: Any) -> np.ndarray:
        """A value for each complete row, as one for each of the caller's."""
        return np.insert(values, self._kept_before, fill, axis=0) if len(self.rows) else values

    def by_unit(self, values: np.ndarray, fill: Any) -> np.ndarray:
        return values if self.clustered else self.by_row(values, fill)

    def of_kept_units(self, name: str, values: Any, units: int) -> Any:
        """The inverse of `by_unit`."""
        if values is None or self.clustered or not len(self.rows):
            return values
        if np.shape(values)[:1] != (total := units + len(self.rows),):
            raise ValueError(
                f"{name} must have {total} rows, as the data has, not the shape {np.shape(values)}"
            )
        return np.delete(values, self.rows, axis=0)


NONE_DROPPED = Dropped(np.empty(0, np.int64))


def _is_absent(value: Any) -> bool:
    return value is None or str(same := value == value) == "<NA>" or not same


def _missing(values: np.ndarray) -> np.ndarray:
    found = np.vectorize(_is_absent, [bool])(values) if values.dtype == object else values != values
    return np.ma.filled(found, True)


def _unlabelled(shard: Any, first_row: int) -> list[np.ndarray]:
    distinct, codes = factorize_labels(shard)
    return [first_row + np.flatnonzero(_missing(distinct)[to_host(codes)])]


def _incomplete(table: Table, positions: list[int], numeric: bool) -> list[np.ndarray]:
    if table.frame is not None:
        columns = [table.frame[:, j] for j in positions]
        nulls = [column.is_null().to_numpy() for column in columns]
        nans = [np.isnan(column.fill_null(0).to_numpy()) for column in columns if column.dtype.is_float()]
        return [np.flatnonzero(flags) for flags in nulls + nans]
    if isinstance(table.data, DFrame):
        test = conditions.none_missing([table.data.names[j] for j in positions])
        return [np.flatnonzero(~conditions.mask_of(table.data.sharded, test, resident=False).collect())]
    if not numeric:
        return [np.flatnonzero(_missing(table.data.reshape(table.n, -1)).any(axis=1))]
    rows = table.numeric(positions, 1)
    return [start + found for start, found in zip(rows.sharded.starts, incomplete_rows(rows), strict=True)]


def _kept_rows(data: Any, kept: np.ndarray) -> Any:
    if isinstance(data, DArray | DFrame):
        return data[kept]
    if isinstance(data, np.ndarray):
        return read_only(data[kept])
    if hasattr(data, "iloc") and type(data.index).__name__ != "RangeIndex":
        return data.iloc[kept]
    return take_rows(data, np.flatnonzero(kept))


def complete_rows(table: Table, statistic: Statistic | None, **sides: Any) -> Table:
    """A copy of the rows with nothing missing in what `statistic` reads, nor in `sides`: columns or arrays.

    No `statistic` means a user's function, which may read any column.
    """
    positions = table.positions(None) if statistic is None else statistic.positions(table)
    groups = [] if statistic is None else statistic.group_sources()
    kept = np.ones(table.n, bool)
    for what, source in [*sides.items(), *(("group", source) for source in groups[:1])]:
        if is_column(source):
            positions.append(table.position(source))
        elif source is not None:
            kept[np.concatenate(map_merge(table.label_shards(source, what), _unlabelled, add))] = False
    kept[np.concatenate(_incomplete(table, sorted(set(positions)), statistic is not None))] = False
    if kept.sum() < 2:
        raise ValueError(
            f"only {kept.sum()} of the {table.n} rows have no missing value; at least 2 are needed"
        )
    return table if kept.all() else Table(_kept_rows(table.data, kept), kept)


def dropped_from(table: Table, clustered: bool) -> Dropped:
    return NONE_DROPPED if table.kept is None else Dropped(np.flatnonzero(~table.kept), clustered)
