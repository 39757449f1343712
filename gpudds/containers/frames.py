"""Read pandas, Polars and Arrow tables as rows of numbers, and give results back as the same kind."""

import sys
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from gpudds.runtime.tiles import scratch_values

_LIBRARIES = ("pandas", "polars", "pyarrow")


@lru_cache
def _is_frame_type(kind: type) -> bool:
    return any(base.__module__.partition(".")[0] in _LIBRARIES for base in kind.__mro__)


def is_frame(data: Any) -> bool:
    """Whether `data` is a table or one of its columns. Imports nothing."""
    return _is_frame_type(data.__class__)


def is_pandas(data: Any) -> bool:
    return "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame)


def as_table(data: Any) -> tuple[Any, bool]:
    """`data` as a Narwhals data frame, and whether it was a single column."""
    import narwhals as nw

    arrow = sys.modules.get("pyarrow")
    if arrow and isinstance(data, arrow.Array):
        data = arrow.chunked_array([data])
    elif arrow and isinstance(data, arrow.RecordBatch):
        data = arrow.table(data)
    elif "pandas" in sys.modules and getattr(data, "ndim", 2) == 1:
        data = sys.modules["pandas"].Series(data, copy=False)
    table = nw.from_native(data, eager_only=True, allow_series=True)
    return (table.to_frame(), True) if isinstance(table, nw.Series) else (table, False)


def check_columns_exist(wanted: Iterable[Hashable], names: Collection[Hashable]) -> None:
    known = names if isinstance(names, dict) else set(names)
    if missing := [name for name in wanted if name not in known]:
        raise ValueError(f"the data has no column {', '.join(map(repr, missing))}; it has {list(names)}")


def is_plain(dtype: Any) -> bool:
    """Whether a pandas column of this type is a NumPy vector of real numbers."""
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _pandas_dtype(frame: Any) -> np.dtype | None:
    """The type that holds every column, or None if some columns have pandas's own, nullable types."""
    dtypes = frame.dtypes.tolist()
    if all(map(is_plain, distinct := set(dtypes))):
        return np.result_type(*distinct or [np.float64])
    for name, dtype in zip(frame.columns, dtypes, strict=True):
        if dtype.kind not in "biuf" and not _holds_numbers(frame[name]):
            raise TypeError(f"column {name!r} is not real and numeric: it holds {dtype}")
    return None


def _holds_numbers(column: Any) -> bool:
    inferred = sys.modules["pandas"].api.types.infer_dtype(column)
    return inferred in ("integer", "floating", "mixed-integer-float", "decimal", "boolean")


def _columnar_dtype(table: Any) -> np.dtype | None:
    """The type that every column has, or None if they differ or may need NaN for a missing value."""
    import narwhals as nw

    schema = table.schema
    for name, dtype in schema.items():
        if not (dtype.is_numeric() or dtype == nw.Boolean):
            raise TypeError(f"column {name!r} is not real and numeric: it holds {dtype}")
    dtypes = set(schema.values())
    if len(dtypes) != 1 or any(dtype.is_decimal() for dtype in dtypes):
        return None
    if not dtypes.pop().is_float() and any(table.null_count().row(0)):
        return None
    return table.head(0).to_numpy().dtype


class FrameRows:
    """A table's numeric columns as a shard. Rows become an array only when read, with NaN where missing."""

    def __init__(self, frame: Any, dtype: np.dtype | None, shape: tuple[int, ...]) -> None:
        self._frame, self._own_dtype, self.shape = frame, dtype, shape
        self.dtype = dtype or np.dtype(np.float64)

    def __getitem__(self, rows: slice) -> "FrameRows":
        if rows.indices(self.shape[0]) == (0, self.shape[0], 1):
            return self
        frame = self._frame.iloc[rows] if is_pandas(self._frame) else self._frame[rows]
        return FrameRows(frame, self._own_dtype, (len(frame), *self.shape[1:]))

    def column_views(self) -> list[np.ndarray] | None:
        """The columns as NumPy vectors, each of its own type, if none needs a copy for that."""
        if is_pandas(self._frame):
            return [column.to_numpy() for _, column in self._frame.items()] if self._own_dtype else None
        import narwhals as nw

        views = []
        for column in nw.from_native(self._frame).iter_columns():
            native, kind = column.to_native(), column.dtype
            chunks = native.num_chunks if column.implementation.is_pyarrow() else native.n_chunks()
            if (
                chunks != 1
                or column.null_count()
                or not (kind.is_float() or kind.is_integer())
                or kind in (nw.Int128, nw.UInt128)
            ):
                return None
            views.append(column.to_numpy())
        return views

    def to_numpy(self) -> np.ndarray:
        if not is_pandas(self._frame):
            import narwhals as nw

            table = nw.from_native(self._frame)
            values = (table if self._own_dtype else table.select(nw.all().cast(nw.Float64))).to_numpy()
        elif self._own_dtype:
            values = self._frame.to_numpy(self.dtype)
        else:
            values = self._frame.astype("Float64").to_numpy(self.dtype, na_value=np.nan)
        return values.reshape(self.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.to_numpy(), dtype, copy=copy)


def is_one_block(frame: Any, dtype: np.dtype) -> bool:
    """Whether a pandas frame gives its values with no copy. A copy would lie elsewhere the second time."""
    first = frame[:1]
    return np.may_share_memory(first.to_numpy(dtype), first.to_numpy(dtype))


def _positions(wanted: Sequence[Hashable], names: list[Hashable]) -> list[int]:
    check_columns_exist(wanted, names)
    places = {name: place for place, name in enumerate(names)}
    return [places[name] for name in wanted]


def _pandas_rows(frame: Any, columns: Sequence[Hashable] | None) -> tuple[Any, list[Hashable]]:
    names = frame.columns.tolist()
    if len(set(names)) < len(names):
        raise ValueError(
            f"the columns need distinct names, but {Counter(names).most_common(1)[0][0]!r} repeats"
        )
    if columns is not None and list(columns) != names:
        frame, names = frame.take(_positions(columns, names), axis=1), list(columns)
    rows = FrameRows(frame, dtype := _pandas_dtype(frame), frame.shape)
    return rows.to_numpy() if _is_small(rows) or (dtype and is_one_block(frame, dtype)) else rows, names


def _is_small(rows: FrameRows) -> bool:
    """A fraction of one tile. Such rows are converted once, and not on every pass."""
    return 0 < 8 * prod(rows.shape) <= scratch_values()


def frame_rows(data: Any, columns: Sequence[Hashable] | None) -> tuple[Any, tuple[Hashable, ...] | None]:
    """A table's numbers as an array, where that is cheap, or else as `FrameRows`; and the columns' names."""
    if is_pandas(data):
        rows, names = _pandas_rows(data, columns)
        return rows, tuple(names)
    if is_plain(getattr(data, "dtype", None)) and columns is None:  # A pandas column.
        return data.to_numpy(), (data.name,) if getattr(data, "name", None) else None
    table, one_column = as_table(data)
    named = not one_column or getattr(data, "name", None)
    if named and columns is not None and list(columns) != table.columns:
        table = table[:, _positions(columns, table.columns)]
    dtype = _pandas_dtype(frame) if is_pandas(frame := table.to_native()) else _columnar_dtype(table)
    rows = FrameRows(frame, dtype, table.shape[:1] if one_column else table.shape)
    return rows.to_numpy() if _is_small(rows) else rows, tuple(table.columns) if named else None


@lru_cache(maxsize=32)
def _index(names: tuple[str, ...]) -> Any:
    return sys.modules["pandas"].Index(list(names))


def pandas_columns(names: Sequence[str]) -> Any:
    """pandas takes longer to make an index of text than a frame. Each gets a copy, which users may change."""
    return _index(tuple(names)).copy(deep=True) if set(map(type, names)) == {str} else list(names)


def like_frame(original: Any, values: np.ndarray, names: Sequence[str]) -> Any:
    """A table of the same library as `original`, with its row labels."""
    frame = original if is_pandas(original) else as_table(original)[0].to_native()
    if is_pandas(frame):
        return sys.modules["pandas"].DataFrame(values, frame.index, pandas_columns(names), copy=False)
    import narwhals as nw

    return nw.from_numpy(values, list(names), backend=as_table(frame)[0].implementation).to_native()
