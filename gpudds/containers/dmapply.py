"""Call a function on the items, or on the shards, of some containers, where their data is."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from gpudds.bsp.running import part_maker
from gpudds.containers import joining
from gpudds.containers.conversion import local_data
from gpudds.containers.darray import DArray
from gpudds.containers.dlist import DList, item_sizes, listed
from gpudds.containers.frames import is_frame
from gpudds.containers.layout import Shards, spans
from gpudds.containers.pieces import Part, on_each, parts
from gpudds.containers.sparse import shards as csr_shards
from gpudds.containers.tables import arrow
from gpudds.containers.tables.dframe import DFrame, dframe
from gpudds.containers.tables.rows import Held, Rows
from gpudds.runtime.arguments import checked_choice
from gpudds.runtime.backend import Ref, Task
from gpudds.runtime.selection import current_backend
from gpudds.runtime.sharded import Distributed, contiguous_owners
from gpudds.runtime.tiles import as_array
from gpudds.runtime.worker import check_cancelled, make_resident
from gpudds_kernels.arrays import Array, is_array, namespace
from gpudds_kernels.csr import Csr

OUTPUTS = ("dlist", "darray", "dframe")

SECONDS_BETWEEN_CHECKS = 0.01


class _Slot(NamedTuple):
    """Stands for the value that `make` builds from some of a task's refs."""

    make: Callable[[Sequence[Any]], Any]
    span: slice


class _Nested(NamedTuple):
    """A list or tuple that has slots in it."""

    kind: type
    items: list[Any]


def _filled(value: Any, shards: Sequence[Any]) -> Any:
    if isinstance(value, _Slot):
        return value.make(shards[value.span])
    if isinstance(value, _Nested):
        return value.kind(_filled(item, shards) for item in value.items)
    return value


def _handles(value: Any) -> Iterator[Part]:
    if isinstance(value, Part):
        yield value
    elif isinstance(value, Distributed):
        yield from parts(value)
    elif type(value) in (list, tuple):
        for item in value:
            yield from _handles(item)


def _has_handles(items: Sequence[Any]) -> bool:
    """Looks at one level of types at a time, since a list may have millions of plain items."""
    while items:
        kinds = set(map(type, items))
        if any(issubclass(kind, Part | Distributed) for kind in kinds):
            return True
        if not kinds & {list, tuple}:
            break
        items = [inner for item in items if type(item) in (list, tuple) for inner in item]
    return False


def _slotted(value: Any, refs: list[Ref]) -> Any:
    """`value` with a slot for each part or container in it, whose refs are added to `refs`."""
    if isinstance(value, Part | Distributed):
        container, start = value.container if isinstance(value, Part) else value, len(refs)
        container.sharded.check_current()
        refs += [value.ref] if isinstance(value, Part) else container.sharded.refs
        return _Slot(part_maker(container), slice(start, len(refs)))
    if type(value) in (list, tuple) and value and (isinstance(value[0], Part) or _has_handles(value)):
        return _Nested(type(value), [_slotted(item, refs) for item in value])
    return value


def _records(names: Sequence[str], shards: Sequence[Rows]) -> Iterator[dict[str, Any]]:
    for _, batch in shards[0].batches(names):
        yield from batch.to_pylist()


def _calls(function: Callable[..., Any], columns: Sequence[Any], first: int, count: int) -> list[Any]:
    """The loop runs in C, in stretches that grow for as long as they keep the wait for Ctrl-C short."""
    results: list[Any] = []
    calls, stretch = map(function, *columns), 1
    try:
        while len(results) < count:
            check_cancelled()
            expected, start = min(len(results) + stretch, count), perf_counter()
            results.extend(islice(calls, stretch))
            if len(results) < expected:
                raise RuntimeError("the function raised StopIteration")
            quick = perf_counter() - start < SECONDS_BETWEEN_CHECKS
            stretch = min(2 * stretch, 1024) if quick else 1
    except Exception as error:
        with suppress(AttributeError):  # It may be frozen.
            error.add_note(f"Raised by call {first + len(results)} of dmapply.")
        raise
    return results


def _as_block(result: Any) -> Array:
    if isinstance(result, int | float | complex | np.number | np.bool_):
        result = [result]
    elif is_array(result) and result.ndim == 0:
        result = result.reshape(1)
    return make_resident(as_array(local_data(result)[0]))


def _as_table(first: int, results: list[Any]) -> tuple[Held, str]:
    if all(isinstance(r, Mapping) and all(map(arrow.is_scalar, r.values())) for r in results):
        names = results[0].keys()
        if odd := next((k for k, result in enumerate(results) if result.keys() != names), None):
            raise ValueError(
                f"the columns disagree: result {first + odd} has {list(results[odd])}, "
                f"but result {first} has {list(names)}"
            )
        results = [{name: [result[name] for result in results] for name in names}]
    tables, libraries = zip(*map(arrow.to_table, results), strict=True)
    filled = {f"result {first + k}": t for k, t in enumerate(tables) if t.num_rows} or {"": tables[0]}
    schema = arrow.common_schema(
        [table.schema for table in filled.values()], list(filled), ValueError, widen=True
    )
    stacked = arrow.pa.concat_tables([arrow.conformed(table, schema) for table in filled.values()])
    return Held(stacked), libraries[0]


def _as_sparse(axis: int, results: list[Any]) -> Csr:
    """A copy, since the function may keep its matrices, and SciPy's methods change them in place."""
    pieces = [csr_shards.placed(True, csr_shards.local_rows(result, axis)) for result in results]
    if len({piece.shape[1] for piece in pieces}) > 1:
        raise ValueError(f"sparse results of shapes {list({r.shape for r in results})} cannot be joined")
    return Csr.stacked(pieces)


def _as_shard(output: str, axis: int, first: int, results: list[Any]) -> Any:
    if output == "dlist":
        return results
    if not results:
        return None
    if output == "dframe":
        return _as_table(first, results)
    if len(results) == 1 and is_array(results[0]) and results[0].ndim > axis:
        return _as_block(results[0])
    if all(map(csr_shards.is_sparse_matrix, results)):
        return _as_sparse(axis, results)
    if all(issubclass(kind, int | float | np.number | np.bool_) for kind in set(map(type, results))):
        results = [results]
    blocks = list(map(_as_block, results))
    if axis:
        blocks = [block[:, None] if block.ndim == 1 else block for block in blocks]
    blocks = [block for block in blocks if block.shape[axis]] or blocks[:1]
    return blocks[0] if len(blocks) == 1 else namespace(blocks[0]).concatenate(blocks, axis=axis)


class _Work(NamedTuple):
    function: Callable[..., Any]
    output: str
    axis: int
    extra: list[Any]
    keywords: dict[str, Any]


def _run(work: _Work, first: int, count: int, columns: Sequence[Any], *shards: Any) -> Any:
    function, extra = work.function, [_filled(value, shards) for value in work.extra]
    keywords = {name: _filled(value, shards) for name, value in work.keywords.items()}

    def with_more_args(*items: Any) -> Any:
        return function(*items, *extra, **keywords)

    columns = [_filled(column, shards) for column in columns]
    results = _calls(with_more_args if extra or keywords else function, columns, first, count)
    return _as_shard(work.output, work.axis, first, results)


def _walked(number: int, argument: Any) -> Any:
    if isinstance(argument, Distributed):
        argument.sharded.check_current()
        return argument
    if is_frame(argument) and len(getattr(argument, "shape", ())) == 2:
        return dframe(argument)
    if type(argument) in (range, list) or (isinstance(argument, np.ndarray) and argument.ndim):
        return argument
    return listed(f"argument {number} (a value for every call goes in more_args)", argument)


def _column(argument: Any, plain: bool, number: int, span: slice, refs: list[Ref]) -> Any:
    if plain:
        return argument[span]
    if isinstance(argument, DFrame):
        refs.append(argument.sharded.refs[number])
        return _Slot(partial(_records, argument.names), slice(len(refs) - 1, len(refs)))
    return _slotted(Part(argument, number) if isinstance(argument, Distributed) else argument[span], refs)


def _nearest_worker(items: Sequence[Any], default: int) -> int:
    """The one that holds most of the rows that a call reads. A tie goes to `default`, to spread the work."""
    if len(items) == len(items[0]) == 1 and isinstance(items[0][0], Part):
        return items[0][0].worker
    held = {default: 0}
    for part in _handles(list(items)):
        held[part.worker] = held.get(part.worker, 0) + part.length + 1
    return max(held, key=held.__getitem__)


def dmapply(
    fn: Callable[..., Any],
    *iterated: Any,
    more_args: Mapping[str, Any] | Sequence[Any] | None = None,
    output: str = "dlist",
    axis: int = 0,
    shards: Shards = None,
) -> Any:
    """Call `fn` on the first element of each argument, then on the second, and so on, where the data is.

    A `DList` or any sequence is walked by item, a `DArray` by row, a `DFrame` by row (as a dict) and
    `x.parts()` by shard. Parts in a list, or in a list of lists, arrive as their data. `more_args`, a dict of
    keywords or a tuple, goes to every call; a container in it arrives whole. `fn` must not change its
    arguments, and may be called again if a worker is lost.

    `output` is "dlist" (an item per call), "darray" (numbers, arrays or sparse matrices, joined along
    `axis`) or "dframe" (tables or dicts, stacked). The result follows the first distributed argument's
    shards, with one shard per call for parts, unless `shards` says how to divide the calls.
    """
    if not callable(fn):
        raise TypeError(f"fn must be callable, not {type(fn).__name__}")
    if not iterated:
        raise TypeError("dmapply needs at least one argument to walk")
    if axis not in ((0, 1) if checked_choice("output", output, OUTPUTS) == "darray" else (0,)):
        raise ValueError(f'axis must be 0, or 1 with output="darray", not {axis!r}')
    if not isinstance(more_args, Mapping | list | tuple | None):
        raise TypeError(f"more_args must be a dict or a tuple, not {type(more_args).__name__}")
    backend, arguments = current_backend(), [_walked(k, each) for k, each in enumerate(iterated, 1)]
    if len(set(lengths := [len(each) for each in arguments])) > 1:
        raise ValueError(f"dmapply walks its arguments in step, but their lengths are {lengths}")
    count = lengths[0]
    by_rows = next((each for each in arguments if isinstance(each, Distributed) and not each.axis), None)
    plain = [not (_has_handles(a) if isinstance(a, list) else isinstance(a, Distributed)) for a in arguments]
    with_parts = [a for a, bare in zip(arguments, plain, strict=True) if isinstance(a, list) and not bare]
    if shards is None and count and with_parts:
        shards = count
    elif shards is None and by_rows is not None:
        shards = by_rows.sharded.sizes
    sizes = item_sizes(shards, count, backend.workers)
    for k, each in enumerate(arguments):
        if isinstance(each, Distributed):
            laid_out: Any = each
            arguments[k] = laid_out.repartition(sizes, **{"axis": 0} if isinstance(each, DArray) else {})
    owners = contiguous_owners(len(sizes), backend.workers)
    if with_parts:
        pairs = zip(spans(sizes), owners, strict=True)
        owners = tuple(_nearest_worker([each[span] for each in with_parts], owner) for span, owner in pairs)
    elif by_rows is not None and by_rows.sharded.sizes == sizes:
        owners = by_rows.sharded.owners
    shared: list[Ref] = []
    keywords, extra = (more_args, ()) if isinstance(more_args, Mapping) else ({}, more_args or ())
    slots = [_slotted(v, shared) for v in extra], {name: _slotted(v, shared) for name, v in keywords.items()}
    work, tasks = _Work(fn, output, axis, *slots), []
    for number, (span, size, owner) in enumerate(zip(spans(sizes), sizes, owners, strict=True)):
        refs = list(shared)
        columns = [_column(*each, number, span, refs) for each in zip(arguments, plain, strict=True)]
        tasks.append(Task(owner, partial(_run, work, span.start, size, columns), refs))
    results = backend.keep(tasks)
    if output == "dlist":
        return DList(joining.ordered(backend, results, sizes, owners))
    if output == "dframe":
        return joining.frame_of(backend, results, owners, "the result's shard")
    blocks = on_each(backend, results, owners, partial(joining.block_of, axis), brief=True)
    return joining.array_of(backend, results, owners, blocks, axis, "the result's shard")


def dlapply(items: Any, fn: Callable[..., Any], *args: Any, **kwargs: Any) -> DList:
    """A `DList` of `fn(item, *args, **kwargs)` for each item."""
    return dmapply(partial(fn, **kwargs) if kwargs else fn, items, more_args=args)


def map_shards(fn: Callable[..., Any], *containers: Any, output: str | None = None, **kwargs: Any) -> Any:
    """Join `fn(shard of the first, shard of the second, ..., **kwargs)` over the shards.

    The others are first brought into the first container's layout. The result is of its kind, unless
    `output` names another, and its shards may have other lengths.
    """
    if not containers or not all(isinstance(each, Distributed) for each in containers):
        raise TypeError("map_shards takes one or more distributed containers; pass other values by keyword")
    first, aligned = containers[0], []
    for number, each in enumerate(containers, 1):
        if first.axis and not (isinstance(each, DArray) and each.ndim > first.axis):
            raise ValueError(f"container {number} cannot be split along axis {first.axis}, as the first is")
        length, wanted = (each.shape[first.axis] if first.axis else len(each)), sum(first.shard_sizes)
        if length != wanted:
            raise ValueError(f"container {number} has length {length}, but the first has {wanted}")
        options = {"axis": first.axis} if isinstance(each, DArray) else {}
        aligned.append(parts(each.repartition(first.shard_sizes, **options)))
    output = output or (
        "dlist" if isinstance(first, DList) else "dframe" if isinstance(first, DFrame) else "darray"
    )
    result = dmapply(fn, *aligned, more_args=kwargs, output=output, axis=first.axis * (output == "darray"))
    if not (isinstance(first, DList) and output == "dlist"):
        return result
    sharded = result.sharded
    refs = sharded.backend.keep([Task(part.worker, _only_list, (part.ref,)) for part in result.parts()])
    sizes = on_each(sharded.backend, refs, sharded.owners, len)
    return DList(joining.ordered(sharded.backend, refs, sizes, sharded.owners))


def _only_list(results: list[Any]) -> list[Any]:
    return listed("the result for a list's shard", results[0])
