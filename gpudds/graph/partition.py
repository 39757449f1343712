"""One peer's run of vertices, and the slots in which it keeps values for the ends of their edges."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from gpudds.runtime.caching import cached_property
from gpudds_kernels.arrays import Array, namespace
from gpudds_kernels.csr import Csr
from gpudds_kernels.graph_operations import Spreader, distinct, numbered, spreader

SLOTS_PER_ITEM = 2
"""With no more vertices in the graph than this many for each of its own edges and vertices, a peer has a slot
for every one, which spares it renumbering the edges."""

T = TypeVar("T")


class lazy(cached_property[T]):
    """Without Python 3.11's lock, which all instances share: it would make the peers take turns."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        return vars(instance).setdefault(self.attrname, self.func(instance))


class Partition:
    """Slots follow the order of the vertices' numbers, so the peer's own are a run of them."""

    def __init__(self, rows: Csr, bounds: Sequence[int], rank: int) -> None:
        """Peer r has the vertices from `bounds[r]` up to `bounds[r + 1]`."""
        self.rows, self.xp, self.rank = rows, namespace(rows), rank
        self.order, self.first, self.count = bounds[-1], bounds[rank], len(rows)
        self.starts = bounds[:-1]
        self._bounds = bounds
        self._compact = self.order > SLOTS_PER_ITEM * (rows.nnz + self.count)

    def by_owner(self, vertices: Array) -> list[slice]:
        """Each peer's run of some sorted vertices."""
        cuts = self.xp.searchsorted(vertices, self.xp.asarray(self._bounds, np.int32))
        return [slice(*ends) for ends in pairwise(cuts.tolist())]

    @lazy
    def reached(self) -> list[Array]:
        """By owner, the vertices at which this peer's edges end."""
        vertices = distinct(self.rows.indices, self.order)
        return [vertices[span] for span in self.by_owner(vertices)]

    @lazy
    def _vertices(self) -> Array:
        own = self.xp.arange(self.first, self.first + self.count, dtype=np.int32)
        return self.xp.concatenate([*self.reached[: self.rank], own, *self.reached[self.rank + 1 :]])

    @lazy
    def own(self) -> slice:
        """The slots of this peer's vertices."""
        first = sum(map(len, self.reached[: self.rank])) if self._compact else self.first
        return slice(first, first + self.count)

    def own_part(self, table: Array) -> Array:
        """This peer's vertices' items, from those of all slots, which they do not keep in memory."""
        return table if len(table) == self.count else table[self.own].copy()

    def slots_of(self, vertices: Array) -> Array:
        return numbered(vertices, self._vertices, self.order) if self._compact else vertices

    def vertices_in(self, slots: Array) -> Array:
        return self._vertices[slots] if self._compact else slots

    @lazy
    def reached_slots(self) -> list[Array]:
        return [self.slots_of(vertices) for vertices in self.reached]

    @lazy
    def spreader(self) -> Spreader:
        return spreader(self.edges)

    @lazy
    def edges(self) -> Csr:
        """The rows, with slots for columns."""
        rows = self.rows
        if not self._compact:
            return rows
        return Csr(rows.data, self.slots_of(rows.indices), rows.indptr, len(self._vertices))
