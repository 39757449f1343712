"""A frame's columns as arrays."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpudds.bsp.mapping import map_keep, shard_tasks
from gpudds.containers.darray import DArray
from gpudds.containers.lazy import LazyRows
from gpudds.containers.persisting import resident
from gpudds.containers.tables.arrow import (
    Kinds,
    decoded,
    decoded_type,
    extreme,
    is_list,
    is_number,
    pa,
    pc,
    plain_dtypes,
)
from gpudds.containers.tables.exports import as_matrix
from gpudds.containers.tables.rows import Held, Rows, coalesced
from gpudds.containers.tables.runs import map_rows
from gpudds.runtime.sharded import Sharded
from gpudds.runtime.worker import current_device
from gpudds_kernels.arrays import CPU

FLOAT64 = np.dtype(np.float64)


class _Column(NamedTuple):
    name: str
    width: int | None
    """The length of each row's list, for a column of lists."""


def _element_type(kind: Any) -> Any:
    return kind if kind.id in plain_dtypes() or not is_list(kind) else kind.value_type


def has_numbers(kind: Any) -> bool:
    return kind.id in plain_dtypes() or is_number(_element_type(kind))


def _own_dtype(kind: Any) -> np.dtype:
    if kind.id in plain_dtypes():
        return plain_dtypes()[kind.id]
    return FLOAT64 if pa.types.is_decimal(kind) else np.dtype(kind.to_pandas_dtype())


def _elements(values: Any, column: _Column, first_row: int) -> Any:
    """The values of a column of lists, row after row, with nulls for a missing list."""
    if column.width is None:
        return values
    odd = pc.index(pc.not_equal(pc.list_value_length(values), column.width), True).as_py()
    if odd >= 0:
        raise ValueError(
            f"column {column.name!r} is ragged: row {first_row + odd} has {len(values[odd])} values, "
            f"but the first has {column.width}"
        )
    if values.null_count:
        values = values.fill_null(pa.scalar([None] * column.width, values.type))
    return pc.list_flatten(values)


def _as_numpy(values: Any) -> np.ndarray:
    """A missing value is NaN."""
    if pa.types.is_decimal(values.type):
        values = values.cast(pa.string()).cast(pa.float64())  # The direct cast is not correctly rounded.
    elif values.null_count and not pa.types.is_floating(values.type):
        values = values.cast(pa.float64(), safe=False)
    return values.to_numpy(zero_copy_only=False)


class _Matrix(NamedTuple):
    """Some columns as a matrix, or one column as a vector."""

    names: tuple[str, ...]
    """Each is listed once."""
    columns: Sequence[_Column] | None
    """None if they are just the columns `names`, and all hold `dtype`."""
    row_shape: tuple[int, ...]
    dtype: np.dtype


class _Numbers:
    """The source of a `_Matrix`."""

    def __init__(self, matrix: _Matrix, rows: Rows, first: int) -> None:
        (self._names, columns, row_shape, self.dtype), self._rows, self._first = matrix, rows, first
        self._plain = columns is None
        self._columns = columns or ()
        self.shape, self.on_disk = (rows.length, *row_shape), rows.on_disk

    def read(self, start: int, stop: int) -> np.ndarray:
        table, count = self._rows.read(self._names, start, stop), stop - start
        if self._plain and len(self._names) > 1:
            return as_matrix(table, self.dtype)
        found = dict(zip(self._names, table.columns, strict=True))
        columns = self._columns or [_Column(self._names[0], None)]
        values = [_elements(found[column.name], column, self._first + start) for column in columns]
        if len(values) == 1:
            return _as_numpy(values[0]).astype(self.dtype, copy=False).reshape(count, *self.shape[1:])
        out, position = np.empty((self.shape[1], count), self.dtype), 0
        for column, elements in zip(columns, values, strict=True):
            if column.width is None:
                np.concatenate([_as_numpy(c) for c in elements.chunks], out=out[position], casting="unsafe")
                position += 1
            else:
                out[position : position + column.width] = _as_numpy(elements).reshape(count, column.width).T
                position += column.width
        return out.T


class _Labels:
    """The source of one column of any type."""

    def __init__(self, name: str, dtype: np.dtype, rows: Rows, first: int) -> None:
        self._name, self._rows = name, rows
        self.shape: tuple[int, ...] = (rows.length,)
        self.dtype, self.on_disk = dtype, rows.on_disk

    def read(self, start: int, stop: int) -> np.ndarray:
        values = decoded(self._rows.read([self._name], start, stop).column(0))
        if self.dtype == object and is_number(values.type):
            return np.array(values.to_pylist(), object)
        return values.to_numpy().astype(self.dtype, copy=False)


def _lazy(make_source: Any, rows: Rows, first: int) -> LazyRows:
    return LazyRows(make_source(rows, first))


def _numbers(matrix: _Matrix, at_once: bool, rows: Rows, first: int) -> Any:
    if not isinstance(rows, Held):
        return _lazy(partial(_Numbers, matrix), rows, first)
    view = rows.vectors(matrix.names).matrix if matrix.columns is None else None
    if view is not None:
        view = view if matrix.row_shape else view[:, 0]
        return resident(view) if at_once else view
    source = _Numbers(matrix, rows, first)
    if at_once and rows.length and current_device() == CPU:
        return resident(source.read(0, rows.length))
    return resident(LazyRows(source)) if at_once else LazyRows(source)


def _are_views(sharded: Sharded, names: Sequence[str]) -> bool:
    """Whether the shards were cut from one table that holds those columns as a matrix."""
    whole, *others = coalesced(sharded.refs)
    return not others and isinstance(whole, Held) and whole.vectors(names).matrix is not None


def _first_width(name: str, rows: Rows, first: int) -> int | None:
    for _, batch in rows.batches([name]):
        if lengths := pc.list_value_length(batch.column(0)).drop_null():
            return lengths[0].as_py()
    return None


def _described(sharded: Sharded, name: str, kind: Any) -> _Column:
    if not has_numbers(kind):
        raise TypeError(f"column {name!r} is not real and numeric: it holds {kind}")
    if kind.id in plain_dtypes() or not is_list(kind):
        return _Column(name, None)
    if pa.types.is_fixed_size_list(kind):
        return _Column(name, kind.list_size)
    widths = sharded.backend.run(shard_tasks(sharded, partial(_first_width, name)))
    return _Column(name, next((width for width in widths if width is not None), 0))


def _has_nulls(columns: Sequence[_Column], rows: Rows, first: int) -> bool:
    if isinstance(rows, Held) and len(columns) > 1:
        columns = [columns[j] for j in rows.vectors([name for name, _ in columns]).apart]
    suspects = [column for column in columns if column.width or rows.may_have_nulls(column.name)]
    return any(
        _elements(batch.column(0), column, first + start).null_count
        for column in suspects
        for start, batch in rows.batches([column.name])
    )


def _any_nulls(sharded: Sharded, columns: Sequence[_Column]) -> bool:
    return any(sharded.backend.run(shard_tasks(sharded, partial(_has_nulls, columns))))


def _always_fits(kind: Any, dtype: np.dtype) -> bool:
    if pa.types.is_decimal(kind):
        return dtype == FLOAT64 and kind.precision <= 15
    own = _own_dtype(kind)
    if dtype.kind == "f":
        return own.itemsize <= dtype.itemsize if own.kind == "f" else own.itemsize < dtype.itemsize
    return False  # There may be a missing value.


def _changed(values: Any, dtype: np.dtype) -> np.ndarray:
    """Which of some values, none of them null, a cast would change."""
    own = _as_numpy(values)
    with np.errstate(all="ignore"):
        cast = own.astype(dtype)
        # A cast that wraps around, or stops at the type's limit, may come back to the same value.
        changed = (cast.astype(own.dtype) != own) | (cast != own)
        if own.dtype.kind in "iu" and dtype.kind == "f":
            changed |= cast.astype(FLOAT64) >= float(np.iinfo(own.dtype).max + 1)
        elif own.dtype.kind == "f" and dtype.kind in "iu":
            changed |= own.astype(FLOAT64) >= float(np.iinfo(dtype).max + 1)
    if pa.types.is_decimal(values.type):  # It fits if the float prints as the same number.
        printed = zip(own.tolist(), values.to_pylist(), strict=True)
        changed |= np.array([type(exact)(repr(near)) != exact for near, exact in printed], bool)
    return changed & (own == own) if dtype.kind == "f" else changed


def _are_small(integers: Any, dtype: np.dtype) -> bool:
    return all(abs(extreme(integers, end) or 0) <= 2 << np.finfo(dtype).nmant for end in ("min", "max"))


def _first_loss(columns: Sequence[_Column], dtype: np.dtype, rows: Rows, first: int) -> str | None:
    for start, batch in rows.batches(list(dict.fromkeys(column.name for column in columns))):
        for column in columns:
            values = _elements(batch[column.name], column, first + start)
            if dtype.kind == "f" and pa.types.is_integer(values.type) and _are_small(values, dtype):
                continue
            lost = np.full(len(values), dtype.kind != "f")
            lost[values.is_valid().to_numpy()] = _changed(values.drop_null(), dtype)
            if lost.any():
                index = int(lost.argmax())
                value, row = values[index].as_py(), first + start + index // (column.width or 1)
                what = "a missing value" if value is None else value
                return f"column {column.name!r} has {what} at row {row}, which {dtype} cannot hold exactly"
    return None


def _check_lossless(sharded: Sharded, columns: Sequence[_Column], dtype: np.dtype) -> None:
    losses = sharded.backend.run(shard_tasks(sharded, partial(_first_loss, columns, dtype)))
    if loss := next(filter(None, losses), None):
        raise ValueError(f"{loss}; leave the column out, choose another dtype, or round it with astype first")


def _shared_dtype(kinds: Kinds, names: Sequence[str]) -> np.dtype | None:
    """The type of integer or float that all the columns have, if they are distinct."""
    ids = {kinds[name].id for name in names}
    return plain_dtypes().get(ids.pop()) if len(ids) == 1 and len(set(names)) == len(names) else None


def _chosen_dtype(sharded: Sharded, kinds: Kinds, columns: Sequence[_Column], dtype: Any, exact: bool) -> Any:
    elements = [_element_type(kinds[name]) for name, _ in columns]
    chosen = np.result_type(*set(map(_own_dtype, elements))) if dtype is None else np.dtype(dtype)
    if chosen.kind not in "biuf":
        raise TypeError(f"dtype must be real and numeric, not {chosen}")
    if dtype is None and chosen.kind != "f" and _any_nulls(sharded, columns):
        chosen = FLOAT64
    if exact and (dtype is not None or chosen.kind == "f"):
        doubted = [c for c, kind in zip(columns, elements, strict=True) if not _always_fits(kind, chosen)]
        if doubted:
            _check_lossless(sharded, doubted, chosen)
    return chosen


def numeric_view(
    sharded: Sharded,
    kinds: Kinds,
    names: Sequence[str],
    dtype: Any = None,
    *,
    exact: bool = False,
    vector: bool = False,
) -> DArray:
    """The columns as an array whose rows are converted as they are read. A list gives a column per element.

    With `exact`, a value that the array's type would change is an error, raised here, and the rows that are
    in memory are converted at once.
    """
    if not names:
        raise ValueError("an array needs at least one of the frame's columns")
    chosen, labels, columns = _shared_dtype(kinds, names), tuple(names), None
    views = chosen is not None and dtype is None and _are_views(sharded, labels)
    if chosen is None or dtype is not None or not (chosen.kind == "f" or views):
        shared, columns = chosen, [_described(sharded, name, kinds[name]) for name in names]
        chosen = _chosen_dtype(sharded, kinds, columns, dtype, exact)
        vector = vector and columns[0].width is None
        labels = tuple(
            label
            for name, width in columns
            for label in ([name] if width is None else [f"{name}[{k}]" for k in range(width)])
        )
        columns = None if shared is not None and shared == chosen else columns
    matrix = _Matrix(tuple(dict.fromkeys(names)), columns, () if vector else (len(labels),), chosen)
    convert = partial(_numbers, matrix, exact)
    if views:
        shards = map_rows(sharded, convert, 0)
    else:
        shards = (map_rows if vector and exact else map_keep)(sharded, convert)
    return DArray(shards, (sum(sharded.sizes), *matrix.row_shape), chosen, names=labels)


def label_shards(sharded: Sharded, kind: Any, name: str) -> Sharded:
    """A column of any type as lazy NumPy vectors. Text is objects, and so are integers if any is missing."""
    dtype = pa.chunked_array([], decoded_type(kind)).to_numpy().dtype
    if dtype.kind in "biu" and _any_nulls(sharded, [_Column(name, None)]):
        dtype = np.dtype(object)
    return map_keep(sharded, partial(_lazy, partial(_Labels, name, dtype)))
