"""A shard whose rows have frequency weights. Every summary takes one in place of a plain shard."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpudds.runtime.tiles import as_array, tiles
from gpudds.runtime.worker import make_resident
from gpudds_kernels.arrays import Array


class Weighted(NamedTuple):
    rows: Any
    weights: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.shape


def weighted_tiles(
    shard: Any, *, scratch_columns: int = 0, min_rows: int = 1
) -> Iterator[tuple[Array, Array | None]]:
    """Yield each tile with its float64 weights beside it, or with None if the shard has none."""
    if not isinstance(shard, Weighted):
        for _, tile in tiles(shard, scratch_columns=scratch_columns, min_rows=min_rows):
            yield tile, None
        return
    for row, tile in tiles(shard.rows, scratch_columns=scratch_columns + 1, min_rows=min_rows):
        weights = make_resident(as_array(shard.weights[row : row + len(tile)]))
        yield tile, weights.astype(np.float64, copy=False).ravel()
