"""Parts of a sparse shard for the algorithms, which are made a tile at a time as they are read."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np

from gpudds.containers.grouping import grouped
from gpudds.containers.lazy import overlaps
from gpudds.runtime.sharded import Sharded
from gpudds.runtime.sparse_tiles import as_csr, is_sparse
from gpudds.runtime.tiles import tiles
from gpudds.runtime.worker import current_device
from gpudds_kernels.arrays import Array, namespace
from gpudds_kernels.csr import Csr
from gpudds_kernels.sparse_operations import expanded, take_columns, transposed

USUAL_ROW_ENTRIES = 32
"""A guess by which to group small shards. Counting the entries of those in files would take a pass."""


class SparseColumns:
    """Some of a sparse shard's columns."""

    def __init__(self, positions: Sequence[int], shard: Any) -> None:
        self._shard, self._positions = shard, np.array(positions, np.int64)
        self.shape, self.dtype, self.nnz = (shard.shape[0], len(positions)), shard.dtype, shard.nnz

    def __getitem__(self, rows: slice) -> Csr:
        return take_columns(as_csr(self._shard, rows), self._positions)


class _StackedRows:
    """Small sparse shards, one below the other. Their rows are joined as they are read."""

    def __init__(self, *shards: Any) -> None:
        self._shards, self._stops = shards, list(accumulate(shard.shape[0] for shard in shards))
        self.shape, self.dtype = (self._stops[-1], shards[0].shape[1]), shards[0].dtype
        self.nnz = sum(shard.nnz for shard in shards)

    def __getitem__(self, rows: slice) -> Csr:
        runs = list(overlaps(self._stops, *rows.indices(self.shape[0])[:2])) or [(0, 0, 0)]
        return Csr.stacked([as_csr(self._shards[k], slice(a, b)) for k, a, b in runs])


def _stacked_rows(*shards: Any) -> Any:
    return shards[0] if len(shards) == 1 else _StackedRows(*shards)


def grouped_sparse(sharded: Sharded) -> Sharded:
    """`grouping.grouped`, for sparse rows."""
    return grouped(sharded, USUAL_ROW_ENTRIES, _stacked_rows)


class DenseByColumns:
    """A run of a shard's columns, kept sparse. `[:, columns]` gives a few of them as a dense array."""

    def __init__(self, columns: slice, shard: Any) -> None:
        self._turned = transposed(as_csr(shard), columns)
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
