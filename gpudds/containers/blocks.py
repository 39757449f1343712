"""Read shards a block at a time. Unlike a tile, a block keeps the array's own dimensions and type."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from math import inf, prod
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from gpudds.containers.layout import along, by_columns, short_runs
from gpudds.runtime import tiles
from gpudds.runtime.worker import check_cancelled, current_device, make_resident
from gpudds_kernels.arrays import CPU, KERNEL_DTYPES, Array, device_namespace, device_of, is_array

Axes = Sequence[int | None]
"""For each operand, the axis along which it is cut, or None if every block needs all of it."""


class Transposed:
    """A shard that is still in its file, with its axes in another order."""

    def __init__(self, base: Any, order: tuple[int, ...]) -> None:
        self.base, self.order = base, order
        self.shape = tuple(base.shape[axis] for axis in order)

    def __getitem__(self, rows: slice) -> Array:
        if self.order[0] == 0:
            return tiles.as_array(self.base[rows]).transpose(self.order)
        return tiles.as_array(self.base).transpose(self.order)[rows]


class Joined:
    """Pieces that stand end to end along `axis`, without being copied into one array.

    A block lies within a piece, and so is a view, except that runs of up to `most_rows` are read together.
    """

    def __init__(self, axis: int, most_rows: int, pieces: Sequence[Any]) -> None:
        lengths = [piece.shape[axis] for piece in pieces]
        self.axis, self.pieces, self.starts = axis, pieces, [0, *accumulate(lengths)]
        self.cuts = [self.starts[run.start] for run in short_runs(lengths, most_rows)]
        self.largest = pieces[lengths.index(max(lengths))]
        self.shape = (*self.largest.shape[:axis], self.starts[-1], *self.largest.shape[axis + 1 :])

    def read(self, span: slice) -> Array:
        axis, starts, (start, stop, _) = self.axis, self.starts, span.indices(self.starts[-1])
        first = bisect_right(starts, start, hi=len(self.pieces)) - 1
        if stop <= starts[first + 1]:
            return read(self.pieces[first], axis, slice(start - starts[first], stop - starts[first]))
        last = bisect_right(starts, stop - 1) - 1
        head = read(self.pieces[first], axis, slice(start - starts[first], None))
        tail = read(self.pieces[last], axis, slice(stop - starts[last]))
        return worker_namespace().concatenate([head, *map(read, self.pieces[first + 1 : last]), tail], axis)

    def __getitem__(self, rows: slice) -> Array:
        return read(self, 0, slice(rows.start, rows.stop))[:: rows.step]


def join_lazily(axis: int, most_rows: int, *pieces: Any) -> Any:
    return pieces[0] if len(pieces) == 1 else Joined(axis, most_rows, pieces)


def pieces_of(shard: Any) -> Sequence[Any]:
    return shard.pieces if isinstance(shard, Joined) else [shard]


def stored_by_columns(shard: Any) -> bool:
    """Of several pieces the largest decides, since a single row has no order."""
    return by_columns(shard.largest if isinstance(shard, Joined) else shard)


def worker_namespace() -> ModuleType:
    return device_namespace(current_device())


def read(shard: Any, axis: int = 0, span: slice | None = None) -> Array:
    """A span of a shard, by default all of it, on this worker's device."""
    if type(shard) is np.ndarray and current_device() == CPU:
        return shard if span is None else shard[along(axis, span) if axis else span]
    if isinstance(shard, Joined):
        if span is not None and axis == shard.axis:
            return shard.read(span)
        return read(shard.read(slice(None)), axis, span)
    if isinstance(shard, Transposed):
        return read(shard.base, shard.order[axis], span).transpose(shard.order)
    if span is not None and axis == 0:
        shard = shard[span]
    array = tiles.as_array(shard)
    return make_resident(array[along(axis, span)] if span is not None and axis else array)


def is_aligned(block: Array) -> bool:
    return getattr(block.flags, "aligned", True)  # CuPy has no such flag.


def packed(block: Array) -> Array:
    """Without gaps, as a cluster would receive it. NumPy's and BLAS's order of addition depends on them."""
    return block if block.flags.forc and is_aligned(block) else block.copy(order="K")


def unlocked(block: Array) -> Array:
    """For NumPy's `argmax` and `take`, which write to no input, yet copy one that is read-only."""
    if not isinstance(block, np.ndarray) or block.flags.writeable:
        return block
    interface = block.__array_interface__
    interface["data"] = interface["data"][0], False
    return np.asarray(SimpleNamespace(__array_interface__=interface, base=block))


def block_values(in_place: bool) -> int:
    """Work that is not `in_place` needs a few blocks of scratch."""
    return tiles.view_values() if in_place else tiles.scratch_values() // 2


def are_resident(parts: Sequence[Any], most_values: float) -> bool:
    """Whether the parts are scalars, or arrays on this worker's device that are no larger than that."""
    device = current_device()
    for part in parts:
        if is_array(part):
            if part.size > most_values or device_of(part) != device:
                return False
        elif not np.isscalar(part):
            return False
    return True


def block_spans(
    length: int, width: int, *, in_place: bool = False, least: int = 1, cuts: Sequence[int] = ()
) -> Iterator[slice]:
    """Cut `length` rows of `width` values, at `cuts` among other places."""
    rows = max(block_values(in_place) // max(width, 1), least)
    for first, stop in pairwise(sorted({0, *cuts, length})):
        for start in range(first, stop, rows):
            check_cancelled()
            yield slice(start, min(start + rows, stop))


def _from_file(shard: Any) -> Iterator[tuple[slice, list[Array]]]:
    """Through `tiles`, which reads ahead."""
    for start, tile in tiles.tiles(shard):
        yield slice(start, start + len(tile)), [tile.reshape(-1, *shard.shape[1:])]


def blocks(
    parts: Sequence[Any], axes: Axes, *, width: int = 1, in_place: bool = False, least: int = 1
) -> Iterator[tuple[slice, list[Any]]]:
    """Yield each span with the parts' blocks. `width` is the number of values in a row of the result."""
    cut = [(part, axis) for part, axis in zip(parts, axes, strict=True) if axis is not None]
    first, first_axis = cut[0]
    length = first.shape[first_axis]
    if not length:
        return
    widest = max(prod(part.shape) for part, _ in cut) // length
    alone = len(parts) == 1 and first_axis == 0 and not is_array(first) and 0 < width <= widest
    if alone and getattr(first, "dtype", None) in KERNEL_DTYPES:
        yield from _from_file(first)
        return
    in_place = in_place and are_resident([piece for part, _ in cut for piece in pieces_of(part)], inf)
    cuts = [at for part, axis in cut if isinstance(part, Joined) and part.axis == axis for at in part.cuts]
    parts = [
        read(part) if axis is None and not np.isscalar(part) else part
        for part, axis in zip(parts, axes, strict=True)
    ]
    for span in block_spans(length, max(width, widest), in_place=in_place, least=least, cuts=cuts):
        pairs = zip(parts, axes, strict=True)
        yield span, [part if axis is None else read(part, axis, span) for part, axis in pairs]
