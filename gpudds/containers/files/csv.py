"""Read delimited text. DuckDB finds the dialect and splits the fields; types follow from every row."""

import glob
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial, reduce
from typing import Any, NamedTuple

from gpudds.containers.files.paths import Opened, Paths, expanded
from gpudds.containers.frames import check_columns_exist
from gpudds.containers.layout import Shards
from gpudds.containers.tables import arrow
from gpudds.containers.tables.arrow import pa, pc
from gpudds.containers.tables.dframe import DFrame, dframe
from gpudds.runtime.arguments import checked_choice, checked_flag, checked_integer
from gpudds.runtime.errors import FileError, require

MISSING = ("", "NA", "N/A", "#N/A", "n/a", "NaN", "nan", "NULL", "null")

THOUSANDS = (",", ".", "'", " ", "\u00a0", "\u202f")

_FLOAT = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_WHOLE = r"^[-+]?\d+$"
_LOOKS_NUMERIC = r"(?i)^[-+(\x{2212}]?[$€£]?[.,]?\d[\d.,' \x{a0}\x{202f}]*(e[-+]?\d+)?[%)$€£-]?$"
_DOTTED_DATE = r"^\d\d?\.\d\d?\.\d{2,4}$"
_MAYBE_GROUPED = r"^[-+]?(0|[1-9]\d{0,2}(\.\d{3})?)$"
_OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}


class _Spelling(NamedTuple):
    """How the file writes its numbers and its missing values."""

    decimal: str | None
    thousands: str | None
    missing: Sequence[str]


def _query(path: str, function: str, options: dict[str, Any]) -> Any:
    """Fields stay text, the header's too. The path and the options are bound, never written into SQL."""
    duckdb = require("duckdb", "io")
    query = f"""
        SELECT * FROM {function}(
            $path, all_varchar = true, header = false, quote = '"', escape = '"', comment = '',
            hive_partitioning = false, {", ".join(f"{name} = ${name}" for name in options)})"""
    with Opened.now(path).reading(), duckdb.connect(config=_OFFLINE) as connection:
        try:
            return pa.table(connection.sql(query, params={"path": glob.escape(path), **options}))
        except duckdb.Error as error:
            cause = "; ".join(line for line in str(error).splitlines()[:3] if line)
            raise FileError(
                f"{path} is not one table, with one encoding, one kind of line end and the same number of "
                f"fields on each line ({cause}). If it has lines above the header, pass skip_rows=; see also "
                "separator= and encoding="
            ) from None


def _check_separator(path: str, columns: Sequence[Any]) -> None:
    """Refuse a separator that was found, if another would do as well. Decimal commas can pass for one."""
    if len(columns) == 1 and pc.any(_matches(columns[0], "[,;\t|]")).as_py():
        raise FileError(
            f"{path} reads as one column, under {columns[0][0].as_py()!r}: its lines differ in their number "
            "of fields. Remove any line of spaces, and pass skip_rows= if it has lines above the header, or "
            'separator=";" if it is one column'
        )
    lines = pc.binary_join_element_wise(*(column[:100].cast(pa.string()) for column in columns), "")
    for mark in ";\t|":
        if pc.all(pc.match_substring(lines, mark)).as_py():
            raise FileError(f"{path} has {mark!r} on every line, beside another separator; pass separator=")


def _body(path: str, fields: Any, header: bool | None, told_separator: bool) -> Any:
    columns = [pc.utf8_trim_whitespace(column).fill_null("") for column in fields.columns]
    cells = [pc.not_equal(column, "") for column in columns]
    if not pc.all(filled := reduce(pc.or_, cells)).as_py():
        if len(columns) == 1:  # A blank line between the values of a lone column is a missing one.
            inside = pc.indices_nonzero(filled.combine_chunks())
            columns = [columns[0][inside[0].as_py() : inside[-1].as_py() + 1]] if len(inside) else columns
        else:
            columns = [column.filter(filled) for column in columns]
    used = [k for k, flags in enumerate(cells) if pc.any(flags).as_py()]
    # With no header, a column is known by its position, so an empty one must keep its place.
    columns = columns[: used[-1] + 1] if used and header is False else [columns[k] for k in used]
    if not columns:
        raise FileError(f"{path} is empty")
    first = [column[0].as_py() for column in columns]
    if not told_separator:
        _check_separator(path, columns)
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


def _all_match(text: Any, pattern: str) -> bool:
    return all(pc.all(_matches(part, pattern), min_count=0).as_py() for part in (text[:100], text))


def _nulled(where: Any, text: Any) -> Any:
    """With a scalar null, older Arrow gives a sliced column wrong offsets."""
    return pc.if_else(where, pa.nulls(len(text), text.type), text) if pc.any(where).as_py() else text


def _without(column: Any, missing: Sequence[str]) -> Any:
    return _nulled(pc.is_in(column, pa.array(missing, pa.string())), column)


def _plain_numbers(text: Any, spelling: _Spelling) -> Any:
    """With a decimal point and no groups. A mark in any other place stays, so that it does not parse."""
    if (mark := spelling.thousands) is not None:
        grouped = _matches(text, rf"^[-+]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+([{spelling.decimal}]\d*)?$")
        text = pc.if_else(grouped, pc.replace_substring(text, mark, ""), text)
    if spelling.decimal == ",":
        text = pc.replace_substring(pc.replace_substring(text, ".", "'"), ",", ".")
    return text


def _typed(original: Any, spelling: _Spelling, kind: Any) -> Any:
    """The column in the narrowest type that loses nothing, or the number of the row that prevents it."""
    if kind is not None and pa.types.is_large_string(arrow.decoded_type(kind)):
        return _without(original, [""] if spelling.missing is MISSING else spelling.missing).cast(kind)
    plain = _without(original, spelling.missing)
    text = _plain_numbers(plain, spelling)
    for mark in (mark for mark in spelling.missing if re.match(r"^-?\d+(\.\d+)?$", mark)):
        # -999 is also written as -999.00.
        digits = re.escape(mark.rstrip("0").rstrip(".") if "." in mark else mark)
        text = _nulled(_matches(text, "^" + digits + ("0*$" if "." in digits else r"(\.0*)?$")), text)
    if kind is not None:
        return (text if arrow.is_number(kind) else plain).cast(kind)
    if text.null_count == len(text):
        return text.cast(pa.float64())
    if pc.all(pc.ascii_is_decimal(text)).as_py() or _all_match(text, _WHOLE):
        coded = pc.any(_matches(text.filter(pc.starts_with(text, "0")), r"^0\d")).as_py()
        whole = None if coded else _cast(pc.ascii_ltrim(text, "+"), pa.int64(), pa.uint64())
        return plain if whole is None else whole
    if (numbers := _cast(text, pa.float64())) is not None:
        huge = text.filter(pc.greater_equal(pc.abs(numbers), 2.0**53))
        written_out = huge.filter(_matches(huge, r"^[-+]?\d+(\.0*)?$")).to_pylist()
        lossy = [value for value in written_out if int(value.partition(".")[0]) != float(value)]
        return pc.index(text, lossy[0]).as_py() if lossy else numbers
    if _all_match(plain, "(?i)^(true|false)$"):
        return plain.cast(pa.bool_())
    if (times := _cast(plain, pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC"))) is not None:
        return times
    if pc.mean(_matches(plain, _LOOKS_NUMERIC)).as_py() > 0.5 and not _all_match(plain, _DOTTED_DATE):
        return pc.index(_matches(text, _FLOAT), False).as_py()
    return _typed(original, spelling, pa.large_string())


def _doubtful_row(text: Any, separator: Callable[[], str]) -> int:
    """The first row of floats whose point may group thousands, or -1. 1.200 is 1200 in much of Europe."""
    if not _all_match(text, _MAYBE_GROUPED) or (row := pc.index(_matches(text, r"\."), True).as_py()) < 0:
        return -1
    # No program pads 1.2 to 1.200 in one row, and writes 35 in another.
    padded_and_bare = all(pc.any(_matches(text, pattern)).as_py() for pattern in (r"\.\d\d0", _WHOLE))
    return row if padded_and_bare or separator() == ";" else -1


def _separator(path: str, options: dict[str, Any]) -> str:
    return _query(path, "sniff_csv", options)["Delimiter"][0].as_py()


def _advice(value: str, row: int) -> str:
    if re.fullmatch(r"[-+]?[1-9]\d{0,2}\.\d{3}", value):
        return 'decimal="." if that is a decimal point, or thousands="." if it groups digits'
    if re.fullmatch(r"[-+]?[\d.,'\s]*\d", value) and not re.match(_FLOAT, value):
        return 'decimal="," for decimal commas, thousands= for a mark that groups digits'
    return "skip_rows= if the header is a title, " * (row == 0) + "na_values= if it marks a missing value"


def _arrow_type(kind: Any) -> Any:
    if isinstance(kind, str):  # To Arrow, "float" is float32.
        named = {"float": pa.float64(), "int": pa.int64(), "category": pa.dictionary(pa.int32(), pa.string())}
        kind = named[kind] if kind in named else pa.type_for_alias(kind)
    return arrow.plain_type(kind if isinstance(kind, pa.DataType) else pa.from_numpy_dtype(kind))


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
    spelling = _Spelling(decimal, thousands, MISSING if na_values is None else ["", *map(str, marks)])
    files = expanded(paths)
    tables = [_body(path, _query(path, "read_csv", options), header, separator is not None) for path in files]
    schema = arrow.common_schema([table.schema for table in tables], files, FileError)
    text = pa.concat_tables([arrow.conformed(table, schema) for table in tables])
    names = schema.names if columns is None else [columns] if isinstance(columns, str) else list(columns)
    check_columns_exist([*names, *(dtypes or ())], schema.names)
    typed, found_separator = {}, cache(partial(_separator, files[0], options))
    for name in names:
        kind = _arrow_type(dtypes[name]) if dtypes and name in dtypes else None
        try:
            column = typed[name] = _typed(text[name], spelling, kind)
        except pa.ArrowInvalid as error:
            raise FileError(f"column {name!r} of {', '.join(files[:3])} is not all {kind}: {error}") from None
        row = column if isinstance(column, int) else -1
        if row < 0 and decimal is None and pa.types.is_floating(column.type):
            row = _doubtful_row(_without(text[name], spelling.missing), found_separator)
        if row >= 0:
            value = text[name][row].as_py()
            raise FileError(
                f"column {name!r} holds numbers, but {_place(row, files, tables)} has {value!r}. Pass "
                f'{_advice(value, row)}, or dtypes={{{name!r}: "string"}} to keep the text'
            )
    return dframe(typed, shards)
