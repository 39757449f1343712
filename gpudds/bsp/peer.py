"""What a program sees of its run."""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from gpudds.bsp.checkpoints import Store
from gpudds.bsp.collectives import Collectives
from gpudds.bsp.link import Link
from gpudds.bsp.memory import Fetch, Memory
from gpudds.bsp.operators import Op, Operator
from gpudds.bsp.packing import Packer, Parcel, opened
from gpudds.runtime.arguments import checked_flag, checked_number
from gpudds_kernels.arrays import Array, device_namespace


class Peer:
    """One of `size` copies of a program, which work apart and meet at barriers.

    Only `sync` ends a superstep. A collective waits for every peer too, but leaves messages, puts and gets
    where they are.
    """

    def __init__(self, link: Link, combiner: Callable[[Any, Any], Any] | None, store: Store | None) -> None:
        self.rank, self.size = link.rank, link.size
        self.messages: list[Any] = []
        """What was sent here in the previous superstep, ordered by sender, then by order of sending."""
        self.restored: Any = None
        """The state that this run resumed from, or None if it started afresh."""
        self._link, self._combiner, self._store = link, combiner, store
        self._collectives, self._memory = Collectives(link), Memory(link)
        self._outboxes: list[Any] = [[] for _ in range(self.size)]
        self._combined: dict[int, Any] = {}
        self._local_packer = Packer(stage=False)
        self._message_counts: list[int] = []
        self._counters: dict[str, Any] = {}
        self._saved: Parcel | None = None
        if store is not None and (contents := store.resume()) is not None:
            self.restored, (self.messages, self._message_counts, self._counters, self._memory.restored) = (
                contents
            )

    @property
    def superstep(self) -> int:
        """The number of syncs so far, those before a restored checkpoint included."""
        return self._link.superstep

    @property
    def device(self) -> str:
        return self._link.device

    @property
    def xp(self) -> ModuleType:
        """NumPy or CuPy, whichever makes arrays on this peer's device."""
        return device_namespace(self._link.device)

    @property
    def senders(self) -> list[int]:
        """The rank that sent each of `messages`."""
        return [rank for rank, count in enumerate(self._message_counts) for _ in range(count)]

    def send(self, rank: int, message: Any) -> None:
        """Queue a copy of `message` as it is now, for peer `rank`'s `messages` after the next `sync`."""
        link = self._link
        rank = link.checked_rank(rank)
        if self._combiner is None:
            self._outboxes[rank].append(link.capture(rank, message, "a message"))
            return
        if isinstance(self._combiner, Operator):
            message = self._combiner.prepared(message)
        message = opened(self._local_packer.capture(message, "a message"))
        combined = self._combined
        combined[rank] = self._combiner(combined[rank], message) if rank in combined else message

    def sync(self) -> None:
        """End the superstep: wait for every peer, then deliver messages, answer gets and land puts."""
        link, memory, payloads = self._link, self._memory, self._outboxes
        if self.size == 1 and not (payloads[0] or self._combined or memory.pending or self._store):
            self.messages, self._message_counts = [], []
            return link.pass_alone()
        while self._combined:
            rank, message = self._combined.popitem()
            payloads[rank].append(link.capture(rank, message, "a combined message"))
        if memory.pending:  # A payload is a list of messages, or a pair of that and the requests.
            payloads = [(batch, memory.requests(rank)) for rank, batch in enumerate(payloads)]
        self.messages = messages = []
        self._message_counts, self._outboxes = [], []
        counts, outboxes = self._message_counts, self._outboxes
        for _ in payloads:
            outboxes.append([])
        requests = {}
        for batch in link.exchange("sync" if self._saved is None else "sync after save", payloads):
            if type(batch) is tuple:
                batch, requests[len(counts)] = batch
            counts.append(len(batch))
            for message in batch:
                messages.append(message.open() if type(message) is Parcel else message)
        if requests:
            memory.serve([requests.get(rank) for rank in range(self.size)])
        if self._store is not None:
            memory.restored.clear()
            if self._saved is not None:
                saved, self._saved = self._saved, None
                self._store.commit(saved, (messages, counts, self._counters, memory.writable_arrays()))
        return link.end_superstep()

    def register(self, name: str, array: Array) -> Array:
        """Open `array` to other peers' `put` and `get` under `name`, and return it.

        In the superstep that a run resumes in, this fills it with what the name held at the checkpoint.
        """
        self._memory.register(name, array)
        return array

    def deregister(self, name: str) -> None:
        self._memory.deregister(name)

    def put(self, rank: int, name: str, value: Any, index: Any = ...) -> None:
        """At the next `sync`, do `array[index] = value` on peer `rank`, with `value` as it is now."""
        self._memory.put(self._link.checked_rank(rank), name, value, index)

    def get(self, rank: int, name: str, index: Any = ...) -> Fetch:
        """At the next `sync`, read `array[index]` on peer `rank`, before any put lands, into `.value`."""
        return self._memory.get(self._link.checked_rank(rank), name, index)

    def count(self, name: str, n: Any = 1) -> None:
        """Add `n` to a counter. `run.counters` has each one's total over the peers."""
        if not isinstance(name, str):
            raise TypeError(f"a counter's name must be a string, not {name!r}")
        if type(n) is not int:
            n = n.item() if getattr(n, "ndim", None) == 0 else n
            checked_number("n", int(n) if type(n) is bool else n)
        self._counters[name] = self._counters.get(name, 0) + n

    def save(self, state: Any) -> None:
        """Checkpoint `state`, as it is now, at the next `sync`. Every peer must save in the same superstep.

        It does nothing in a run that has no `checkpoint`.
        """
        if self._store is not None:
            self._saved = self._store.capture(state)

    def allreduce(self, value: Any, op: Op = "sum") -> Any:
        """Every peer's value, combined in rank order.

        `op` is "sum", "prod", "min", "max", "any", "all" or a function of two values.
        """
        return self._collectives.allreduce(value, op)

    def scan(self, value: Any, op: Op = "sum", *, inclusive: bool = False) -> Any:
        """The lower ranks' values, combined in rank order; with `inclusive`, this peer's too.

        With nothing to combine, peer 0 gets the identity of a named `op`, or None for a function.
        """
        return self._collectives.scan(value, op, checked_flag("inclusive", inclusive))

    def broadcast(self, value: Any = None, root: int = 0) -> Any:
        """A copy of peer `root`'s value."""
        return self._collectives.broadcast(value, self._link.checked_rank(root, "root"))

    def allgather(self, value: Any) -> list[Any]:
        """A copy of every peer's value, by rank."""
        return self._collectives.allgather(value)

    def alltoall(self, values: Sequence[Any]) -> list[Any]:
        """Give `values[r]` to each peer r, and return what each gave this one, by rank."""
        return self._collectives.alltoall(values)

    def __repr__(self) -> str:
        return f"<peer {self.rank} of {self.size} on {self.device}, in superstep {self.superstep}>"
