"""A frame's columns as arrays."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpudds.bsp.mapping import map_keep, shard_tasks
from gpudds.containers.darray import DArray
from gpudds.containers.lazy import LazyRows
from gpudds.containers.tables.arrow import decoded, decoded_type, extreme, is_list, is_number, pa, pc
from gpudds.containers.tables.rows import Rows
from gpudds.runtime.sharded import Sharded

FLOAT64 = np.dtype(np.float64)


class _Column(NamedTuple):
    name: str
    width: int | None
    """The length of each row's list, for a column of lists."""


def _element_type(kind: Any) -> Any:
    return kind.value_type if is_list(kind) else kind


def has_numbers(kind: Any) -> bool:
    return is_number(_element_type(kind))


def _own_dtype(kind: Any) -> np.dtype:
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


class _Numbers:
    """The source of a matrix of some columns, or of one column as a vector."""

    def __init__(
        self, columns: Sequence[_Column], row_shape: tuple[int, ...], dtype: np.dtype, rows: Rows, first: int
    ) -> None:
        self._columns, self._rows, self._first = columns, rows, first
        self._is_uniform: bool | None = None
        self._names = list(dict.fromkeys(column.name for column in columns))
        self.shape, self.dtype, self.on_disk = (rows.length, *row_shape), dtype, rows.on_disk

    def _uniform(self, table: Any) -> bool:
        """Whether the table is several distinct columns of floats that need no cast."""
        if self._is_uniform is None:
            several = len(self._names) == len(self._columns) > 1 and self.dtype.char in "fd"
            self._is_uniform = several and set(table.schema.types) == {pa.from_numpy_dtype(self.dtype)}
        return self._is_uniform

    def read(self, start: int, stop: int) -> np.ndarray:
        table, count = self._rows.read(self._names, start, stop), stop - start
        if self._uniform(table):  # One call for all the columns, where the loop below holds the GIL.
            pieces = [
                b.to_tensor(null_to_nan=True, row_major=False).to_numpy().T
                for b in table.to_batches()
                if len(b)
            ]
            return (pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis=1)).T
        found = dict(zip(self._names, table.columns, strict=True))
        values = [_elements(found[column.name], column, self._first + start) for column in self._columns]
        if len(values) == 1:
            return _as_numpy(values[0]).astype(self.dtype, copy=False).reshape(count, *self.shape[1:])
        out, position = np.empty((self.shape[1], count), self.dtype), 0
        for column, elements in zip(self._columns, values, strict=True):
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


def _first_width(name: str, rows: Rows, first: int) -> int | None:
    for _, batch in rows.batches([name]):
        if lengths := pc.list_value_length(batch.column(0)).drop_null():
            return lengths[0].as_py()
    return None


def _described(sharded: Sharded, name: str, kind: Any) -> _Column:
    if not has_numbers(kind):
        raise TypeError(f"column {name!r} is not real and numeric: it holds {kind}")
    if not is_list(kind):
        return _Column(name, None)
    if pa.types.is_fixed_size_list(kind):
        return _Column(name, kind.list_size)
    widths = sharded.backend.run(shard_tasks(sharded, partial(_first_width, name)))
    return _Column(name, next((width for width in widths if width is not None), 0))


def _has_nulls(columns: Sequence[_Column], rows: Rows, first: int) -> bool:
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


def numeric_view(
    sharded: Sharded,
    schema: Any,
    names: Sequence[str],
    dtype: Any = None,
    *,
    exact: bool = False,
    vector: bool = False,
) -> DArray:
    """The columns as an array whose rows are converted as they are read. A list gives a column per element.

    With `exact`, a value that the array's type would change is an error, raised here.
    """
    kinds = [schema.field(name).type for name in names]
    columns = [_described(sharded, name, kind) for name, kind in zip(names, kinds, strict=True)]
    kinds = [_element_type(kind) for kind in kinds]
    chosen = np.result_type(*{_own_dtype(kind) for kind in kinds}) if dtype is None else np.dtype(dtype)
    if chosen.kind not in "biuf":
        raise TypeError(f"dtype must be real and numeric, not {chosen}")
    if dtype is None and chosen.kind != "f" and _any_nulls(sharded, columns):
        chosen = FLOAT64
    if exact and (dtype is not None or chosen.kind == "f"):
        doubted = [c for c, kind in zip(columns, kinds, strict=True) if not _always_fits(kind, chosen)]
        if doubted:
            _check_lossless(sharded, doubted, chosen)
    labels = tuple(
        label
        for name, width in columns
        for label in ([name] if width is None else [f"{name}[{k}]" for k in range(width)])
    )
    row_shape = () if vector and columns[0].width is None else (len(labels),)
    shards = map_keep(sharded, partial(_lazy, partial(_Numbers, columns, row_shape, chosen)))
    return DArray(shards, (sum(sharded.sizes), *row_shape), chosen, names=labels)


def label_shards(sharded: Sharded, schema: Any, name: str) -> Sharded:
    """A column of any type as lazy NumPy vectors. Text is objects, and so are integers if any is missing."""
    kind = decoded_type(schema.field(name).type)
    dtype = pa.chunked_array([], kind).to_numpy().dtype
    if dtype.kind in "biu" and _any_nulls(sharded, [_Column(name, None)]):
        dtype = np.dtype(object)
    return map_keep(sharded, partial(_lazy, partial(_Labels, name, dtype)))
