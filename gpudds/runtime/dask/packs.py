"""A worker's small results share a Dask key, as a key costs about as much as copying a megabyte."""

import gc
import sys
from collections.abc import Container, Iterable
from pickle import PickleBuffer
from types import ModuleType
from typing import Any

import numpy as np
from dask.sizeof import sizeof
from distributed.sizeof import safe_sizeof

from gpudds.runtime.pickling import dumps, loads
from gpudds_kernels.arrays import is_array

MOST_PACK_BYTES = 1 << 22
"""A pack is freed, spilled and moved as one, so this is also the most that one live shard holds back."""

MOST_SAMPLES = 16
MOST_LEAVES = 1 << 10


class Pack(tuple[Any, ...]):
    """Values under one key, with their size."""

    nbytes: int

    def __reduce__(self) -> tuple[Any, ...]:
        """When Dask spills or moves a pack, its arrays must keep their order and stay off other GPUs."""
        return _reopened, (list(map(PickleBuffer, dumps(tuple(self), "a shard"))),), vars(self)


def _reopened(frames: list[Any]) -> Pack:
    return Pack(loads(frames))


sizeof.register(Pack, lambda pack: pack.nbytes)
_SHALLOW = sizeof.dispatch(object), sizeof.dispatch(dict)


def footprint(value: Any, counted: Container[int] = (), leaves: int = MOST_LEAVES) -> int:
    """About how many bytes `value` holds, without its parts whose ids are `counted`.

    Dask does not look inside the classes that it does not know, such as a frame's shard.
    """
    if type(value) is np.ndarray:
        return value.nbytes
    if isinstance(value, ModuleType) or callable(value):
        return 0
    listed = isinstance(value, tuple | list)
    if not listed and sizeof.dispatch(type(value)) not in _SHALLOW:
        return safe_sizeof(value)
    parts = value if listed else gc.get_referents(value)
    if not (parts and leaves):
        return sys.getsizeof(value, 0)
    sample = parts[:: -(-len(parts) // MOST_SAMPLES)]
    leaves //= max(len(sample), 2)
    inside = sum(footprint(part, counted, leaves) for part in sample if id(part) not in counted)
    return sys.getsizeof(value, 0) + inside * len(parts) // len(sample)


def _closed(values: list[Any], nbytes: int) -> Any:
    if len(values) == 1 and is_array(values[0]):
        return values[0]
    pack = Pack(values)
    pack.nbytes = nbytes
    return pack


def in_packs(values: Iterable[Any], inputs: Iterable[Any]) -> list[Any]:
    """The values in order, as packs. An array that would be alone in its pack is left bare.

    A lazy view is not charged for the shard behind it, which is among the stored `inputs`.
    """
    counted = {id(value) for stored in inputs for value in (stored if type(stored) is Pack else [stored])}
    run: list[Any] = []
    packs, total = [], 0
    for value in values:
        nbytes = footprint(value, counted)
        if run and total + nbytes > MOST_PACK_BYTES:
            packs.append(_closed(run, total))
            run, total = [], 0
        run.append(value)
        total += nbytes
    return [*packs, _closed(run, total)]


def length_of(stored: Any) -> int | None:
    return len(stored) if type(stored) is Pack else None


def picked(stored: Any, index: int | None) -> Any:
    return stored if index is None else stored[index]
