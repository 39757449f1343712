"""Give a column of text from a CSV file the narrowest type that loses nothing."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpudds.containers.tables import arrow
from gpudds.containers.tables.arrow import pa, pc

MISSING = ("", "NA", "N/A", "#N/A", "n/a", "NaN", "nan", "NULL", "null")

FLOAT = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_WORD = re.compile(r"(?i)(?!inf|nan|true|false)[a-z/]")
_WHOLE = r"^[-+]?\d+$"
_LOOKS_NUMERIC = r"(?i)^[-+(\x{2212}]?[$€£]?[.,]?\d[\d.,' \x{a0}\x{202f}]*(e[-+]?\d+)?[%)$€£-]?$"
_DOTTED_DATE = r"^\d\d?\.\d\d?\.\d{2,4}$"
MAYBE_GROUPED = r"^[-+]?(0|[1-9]\d{0,2}(\.\d{3})?)$"


class Spelling(NamedTuple):
    """How the file writes its numbers and its missing values."""

    decimal: str | None
    thousands: str | None
    missing: Sequence[str]

    @property
    def missing_numbers(self) -> list[str]:
        return [] if self.missing is MISSING else [m for m in self.missing if re.match(r"^-?\d+(\.\d+)?$", m)]


def _bounds(text: Any) -> tuple[np.ndarray, np.ndarray]:
    """The offsets and the bytes of an array of large strings. There is at least one byte."""
    return arrow.own_values(text, np.int64, 1), np.frombuffer(text.buffers()[2] or b"0", np.uint8)


def _first_bytes(text: Any) -> np.ndarray:
    """An empty value's may be anything. A look at these is many times as quick as a pass by Arrow."""
    offsets, data = _bounds(text)
    return data.take(offsets[:-1], mode="clip")


def is_filled(text: Any) -> np.ndarray:
    return np.diff(_bounds(text)[0]) > 0


def trimmed(column: Any) -> Any:
    """One array of large strings, with no nulls and no spaces around the values."""
    text = column.fill_null("") if column.null_count else column
    text = arrow.one_array(text if text.type == pa.large_string() else text.cast(pa.large_string()))
    offsets, data = _bounds(text)
    ends = (data.take(places, mode="clip").view(np.int8) for places in (offsets[:-1], offsets[1:] - 1))
    return pc.utf8_trim_whitespace(text) if any(end.min(initial=99) <= 32 for end in ends) else text


def _cast(text: Any, *kinds: Any) -> Any:
    for kind in kinds:
        try:
            text[:100].cast(kind)  # A failing cast of a whole column is slow.
            return text.cast(kind)
        except pa.ArrowInvalid:
            pass
    return None


def matches(text: Any, pattern: str) -> Any:
    return pc.match_substring_regex(text, pattern)


def _all_match(text: Any, pattern: str) -> bool:
    return all(pc.all(matches(part, pattern), min_count=0).as_py() for part in (text[:100], text))


def _nulled(where: Any, text: Any) -> Any:
    """With a scalar null, older Arrow gives a sliced column wrong offsets."""
    return pc.if_else(where, pa.nulls(len(text), text.type), text) if pc.any(where).as_py() else text


def _without(column: Any, missing: Sequence[str]) -> Any:
    firsts = _first_bytes(column).tobytes()
    if any(mark.encode()[:1] in firsts for mark in missing if mark):
        return _nulled(pc.is_in(column, pa.array(missing, pa.string())), column)
    return column if (filled := is_filled(column)).all() else _nulled(pa.array(~filled), column)


def _looks_numeric(text: Any) -> bool:
    """Whether most values do. None that starts with a letter or a slash does."""
    firsts = _first_bytes(text)
    words = (((firsts | 32) - np.uint8(ord("a")) < 26) | (firsts == ord("/"))) & is_filled(text)
    if text.null_count:
        words &= text.is_valid().to_numpy(zero_copy_only=False)
    if 2 * np.count_nonzero(words) >= len(text) - text.null_count:
        return False
    return pc.mean(matches(text, _LOOKS_NUMERIC)).as_py() > 0.5 and not _all_match(text, _DOTTED_DATE)


def _plain_numbers(text: Any, spelling: Spelling) -> Any:
    """With a decimal point and no groups. A mark in any other place stays, so that it does not parse."""
    if (mark := spelling.thousands) is not None:
        grouped = matches(text, rf"^[-+]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+([{spelling.decimal}]\d*)?$")
        text = pc.if_else(grouped, pc.replace_substring(text, mark, ""), text)
    if spelling.decimal == ",":
        text = pc.replace_substring(pc.replace_substring(text, ".", "'"), ",", ".")
    return text


def typed(original: Any, spelling: Spelling, kind: Any) -> Any:
    """The column in the narrowest type that loses nothing, or the number of the row that prevents it."""
    if kind is not None and pa.types.is_large_string(arrow.decoded_type(kind)):
        return _without(original, [""] if spelling.missing is MISSING else spelling.missing).cast(kind)
    plain = _without(original, spelling.missing)
    text = _plain_numbers(plain, spelling)
    for mark in spelling.missing_numbers:
        # -999 is also written as -999.00.
        digits = re.escape(mark.rstrip("0").rstrip(".") if "." in mark else mark)
        text = _nulled(matches(text, "^" + digits + ("0*$" if "." in digits else r"(\.0*)?$")), text)
    if kind is not None:
        return (text if arrow.is_number(kind) else plain).cast(kind)
    if text.null_count == len(text):
        return text.cast(pa.float64())
    if _WORD.match(plain[0].as_py() or "") and not _looks_numeric(plain):
        return typed(original, spelling, pa.large_string())
    if pc.all(pc.ascii_is_decimal(text)).as_py() or _all_match(text, _WHOLE):
        firsts = _first_bytes(text)
        coded = pc.any(pc.greater(pc.binary_length(text.filter(firsts == ord("0"))), 1)).as_py()
        digits = pc.ascii_ltrim(text, "+") if (firsts == ord("+")).any() else text
        whole = None if coded else _cast(digits, pa.int64(), pa.uint64())
        return plain if whole is None else whole
    if (numbers := _cast(text, pa.float64())) is not None:
        huge = text.filter(pc.greater_equal(pc.abs(numbers), 2.0**53))
        written_out = huge.filter(matches(huge, r"^[-+]?\d+(\.0*)?$")).to_pylist()
        lossy = [value for value in written_out if int(value.partition(".")[0]) != float(value)]
        return pc.index(text, lossy[0]).as_py() if lossy else numbers
    if _all_match(plain, "(?i)^(true|false)$"):
        return plain.cast(pa.bool_())
    if (times := _cast(plain, pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC"))) is not None:
        return times
    if _looks_numeric(plain):
        return pc.index(matches(text, FLOAT), False).as_py()
    return typed(original, spelling, pa.large_string())


def doubtful_row(original: Any, spelling: Spelling, separator: Callable[[], str]) -> int:
    """The first row of floats whose point may group thousands, or -1. 1.200 is 1200 in much of Europe."""
    text = _without(original, spelling.missing)
    if not _all_match(text, MAYBE_GROUPED) or (row := pc.index(matches(text, r"\."), True).as_py()) < 0:
        return -1
    # No program pads 1.2 to 1.200 in one row, and writes 35 in another.
    padded_and_bare = all(pc.any(matches(text, pattern)).as_py() for pattern in (r"\.\d\d0", _WHOLE))
    return row if padded_and_bare or separator() == ";" else -1


def advice(value: str, row: int) -> str:
    if re.fullmatch(r"[-+]?[1-9]\d{0,2}\.\d{3}", value):
        return 'decimal="." if that is a decimal point, or thousands="." if it groups digits'
    if re.fullmatch(r"[-+]?[\d.,'\s]*\d", value) and not re.match(FLOAT, value):
        return 'decimal="," for decimal commas, thousands= for a mark that groups digits'
    return "skip_rows= if the header is a title, " * (row == 0) + "na_values= if it marks a missing value"


def arrow_type(kind: Any) -> Any:
    if isinstance(kind, str):  # To Arrow, "float" is float32.
        named = {"float": pa.float64(), "int": pa.int64(), "category": pa.dictionary(pa.int32(), pa.string())}
        kind = named[kind] if kind in named else pa.type_for_alias(kind)
    return arrow.plain_type(kind if isinstance(kind, pa.DataType) else pa.from_numpy_dtype(kind))
