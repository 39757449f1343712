"""Read delimited text. DuckDB finds the dialect and splits the fields; types follow from every row."""

import glob
import re
from collections.abc import Mapping, Sequence
from typing import Any

from gpudds.containers.files.paths import Opened, Paths, expanded
from gpudds.containers.frames import check_columns_exist
from gpudds.containers.layout import Shards
from gpudds.containers.tables import arrow
from gpudds.containers.tables.arrow import pa, pc
from gpudds.containers.tables.dframe import DFrame, dframe
from gpudds.runtime.arguments import checked_choice, checked_integer
from gpudds.runtime.errors import FileError, require

MISSING = ("", "NA", "N/A", "#N/A", "n/a", "NaN", "nan", "NULL", "null")

_FLOAT = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_LOOKS_NUMERIC = r"(?i)^[-+(\x{2212}]?[$€£]?[.,]?\d[\d.,' \x{a0}\x{202f}]*(e[-+]?\d+)?[%)$€£-]?$"
_OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}


def _fields(path: str, options: dict[str, Any]) -> Any:
    """Every field as text, the header's too. The path and the options are bound, never written into SQL."""
    duckdb = require("duckdb", "io")
    query = f"""
        SELECT * FROM read_csv(
            $path, all_varchar = true, header = false, quote = '"', escape = '"', comment = '',
            hive_partitioning = false, {", ".join(f"{name} = ${name}" for name in options)})"""
    with Opened.now(path).reading(), duckdb.connect(config=_OFFLINE) as connection:
        try:
            return pa.table(connection.sql(query, params={"path": glob.escape(path), **options}))
        except duckdb.Error as error:
            cause = "; ".join(line for line in str(error).splitlines()[:3] if line)
            raise FileError(
                f"{path} is not one table with the same number of fields on each line ({cause}). If it has "
                "lines above the header, pass skip_rows=; see also separator= and encoding="
            ) from None


def _body(path: str, fields: Any, header: bool | None, numbered: bool) -> Any:
    filled = pa.repeat(False, fields.num_rows)
    columns = [pc.utf8_trim_whitespace(column).fill_null("") for column in fields.columns]
    for column in columns:
        filled = pc.or_(filled, pc.not_equal(column, ""))
    if len(columns) > 1:  # In a file of one column, a blank line is a missing value.
        columns = [column.filter(filled) for column in columns]
    columns = [column for column in columns if pc.any(pc.not_equal(column, "")).as_py()]
    if not columns:
        raise FileError(f"{path} is empty")
    first = [column[0].as_py() for column in columns]
    if len(first) == 1 and not numbered and pc.any(pc.match_substring_regex(columns[0], "[,;\t|]")).as_py():
        raise FileError(
            f"{path} reads as one column, under {first[0]!r}: its lines differ in their number of fields. "
            "Pass skip_rows= if it has lines above the header, or separator="
        )
    if header is False:
        return pa.table(columns, [f"column{k}" for k in range(len(columns))])
    if (
        "" in first[1:]
        or not any(first)
        or (header is None and any(re.match(_FLOAT, name) for name in first))
    ):
        raise FileError(
            f"the first row of {path}, {first[:8]}, does not look like a header. Pass skip_rows= if it is a "
            "title, header=False if it is data, or header=True if numbers name the columns"
        )
    names = [name or "column0" for name in first]
    if len(set(names)) < len(names):
        raise FileError(f"the header of {path} repeats a name: {names}; pass header=False, skip_rows=1")
    return pa.table([column[1:] for column in columns], names)


def _cast(text: Any, *kinds: Any) -> Any:
    for kind in kinds:
        try:
            text[:100].cast(kind)  # A failing cast of a whole column is slow.
            return text.cast(kind)
        except pa.ArrowInvalid:
            pass
    return None


def _matches(text: Any, pattern: str) -> Any:
    return pc.match_substring_regex(text, pattern)


def _typed(original: Any, missing: Sequence[str], decimal: str, kind: Any) -> Any:
    """The column in the narrowest type that loses nothing, or the number of the row that prevents it."""
    blank = pc.if_else(pc.equal(original, ""), None, original) if "" in missing else original
    if kind is not None and pa.types.is_large_string(kind):
        return blank if missing is MISSING else pc.if_else(pc.is_in(blank, pa.array(missing)), None, blank)
    plain = text = pc.if_else(pc.is_in(original, pa.array(missing, pa.string())), None, original)
    if decimal == ",":  # A point may then group thousands, so it must not parse.
        text = pc.replace_substring(pc.replace_substring(text, ".", "'"), ",", ".")
    if kind is not None:
        return (text if arrow.is_number(kind) else plain).cast(kind)
    if (numbers := _cast(text, pa.float64())) is not None:
        if text.null_count == len(text):
            return numbers
        if pc.all(_matches(text, r"^[-+]?\d+$")).as_py():
            coded = pc.any(_matches(text, r"^0\d")).as_py()
            whole = None if coded else _cast(pc.utf8_ltrim(text, "+"), pa.int64(), pa.uint64())
            return plain if whole is None else whole
        huge = text.filter(pc.greater_equal(pc.abs(numbers), 2.0**53))
        written_out = huge.filter(_matches(huge, r"^[-+]?\d+(\.0*)?$")).to_pylist()
        lossy = [value for value in written_out if int(value.partition(".")[0]) != float(value)]
        return pc.index(text, lossy[0]).as_py() if lossy else numbers
    if pc.all(pc.is_in(pc.utf8_lower(plain.drop_null()), pa.array(["true", "false"]))).as_py():
        return plain.cast(pa.bool_())
    if (times := _cast(plain, pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC"))) is not None:
        return times
    if pc.mean(_matches(plain, _LOOKS_NUMERIC)).as_py() > 0.5:
        return pc.index(_matches(text, _FLOAT), False).as_py()
    return _typed(original, missing, decimal, pa.large_string())


def _place(row: int, files: Sequence[str], tables: Sequence[Any]) -> str:
    for path, table in zip(files, tables, strict=True):
        if row < table.num_rows:
            return f"row {row} of {path}"
        row -= table.num_rows
    raise AssertionError(row)


def read_csv(
    paths: Paths,
    *,
    separator: str | None = None,
    decimal: str = ".",
    header: bool | None = None,
    skip_rows: int = 0,
    columns: Sequence[str] | None = None,
    dtypes: Mapping[str, Any] | None = None,
    na_values: Sequence[str] | None = None,
    encoding: str = "utf-8",
    shards: Shards = None,
) -> DFrame:
    """Read delimited text files in the calling process, and split their rows among the workers.

    The separator is found unless it is given. `decimal` is "." or ",". The first row after `skip_rows` lines
    is the header, unless `header=False`. `dtypes` fixes columns' types ("string", "float64", an Arrow type),
    and `na_values` replaces the usual spellings of a missing value. Codes with leading zeros stay text.
    Whatever is ambiguous is an error that names the option to pass.
    """
    checked_choice("decimal", decimal, (".", ","))
    options = {"skip": checked_integer("skip_rows", skip_rows, 0), "encoding": encoding}
    options |= {} if separator is None else {"delim": separator}
    missing = (
        MISSING if na_values is None else ["", *([na_values] if isinstance(na_values, str) else na_values)]
    )
    files = expanded(paths)
    tables = [_body(path, _fields(path, options), header, separator is not None) for path in files]
    schema = arrow.common_schema([table.schema for table in tables], files, FileError)
    text = pa.concat_tables([arrow.conformed(table, schema) for table in tables])
    names = schema.names if columns is None else [columns] if isinstance(columns, str) else list(columns)
    check_columns_exist([*names, *(dtypes or ())], schema.names)
    typed = {}
    for name in names:
        kind = (dtypes or {}).get(name)
        if kind is not None and not isinstance(kind, pa.DataType):
            kind = pa.type_for_alias(kind) if isinstance(kind, str) else pa.from_numpy_dtype(kind)
        try:
            typed[name] = _typed(text[name], missing, decimal, kind and arrow.plain_type(kind))
        except pa.ArrowInvalid as error:
            raise FileError(f"column {name!r} of {', '.join(files[:3])} is not all {kind}: {error}") from None
        if isinstance(row := typed[name], int):
            raise FileError(
                f"column {name!r} holds numbers, but {_place(row, files, tables)} has "
                f'{text[name][row].as_py()!r}. Pass decimal="," for decimal commas, na_values= if it marks a '
                f'missing value, or dtypes={{{name!r}: "string"}} to keep the text'
            )
    return dframe(typed, shards)
