"""Join Parquet files of one schema without decoding them, so that they can be encoded side by side.

A file is a mark, its pages, a footer that says where they lie, the footer's length and the mark again. The
fields' numbers are those of parquet.thrift, in the format's specification.
"""

from typing import IO, Any, NamedTuple

from gpudds.containers import lazy
from gpudds.containers.files import thrift
from gpudds.containers.files.atomic import reserve, write_behind

MARK = b"PAR1"

_ROWS, _ROW_GROUPS = 3, 4
_CHUNKS, _GROUP_OFFSETS, _ORDINAL = 1, (5,), 7
_DETAILS, _CHUNK_OFFSETS = 3, (2,)
_PAGE_OFFSETS = (9, 11)


class Part(NamedTuple):
    """A file that Arrow wrote with no page index and no Bloom filter, whose places would not be moved."""

    file: Any
    pages_end: int
    footer: thrift.Struct


def part(file: Any) -> Part:
    """`file` is one of Arrow's, open for reading."""
    end = file.size() - 4 - len(MARK)
    size = int.from_bytes(file.read_at(4, end), "little")
    footer, _ = thrift.decoded(file.read_at(size, end - size), {_ROW_GROUPS: {_CHUNKS: {_DETAILS: {}}}})
    return Part(file, end - size, footer)


def _shift(struct: thrift.Struct, numbers: tuple[int, ...], distance: int) -> None:
    for number in numbers:
        if number in struct and struct[number][1]:  # Zero stands for no place.
            struct[number][1] += distance


def _move(group: thrift.Struct, distance: int) -> None:
    group.pop(_ORDINAL, None)
    _shift(group, _GROUP_OFFSETS, distance)
    for chunk in group[_CHUNKS][1]:
        _shift(chunk, _CHUNK_OFFSETS, distance)
        _shift(chunk[_DETAILS][1], _PAGE_OFFSETS, distance)


class Joined:
    """Writes the rows of one or more parts, in order, to an empty file."""

    def __init__(self, out: IO[bytes]) -> None:
        self._out, self._groups, self._count, self._rows = out, bytearray(), 0, 0
        out.write(MARK)

    def add(self, part: Part) -> None:
        out, (file, pages_end, self._footer) = self._out, part
        for group in self._footer[_ROW_GROUPS][1]:
            _move(group, out.tell() - len(MARK))
            thrift.append(self._groups, group)
            self._count += 1
        reserve(out, pages_end - len(MARK))
        file.seek(len(MARK))
        for start, stop in lazy.blocks(len(MARK), pages_end, lazy.BLOCK_BYTES):
            write_behind(out, file.read_buffer(stop - start))
        self._rows += self._footer[_ROWS][1]

    def finish(self) -> None:
        footer = self._footer
        footer[_ROWS][1], footer[_ROW_GROUPS][1] = self._rows, thrift.list_header(self._count) + self._groups
        thrift.append(ending := bytearray(), footer)
        self._out.write(ending + len(ending).to_bytes(4, "little") + MARK)
