"""Summaries of a frame's columns, whole or by group."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from gpudds.bsp.mapping import map_merge
from gpudds.containers.frames import check_columns_exist
from gpudds.containers.grouping import grouped
from gpudds.containers.tables import arrow
from gpudds.containers.tables.arrow import Kinds, pa, pc, plain_dtypes
from gpudds.containers.tables.keys import in_order
from gpudds.containers.tables.rows import Held, chained
from gpudds.containers.tables.runs import alone_if_small
from gpudds.containers.tables.totals import Job, Plan, batch_totals, means, merge, shard_totals
from gpudds.containers.tables.vectors import Place, places_of_runs
from gpudds.runtime.sharded import Sharded

FUNCTIONS = ("size", "count", "sum", "mean", "min", "max", "var", "std")


class _Request(NamedTuple):
    """One summary of some columns that have one type."""

    function: str
    names: tuple[str, ...]
    kind: Any


def applies(function: str, kind: Any) -> bool:
    if function in ("min", "max"):
        lacking = (pa.types.is_nested, pa.types.is_null, pa.types.is_duration, arrow.is_ordered_category)
        return not any(test(kind) for test in lacking)
    return function in ("size", "count") or arrow.is_number(kind)


def by_type(kinds: Kinds, names: Sequence[str]) -> list[tuple[Any, tuple[str, ...]]]:
    """Columns of one type of number together, and each of the others alone."""
    found: dict[Any, list[str]] = {}
    shared = plain_dtypes().keys() - {pa.uint64().id}
    for name in names:
        found.setdefault(number if (number := kinds[name].id) in shared else name, []).append(name)
    return [(kinds[own[0]], tuple(own)) for own in found.values()]


def _kernel_dtype(kind: Any) -> np.dtype | None:
    """A type of the kernels' that holds every value, and keeps their order."""
    types = pa.types
    if types.is_floating(kind):
        return np.dtype(np.float64 if kind.bit_width == 64 else np.float32)
    if types.is_boolean(kind) or (types.is_integer(kind) and not types.is_uint64(kind)):
        return np.dtype(np.int32 if kind.bit_width + types.is_unsigned_integer(kind) <= 32 else np.int64)
    return np.dtype(f"i{kind.byte_width}") if types.is_temporal(kind) and kind.byte_width <= 8 else None


def _jobs(request: _Request) -> list[Job]:
    function, names, kind = request
    dtype = _kernel_dtype(kind)
    if function in ("var", "std"):
        return [Job("spread", names, dtype or np.dtype(np.float64))]
    if function == "size":
        return []
    if function == "count" and not pa.types.is_floating(kind):
        return [Job("count", names, None)]
    if dtype is not None:
        return [Job("range" if function in ("min", "max") else "sums", names, dtype)]
    return [Job(total, names, None) for total in (["sum", "count"] if function == "mean" else [function])]


def _totals(sharded: Sharded, kinds: Kinds, keys: Sequence[str], requests: Sequence[_Request]) -> Any:
    """The totals, and for each request what its jobs have found."""
    needs = list(map(_jobs, requests))
    plan = Plan(keys, list(dict.fromkeys(job for jobs in needs for job in jobs)))
    sharded.check_current()
    names = plan.names
    groups = alone_if_small(grouped(sharded, len(names), chained), plan.work)
    totals = map_merge(groups, partial(shard_totals, plan, names), partial(merge, plan))
    totals = totals or batch_totals(plan, Held(pa.schema(kinds).empty_table()))
    found = dict(zip(plan.jobs, totals.found, strict=True))
    return totals, [[found[job] for job in jobs] for jobs in needs]


def _overflow(name: str) -> ValueError:
    return ValueError(f"the sum of column {name!r} does not fit in 64 bits")


def _flat(values: np.ndarray, missing: np.ndarray | None = None) -> Any:
    return pa.array(values.ravel(), mask=missing.ravel() if missing is not None and missing.any() else None)


def _of_arrow_totals(request: _Request, found: Any, counts: np.ndarray | None = None) -> Any:
    if counts is not None:
        return pc.divide(found.cast(pa.float64(), safe=False), _flat(counts.astype(float), counts == 0))
    try:
        return found.cast(request.kind) if pa.types.is_uint64(request.kind) else found
    except pa.ArrowInvalid:
        raise _overflow(request.names[0]) from None


def _finished(request: _Request, sizes: np.ndarray, found: Sequence[Any]) -> Any:
    """One Arrow array: each group's result for the first column, then for the second, and so on."""
    function, names, kind = request
    if function == "size":
        return _flat(np.tile(sizes, len(names)))
    if not isinstance(own := found[0], np.ndarray):
        return _of_arrow_totals(request, *found)
    if function == "count":
        return _flat(own[:, 0].astype(np.int64))
    if function == "mean":
        return _flat(means(own), own[:, 0] == 0)
    if function in ("min", "max"):
        ends = _flat(own[:, int(function == "max")], own[:, 0] > own[:, 1])
        return ends if pa.types.is_floating(kind) or ends.type == kind else ends.cast(kind)
    if function in ("var", "std"):
        variances = own[:, 3] / np.maximum(own[:, 0] - 1, 1)
        return _flat(variances if function == "var" else np.sqrt(variances), own[:, 0] < 2)
    if own.dtype.kind == "f":
        return _flat(own[:, 1])
    if (beyond := own[:, 2] != own[:, 2].astype(np.int32)).any():
        raise _overflow(names[beyond.any(axis=1).argmax()])
    return _flat((own[:, 2] << 32) + own[:, 1])


def _requests(kinds: Kinds, wanted: Mapping[str, Sequence[str]]) -> Iterator[_Request]:
    for function, names in wanted.items():
        check_columns_exist(names, kinds)
        for kind, own in by_type(kinds, names):
            if not applies(function, kind):
                raise TypeError(f"column {own[0]!r} holds {kind}, which has no {function}")
            yield _Request(function, own, kind)


def having(function: str, kinds: Kinds, skipped: Sequence[str] = ()) -> list[str]:
    """The columns that have this summary."""
    plain = plain_dtypes()
    names = [
        n for n, kind in kinds.items() if n not in skipped and (kind.id in plain or applies(function, kind))
    ]
    if not names:
        raise TypeError(f"no column has a {function}: the frame has {list(kinds)}")
    return names


def _in_order(order: np.ndarray | None, found: Any) -> Any:
    if order is None:
        return found
    return found.take(order, -1) if type(found) is np.ndarray else found.take(order)


def by_group(
    sharded: Sharded, kinds: Kinds, keys: Sequence[str], wanted: Mapping[str, Sequence[str]]
) -> tuple[list[Any], dict[str, dict[str, tuple[Any, Place]]]]:
    """The keys in order, and by function and column the type and place of each summary that is `wanted`."""
    requests = list(_requests(kinds, wanted))
    totals, found = _totals(sharded, kinds, keys, requests)
    order, key_columns = in_order(totals.keys)
    ordered = partial(_in_order, order)
    sizes, results = ordered(totals.sizes), dict[str, dict[str, Any]]()
    for request, own in zip(requests, found, strict=True):
        values = _finished(request, sizes, list(map(ordered, own)))
        columns = zip(repeat(values.type), places_of_runs(values, len(request.names)))
        results.setdefault(request.function, {}).update(zip(request.names, columns, strict=True))
    return key_columns, results


def of_whole_columns(
    sharded: Sharded, kinds: Kinds, wanted: Mapping[str, Sequence[str]]
) -> dict[str, dict[str, Any]]:
    """By function and column, each summary that is `wanted`."""
    requests = list(_requests(kinds, wanted))
    totals, found = _totals(sharded, kinds, [], requests)
    results = {function: dict.fromkeys(names) for function, names in wanted.items()}
    for request, own in zip(requests, found, strict=True):
        values = _finished(request, totals.sizes, own).to_pylist()
        results[request.function].update(zip(request.names, values, strict=True))
    return results


def describe(sharded: Sharded, kinds: Kinds) -> Any:
    """An Arrow table with a row for each column."""
    names, numeric = list(kinds), [name for name, kind in kinds.items() if arrow.is_number(kind)]
    statistics = ("mean", "std", "min", "max")
    found = of_whole_columns(sharded, kinds, {"count": names} | dict.fromkeys(statistics, numeric))
    counts = np.array(list(found["count"].values()))
    table = {
        "column": pa.array(names, pa.string()),
        "type": pa.array(map(arrow.type_name, kinds.values()), pa.string()),
        "count": counts,
        "missing": sum(sharded.sizes) - counts,
    }
    for function in statistics:
        values = map(found[function].get, names)
        table[function] = pa.array([None if v is None else float(v) for v in values], pa.float64())
    return pa.table(table)
