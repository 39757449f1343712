"""Any input, as the rows of real numbers that the algorithms read."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from gpudds.bsp.mapping import map_keep, map_merge, shard_tasks
from gpudds.containers import layout
from gpudds.containers.conversion import describe_place, like_input, local_data
from gpudds.containers.creation import asarray
from gpudds.containers.darray import DArray, Names
from gpudds.containers.dask_arrays import is_dask_array
from gpudds.containers.dlpack import home_device
from gpudds.containers.frames import check_columns_exist
from gpudds.containers.grouping import grouped
from gpudds.containers.persisting import persist_what_fits
from gpudds.containers.sparse.array import SparseArray, from_sparse
from gpudds.containers.sparse.shards import is_sparse_matrix
from gpudds.containers.sparse.views import SparseColumns, suspect_tiles
from gpudds.containers.tables.dframe import DFrame
from gpudds.runtime.selection import current_backend, inline_backend
from gpudds.runtime.sharded import Sharded
from gpudds.runtime.sparse_tiles import is_sparse
from gpudds.runtime.tiles import as_array, tiles
from gpudds.runtime.worker import current_device
from gpudds_kernels.arrays import (
    CPU,
    Array,
    activated,
    device_namespace,
    device_of,
    namespace,
    to_device,
    to_host,
)

OMIT_HINT = 'nan_policy="omit" drops such rows'

FillRows = Callable[[Array, Array], None]
"""Writes the result rows of a tile into its second argument, an array on the same device."""


class _Columns:
    """Some of a shard's columns. They are picked a tile at a time, as they are read."""

    def __init__(self, positions: Sequence[int], shard: Any, start: int) -> None:
        self._shard = shard
        self._positions: slice | list[int] = list(positions)
        if len(positions) >= 8 and self._positions == list(range(positions[0], positions[-1] + 1)):
            self._positions = slice(positions[0], positions[-1] + 1)  # A wide view reads as fast as a copy.
        self.shape = (shard.shape[0], len(positions))

    def __getitem__(self, rows: slice) -> Array:
        tile = as_array(self._shard[rows])
        with activated(device_of(tile)):
            return (tile if tile.ndim == 2 else tile[:, None])[:, self._positions]


def _columns(positions: Sequence[int], shard: Any, start: int) -> Any:
    return SparseColumns(positions, shard) if is_sparse(shard) else _Columns(positions, shard, start)


def first_non_finite(shard: Any, first_row: int) -> tuple[int, int, float] | None:
    for row, tile in suspect_tiles(shard, first_row):
        finite = namespace(tile).isfinite(tile)
        if not finite.all():
            i, j = divmod(int(finite.argmin()), tile.shape[1])
            return row + i, j, float(tile[i, j])
    return None


def first_found(a: Any, b: Any) -> Any:
    return a or b


def _every(step: int, shard: Any, first_row: int) -> np.ndarray:
    return to_host(as_array(shard[-first_row % step :: step])).astype(np.float64)


def _fill(fill: FillRows, out: Array, shard: Any, first_row: int) -> None:
    beside = device_of(out) == current_device()
    for row, tile in tiles(shard, first_row, scratch_columns=0 if beside else out.shape[1]):
        rows = out[row : row + len(tile)]
        result = rows if beside else namespace(tile).empty(rows.shape, out.dtype)
        fill(tile, result)
        if not beside:
            with activated(device_of(out)):
                rows[:] = to_device(result, device_of(out))


def _filled_shard(fill: FillRows, columns: int, dtype: Any, shard: Any, first_row: int) -> Array:
    out = device_namespace(current_device()).empty((shard.shape[0], columns), dtype)
    _fill(fill, out, shard, 0)
    return out


@dataclass(frozen=True)
class Observations:
    """`n` rows of `p` columns, split by rows. `original` is what the user passed."""

    sharded: Sharded
    n: int
    p: int
    names: Names
    ndim: int
    original: Any
    weights: Sharded | None = None
    """Frequency weights in the same shards. See `containers.weights`."""
    total_weight: float | None = None
    n_dropped: int = 0
    sparse: bool = False
    """Whether the shards give `Csr` tiles."""

    @property
    def count(self) -> float:
        """The number of rows, each counted as often as its weight says."""
        return self.n if self.total_weight is None else self.total_weight

    def label(self, column: int) -> str:
        return f"column {self.names[column] if self.names else int(column)!r}"

    def select(self, positions: Sequence[int]) -> "Observations":
        """Some of the columns, with no copy."""
        if list(positions) == list(range(self.p)):
            return self
        names = tuple(self.names[j] if self.names else int(j) for j in positions)
        sharded = map_keep(self.sharded, partial(_columns, positions))
        return replace(self, sharded=sharded, p=len(positions), names=names, ndim=2)

    def persisted(self) -> "Observations":
        """For work of many passes: the same rows, with as many of those in files as fit held in memory."""
        return replace(self, sharded=persist_what_fits(self.sharded))

    def check_finite(self, *, may_omit: bool = False) -> None:
        """Raise for the first NaN or infinity. It takes a pass, so call it once a sum has shown one.

        `may_omit` says that the user's call has a `nan_policy`.
        """
        if found := map_merge(self.sharded, first_non_finite, first_found):
            row, column, value = found
            what = "a missing value (NaN)" if np.isnan(value) else f"an infinite value ({value})"
            hint = f"; {OMIT_HINT}" if may_omit and np.isnan(value) else ""
            raise ValueError(f"the data has {what} at {describe_place((row, column), self.names)}{hint}")

    def sample(self, count: int) -> np.ndarray:
        """About `count` evenly spaced rows, the same on any layout."""
        tasks = shard_tasks(self.sharded, partial(_every, max(self.n // count, 1)))
        return np.concatenate(self.sharded.backend.run(tasks)).reshape(-1, self.p)

    def map_rows(self, fill: FillRows, names: Sequence[str], dtype: Any = np.float64) -> Any:
        """A result with a row for each row and a column for each name, in the input's kind."""
        shape, backend = (self.n, len(names)), self.sharded.backend
        distributed = isinstance(self.original, DArray) or is_dask_array(self.original)
        if backend.shares_memory and not distributed:
            with activated(home := home_device(self.original)):
                values = device_namespace(home).empty(shape, dtype)
            backend.run(shard_tasks(self.sharded, partial(_fill, fill, values)))
            return like_input(self.original, values, names)
        fewer = self.sharded if self.sparse else grouped(self.sharded, max(self.p, len(names)))
        sharded = map_keep(fewer, partial(_filled_shard, fill, len(names), dtype))
        if fewer is not self.sharded:
            sharded = layout.reshard(sharded, 0, 0, self.sharded.sizes, owners=self.sharded.owners)
        result = DArray(sharded, shape, np.dtype(dtype), names=tuple(names))
        if is_dask_array(self.original):
            return result.to_dask()
        return result if distributed else like_input(self.original, result.collect(), names)


def _check_shape(shape: tuple[int, ...], dtype: np.dtype, least_rows: int) -> None:
    if dtype.kind == "c":
        raise TypeError(f"the data must be real, not complex ({dtype})")
    if len(shape) > 2:
        raise ValueError(f"the data must have one or two dimensions, with a row per observation, not {shape}")
    if 0 in shape[1:] or shape[0] == 0 < least_rows:
        raise ValueError(f"the data is empty: its shape is {shape}")
    if shape[0] < least_rows:
        raise ValueError(f"the data has only {shape[0]} row; at least {least_rows} rows are needed")


def observations(
    data: Any,
    *,
    least_rows: int = 2,
    columns: Sequence[Hashable] | None = None,
    passes: int = 1,
    sparse: bool = False,
) -> Observations:
    """Check `data` and split it by rows. The caller's own arrays are not copied, nor moved until read.

    `columns` picks and orders the columns of data that has names. `passes` says how often the work reads each
    value, which decides whether small data is worth sending to other processes. Work that reads `Csr` tiles
    too says so with `sparse`.
    """
    if not sparse and (isinstance(data, SparseArray) or is_sparse_matrix(data)):
        raise TypeError("this function does not take sparse data; toarray() makes it dense, if that fits")
    if is_sparse_matrix(data):
        return replace(observations(from_sparse(data), least_rows=least_rows, sparse=True), original=data)
    if is_dask_array(data):
        return replace(observations(asarray(data), least_rows=least_rows), original=data)
    if isinstance(data, DFrame):
        data, columns = data.numeric_view(columns), None
    if isinstance(data, DArray):
        data.sharded.check_current()
        _check_shape(data.shape, data.dtype, least_rows)
        by_rows = data.repartition(len(data.shard_sizes), axis=0) if data.axis else data
        n, p, is_csr = len(data), prod(data.shape[1:]), isinstance(data, SparseArray)
        rows = Observations(by_rows.sharded, n, p, data.names, data.ndim, data, sparse=is_csr)
        if columns is None or data.names is None:
            return rows
        check_columns_exist(columns, data.names)
        return rows.select([data.names.index(name) for name in columns])
    source, names = local_data(data, columns)
    _check_shape(source.shape, source.dtype, least_rows)
    n, values = source.shape[0], prod(source.shape)
    backend = current_backend()
    home, workers = home_device(data), backend.workers
    if home != CPU and backend.shares_memory and home in backend.devices:
        backend, workers = inline_backend(home), 1  # One pass where it lies beats a copy to another GPU.
    elif not backend.shares_memory and values * passes < 8 * layout.LEAST_SHARD_VALUES:
        backend = inline_backend(CPU)
    sharded = layout.scatter(backend, source, layout.shard_sizes(None, n, values, workers), 0, resident=False)
    return Observations(sharded, n, prod(source.shape[1:]), names, len(source.shape), data)
