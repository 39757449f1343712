"""The handlers that gpudds adds to a Dask worker."""

import asyncio
import os
import pickle
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, NamedTuple

from distributed import Status

from gpudds.runtime.dask.channel import DaskChannel, Post, Share
from gpudds.runtime.dask.inputs import Inputs
from gpudds.runtime.dask.packs import in_packs, length_of, picked
from gpudds.runtime.dask.wire import (
    KEEP,
    KEEP_APART,
    PEERS,
    Disrupted,
    Order,
    Reply,
    failure_in,
    packed,
    registering,
    reply_for,
    unpacked,
)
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

    def close(self) -> None:
        """The worker calls this as it closes."""
        self.post.close()
        self.threads.shutdown(wait=False)

    def cancel(self, job: str, rank: int) -> None:
        self.post.end(job, rank)

    def _held(self, key: Any) -> Any:
        if key not in self.worker.data:
            raise Disrupted(f"{self.worker.contact_address} no longer holds {key}", missing=True)
        return self.worker.data[key]

    def _in_thread(self, function: Callable[..., Any], *arguments: Any) -> asyncio.Future[Any]:
        if self.worker.status in (Status.closing, Status.closed):
            raise Disrupted(f"{self.worker.contact_address} is closing")
        return self.post.loop.run_in_executor(self.threads, function, *arguments)

    async def read(self, wanted: Sequence[tuple[Any, int | None]]) -> Reply:
        try:
            held = {key: self._held(key) for key in {key for key, _ in wanted}}
            values = [picked(held[key], index) for key, index in wanted]
            return {"values": packed(await self._in_thread(dumps, values, "a shard"))}
        except Exception as error:
            return reply_for(error)

    async def _ask(self, address: str, wanted: Sequence[Any]) -> Reply:
        try:
            return await self.worker.rpc(address).gpudds_read(wanted=wanted)
        except OSError as error:
            raise Disrupted(f"{self.worker.contact_address} cannot read from {address}: {error}") from error

    def fetch(self, address: str, wanted: Sequence[tuple[Any, int | None]]) -> list[Any]:
        """Copies of another worker's values. The scheduler is not told, or it might drop the originals."""
        asked = asyncio.run_coroutine_threadsafe(self._ask(address, wanted), self.post.loop)
        try:
            while not wait([asked], POLL_SECONDS).done:
                check_cancelled()
        finally:
            asked.cancel()
        reply = asked.result()
        if failure := failure_in(reply, address):
            raise failure.exception()
        return loads(unpacked(reply["values"]))

    def _call_all(
        self, order: Order, bundles: Sequence[Any], held: dict[int, Any], channel: DaskChannel | None
    ) -> Any:
        functions = [loads(unpacked(bundle)) for bundle in bundles]
        inputs, results = Inputs(order, held, self.fetch), []
        for bundle, position, picks in order.calls:
            check_cancelled()
            function, arguments = functions[bundle][position], inputs.take(picks)
            results.append(
                call_within_memory(function, *arguments) if channel is None else function(channel, *arguments)
            )
        if channel is not None:
            channel.leave()
        if order.kind == KEEP:
            return in_packs(results, held.values())
        return results if order.kind == KEEP_APART else packed(dumps(results, "a task's result"))

    def _attempt(self, share: Share, order: Order, *arguments: Any) -> Reply:
        try:
            return {"values": share.execute(order.device, self._call_all, order, *arguments)}
        except BaseException as error:
            return reply_for(error if share.reason is None else share.reason)

    def _watch_driver(self, comm: Any, job: str, rank: int) -> None:
        """Ending a share stops its thread."""
        if comm.closed():
            self.post.end(job, rank)
        elif self.post.share(job, rank):
            self.post.loop.call_later(POLL_SECONDS, self._watch_driver, comm, job, rank)

    async def work(self, comm: Any, order: bytes, bundles: Sequence[Any]) -> Reply:
        """Make the calls in a pickled `Order`, and reply with their results or keep those as Dask's data."""
        comm.allow_offload = False  # Everything is pickled already.
        return await self._obey(comm, pickle.loads(order), bundles)

    async def _obey(self, comm: Any, order: Order, bundles: Sequence[Any]) -> Reply:
        job, rank, here = order.job, order.rank, self.worker.contact_address
        share = self.post.share(job, rank)
        if share is None:
            return reply_for(Cancelled())
        watch = self.post.loop.call_later(POLL_SECONDS, self._watch_driver, comm, job, rank)
        try:
            held = {number: self._held(key) for number, (key, at) in enumerate(order.entries) if at == here}
            share.peers = order.peers
            channel = DaskChannel(self.post, share, job, rank) if order.kind == PEERS else None
            reply = await self._in_thread(self._attempt, share, order, bundles, held, channel)
            # The scheduler would keep for ever what a client wants after it has left.
            if comm.closed():
                return {}
            if order.kind not in (KEEP, KEEP_APART) or "values" not in reply:
                return reply
            return await self._keep(order, reply["values"])
        except Disrupted as error:
            return reply_for(error)
        finally:
            watch.cancel()
            self.post.end(job, rank)

    async def _keep(self, order: Order, values: Sequence[Any]) -> Reply:
        """The two steps of `Client.scatter`."""
        here, data = self.worker.contact_address, {order.key(k): value for k, value in enumerate(values)}
        sizes = self.worker.update_data(data=data)["nbytes"]
        news = {"who_has": {key: [here] for key in data}, "nbytes": sizes, "client": order.client}
        if order.announce:
            with registering(here):
                await self.worker.scheduler.update_data(**news)
        return {"values": list(map(length_of, values)), "news": news}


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
