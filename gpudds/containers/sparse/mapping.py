"""Work on a sparse array's shards, alone or beside the matching rows of another operand."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpudds.bsp.mapping import map_merge, merge_tiles
from gpudds.containers import layout
from gpudds.containers.conversion import local_data
from gpudds.containers.darray import DArray
from gpudds.containers.sparse.views import grouped_sparse
from gpudds.containers.zipping import zip_tasks
from gpudds.runtime.sharded import Sharded
from gpudds.runtime.sparse_tiles import sparse_tiles
from gpudds.runtime.tiles import as_array
from gpudds.runtime.worker import make_resident
from gpudds_kernels.arrays import Array, to_host
from gpudds_kernels.csr import Csr


def dense_operand(value: Any) -> Any:
    """A DArray as it is, and anything else as an array in this process."""
    return value if isinstance(value, DArray) else as_array(local_data(value)[0])


def gathered(dense: Any) -> np.ndarray:
    """An operand that every shard needs whole."""
    return dense.collect() if isinstance(dense, DArray) else to_host(dense)


def _turned(shard: Any) -> Array:
    return as_array(shard).T


def beside(sharded: Sharded, dense: Any, axis: int) -> Sharded:
    """A dense operand, cut along `axis` to match `sharded`, with that axis first."""
    if not isinstance(dense, DArray):
        return layout.scatter(sharded.backend, dense.T if axis else dense, sharded.sizes, 0, resident=False)
    parts = dense.repartition(sharded.sizes, axis).sharded
    return zip_keep(_turned, parts) if axis else parts


def dense_rows(shard: Any, rows: slice = slice(None)) -> Array:
    return make_resident(as_array(shard[rows]))


def zip_keep(function: Callable[..., Any], *operands: Sharded) -> Sharded:
    """New shards, `function` of the operands' matching shards, left where the first operand's are."""
    first = operands[0]
    first.check_current()
    return replace(first, refs=first.backend.keep(zip_tasks(function, *operands)))


def _either(merge: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    if a is None or b is None:
        return b if a is None else a
    with np.errstate(all="ignore"):
        return merge(a, b)


def merged(summaries: Iterable[Any], merge: Callable[[Any, Any], Any]) -> Any:
    """A shard's summaries as one, or None if it has none."""
    return merge_tiles(summaries, partial(_either, merge))


def _itself(summary: Any, start: int) -> Any:
    return summary


def merge_shards(
    sharded: Sharded, merge: Callable[[Any, Any], Any], summarise: Callable[[Any, int], Any] = _itself
) -> Any:
    """`map_merge`, where None stands for no rows."""
    sharded.check_current()
    return map_merge(sharded, summarise, partial(_either, merge))


def _over_tiles(summarise: Callable[[Csr], Any], merge: Any, shard: Any, start: int) -> Any:
    return merged((summarise(tile) for _, tile in sparse_tiles(shard)), merge)


def merge_all_tiles(sharded: Sharded, summarise: Callable[[Csr], Any], merge: Any) -> Any:
    """Merge `summarise(tile)` over every tile, in a fixed order. No rows give None."""
    return merge_shards(grouped_sparse(sharded), merge, partial(_over_tiles, summarise, merge))
