"""Open Parquet files as one lazy distributed frame."""

import json
import os
import re
import weakref
from base64 import b64decode
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate, groupby, pairwise, repeat
from operator import itemgetter
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from gpudds.containers.files.atomic import files_under
from gpudds.containers.files.loading import file_shards
from gpudds.containers.files.parquet_decoding import Cursor, Cursors, open_reader
from gpudds.containers.files.parquet_skipping import possible_groups
from gpudds.containers.files.paths import KeepsPlace, Opened, Paths, absolute, expanded, natural_key
from gpudds.containers.layout import Shards, planned, shard_sizes
from gpudds.containers.lazy import overlaps
from gpudds.containers.tables import arrow
from gpudds.containers.tables.arrow import Kinds, pa
from gpudds.containers.tables.dframe import DFrame
from gpudds.containers.tables.rows import Held, Rows, join_rows
from gpudds.runtime.errors import FileError
from gpudds.runtime.selection import current_backend
from gpudds.runtime.sharded import Sharded

SCHEMA_KEY = b"gpudds.schema"
"""The whole frame's schema, since the names of Hive folders do not keep their columns' types."""

DECODED_BLOCKS = 2
"""Blocks decoded at once. A tile that straddles two such batches is copied twice."""

FEW_ROWS = 1024

FEW_FILES = 16
"""The descriptions of so many files are kept, rather than parsed again for each read."""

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
    possible: list[bool] | None
    """Whether the filter may keep any of each row group, if that is known."""

    @property
    def length(self) -> int:
        return self.group_stops[-1] if self.group_stops else 0

    def wanted(self) -> Iterator[tuple[int, int]]:
        """The runs of rows that the filter may keep any of."""
        if self.possible is None:
            yield 0, self.length
            return
        groups = zip(self.possible, pairwise([0, *self.group_stops]), strict=True)
        for possible, run in groupby(groups, itemgetter(0)):
            if possible:
                ends = [own for _, own in run]
                yield ends[0][0], ends[-1][1]


def _from_chunks(reader: Any, groups: Sequence[Any], kinds: Kinds) -> tuple[dict[str, float], set[str]]:
    """Each column's bytes in a row, and the columns that may have nulls. Floats need no look at the file."""
    rows = max(reader.metadata.num_rows, 1)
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


def _unnamed_index(notes: dict[bytes, bytes]) -> list[str]:
    if b"__index_level_" not in (pandas := notes.get(b"pandas", b"")):
        return []
    return [
        name for name in json.loads(pandas).get("index_columns", []) if str(name).startswith("__index_level_")
    ]


def _open(path: str, root: str, count: int, filters: Any) -> _File:
    """`count` is the number of files in the frame."""
    with (file := Opened.now(path)).reading():
        reader = open_reader(path)
        schema, groups = reader.schema_arrow, [*map(reader.metadata.row_group, range(reader.num_row_groups))]
        notes, stops = schema.metadata or {}, list(accumulate(group.num_rows for group in groups))
        unnamed = _unnamed_index(notes)
        fields = [
            (name, arrow.plain_type(field.type)) for field in schema if (name := field.name) not in unnamed
        ]
        arrow.check_distinct([name for name, _ in fields])
        schema, kinds = pa.schema(fields), dict(fields)
        widths, with_nulls = _from_chunks(reader, groups, kinds)
        possible = possible_groups(reader.metadata, kinds, filters) if count * len(groups) > 1 else None
    pairs = [folder.partition("=") for folder in os.path.relpath(path, root).split(os.sep)[:-1]]
    folders = {unquote(k): None if v == HIVE_NULL else unquote(v) for k, equals, v in pairs if equals}
    folders = {name: value for name, value in folders.items() if name not in kinds}
    cursors = Cursors(current_backend().shares_memory, reader.metadata if count <= FEW_FILES else None)
    return _File(file, schema, stops, widths, with_nulls, folders, notes.get(SCHEMA_KEY), cursors, possible)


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
    """To hold all its rows, it may decode at once a row group that is `reach` times as long as they are."""

    def __init__(self, schema: Any, file: _File, start: int, stop: int, reach: int) -> None:
        KeepsPlace.__init__(self)
        self._whole, self._file, self._reach = schema, file, reach
        self._first, self.length = start, stop - start

    def _stored(self, names: Sequence[str]) -> tuple[str, ...]:
        folders = self._file.folders
        return tuple(name for name in names if name not in folders) if folders else tuple(names)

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
        elif cursor.is_worth_keeping(stop):
            file.cursors.keep_place((names, stop), cursor)
        return table

    def read(self, names: Sequence[str], start: int, stop: int) -> Any:
        if start == stop:
            return self._schema(names).empty_table()
        table: Any
        file, stored, table = self._file, self._stored(names), {}
        with file.file.reading():
            if stored:
                table = self._decoded(stored, self._first + start, self._first + stop)
            if len(stored) == len(names):
                return table
            repeated = {name: pa.repeat(value, stop - start) for name, value in file.folders.items()}
            table = pa.table({name: table[name] for name in stored} | repeated)
            return arrow.conformed(table, self._schema(names))

    def whole(self, names: Sequence[str]) -> Any:
        """The row groups are offered to the other shards for as long as the result holds them anyway."""
        if self.length <= FEW_ROWS:
            return self.read(names, 0, self.length)
        stops, stored = self._file.group_stops, self._stored(names)
        groups = [
            self._file.cursors.groups.find(stored, k)
            for k, _, _ in overlaps(stops, self._first, self._first + self.length)
            if stops[k] - (stops[k - 1] if k else 0) <= self._reach * self.length
        ]
        weakref.finalize(table := self.read(names, 0, self.length), groups.clear).atexit = False
        return table

    def cut(self, names: Sequence[str], start: int, stop: int) -> Rows:
        if stop - start == self.length:
            return self
        first = self._first
        return _ParquetRows(self._whole, self._file, first + start, first + stop, min(self._reach, 2))

    def leads_to(self, following: Rows) -> bool:
        stop = self._first + self.length
        return type(following) is _ParquetRows and following._file is self._file and following._first == stop

    def lengthened(self, length: int) -> Rows:
        return _ParquetRows(self._whole, self._file, self._first, self._first + length, self._reach)

    def row_bytes(self, names: Sequence[str]) -> float:
        return sum(map(self._file.widths.get, names, repeat(16.0)))

    def may_have_nulls(self, name: str) -> bool:
        value = self._file.folders.get(name)
        return name in self._file.with_nulls if value is None else not value.is_valid


def _shard(schema: Any, reach: int, runs: Sequence[tuple[tuple[_File, int], int, int]]) -> Rows:
    pieces = [_ParquetRows(schema, file, first + a, first + b, reach) for (file, first), a, b in runs]
    return join_rows(*pieces) if pieces else Held(schema.empty_table())


def _wanted_rows(files: Sequence[_File], schema: Any, shards: Shards) -> Sharded:
    """Row groups that the filter rules out are left out of their shards, which moves no other row."""
    backend, pieces, lengths = current_backend(), [], []
    places, counts, total = [0], [0], 0
    for file in files:
        for start, stop in file.wanted():
            pieces.append((file, start))
            lengths.append(stop - start)
            places += total + start, total + stop
            counts += counts[-1], counts[-1] + stop - start
        total += file.length
    sizes = shard_sizes(shards, total, total * len(schema), backend.workers)
    if counts[-1] < total:
        sizes = tuple(
            np.diff(np.interp([0, *accumulate(sizes)], places, counts).round().astype(int)).tolist()
        )
    for file in files:
        file.cursors.spare_cores = min(len(sizes), backend.workers) < pa.cpu_count()
    # A process would hold a whole row group for its own few rows, where threads share it.
    reach = 2 * backend.workers if backend.shares_memory else 0
    return file_shards(pieces, lengths, planned(backend, sizes), partial(_shard, schema, reach))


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
    files = _with_folder_columns([_open(path, root, len(found), filters) for path in found])
    schemas = [file.schema for file in files]
    schema = schemas[0] if len(files) == 1 else arrow.common_schema(schemas, found, FileError)
    unfiltered = filters is None or (isinstance(filters, list) and not filters)
    frame = DFrame(_wanted_rows(files, schema, shards if unfiltered else None), schema)
    if not unfiltered:
        frame = frame.filter(filters)
        frame = frame if shards is None else frame.repartition(shards)
    return frame if columns is None else frame.select(columns)
