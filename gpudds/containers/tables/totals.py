"""The mergeable totals of a frame's columns, by group.

Kernels total the columns of numbers, all of one type at once, as an array of (columns, totals, groups).
Arrow totals each of the others.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpudds.bsp.mapping import merge_tiles
from gpudds.containers.tables.arrow import decoded, pa, pc, unpacked
from gpudds.containers.tables.keys import Groups, Keys, grouped_by, merged
from gpudds.containers.tables.rows import Held, Rows
from gpudds.containers.tables.vectors import Vectors, kernels


class Job(NamedTuple):
    """One total of some columns, which the kernels read as `dtype`.

    "sums" is the count and the sum; "range" the least and the greatest; and "spread" the count, the mean as
    an origin and an offset, and the sum of squares about it. With no `dtype` the total is "count", or Arrow's
    "sum", "min" or "max" of one column.
    """

    total: str
    names: tuple[str, ...]
    dtype: np.dtype | None

    @property
    def work(self) -> float:
        if self.dtype is None:
            return 1 if self.total == "count" else 16
        return len(self.names) * self.dtype.itemsize / 8


class Plan(NamedTuple):
    keys: Sequence[str]
    jobs: Sequence[Job]

    @property
    def work(self) -> float:
        """About how many float64 values could be added up in the time that one row takes."""
        values = sum(job.work for job in self.jobs)
        return 64 * len(self.keys) + values * (4 if self.keys else 1)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.keys, *(name for job in self.jobs for name in job.names)]))


class Totals(NamedTuple):
    """The groups' keys and sizes, and what each job has found."""

    keys: Keys
    sizes: np.ndarray
    found: list[Any]


def carried(sums: np.ndarray) -> np.ndarray:
    """Sums of integers, with their low halves in range(2**32)."""
    if sums.dtype.kind == "i":
        sums[:, 2] += sums[:, 1] >> 32
        sums[:, 1] &= 0xFFFFFFFF
    return sums


def means(sums: np.ndarray) -> np.ndarray:
    """0 where there are no values."""
    total = sums[:, 1] if sums.dtype.kind == "f" else sums[:, 2] * 2.0**32 + sums[:, 1]
    return total / np.maximum(sums[:, 0], 1)


def _sums(columns: Any, groups: Groups) -> np.ndarray:
    return carried(kernels().sums(columns, groups.codes, groups.sizes))


def _range(columns: Any, groups: Groups) -> np.ndarray:
    return kernels().ranges(columns, groups.codes, groups.sizes)


def _spread(columns: Any, groups: Groups, sums: np.ndarray | None = None) -> np.ndarray:
    sums = _sums(columns, groups) if sums is None else sums
    return kernels().spreads(columns, groups.codes, sums[:, 0], means(sums))


def _merge_sums(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return carried(a + b)


def _merge_ranges(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    out = np.minimum(a, b)
    out[:, 1] = np.maximum(a[:, 1], b[:, 1])
    return out


def _merge_spreads(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return kernels().merge_spreads(a, b)


_OF_COLUMNS: dict[str, Callable[..., np.ndarray]] = {"sums": _sums, "range": _range, "spread": _spread}
_MERGES: dict[str, Callable[..., np.ndarray]] = {
    "count": np.add,
    "sums": _merge_sums,
    "range": _merge_ranges,
    "spread": _merge_spreads,
}


def _present(column: Any, groups: Groups) -> Groups:
    return groups.only(unpacked(column.is_valid())) if column.null_count else groups


def _of_copy(total: str, dtype: np.dtype, column: Any, groups: Groups) -> np.ndarray:
    """A column that the kernels cannot read in place. A missing float becomes NaN."""
    if dtype.kind != "f" and column.null_count:
        column, groups = column.drop_null(), _present(column, groups)
    if column.type != (kind := pa.from_numpy_dtype(dtype)):
        column = column.cast(kind, safe=False)
    values = np.require(column.to_numpy(zero_copy_only=False), dtype, ["C", "A"])
    columns = kernels().Columns(values[:0], np.array([values.ctypes.data]), len(values))
    return _OF_COLUMNS[total](columns, groups)


def _pieces(total: str, dtype: np.dtype, vectors: Vectors, groups: Groups) -> Iterator[tuple[Any, Any]]:
    left = set(range(len(vectors.places)))
    for found, columns in vectors.readable(dtype):
        yield found, _OF_COLUMNS[total](columns, groups)
        left.difference_update(found)
    for j in left:
        yield [j], _of_copy(total, dtype, vectors.column(j), groups)


def _by_kernels(total: str, dtype: np.dtype, vectors: Vectors, groups: Groups, *known: Any) -> np.ndarray:
    """`known` is the sums, if a spread is wanted and they have been found."""
    if len(vectors.legible.get(dtype, ())) == len(vectors.places):
        return _OF_COLUMNS[total](vectors.at(dtype, vectors.legible[dtype]), groups, *known)
    out = None
    for positions, piece in _pieces(total, dtype, vectors, groups):
        out = np.empty((len(vectors.places), *piece.shape[1:]), piece.dtype) if out is None else out
        out[positions] = piece
    return np.asarray(out)


def _by_arrow(function: str, values: Any, groups: Groups) -> Any:
    if pa.types.is_uint64(values.type) and function == "sum":  # Arrow's own sum would wrap around.
        values = values.cast(pa.decimal128(38, 0))
    options = pc.ScalarAggregateOptions(min_count=int(function != "sum"))
    if len(groups.sizes) == 1:
        return pa.repeat(pc.call_function(function, [values], options), 1)
    table = pa.table({"code": groups.codes, "value": values}).group_by("code", use_threads=False)
    result = table.aggregate([("value", function, options)])
    return result[f"value_{function}"].take(np.argsort(result["code"])).combine_chunks()


def _found(job: Job, batch: Held, groups: Groups, earlier: dict[Job, Any]) -> Any:
    vectors = batch.vectors(job.names)
    if job.dtype is not None:
        sums = earlier.get(job._replace(total="sums")) if job.total == "spread" else None
        return _by_kernels(job.total, job.dtype, vectors, groups, *[sums] * (sums is not None))
    if job.total != "count":
        return _by_arrow(job.total, decoded(vectors.column(0)), groups)
    counts = np.empty((len(job.names), 1, len(groups.sizes)), int)
    counts[:] = groups.sizes
    for j in vectors.apart:
        counts[j] = _present(vectors.column(j), groups).sizes
    return counts


def batch_totals(plan: Plan, batch: Held) -> Totals:
    if plan.keys:
        groups, keys = grouped_by(batch.whole(plan.keys).columns)
    else:
        groups, keys = Groups.whole(batch.length), Keys([], [])
    found: dict[Job, Any] = {}
    with np.errstate(all="ignore"):
        for job in plan.jobs:
            found[job] = _found(job, batch, groups, found)
    return Totals(keys, groups.sizes, list(found.values()))


def _placed(job: Job, found: np.ndarray, codes: np.ndarray, count: int) -> np.ndarray:
    """The totals of `count` groups, of which only those of `codes` have rows."""
    if len(codes) == count and (codes[1:] > codes[:-1]).all():
        return found
    out = np.zeros((*found.shape[:2], count), found.dtype)
    if job.total == "range":
        out[:, 0], out[:, 1] = kernels().no_range(found.dtype)
    kernels().scatter(found, codes, out)
    return out


def merge(plan: Plan, a: Totals | None, b: Totals | None) -> Totals | None:
    if a is None or b is None:
        return b if a is None else a
    count, keys, sides = len(a.sizes), a.keys, None
    if a.keys.equals(b.keys):
        sizes = a.sizes + b.sizes
        groups = Groups(np.arange(2 * count, dtype=np.int32) % count, sizes, sizes)
    else:
        groups, keys = merged(a.keys, b.keys)
        sides, sizes = (groups.codes[:count], groups.codes[count:]), np.zeros(len(groups.sizes), int)
        sizes[sides[0]] = a.sizes
        sizes[sides[1]] += b.sizes
    found = []
    with np.errstate(all="ignore"):
        for job, *pair in zip(plan.jobs, a.found, b.found, strict=True):
            if job.total not in _MERGES:
                found.append(_by_arrow(job.total, pa.concat_arrays(pair), groups))
                continue
            if sides:
                pair = [_placed(job, own, codes, len(sizes)) for own, codes in zip(pair, sides, strict=True)]
            found.append(_MERGES[job.total](*pair))
    return Totals(keys, sizes, found)


def shard_totals(plan: Plan, names: Sequence[str], rows: Rows, first: int) -> Totals | None:
    """`names` is the plan's."""
    return merge_tiles((batch_totals(plan, batch) for _, batch in rows.held(names)), partial(merge, plan))
