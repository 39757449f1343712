"""Running sums and products, and differences."""

from dataclasses import replace
from functools import partial
from itertools import accumulate
from math import inf, prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gpudds.containers.blocks import (
    are_resident,
    block_spans,
    blocks,
    read,
    stored_by_columns,
    worker_namespace,
)
from gpudds.containers.brief import run_brief
from gpudds.containers.darray import DArray
from gpudds.containers.layout import along, by_worker, reshard
from gpudds.containers.numpy_protocol import OVERRIDES, implements
from gpudds.containers.surface.reductions import accumulator, plain, result_dtype, without_nan
from gpudds.containers.surface.templates import (
    Result,
    coarsened,
    distributed,
    map_blocks,
    operand,
    shard_summaries,
    tasks_in_step,
    with_length,
)
from gpudds.runtime import recycling
from gpudds.runtime.arguments import checked_integer
from gpudds_kernels.array_operations import run_down
from gpudds_kernels.arrays import Array, call_ufunc, is_cuda, namespace, to_host


def _running(name: str, nan: Any, axis: int, dtype: np.dtype, block: Array) -> Array:
    block = block if nan is None else without_nan(block, nan)
    wide = block.astype(accumulator(dtype), copy=False)  # NumPy is slow to cast as it goes.
    return getattr(namespace(wide), "cum" + name)(wide, axis=axis, dtype=wide.dtype)


def _heed_errstate(ufunc: np.ufunc, totals: np.ndarray, terms: np.ndarray) -> None:
    """The kernel is silent, so NumPy repeats the steps at which a total became infinite, or NaN."""
    if np.isfinite(totals[-1]).all():
        return
    for sound in (np.isfinite, lambda values: values == values):
        if (lost := sound(totals[0]) & ~sound(totals[-1])).any():
            rows, lanes = sound(totals).argmin(axis=0)[lost], np.nonzero(lost) if totals.ndim > 1 else ()
            ufunc(totals[rows - 1, *lanes], terms[rows, *lanes])


def _scan_shard(ufunc: np.ufunc, nan: Any, axis: int, dtype: np.dtype, shard: Any, carry: Any) -> Array:
    """`carry` holds the total of the earlier shards."""
    xp, wide = worker_namespace(), accumulator(dtype)
    out, carry = recycling.empty(shard.shape, dtype), xp.asarray(carry)
    for rows, [block] in blocks([shard], [axis]):
        target, terms = out[along(axis, rows)], block if nan is None else without_nan(block, nan)
        values = target if dtype == wide else xp.empty(block.shape, wide)
        xp.copyto(values, terms, casting="unsafe")
        first, totals = values[along(axis, slice(1))], values.swapaxes(0, axis)
        ufunc(carry, first, out=first)
        run_down(totals, ufunc is np.multiply)
        if wide == np.float64 and totals.flags.c_contiguous and not is_cuda(totals):
            _heed_errstate(ufunc, totals, terms.swapaxes(0, axis))
        if values is not target:
            target[...] = values
        carry = values[along(axis, slice(-1, None))]
    return out


def _with_carry(scan: Any, carries: dict[int, np.ndarray], span: slice, shard: Any) -> Array:
    return scan(shard, carries[span.start])


def _scan(
    function: Any, name: str, ufunc: np.ufunc, nan: Any, a: Any, axis: Any = None, dtype: Any = None
) -> DArray:
    x = distributed(a)
    x, axis = (x.ravel(), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))
    dtype = result_dtype(function, x.dtype, None if dtype is None else np.dtype(dtype))
    if axis != x.axis or not x.size:
        result = Result(x.shape, dtype, x.axis, x.names)
        return map_blocks(partial(_running, name, nan, axis, dtype), [x], [x.axis], result)
    sizes, x = x.shard_sizes, coarsened(x)
    identity = np.full((), ufunc.identity, accumulator(dtype))
    totals = [identity] * len(x.shard_sizes)
    if len(totals) > 1:
        total = plain(name, ufunc, nan, dtype=identity.dtype)
        found = shard_summaries(partial(total.summarise, (axis,)), total.merge, [x], [axis], x.sharded)
        totals = [identity if each is None else np.expand_dims(each[0], axis) for each in found]
    carries = dict(zip(x.sharded.starts, accumulate(totals[:-1], ufunc, initial=identity), strict=True))
    work = partial(_with_carry, partial(_scan_shard, ufunc, nan, axis, dtype), carries)
    refs = x.sharded.backend.keep(tasks_in_step(work, [x], [axis], x.sharded))
    return DArray(replace(x.sharded, refs=refs), x.shape, dtype, axis, x.names).repartition(sizes)


for _name, _ufunc in [("sum", np.add), ("prod", np.multiply)]:
    for _prefix, _nan in [("cum", None), ("nancum", _ufunc.identity)]:
        _function = getattr(np, _prefix + _name)
        OVERRIDES[_function] = partial(_scan, _function, _name, _ufunc, _nan)
    OVERRIDES[_ufunc, "accumulate"] = OVERRIDES[getattr(np, "cum" + _name)]


def _last_row(axis: int, span: slice, shard: Any) -> np.ndarray | None:
    length = span.stop - span.start
    return to_host(read(shard, axis, slice(length - 1, length))) if length else None


def _steps(
    subtract: np.ufunc, axis: int, dtype: np.dtype, before: dict[int, Any], span: slice, shard: Any
) -> Array:
    """Each row less the one before it. `before` holds, by its position, the row before each shard."""
    length, previous = span.stop - span.start, before.get(span.start)
    extra = int(length > 0 and previous is not None)
    shape = with_length(shard.shape, axis, max(length - 1, 0) + extra)
    out = recycling.empty(shape, dtype, "F" if stored_by_columns(shard) else "C")
    head, rest = along(axis, slice(1)), along(axis, slice(1, None))
    if extra:
        call_ufunc(subtract, read(shard, axis, slice(0, 1)), read(previous), out=out[head])
    width, others = prod(with_length(shape, axis, 1)), out[rest] if extra else out
    for rows in block_spans(max(length - 1, 0), width, in_place=are_resident([shard], inf)):
        block = read(shard, axis, slice(rows.start, rows.stop + 1))
        call_ufunc(subtract, block[rest], block[along(axis, slice(-1))], out=others[along(axis, rows)])
    return out


def _less_first(sizes: tuple[int, ...]) -> tuple[int, ...]:
    first = next(k for k, size in enumerate(sizes) if size)
    return (*sizes[:first], sizes[first] - 1, *sizes[first + 1 :])


def _diff_across_shards(subtract: np.ufunc, x: DArray) -> DArray:
    """Only each shard's last row travels."""
    axis, dtype, backend = x.axis, x.dtype.newbyteorder("="), x.sharded.backend
    layout = by_worker(x.sharded, x.size)
    rows = run_brief(backend, tasks_in_step(partial(_last_row, axis), [x], [axis], layout))
    stops = zip(accumulate(layout.sizes), rows, strict=True)
    work = partial(_steps, subtract, axis, dtype, {stop: row for stop, row in stops if row is not None})
    refs = backend.keep(tasks_in_step(work, [x], [axis], layout))
    made = replace(layout, refs=refs, sizes=_less_first(layout.sizes))
    if layout is not x.sharded:
        made = reshard(made, axis, axis, _less_first(x.shard_sizes), owners=x.sharded.owners)
    return DArray(
        made, with_length(x.shape, axis, x.shape[axis] - 1), dtype, axis, x.names if axis == 0 else None
    )


@implements(np.diff)
def diff(a: DArray, n: int = 1, axis: int = -1) -> DArray:
    axis, subtract = normalize_axis_index(axis, a.ndim), np.not_equal if a.dtype == bool else np.subtract
    for _ in range(checked_integer("n", n, 0)):
        if axis == a.axis and a.size:
            a = _diff_across_shards(subtract, operand(a))
        else:
            a = subtract(a[along(axis, slice(1, None))], a[along(axis, slice(-1))])
    return a
