"""Read a CSV file whose dialect is beyond doubt with Arrow, which is several times as fast as DuckDB.

Arrow is the more lenient: it takes stray quotes, and reads 007 and 0x7 as 7. So the bytes are checked
for those first. Whatever is not certain gives None, and is left to the readers that look at every value.
"""

import csv
import re
from codecs import BOM_UTF8
from collections.abc import Collection, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from gpudds.containers.files.csv_values import FLOAT, MAYBE_GROUPED, Spelling, is_filled
from gpudds.containers.files.paths import Opened
from gpudds.containers.tables.arrow import pa, unpacked
from gpudds.runtime.errors import require

HEAD_BYTES, SAMPLE_ROWS = 1 << 16, 24
SCANNED_BYTES = 1 << 17
"""A multiple of 64. So many bytes and their flags fit in a core's cache."""

LEAST_BLOCK_BYTES, MOST_BLOCK_BYTES = 1 << 17, 1 << 22
"""Arrow parses blocks on its threads. Long ones cost the least, while every thread has a few."""

_QUOTE, _NEWLINE = b'"\n'
_is_float, _maybe_grouped = re.compile(FLOAT, re.ASCII).match, re.compile(MAYBE_GROUPED).match
_is_date = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}").fullmatch
_is_whole = re.compile(r"-?(0|[1-9][0-9]{0,17})").fullmatch


def _blocks(data: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each block's start, and its bytes with one more on each side. Newlines surround the data."""
    for first in range(0, len(data), SCANNED_BYTES):
        block = data[max(first - 1, 0) : first + SCANNED_BYTES + 1]
        if not first or len(block) < SCANNED_BYTES + 2:
            size = min(len(data) - first, SCANNED_BYTES)
            own, block = block, np.full(size + -size % 64 + 2, _NEWLINE, np.uint8)
            block[int(not first) :][: len(own)] = own
        yield first, block


def _bits(flags: np.ndarray) -> np.ndarray:
    return np.packbits(flags, bitorder="little").view("<u8")


def _quotes_hold_newlines(data: np.ndarray, separator: int) -> bool | None:
    """None unless every quote opens a field, closes one, or is doubled within one."""
    unclosed, held = False, False
    for _, block in _blocks(data):
        if not (edges := block == _QUOTE).any():
            held |= unclosed
            continue
        inside = quotes = _bits(edges[1:-1])
        for shift in (1, 2, 4, 8, 16, 32):  # A byte is inside if an odd number of quotes lead up to it.
            inside = inside ^ (inside << shift)
        odd = inside >> 63
        inside ^= -(np.bitwise_xor.accumulate(odd) ^ odd ^ unclosed)
        newlines = block == _NEWLINE
        for others in (newlines, block == separator, block == ord("\r")):
            edges |= others
        if (quotes & ~((inside & _bits(edges[:-2])) | (~inside & _bits(edges[2:])))).any():
            return None
        unclosed, held = bool(inside[-1] >> 63), held or bool((inside & _bits(newlines[1:-1])).any())
    return None if unclosed else held


def _has_codes(data: np.ndarray, separator: int) -> bool:
    """Whether a field may start like 007 or 0x7. The hour in a date and time does not count."""
    for first, block in _blocks(data):
        before, after = block[:-2], block[2:]
        starts = (block[1:-1] == ord("0")) & ((before <= ord(",")) | (before == separator))
        if (starts := starts & (after >= ord("0")) & (after != separator)).any():
            found = np.flatnonzero(starts)
            digits = data.take(first + found - 2, mode="clip") - np.uint8(ord("0")) < 10
            if not (digits & (before[found] == ord(" "))).all():
                return True
    return False


def _clear_type(sample: Sequence[str], spelling: Spelling) -> Any:
    """float64 once a value rules out integers and grouped digits; int64 or a date if all are; else None."""
    if _is_date(sample[0]):
        return pa.date32() if all(_is_date(value) or value in spelling.missing for value in sample) else None
    kind = None
    for value in map(str.strip, sample):
        if _is_whole(value):
            kind = kind or pa.int64()
        elif value not in spelling.missing:
            value = value.replace(",", ".") if spelling.decimal == "," else value
            if not _is_float(value) or value.lstrip("+-").isdigit():
                return None
            if spelling.decimal or not _maybe_grouped(value):
                return pa.float64()
            kind = pa.null()
    return None if kind == pa.null() else kind


def is_exact(column: Any) -> bool:
    """Whether a column has no NaN, and no float that may be a long integer, rounded."""
    if not pa.types.is_floating(column.type):
        return True
    return np.count_nonzero(np.abs(column.to_numpy()) < 2.0**53) + column.null_count == len(column)


def may_have_blank_rows(columns: Sequence[Any]) -> bool:
    """A typed column's null may stand for an empty field."""
    text = [column for column in columns if pa.types.is_large_string(column.type)]
    typed = [column for column in columns if not pa.types.is_large_string(column.type)]
    if not all(column.null_count for column in typed):
        return False
    flags = [*map(is_filled, text), *(unpacked(c.is_valid()) for c in typed)]
    return not reduce(np.logical_or, flags).all()


class Plain(NamedTuple):
    """A file's bytes after its skipped lines, where its second line starts in them, and its first rows."""

    buffer: Any
    separator: str
    quoted_newlines: bool
    second_line: int
    sample: list[list[str]]

    @property
    def first(self) -> list[str]:
        return [name.strip() for name in self.sample[0]]

    def _read(self, start: int, kinds: dict[str, Any], **options: Any) -> Any:
        reader, even = require("pyarrow.csv", "io"), len(self.buffer) // (4 * pa.cpu_count()) + 1
        block = max(min(even, MOST_BLOCK_BYTES), LEAST_BLOCK_BYTES, 16 * self.second_line)
        try:
            return reader.read_csv(
                pa.BufferReader(self.buffer[start:]),
                reader.ReadOptions(
                    use_threads=len(self.buffer) > block, block_size=block, column_names=list(kinds)
                ),
                reader.ParseOptions(
                    delimiter=self.separator,
                    newlines_in_values=self.quoted_newlines,
                    ignore_empty_lines=len(kinds) > 1,
                ),
                reader.ConvertOptions(column_types=kinds, **options),
            )
        except pa.ArrowException:
            return None

    def fields(self) -> Any:
        """Every row as text, the header too."""
        return self._read(0, dict.fromkeys(map(str, range(len(self.first))), pa.large_string()))

    def table(
        self, names: list[str], header: bool, wanted: list[str], as_text: Collection[str], spelling: Spelling
    ) -> Any:
        """The columns `wanted`. Those whose first values are clearly numbers or dates are read as such."""
        kinds = dict.fromkeys(names, text := pa.large_string())
        for name, sample in zip(names, zip(*self.sample[header:], strict=True), strict=False):
            kinds[name] = text if name in as_text else _clear_type(sample, spelling) or text
        whole = [name for name in wanted if pa.types.is_int64(kinds[name])]
        if whole and _has_codes(np.frombuffer(self.buffer, np.uint8), ord(self.separator)):
            kinds |= dict.fromkeys(whole, text)
        options = {"null_values": spelling.missing, "decimal_point": spelling.decimal or "."}
        return self._read(self.second_line * header, kinds, include_columns=wanted, **options)


def open_plain(path: str, skip_rows: int, separator: str | None) -> Plain | None:
    """The file, if it is UTF-8, has one possible separator in its first line, and has no stray quote."""
    compression = "detect" if path.endswith((".gz", ".zst")) else None
    with Opened.now(path).reading(), pa.input_stream(path, compression) as stream:
        buffer = stream.read_buffer(stream.size() if compression is None else None)
    head = buffer[:HEAD_BYTES].to_pybytes()
    *skipped, rest = head.removeprefix(BOM_UTF8).split(b"\n", skip_rows)
    lines = rest.split(b"\n", SAMPLE_ROWS)[:-1]
    if len(lines) < 2 or len(skipped) < skip_rows or b'"' in b"".join(skipped) or lines[0].count(b'"') % 2:
        return None
    marks = (
        [separator] if separator is not None else [mark for mark in ",;\t|" if ord(mark) in lines[0]] or [","]
    )
    if marks not in ([","], [";"], ["\t"], ["|"]):
        return None
    buffer = buffer[len(head) - len(rest) :]
    newlines = _quotes_hold_newlines(np.frombuffer(buffer, np.uint8), ord(marks[0]))
    try:
        sample = list(csv.reader(map(bytes.decode, lines), delimiter=marks[0]))
    except (UnicodeDecodeError, csv.Error):
        return None
    if newlines is None or not sample[0]:
        return None
    whole_rows = [row for row in sample if len(row) == len(sample[0])]
    return Plain(buffer, marks[0], newlines, len(lines[0]) + 1, whole_rows)
