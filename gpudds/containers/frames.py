"""Read pandas, Polars and Arrow tables as rows of numbers, and give results back as the same kind."""

import sys
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

_LIBRARIES = ("pandas", "polars", "pyarrow")


def is_frame(data: Any) -> bool:
    """Whether `data` is a table or one of its columns. Imports nothing."""
    return any(kind.__module__.partition(".")[0] in _LIBRARIES for kind in type(data).__mro__)


def _is_pandas(data: Any) -> bool:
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


def check_columns_exist(wanted: Sequence[Hashable], names: Sequence[Hashable]) -> None:
    known = set(names)
    if missing := [name for name in wanted if name not in known]:
        raise ValueError(f"the data has no column {', '.join(map(repr, missing))}; it has {list(names)}")


def _pandas_dtype(frame: Any) -> np.dtype | None:
    """The type that holds every column, or None if some columns have pandas's own, nullable types."""
    dtypes = frame.dtypes.tolist()
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in set(dtypes)):
        return np.result_type(*set(dtypes) or [np.float64])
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

    @classmethod
    def of(cls, table: Any, one_column: bool) -> "FrameRows":
        frame = table.to_native()
        dtype = _pandas_dtype(frame) if _is_pandas(frame) else _columnar_dtype(table)
        return cls(frame, dtype, table.shape[:1] if one_column else table.shape)

    def __getitem__(self, rows: slice) -> "FrameRows":
        if rows.indices(self.shape[0]) == (0, self.shape[0], 1):
            return self
        frame = self._frame.iloc[rows] if _is_pandas(self._frame) else self._frame[rows]
        return FrameRows(frame, self._own_dtype, (len(frame), *self.shape[1:]))

    def column_views(self) -> list[np.ndarray] | None:
        """The columns as NumPy vectors, each of its own type, if none needs a copy for that."""
        if _is_pandas(self._frame):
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

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        import narwhals as nw

        if not _is_pandas(self._frame):
            table = nw.from_native(self._frame)
            values = (table if self._own_dtype else table.select(nw.all().cast(nw.Float64))).to_numpy()
        elif self._own_dtype:
            values = self._frame.to_numpy(self.dtype)
        else:
            values = self._frame.astype("Float64").to_numpy(self.dtype, na_value=np.nan)
        return np.asarray(values.reshape(self.shape), dtype, copy=copy)


def like_frame(original: Any, values: np.ndarray, names: Sequence[str]) -> Any:
    """A table of the same library as `original`, with its row labels."""
    import narwhals as nw

    frame = original if _is_pandas(original) else as_table(original)[0].to_native()
    if _is_pandas(frame):
        return sys.modules["pandas"].DataFrame(values, frame.index, list(names), copy=False)
    return nw.from_numpy(values, list(names), backend=as_table(frame)[0].implementation).to_native()
