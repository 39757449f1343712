"""The two templates behind the surface: `map_blocks` makes an array, and `summarise_blocks` a summary.

Both take operands of any layout, with the axis along which each is cut, and bring them into step.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import inf, prod
from typing import Any, Literal, NamedTuple

import numpy as np

from gpudds.bsp.mapping import merge_tiles
from gpudds.containers.blocks import Axes, are_resident, block_values, blocks, join_lazily, stored_by_columns
from gpudds.containers.brief import keep_brief, run_brief
from gpudds.containers.conversion import local_data
from gpudds.containers.creation import asarray
from gpudds.containers.darray import DArray, Names
from gpudds.containers.dask_arrays import is_dask_array
from gpudds.containers.layout import (
    MANY_SHARDS,
    along,
    by_worker,
    group_rows,
    in_groups,
    is_small,
    planned,
    reshard,
    shard_sizes,
    spans,
)
from gpudds.runtime import recycling
from gpudds.runtime.backend import Task
from gpudds.runtime.sharded import Distributed, Sharded
from gpudds.runtime.tiles import as_array
from gpudds_kernels.arrays import Array, is_array, to_host

Shape = tuple[int, ...]
Summary = tuple[Any, ...]

Style = Literal["returns", "lean", "writes"]
"""How a function of blocks gives its result. A lean one makes nothing else, so it can take a shard whole.
One that writes takes `out`, and makes nothing."""


def operand(value: Any) -> Any:
    """A DArray, a local array or a scalar. Python's scalars stay as they are, which promotion depends on."""
    if isinstance(value, DArray):
        value.sharded.check_current()
        return value
    if isinstance(value, int | float | complex | np.number | np.bool_):
        return value
    if is_array(value) and value.ndim == 0 and value.dtype.kind in "biufc":
        return to_host(value)[()]
    if isinstance(value, Distributed):
        raise TypeError(f"a {type(value).__name__} is not an array; convert it with gd.asarray first")
    return asarray(value) if is_dask_array(value) else as_array(local_data(value)[0])


def distributed(value: Any) -> DArray:
    return operand(value) if isinstance(value, DArray) else asarray(value)


def shape_of(value: Any) -> Shape:
    return getattr(value, "shape", ())


def with_length(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def numeric(dtype: Any) -> np.dtype:
    if (dtype := np.dtype(dtype)).kind not in "biufc":
        raise TypeError(f"a DArray holds numbers, not {dtype}")
    return dtype


def split_along(x: DArray, axis: int) -> DArray:
    return x if x.axis == axis else x.repartition(len(x.shard_sizes), axis)


def _in_layout(x: DArray, layout: Sharded, most_rows: int | None) -> Sharded:
    """`x` in other shards along its split axis. Their pieces are not copied together; see `Joined`."""
    join = partial(
        join_lazily, x.axis, group_rows(x.shape[x.axis], x.size) if most_rows is None else most_rows
    )
    return reshard(x.sharded, x.axis, x.axis, layout.sizes, join=join, owners=layout.owners, copies=False)


def coarsened(x: DArray) -> DArray:
    """`x`, with its neighbouring shards read as one if they are many and small."""
    layout = in_groups(x.sharded, x.size)
    if layout is x.sharded:
        return x
    return DArray(_in_layout(x, layout, None), x.shape, x.dtype, x.axis, x.names)


def few_shards(x: DArray) -> DArray:
    """`x`, in few enough shards for work in which each sends a piece to every other."""
    workers = x.sharded.backend.workers
    return x.repartition(workers) if len(x.shard_sizes) > max(workers, MANY_SHARDS) else x


def _is_brief(operands: Sequence[Any], result_bytes: int = 0) -> bool:
    return is_small(max(result_bytes, *(getattr(x, "nbytes", 0) for x in operands)))


def _largest(operands: Sequence[Any]) -> int:
    return max(x.size for x in operands if isinstance(x, DArray))


def _common_layout(operands: Sequence[Any], axes: Axes, length: int) -> Sharded:
    """That of the largest operand which is already split the right way, so that the least data moves."""
    arrays = [(x, axis) for x, axis in zip(operands, axes, strict=True) if isinstance(x, DArray)]
    leader, axis = arrays[0]
    if len(arrays) > 1:
        leader, axis = max(arrays, key=lambda pair: (pair[0].axis == pair[1], pair[0].size))
    if leader.axis == axis:
        return leader.sharded
    backend = leader.sharded.backend
    return planned(backend, shard_sizes(len(leader.shard_sizes), length, 0, backend.workers))


def _call(function: Callable[..., Any], local: list[Any], errors: Any, *shards: Any) -> Any:
    remaining = iter(shards)
    with np.errstate(**errors):
        return function(*[next(remaining) if part is None else part for part in local])


def tasks_in_step(
    function: Callable[..., Any],
    operands: Sequence[Any],
    axes: Axes,
    layout: Sharded,
    most_rows: int | None = None,
) -> list[Task]:
    """For each shard of `layout`, a call of `function(its span, *the operands' parts)`.

    An operand that is not cut goes whole to each call, straight from worker to worker. The calls run under
    the caller's `np.errstate`. `most_rows` is that of `Joined`, for operands in other layouts.
    """
    count, errors = len(layout.sizes), np.geterr()
    refs: list[Sequence[Any]] = []
    for x, axis in zip(operands, axes, strict=True):
        if not isinstance(x, DArray):
            continue
        if axis is None:
            refs.append([x.repartition(1).sharded.refs[0]] * count)
        elif axis != x.axis:
            refs.append(x.repartition(layout.sizes, axis).sharded.refs)
        else:
            refs.append(
                (x.sharded if x.shard_sizes == layout.sizes else _in_layout(x, layout, most_rows)).refs
            )
    tasks = []
    for number, span in enumerate(spans(layout.sizes)):
        local = [
            None if isinstance(x, DArray) else x if axis is None else x[along(axis, span)]
            for x, axis in zip(operands, axes, strict=True)
        ]
        call = partial(_call, function, [span, *local], errors)
        tasks.append(Task(layout.owners[number], call, [column[number] for column in refs]))
    return tasks


class Result(NamedTuple):
    """The array that `map_blocks` is to make, split along `axis`."""

    shape: Shape
    dtype: np.dtype
    axis: int
    names: Names = None


def _order(shape: Shape, parts: Sequence[Any], axes: Axes) -> str:
    """A result is stored as the operands of its shape are or, if all are cut, as the largest is."""
    alike = [part for part in parts if shape_of(part) == shape]
    if not alike and None not in axes:
        alike = [max(parts, key=lambda part: prod(part.shape))]
    return "F" if alike and all(map(stored_by_columns, alike)) else "C"


def _is_new(values: Array, shape: Shape, dtype: np.dtype, parts: Sequence[Any]) -> bool:
    """Whether `values` can be the result's shard as it is."""
    if not is_array(values) or (values.shape, values.dtype) != (shape, dtype):
        return False
    return values.flags.owndata and all(values is not part for part in parts)


def _map_shard(
    function: Callable[..., Any], axes: Axes, result: Result, style: Style, span: slice, *parts: Any
) -> Array:
    length, writes = span.stop - span.start, style == "writes"
    shape, values = with_length(result.shape, result.axis, length), None
    size, most = prod(shape), inf if style == "lean" else block_values(writes)
    whole = 0 < size <= most and are_resident(parts, most)
    if whole and not writes and _is_new(values := function(*parts), shape, result.dtype, parts):
        return values
    out = recycling.empty(shape, result.dtype, _order(shape, parts, axes))
    if whole and writes:
        function(*parts, out=out)
    elif whole:
        out[...] = values
    elif size:
        for rows, pieces in blocks(parts, axes, width=size // length, in_place=writes):
            if writes:
                function(*pieces, out=out[along(result.axis, rows)])
            else:
                out[along(result.axis, rows)] = function(*pieces)
    return out


def map_blocks(
    function: Callable[..., Any],
    operands: Sequence[Any],
    axes: Axes,
    result: Result,
    style: Style = "returns",
) -> DArray:
    """Each block of the result is `function(*blocks)`."""
    shape, dtype, axis = result.shape, result.dtype.newbyteorder("="), result.axis
    wanted, values = _common_layout(operands, axes, shape[axis]), max(_largest(operands), prod(shape))
    # A function that writes costs little a call, so only the least shards are worth copying together.
    most_rows = group_rows(shape[axis], values, 1 / 4 if style == "writes" else 1)
    layout, backend = by_worker(wanted, values, most_rows), wanted.backend
    work = partial(_map_shard, function, axes, Result(shape, dtype, axis), style)
    tasks = tasks_in_step(work, operands, axes, layout, most_rows)
    brief = _is_brief(operands, prod(shape) * dtype.itemsize)
    made = Sharded(
        backend, keep_brief(backend, tasks) if brief else backend.keep(tasks), layout.sizes, layout.owners
    )
    if layout is not wanted:
        made = reshard(made, axis, axis, wanted.sizes, owners=wanted.owners)
    return DArray(made, shape, dtype, axis, result.names)


def _merge_present(merge: Callable[..., Summary], a: Summary | None, b: Summary | None) -> Summary | None:
    return a or b if a is None or b is None else tuple(merge(a, b))


def _summarise_shard(
    function: Callable[..., Summary],
    merge: Any,
    axes: Axes,
    reading: dict[str, Any],
    span: slice,
    *parts: Any,
) -> Summary | None:
    if callable(suits := reading.get("in_place")):
        reading = {**reading, "in_place": all(is_array(part) and suits(part) for part in parts)}
    if span.start < span.stop and are_resident(parts, block_values(reading.get("in_place", False))):
        return tuple(map(to_host, function(span.start, *parts)))
    summaries = (
        tuple(map(to_host, function(span.start + rows.start, *pieces)))
        for rows, pieces in blocks(parts, axes, **reading)
    )
    return merge_tiles(summaries, merge)


def shard_summaries(
    function: Callable[..., Summary],
    merge: Any,
    operands: Sequence[Any],
    axes: Axes,
    layout: Sharded,
    **reading: Any,
) -> list[Any]:
    """`summarise_blocks` for each shard of `layout` apart. An empty shard gives None."""
    work = partial(_summarise_shard, function, partial(_merge_present, merge), axes, reading)
    tasks = tasks_in_step(work, operands, axes, layout)
    return run_brief(layout.backend, tasks) if _is_brief(operands) else layout.backend.run(tasks)


def summarise_blocks(
    function: Callable[..., Summary], merge: Any, operands: Sequence[Any], axes: Axes, **reading: Any
) -> Summary:
    """Merge `function(first row, *blocks)`, a tuple of arrays, over a fixed tree. There must be a row.

    `merge` works on the host. `reading` holds the options of `blocks`; `in_place` may be a test of a shard.
    """
    length = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
    layout = in_groups(_common_layout(operands, axes, length), _largest(operands))
    summaries = shard_summaries(function, merge, operands, axes, layout, **reading)
    summary = summaries[0] if len(summaries) == 1 else merge_tiles(summaries, partial(_merge_present, merge))
    assert summary is not None
    return summary


def merge_with(ufunc: np.ufunc, a: Summary, b: Summary) -> Summary:
    return tuple(map(ufunc, a, b))


add_summaries = partial(merge_with, np.add)


def from_nothing(x: DArray, function: Callable[[np.ndarray], Any], axis: int | None) -> Any:
    """NumPy's own answer, or error, for an array with no elements. With `axis`, it is split as `x` is."""
    assert not prod(x.shape)
    values = function(np.empty(x.shape, x.dtype))
    return values if axis is None else asarray(values, x.shard_sizes, axis)
