"""Open Parquet files as one lazy distributed frame."""

import json
import os
import re
from base64 import b64decode
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, repeat
from typing import Any, NamedTuple
from urllib.parse import unquote

from gpudds.containers.files.atomic import files_under
from gpudds.containers.files.loading import file_shards
from gpudds.containers.files.parquet_decoding import Cursor, Cursors, open_reader
from gpudds.containers.files.paths import KeepsPlace, Opened, Paths, absolute, expanded, natural_key
from gpudds.containers.layout import Shards, shard_sizes
from gpudds.containers.tables import arrow
from gpudds.containers.tables.arrow import pa
from gpudds.containers.tables.dframe import DFrame
from gpudds.containers.tables.rows import Held, Rows, join_rows
from gpudds.runtime.errors import FileError
from gpudds.runtime.selection import current_backend

SCHEMA_KEY = b"gpudds.schema"
"""The whole frame's schema, since the names of Hive folders do not keep their columns' types."""

DECODED_BLOCKS = 2
"""Blocks decoded at once. A tile that straddles two such batches is copied twice."""

FEW_ROWS = 1024

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class _File(NamedTuple):
    file: Opened
    schema: Any
    group_stops: list[int]
    widths: dict[str, float]
    """The bytes in a row of each column."""
    with_nulls: set[str]
    folders: dict[str, Any]
    """The columns that its Hive folders give."""
    whole_schema: bytes | None
    cursors: Cursors

    @property
    def length(self) -> int:
        return self.group_stops[-1] if self.group_stops else 0


def _from_chunks(reader: Any, groups: Sequence[Any], schema: Any) -> tuple[dict[str, float], set[str]]:
    """Each column's bytes in a row, and the columns that may have nulls. Floats need no look at the file."""
    kinds, rows = arrow.kinds_of(schema), max(reader.metadata.num_rows, 1)
    widths = {name: 8.0 for name, kind in kinds.items() if pa.types.is_floating(kind)}
    with_nulls, floats = {name for name, kind in kinds.items() if pa.types.is_null(kind)}, set(widths)
    for j in range(reader.metadata.num_columns if len(floats) < len(kinds) else 0):
        name = path if (path := reader.schema.column(j).path) in kinds else path.split(".")[0]
        for chunk in () if name in floats else (group.column(j) for group in groups):
            widths[name] = (
                widths.get(name, 0) + max(chunk.total_uncompressed_size, 8 * chunk.num_values) / rows
            )
            if not (facts := chunk.statistics) or not facts.has_null_count or facts.null_count:
                with_nulls.add(name)
    return widths, with_nulls | floats


def _open(path: str, root: str) -> _File:
    with (file := Opened.now(path)).reading():
        reader = open_reader(path)
        schema, groups = reader.schema_arrow, [*map(reader.metadata.row_group, range(reader.num_row_groups))]
        notes, stops = schema.metadata or {}, list(accumulate(group.num_rows for group in groups))
        index = json.loads(notes.get(b"pandas", "{}")).get("index_columns", [])
        unnamed = [name for name in index if str(name).startswith("__index_level_")]
        schema = arrow.plain_schema(field for field in schema if field.name not in unnamed)
        arrow.check_distinct(known := schema.names)
        widths, with_nulls = _from_chunks(reader, groups, schema)
    pairs = [folder.partition("=") for folder in os.path.relpath(path, root).split(os.sep)[:-1]]
    folders = {unquote(k): None if v == HIVE_NULL else unquote(v) for k, equals, v in pairs if equals}
    folders = {name: value for name, value in folders.items() if name not in known}
    cursors = Cursors(threaded=current_backend().shares_memory)
    return _File(file, schema, stops, widths, with_nulls, folders, notes.get(SCHEMA_KEY), cursors)


def _with_folder_columns(files: list[_File]) -> list[_File]:
    """Folder names are text, unless their writer kept the type or all are integers in their plain form."""
    if not any(file.folders for file in files):
        return files
    kept = files[0].whole_schema
    stated = pa.ipc.read_schema(pa.py_buffer(b64decode(kept))) if kept else pa.schema([])
    types = {field.name: field.type for field in stated}
    for name in {name for file in files for name in file.folders} - set(types):
        whole = all(
            re.fullmatch("0|-?[1-9][0-9]{0,17}", file.folders.get(name, "0") or "0") for file in files
        )
        types[name] = pa.int64() if whole else pa.large_string()
    order, result = {name: k for k, name in enumerate(stated.names)}, []
    for file in files:
        with file.file.reading():
            values = {
                name: pa.array([text], pa.string()).cast(arrow.decoded_type(types[name]))
                for name, text in file.folders.items()
            }
        fields = [*file.schema, *(pa.field(name, types[name]) for name in values)]
        fields.sort(key=lambda field: order.get(field.name, len(order)) if values else 0)
        folders = {name: value[0] for name, value in values.items()}
        result.append(file._replace(schema=pa.schema(fields), folders=folders))
    return result


class _ParquetRows(Rows, KeepsPlace):
    def __init__(self, schema: Any, file: _File, start: int, stop: int) -> None:
        KeepsPlace.__init__(self)
        self._whole, self._file = schema, file
        self._first, self.length = start, stop - start

    def _schema(self, names: Sequence[str]) -> Any:
        return self._whole if list(names) == self._whole.names else pa.schema(map(self._whole.field, names))

    def _decoded(self, names: tuple[str, ...], start: int, stop: int) -> Any:
        """`start` and `stop` count the file's rows."""
        file = self._file
        if not (cursor := self.take_place(names) or file.cursors.take_place((names, start))):
            size = DECODED_BLOCKS * self.batch_rows(names)
            cursor = Cursor(file.file.path, file.group_stops, self._schema(names), size, file.cursors)
        table = cursor.read(start, stop)
        if stop < self._first + self.length:
            self.keep_place(names, cursor)
        elif stop not in file.group_stops:
            file.cursors.keep_place((names, stop), cursor)
        return table

    def read(self, names: Sequence[str], start: int, stop: int) -> Any:
        if start == stop:
            return self._schema(names).empty_table()
        file, key = self._file, tuple(names)
        table: Any
        stored, table = tuple(name for name in names if name not in file.folders) if file.folders else key, {}
        with file.file.reading():
            if stored:
                table = self._decoded(stored, self._first + start, self._first + stop)
            if len(stored) == len(names):
                return table
            repeated = {name: pa.repeat(value, stop - start) for name, value in file.folders.items()}
            table = pa.table({name: table[name] for name in stored} | repeated)
            return arrow.conformed(table, self._schema(names))

    def whole(self, names: Sequence[str]) -> Any:
        """Many small shards would each spend longer on the size of a batch than on their rows."""
        return self.read(names, 0, self.length) if self.length <= FEW_ROWS else super().whole(names)

    def row_bytes(self, names: Sequence[str]) -> float:
        return sum(map(self._file.widths.get, names, repeat(16.0)))

    def may_have_nulls(self, name: str) -> bool:
        value = self._file.folders.get(name)
        return name in self._file.with_nulls if value is None else not value.is_valid


def _shard(schema: Any, runs: Sequence[tuple[_File, int, int]]) -> Rows:
    return join_rows(*(_ParquetRows(schema, *run) for run in runs)) if runs else Held(schema.empty_table())


def is_hidden(path: str, folder: str) -> bool:
    """Writers leave marks and checksums, such as _SUCCESS, beside their data."""
    names = os.path.relpath(path, folder).split(os.sep)
    return any(name.startswith((".", "_")) and "=" not in name for name in names)


def _data_files(path: str) -> list[str]:
    if not os.path.isdir(path):
        return [path]
    if found := sorted((file for file in files_under(path) if not is_hidden(file, path)), key=natural_key):
        return found
    raise FileNotFoundError(f"the folder {path} has no Parquet files")


def read_parquet(
    paths: Paths, columns: Sequence[str] | None = None, filters: Any = None, shards: Shards = None
) -> DFrame:
    """Open Parquet files as one frame: a file, a folder, a list, or a pattern in natural order.

    Each worker reads its own rows, and only the columns in use, whenever they are used; `persist()` reads
    them for good. Hive folders (`year=2020`) give columns. `filters` is a condition for `DFrame.filter`.
    """
    matches = expanded(paths)
    roots = [path if os.path.isdir(path) else os.path.dirname(path) for path in matches]
    if not isinstance(paths, list | tuple) and not os.path.exists(pattern := absolute(paths)):
        roots.append(os.path.dirname(re.split(r"[*?[]", pattern)[0]))
    root, found = os.path.commonpath(roots), [file for path in matches for file in _data_files(path)]
    files = _with_folder_columns([_open(path, root) for path in found])
    schema = arrow.common_schema([file.schema for file in files], found, FileError)
    lengths, workers = [file.length for file in files], current_backend().workers
    unfiltered = filters is None or (isinstance(filters, list) and not filters)
    sizes = shard_sizes(shards if unfiltered else None, sum(lengths), sum(lengths) * len(schema), workers)
    frame = DFrame(file_shards(files, lengths, sizes, partial(_shard, schema)), schema)
    if not unfiltered:
        frame = frame.filter(filters)
        frame = frame if shards is None else frame.repartition(shards)
    return frame if columns is None else frame.select(columns)
