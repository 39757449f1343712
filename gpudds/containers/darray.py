"""The distributed array."""

from collections.abc import Hashable
from functools import partial
from math import prod
from typing import Any, NoReturn, TypeAlias

import numpy as np

from gpudds.bsp.mapping import map_keep, shard_tasks
from gpudds.containers.brief import run_brief
from gpudds.containers.display import html_summary, text_summary
from gpudds.containers.layout import Shards, along, by_columns, is_small, reshard, shard_sizes
from gpudds.containers.numpy_protocol import NumPyProtocol
from gpudds.containers.persisting import resident
from gpudds.containers.pieces import Part, parts
from gpudds.runtime.arguments import checked_integer
from gpudds.runtime.in_step import InStep, read_only
from gpudds.runtime.sharded import Distributed, Sharded
from gpudds.runtime.tiles import as_array
from gpudds_kernels.arrays import Array, activated, device_namespace, to_device, to_host

Names: TypeAlias = tuple[Hashable, ...] | None


def checked_axis(axis: int, ndim: int) -> int:
    return checked_integer("axis", axis, -ndim, ndim - 1) % ndim


def _on_host(shard: Any, start: int) -> np.ndarray:
    return to_host(as_array(shard))


def _copy_into(out: np.ndarray, axis: int, shard: Any, start: int) -> None:
    out[along(axis, slice(start, start + shard.shape[axis]))] = _on_host(shard, start)


class DArray(NumPyProtocol, Distributed):
    """An immutable array, split along one axis into shards that live on the workers. See `gd.asarray`."""

    def __init__(
        self, sharded: Sharded, shape: tuple[int, ...], dtype: np.dtype, axis: int = 0, names: Names = None
    ) -> None:
        self.sharded = sharded
        self.shape = shape
        self.dtype = dtype
        self.axis = axis
        self.names = names
        """The columns' names, if the data came with any."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def shard_sizes(self) -> tuple[int, ...]:
        """Each shard's length along `axis`."""
        return self.sharded.sizes

    @property
    def devices(self) -> tuple[str, ...]:
        """Each shard's device."""
        return tuple(self.sharded.backend.devices[owner] for owner in self.sharded.owners)

    def __len__(self) -> int:
        return self.shape[0]

    def collect(self) -> np.ndarray:
        """Gather the whole array into a new NumPy array."""
        sharded, backend = self.sharded, self.sharded.backend
        if not backend.shares_memory or is_small(self.nbytes // len(sharded.sizes)):
            return np.concatenate(run_brief(backend, shard_tasks(sharded, _on_host)), axis=self.axis)
        order: Any = "F" if by_columns(sharded.refs[0]) else "C"
        out = np.empty(self.shape, self.dtype.newbyteorder("="), order)
        backend.run(shard_tasks(sharded, partial(_copy_into, out, self.axis)))
        return out

    def local(self) -> Array:
        """Inside `gd.spmd`, this rank's part, on its device, with no communication. Elsewhere, `collect`."""
        backend = self.sharded.backend
        if not isinstance(backend, InStep):
            return self.collect()
        backend.check_open()
        device = backend.devices[backend.rank]
        xp, held = device_namespace(device), zip(self.sharded.refs, self.sharded.owners, strict=True)
        parts = [
            to_device(as_array(backend.value(ref)), device) for ref, owner in held if owner == backend.rank
        ]
        with activated(device):
            if not parts:
                return xp.empty((*self.shape[: self.axis], 0, *self.shape[self.axis + 1 :]), self.dtype)
            return read_only(parts[0]) if len(parts) == 1 else xp.concatenate(parts, axis=self.axis)

    def repartition(self, shards: Shards = None, axis: int | None = None) -> "DArray":
        """The same values in other shards: a count, or each one's size along `axis`."""
        self.sharded.check_current()
        axis = self.axis if axis is None else checked_axis(axis, self.ndim)
        sizes = shard_sizes(shards, self.shape[axis], self.size, self.sharded.backend.workers)
        if (axis, sizes) == (self.axis, self.shard_sizes):
            return self
        return DArray(reshard(self.sharded, self.axis, axis, sizes), self.shape, self.dtype, axis, self.names)

    def parts(self) -> list[Part]:
        """A handle on each shard, for `dmapply` and `from_parts`."""
        return parts(self)

    def persist(self) -> "DArray":
        """The same array, with any rows that are still in files read onto their workers' devices."""
        self.sharded.check_current()
        return DArray(map_keep(self.sharded, resident), self.shape, self.dtype, self.axis, self.names)

    def to_dask(self) -> Any:
        """A Dask array with a NumPy chunk for each shard. Nothing moves until it is computed."""
        from gpudds.containers.dask_arrays import to_dask

        return to_dask(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("a DArray cannot become a NumPy array without a copy")
        return np.asarray(self.collect(), dtype)

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a DArray lives on its workers and cannot be pickled; collect() gathers it into NumPy"
        )

    def _facts(self) -> dict[str, Any]:
        return {"shape": self.shape, "dtype": self.dtype, **({"axis": self.axis} if self.axis else {})}

    def __repr__(self) -> str:
        return text_summary("DArray", self._facts(), self.sharded, self.names)

    def _repr_html_(self) -> str:
        return html_summary(repr(self).partition("(")[0], self._facts(), self.sharded, self.names)
