"""The `Backend` on a Dask cluster."""

import atexit
import logging
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeVar

from gpudds.runtime.backend import Backend, Ref, Task
from gpudds.runtime.dask import recovery
from gpudds.runtime.dask.jobs import attempt
from gpudds.runtime.dask.link import Frozen
from gpudds.runtime.dask.roster import Roster
from gpudds.runtime.dask.shards import Call, Origin, Sent, Shard, made_by, pickled_calls
from gpudds.runtime.dask.wire import KEEP, KEEP_APART, PEERS, RUN, Disrupted
from gpudds.runtime.errors import BackendError, WorkerLostError
from gpudds.runtime.worker import make_resident

T = TypeVar("T")

MOST_ATTEMPTS = 3
"""A task that kills its worker, say by using up its memory, would do so for ever."""

_open: "weakref.WeakSet[DaskBackend]" = weakref.WeakSet()


def _unchanged(value: Any) -> Any:
    return value


class DaskBackend(Backend):
    """A ref is a `Shard`. A job that loses a worker is run again, once its shards are back."""

    name = "dask"

    def __init__(self, roster: Roster) -> None:
        self.client = roster.link.client
        """The `distributed.Client` of the cluster."""
        self.devices = tuple(seat.device for seat in roster.seats)
        self._roster = roster
        self._repairing = threading.RLock()
        self._stop = weakref.finalize(self, roster.link.close)
        atexit.register(self._stop)  # Later than Dask's own hooks, so that it runs before them.
        _open.add(self)

    @property
    def addresses(self) -> tuple[str, ...]:
        """The Dask worker behind each worker number."""
        return tuple(seat.address for seat in self._roster.seats)

    def _inputs(self, calls: Sequence[Call]) -> list[Shard]:
        return self._own([shard for call in calls for shard in call.shards])

    def _own(self, refs: list[Ref]) -> list[Shard]:
        self.check_open()
        if not all(type(ref) is Shard and ref.origin.roster is self._roster for ref in refs):
            raise BackendError(f"an array of a different backend cannot be used on {self!r}")
        return refs

    def _persevere(self, shards: Sequence[Shard], work: Callable[[], T]) -> T:
        roster, failures = self._roster, 0
        while True:
            try:
                if not (roster.whole and recovery.at_home(roster, shards)):
                    with self._repairing:
                        recovery.restore(roster, shards)
                        self.devices = tuple(seat.device for seat in roster.seats)
                return work()
            except Disrupted as disruption:
                self.check_open()
                with self._repairing:
                    roster.note(disruption)
                if isinstance(disruption, Frozen):
                    raise WorkerLostError(str(disruption)) from None
                logging.getLogger("gpudds").log(
                    logging.WARNING if disruption.workers else logging.INFO,
                    "gpudds is recovering: %s",
                    disruption,
                )
                failures += 1
                if failures >= MOST_ATTEMPTS:
                    raise WorkerLostError(f"a job failed {MOST_ATTEMPTS} times; last, {disruption}") from None

    def _perform(self, kind: str, calls: Sequence[Call]) -> list[Any]:
        return self._persevere(self._inputs(calls), partial(attempt, self._roster, kind, calls))

    def _keep(self, calls: Sequence[Call], shards: Iterable[Shard]) -> list[Ref]:
        places, kept = self._perform(KEEP, calls), list(shards)
        for shard, place in zip(kept, places, strict=True):
            shard.settle(place)
        return kept

    def put(self, values: Sequence[Any], owners: Sequence[int], *, resident: bool = True) -> list[Ref]:
        place = make_resident if resident else _unchanged
        tasks = [Task(owner, partial(place, value)) for value, owner in zip(values, owners, strict=True)]
        calls = pickled_calls(tasks, "the data")
        # Data that is only lent for a call is still in the caller's hands, so it can be sent again.
        shards = (
            Shard(
                Origin(self._roster, call.worker, Sent.of(value, k, len(calls))),
                None if resident else call.code,
            )
            for k, (value, call) in enumerate(zip(values, calls, strict=True))
        )
        return self._keep(calls, shards)

    def keep(self, tasks: Sequence[Task]) -> list[Ref]:
        calls = pickled_calls(tasks, "the function", snapshot=True)
        return self._keep(calls, (made_by(self._roster, call) for call in calls))

    def run(self, tasks: Sequence[Task]) -> list[Any]:
        return self._perform(RUN, pickled_calls(tasks, "the function"))

    def run_peers(self, tasks: Sequence[Task]) -> list[Any]:
        if [task.worker for task in tasks] != list(range(self.workers)):
            raise ValueError(f"run_peers takes one task for each of the {self.workers} workers, in order")
        return self._perform(PEERS, pickled_calls(tasks, "the program"))

    def adopt(self, chunks: Sequence[Any], *, repeatable: bool) -> tuple[list[Ref], list[int]]:
        """Compute `dask.delayed` values on the cluster. Returns their refs, and the worker nearest each.

        With `repeatable`, their graph lives on in the recipes of whatever is made from them.
        """
        self.check_open()
        roster = self._roster
        shards = [
            Shard(Origin(roster, 0, f"the Dask chunk {c.key}", c if repeatable else None), c) for c in chunks
        ]
        self._persevere([], partial(recovery.compute_chunks, roster, shards))
        numbers: dict[str | None, int] = {address: number for number, address in enumerate(self.addresses)}
        for k, shard in enumerate(shards):
            shard.origin.owner = numbers.get(shard.origin.last_address, k * self.workers // len(shards))
        return shards, [shard.origin.owner for shard in shards]

    def futures(self, refs: Sequence[Ref]) -> list[Any]:
        """A `distributed.Future` for each ref. Those that share a key get their own first, with no copy."""
        shards: list[Any] = self._own(list(refs))

        def apart() -> list[Any]:
            with self._repairing:
                sharing = [shard for shard in dict.fromkeys(shards) if shard.place[1] is not None]
                recovery.store_anew(self._roster, KEEP_APART, sharing, _unchanged)
                return [self._roster.futures[shard.place[0]] for shard in shards]

        return self._persevere(shards, apart)

    def close(self) -> None:
        """A client that the user passed stays open, so the shards must be released."""
        if self.closed:
            return
        super().close()
        self._roster.futures.clear()
        atexit.unregister(self._stop)
        self._stop()

    def _disown(self) -> None:
        self.closed = True
        self._stop.detach()
        if self._roster.link.local is not None:
            self._roster.link.local.disown()


def _close_in_child() -> None:
    """A forked child inherits no event loop, and must not stop its parent's workers."""
    for backend in _open:
        backend._disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_in_child)
