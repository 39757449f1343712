"""Read lazy shards into their workers' memory: all of them, or as much as fits."""

import platform
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpudds.containers.frames import FrameRows
from gpudds.containers.lazy import LazyRows, block_rows, blocks, row_bytes
from gpudds.runtime.backend import Task
from gpudds.runtime.in_step import read_only
from gpudds.runtime.sharded import Sharded
from gpudds.runtime.tiles import as_array
from gpudds.runtime.worker import current_device, make_resident
from gpudds_kernels.arrays import CPU, KERNEL_DTYPES, Array, device_namespace, namespace


def resident(shard: Any, first_row: int = 0) -> Array:
    """A whole shard on this worker's device. The rows of a file pass through the host a block at a time."""
    if current_device() == CPU or not isinstance(shard, LazyRows) or not len(shard):
        return read_only(make_resident(as_array(shard)))
    out = device_namespace(current_device()).empty(shard.shape, shard.dtype)
    for start, stop in blocks(0, len(shard), block_rows(shard)):
        out[start:stop] = make_resident(as_array(shard[start:stop]))
    return out


class _PartlyHeld:
    """A shard whose first rows are on the device, and whose others are still read on demand."""

    def __init__(self, head: Array, shard: Any) -> None:
        self._head, self._shard = head, shard
        self.shape, self.dtype = shard.shape, shard.dtype

    def __getitem__(self, key: slice) -> Any:
        (start, stop, step), held = key.indices(self.shape[0]), len(self._head)
        if step != 1 or start >= held:
            return self._shard[key]
        if stop <= held:
            return self._head[start:stop]
        return namespace(self._head).concatenate([self._head[start:], resident(self._shard[held:stop])])


def free_bytes() -> int:
    """What this worker's device has left, within its container's limit."""
    if (device := current_device()) != CPU:
        cupy = device_namespace(device)
        return cupy.cuda.Device().mem_info[0] + cupy.get_default_memory_pool().free_bytes()
    from psutil import Process, virtual_memory

    free = virtual_memory().available
    with suppress(OSError, ValueError):
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()) - Process().memory_info().rss)
    return max(free, 0)


def _is_away(shard: Any) -> bool:
    """Whether each pass would read the rows from a file, or send them from the host to a GPU."""
    on_host = isinstance(shard, np.ndarray | FrameRows) and shard.dtype in KERNEL_DTYPES
    return isinstance(shard, LazyRows) or (on_host and current_device() != CPU)


def _room(shard: Any) -> tuple[tuple[str, str], int, int]:
    """The memory that a shard would go to, the bytes that it needs, and the bytes that are free there."""
    needed = row_bytes(shard) * shard.shape[0] if _is_away(shard) else 0
    return (platform.node(), current_device()), needed, free_bytes() if needed else 0


def _held_share(share: float, shard: Any) -> Any:
    rows = int(share * shard.shape[0])
    if not _is_away(shard) or not rows:
        return shard
    return resident(shard) if share >= 1 else _PartlyHeld(resident(shard[:rows]), shard)


def persist_what_fits(sharded: Sharded, share: float = 0.5) -> Sharded:
    """For work of many passes: hold as many lazy or host rows as fit in `share` of the free memory."""
    backend, placed = sharded.backend, list(zip(sharded.owners, sharded.refs, strict=True))
    rooms = backend.run([Task(owner, _room, (ref,)) for owner, ref in placed])
    needs: Counter[tuple[str, str]] = Counter()
    for memory, needed, _ in rooms:
        needs[memory] += needed
    if not needs.total():
        return sharded
    shares = [float(np.minimum(share * free / max(needs[memory], 1), 1)) for memory, _, free in rooms]
    tasks = [
        Task(owner, partial(_held_share, s), (ref,)) for s, (owner, ref) in zip(shares, placed, strict=True)
    ]
    return replace(sharded, refs=backend.keep(tasks))
