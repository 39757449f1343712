"""Bring shards to the workers that own them: move those that are elsewhere, and make the lost ones again."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

from distributed import KilledWorker

from gpudds.runtime.backend import Task
from gpudds.runtime.dask.jobs import attempt
from gpudds.runtime.dask.roster import Entry, Roster
from gpudds.runtime.dask.shards import Call, Code, Shard, pickled_calls
from gpudds.runtime.dask.wire import KEEP, Disrupted
from gpudds.runtime.errors import WorkerLostError
from gpudds.runtime.worker import make_resident


def _gone(roster: Roster, shard: Shard) -> bool:
    return shard.place is None or shard.place[0].epoch != roster.epoch


def at_home(roster: Roster, shards: Sequence[Shard]) -> bool:
    """Whether each shard is known to be on its owner."""
    seats, epoch = roster.seats, roster.epoch
    return all(
        (place := shard.place)
        and place[0].epoch == epoch
        and place[0].address == seats[shard.origin.owner].address
        for shard in shards
    )


def _locate(roster: Roster, entries: Collection[Entry]) -> None:
    """Ask the scheduler, which moves data when it balances memory or retires a worker."""
    if not entries:
        return
    holders = roster.link.wait(partial(roster.link.ask, "who_has", keys=[entry.key for entry in entries]))
    for entry in entries:
        if found := set(holders[entry.key]) - roster.frozen:
            address = entry.address if entry.address in found else min(found)
            roster.prepare([address])
            entry.address, entry.epoch = address, roster.epoch


async def _settled(futures: Sequence[Any]) -> None:
    """Wait for all, or for the first failure. `distributed.wait` needs a default client."""
    while (states := {future.status for future in futures}) & {"pending", "lost"}:
        if states & {"error", "cancelled"}:
            return
        await asyncio.sleep(0.005)


def compute_chunks(roster: Roster, shards: Sequence[Shard]) -> None:
    """Have Dask compute the shards whose recipes are its own graphs."""
    if not shards:
        return
    futures = roster.link.client.compute([shard.recipe for shard in shards], optimize_graph=False)
    roster.link.wait(
        partial(_settled, futures), set(filter(roster.serves, (s.address for s in roster.seats)))
    )
    for shard, future in zip(shards, futures, strict=True):
        if future.cancelled():
            raise WorkerLostError(
                f"{shard.origin.description} needs data that is lost, or is on another cluster"
            )
        if future.status == "error":
            error = future.exception()
            if isinstance(error, KilledWorker):
                raise WorkerLostError(str(error)) from error
            raise error.with_traceback(future.traceback())
    entries = [roster.enter(future) for future in futures]
    _locate(roster, entries)
    for shard, entry in zip(shards, entries, strict=True):
        shard.settle((entry, None))
    if any(_gone(roster, shard) for shard in shards):
        raise Disrupted("a chunk of a Dask array was lost as soon as it was made")


def _keep(roster: Roster, kind: str, shards: Sequence[Shard], calls: Sequence[Call]) -> None:
    for shard, place in zip(shards, attempt(roster, kind, calls), strict=True):
        shard.settle(place)


def store_anew(roster: Roster, kind: str, shards: Sequence[Shard], place: Callable[[Any], Any]) -> None:
    """Give the shards new keys, on their owners."""
    moves = [Task(shard.origin.owner, place, (shard,)) for shard in shards]
    _keep(roster, kind, shards, pickled_calls(moves, "a move"))


def restore(roster: Roster, shards: Sequence[Shard]) -> None:
    """What cannot be made again raises before any wait for a new worker."""
    shards = list(dict.fromkeys(shards))
    _locate(roster, {shard.place[0] for shard in shards if shard.place and _gone(roster, shard)})
    lost = [shard for shard in shards if _gone(roster, shard)]
    for shard in lost:
        if shard.recipe is None:
            address = shard.place[0].address if shard.place else shard.origin.last_address
            fate = "was lost with" if shard.place or not roster.serves(address) else "has been dropped from"
            raise WorkerLostError(
                f"{shard.origin.description} {fate} the worker at {address}, and cannot be recomputed"
            )
    coded = [shard for shard in lost if isinstance(shard.recipe, Code)]
    calls = [Call(s.origin.owner, s.recipe, [origin.shard() for origin in s.origin.inputs]) for s in coded]
    if inputs := [shard for call in calls for shard in call.shards]:
        restore(roster, inputs)
    roster.refill()
    compute_chunks(roster, [shard for shard in lost if not isinstance(shard.recipe, Code)])
    _keep(roster, KEEP, coded, calls)
    store_anew(roster, KEEP, [shard for shard in shards if not at_home(roster, [shard])], make_resident)
