"""Make distributed arrays from the caller's data."""

from typing import Any

import numpy as np

from gpudds.bsp.mapping import map_keep
from gpudds.containers.conversion import local_data
from gpudds.containers.darray import DArray, checked_axis
from gpudds.containers.dask_arrays import from_dask, is_dask_array
from gpudds.containers.layout import Shards, scatter, shard_sizes
from gpudds.containers.pieces import HasParts, Part
from gpudds.containers.sparse.array import SparseArray, from_sparse
from gpudds.containers.sparse.shards import is_sparse_matrix
from gpudds.runtime.arguments import checked_flag
from gpudds.runtime.in_step import read_only
from gpudds.runtime.selection import current_backend
from gpudds.runtime.tiles import as_array
from gpudds_kernels.arrays import CPU, Array, activated, device_of


def _copy_shard(shard: Any, start: int) -> Array:
    return as_array(shard).copy()


def _from_distributed(x: DArray, shards: Shards, axis: int, copy: bool | None) -> DArray:
    x.sharded.check_current()
    axis = checked_axis(axis, x.ndim)
    result = x if shards is None and axis == x.axis else x.repartition(shards, axis)
    if copy is False and result is not x:
        raise ValueError("copy=False, but a new layout needs a copy")
    if copy and isinstance(result, SparseArray):
        return result.copy()
    return DArray(map_keep(result.sharded, _copy_shard), x.shape, x.dtype, axis, x.names) if copy else result


def asarray(data: Any, shards: Shards = None, axis: int = 0, copy: bool | None = None) -> DArray:
    """Split `data` along `axis` and place the shards on the current backend's workers.

    `data` is a NumPy, CuPy or Dask array, a DLPack tensor, a list, or a pandas, Polars or Arrow table.
    `shards` is a count or each shard's size (0 is allowed); by default each worker gets one, and small data
    stays whole. A SciPy or CuPy sparse matrix gives a `SparseArray`, which is a view only with `copy=False`.

    A shard that stays on the data's own device is a view, so later changes to `data` show through.
    `copy=True` prevents that, and `copy=False` raises if a copy cannot be avoided.
    """
    copy = None if copy is None else checked_flag("copy", copy)
    if isinstance(data, HasParts):
        data = data.to_darray()
    if isinstance(data, DArray):
        return _from_distributed(data, shards, axis, copy)
    if is_sparse_matrix(data):
        return from_sparse(data, shards, axis, copy is not False)
    backend = current_backend()
    if is_dask_array(data):
        if copy is False:
            raise ValueError("copy=False, but a Dask array's chunks have to be copied into shards")
        if hasattr(backend, "adopt"):
            return from_dask(backend, data, shards, axis)
        data = data.compute()
    source, names = local_data(data)
    array = as_array(source)
    axis = checked_axis(axis, array.ndim)
    sizes = shard_sizes(shards, array.shape[axis], array.size, backend.workers)
    home = device_of(array)
    viewed = [backend.shares_memory and device == home for device in backend.devices[: len(sizes)]]
    if copy is False and not (all(viewed) and _is_view_of(array, data)):
        raise ValueError(f"copy=False, but placing this {type(data).__name__} on {backend!r} needs a copy")
    if copy and any(viewed):
        with activated(home):
            array = array.copy(order="K")
    sharded = scatter(backend, read_only(array), sizes, axis, resident=not all(viewed))
    return DArray(sharded, array.shape, array.dtype, axis, names)


def _is_view_of(array: Array, data: Any) -> bool:
    """A conversion that copies gives other memory the second time."""
    return (
        device_of(array) != CPU or np.may_share_memory(array, as_array(local_data(data)[0])) or not array.size
    )


def collect(x: Any) -> Any:
    """Gather a distributed container into this process."""
    if not isinstance(x, DArray | HasParts | Part):
        raise TypeError(f"collect takes a distributed container, not {type(x).__name__}")
    return x.collect()
