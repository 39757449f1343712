"""One attempt at a job: send each worker its calls, and gather the replies."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any
from uuid import uuid4

from distributed import Future

from gpudds.runtime.dask.link import Link
from gpudds.runtime.dask.roster import Roster, Seat
from gpudds.runtime.dask.shards import Call, Place
from gpudds.runtime.dask.wire import KEEP, PEERS, Reply, failure_in, packed, unpacked
from gpudds.runtime.pickling import Failure, loads


def _order(calls: Sequence[Call], places: Sequence[Sequence[Place]]) -> dict[str, Any]:
    bundles = {id(call.code.bundle): call.code.bundle for call in calls}
    numbers = {identity: number for number, identity in enumerate(bundles)}
    return {
        "bundles": [packed(bundle) for bundle in bundles.values()],
        "calls": [
            (numbers[id(call.code.bundle)], call.code.position, [(p.future.key, p.address) for p in inputs])
            for call, inputs in zip(calls, places, strict=True)
        ],
    }


async def _work(link: Link, address: str, order: dict[str, Any], futures: list[Any]) -> Reply:
    """It holds `futures` until the worker replies: a key that is released before it is made never goes."""
    return await link.request(address, "gpudds_work", **order)


async def _gather(
    link: Link, seats: Sequence[Seat], orders: dict[int, dict[str, Any]], futures: dict[int, list[Any]]
) -> dict[int, Any] | Failure:
    """Each worker's values, or the first failure, which cancels the rest."""
    pending = {
        link.launch(_work(link, seats[rank].address, order, futures[rank])): rank
        for rank, order in orders.items()
    }
    values = {}
    try:
        while pending:
            for request in (await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED))[0]:
                reply = request.result()
                if failure := failure_in(reply):
                    return failure
                values[pending.pop(request)] = reply["values"]
        return values
    finally:
        for rank in pending.values():
            link.launch(
                link.request(seats[rank].address, "gpudds_cancel", job=orders[rank]["job"], rank=rank)
            )


def attempt(roster: Roster, kind: str, calls: Sequence[Call]) -> list[Any]:
    """Each call's result, or its `Place` for a job that keeps them."""
    link, seats, job = roster.link, roster.seats, uuid4().hex
    places: list[list[Any]] = [[shard.place for shard in call.shards] for call in calls]
    shares: dict[int, list[int]] = {}
    for number, call in enumerate(calls):
        shares.setdefault(call.worker, []).append(number)
    futures = {
        rank: [Future(f"gpudds-{job}-{number}", link.client) for number in numbers if kind == KEEP]
        for rank, numbers in shares.items()
    }
    peers = [seat.address for seat in seats if kind == PEERS]
    common = {"job": job, "kind": kind, "client": link.client.id, "peers": peers}
    orders = {
        rank: common
        | {"rank": rank, "device": seats[rank].device, "keys": [future.key for future in futures[rank]]}
        | _order([calls[number] for number in numbers], [places[number] for number in numbers])
        for rank, numbers in shares.items()
    }
    needed = {seats[rank].address for rank in shares} | {p.address for inputs in places for p in inputs}
    try:
        values = link.wait(partial(_gather, link, seats, orders, futures), needed)
        if isinstance(values, Failure):
            raise values.exception()
    except BaseException:
        futures.clear()  # The traceback would keep what the other workers made.
        raise
    results: list[Any] = [None] * len(calls)
    for rank, numbers in shares.items():
        kept = [Place(future, seats[rank].address) for future in futures[rank]]
        for number, result in zip(numbers, kept or loads(unpacked(values[rank])), strict=True):
            results[number] = result
    return results
