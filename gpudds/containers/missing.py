"""Leave out the rows that have a missing value, without copying the others."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpudds.bsp.mapping import shard_tasks
from gpudds.containers.conversion import describe_place
from gpudds.containers.darray import Names
from gpudds.containers.observations import Observations
from gpudds.containers.sparse.views import suspect_tiles
from gpudds.runtime.arguments import checked_choice
from gpudds.runtime.backend import Task
from gpudds.runtime.sparse_tiles import as_csr, is_sparse
from gpudds.runtime.tiles import as_array, tiles
from gpudds_kernels.arrays import Array, namespace, to_host
from gpudds_kernels.sparse_operations import take_rows

NAN_POLICIES = ("raise", "omit")


def omits(nan_policy: Any) -> bool:
    return checked_choice("nan_policy", nan_policy, NAN_POLICIES) == "omit"


def _incomplete(names: Names, shard: Any, first_row: int) -> np.ndarray:
    """The shard's rows that have a NaN. An infinity in any other row is an error."""
    found = [np.empty(0, np.int64)]
    for row, tile in suspect_tiles(shard):
        if tile.dtype.kind != "f" or (finite := namespace(tile).isfinite(tile)).all():
            continue
        suspects = to_host(namespace(tile).flatnonzero(~finite.all(axis=1)))
        values = to_host(tile[suspects])
        if not (missing := np.isnan(values).any(axis=1)).all():
            i = int(missing.argmin())
            j = int(np.isinf(values[i]).argmax())
            place = describe_place((first_row + row + suspects[i], j), names)
            raise ValueError(f"the data has an infinite value ({values[i, j]}) at {place}")
        found.append(row + suspects)
    return np.concatenate(found)


def incomplete_rows(rows: Observations) -> list[np.ndarray]:
    """For each shard, the positions within it of the rows that have a NaN."""
    return rows.sharded.backend.run(shard_tasks(rows.sharded, partial(_incomplete, rows.names)))


class _Without:
    """A shard less some rows. The others are copied a tile at a time, as they are read."""

    def __init__(self, dropped: np.ndarray, shard: Any) -> None:
        self._shard, self._kept_before = shard, dropped - np.arange(len(dropped))
        self.shape = (shard.shape[0] - len(dropped), *shard.shape[1:])
        if is_sparse(shard):
            self.dtype, self.nnz = shard.dtype, shard.nnz

    def __getitem__(self, rows: slice) -> Array:
        wanted = np.arange(*rows.indices(self.shape[0]))
        wanted += self._kept_before.searchsorted(wanted, "right")
        if is_sparse(self._shard):
            first, stop = (int(wanted[0]), int(wanted[-1]) + 1) if len(wanted) else (0, 0)
            return take_rows(as_csr(self._shard, slice(first, stop)), wanted - first)
        if not len(wanted):
            return as_array(self._shard[:0])
        span = self._shard[wanted[0] : wanted[-1] + 1]
        pieces = [
            tile[wanted[slice(*wanted.searchsorted([row, row + len(tile)]))] - row]
            for row, tile in tiles(span, int(wanted[0]))
        ]
        joined = pieces[0] if len(pieces) == 1 else namespace(pieces[0]).concatenate(pieces)
        return joined.reshape(-1, *self.shape[1:])


def _without(dropped: np.ndarray, shard: Any) -> Any:
    return _Without(dropped, shard) if len(dropped) else shard


def drop_incomplete(*tables: Observations) -> list[Observations]:
    """Drop from every table, all in the same shards, each row that has a NaN in any. One pass.

    The results have `n_dropped`, and hold only the positions of those rows. Add weights afterwards.
    """
    dropped = [np.unique(np.concatenate(found)) for found in zip(*map(incomplete_rows, tables), strict=True)]
    count = sum(map(len, dropped))

    def remainder(rows: Observations) -> Observations:
        old = rows.sharded
        shards = zip(old.owners, dropped, old.refs, strict=True)
        refs = old.backend.keep([Task(owner, partial(_without, gone), (ref,)) for owner, gone, ref in shards])
        sizes = tuple(size - len(gone) for size, gone in zip(old.sizes, dropped, strict=True))
        return replace(rows, sharded=replace(old, refs=refs, sizes=sizes), n=rows.n - count, n_dropped=count)

    return [remainder(rows) if count else rows for rows in tables]
