"""Push values along edges, and fold those that meet at a slot in the order of their edges."""

from functools import cache
from typing import Any

import numpy as np
from numba import types
from numba.extending import register_jitable

from gpudds_kernels.common.folds import folded
from gpudds_kernels.cpu.compiler import kernel, reads, writes
from gpudds_kernels.cpu.simd import address, prefetch_near
from gpudds_kernels.csr import SUM, Csr
from gpudds_kernels.graph_operations import neutral

AHEAD, STREAM_AHEAD = 64, 384
"""How many edges ahead to prefetch a slot, and the edges themselves, which the slots' misses would delay."""

CACHED_SLOTS = 1 << 16
"""While edges end within this many slots of each other, prefetching those only costs time."""

LINE = 8
"""The weights in a cache line."""

AS_IS, TIMES, PLUS = range(3)
NO_ITEMS = np.empty(0)


@kernel(reads("i4"), writes("u1"), writes("i4"))
def _list_marked(keys: Any, marks: Any, listed: Any) -> int:
    for k in range(len(keys)):
        marks[np.uint32(keys[k])] = 1
    count = 0
    for key in range(len(marks)):
        listed[count] = key
        count += marks[key]
    return count


def marked(keys: np.ndarray, bound: int) -> np.ndarray:
    listed = np.empty(min(bound, len(keys)) + 1, np.int32)
    return listed[: _list_marked(keys, np.zeros(bound, np.uint8), listed)]


def _take(values: Any, places: Any, out: Any) -> None:
    for k in range(len(places)):
        out[k] = values[np.uint32(places[k])]


def _fold_at(out: Any, places: Any, values: Any, how: int) -> None:
    for k in range(len(places)):
        place = np.uint32(places[k])
        out[place] = folded(how, out[place], values[k])


@cache
def _taker(dtype: np.dtype) -> Any:
    return kernel(reads(dtype), reads("i4"), writes(dtype))(_take)


@cache
def _folder(dtype: np.dtype) -> Any:
    return kernel(writes(dtype), reads("i4"), reads(dtype), types.int64)(_fold_at)


def taken(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    out = np.empty(len(places), values.dtype)
    _taker(out.dtype)(values, places, out)
    return out


def fold_at(out: np.ndarray, places: np.ndarray, values: np.ndarray, how: int) -> None:
    _folder(out.dtype)(out, places, values, how)


def folded_groups(values: np.ndarray, groups: np.ndarray, count: int, how: int) -> np.ndarray:
    out = np.full(count, neutral(how, values.dtype))
    fold_at(out, groups, values, how)
    return out


@kernel(writes, reads("i8"))
def _count_steps(steps: Any, indptr: Any) -> bool:
    """How many rows each edge lies after the one before it. Returns whether they fit their type."""
    last = 0
    for row in range(len(indptr) - 1):
        if indptr[row] < indptr[row + 1]:
            steps[indptr[row]] = row - last
            if steps[indptr[row]] != row - last:
                return False
            last = row
    return True


@register_jitable(forceinline=True, _nrt=False)
def _deliver(how: int, mode: int, value: Any, per_edge: Any, targets: Any, edge: Any, out: Any) -> None:
    if mode == TIMES:
        value *= out.dtype.type(per_edge[edge])
    elif mode == PLUS:
        value += out.dtype.type(per_edge[edge])
    slot = np.uint32(targets[edge])
    out[slot] = folded(how, out[slot], value)


@register_jitable(_nrt=False)
def _scattered(targets: Any) -> bool:
    """Whether a few in a sample of edges end far from the edge that is `AHEAD` of them."""
    far = 0
    for edge in range(0, len(targets) - AHEAD, len(targets) // 256 + AHEAD):
        far += abs(targets[edge + AHEAD] - targets[edge]) > CACHED_SLOTS
    return far > 4


@register_jitable(forceinline=True, _nrt=False)
def push(how: int, mode: int, per_edge: Any, targets: Any, steps: Any, values: Any, out: Any) -> None:
    """One flat loop: the end of a loop over each row's edges would be mispredicted once a row."""
    row, ahead = np.uint64(0), np.uint64(AHEAD)
    prefetched = np.uint64(max(len(targets) - AHEAD, 0) // LINE * LINE * _scattered(targets))
    for line in range(np.uint64(0), prefetched, np.uint64(LINE)):
        prefetch_near(address(targets) + 4 * (np.int64(line) + STREAM_AHEAD))
        if mode != AS_IS:
            prefetch_near(address(per_edge) + per_edge.itemsize * (np.int64(line) + STREAM_AHEAD))
        for k in range(LINE):
            edge = np.uint64(line) + np.uint64(k)
            prefetch_near(address(out) + 8 * np.int64(targets[edge + ahead]))
            row += np.uint64(steps[edge])
            _deliver(how, mode, values[row], per_edge, targets, edge, out)
    for late in range(prefetched, np.uint64(len(targets))):
        row += np.uint64(steps[late])
        _deliver(how, mode, values[row], per_edge, targets, late, out)


def _spread(
    per_edge: Any, targets: Any, steps: Any, values: Any, how: int, mode: int, start: Any, out: Any
) -> None:
    for slot in range(len(out)):
        out[slot] = start
    if how == SUM and mode == AS_IS:
        push(SUM, AS_IS, per_edge, targets, steps, values, out)
    elif how == SUM and mode == TIMES:
        push(SUM, TIMES, per_edge, targets, steps, values, out)
    else:
        push(how, mode, per_edge, targets, steps, values, out)


@cache
def _spreader(steps: np.dtype, dtype: np.dtype) -> Any:
    options = types.int64, types.int64, reads(dtype).dtype
    return kernel(reads, reads("i4"), reads(steps), reads(dtype), *options, writes(dtype))(_spread)


class Spreader:
    def __init__(self, edges: Csr) -> None:
        rows, slots = edges.shape
        self.targets, self._kept = edges.indices, np.empty(slots) if slots > rows else None
        for dtype in (np.uint8, np.uint32):
            self.steps = np.zeros(edges.nnz, dtype)
            if _count_steps(self.steps, edges.indptr):
                break

    def __call__(self, values: np.ndarray, how: int, per_edge: np.ndarray | None, added: bool) -> np.ndarray:
        out = np.empty_like(values) if self._kept is None else self._kept.view(values.dtype)
        mode, items = (AS_IS, NO_ITEMS) if per_edge is None else (PLUS if added else TIMES, per_edge)
        spread = _spreader(self.steps.dtype, out.dtype)
        spread(items, self.targets, self.steps, values, how, mode, neutral(how, out.dtype), out)
        return out


@register_jitable(fastmath={"reassoc"}, _nrt=False)
def add_change(
    inflow: Any, damping: float, restart: Any, scale: float, reciprocals: Any, ranks: Any
) -> tuple[float, float]:
    norm, stranded, uniform = 0.0, 0.0, len(restart) == 1
    share = scale * restart[0] if uniform else 0.0
    for k in range(np.uint64(0), np.uint64(len(inflow))):
        change = damping * inflow[k] + (share if uniform else scale * restart[k])
        ranks[k] += change
        inflow[k] = change * reciprocals[k]
        norm += abs(change)
        stranded += change if reciprocals[k] == 0 else 0.0
    return norm, stranded


RANK_TERMS = (types.float64, reads("f8"), types.float64, reads("f8"), writes("f8"))


@kernel(writes("f8"), *RANK_TERMS)
def rank_step(
    inflow: Any, damping: float, restart: Any, scale: float, reciprocals: Any, ranks: Any
) -> tuple[float, float]:
    return add_change(inflow, damping, restart, scale, reciprocals, ranks)
