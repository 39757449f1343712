"""Parts of a sparse shard for the algorithms, which are made a tile at a time as they are read."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

import numpy as np

from gpudds.runtime.sparse_tiles import as_csr, is_sparse
from gpudds.runtime.tiles import tiles
from gpudds.runtime.worker import current_device
from gpudds_kernels.arrays import Array, namespace
from gpudds_kernels.csr import Csr
from gpudds_kernels.sparse_operations import expanded, take_columns, transposed


class SparseColumns:
    """Some of a sparse shard's columns."""

    def __init__(self, positions: Sequence[int], shard: Any) -> None:
        self._shard, self._positions = shard, np.array(positions, np.int64)
        self.shape, self.dtype, self.nnz = (shard.shape[0], len(positions)), shard.dtype, shard.nnz

    def __getitem__(self, rows: slice) -> Csr:
        return take_columns(as_csr(self._shard, rows), self._positions)


class DenseByColumns:
    """A run of a shard's columns, kept sparse. `[:, columns]` gives a few of them as a dense array."""

    def __init__(self, columns: slice, shard: Any) -> None:
        self._turned = transposed(take_columns(as_csr(shard), np.arange(columns.start, columns.stop)))
        self.shape = self._turned.shape[::-1]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: tuple[slice, slice]) -> Array:
        return expanded(self._turned[key[1]].on(current_device())).T


def suspect_tiles(shard: Any, first_row: int = 0) -> Iterator[tuple[int, Array]]:
    """Dense tiles to search for NaN and infinity. Those of a sparse shard that hold neither are left out."""
    columns = prod(shard.shape[1:])
    if not is_sparse(shard):
        yield from tiles(shard, first_row, scratch_columns=columns)
        return
    for first, tile in tiles(shard, first_row):
        finite = namespace(tile).isfinite
        if not finite(tile.data).all():
            parts = tiles(tile, first, scratch_columns=columns)
            yield from ((row, expanded(part)) for row, part in parts if not finite(part.data).all())
