"""The handlers that gpudds adds to a Dask worker."""

import asyncio
import os
import sys
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, NamedTuple

from gpudds.runtime.dask.channel import DaskChannel, Post, Share
from gpudds.runtime.dask.wire import KEEP, PEERS, Disrupted, Reply, failure_in, packed, reply_for, unpacked
from gpudds.runtime.device_memory import call_within_memory
from gpudds.runtime.devices import own_device
from gpudds.runtime.errors import Cancelled
from gpudds.runtime.pickling import dumps, loads
from gpudds.runtime.worker import check_cancelled

POLL_SECONDS = 0.25


class Station:
    """Runs each job's share in a thread of its own, so no job ever waits for another's place."""

    def __init__(self, worker: Any) -> None:
        self.worker = worker
        self.post = Post(worker)
        self.threads = ThreadPoolExecutor(sys.maxsize, "gpudds")
        worker.handlers.update(
            gpudds_work=self.work,
            gpudds_cancel=self.cancel,
            gpudds_read=self.read,
            gpudds_post=self.post.receive,
        )

    def cancel(self, job: str, rank: int) -> None:
        self.post.end(job, rank)

    def _held(self, keys: Sequence[Any]) -> dict[Any, Any]:
        if missing := [key for key in keys if key not in self.worker.data]:
            raise Disrupted(f"{self.worker.contact_address} no longer holds {missing[0]}", missing=True)
        return {key: self.worker.data[key] for key in keys}

    async def read(self, keys: Sequence[Any]) -> Reply:
        try:
            frames = await self.post.loop.run_in_executor(self.threads, dumps, self._held(keys), "a shard")
        except Exception as error:
            return reply_for(error)
        return {"values": packed(frames)}

    async def _ask(self, address: str, keys: Sequence[Any]) -> Reply:
        try:
            return await self.worker.rpc(address).gpudds_read(keys=keys)
        except OSError as error:
            raise Disrupted(f"{self.worker.contact_address} cannot read from {address}: {error}") from error

    def fetch(self, address: str, keys: Sequence[Any]) -> dict[Any, Any]:
        """Copies of another worker's values. The scheduler is not told, or it might drop the originals."""
        asked = asyncio.run_coroutine_threadsafe(self._ask(address, keys), self.post.loop)
        try:
            while not wait([asked], POLL_SECONDS).done:
                check_cancelled()
        finally:
            asked.cancel()
        reply = asked.result()
        if failure := failure_in(reply):
            raise failure.exception()
        return loads(unpacked(reply["values"]))

    def _arguments(self, places: Sequence[Any], held: dict[Any, Any]) -> list[Any]:
        elsewhere, fetched = defaultdict(list), {}
        for key, address in places:
            if key not in held:
                elsewhere[address].append(key)
        for address, keys in elsewhere.items():
            fetched.update(self.fetch(address, keys))
        return [held[key] if key in held else fetched[key] for key, _ in places]

    def _call_all(self, order: dict[str, Any], held: dict[Any, Any], channel: DaskChannel | None) -> Any:
        bundles = [loads(unpacked(bundle)) for bundle in order["bundles"]]
        results = []
        for bundle, index, places in order["calls"]:
            check_cancelled()
            function, arguments = bundles[bundle][index], self._arguments(places, held)
            results.append(
                call_within_memory(function, *arguments) if channel is None else function(channel, *arguments)
            )
        if channel is not None:
            channel.leave()
        return results if order["kind"] == KEEP else packed(dumps(results, "a task's result"))

    def _attempt(
        self, order: dict[str, Any], held: dict[Any, Any], channel: DaskChannel | None, share: Share
    ) -> Reply:
        try:
            return {"values": share.execute(order["device"], self._call_all, order, held, channel)}
        except BaseException as error:
            return reply_for(error if share.reason is None else share.reason)

    async def work(self, comm: Any, job: str, rank: int, **order: Any) -> Reply:
        """Make the calls in `order`, and reply with their results or keep those as Dask's data."""
        share = self.post.share(job, rank)
        if share is None:
            return reply_for(Cancelled())
        try:
            here = self.worker.contact_address
            held = self._held([key for *_, places in order["calls"] for key, at in places if at == here])
            share.peers = order["peers"]
            channel = DaskChannel(self.post, share, job, rank) if order["kind"] == PEERS else None
            running = self.post.loop.run_in_executor(self.threads, self._attempt, order, held, channel, share)
            while not (await asyncio.wait([running], timeout=POLL_SECONDS))[0]:
                if comm.closed():
                    return {}  # The driver is gone, and ending the share stops its thread.
            reply = running.result()
            if order["kind"] != KEEP or "values" not in reply:
                return reply
            await self._keep(dict(zip(order["keys"], reply["values"], strict=True)), order["client"])
            return {"values": None}
        except Disrupted as error:
            return reply_for(error)
        finally:
            self.post.end(job, rank)

    async def _keep(self, values: dict[str, Any], client: str) -> None:
        """The two steps of `Client.scatter`."""
        sizes = self.worker.update_data(data=values)["nbytes"]
        holders = {key: [self.worker.contact_address] for key in values}
        await self.worker.scheduler.update_data(who_has=holders, nbytes=sizes, client=client)


class Profile(NamedTuple):
    neighbours: Any
    """Equal for workers that see the same GPUs in the same order. dask-cuda puts each worker's own first."""
    nannied: bool


async def install(dask_worker: Any) -> Profile:
    """Add the handlers, once."""
    if "gpudds" not in dask_worker.extensions:
        dask_worker.extensions["gpudds"] = Station(dask_worker)
    return Profile((dask_worker.ip, os.environ.get("CUDA_VISIBLE_DEVICES")), bool(dask_worker.nanny))


async def take_device(device: str, turns: dict[str, int], dask_worker: Any) -> str:
    return await asyncio.to_thread(own_device, device, turns[dask_worker.contact_address])
