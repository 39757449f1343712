"""The values at given ranks of a sharded vector, without gathering it.

A sample brackets the ranks, and one pass counts what lies below each bracket and collects what lies inside
(Floyd and Rivest 1975). About n^(2/3) values travel for each group of nearby ranks.
"""

from functools import partial
from math import isqrt
from operator import add
from typing import Any, NamedTuple

import numpy as np

from gpudds.bsp.mapping import map_keep, map_merge
from gpudds.runtime.backend import Task
from gpudds.runtime.sharded import Sharded
from gpudds.runtime.tiles import tiles
from gpudds_kernels.arrays import Array, is_cuda, namespace, to_host

FEW_VALUES = 1 << 15
"""This many values are no larger than a summary."""

FEW_IN_ONE_SHARD = 1 << 19
"""A lone shard of this many values is quicker to copy and partition than to sample."""

MOST_BRACKETS = 12
"""Each bracket filters the data once. With more, it is quicker to sort each shard."""

SHORT_LANE = 512
"""Fewer values are quicker to sort than to partition twice."""

DEVIATIONS = 4
"""A bracket's reach, in standard deviations of a sample rank. A miss costs time, never accuracy."""


class _Window(NamedTuple):
    """Counts of the values below a bracket, at its low end and within it, and the values strictly inside."""

    below: int
    at_low: int
    within: int
    inside: list[np.ndarray]


def _merge_windows(a: list[_Window], b: list[_Window]) -> list[_Window]:
    return [_Window(*map(add, left, right)) for left, right in zip(a, b, strict=True)]


def _sample(step: int, shard: Any, first_row: int) -> list[np.ndarray]:
    """A random value from each run of `step`: even spacing would fall in with periodic data."""
    random, found = np.random.default_rng(first_row) if step > 1 else None, []
    for _, tile in tiles(shard):
        values = tile[:, 0]
        if random is not None:
            places = np.arange(0, len(tile), step) + random.integers(step, size=-(-len(tile) // step))
            values = values[places[places < len(tile)]]
        found.append(to_host(values))
    return found


def _filter(brackets: np.ndarray, shard: Any, first_row: int) -> list[_Window]:
    total = [_Window(0, 0, 0, []) for _ in brackets]
    for _, tile in tiles(shard, scratch_columns=2):
        values, count = tile[:, 0], namespace(tile).count_nonzero
        windows = []
        for low, high in brackets:
            below, within = values < low, values <= high
            within ^= below
            near = values[namespace(tile).flatnonzero(within)]
            inside = to_host(near[(near > low) & (near < high)])
            windows.append(_Window(int(count(below)), int(count(near == low)), len(near), [inside]))
        total = _merge_windows(total, windows)
    return total


def _copy(shard: Any) -> Array:
    pieces = [tile[:, 0] for _, tile in tiles(shard)]
    return namespace(pieces[0]).concatenate(pieces)


def _pick_alone(ranks: np.ndarray, shard: Any) -> np.ndarray:
    return _pick(_copy(shard), ranks)


def _sort(shard: Any, first_row: int) -> Array | None:
    if not shard.shape[0]:
        return None
    values = _copy(shard)
    values.sort()
    return values


def _every(step: int, values: Array | None, first_row: int) -> list[np.ndarray]:
    return [] if values is None else [to_host(values[step - 1 :: step])]


def _search(brackets: np.ndarray, values: Array | None, first_row: int) -> list[_Window]:
    """`_filter`, for a sorted shard."""
    if values is None:
        return [_Window(0, 0, 0, []) for _ in brackets]
    xp = namespace(values)
    left, right = (
        to_host(xp.searchsorted(values, xp.asarray(brackets), side)).tolist() for side in ("left", "right")
    )
    return [
        _Window(first, past_low - first, stop - first, [to_host(values[past_low:at_high])])
        for (first, at_high), (past_low, stop) in zip(left, right, strict=True)
    ]


def _brackets(sample: np.ndarray, lows: np.ndarray, highs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Join overlapping ranges of sample positions. Gives their end values, and the first range in each."""
    lows, highs = np.minimum.accumulate(lows[::-1])[::-1], np.maximum.accumulate(highs)
    firsts = np.flatnonzero(np.append(True, lows[1:] > highs[:-1]))
    ends = np.column_stack([lows[firsts], highs[np.append(firsts[1:] - 1, -1)]])
    least, most = _extremes(sample.dtype)
    padded = np.concatenate([[least], np.sort(sample), [most]], dtype=sample.dtype)
    return np.fmin(padded[np.clip(ends + 1, 0, len(padded) - 1)], most), firsts


def _extremes(dtype: np.dtype) -> np.ndarray:
    """The least and the greatest value of a real type."""
    if dtype.kind in "bf":
        return np.array([False, True] if dtype.kind == "b" else [-np.inf, np.inf], dtype)
    return np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)


def sort_stretch(lanes: Array, first: int, last: int) -> None:
    """Reorder the last axis so that places `first` to `last` hold what a sort would put there."""
    # A NaN misleads CuPy's partition, which for most ranks sorts anyway.
    if is_cuda(lanes) or lanes.shape[-1] < SHORT_LANE:
        lanes.sort()
        return
    lanes.partition(first)
    if last > first:
        lanes[..., first:].partition(last - first)
        lanes[..., first : last + 1].sort()


def _pick(values: Array, ranks: np.ndarray) -> np.ndarray:
    """The values at the ascending `ranks`. It reorders `values`."""
    if len(ranks):
        sort_stretch(values, int(ranks[0]), int(ranks[-1]))
    return to_host(values[ranks])


def _read(bracket: np.ndarray, window: _Window, ranks: np.ndarray) -> np.ndarray | None:
    """The values at `ranks`, or None if the bracket missed one."""
    (low, high), places = bracket, ranks - window.below
    beyond = places >= window.within
    if places[0] < 0 or (beyond[-1] and high != np.inf):
        return None
    inside, places = np.concatenate(window.inside), places - window.at_low
    values: Array = np.where(places < 0, low, high)
    between = (places >= 0) & (places < len(inside))
    values[between] = _pick(inside, places[between])
    return np.where(beyond, np.nan, values) if beyond[-1] else values


def _read_all(brackets: np.ndarray, windows: list[_Window], groups: list[np.ndarray]) -> np.ndarray | None:
    found = [values for values in map(_read, brackets, windows, groups) if values is not None]
    return np.concatenate(found) if len(found) == len(groups) else None


def _by_sampling(sharded: Sharded, ranks: np.ndarray, n: int) -> np.ndarray | None:
    sample = np.concatenate(map_merge(sharded, partial(_sample, int(n ** (1 / 3))), add))
    share = ranks / n
    middle, reach = share * len(sample), DEVIATIONS * (np.sqrt(len(sample) * share * (1 - share)) + 1)
    brackets, firsts = _brackets(sample, (middle - reach).astype(np.int64), (middle + reach).astype(np.int64))
    if len(brackets) > MOST_BRACKETS or 2 * reach[firsts].sum() > len(sample):
        return None
    groups = np.split(ranks, firsts[1:])
    if sum(group[-1] - group[0] for group in groups) > max(n // 8, len(ranks)):  # That would be a gather.
        return None
    windows = map_merge(sharded, partial(_filter, brackets), _merge_windows)
    return _read_all(brackets, windows, groups)


def ranks_of_sorted(ordered: Sharded, ranks: np.ndarray) -> np.ndarray:
    """The values at ascending `ranks` of a vector whose shards are each sorted.

    In every `step`th value of those shards, a rank is off by less than one place a shard.
    """
    shards = np.count_nonzero(ordered.sizes)
    step = min(max(isqrt(sum(ordered.sizes) // (shards * len(ranks))), 1), max(ordered.sizes))
    sample = np.concatenate(map_merge(ordered, partial(_every, step), add))
    brackets, firsts = _brackets(sample, ranks // step - shards - 1, ranks // step + 1)
    windows = map_merge(ordered, partial(_search, brackets), _merge_windows)
    values = _read_all(brackets, windows, np.split(ranks, firsts[1:]))
    assert values is not None
    return values


def values_at_ranks(sharded: Sharded, ranks: Any) -> np.ndarray:
    """`np.sort(values)[ranks]` for shards that are vectors or single columns. NaN sorts last.

    `ranks` are integers from 0, in any order and shape. The result has the type that `tiles` reads. Ranks in
    up to `MOST_BRACKETS` groups need no copy of the data; more widely spread ones sort a copy of each shard.
    """
    ranks, n = np.asarray(ranks, np.int64), sum(sharded.sizes)
    if not ranks.size:
        return np.empty(ranks.shape)
    wanted, inverse = np.unique(ranks, return_inverse=True)
    if wanted[0] < 0 or wanted[-1] >= n:
        raise ValueError(f"ranks must be from 0 to {n - 1}, not {wanted[0]} to {wanted[-1]}")
    if len(sharded.refs) == 1 and n <= FEW_IN_ONE_SHARD:
        [values] = sharded.backend.run([Task(sharded.owners[0], partial(_pick_alone, wanted), sharded.refs)])
    elif n <= FEW_VALUES:
        values = _pick(np.concatenate(map_merge(sharded, partial(_sample, 1), add)), wanted)
    elif (sampled := _by_sampling(sharded, wanted, n)) is not None:
        values = sampled
    else:
        values = ranks_of_sorted(map_keep(sharded, _sort), wanted)
    return values[inverse].reshape(ranks.shape)
