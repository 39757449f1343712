"""Write a frame as Parquet. Each worker writes its own rows, a batch at a time."""

import os
from base64 import b64encode
from collections.abc import Iterator, Sequence
from functools import partial
from math import ceil
from threading import Condition, Lock
from typing import Any

from gpudds.containers.files.atomic import files_under, once, replacing, start_flush
from gpudds.containers.files.parquet import SCHEMA_KEY, is_hidden
from gpudds.containers.files.parquet_joining import Joined, part
from gpudds.containers.files.paths import absolute
from gpudds.containers.lazy import blocks
from gpudds.containers.tables import arrow
from gpudds.containers.tables.arrow import pa, pq
from gpudds.containers.tables.dframe import DFrame
from gpudds.containers.tables.rows import Rows, chained
from gpudds.runtime.backend import Backend, Task
from gpudds.runtime.sharded import Sharded
from gpudds.runtime.worker import check_cancelled

MOST_FOLDERS = 100_000
LEAST_CHUNK_ROWS = 1024
ENCODED_VALUES = 1 << 14
SAMPLED_ROWS = 4096

LEAST_THREADED_VALUES, MOST_THREADS = 1 << 18, 8
LEAST_JOINED_ROWS = 4096
"""A shorter row group takes longer to join than to encode."""


def _is_plain(column: Any) -> bool:
    return pa.types.is_primitive(column.type) or pa.types.is_large_string(column.type)


def _joined(column: Any) -> Any:
    """The writer spends longer on each of many short chunks than it takes to copy them."""
    short = column.num_chunks > max(len(column) // LEAST_CHUNK_ROWS, 1)
    return column.combine_chunks() if short and _is_plain(column) else column


def _batches(schema: Any, rows: Rows) -> Iterator[Any]:
    return (batch for _, batch in rows.batches(schema.names))


def _repeats(column: Any) -> bool:
    """Whether a dictionary of its values may repay its time. Floats and identifiers seldom repeat."""
    if pa.types.is_floating(column.type):
        return False
    if len(column) < 8 * SAMPLED_ROWS or not _is_plain(column):
        return True
    return len(column[:SAMPLED_ROWS].unique()) < 0.97 * SAMPLED_ROWS


def _encode(sink: Any, schema: Any, batches: Iterator[Any]) -> None:
    """Each batch becomes a row group."""
    batch = next(batches, None)
    columns = () if batch is None else zip(schema.names, batch.columns, strict=True)
    repeating = [name for name, column in columns if _repeats(column)]
    options = {"write_page_checksum": True, "write_page_index": False, "write_batch_size": ENCODED_VALUES}
    with pq.ParquetWriter(sink, schema, use_dictionary=repeating, **options) as writer:
        while batch is not None:
            writer.write_table(pa.Table.from_arrays(list(map(_joined, batch.columns)), schema=schema))
            batch = next(batches, None)


def _flushing(path: str, batches: Iterator[Any]) -> Iterator[Any]:
    for number, batch in enumerate(batches):
        if number:
            with open(path, "rb+") as file:  # Older Arrow does not give its own descriptor.
                start_flush(file)
        yield batch


def _write_file(path: str, schema: Any, *shards: Rows) -> None:
    """Row groups run on from one shard into the next."""
    with pa.OSFile(path, "wb") as sink:
        _encode(sink, schema, _flushing(path, _batches(schema, chained(*shards))))


class _Turns:
    """Threads take the batches in order, encode each as a file, and wait for their turn to add it."""

    def __init__(self, schema: Any, batches: Iterator[Any], joined: Joined) -> None:
        self._schema, self._batches, self._joined = schema, enumerate(batches), joined
        self._reading, self._turn, self._added = Lock(), Condition(), 0

    def _take(self) -> tuple[int, Any] | None:
        with self._reading:
            return next(self._batches, None)

    def work(self) -> None:
        for number, batch in iter(self._take, None):
            _encode(sink := pa.BufferOutputStream(), self._schema, iter([batch]))
            encoded = part(pa.BufferReader(sink.getvalue()))
            with self._turn:
                while self._added != number:
                    check_cancelled()
                    self._turn.wait(0.05)
                self._joined.add(encoded)
                self._added += 1
                self._turn.notify_all()


def _group_rows(rows: Rows, names: Sequence[str], workers: int) -> int:
    """The rows in each group, if they are worth encoding side by side; or else 0."""
    if workers == 1 or rows.length * len(names) < LEAST_THREADED_VALUES:
        return 0
    count = ceil(rows.length / rows.batch_rows(names))
    size = ceil(rows.length / (count + count % 2))
    return size if size >= LEAST_JOINED_ROWS else 0


def _write_on_threads(backend: Backend, path: str, schema: Any, rows: Rows) -> None:
    """Arrow encodes a file on one thread, so the row groups are encoded apart and joined."""
    if not (size := _group_rows(rows, names := schema.names, backend.workers)):
        return once(backend, _write_file, path, schema, rows)
    batches = (rows.read(names, start, stop) for start, stop in blocks(0, rows.length, size))
    with open(path, "wb") as out:
        work = _Turns(schema, batches, joined := Joined(out)).work
        backend.run([Task(worker, work) for worker in range(min(backend.workers, MOST_THREADS))])
        joined.finish()


def _write_folders(folder: str, number: int, schema: Any, keys: Sequence[str], rows: Rows) -> None:
    plain = pa.schema([(f.name, arrow.decoded_type(f.type)) if f.name in keys else f for f in schema])
    arrow.ds.write_dataset(
        (piece for batch in _batches(schema, rows) for piece in arrow.conformed(batch, plain).to_batches()),
        folder,
        schema=plain.with_metadata({SCHEMA_KEY: b64encode(schema.serialize())}),
        basename_template=f"part-{number}-{{i}}.parquet",
        format="parquet",
        partitioning=list(keys),
        partitioning_flavor="hive",
        existing_data_behavior="overwrite_or_ignore",
        max_partitions=MOST_FOLDERS,
        use_threads=False,
    )


def _join_files(path: str, paths: Sequence[str]) -> None:
    with open(path, "wb") as out:
        joined = Joined(out)
        for each in paths:
            with pa.OSFile(each) as file:
                joined.add(part(file))
        joined.finish()


def _write_one_file(path: str, sharded: Sharded, schema: Any) -> None:
    backend, runs = sharded.backend, list(sharded.runs())
    if backend.shares_memory:
        return _write_on_threads(backend, path, schema, chained(*sharded.refs))
    paths = [f"{path}-{number}" for number in range(len(runs))] if len(runs) > 1 else [path]
    backend.run(
        [
            Task(owner, partial(_write_file, own, schema), sharded.refs[run])
            for own, (owner, run) in zip(paths, runs, strict=True)
        ]
    )
    if len(runs) > 1:
        once(backend, _join_files, path, paths)


def _check_replaceable(folder: str) -> None:
    if os.path.isfile(folder):
        raise FileExistsError(f"{folder} is a file, so a folder of Parquet files does not replace it")
    for path in files_under(folder):
        mark = path.endswith((".crc", "_SUCCESS", "_metadata")) and is_hidden(path, folder)
        if not mark and not path.endswith(".parquet"):
            raise FileExistsError(f"{folder} is not replaced, since it also holds {path}")


def write_parquet(frame: DFrame, path: Any, keys: Sequence[str]) -> None:
    path, sharded, schema = absolute(path), frame.sharded, frame.schema
    backend = sharded.backend
    if set(keys) == set(frame.names):
        raise ValueError("partition_by must leave at least one column for the files")
    if bad := [key for key in keys if {"/", "\\", "=", "%"} & set(key) or not key]:
        raise ValueError(f"column {bad[0]!r} cannot name a Hive folder; rename it")
    one_file = not keys and path.endswith((".parquet", ".pq")) and not once(backend, os.path.isdir, path)
    if not one_file:
        once(backend, _check_replaceable, path)
    with replacing(backend, path) as new:
        if one_file:
            return _write_one_file(new, sharded, schema)
        once(backend, os.mkdir, new)
        tasks = []
        for number, (owner, ref) in enumerate(zip(sharded.owners, sharded.refs, strict=True)):
            write = partial(_write_file, os.path.join(new, f"part-{number}.parquet"), schema)
            if keys and len(frame):
                write = partial(_write_folders, new, number, schema, keys)
            tasks.append(Task(owner, write, (ref,)))
        backend.run(tasks)
