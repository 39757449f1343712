"""Results with a value for each row, in the kind of the user's data."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gpudds.bsp.mapping import map_keep, shard_tasks
from gpudds.containers.conversion import like_input
from gpudds.containers.darray import DArray
from gpudds.containers.dlpack import home_device
from gpudds.containers.frames import is_frame
from gpudds.models.glm.shards import Part, linear_predictor
from gpudds.models.reading import is_sharded, sharded_like
from gpudds.runtime.selection import inline_backend
from gpudds.runtime.sharded import Sharded
from gpudds_kernels.arrays import Array, activated, device_namespace, to_device
from gpudds_kernels.glm_operations import Model, row_values

Fitted = tuple[Array, Array, Array | None]
"""A shard's linear predictor, response and weights."""


def _moved(device: str, values: Any, first_row: int) -> Any:
    if isinstance(values, tuple):
        return tuple(_moved(device, each, first_row) for each in values)
    return None if values is None else to_device(values, device)


def brought_home(sharded: Sharded, original: Any) -> Sharded:
    """Vectors, or tuples of them, moved to where the user's data is, unless that is sharded too."""
    if is_sharded(original):
        return sharded
    home, backend, pieces = home_device(original), sharded.backend, sharded.refs
    if not backend.shares_memory or set(backend.devices) != {home}:
        sent = backend.run(shard_tasks(sharded, partial(_moved, home if backend.shares_memory else "cpu")))
        pieces = [_moved(home, piece, 0) for piece in sent]
    return Sharded(inline_backend(home), pieces, sharded.sizes, (0,) * len(pieces))


def like_rows(vectors: Sharded, original: Any, name: str) -> Any:
    """The shards as one vector, of the kind of the user's data."""
    result = brought_home(vectors, original)
    if is_sharded(original):
        return sharded_like(original, DArray(result, (sum(result.sizes),), np.dtype(np.float64)))
    with activated(home := home_device(original)):
        whole = result.refs[0] if len(result.refs) == 1 else device_namespace(home).concatenate(result.refs)
    return (
        like_input(original, whole[:, None], [name])[name]
        if is_frame(original)
        else like_input(original, whole, [name])
    )


def _fitted(origin: np.ndarray, coef: np.ndarray, part: Part, first_row: int) -> Fitted:
    y, weights, offset = part.response
    return linear_predictor(part.x, origin, coef, offset, len(y)), y, weights


def _values(model: Model, what: int | None, fitted: Fitted, first_row: int) -> Array:
    return fitted[0].copy() if what is None else row_values(*fitted, model, what)


@dataclass(frozen=True)
class FittedRows:
    """Two or three values a row, from which every residual follows. The design is not read again."""

    sharded: Sharded
    original: Any

    @classmethod
    def of(cls, parts: Sharded, origin: np.ndarray, coef: np.ndarray, original: Any) -> "FittedRows":
        return cls(brought_home(map_keep(parts, partial(_fitted, origin, coef)), original), original)

    def values(self, model: Model, what: int | None, name: str) -> Any:
        """`what` is for `row_values`, or None for the linear predictor."""
        self.sharded.backend.check_open()
        return like_rows(map_keep(self.sharded, partial(_values, model, what)), self.original, name)
