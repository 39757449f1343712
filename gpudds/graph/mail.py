"""Messages between vertices, combined on their senders and carried in whole arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpudds.graph.partition import Partition, lazy
from gpudds_kernels import graph_operations as kernels
from gpudds_kernels.arrays import Array, namespace
from gpudds_kernels.sparse_operations import entry_rows

Batch = tuple[Array, Array]
"""int32 positions among the receiving peer's vertices, and a message for each."""

Letters = tuple[Array | None, list[Array], list[Batch]]
"""From one peer to another. The first item is the positions at which the sender's edges end, and is sent only
once; the second has the messages for all of those, and the third any others."""


def _by_column(function: Callable[[Array], Array], values: Array) -> Array:
    """Apply a function of contiguous vectors to a vector, or to each column of a matrix."""
    if values.ndim == 1 and values.flags.c_contiguous:
        return function(values)
    xp = namespace(values)
    if values.ndim == 1:
        return function(xp.ascontiguousarray(values))
    return xp.stack([function(xp.ascontiguousarray(column)).copy() for column in values.T], axis=1)


def _joined(batches: Sequence[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    keys, values = map(namespace(batches[0][0]).concatenate, zip(*batches, strict=True))
    return keys, values


def _in_order(batches: Sequence[Batch], how: int | None, bound: int) -> Batch:
    """Several batches as one, by rising receiver. With `how`, a receiver's messages become one."""
    xp, (keys, values) = namespace(batches[0][0]), _joined(batches)
    if (keys[1:] > keys[:-1]).all():
        return keys, values
    if how is not None and bound <= kernels.TABLE_PER_KEY * len(keys):
        present = kernels.distinct(keys, bound)
        groups = kernels.numbered(keys, present, bound)
    else:
        # Several times as fast as NumPy's stable argsort.
        packed = xp.sort((keys.astype(np.uint64) << 33) | xp.arange(len(keys), dtype=np.uint64))
        keys, values = (packed >> 33).astype(np.int32), values[(packed & (2**33 - 1)).view(np.int64)]
        firsts = xp.concatenate([xp.ones(1, bool), keys[1:] != keys[:-1]])
        if how is None or firsts.all():
            return keys, values
        present, groups = keys[firsts], firsts.cumsum(dtype=np.int32) - 1
    return present, _by_column(lambda each: kernels.folded_groups(each, groups, len(present), how), values)


def _common_form(one: Array | None, other: Array) -> Array:
    """An empty host array with the type and width that can hold the messages of both."""
    if one is None:
        return np.empty((0, *other.shape[1:]), other.dtype)
    if one.shape[1:] != other.shape[1:]:
        raise ValueError(
            f"a superstep's messages must all have one shape, not {one.shape[1:]} and {other.shape[1:]}"
        )
    return np.empty((0, *other.shape[1:]), np.promote_types(one.dtype, other.dtype))


class Inbox:
    """What one superstep's senders sent to a peer's vertices."""

    def __init__(
        self, part: Partition, how: int | None, form: np.ndarray, whole: list[Array], batches: list[Batch]
    ) -> None:
        """`whole` holds the peer's own messages along all edges, with an item for every vertex.

        No receiver comes twice in a batch, unless there is nothing else, or no `how`.
        """
        self._part, self._how, self._form, self._whole = part, how, form, whole
        self._batches = [(places, values.astype(form.dtype, copy=False)) for places, values in batches]

    def _own_places(self) -> Array:
        return self._part.reached[self._part.rank] - self._part.first

    @lazy
    def received(self) -> Array:
        flags = self._part.xp.zeros(self._part.count, bool)
        if self._whole:
            flags[self._own_places()] = True
        for places, _ in self._batches:
            flags[places] = True
        return flags

    @lazy
    def combined(self) -> Array:
        """Each vertex's messages, folded: first this peer's own along all edges, then the rest by sender."""
        xp, how, form, batches = self._part.xp, self._how, self._form, self._batches
        if how is None:
            raise ValueError("with combiner=None a vertex may have many messages; read them from `inbox`")
        whole, count = self._whole, self._part.count
        if len(batches) == 1 and not whole:
            [(places, values)] = batches
            return _by_column(lambda each: kernels.folded_groups(each, places, count, how), values)
        if len(whole) == 1 and whole[0].dtype == form.dtype:
            out = whole[0]
            if not batches:
                return out
        else:
            out = xp.full((count, *form.shape[1:]), kernels.neutral(how, form.dtype), form.dtype)
            places = self._own_places() if whole else None
            batches = [*((places, each[places].astype(form.dtype)) for each in whole), *batches]
        columns = [out] if out.ndim == 1 else [xp.ascontiguousarray(column) for column in out.T]
        for places, values in batches:
            for column, part in zip(columns, [values] if out.ndim == 1 else values.T, strict=True):
                kernels.fold_at(column, places, xp.ascontiguousarray(part), how)
        return out if out.ndim == 1 else xp.stack(columns, axis=1)

    @lazy
    def listed(self) -> Batch:
        xp = self._part.xp
        if self._whole:
            places = xp.flatnonzero(self.received).astype(np.int32)
            return places, self.combined[places]
        if not self._batches:
            return xp.empty(0, np.int32), xp.asarray(self._form)
        return _in_order(self._batches, self._how, self._part.count)


class Post:
    """Takes a peer's messages through a superstep, and sorts those that arrive."""

    def __init__(self, part: Partition, how: int | None, form: np.ndarray) -> None:
        self._part, self._how, self._last_form = part, how, form
        self._introduced = False
        self._ends: dict[int, Array] = {}
        self._start_superstep()

    def _start_superstep(self) -> None:
        self.form: np.ndarray | None = None
        self.sent = False
        self._whole: list[Array] = []
        self._spread: list[list[Array]] = [[] for _ in self._part.starts]
        self._addressed: list[Batch] = []

    def send_to(self, vertices: Array, values: Array) -> None:
        """It keeps both arrays until the superstep ends."""
        self.form = _common_form(self.form, values)
        if len(vertices):
            self.sent = True
            self._addressed.append((vertices, values))

    def send_along(self, values: Array, senders: Array | None, per_edge: Array | None, added: bool) -> None:
        """Send a row of `values` along each edge of the `senders`, which are flags, or None for all."""
        part = self._part
        if senders is None and self._how is not None and part.rows.nnz:
            return self._send_along_all(values, self._how, per_edge, added)
        if senders is None:
            edges, sources = slice(None), entry_rows(part.rows)
        else:
            edges, sources = kernels.edges_of(part.rows, senders.nonzero()[0])
        values = values[sources]
        if per_edge is not None:
            items = per_edge[edges] if values.ndim == 1 else per_edge[edges][:, None]
            values = values + items if added else values * items
        return self.send_to(part.rows.indices[edges], values)

    def _send_along_all(self, values: Array, how: int, per_edge: Array | None, added: bool) -> None:
        part = self._part
        self.form, self.sent = _common_form(self.form, values), True
        totals = _by_column(lambda each: part.spreader(each, how, per_edge, added), values)
        self._whole.append(part.own_part(totals))
        for rank, spread in enumerate(self._spread):
            if rank != part.rank and len(slots := part.reached_slots[rank]):
                spread.append(kernels.taken(totals, slots) if totals.ndim == 1 else totals[slots])

    def outgoing(self) -> list[Letters]:
        """What to send each peer."""
        part, letters = self._part, []
        if self._addressed:
            vertices, values = _in_order(self._addressed, self._how, part.order)
            spans = part.by_owner(vertices)
        for rank, (first, spread) in enumerate(zip(part.starts, self._spread, strict=True)):
            ends = part.reached[rank] - first if spread and not self._introduced else None
            addressed = self._addressed and spans[rank].start < spans[rank].stop
            batches = [(vertices[spans[rank]] - first, values[spans[rank]])] if addressed else []
            letters.append((ends, spread, batches))
        self._introduced |= bool(self._whole)
        return letters

    def deliver_alone(self) -> Inbox:
        """With no other peers, messages need no sorting by owner."""
        batches = self._addressed
        if batches:
            batches = [_in_order(batches, self._how, self._part.order) if self._whole else _joined(batches)]
        return self._inbox(self.form, batches)

    def deliver(self, incoming: Sequence[Letters], forms: Sequence[Any]) -> Inbox:
        """Take every peer's letters and `form`, by rank, and start the next superstep."""
        batches, form = [], None
        for rank, (ends, spread, addressed) in enumerate(incoming):
            if ends is not None:
                self._ends[rank] = ends
            batches += [*((self._ends[rank], values) for values in spread), *addressed]
        for theirs in forms:
            if theirs is not None:
                form = theirs if form is None else _common_form(form, theirs)
        return self._inbox(form, batches)

    def _inbox(self, form: np.ndarray | None, batches: list[Batch]) -> Inbox:
        self._last_form = self._last_form if form is None else form
        inbox = Inbox(self._part, self._how, self._last_form, self._whole, batches)
        self._start_superstep()
        return inbox
