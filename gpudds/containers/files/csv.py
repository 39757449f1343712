"""Read delimited text. Types follow from every row."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any, NamedTuple

from gpudds.containers.files import csv_fields, csv_plain
from gpudds.containers.files.csv_values import (
    MISSING,
    Spelling,
    advice,
    arrow_type,
    doubtful_row,
    trimmed,
    typed,
)
from gpudds.containers.files.paths import Paths, expanded
from gpudds.containers.frames import check_columns_exist
from gpudds.containers.layout import Shards
from gpudds.containers.tables import arrow
from gpudds.containers.tables.arrow import pa
from gpudds.containers.tables.dframe import DFrame, of_table
from gpudds.runtime.arguments import checked_choice, checked_flag, checked_integer
from gpudds.runtime.errors import FileError

THOUSANDS = (",", ".", "'", " ", "\u00a0", "\u202f")

LEAST_THREADED_ROWS = 1 << 14


def _each(function: Callable[[Any], Any], items: Sequence[Any], rows: int) -> list[Any]:
    if rows < LEAST_THREADED_ROWS or len(items) < 2:
        return list(map(function, items))
    with ThreadPoolExecutor(pa.cpu_count(), "gpudds-csv") as pool:
        return list(pool.map(function, items))


def _text_names(table: Any) -> list[str]:
    return [name for name, kind in arrow.kinds_of(table.schema).items() if pa.types.is_large_string(kind)]


class _Reader(NamedTuple):
    """`options` are DuckDB's."""

    options: dict[str, Any]
    header: bool | None
    spelling: Spelling
    columns: list[str] | None
    dtypes: Mapping[str, Any]

    def _plain(self, path: str) -> csv_plain.Plain | None:
        utf8 = self.options["encoding"] == "utf-8"
        return csv_plain.open_plain(path, self.options["skip"], self.options.get("delim")) if utf8 else None

    def separator(self, path: str) -> str:
        if plain := self._plain(path):
            return plain.separator
        return csv_fields.query(path, "sniff_csv", self.options)["Delimiter"][0].as_py()

    def text(self, path: str) -> Any:
        """The file's table, with every value as text."""
        fields = plain.fields() if (plain := self._plain(path)) else None
        fields = csv_fields.query(path, "read_csv", self.options) if fields is None else fields
        columns = _each(trimmed, fields.columns, len(fields))
        return csv_fields.body(path, columns, self.header, "delim" in self.options)

    def partly_typed(self, path: str) -> Any:
        """`text`, but with the columns that are plainly numbers or dates as such; or None."""
        if self.spelling.missing_numbers or not (plain := self._plain(path)) or len(plain.sample) < 2:
            return None
        if not all(plain.first[1:]) or not (plain.first[0] or plain.sample[1][0].strip()):
            return None
        try:
            names = csv_fields.header_names(path, plain.first, self.header)
        except FileError:  # The whole file may show another cause.
            return None
        wanted = names if self.columns is None else list(dict.fromkeys([*self.columns, *self.dtypes]))
        if len(names) == 1 or not wanted or not set(wanted) <= set(names):
            return None
        table = plain.table(names, self.header is not False, wanted, self.dtypes, self.spelling)
        if table is None or not all(map(csv_plain.is_exact, table.columns)):
            return None
        columns, texts = dict(zip(wanted, table.columns, strict=True)), _text_names(table)
        columns.update(zip(texts, _each(trimmed, [columns[name] for name in texts], len(table)), strict=True))
        return None if csv_plain.may_have_blank_rows(list(columns.values())) else pa.table(columns)

    def tables(self, files: Sequence[str]) -> list[Any]:
        # Files must agree in all their columns, wanted or not.
        tables = list(map((self if len(files) == 1 else self._replace(columns=None)).partly_typed, files))
        if all(table is not None and table.schema == tables[0].schema for table in tables):
            return tables
        tables = list(map(self.text, files))
        schema = arrow.common_schema([table.schema for table in tables], files, FileError)
        return [arrow.conformed(table, schema) for table in tables]


def _place(row: int, files: Sequence[str], tables: Sequence[Any]) -> str:
    for path, table in zip(files, tables, strict=True):
        if row < table.num_rows:
            return f"row {row} of {path}"
        row -= table.num_rows
    raise AssertionError(row)


def _column(
    reader: _Reader, files: Sequence[str], tables: Sequence[Any], separator: Callable[[], str], name: str
) -> Any:
    text = arrow.one_array(pa.chunked_array([arrow.one_array(table[name]) for table in tables]))
    kind = arrow_type(reader.dtypes[name]) if name in reader.dtypes else None
    try:
        column = typed(text, reader.spelling, kind)
    except pa.ArrowInvalid as error:
        raise FileError(f"column {name!r} of {', '.join(files[:3])} is not all {kind}: {error}") from None
    row = column if isinstance(column, int) else -1
    if row < 0 and reader.spelling.decimal is None and pa.types.is_floating(column.type):
        row = doubtful_row(text, reader.spelling, separator)
    if row >= 0:
        value = text[row].as_py()
        raise FileError(
            f"column {name!r} holds numbers, but {_place(row, files, tables)} has {value!r}. Pass "
            f'{advice(value, row)}, or dtypes={{{name!r}: "string"}} to keep the text'
        )
    return column


def read_csv(
    paths: Paths,
    *,
    separator: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    header: bool | None = None,
    skip_rows: int = 0,
    columns: Sequence[str] | None = None,
    dtypes: Mapping[str, Any] | None = None,
    na_values: Sequence[str] | None = None,
    encoding: str = "utf-8",
    shards: Shards = None,
) -> DFrame:
    """Read delimited text files in the calling process, and split their rows among the workers.

    The separator is found unless it is given. `decimal` is "." or ",", and `thousands` is a mark that groups
    digits. The first row after `skip_rows` lines is the header, unless `header=False`. `dtypes` fixes
    columns' types ("string", "float64", an Arrow type), and `na_values` replaces the usual spellings of a
    missing value. Codes with leading zeros stay text. Whatever is ambiguous is an error that names the option
    to pass.
    """
    if decimal is not None:
        checked_choice("decimal", decimal, (".", ","))
    if thousands is not None:
        checked_choice("thousands", thousands, [mark for mark in THOUSANDS if mark != decimal])
        decimal = decimal or ("," if thousands == "." else ".")
    header = None if header is None else checked_flag("header", header)
    options = {"skip": checked_integer("skip_rows", skip_rows, 0), "encoding": encoding}
    options |= {} if separator is None else {"delim": separator}
    marks = [na_values] if isinstance(na_values, str) or not isinstance(na_values, Iterable) else na_values
    spelling = Spelling(decimal, thousands, MISSING if na_values is None else ["", *map(str, marks)])
    wanted = (
        None if columns is None else list(dict.fromkeys([columns] if isinstance(columns, str) else columns))
    )
    files, reader = expanded(paths), _Reader(options, header, spelling, wanted, dtypes or {})
    tables = reader.tables(files)
    arrow.check_distinct(names := tables[0].column_names if wanted is None else wanted)
    check_columns_exist([*names, *reader.dtypes], tables[0].column_names)
    column = partial(_column, reader, files, tables, cache(partial(reader.separator, files[0])))
    whole = pa.concat_tables(tables).select(names)
    found, texts = dict(zip(names, whole.columns, strict=True)), _text_names(whole)
    found.update(zip(texts, _each(column, texts, len(whole)), strict=True))
    return of_table("pandas", shards, pa.table(found))
