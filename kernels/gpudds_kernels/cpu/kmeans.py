"""Assign rows to centres and update the clusters' totals, in one pass.

Three sieves come before float64 arithmetic: rows with slack are not read, the others are screened a tile at a
time, and only a row that the screen leaves in doubt is measured against its few possible centres.
"""

from math import frexp, ldexp, sqrt
from typing import Any

import numpy as np
from numba import types
from numba.extending import register_jitable

from gpudds_kernels.cpu.blocks import VECTOR_BYTES
from gpudds_kernels.cpu.compiler import kernel, reads, writes
from gpudds_kernels.cpu.emitting import step
from gpudds_kernels.cpu.kmeans_measures import BLOCK_ROWS, add_difference, square_block, squared_distance
from gpudds_kernels.cpu.kmeans_rows import GROUP, even_pace, fetch_rows, read_group, read_row
from gpudds_kernels.cpu.kmeans_screen import (
    BEST,
    BLOCK_CENTRES,
    CEILING,
    FLOOR,
    LEAST,
    NEAREST,
    SECOND,
    SLACK,
    SQUARE,
    TABLE_ROW,
    TILE_GROUPS,
    TILE_ROWS,
    UNIT,
    bound_group,
    round_group,
    rounding,
    score_block,
)
from gpudds_kernels.cpu.kmeans_source import (
    CODE,
    COLUMN_STRIDE,
    DOUBLE,
    FIELDS,
    SINGLE,
    describe_array,
    source_of,
)
from gpudds_kernels.cpu.simd import LANES, address, aligned_zeros, keep_alive, round_up
from gpudds_kernels.kmeans import CLOSER, Bounds

BATCH_ROWS = 2048
"""Rows are listed for screening about this many at a time."""

_NO_VALUES, _NO_SLACK, _NO_TOTALS = np.empty(0), np.empty(0, np.float32), np.empty((0, 0))

_BELOW, _LEAST_SLACK = np.float32(1 - 2.0**-22), np.float32(1e-37)
"""With these, slack is rounded down and its losses up, whatever their size."""

U = np.uint64
"""An unsigned index needs no check for a negative one."""


@register_jitable
def _frame(centres: Any, single: bool, origin: Any, sums: Any) -> float:
    """Set `origin` amid the centres, stray ones aside. Return a power of two that scales them to 1."""
    k, size, here = len(centres), centres.strides[0], address(origin)
    for _ in range(2):
        limit, kept = 0.0, 0
        for j in range(k):
            limit += 2 / k * squared_distance(address(centres) + j * size, here, size)
        for j in range(k):
            if squared_distance(address(centres) + j * size, here, size) <= limit:
                add_difference(address(centres) + j * size, here, size, 1.0, address(sums))
                kept += 1
        for column in range(centres.shape[1]):
            value = origin[0, column] + sums[0, column] / kept
            origin[0, column], sums[0, column] = np.float32(value) if single else value, 0.0
    furthest = 0.0
    for j in range(k):
        furthest = max(furthest, squared_distance(address(centres) + j * size, here, size))
    return ldexp(1.0, -(frexp(furthest)[1] // 2))


@register_jitable
def _encode(source: Any, rows: int, groups: int, frame: Any, words: int, squares: int, units: int) -> None:
    origin, scale, scratch, pairs = frame
    for g in range(groups):
        at = g * VECTOR_BYTES
        read_group(source, rows + 2 * at, origin, scale, scratch)
        round_group(scratch, pairs, words + pairs * at, squares + at, units + at)


@register_jitable
def _list_rows(start: int, labels: Any, slack: Any, losses: Any, listed: Any) -> tuple[int, int]:
    """List a batch of rows that have no slack left. Return their number, and the next row to look at.

    `losses` is indexed by the label plus one.
    """
    count = 0
    while count < BATCH_ROWS and start < len(labels):
        stop = min(start + BATCH_ROWS, len(labels))
        if len(slack):
            for row in range(start, stop):
                slack[U(row)] = left = (slack[U(row)] - losses[U(labels[U(row)] + 1)]) * _BELOW
                listed[U(count)] = row
                count += not left > 0
        else:
            for count in range(1, stop - start + 1):
                listed[U(count - 1)] = start + count - 1
        start = stop
    for place in range(count, round_up(count, TILE_ROWS)):
        listed[place] = listed[count - 1]
    return count, start


@step
def _settle(row: int, centres: Any, scores: Any, table: Any, i: int, scale: float, relative: float) -> Any:
    """The label and slack of a tile's row `i`, whose values are at `row`, from float64 distances."""
    label, best, second, ruled_out = -1, np.inf, np.inf, np.inf
    ceiling, size = table[CEILING, i], centres.strides[0]
    for j in range(len(centres)):
        if scores[j, i] > ceiling:
            ruled_out = min(ruled_out, scores[j, i])
            continue
        square = squared_distance(row, address(centres) + j * size, size)
        if square < best * CLOSER:
            label, best, square = j, square, best
        second = min(second, square)
    others = sqrt(max(table[SQUARE, i] * (1 - relative) - 10 * FLOOR + ruled_out, 0.0)) / scale
    return label, min(sqrt(second), others, 1e38) * (1 - 2.0**-20) - sqrt(best)


@kernel(
    reads("i8", 2),
    reads("f8", 2),
    writes("i4"),
    writes("f4"),
    reads("f8"),
    reads("f8"),
    writes("f8", 2),
    writes("f8"),
    types.int64,
)
def _assign(
    fields: Any,
    given: Any,
    labels: Any,
    slack: Any,
    drift: Any,
    weights: Any,
    totals: Any,
    costs: Any,
    offset: int,
) -> tuple[int, int]:
    """`approach` if there are `costs`, else `assign`."""
    (k, p), source = given.shape, (address(fields), len(fields))
    pairs, groups, blocks = (p + 1) // 2, -(-k // GROUP), -(-k // BLOCK_CENTRES)
    centres, sums = aligned_zeros(k, round_up(p, LANES)), aligned_zeros(k, round_up(p, LANES))
    tallies, size = np.zeros((k, 2)), centres.strides[0]
    for j in range(k):
        for column in range(p):
            centres[j, column] = given[j, column]
    origin, values = aligned_zeros(1, round_up(p, GROUP)), aligned_zeros(1, round_up(p, LANES))
    scratch = aligned_zeros(round_up(p, GROUP), LANES)
    scale = _frame(centres, fields[0, CODE] == SINGLE and fields[0, COLUMN_STRIDE] == 4, origin, values)
    frame, (relative, error) = (address(origin), scale, address(scratch), pairs), rounding(p)

    listed = np.empty(max(2 * BATCH_ROWS + TILE_ROWS, groups * GROUP), np.int64)
    for j in range(groups * GROUP):
        listed[j] = min(j, k - 1)
    words, lengths = aligned_zeros(groups * pairs, LANES), np.empty((2, groups * GROUP), np.float32)
    units = address(lengths) + lengths.strides[0]
    own = np.empty((p, FIELDS), np.int64)
    describe_array(own, address(centres), size, 8, DOUBLE)
    _encode((address(own), p), address(listed), groups, frame, address(words), address(lengths), units)
    terms = np.empty((groups * GROUP, 2), np.float32)
    for j in range(groups * GROUP):
        terms[j, 0], terms[j, 1] = lengths[0, j] * (1 - relative) if j < k else np.inf, -2 * lengths[1, j]

    tile = aligned_zeros(TILE_GROUPS * pairs, LANES)
    scores = aligned_zeros(blocks * BLOCK_CENTRES, TILE_ROWS // 2).view(np.float32)
    table = aligned_zeros(SLACK + 1, TILE_ROWS // 2).view(np.float32)
    nearest, at, notable = table[NEAREST].view(np.int32), address(table), np.empty(TILE_ROWS, np.int64)
    unscale, losses = np.float32(min(1 / scale, 1e19)), np.empty(k + 1, np.float32)
    losses[0] = np.inf
    for i in range(TILE_ROWS):
        table[BEST, i] = table[SECOND, i] = np.inf
    for j in range(len(drift)):
        losses[j + 1] = drift[j] / _BELOW + _LEAST_SLACK
    share = -(-(TILE_ROWS if 0 < fields[0, COLUMN_STRIDE] <= 8 else p) // blocks)
    measures = len(totals) > 0 or len(costs) > 0
    start = moved = lost = 0
    while start < len(labels):
        count, start = _list_rows(start, labels, slack, losses, listed)
        for first in range(0, count, TILE_ROWS):
            rows = address(listed) + 8 * first
            _encode(
                source,
                rows,
                TILE_GROUPS,
                frame,
                address(tile),
                at + SQUARE * TABLE_ROW,
                at + UNIT * TABLE_ROW,
            )
            more = first + TILE_ROWS < count
            ahead, pace = (
                even_pace(source, rows + 8 * TILE_ROWS, TILE_ROWS, blocks * pairs) if more else (at, 0)
            )
            for j in range(0, k, BLOCK_CENTRES):
                if more and not pace:
                    fetch_rows(source, rows + 8 * TILE_ROWS, TILE_ROWS, j // BLOCK_CENTRES * share, share)
                block = address(words) + j // GROUP * pairs * VECTOR_BYTES + j % GROUP * 4
                out = address(scores) + j * TABLE_ROW
                term = address(terms) + 8 * j
                score_block(address(tile), block, pairs, term, j, np.int32(error), at, out, (ahead, pace))
                ahead += pairs * pace
            for g in range(TILE_GROUPS):
                bound_group(at + g * VECTOR_BYTES, units, np.float32(relative), np.float32(error))

            # Most rows stay where they are. Listing the others saves a branch that cannot be predicted.
            found = 0
            for i in range(min(TILE_ROWS, count - first)):
                row, room = U(listed[U(first + i)]), table[SLACK, i]
                notable[U(found)] = i
                if len(costs):
                    found += (room < 0) | (not table[LEAST, i] > costs[row] * scale * scale)
                else:
                    found += (room < 0) | (nearest[i] != labels[row])
                if len(slack):
                    slack[row] = room * unscale - _LEAST_SLACK
            for place in range(found):
                i = int(notable[place])
                row, new, doubtful = U(listed[U(first + i)]), np.int64(nearest[U(i)]), table[SLACK, U(i)] < 0
                old = np.int64(labels[row])
                if measures or doubtful:
                    read_row(source, np.int64(row), address(values))
                if doubtful:
                    new, gap = _settle(address(values), centres, scores, table, i, scale, relative)
                    lost += new < 0
                    if len(slack):
                        slack[row] = np.float32(gap) - _LEAST_SLACK
                if len(costs) and new >= 0:
                    square = squared_distance(address(values), address(centres) + new * size, size)
                    lost += not square < np.inf
                    if square < costs[row] * CLOSER:
                        labels[row], costs[row] = offset + new, square
                if len(costs) or new == old:
                    continue
                labels[row], weight = new, weights[row] if len(weights) else 1.0
                moved += weight > 0
                for side in range(2):
                    j, change = int(new if side else old), weight if side else -weight
                    if measures and j >= 0:
                        centre, total = address(centres) + j * size, address(sums) + j * size
                        square = add_difference(address(values), centre, size, change, total)
                        tallies[U(j), 0] += change
                        tallies[U(j), 1] += change * square

    for j in range(len(totals)):
        for column in range(p):
            totals[j, column] += sums[j, column]
        totals[j, p] += tallies[j, 0]
        totals[j, p + 1] += tallies[j, 1]
    keep_alive(
        (centres, sums, origin, values, scratch, listed, words, lengths, terms, tile, scores, table, own)
    )
    return moved, lost


def assign(
    x: np.ndarray,
    centres: np.ndarray,
    labels: np.ndarray,
    bounds: Bounds | None,
    weights: np.ndarray | None,
    totals: np.ndarray | None,
) -> tuple[int, int]:
    return _assign(
        source_of(x),
        centres,
        labels,
        *(bounds or (_NO_SLACK, _NO_VALUES)),
        _NO_VALUES if weights is None else weights,
        _NO_TOTALS if totals is None else totals,
        _NO_VALUES,
        0,
    )


def approach(x: np.ndarray, centres: np.ndarray, first: int, labels: np.ndarray, costs: np.ndarray) -> int:
    return _assign(
        source_of(x), centres, labels, _NO_SLACK, _NO_VALUES, _NO_VALUES, _NO_TOTALS, costs, first
    )[1]


@register_jitable
def by_columns(points: Any) -> Any:
    """The layout that `square_block` reads: for each LANES points, a vector for each column."""
    n, p = points.shape
    packed = aligned_zeros(-(-n // LANES), p * LANES)
    for i in range(n):
        for column in range(p):
            packed[i // LANES, column * LANES + i % LANES] = points[i, column]
    return packed


@step
def square_rows(rows: Any, packed: Any, out: Any) -> None:
    """Write the squared distances from BLOCK_ROWS `rows` to all the packed points."""
    for block in range(len(packed)):
        square_block(
            (address(rows), rows.strides[0]),
            address(packed) + block * packed.strides[0],
            packed.shape[1] // LANES,
            (address(out) + block * VECTOR_BYTES, out.strides[0]),
        )


@kernel(reads("i8", 2), reads("f8", 2), writes("f8", 2))
def _distances(fields: Any, centres: Any, out: Any) -> None:
    (k, p), n = centres.shape, len(out)
    packed, squares = by_columns(centres), aligned_zeros(BLOCK_ROWS, round_up(k, LANES))
    rows = aligned_zeros(BLOCK_ROWS, round_up(p, LANES))
    for first in range(0, n, BLOCK_ROWS):
        count = min(BLOCK_ROWS, n - first)
        for i in range(count):
            read_row((address(fields), len(fields)), first + i, address(rows) + i * rows.strides[0])
        square_rows(rows, packed, squares)
        for i in range(count):
            for j in range(k):
                out[U(first + i), j] = sqrt(squares[i, j])
    keep_alive((rows, packed))


def distances(x: np.ndarray, centres: np.ndarray, out: np.ndarray) -> None:
    _distances(source_of(x), centres, out)
