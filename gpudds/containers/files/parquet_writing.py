"""Write a frame as Parquet. Each worker writes its own rows, a batch at a time."""

import os
from base64 import b64encode
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from gpudds.containers.files.atomic import files_under, once, replacing, start_flush
from gpudds.containers.files.parquet import SCHEMA_KEY, is_hidden, read_parquet
from gpudds.containers.files.paths import absolute
from gpudds.containers.tables import arrow
from gpudds.containers.tables.arrow import pa, pq
from gpudds.containers.tables.dframe import DFrame
from gpudds.containers.tables.rows import Rows, chained
from gpudds.runtime.backend import Task

MOST_FOLDERS = 100_000
LEAST_CHUNK_ROWS = 1024
ENCODED_VALUES = 1 << 14
SAMPLED_ROWS = 4096


def _is_plain(column: Any) -> bool:
    return pa.types.is_primitive(column.type) or pa.types.is_large_string(column.type)


def _joined(column: Any) -> Any:
    """The writer spends longer on each of many short chunks than it takes to copy them."""
    short = column.num_chunks > max(len(column) // LEAST_CHUNK_ROWS, 1)
    return column.combine_chunks() if short and _is_plain(column) else column


def _batches(schema: Any, shards: Sequence[Rows]) -> Iterator[Any]:
    """Each becomes a row group, so they run on from one shard into the next."""
    return (batch for _, batch in chained(*shards).batches(schema.names))


def _repeats(column: Any) -> bool:
    """Whether a dictionary of its values may repay its time. Floats and identifiers seldom repeat."""
    if pa.types.is_floating(column.type):
        return False
    if len(column) < 8 * SAMPLED_ROWS or not _is_plain(column):
        return True
    return len(column[:SAMPLED_ROWS].unique()) < 0.97 * SAMPLED_ROWS


def _write_file(path: str, schema: Any, *shards: Rows) -> None:
    batch = next(batches := _batches(schema, shards), None)
    columns = () if batch is None else zip(schema.names, batch.columns, strict=True)
    repeating = [name for name, column in columns if _repeats(column)]
    options = {"use_dictionary": repeating, "write_page_checksum": True, "write_batch_size": ENCODED_VALUES}
    with pa.OSFile(path, "wb") as sink, pq.ParquetWriter(sink, schema, **options) as writer:
        while batch is not None:
            writer.write_table(pa.Table.from_arrays(list(map(_joined, batch.columns)), schema=schema))
            if (batch := next(batches, None)) is not None:
                with open(path, "rb+") as file:  # Older Arrow does not give its own descriptor.
                    start_flush(file)


def _write_folders(folder: str, number: int, schema: Any, keys: Sequence[str], rows: Rows) -> None:
    plain = pa.schema([(f.name, arrow.decoded_type(f.type)) if f.name in keys else f for f in schema])
    arrow.ds.write_dataset(
        (piece for batch in _batches(schema, [rows]) for piece in arrow.conformed(batch, plain).to_batches()),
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


def _merge(folder: str, path: str, schema: Any) -> None:
    _write_file(path, schema, *read_parquet(folder).sharded.refs)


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
        if one_file and (backend.shares_memory or len(sharded.refs) == 1):
            backend.run([Task(sharded.owners[0], partial(_write_file, new, schema), sharded.refs)])
            return
        folder, tasks = new + "-parts" * one_file, []
        once(backend, os.mkdir, folder)
        for number, (owner, ref) in enumerate(zip(sharded.owners, sharded.refs, strict=True)):
            write = partial(_write_file, os.path.join(folder, f"part-{number}.parquet"), schema)
            if keys and len(frame):
                write = partial(_write_folders, folder, number, schema, keys)
            tasks.append(Task(owner, write, (ref,)))
        backend.run(tasks)
        if one_file:
            once(backend, _merge, folder, new, schema)
