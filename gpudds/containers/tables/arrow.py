"""Arrow's types, and other libraries' tables as Arrow's. It is imported only once a frame is used."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from gpudds.containers.frames import as_table, is_frame, is_one_block, is_pandas, is_plain
from gpudds.runtime.errors import require
from gpudds_kernels.arrays import is_cuda, to_host


class _Deferred:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        value = vars(self)[name] = getattr(require(self._module, "io"), name)
        return value


pa: Any = _Deferred("pyarrow")
pc: Any = _Deferred("pyarrow.compute")
pq: Any = _Deferred("pyarrow.parquet")
ds: Any = _Deferred("pyarrow.dataset")
acero: Any = _Deferred("pyarrow.acero")

Kinds: TypeAlias = Mapping[str, Any]
"""Columns' Arrow types, by name and in order. A schema is slow to look into."""

LEAST_THREADED_VALUES = 1 << 18


def kinds_of(schema: Any) -> dict[str, Any]:
    return dict(zip(schema.names, schema.types, strict=True))


def type_name(kind: Any) -> str:
    if pa.types.is_dictionary(kind):
        return "category"
    names = {"double": "float64", "float": "float32", "halffloat": "float16"}
    return names.get(text := str(kind), text.replace("large_", "").replace("item: ", ""))


def is_table(data: Any) -> bool:
    return isinstance(data, Mapping) or is_frame(data)


def is_scalar(value: Any) -> bool:
    return isinstance(value, str | bytes) or not (hasattr(value, "__len__") or isinstance(value, Iterable))


def is_number(kind: Any) -> bool:
    types = pa.types
    return (
        types.is_floating(kind) or types.is_integer(kind) or types.is_boolean(kind) or types.is_decimal(kind)
    )


def is_list(kind: Any) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def is_ordered_category(kind: Any) -> bool:
    """Arrow compares these by their labels, which would put "high" before "low"."""
    return pa.types.is_dictionary(kind) and kind.ordered


def one_array(column: Any) -> Any:
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def chunks_of(column: Any) -> list[Any]:
    """A column's arrays that have rows."""
    return [chunk for chunk in ([column] if isinstance(column, pa.Array) else column.chunks) if len(chunk)]


def own_values(array: Any, dtype: Any, extra: int = 0) -> np.ndarray:
    """A view of an array's values, or of its text's offsets. Those of its nulls may be anything."""
    return np.frombuffer(array.buffers()[1], dtype, array.offset + len(array) + extra)[array.offset :]


def unpacked(flags: Any) -> np.ndarray:
    """Arrow's booleans, none of them null, as NumPy's. NumPy converts bits ten times as fast as Arrow."""
    flags = one_array(flags)
    bits = np.frombuffer(flags.buffers()[1] or b"", np.uint8)[flags.offset // 8 :]
    return np.unpackbits(bits, count=flags.offset % 8 + len(flags), bitorder="little")[
        flags.offset % 8 :
    ].view(bool)


def packed(mask: np.ndarray) -> Any:
    return pa.Array.from_buffers(
        pa.bool_(), len(mask), [None, pa.py_buffer(np.packbits(mask, bitorder="little"))]
    )


def decoded_type(kind: Any) -> Any:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def decoded(column: Any) -> Any:
    """A categorical column as its labels."""
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


@cache
def plain_dtypes() -> dict[int, np.dtype]:
    """By the id of an Arrow type, the NumPy type that has the same bytes."""
    codes = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"]
    return {pa.from_numpy_dtype(dtype).id: dtype for dtype in map(np.dtype, codes)}


@cache
def _simple_ids() -> set[int]:
    return {pa.from_numpy_dtype(code).id for code in "?bhiqBHIQefd"} | {pa.large_string().id}


def plain_type(kind: Any) -> Any:
    """One spelling for types that hold the same values. Arrow's kernels do not all take view types."""
    if kind.id in _simple_ids():
        return kind
    types = pa.types
    if types.is_string(kind) or types.is_string_view(kind):
        return pa.large_string()
    if types.is_binary(kind) or types.is_binary_view(kind):
        return pa.large_binary()
    if types.is_dictionary(kind):
        return pa.dictionary(pa.int32(), plain_type(kind.value_type), kind.ordered)
    if types.is_fixed_size_list(kind):
        return pa.list_(plain_type(kind.value_type), kind.list_size)
    return pa.large_list(plain_type(kind.value_type)) if is_list(kind) else kind


def plain_schema(schema: Any) -> Any:
    return pa.schema([(field.name, plain_type(field.type)) for field in schema])


def conformed(table: Any, schema: Any) -> Any:
    """The columns of `schema`, in its order and types."""
    if table.schema.equals(schema):
        return table
    columns = table.select(schema.names).columns
    pairs = zip(columns, schema.types, strict=True)
    return pa.Table.from_arrays([c if c.type == kind else c.cast(kind) for c, kind in pairs], schema=schema)


def check_distinct(names: Sequence[str]) -> None:
    if not names:
        raise ValueError("a frame needs at least one column")
    if len(set(names)) < len(names):
        [(repeated, _)] = Counter(names).most_common(1)
        raise ValueError(f"a frame's columns need distinct names, but {repeated!r} is repeated")


def common_schema(
    schemas: Sequence[Any], labels: Sequence[str], error: type[Exception], *, widen: bool = False
) -> Any:
    """The schema that all share, in the first's order. A column of nothing but nulls fits any type.

    With `widen`, a column that is int64 in some and float64 in others is float64.
    """
    if all(schema.equals(schemas[0]) for schema in schemas[1:]):
        return pa.schema(kinds_of(schemas[0]))
    types = {field.name: (field.type, labels[0]) for field in schemas[0]}
    for schema, label in zip(schemas, labels, strict=True):
        if odd := set(schema.names) ^ set(types):
            name = min(odd)
            has, lacks = (labels[0], label) if name in types else (label, labels[0])
            raise error(f"the columns disagree: {has} has a column {name!r}, but {lacks} does not")
        for field in schema:
            kind, first = types[field.name]
            if pa.types.is_null(kind):
                types[field.name] = field.type, label
            elif widen and {kind, field.type} == {pa.int64(), pa.float64()}:
                types[field.name] = pa.float64(), first if kind == pa.float64() else label
            elif field.type != kind and not pa.types.is_null(field.type):
                raise error(f"column {field.name!r} holds {field.type} in {label}, but {kind} in {first}")
    return pa.schema([(name, kind) for name, (kind, _) in types.items()])


def _of_one_type(name: str, values: Any) -> Any:
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError) as error:
        raise TypeError(f"column {name!r} does not hold values of one type: {error}") from None


def to_column(name: str, values: Any) -> Any:
    """An Arrow column. A matrix becomes a column of lists."""
    if type(values) is np.ndarray and values.ndim == 1 and values.dtype.isnative:
        return _of_one_type(name, values)
    if is_frame(values):
        table = to_table(values)[0]
        if table.num_columns != 1:
            raise ValueError(f"column {name!r} must be one column, not a table of {table.num_columns}")
        return table.column(0)
    if isinstance(values, str | bytes) or not hasattr(values, "__len__"):
        raise TypeError(f"column {name!r} must have a value for each row, not {values!r}")
    values = to_host(values) if is_cuda(values) else values
    if isinstance(values, np.ndarray):
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
        if values.ndim == 2:
            return pa.FixedSizeListArray.from_arrays(to_column(name, values.reshape(-1)), values.shape[1])
    return _of_one_type(name, values)


def plain_column(name: str, values: Any) -> Any:
    column = to_column(name, values)
    return column if (kind := plain_type(column.type)) == column.type else column.cast(kind)


def cut(array: Any, count: int) -> list[Any]:
    """`count` equal runs of an array. Where it can, each has its own buffer, and so pickles alone."""
    kind, rows = array.type, len(array) // count
    if count == 1 or not rows or array.null_count or not pa.types.is_primitive(kind) or kind.bit_width < 8:
        return [array.slice(j * rows, rows) for j in range(count)]
    buffer, size, first = array.buffers()[1], rows * kind.byte_width, array.offset * kind.byte_width
    return [
        pa.Array.from_buffers(kind, rows, [None, buffer.slice(first + j * size, size)]) for j in range(count)
    ]


def matrix_columns(matrix: np.ndarray) -> list[Any]:
    """A matrix's columns, cut from one buffer. That is the matrix's own, if it is in Fortran order."""
    return cut(to_column("", matrix.ravel("F")), matrix.shape[1])


def _has_nan(values: np.ndarray) -> bool:
    return values.dtype.kind == "f" and values.size > 0 and bool(np.isnan(values.min()))


def _nan_as_null(array: Any) -> Any:
    """For a whole array of floats. NumPy finds NaN ten times as fast as Arrow."""
    values = array.to_numpy()
    if (valid := values == values).all():
        return array
    return pa.Array.from_buffers(array.type, len(array), [packed(valid).buffers()[1], array.buffers()[1]])


def _pandas_column(name: str, column: Any) -> Any:
    if not is_plain(column.dtype):
        return _of_one_type(name, column)
    array = to_column(name, values := column.to_numpy())
    return _nan_as_null(array) if _has_nan(values) else array


def _of_pandas(frame: Any) -> Any:
    """NaN becomes null."""
    names, dtypes = list(map(str, frame.columns.tolist())), set(frame.dtypes.tolist())
    alike = len(dtypes) == 1 and is_plain(dtype := dtypes.pop())
    if alike and (frame.size < LEAST_THREADED_VALUES // 16 or is_one_block(frame, dtype)):
        columns = matrix_columns(matrix := frame.to_numpy())
        return pa.Table.from_arrays(list(map(_nan_as_null, columns)) if _has_nan(matrix) else columns, names)
    columns = [_pandas_column(name, column) for name, (_, column) in zip(names, frame.items(), strict=True)]
    return pa.Table.from_arrays(columns, names)


def _without_missing_labels(array: Any) -> Any:
    """Arrow does not count a null label as missing, and cannot join arrays that have one."""
    labels = missing_as_null(array.dictionary)
    if not labels.null_count:
        return array
    valid = unpacked(labels.is_valid())
    places = pa.array(valid.cumsum(dtype=np.int32) - 1, mask=~valid).take(array.indices)
    return pa.DictionaryArray.from_arrays(places, array.dictionary.filter(valid), ordered=array.type.ordered)


def _plain_table(table: Any) -> Any:
    table = conformed(table, plain_schema(table.schema))
    for j, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type):
            chunks = list(map(_without_missing_labels, table.column(j).chunks))
            table = table.set_column(j, field, pa.chunked_array(chunks, field.type))
    return table


def to_table(data: Any) -> tuple[Any, str]:
    """`data` as an Arrow table, and the library in whose tables results go back."""
    library = "pandas"
    if isinstance(data, Mapping):
        names = [str(name) for name in data]
        columns = [to_column(name, values) for name, values in zip(names, data.values(), strict=True)]
        for name, column in zip(names, columns, strict=True):
            if len(column) != len(columns[0]):
                raise ValueError(
                    f"column {name!r} has {len(column)} rows, but column {names[0]!r} has {len(columns[0])}"
                )
        table = pa.table(columns, names=names)
    elif is_pandas(data):
        table = _of_pandas(data)
    elif isinstance(data, pa.Table):
        table, library = data, "pyarrow"
    elif is_frame(data):
        frame = as_table(data)[0]
        library = str(frame.implementation)
        table = _of_pandas(frame.to_native()) if library == "pandas" else frame.to_arrow()
    else:
        raise TypeError(
            f"a frame is made from a pandas, Polars or Arrow table or a dict of columns, "
            f"not {type(data).__name__}"
        )
    schema = table.schema
    check_distinct(schema.names)
    table = table.replace_schema_metadata() if schema.metadata else table
    simple = _simple_ids()
    if all(field.nullable and field.type.id in simple for field in schema):
        return table, library
    return _plain_table(table), library


def missing_as_null(column: Any) -> Any:
    """NaN means a missing value too, whichever library the table came from."""
    if not pa.types.is_floating(column.type):
        return column
    column = column.cast(pa.float32()) if pa.types.is_float16(column.type) else column
    if not column.null_count and not np.isnan(extreme(column, "max") or 0):
        return column
    nans = pc.is_nan(column)
    return pc.if_else(nans, None, column) if pc.any(nans).as_py() else column


def extreme(column: Any, function: str) -> Any:
    """The "min" or "max" of a column of floats or integers, or None. NumPy is ten times as fast as Arrow."""
    if column.null_count or not len(column):
        return getattr(pc, function)(column).as_py()
    ends = [getattr(chunk.to_numpy(), function)() for chunk in chunks_of(column)]
    return (ends[0] if len(ends) == 1 else getattr(np, function)(ends)).item()
