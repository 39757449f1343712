"""What the models share in reading their data, and in giving back a result for each row."""

from dataclasses import replace
from numbers import Real
from operator import or_
from typing import Any

import numpy as np

from gpudds.bsp.mapping import map_merge
from gpudds.containers.darray import DArray
from gpudds.containers.dask_arrays import is_dask_array
from gpudds.containers.grouping import grouped
from gpudds.containers.observations import Observations
from gpudds.runtime.sharded import Distributed
from gpudds.runtime.worker import current_device
from gpudds_kernels.arrays import CPU


def _is_far(shard: Any, first_row: int) -> bool:
    return getattr(shard, "on_disk", False) or current_device() != CPU


def held(rows: Observations) -> Observations:
    """Hold what fits of rows that each pass would read from a file, compute or send to a GPU."""
    if isinstance(rows.original, np.ndarray) and set(rows.sharded.backend.devices) == {CPU}:
        return rows
    return rows.persisted() if map_merge(rows.sharded, _is_far, or_) else rows


def coarse(rows: Observations) -> Observations:
    """With many small shards read as a few. `sharded_like` cuts a result up again."""
    return rows if rows.sparse else replace(rows, sharded=grouped(rows.sharded, rows.p))


def for_each_row(values: Any, rows: Observations) -> Any:
    """A single number stands for every row."""
    return np.full(rows.n, values) if isinstance(values, Real) else values


def is_sharded(data: Any) -> bool:
    return isinstance(data, Distributed) or is_dask_array(data)


def sharded_like(original: Any, result: DArray) -> Any:
    """A result for each row of sharded data, in that data's kind and, if it is split by rows, its shards."""
    if is_dask_array(original):
        sizes = original.chunks[0]  # They may be unknown.
        return (result.repartition(sizes) if sum(sizes) == len(result) else result).to_dask()
    return result if original.axis else result.repartition(original.sharded.sizes)
