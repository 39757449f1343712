"""Distinct values and counts. Blocks are counted where they lie, and the tallies merge on the host."""

from functools import partial
from typing import Any

import numpy as np

from gpudds.containers.darray import DArray
from gpudds.containers.numpy_protocol import implements
from gpudds.containers.surface.reductions import accumulator, extremes
from gpudds.containers.surface.templates import (
    Summary,
    add_summaries,
    distributed,
    operand,
    shape_of,
    summarise_blocks,
)
from gpudds.runtime.arguments import checked_integer
from gpudds_kernels.array_operations import bin_totals, code_totals, merge_runs, stable_order
from gpudds_kernels.arrays import Array, namespace, to_host

SHORT_VECTOR = 1 << 20


def _run_starts(ordered: Array) -> Array:
    """Flags where each run of equal values starts. The NaNs, which sort last, are one run."""
    xp = namespace(ordered)
    new = xp.ones(len(ordered), bool)
    xp.not_equal(ordered[1:], ordered[:-1], out=new[1:])
    if ordered[-1] != ordered[-1]:
        new[1:] &= ordered[:-1] == ordered[:-1]
    return new


def _firsts(ordered: Array) -> Array:
    new = _run_starts(ordered)
    return ordered if new.all() else ordered[new]


def _distinct(start: int, block: Array) -> Summary:
    return (_firsts(namespace(block).sort(block, axis=None)),)


def _merge_distinct(a: Summary, b: Summary) -> Summary:
    return (_firsts(merge_runs([a, b])[0]),)


def _tally(with_index: bool, start: int, block: Array) -> Summary:
    """The values, their counts and, if asked, their first positions."""
    xp = namespace(block)
    order = stable_order(block) if with_index else None
    ordered = xp.sort(block, axis=None) if order is None else block[order]
    firsts = xp.flatnonzero(_run_starts(ordered))
    counts = np.diff(to_host(firsts), append=len(ordered))
    return (ordered[firsts], counts) if order is None else (ordered[firsts], counts, order[firsts] + start)


def _merge_tallies(a: Summary, b: Summary) -> Summary:
    numbers = np.arange(len(a[0]) + len(b[0]))
    values, order = merge_runs([(a[0], numbers[: len(a[0])]), (b[0], numbers[len(a[0]) :])])
    counts, *places = map(np.concatenate, zip(a[1:], b[1:], strict=True))
    firsts = np.flatnonzero(_run_starts(values))
    earliest = [np.minimum.reduceat(each[order], firsts) for each in places]
    return values[firsts], np.add.reduceat(counts[order], firsts), *earliest


@implements(np.unique)
def unique(
    ar: DArray, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False
) -> Any:
    """The distinct values are the summary, so they come to the caller. The inverse is a DArray."""
    x = operand(ar)
    if not x.size:
        values, counts, *index = np.empty(0, x.dtype), np.empty(0, np.intp), np.empty(0, np.intp)
    elif return_index or return_counts:
        read, work = x.ravel() if return_index else x, partial(_tally, return_index)
        values, counts, *index = summarise_blocks(work, _merge_tallies, [read], [read.axis], in_place=True)
    else:
        [values] = summarise_blocks(_distinct, _merge_distinct, [x], [x.axis], in_place=True)
    inverse = [np.searchsorted(values, x)] if return_inverse else []
    results = (values, *(index if return_index else []), *inverse, *([counts] if return_counts else []))
    return results if len(results) > 1 else values


def _weights_for(x: DArray, weights: Any) -> list[Any]:
    if weights is None:
        return []
    if shape_of(weights := operand(weights)) != x.shape:
        raise ValueError(f"weights must have the array's shape, {x.shape}, not {shape_of(weights)}")
    if weights.dtype.kind == "c":
        raise TypeError(f"weights must be real, not {weights.dtype}")
    return [weights]


def _count_codes(start: int, codes: Array, *weights: Array) -> Summary:
    if (codes := codes.astype(np.intp, copy=False)).min() < 0:
        raise ValueError("bincount takes no negative values, nor any beyond int64")
    return (code_totals(codes, *(each.astype(np.float64, copy=False) for each in weights)),)


def _add_padded(a: Summary, b: Summary) -> Summary:
    short, long = sorted([a[0], b[0]], key=len)
    return (np.concatenate([long[: len(short)] + short, long[len(short) :]]),)


@implements(np.bincount)
def bincount(x: Any, weights: Any = None, minlength: int = 0) -> np.ndarray:
    x, minlength = distributed(x), checked_integer("minlength", minlength, 0)
    if x.dtype.kind not in "biu":
        raise TypeError(f"bincount takes integers, not {x.dtype}")
    if x.ndim != 1:
        raise ValueError(f"bincount takes a vector, not shape {x.shape}")
    operands = [x, *_weights_for(x, weights)]
    if not x.size:
        return np.zeros(minlength, np.intp)
    # A block is at least as long as its tally, or else adding the tallies would take most of the time.
    least = int(x.max()) if x.dtype.itemsize > 2 and max(x.shard_sizes) > SHORT_VECTOR else 1
    counts = summarise_blocks(_count_codes, _add_padded, operands, [0] * len(operands), least=least)
    return _add_padded(counts, (np.zeros(minlength, counts[0].dtype),))[0]


@implements(np.histogram_bin_edges)
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> np.ndarray:
    x = distributed(a)
    if isinstance(bins, str | DArray):
        raise TypeError(f"with a DArray, bins must be a count or a local array of edges, not {bins!r}")
    needs_range = range is None and np.ndim(bins) == 0 and x.size
    ends = np.array(extremes(x) if needs_range else [], np.uint8 if x.dtype == bool else x.dtype)
    return np.histogram_bin_edges(ends, to_host(bins) if shape_of(bins) else bins, range)


def _count_bins(edges: np.ndarray, start: int, block: Array, *weights: Array) -> Summary:
    if (counts := bin_totals(block, edges, *weights)) is not None:
        return (counts,)
    xp, dtype = namespace(block), np.promote_types(block.dtype, edges.dtype)
    values, limits = block.astype(dtype, copy=not weights).ravel(), xp.asarray(edges.astype(dtype))
    if not weights:
        values.sort()
        stops = xp.searchsorted(values, limits)
        stops[-1:] = xp.searchsorted(values, limits[-1:], "right")  # The last bin holds its upper edge.
        return (xp.diff(stops),)
    bins = xp.searchsorted(limits, values, "right")
    bins[values == limits[-1]] = len(edges) - 1
    totals = xp.zeros(len(edges) + 1, accumulator(np.result_type(weights[0].dtype, np.int64)))
    if totals.dtype.kind == "f":
        return (xp.bincount(bins, weights[0].ravel().astype(np.float64, copy=False), len(totals))[1:-1],)
    # `bincount` would round large integers.
    order = xp.argsort(bins)
    running = xp.concatenate([totals[:1], weights[0].ravel()[order].cumsum(dtype=totals.dtype)])
    return (xp.diff(running[xp.searchsorted(bins[order], xp.arange(1, len(totals)))]),)


@implements(np.histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> tuple[np.ndarray, np.ndarray]:
    x = distributed(a)
    if x.dtype.kind == "c":
        raise TypeError(f"histogram takes real values, not {x.dtype}")
    operands, edges = [x, *_weights_for(x, weights)], histogram_bin_edges(x, bins, range)
    counts = np.zeros(len(edges) - 1, np.intp if weights is None else operands[1].dtype)
    if x.size:
        work, axes = partial(_count_bins, edges), [x.axis] * len(operands)
        [totals] = summarise_blocks(work, add_summaries, operands, axes)
        counts = totals.astype(counts.dtype if counts.dtype.kind == "f" else totals.dtype)
    return (counts / np.diff(edges).astype(float) / counts.sum() if density else counts), edges
