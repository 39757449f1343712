"""Write a frame as Parquet. Each worker writes its own rows, a batch at a time."""

import os
from base64 import b64encode
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from math import ceil
from typing import Any

from gpudds.containers.files.atomic import files_under, once, replacing, start_flush
from gpudds.containers.files.parquet import SCHEMA_KEY, is_hidden
from gpudds.containers.files.parquet_joining import Part, join, part
from gpudds.containers.files.paths import absolute
from gpudds.containers.lazy import blocks
from gpudds.containers.tables import arrow
from gpudds.containers.tables.arrow import pa, pq
from gpudds.containers.tables.dframe import DFrame
from gpudds.containers.tables.rows import Rows, chained
from gpudds.runtime.backend import Task
from gpudds.runtime.sharded import Sharded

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
    with pq.ParquetWriter(
        sink, schema, use_dictionary=repeating, write_page_checksum=True, write_batch_size=ENCODED_VALUES
    ) as writer:
        while batch is not None:
            writer.write_table(pa.Table.from_arrays(list(map(_joined, batch.columns)), schema=schema))
            if (batch := next(batches, None)) is not None:
                start_flush(sink)


def _write_file(path: str, schema: Any, *shards: Rows) -> None:
    """Row groups run on from one shard into the next."""
    with pa.OSFile(path, "wb") as sink:
        _encode(sink, schema, _batches(schema, chained(*shards)))


def _encoded(schema: Any, batch: Any) -> Part:
    _encode(sink := pa.BufferOutputStream(), schema, iter([batch]))
    return part(pa.BufferReader(sink.getvalue()))


def _encoded_ahead(schema: Any, batches: Iterator[Any], threads: int) -> Generator[Part, None, None]:
    with ThreadPoolExecutor(threads, "gpudds-parquet") as pool:
        pending: deque[Future[Part]] = deque()
        for batch in batches:
            pending.append(pool.submit(_encoded, schema, batch))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _write_on_threads(path: str, schema: Any, *shards: Rows) -> None:
    """Arrow encodes a file on one thread, so each row group is encoded as a file, and those are joined."""
    rows, names = chained(*shards), schema.names
    if rows.length * len(names) < LEAST_THREADED_VALUES:
        return _write_file(path, schema, rows)
    count = max(ceil(rows.length / rows.batch_rows(names)), 2)
    size = ceil(rows.length / (count + count % 2))
    if size < LEAST_JOINED_ROWS:
        return _write_file(path, schema, rows)
    batches = (rows.read(names, start, stop) for start, stop in blocks(0, rows.length, size))
    with closing(_encoded_ahead(schema, batches, min(pa.cpu_count(), MOST_THREADS))) as parts:
        join(path, parts)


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
    join(path, (part(pa.OSFile(each)) for each in paths))


def _write_one_file(path: str, sharded: Sharded, schema: Any) -> None:
    backend, runs = sharded.backend, list(sharded.runs())
    if backend.shares_memory or len(runs) == 1:
        write = _write_on_threads if backend.shares_memory else _write_file
        backend.run([Task(sharded.owners[0], partial(write, path, schema), sharded.refs)])
        return
    paths = [f"{path}-{number}" for number in range(len(runs))]
    backend.run(
        [
            Task(owner, partial(_write_file, own, schema), sharded.refs[run])
            for own, (owner, run) in zip(paths, runs, strict=True)
        ]
    )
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
