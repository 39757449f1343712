"""What a vertex program sees: one worker's vertices, as whole arrays."""

from collections.abc import Callable, Mapping
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from gpudds.bsp.operators import Operator
from gpudds.bsp.packing import Packer, Surrendered, opened, own_copy
from gpudds.bsp.peer import Peer
from gpudds.graph.mail import Post
from gpudds.graph.partition import Partition, lazy
from gpudds.runtime.in_step import read_only
from gpudds_kernels.arrays import KERNEL_DTYPES, Array, is_array, is_cuda
from gpudds_kernels.sparse_operations import entry_rows, lengths, totals

Fold = Callable[[Any, Any], Any]


@cache
def _message_type(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.int64 if np.can_cast(dtype, np.int64) else np.float64)


def _shielded(array: Array) -> Array:
    """CuPy has no read-only arrays, so only a copy protects the shard."""
    return array.copy() if is_cuda(array) else read_only(array)


class Vertices:
    """One worker's run of vertices in one superstep. Its arrays are on that worker's device.

    A vertex's position is its place in these arrays, and its id is its row in the adjacency matrix.
    """

    def __init__(
        self, peer: Peer, part: Partition, values: Any, how: int | None, aggregators: Mapping[str, Fold]
    ) -> None:
        self.peer, self.partition = peer, part
        self.xp: ModuleType = peer.xp
        self.order = part.order
        """The number of vertices in the whole graph."""
        self.values = values
        """Each vertex's value: an array with a row for each, or a dict of such arrays."""
        self.superstep = 0
        self._aggregators, self._packer = aggregators, Packer(stage=False)
        self._contributions: dict[str, Any] = {}
        self.aggregated = self._aggregated([])
        """By name, each aggregator's result from the previous superstep."""
        like = np.empty(0) if isinstance(values, dict) else values
        self._post = Post(part, how, np.empty((0, *like.shape[1:]), _message_type(like.dtype)))
        self._inbox = self._post.deliver_alone()
        # Each of these is flags, or one flag for all, so that a quiet superstep takes no time per vertex.
        self._stayed: Any = True
        self._halting: Any = False

    def __len__(self) -> int:
        return self.partition.count

    @lazy
    def ids(self) -> Array:
        return self.xp.arange(self.partition.first, self.partition.first + len(self), dtype=np.int64)

    @lazy
    def out_degree(self) -> Array:
        return lengths(self.partition.rows, 1)

    @lazy
    def out_weight(self) -> Array:
        """The float64 sum of the weights of each vertex's outgoing edges."""
        return totals(self.partition.rows, 1, np.dtype(np.float64))

    @lazy
    def sources(self) -> Array:
        """For each outgoing edge, the position of the vertex that it leaves."""
        return entry_rows(self.partition.rows)

    @lazy
    def targets(self) -> Array:
        """For each outgoing edge, the id of the vertex at which it ends."""
        return _shielded(self.partition.rows.indices)

    @lazy
    def weights(self) -> Array:
        return _shielded(self.partition.rows.data)

    @property
    def messages(self) -> Array:
        """Each vertex's combined messages. With none it has 0, or the value that loses to any other."""
        return self._inbox.combined

    @property
    def received(self) -> Array:
        """Which vertices have a message."""
        return self._inbox.received

    @property
    def inbox(self) -> tuple[Array, Array]:
        """The messages as a list: their receivers' positions, in rising order, and their values."""
        return self._inbox.listed

    @property
    def active(self) -> Array:
        """Which vertices did not vote to halt, or have a message since."""
        if isinstance(self._stayed, bool):
            return self.xp.ones(len(self), bool) if self._stayed else self.received.copy()
        return self._stayed | self.received

    def _rows(self, name: str, values: Any, count: int, what: str) -> Array:
        """`values` as a numeric array of `count` rows. A scalar serves for all."""
        array = self.xp.asarray(values)
        if array.dtype.kind not in "biuf":
            raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
        if array.ndim == 0:
            return self.xp.broadcast_to(array, (count,)).copy()
        if len(array) != count:
            raise ValueError(f"{name} must have a row for each of the {count} {what}, not {len(array)}")
        return array

    def _flags(self, where: Any) -> Any:
        if isinstance(where, bool | np.bool_):
            return bool(where)
        flags = self._rows("where", where, len(self), "vertices on this worker")
        if flags.dtype != bool or flags.ndim != 1:
            raise TypeError(f"where must be a flag for each vertex, not {flags.dtype} of shape {flags.shape}")
        return flags

    def _as_messages(self, values: Any, count: int, what: str, copy: bool) -> Array:
        array = self._rows("the messages", values, count, what)
        if array.ndim > 2 or 0 in array.shape[1:]:
            raise ValueError(f"a message must be a number or a vector, not of the shape {array.shape[1:]}")
        if array.dtype == np.uint64:
            raise TypeError(
                "messages travel as int64 or float64, and neither holds every uint64; convert them"
            )
        return array.astype(_message_type(array.dtype), copy=copy)

    def _per_edge(self, name: str, items: Any) -> Array:
        if items is vars(self).get("weights") and self.xp is np:
            return self.partition.rows.data
        array = self._rows(name, items, self.partition.rows.nnz, "edges on this worker")
        if array.ndim != 1:
            raise ValueError(f"{name} must have one number for each edge, not the shape {array.shape}")
        return self.xp.ascontiguousarray(array, array.dtype if array.dtype in KERNEL_DTYPES else np.float64)

    def send(self, values: Any, where: Any = True, *, times: Any = None, plus: Any = None) -> None:
        """Each active vertex for which `where` holds sends its item of `values` along its outgoing edges.

        On the way it is multiplied by its edge's item of `times`, or added to that of `plus`, in float64.
        """
        if times is not None and plus is not None:
            raise ValueError("pass times or plus, not both")
        values = self._as_messages(values, len(self), "vertices on this worker", copy=False)
        name, per_edge = ("times", times) if plus is None else ("plus", plus)
        if per_edge is not None:
            values, per_edge = values.astype(np.float64, copy=False), self._per_edge(name, per_edge)
        senders = self._flags(where)
        if senders is False:
            return self._post.send_to(values[:0], values[:0])
        if self._stayed is not True:
            senders = self.active & senders
        everyone = senders is True or bool(senders.all())
        return self._post.send_along(values, None if everyone else senders, per_edge, plus is not None)

    def send_to(self, ids: Any, values: Any) -> None:
        """Send `values[k]` to the vertex `ids[k]`, which need not be a neighbour."""
        ids = self.xp.asarray(ids)
        if ids.ndim != 1 or (len(ids) and ids.dtype.kind not in "iu"):
            raise TypeError(f"ids must be a vector of integers, not {ids.dtype} of shape {ids.shape}")
        for end in (int(ids.min()), int(ids.max())) if len(ids) else ():
            if not 0 <= end < self.order:
                raise ValueError(f"there is no vertex {end} to send to: ids run from 0 to {self.order - 1}")
        self._post.send_to(ids.astype(np.int32), self._as_messages(values, len(ids), "ids", copy=True))

    @lazy
    def _watched(self) -> list[Array]:
        """By rank, the positions here at which that peer's edges end."""
        part = self.partition
        return self.peer.alltoall(
            [ends - first for ends, first in zip(part.reached, part.starts, strict=True)]
        )

    def at_slots(self, values: Array) -> Array:
        """For each slot at which an edge starts or ends, its vertex's item. It is a collective."""
        part = self.partition
        if self.peer.size == 1:
            return values
        table = self.xp.empty((part.edges.shape[1], *values.shape[1:]), values.dtype)
        table[part.own] = values
        theirs = self.peer.alltoall([values[places] for places in self._watched])
        for slots, items in zip(part.reached_slots, theirs, strict=True):
            table[slots] = items
        return table

    def at_targets(self, values: Any) -> Array:
        """For each outgoing edge, its target's item of `values`. Every worker must call this together."""
        values = self._rows("values", values, len(self), "vertices on this worker")
        return self.at_slots(values)[self.partition.edges.indices]

    def aggregate(self, name: str, value: Any) -> None:
        """Give a value to an aggregator. A named operation takes an array as one value for each row."""
        if name not in self._aggregators:
            raise ValueError(f"there is no aggregator {name!r}; pregel was given {list(self._aggregators)}")
        fold = self._aggregators[name]
        if not isinstance(fold, Operator):
            value = opened(self._packer.capture(value, "an aggregator's value"))
        elif type(value) is not float:
            value = fold.prepared(value)
            if is_array(value) and value.ndim:
                if not len(value):
                    return
                wide = value.astype(np.float64, copy=False) if value.dtype.kind == "f" else value
                value = getattr(wide, fold.name)(axis=0)
            if is_array(value) or isinstance(value, np.generic):
                value = own_copy(value) if value.ndim else value.item()
        given = self._contributions
        given[name] = fold(given[name], value) if name in given else value

    def vote_to_halt(self, where: Any = True) -> None:
        """These vertices become inactive after this superstep, until a message wakes them."""
        self._halting = self._halting | self._flags(where)

    def _aggregated(self, contributions: list[dict[str, Any]]) -> dict[str, Any]:
        results = {}
        for name, fold in self._aggregators.items():
            first, *rest = [own[name] for own in contributions if name in own] or [
                getattr(fold, "neutral", None)
            ]
            for value in rest:
                first = fold(first, value)
            results[name] = first
        return results

    def _updated(self, old: Array | None, new: Any) -> Array:
        new = self._rows("the program's result", new, len(self), "vertices on this worker")
        if self._stayed is True or new is old:
            return new
        if old is None or old.shape != new.shape:
            raise ValueError("once a vertex has halted, the values must keep their names and shapes")
        return self.xp.where(self.active.reshape((len(self),) + (1,) * (new.ndim - 1)), new, old)

    def end_superstep(self, result: Any = None) -> bool:
        """Take the program's result and meet the other peers. Returns whether any vertex will be active."""
        old, post = self.values, self._post
        if isinstance(result, dict):
            old = old if isinstance(old, dict) else {}
            self.values = old | {name: self._updated(old.get(name), new) for name, new in result.items()}
        elif result is not None:
            self.values = self._updated(None if isinstance(old, dict) else old, result)
        if self._halting is True or (self._halting is False and self._stayed is True):
            self._stayed = not self._halting
        else:
            self._stayed = self.active & self.xp.logical_not(self._halting)
        awake = self._stayed and len(self) > 0 if isinstance(self._stayed, bool) else bool(self._stayed.any())
        self._halting = False
        busy, contributions, self._contributions = awake or post.sent, self._contributions, {}
        if self.peer.size > 1:
            busy = self._trade(busy, contributions)
        else:
            self.peer.sync()
            self._inbox, self.aggregated = post.deliver_alone(), self._aggregated([contributions])
        self.superstep += 1
        return busy

    def _trade(self, busy: bool, contributions: dict[str, Any]) -> bool:
        peer, post = self.peer, self._post
        notice, outgoing = (busy, post.form, contributions), post.outgoing()
        for rank, (ends, spread, addressed) in enumerate(outgoing):
            if rank != peer.rank:
                peer.send(rank, notice)
                peer.send(rank, (ends, [*map(Surrendered, spread)], addressed))
        peer.sync()
        notices, incoming = peer.messages[::2], peer.messages[1::2]
        notices.insert(peer.rank, notice)
        incoming.insert(peer.rank, outgoing[peer.rank])
        flags, forms, given = zip(*notices, strict=True)
        self._inbox, self.aggregated = post.deliver(incoming, forms), self._aggregated(list(given))
        return any(flags)

    def count_supersteps(self, count: int) -> None:
        """The only worker has taken these in one kernel."""
        self.peer._link.pass_alone(count)
        self.superstep += count
