"""The tasks behind a frame's methods. Each function takes its shards, and the names of its columns."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any, cast

import numpy as np

from gpudds.bsp.mapping import map_keep, shard_tasks
from gpudds.containers.layout import spans
from gpudds.containers.lazy import overlaps
from gpudds.containers.pieces import within
from gpudds.containers.tables import arrow
from gpudds.containers.tables.conditions import Test
from gpudds.containers.tables.rows import (
    Held,
    Piece,
    Placed,
    Rows,
    adjoin,
    coalesced,
    cut_rows,
    filtered,
    join_rows,
    pieces_of,
    renamed,
    with_column,
)
from gpudds.containers.tables.runs import map_rows, map_runs, runs_of
from gpudds.containers.tables.vectors import LEAST_GATHERED_VALUES, Vectors, places_of_matrix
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


def of_rows(backend: Backend, rows: Held, sizes: tuple[int, ...]) -> Sharded:
    owners = contiguous_owners(len(sizes), backend.workers)
    refs = backend.put(pieces_of(rows, sizes), owners, resident=not backend.shares_memory)
    return Sharded(backend, refs, sizes, owners)


def _columns(names: Sequence[str], shard: Any, first: int) -> Held:
    matrix = to_host(as_array(shard))
    return Placed(Vectors(names, len(matrix), places_of_matrix(matrix)))


def _are_small(a: Any, b: Any) -> bool:
    return is_array(a) and is_array(b) and max(a.size, b.size) < LEAST_GATHERED_VALUES


def _on_host(shards: Sequence[Any]) -> np.ndarray:
    arrays = [shard if type(shard) is np.ndarray else to_host(as_array(shard)) for shard in shards]
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _columns_of_run(names: Sequence[str], sizes: Sequence[int], first: int, shards: Any) -> list[Held]:
    return pieces_of(_columns(names, _on_host(shards), first), sizes)


def of_matrix(sharded: Sharded, names: Sequence[str]) -> Sharded:
    if runs := runs_of(sharded, len(names), _are_small):
        return map_runs(sharded, runs, partial(_columns_of_run, names))
    return map_keep(sharded, partial(_columns, names))


def _held(names: Sequence[str], rows: Rows, first: int) -> Held:
    return Held(rows.whole(names))


def _held_run(names: Sequence[str], sizes: Sequence[int], first: int, shards: Any) -> list[Held]:
    rows = shards[0] if len(shards) == 1 else shards[0].lengthened(sum(sizes))
    return pieces_of(_held(names, rows, first), sizes)


def persisted(sharded: Sharded, names: Sequence[str]) -> Sharded:
    if runs := runs_of(sharded, len(names), lambda a, b: a.leads_to(b)):
        return map_runs(sharded, runs, partial(_held_run, names))
    return _kept(sharded, shard_tasks(sharded, partial(_held, names)))


def _run(names: Sequence[str], start: int, stop: int, rows: Rows) -> Held:
    return Held(
        rows.read(names, start, stop) if isinstance(rows, Held) else rows.cut(names, start, stop).whole(names)
    )


def gathered(sharded: Sharded, names: Sequence[str], start: int, stop: int) -> Any:
    """Those rows as an Arrow table. Only the shards that have some are asked."""
    runs = list(overlaps(list(accumulate(sharded.sizes)), start, stop)) or [(0, 0, 0)]
    whole, *others = coalesced(sharded.refs[runs[0][0] : runs[-1][0] + 1])
    if isinstance(whole, Held) and not others:
        sharded.backend.check_open()
        return whole.read(names, runs[0][1], runs[0][1] + stop - start)
    tasks = [Task(sharded.owners[k], partial(_run, names, a, b), (sharded.refs[k],)) for k, a, b in runs]
    return join_rows(*sharded.backend.run(_brief(sharded.backend, tasks))).whole(names)


def _narrowed(names: Sequence[str], start: int, stop: int, rows: Rows) -> Rows:
    if isinstance(rows, Piece):
        return Piece(rows.base, rows.start + start, rows.start + stop)
    return cut_rows(names, start, stop, rows)


def sliced(sharded: Sharded, names: Sequence[str], rows: slice) -> Sharded:
    """No row changes its worker."""
    sizes, tasks = [], []
    places = zip(sharded.starts, sharded.owners, sharded.refs, strict=True)
    for span, (first, owner, ref) in zip(within(sharded.sizes, rows), places, strict=True):
        sizes.append(size := span.stop - span.start)
        start = span.start - first if size else 0
        tasks.append(Task(owner, partial(_narrowed, names, start, start + size), (ref,)))
    return _kept(replace(sharded, sizes=tuple(sizes)), tasks)


def with_names(sharded: Sharded, old: Sequence[str], new: Sequence[str]) -> Sharded:
    if runs_of(sharded, 0):
        return map_rows(sharded, partial(renamed, old, new), 0)
    return _kept(sharded, shard_tasks(sharded, partial(renamed, old, new)))


def _assigned(names: Sequence[str], name: str, own_name: str, rows: Rows, values: Any) -> Rows:
    if not isinstance(values, Rows):
        values = Held(arrow.pa.Table.from_arrays([arrow.plain_column(name, as_array(values))], [own_name]))
    return with_column(names, rows, name, values, own_name)


def _assigned_to_run(assign: Any, sizes: Sequence[int], first: int, shards: Any, values: Any) -> list[Held]:
    return pieces_of(assign(coalesced(shards)[0], _on_host(values)), sizes)


def assigned(sharded: Sharded, names: Sequence[str], name: str, values: Sharded, own_name: str) -> Sharded:
    """`values` is an array in the same shards, or a frame whose column is `own_name`."""
    assign = partial(_assigned, names, name, own_name)
    if (runs := runs_of(sharded, 1)) and all(is_array(ref) and ref.ndim == 1 for ref in values.refs):
        return map_runs(sharded, runs, partial(_assigned_to_run, assign), values)
    return _kept(sharded, zip_tasks(assign, sharded, values))


def _length(rows: Rows, first: int) -> int:
    return rows.length


def _counted(kept: Sharded) -> Sharded:
    if kept.backend.shares_memory:
        return replace(kept, sizes=tuple(rows.length for rows in kept.refs))
    return replace(kept, sizes=tuple(kept.backend.run(shard_tasks(kept, _length))))


def _filtered(names: Sequence[str], test: Test | None, rows: Rows, *mask: Any) -> Rows:
    return filtered(names, rows, test(rows) if test else _on_host(mask))


def _can_be_joined(columns: int, a: Any, b: Any) -> bool:
    held = isinstance(a, Held) and isinstance(b, Held)
    return adjoin(a, b) or (held and max(a.length, b.length) * columns < LEAST_GATHERED_VALUES)


def _as_one(names: Sequence[str], shards: Sequence[Held]) -> Held:
    """Only numbers are copied together, since shards' categories may differ."""
    if len(shards := coalesced(shards)) == 1:
        return shards[0]
    columns = arrow.pa.concat_tables([rows.whole(names) for rows in shards]).columns
    joined = [arrow.one_array(c) if c.type.id in arrow.plain_dtypes() else c for c in columns]
    return Held(arrow.pa.Table.from_arrays(joined, list(names)))


def _filtered_run(
    names: Sequence[str], test: Test | None, sizes: Sequence[int], first: int, shards: Any, masks: Any = ()
) -> list[Held]:
    rows = _as_one(names, shards)
    if (mask := test(rows) if test else _on_host(masks)).all():
        return shards
    counts = [int(np.count_nonzero(mask[span])) for span in spans(sizes)]
    return pieces_of(cast(Held, filtered(names, rows, mask)), counts)


def _selected(sharded: Sharded, names: Sequence[str], test: Test | None, *mask: Sharded) -> Sharded:
    if runs := runs_of(sharded, len(names), partial(_can_be_joined, len(names))):
        return _counted(map_runs(sharded, runs, partial(_filtered_run, names, test), *mask))
    tasks = zip_tasks(partial(_filtered, names, test), sharded, *mask)
    return _counted(replace(sharded, refs=sharded.backend.keep(tasks)))


def masked(sharded: Sharded, names: Sequence[str], mask: Sharded) -> Sharded:
    return _selected(sharded, names, None, mask)


def passing(sharded: Sharded, names: Sequence[str], test: Test) -> Sharded:
    return _selected(sharded, names, test)
