"""Split a CSV file of any dialect into fields with DuckDB, and find the table in those fields."""

import glob
import re
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from gpudds.containers.files.csv_values import FLOAT, is_filled, matches
from gpudds.containers.files.paths import Opened
from gpudds.containers.tables.arrow import pa, pc
from gpudds.runtime.errors import FileError, require

_OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}


def query(path: str, function: str, options: dict[str, Any]) -> Any:
    """Fields stay text, the header's too. The path and the options are bound, never written into SQL."""
    duckdb = require("duckdb", "io")
    text = f"""
        SELECT * FROM {function}(
            $path, all_varchar = true, header = false, quote = '"', escape = '"', comment = '',
            hive_partitioning = false, {", ".join(f"{name} = ${name}" for name in options)})"""
    with Opened.now(path).reading(), duckdb.connect(config=_OFFLINE) as connection:
        try:
            return pa.table(connection.sql(text, params={"path": glob.escape(path), **options}))
        except duckdb.Error as error:
            cause = "; ".join(line for line in str(error).splitlines()[:3] if line)
            raise FileError(
                f"{path} is not one table, with one encoding, one kind of line end and the same number of "
                f"fields on each line ({cause}). If it has lines above the header, pass skip_rows=; see also "
                "separator= and encoding="
            ) from None


def _check_separator(path: str, columns: Sequence[Any]) -> None:
    """Refuse a separator that was found, if another would do as well. Decimal commas can pass for one."""
    if len(columns) == 1 and pc.any(matches(columns[0], "[,;\t|]")).as_py():
        raise FileError(
            f"{path} reads as one column, under {columns[0][0].as_py()!r}: its lines differ in their number "
            "of fields. Remove any line of spaces, and pass skip_rows= if it has lines above the header, or "
            'separator=";" if it is one column'
        )
    lines = pc.binary_join_element_wise(*(column[:100].cast(pa.string()) for column in columns), "")
    for mark in ";\t|":
        if pc.all(pc.match_substring(lines, mark)).as_py():
            raise FileError(f"{path} has {mark!r} on every line, beside another separator; pass separator=")


def header_names(path: str, first: Sequence[str], header: bool | None) -> list[str]:
    """The columns' names, given the first row."""
    if header is False:
        return [f"column{k}" for k in range(len(first))]
    if "" in first[1:] or not any(first) or (header is None and any(re.match(FLOAT, name) for name in first)):
        raise FileError(
            f"the first row of {path}, {first[:8]}, does not look like a header. Pass skip_rows= if it is a "
            "title, header=False if it is data, or header=True if numbers name the columns"
        )
    names = [name or "column0" for name in first]
    if len(set(names)) < len(names):
        raise FileError(f"the header of {path} repeats a name: {names}; pass header=False, skip_rows=1")
    return names


def body(path: str, columns: Sequence[Any], header: bool | None, told_separator: bool) -> Any:
    """The table in a file's trimmed fields, less its blank rows and columns."""
    cells = list(map(is_filled, columns))
    if not (filled := reduce(np.logical_or, cells)).all():
        if len(columns) == 1:  # A blank line between the values of a lone column is a missing one.
            inside = np.flatnonzero(filled)
            columns = [columns[0][inside[0] : inside[-1] + 1]] if len(inside) else columns
        else:
            columns = [column.filter(filled) for column in columns]
    used = [k for k, flags in enumerate(cells) if flags.any()]
    # With no header, a column is known by its position, so an empty one must keep its place.
    columns = columns[: used[-1] + 1] if used and header is False else [columns[k] for k in used]
    if not columns:
        raise FileError(f"{path} is empty")
    first = [column[0].as_py() for column in columns]
    if not told_separator:
        _check_separator(path, columns)
    return pa.table(
        [column[int(header is not False) :] for column in columns], header_names(path, first, header)
    )
