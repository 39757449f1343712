"""Join the parts that the ranks of a `gd.spmd` block already hold."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpudds.containers.conversion import local_data
from gpudds.containers.creation import asarray
from gpudds.containers.darray import DArray, Names, checked_axis
from gpudds.containers.sparse import shards as csr_shards
from gpudds.containers.sparse.array import SparseArray
from gpudds.runtime.arguments import checked_flag
from gpudds.runtime.in_step import InStep, adopt
from gpudds.runtime.selection import current_backend
from gpudds.runtime.sharded import Sharded
from gpudds.runtime.tiles import as_array
from gpudds_kernels.csr import Csr


class _Part(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    names: Names
    axis: int
    sparse: bool = False

    @property
    def length(self) -> int:
        return self.shape[self.axis]

    def shape_with(self, length: int) -> tuple[int, ...]:
        return (*self.shape[: self.axis], length, *self.shape[self.axis + 1 :])


def _model_part(parts: list[_Part]) -> _Part:
    """A part that all the others match. An empty one matches any."""
    filled = [(rank, part) for rank, part in enumerate(parts) if part.length] or [(0, parts[0])]
    first, model = filled[0]
    for rank, part in filled:
        for what, differs, error in [
            ("axis", part.axis != model.axis, ValueError),
            ("shape", part.shape_with(0) != model.shape_with(0), ValueError),
            ("sparse", part.sparse != model.sparse, TypeError),
            ("dtype", part.dtype != model.dtype, TypeError),
            ("names", part.names != model.names, ValueError),
        ]:
            if differs:
                raise error(
                    f"the parts do not fit together: rank {first}'s has {what} {getattr(model, what)}, "
                    f"but rank {rank}'s has {what} {getattr(part, what)}"
                )
    return model


def from_local(part: Any, axis: int = 0, copy: bool = False) -> DArray:
    """Inside `gd.spmd`, one array of every rank's `part`, in rank order along `axis`. No data travels.

    The parts may differ in length, or be empty. One that is already on its rank's device is viewed, so later
    changes to it show through unless `copy=True`; a sparse one is always copied. Outside `gd.spmd`, `part` is
    the whole array.
    """
    backend = current_backend()
    if not isinstance(backend, InStep):
        return asarray(part, axis=axis, copy=checked_flag("copy", copy) or None)
    array: Any = None

    def describe() -> _Part:
        # As a task, so that one rank's bad part is an error on all.
        nonlocal array
        checked_flag("copy", copy)
        if isinstance(part, DArray):
            raise TypeError("from_local takes this rank's own data, not a DArray")
        if csr_shards.is_sparse_matrix(part):
            array = csr_shards.local_rows(part, checked_axis(axis, 2))
            return _Part(part.shape, array.dtype, None, checked_axis(axis, 2), sparse=True)
        source, names = local_data(part)
        array = as_array(source)
        return _Part(array.shape, array.dtype, names, checked_axis(axis, array.ndim))

    parts = backend.run_own(describe)
    model = _model_part(parts)
    sizes = tuple(each.length for each in parts)
    if model.sparse:
        rows = array if sizes[backend.rank] else Csr.zeros((0, model.shape[1 - model.axis]), model.dtype)
        refs = backend.keep_own(partial(csr_shards.placed, True, rows))
        sharded = Sharded(backend, refs, sizes, tuple(range(len(sizes))))
        return SparseArray(sharded, model.shape_with(sum(sizes)), model.dtype, model.axis)
    if not sizes[backend.rank]:
        array = np.empty(model.shape_with(0), model.dtype)
    sharded = Sharded(backend, backend.keep_own(partial(adopt, array, copy)), sizes, tuple(range(len(sizes))))
    return DArray(sharded, model.shape_with(sum(sizes)), model.dtype, model.axis, model.names)
