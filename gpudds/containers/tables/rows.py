"""A frame's shards. Each gives any columns of any range of its rows as an Arrow table."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from gpudds.containers import lazy
from gpudds.containers.lazy import blocks, overlaps
from gpudds.containers.tables import filtering
from gpudds.containers.tables.arrow import pa, packed
from gpudds.containers.tables.vectors import LEAST_GATHERED_VALUES, Vectors, place_of
from gpudds.runtime.caching import cached_property

MASK_BLOCK = 1 << 16

MOST_SELECTIONS = 64
"""A shard in memory remembers where the columns of this many selections lie."""


class Rows(ABC):
    """A shard may hold more columns than its frame shows, so every read names the ones that it wants."""

    length: int
    on_disk = True

    @abstractmethod
    def read(self, names: Sequence[str], start: int, stop: int) -> Any:
        """Reads in rising order are the fast ones."""

    @abstractmethod
    def row_bytes(self, names: Sequence[str]) -> float:
        """A rough size, by which to cut batches."""

    def may_have_nulls(self, name: str) -> bool:
        return True

    def batch_rows(self, names: Sequence[str]) -> int:
        return max(int(lazy.BLOCK_BYTES / max(self.row_bytes(names), 8)), 1)

    def batches(self, names: Sequence[str]) -> Iterator[tuple[int, Any]]:
        """Each batch, with the number of its first row in this shard."""
        for start, stop in blocks(0, self.length, self.batch_rows(names)):
            yield start, self.read(names, start, stop)

    def held(self, names: Sequence[str]) -> Iterator[tuple[int, "Held"]]:
        """`batches`, for work that copies no more than a column at a time. A batch may have other columns."""
        return ((start, Held(batch.combine_chunks())) for start, batch in self.batches(names))

    def whole(self, names: Sequence[str]) -> Any:
        if not self.on_disk or not self.length:
            return self.read(names, 0, self.length)
        return pa.concat_tables([batch for _, batch in self.batches(names)])

    def cut(self, names: Sequence[str], start: int, stop: int) -> "Rows":
        return Window(self, start, stop) if self.on_disk else Held(self.read(names, start, stop))

    def leads_to(self, following: "Rows") -> bool:
        """Whether the two are neighbours in a file, and so can be read as one."""
        return False

    def lengthened(self, length: int) -> "Rows":
        """These rows and those that they lead to, `length` in all."""
        raise NotImplementedError


def _from_stream(stream: Any) -> "Held":
    return Held(pa.ipc.open_stream(stream).read_all())


class Held(Rows):
    on_disk = False

    def __init__(self, table: Any) -> None:
        self.table, self.length = table, table.num_rows
        self._vectors: dict[tuple[str, ...], Vectors] = {}

    @cached_property
    def _names(self) -> tuple[str, ...]:
        return tuple(self.table.column_names)

    def read(self, names: Sequence[str], start: int, stop: int) -> Any:
        table = self.table if self._has_only(names) else self.table.select(names)
        return table if stop - start == self.length else table.slice(start, stop - start)

    def _has_only(self, names: Sequence[str]) -> bool:
        return len(names) == self.table.num_columns and tuple(names) == self._names

    def vectors(self, names: Sequence[str]) -> Vectors:
        if (found := self._vectors.get(key := tuple(names))) is None:
            if len(self._vectors) >= MOST_SELECTIONS:
                self._vectors.clear()
            found = self._vectors[key] = self._located(key)
        return found

    def _located(self, names: tuple[str, ...]) -> Vectors:
        return Vectors(names, self.length, list(map(place_of, self.whole(names).columns)))

    def held(self, names: Sequence[str]) -> Iterator[tuple[int, "Held"]]:
        for start, stop in blocks(0, self.length, max(lazy.BLOCK_BYTES // 8, 1)):
            yield start, self if stop - start == self.length else Piece(self, start, stop)

    def row_bytes(self, names: Sequence[str]) -> float:
        return self.whole(names).nbytes / max(self.length, 1)

    def batch_rows(self, names: Sequence[str]) -> int:
        small = self.whole(names).get_total_buffer_size() <= lazy.BLOCK_BYTES  # That is quicker to find out.
        return max(self.length, 1) if small else super().batch_rows(names)

    def may_have_nulls(self, name: str) -> bool:
        return self.whole([name]).column(0).null_count > 0

    def __reduce__(self) -> tuple[Any, ...]:
        # Arrow's own pickle of a slice holds the whole table that it was cut from.
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, self.table.schema) as writer:
            writer.write_table(self.table)
        return _from_stream, (sink.getvalue(),)


class Placed(Held):
    """Columns that kernels have made. An Arrow table of them is made only when it is read."""

    def __init__(self, vectors: Vectors) -> None:
        self._all, self.length, self._vectors = vectors, vectors.length, {}

    @cached_property
    def table(self) -> Any:
        return self._all.table

    def read(self, names: Sequence[str], start: int, stop: int) -> Any:
        table = self.vectors(names).table
        return table if stop - start == self.length else table.slice(start, stop - start)

    def _located(self, names: tuple[str, ...]) -> Vectors:
        return self._all if names == tuple(self._all.names) else self._all.select(names)


class Piece(Held):
    """Some rows of a table that was cut into shards. Neighbours can be read as one."""

    def __init__(self, base: Held, start: int, stop: int) -> None:
        self.base, self.start, self.stop, self.length = base, start, stop, stop - start
        self._vectors = {}

    @cached_property
    def table(self) -> Any:
        return self.base.table.slice(self.start, self.length)

    def read(self, names: Sequence[str], start: int, stop: int) -> Any:
        return self.base.read(names, self.start + start, self.start + stop)

    def _located(self, names: tuple[str, ...]) -> Vectors:
        return self.base.vectors(names).window(self.start, self.stop)


def pieces_of(rows: Held, sizes: Sequence[int]) -> list[Held]:
    if len(sizes) == 1:
        return [rows]
    base, first = (rows.base, rows.start) if isinstance(rows, Piece) else (rows, 0)
    return [Piece(base, start, stop) for start, stop in pairwise(accumulate(sizes, initial=first))]


def adjoin(a: Any, b: Any) -> bool:
    return type(a) is type(b) is Piece and a.base is b.base and a.stop == b.start


def _spanning(first: Piece, last: Piece) -> Held:
    """The whole table remembers where its columns lie."""
    base = first.base
    return base if last.stop - first.start == base.length else Piece(base, first.start, last.stop)


def coalesced(shards: Sequence[Any]) -> list[Any]:
    """The same rows, with each run of pieces that adjoin as one."""
    starts = [k for k in range(len(shards)) if not k or not adjoin(shards[k - 1], shards[k])]
    return [
        _spanning(shards[a], shards[b - 1]) if b - a > 1 else shards[a]
        for a, b in pairwise([*starts, len(shards)])
    ]


class _View(Rows):
    _rows: Rows

    def row_bytes(self, names: Sequence[str]) -> float:
        return self._rows.row_bytes(names)

    def may_have_nulls(self, name: str) -> bool:
        return self._rows.may_have_nulls(name)


class Window(_View):
    def __init__(self, rows: Rows, start: int, stop: int) -> None:
        self._rows, self._first, self.length = rows, start, stop - start

    def read(self, names: Sequence[str], start: int, stop: int) -> Any:
        return self._rows.read(names, self._first + start, self._first + stop)

    def leads_to(self, following: Rows) -> bool:
        stop = self._first + self.length
        return type(following) is Window and following._rows is self._rows and following._first == stop

    def lengthened(self, length: int) -> Rows:
        return Window(self._rows, self._first, self._first + length)


class Masked(_View):
    """The rows that a filter keeps, at the cost of a bit for each row of the file."""

    def __init__(self, rows: Rows, mask: np.ndarray) -> None:
        self._rows, self._bits = rows, np.packbits(mask)
        counts = (int(np.count_nonzero(mask[a:b])) for a, b in blocks(0, len(mask), MASK_BLOCK))
        self._stops = list(accumulate(counts))
        self.length = self._stops[-1] if self._stops else 0

    def read(self, names: Sequence[str], start: int, stop: int) -> Any:
        pieces, size = [], self.batch_rows(names)
        for block, first, end in overlaps(self._stops, start, stop):
            bits = self._bits[block * MASK_BLOCK // 8 : (block + 1) * MASK_BLOCK // 8]
            kept = np.flatnonzero(np.unpackbits(bits).view(bool))[first:end] + block * MASK_BLOCK
            while len(kept):
                near = kept[: kept.searchsorted(kept[0] + size)]
                kept = kept[len(near) :]
                pieces.append(self._rows.read(names, int(near[0]), int(near[-1]) + 1).take(near - near[0]))
        return pa.concat_tables(pieces or [self._rows.read(names, 0, 0)])


class Chain(Rows):
    """Pieces, one below the other."""

    def __init__(self, pieces: Sequence[Rows]) -> None:
        self._pieces = coalesced(pieces)
        self._stops = list(accumulate(piece.length for piece in self._pieces))
        self.length = self._stops[-1]
        self._longest = max(pieces, key=lambda piece: piece.length)

    def read(self, names: Sequence[str], start: int, stop: int) -> Any:
        found = list(overlaps(self._stops, start, stop)) or [(0, 0, 0)]
        return pa.concat_tables([self._pieces[k].read(names, a, b) for k, a, b in found])

    def held(self, names: Sequence[str]) -> Iterator[tuple[int, Held]]:
        if any(piece.on_disk for piece in self._pieces):
            return super().held(names)
        # Cuts by size in bytes would make the bits of totals depend on how the pieces are stored.
        cuts = blocks(0, self.length, max(lazy.BLOCK_BYTES // (8 * len(names)), 1))
        return ((start, Held(self.read(names, start, stop).combine_chunks())) for start, stop in cuts)

    def row_bytes(self, names: Sequence[str]) -> float:
        return self._longest.row_bytes(names)

    def may_have_nulls(self, name: str) -> bool:
        return any(piece.may_have_nulls(name) for piece in self._pieces)


class Beside(Rows):
    """Columns from several shards of the same rows. `origins` gives each one's shard, and its name there."""

    def __init__(self, origins: dict[str, tuple[Rows, str]]) -> None:
        self._origins = origins
        self.length = next(iter(origins.values()))[0].length

    def _by_shard(self, names: Sequence[str]) -> dict[Rows, list[str]]:
        wanted: dict[Rows, list[str]] = {}
        for rows, own_name in dict.fromkeys(self._origins[name] for name in names):
            wanted.setdefault(rows, []).append(own_name)
        return wanted

    def read(self, names: Sequence[str], start: int, stop: int) -> Any:
        tables = {rows: rows.read(own, start, stop) for rows, own in self._by_shard(names).items()}
        return pa.table(
            [tables[rows][own] for rows, own in map(self._origins.__getitem__, names)], list(names)
        )

    def row_bytes(self, names: Sequence[str]) -> float:
        return sum(rows.row_bytes(own) for rows, own in self._by_shard(names).items())

    def may_have_nulls(self, name: str) -> bool:
        rows, own_name = self._origins[name]
        return rows.may_have_nulls(own_name)


def cut_rows(names: Sequence[str], start: int, stop: int, rows: Rows) -> Rows:
    return rows.cut(names, start, stop)


def join_rows(*pieces: Rows) -> Rows:
    if len(pieces) == 1:
        return pieces[0]
    tables = [piece.table for piece in pieces if isinstance(piece, Held)]
    return Held(pa.concat_tables(tables)) if len(tables) == len(pieces) else Chain(pieces)


def chained(*pieces: Rows) -> Rows:
    """`join_rows`, for pieces that may hold different columns."""
    return pieces[0] if len(pieces) == 1 else Chain(pieces)


def filtered(names: Sequence[str], rows: Rows, mask: np.ndarray) -> Rows:
    if mask.all():
        return rows
    if not isinstance(rows, Held):
        return Masked(rows, mask)
    if rows.length * len(names) < LEAST_GATHERED_VALUES:
        return Held(rows.whole(names).filter(packed(mask)))
    return Placed(filtering.kept(rows.vectors(names), mask))


def renamed(old: Sequence[str], new: Sequence[str], rows: Rows, first: int) -> Rows:
    if isinstance(rows, Held):
        return Held(rows.whole(old).rename_columns(new))
    return Beside({name: (rows, own) for name, own in zip(new, old, strict=True)})


def with_column(names: Sequence[str], rows: Rows, name: str, other: Rows, own_name: str) -> Rows:
    """The columns `names` of `rows`, with a column of `other` added or put in place of one."""
    if not isinstance(other, Held) or (names and not isinstance(rows, Held)):
        return Beside({**{each: (rows, each) for each in names}, name: (other, own_name)})
    column = other.whole([own_name]).column(0)
    if not names:
        return Held(pa.Table.from_arrays([column], [name]))
    table = rows.whole(names)
    if name in names:
        return Held(table.set_column(names.index(name), name, column))
    return Held(table.append_column(name, column))
