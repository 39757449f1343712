"""The tasks behind a frame's methods. Each function takes its shards, and the names of its columns."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

from gpudds.bsp.mapping import map_keep, shard_tasks
from gpudds.containers.layout import spans
from gpudds.containers.lazy import overlaps
from gpudds.containers.pieces import within
from gpudds.containers.tables import arrow
from gpudds.containers.tables.conditions import Test
from gpudds.containers.tables.rows import Held, Rows, cut_rows, filtered, join_rows, renamed, with_column
from gpudds.containers.zipping import zip_tasks
from gpudds.runtime.backend import Backend, Task
from gpudds.runtime.sharded import Sharded, contiguous_owners
from gpudds.runtime.tiles import as_array
from gpudds_kernels.arrays import is_array, to_host


def _brief(backend: Backend, tasks: list[Task]) -> list[Task]:
    """For tasks that copy no rows. Among threads, one does them sooner than several that share the GIL."""
    in_memory = all(isinstance(ref, Held) or is_array(ref) for task in tasks for ref in task.refs)
    return (
        [Task(0, task.function, task.refs) for task in tasks]
        if in_memory and backend.shares_memory
        else tasks
    )


def _kept(sharded: Sharded, tasks: list[Task]) -> Sharded:
    return replace(sharded, refs=sharded.backend.keep(_brief(sharded.backend, tasks)))


def of_table(backend: Backend, table: Any, sizes: tuple[int, ...]) -> Sharded:
    pieces = [table] if len(sizes) == 1 else [table.slice(s.start, s.stop - s.start) for s in spans(sizes)]
    owners = contiguous_owners(len(sizes), backend.workers)
    refs = backend.put(list(map(Held, pieces)), owners, resident=not backend.shares_memory)
    return Sharded(backend, refs, sizes, owners)


def _columns(names: Sequence[str], shard: Any, first: int) -> Held:
    return Held(arrow.pa.Table.from_arrays(arrow.matrix_columns(to_host(as_array(shard))), names))


def of_matrix(sharded: Sharded, names: Sequence[str]) -> Sharded:
    return map_keep(sharded, partial(_columns, names))


def _held(names: Sequence[str], rows: Rows, first: int) -> Held:
    return Held(rows.whole(names))


def persisted(sharded: Sharded, names: Sequence[str]) -> Sharded:
    return _kept(sharded, shard_tasks(sharded, partial(_held, names)))


def _run(names: Sequence[str], start: int, stop: int, rows: Rows) -> Held:
    return Held(
        rows.read(names, start, stop) if isinstance(rows, Held) else rows.cut(names, start, stop).whole(names)
    )


def gathered(sharded: Sharded, names: Sequence[str], start: int, stop: int) -> Any:
    """Those rows as an Arrow table. Only the shards that have some are asked."""
    runs = list(overlaps(list(accumulate(sharded.sizes)), start, stop)) or [(0, 0, 0)]
    tasks = [Task(sharded.owners[k], partial(_run, names, a, b), (sharded.refs[k],)) for k, a, b in runs]
    return join_rows(*sharded.backend.run(_brief(sharded.backend, tasks))).whole(names)


def sliced(sharded: Sharded, names: Sequence[str], rows: slice) -> Sharded:
    """No row changes its worker."""
    sizes, tasks = [], []
    places = zip(sharded.starts, sharded.owners, sharded.refs, strict=True)
    for span, (first, owner, ref) in zip(within(sharded.sizes, rows), places, strict=True):
        sizes.append(size := span.stop - span.start)
        start = span.start - first if size else 0
        tasks.append(Task(owner, partial(cut_rows, names, start, start + size), (ref,)))
    return _kept(replace(sharded, sizes=tuple(sizes)), tasks)


def with_names(sharded: Sharded, old: Sequence[str], new: Sequence[str]) -> Sharded:
    return _kept(sharded, shard_tasks(sharded, partial(renamed, old, new)))


def _assigned(names: Sequence[str], name: str, own_name: str, rows: Rows, values: Any) -> Rows:
    if not isinstance(values, Rows):
        values = Held(arrow.pa.Table.from_arrays([arrow.plain_column(name, as_array(values))], [own_name]))
    return with_column(names, rows, name, values, own_name)


def assigned(sharded: Sharded, names: Sequence[str], name: str, values: Sharded, own_name: str) -> Sharded:
    """`values` is an array in the same shards, or a frame whose column is `own_name`."""
    return _kept(sharded, zip_tasks(partial(_assigned, names, name, own_name), sharded, values))


def _length(rows: Rows, first: int) -> int:
    return rows.length


def _counted(kept: Sharded) -> Sharded:
    return replace(kept, sizes=tuple(kept.backend.run(_brief(kept.backend, shard_tasks(kept, _length)))))


def _masked(names: Sequence[str], rows: Rows, mask: Any) -> Rows:
    return filtered(names, rows, to_host(as_array(mask)))


def masked(sharded: Sharded, names: Sequence[str], mask: Sharded) -> Sharded:
    return _counted(
        replace(sharded, refs=sharded.backend.keep(zip_tasks(partial(_masked, names), sharded, mask)))
    )


def _passing(names: Sequence[str], test: Test, rows: Rows, first: int) -> Rows:
    return filtered(names, rows, test(rows))


def passing(sharded: Sharded, names: Sequence[str], test: Test) -> Sharded:
    return _counted(map_keep(sharded, partial(_passing, names, test)))
