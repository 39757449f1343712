"""One attempt at a job: send each worker its calls, and gather the replies."""

import asyncio
import pickle
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count
from operator import attrgetter
from typing import Any
from uuid import uuid4

from distributed import Future

from gpudds.runtime.dask.roster import Entry, Roster
from gpudds.runtime.dask.shards import Call, Place
from gpudds.runtime.dask.wire import KEEP, KEEP_APART, PEERS, Order, failure_in, packed, registering, unpacked
from gpudds.runtime.pickling import Failure, loads

_place = attrgetter("place")


class _Request:
    """An order with its pickled functions, for the worker at `address`."""

    def __init__(self, roster: Roster, address: str, blank: Order, calls: Sequence[Call]) -> None:
        bundles = {id(code.bundle): code.bundle for _, code, _ in calls}
        bundle_numbers = {identity: number for number, identity in enumerate(bundles)}
        entries: dict[Entry, int] = defaultdict(count().__next__)
        listed = [
            (bundle_numbers[id(bundle)], position, [(entries[e], index) for e, index in map(_place, shards)])
            for _, (bundle, position), shards in calls
        ]
        self.order = blank._replace(entries=[(entry.key, entry.address) for entry in entries], calls=listed)
        self.address, self._roster, self._epoch = address, roster, roster.epoch
        self._message = {"order": pickle.dumps(self.order), "bundles": list(map(packed, bundles.values()))}

    def _futures(self, keys: int) -> list[Any]:
        """The scheduler knows that the client wants these keys. Dropping one releases it."""
        return [Future(self.order.key(number), self._roster.link.client, "memory") for number in range(keys)]

    async def send(self) -> Any:
        """The pickled results, a `Failure`, or each kept entry with its length if it is a pack."""
        keeps = self.order.kind in (KEEP, KEEP_APART)
        try:
            reply = await self._roster.link.request(self.address, "gpudds_work", **self._message)
        except OSError:
            self._futures(keeps * len(self.order.calls))  # The reply may be all that was lost.
            raise
        if failure := failure_in(reply, self.address):
            return failure
        if not keeps:
            return reply["values"]
        if local := self._roster.link.local:
            with registering(self.address):
                local.cluster.scheduler.update_data(**reply["news"])
        kept = zip(self._futures(len(reply["values"])), reply["values"], strict=True)
        return [(self._roster.enter(future, self.address, self._epoch), length) for future, length in kept]

    async def cancel(self) -> None:
        await self._roster.link.request(
            self.address, "gpudds_cancel", job=self.order.job, rank=self.order.rank
        )


async def _gather(roster: Roster, requests: Sequence[_Request]) -> dict[int, Any] | Failure:
    """Each worker's values, or the first failure, which cancels the rest.

    A cancelled request still awaits its reply, to release whatever the worker has kept.
    """
    launch, values = roster.link.launch, {}
    pending = {launch(request.send()): request for request in requests}
    answered: asyncio.Queue[asyncio.Future[Any]] = asyncio.Queue()
    for task in pending:
        task.add_done_callback(answered.put_nowait)
    try:
        while pending:
            task = await answered.get()
            if isinstance(task.result(), Failure):
                return task.result()
            values[pending.pop(task).order.rank] = task.result()
        return values
    finally:
        if pending:
            values.clear()  # A traceback would keep what the other workers made.
        while pending:
            launch(pending.popitem()[1].cancel())
        del task, answered


def _places(kept: Sequence[tuple[Entry, int | None]]) -> Iterator[Place]:
    return ((entry, index) for entry, length in kept for index in (range(length) if length else [None]))


def attempt(roster: Roster, kind: str, calls: Sequence[Call]) -> list[Any]:
    """Each call's result, or its `Place` for a job that keeps them."""
    link, seats, job = roster.link, roster.seats, uuid4().hex
    shares = defaultdict(list)
    for call in calls:
        shares[call.worker].append(call)
    peers = [seat.address for seat in seats if kind == PEERS]
    requests = []
    for rank, own in shares.items():
        blank = Order(job, rank, kind, seats[rank].device, link.client.id, link.local is None, peers, (), ())
        requests.append(_Request(roster, seats[rank].address, blank, own))
    needed = {request.address for request in requests}
    needed.update(address for request in requests for _, address in request.order.entries)
    values = link.wait(partial(_gather, roster, requests), needed) if requests else {}
    if isinstance(values, Failure):
        raise values.exception()
    results = {
        rank: _places(own) if kind in (KEEP, KEEP_APART) else iter(loads(unpacked(own)))
        for rank, own in values.items()
    }
    return [next(results[call.worker]) for call in calls]
