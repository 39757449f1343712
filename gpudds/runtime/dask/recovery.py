"""Bring shards to the workers that own them: move those that are elsewhere, and make the lost ones again."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any

from distributed import KilledWorker

from gpudds.runtime.backend import Task
from gpudds.runtime.dask.jobs import attempt
from gpudds.runtime.dask.roster import Roster
from gpudds.runtime.dask.shards import Call, Code, Place, Shard, pickled_calls
from gpudds.runtime.dask.wire import KEEP, Disrupted
from gpudds.runtime.errors import WorkerLostError
from gpudds.runtime.worker import make_resident


def _gone(roster: Roster, shard: Shard) -> bool:
    return shard.place is None or shard.doubted or shard.place.address in roster.lost


def at_home(roster: Roster, shard: Shard) -> bool:
    return not _gone(roster, shard) and shard.origin.last_address == roster.seats[shard.origin.owner].address


def _locate(roster: Roster, shards: Sequence[Shard], futures: Sequence[Any]) -> None:
    """Ask the scheduler, which moves data when it balances memory or retires a worker."""
    if not futures:
        return
    ask = roster.link.client.scheduler.who_has
    holders = roster.link.wait(partial(ask, keys=[future.key for future in futures]))
    for shard, future in zip(shards, futures, strict=True):
        if found := sorted(set(holders.get(future.key, ())) - roster.lost):
            roster.prepare(found[:1])
            shard.settle(Place(future, found[0]))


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
    roster.link.wait(partial(_settled, futures), {seat.address for seat in roster.seats} - roster.lost)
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
    _locate(roster, shards, futures)
    if any(_gone(roster, shard) for shard in shards):
        raise Disrupted("a chunk of a Dask array was lost as soon as it was made")


def keep(roster: Roster, shards: Sequence[Shard], calls: Sequence[Call]) -> None:
    if calls:
        for shard, place in zip(shards, attempt(roster, KEEP, calls), strict=True):
            shard.settle(place)


def restore(roster: Roster, shards: Sequence[Shard]) -> None:
    """What cannot be made again raises before any wait for a new worker."""
    shards = list(dict.fromkeys(shards))
    strays = [shard for shard in shards if shard.place is not None and _gone(roster, shard)]
    _locate(roster, strays, [shard.future for shard in strays])
    lost = [shard for shard in shards if _gone(roster, shard)]
    for shard in lost:
        if shard.recipe is None:
            address = shard.origin.last_address
            fate = "was lost with" if shard.place or address in roster.lost else "has been dropped from"
            raise WorkerLostError(
                f"{shard.origin.description} {fate} the worker at {address}, and cannot be recomputed"
            )
    coded = [shard for shard in lost if isinstance(shard.recipe, Code)]
    calls = [Call(s.origin.owner, s.recipe, [origin.shard() for origin in s.origin.inputs]) for s in coded]
    if inputs := [shard for call in calls for shard in call.shards]:
        restore(roster, inputs)
    roster.refill()
    compute_chunks(roster, [shard for shard in lost if not isinstance(shard.recipe, Code)])
    keep(roster, coded, calls)
    away = [shard for shard in shards if not at_home(roster, shard)]
    moves = [Task(shard.origin.owner, make_resident, (shard,)) for shard in away]
    keep(roster, away, pickled_calls(moves, "a move"))
