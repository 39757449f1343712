"""Read shards a block at a time. Unlike a tile, a block keeps the array's own dimensions and type."""

from collections.abc import Iterator, Sequence
from math import prod
from types import ModuleType
from typing import Any

import numpy as np

from gpudds.containers.layout import along
from gpudds.runtime import tiles
from gpudds.runtime.worker import check_cancelled, current_device, make_resident
from gpudds_kernels.arrays import KERNEL_DTYPES, Array, device_namespace, device_of, is_array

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


def worker_namespace() -> ModuleType:
    return device_namespace(current_device())


def read(shard: Any, axis: int = 0, span: slice | None = None) -> Array:
    """A span of a shard, by default all of it, on this worker's device."""
    if isinstance(shard, Transposed):
        return read(shard.base, shard.order[axis], span).transpose(shard.order)
    if span is not None and axis == 0:
        shard = shard[span]
    array = tiles.as_array(shard)
    return make_resident(array[along(axis, span)] if span is not None and axis else array)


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


def block_spans(length: int, width: int, *, in_place: bool = False, least: int = 1) -> Iterator[slice]:
    """Cut `length` rows of `width` values."""
    rows = max(block_values(in_place) // max(width, 1), least)
    for start in range(0, length, rows):
        check_cancelled()
        yield slice(start, min(start + rows, length))


def _from_file(shard: Any) -> Iterator[tuple[slice, list[Array]]]:
    """Through `tiles`, which reads ahead."""
    for start, tile in tiles.tiles(shard):
        yield slice(start, start + len(tile)), [tile.reshape(-1, *shard.shape[1:])]


def blocks(
    parts: Sequence[Any], axes: Axes, *, width: int = 1, in_place: bool = False, least: int = 1
) -> Iterator[tuple[slice, list[Any]]]:
    """Yield each span with the parts' blocks. `width` is the number of values in a row of the result."""
    cut = [(part, axis) for part, axis in zip(parts, axes, strict=True) if axis is not None]
    (first, first_axis), device = cut[0], current_device()
    length = first.shape[first_axis]
    if not length:
        return
    widest = max(prod(part.shape) for part, _ in cut) // length
    alone = len(parts) == 1 and first_axis == 0 and not is_array(first) and 0 < width <= widest
    if alone and getattr(first, "dtype", None) in KERNEL_DTYPES:
        yield from _from_file(first)
        return
    in_place = in_place and all(is_array(part) and device_of(part) == device for part, _ in cut)
    parts = [
        read(part) if axis is None and not np.isscalar(part) else part
        for part, axis in zip(parts, axes, strict=True)
    ]
    for span in block_spans(length, max(width, widest), in_place=in_place, least=least):
        pairs = zip(parts, axes, strict=True)
        yield span, [part if axis is None else read(part, axis, span) for part, axis in pairs]
