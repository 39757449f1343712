"""To and from Dask arrays. On the Dask backend, their chunks never pass through the driver."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from math import prod
from typing import Any, NamedTuple, NoReturn
from uuid import uuid4

import numpy as np

from gpudds.containers.conversion import describe_place, local_data
from gpudds.containers.darray import DArray, checked_axis
from gpudds.containers.layout import Shards, reshard, shard_sizes, spans
from gpudds.runtime.backend import Backend, Ref, Task
from gpudds.runtime.errors import WorkerLostError, require
from gpudds.runtime.sharded import Sharded
from gpudds.runtime.tiles import as_array
from gpudds.runtime.worker import make_resident
from gpudds_kernels.arrays import Array, namespace, to_host

_PREFIX = "to_dask-"


def is_dask_array(data: Any) -> bool:
    return isinstance(data, getattr(sys.modules.get("dask.array"), "Array", ()))


class _Facts(NamedTuple):
    """What a chunk turns out to be. A Dask array may not know its size, and may misstate its type."""

    shape: tuple[int, ...]
    dtype: np.dtype
    first_masked: tuple[np.intp, ...] | None


def _inspect(chunk: Any) -> _Facts:
    if isinstance(chunk, np.ma.MaskedArray) and np.ma.is_masked(chunk):
        return _Facts(chunk.shape, chunk.dtype, np.unravel_index(chunk.mask.argmax(), chunk.shape))
    array = local_data(chunk)[0]
    return _Facts(array.shape, array.dtype, None)


def _chunk_sizes(grid: tuple[int, ...], facts: Sequence[_Facts]) -> list[list[int]]:
    """Each chunk's length along each axis, once the chunks are known to fit together and hide nothing."""
    found = dict(zip(np.ndindex(grid), facts, strict=True))
    lengths: list[dict[int, int]] = [{} for _ in grid]
    for index, fact in found.items():
        fitting = tuple(
            known.setdefault(k, n) for known, k, n in zip(lengths, index, fact.shape, strict=False)
        )
        if len(fact.shape) != len(grid) or fact.shape != fitting:
            raise ValueError(f"the Dask array is ragged: its chunk {index} has shape {fact.shape}")
    sizes = [list(known.values()) for known in lengths]
    starts = [[0, *accumulate(along_axis)] for along_axis in sizes]
    masked = [
        [start[k] + int(offset) for start, k, offset in zip(starts, index, fact.first_masked, strict=True)]
        for index, fact in found.items()
        if fact.first_masked is not None
    ]
    if masked:
        place = describe_place(min(masked))
        raise ValueError(f"the data has a masked value at {place}; fill or drop the masked rows first")
    return sizes


def _assemble(grid: tuple[int, ...], dtype: np.dtype, *chunks: Any) -> Array:
    pieces = [make_resident(as_array(local_data(chunk)[0])).astype(dtype, copy=False) for chunk in chunks]
    for axis, count in reversed(list(enumerate(grid))):
        if count > 1:
            groups = spans([count] * (len(pieces) // count))
            pieces = [namespace(pieces[0]).concatenate(pieces[group], axis=axis) for group in groups]
    return pieces[0]


def from_dask(backend: Any, data: Any, shards: Shards, axis: int) -> DArray:
    """Compute `data` on the Dask backend's cluster, and move its rows into shards from worker to worker."""
    if data.ndim == 0:
        raise TypeError("the data must be an array, a list or a table, not a Dask scalar")
    axis, grid = checked_axis(axis, data.ndim), data.numblocks
    # As a recipe, a graph from `to_dask` would keep its source's shards alive.
    repeatable = not any(str(layer).startswith(_PREFIX) for layer in data.dask.layers)
    refs, owners = backend.adopt(list(data.to_delayed().flat), repeatable=repeatable)
    facts = backend.run([Task(owner, _inspect, (ref,)) for ref, owner in zip(refs, owners, strict=True)])
    chunks, dtype = _chunk_sizes(grid, facts), np.result_type(*{fact.dtype for fact in facts})
    shape = tuple(map(sum, chunks))
    sizes = shard_sizes(shards, shape[axis], prod(shape), backend.workers)
    # A strip is the chunks that share a span of `axis`.
    strips = np.moveaxis(np.arange(len(refs)).reshape(grid), axis, 0).reshape(grid[axis], -1)
    assemble = partial(_assemble, (*grid[:axis], 1, *grid[axis + 1 :]), dtype)
    tasks = [Task(owners[strip[0]], assemble, [refs[number] for number in strip]) for strip in strips]
    whole = Sharded(backend, backend.keep(tasks), tuple(chunks[axis]), tuple(task.worker for task in tasks))
    del refs, tasks
    return DArray(reshard(whole, axis, axis, sizes), shape, dtype, axis)


def _on_host(shard: Any, *unused: Any) -> np.ndarray:
    return to_host(as_array(shard))


def _nothing(shard: Any) -> None:
    pass


def _not_on_this_cluster() -> NoReturn:
    raise WorkerLostError(
        "a shard behind this Dask array is lost, or is on another cluster; call to_dask() again, and compute "
        "the result with the backend's client or with threads"
    )


class _Reader:
    """Brings a shard to the driver, for a scheduler that runs there."""

    def __init__(self, backend: Backend, ref: Ref, owner: int, key: str, future: Any) -> None:
        self._backend, self._task, self.key, self._future = (
            backend,
            Task(owner, _on_host, (ref,)),
            key,
            future,
        )

    def __call__(self) -> np.ndarray:
        return self._backend.run([self._task])[0]

    def __dask_tokenize__(self) -> str:
        return self.key

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        # The backend's own cluster already holds this task's key, and so never runs it.
        return partial, (_on_host, self()) if self._future is None else (_not_on_this_cluster,)


def to_dask(x: DArray) -> Any:
    """A graph that any of Dask's schedulers can run. Bare futures would need a default client."""
    array, task = require("dask.array", "dask"), require("dask.task_spec", "dask")
    backend: Any = x.sharded.backend
    backend.check_open()
    name, refs = _PREFIX + uuid4().hex, x.sharded.refs
    futures = backend.futures(refs) if hasattr(backend, "futures") else [None] * len(refs)
    tasks = []
    for k, (ref, owner, future) in enumerate(zip(refs, x.sharded.owners, futures, strict=True)):
        reader = _Reader(backend, ref, owner, f"shard-{name}-{k}" if future is None else future.key, future)
        shard = task.Task(reader.key, reader)
        # With one dependant only, the shard's task would be fused into it and lose its key.
        second = task.Task((f"hold-{name}", k), _nothing, shard.ref())
        index = [k if axis == x.axis else 0 for axis in range(x.ndim)]
        tasks += [shard, second, task.Task((name, *index), _on_host, shard.ref(), second.ref())]
    chunks = [x.shard_sizes if axis == x.axis else (length,) for axis, length in enumerate(x.shape)]
    return array.Array(
        {each.key: each for each in tasks}, name, chunks, meta=np.empty((0,) * x.ndim, x.dtype)
    )
