"""The driver's requests to the cluster, and its watch for dead and frozen workers while it waits."""

import asyncio
import sys
import threading
from collections.abc import Awaitable, Callable, Collection
from concurrent.futures import CancelledError, Future, wait
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, NoReturn, TypeVar
from weakref import WeakSet

import psutil
from distributed.core import ConnectionPool

from gpudds.runtime.dask.local import LocalWorkers
from gpudds.runtime.dask.wire import Disrupted
from gpudds.runtime.errors import BackendError

T = TypeVar("T")

TICK_SECONDS = 0.25
VERDICT_SECONDS = 2.0
"""How long the scheduler gets to report the death behind a broken connection."""

PARTING_SECONDS = 1.0
"""How long closing waits for cancellations to reach the workers."""

LEAST_BUSY_SHARE = 0.02
"""The share of a core above which a silent worker is at work. Waiting for the GIL takes a little."""


class Frozen(Disrupted):
    """A worker is still in the cluster, but does not answer."""


class _Errands:
    """What one caller has started on the loop. Ctrl-C may come before it is handed their futures."""

    def __init__(self) -> None:
        self._tasks: WeakSet[Any] = WeakSet()
        self._abandoned = False

    async def run(self, work: Callable[[], Awaitable[T]]) -> T:
        """A client's methods are asynchronous only when they are called on its loop."""
        if self._abandoned:
            raise asyncio.CancelledError
        self._tasks.add(asyncio.current_task())
        return await work()

    def abandon(self) -> None:
        self._abandoned = True
        for task in self._tasks:
            task.cancel()


def _seen_by_nanny(dask_worker: Any) -> float:
    return sum(psutil.Process(dask_worker.pid).cpu_times()[:2])


class Link:
    """A Dask client, and what gpudds started along with it. Coroutines run on the client's event loop."""

    def __init__(
        self, client: Any, timeout: float, *, owned: bool, local: LocalWorkers | None = None
    ) -> None:
        self.client, self.timeout, self.local = client, timeout, local
        self.direct = client.direct_to_workers is not False
        """Whether requests go straight to the workers, or through the scheduler."""
        self.nannied: set[str] = set()
        self._owned, self._closed = owned, False
        self._loop = client.loop.asyncio_loop
        self._background: set[asyncio.Future[Any]] = set()
        self._scheduler = client.scheduler.address
        # The client's own pool stops at 512 connections, and a job's peers each hold one until all are done.
        self._pool = ConnectionPool(
            sys.maxsize,
            allow_offload=False,
            connection_args=client.connection_args,
            timeout=client.rpc.timeout,
        )
        self._closing = asyncio.Event()
        self._connected = asyncio.run_coroutine_threadsafe(self._hold_connections(), self._loop)

    async def _hold_connections(self) -> None:
        """Until `close`, or until the loop stops and cancels its tasks."""
        await self._pool.start()
        try:
            await self._closing.wait()
            if self._background and self.local is None:
                await asyncio.wait(self._background, timeout=PARTING_SECONDS)
        finally:
            for task in self._background:
                task.cancel()
            await self._pool.close()

    async def ask(self, op: str, **message: Any) -> Any:
        """Call one of the scheduler's handlers."""
        return await getattr(self._pool(self._scheduler), op)(**message)

    async def request(self, address: str, op: str, **message: Any) -> Any:
        if self.direct:
            return await getattr(self._pool(address), op)(**message)
        return await self.ask("proxy", msg={"op": op, **message}, worker=address)

    def launch(self, work: Awaitable[T]) -> asyncio.Future[T]:
        """Start `work` on the loop. It goes on even if nobody waits for it."""
        task = asyncio.ensure_future(work)
        self._background.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Future[Any]) -> None:
        self._background.discard(task)
        if not task.cancelled():
            task.exception()

    def _check(self) -> None:
        if self._closed or self.client.status != "running":
            raise BackendError("the Dask client is closed, or has lost its scheduler")

    def wait(self, work: Callable[[], Awaitable[T]], workers: Collection[str] = ()) -> T:
        """Block on `work()`, which needs `workers`. Ctrl-C cancels it."""
        try:
            return self._block(work, workers)
        except OSError as error:
            self._block(partial(self._await_verdict, workers, VERDICT_SECONDS), ())
            raise Disrupted(f"a connection broke: {error}") from None
        except Disrupted as error:
            if not error.workers:
                seconds = 0 if error.missing else VERDICT_SECONDS
                self._block(partial(self._await_verdict, workers, seconds), ())
            raise

    def _block(self, work: Callable[[], Awaitable[T]], workers: Collection[str]) -> T:
        """Most work is done within a tick, so only then does the watch begin."""
        self._check()
        done: SimpleQueue[Future[T]] = SimpleQueue()
        racing: list[Future[T]] = []
        starts: list[Callable[[], Awaitable[T]]] = [partial(self._watch, workers), work]
        errands = _Errands()
        try:
            while True:
                if starts:
                    racing.append(asyncio.run_coroutine_threadsafe(errands.run(starts.pop()), self._loop))
                    racing[-1].add_done_callback(done.put)
                with suppress(Empty):
                    return done.get(timeout=TICK_SECONDS).result()
                self._check()
        except CancelledError:
            self._check()
            raise
        except KeyboardInterrupt:
            self._loop.call_soon_threadsafe(errands.abandon)
            raise
        finally:
            while racing:
                racing.pop().cancel()
            del done  # Through an exception's traceback a future would make a cycle that holds shards.

    async def _members(self, workers: Collection[str]) -> Collection[str]:
        asked = self.launch(self.ask("ncores", workers=list(workers)))
        for _ in range(round(self.timeout / TICK_SECONDS)):
            if (await asyncio.wait([asked], timeout=TICK_SECONDS))[0]:
                with suppress(OSError):
                    return asked.result()
                break
        raise BackendError(f"the Dask scheduler is gone, or has not answered for {self.timeout:g} s")

    async def _check_members(self, workers: Collection[str]) -> None:
        if dead := sorted(set(workers).difference(await self._members(workers))):
            raise Disrupted(f"the worker at {dead[0]} died", dead)

    async def _processor_seconds(self, address: str) -> float:
        """A worker's use of the processor, where another process can see it, else 0."""
        if self.local is not None:
            return self.local.processor_seconds(address)
        if address in self.nannied:
            with suppress(Exception):
                return (await self.client.run(_seen_by_nanny, workers=[address], nanny=True))[address]
        return 0.0

    async def _until_frozen(self, address: str) -> None:
        """A task that holds the GIL silences its worker too, but that worker still uses the processor."""
        # Ticks are counted, not timed, so a pause of the driver itself is not held against a worker.
        ping = self.launch(self.request(address, "ping"))
        look, used, silent_ticks = None, 0.0, 0
        try:
            while silent_ticks * TICK_SECONDS < self.timeout:
                await asyncio.sleep(TICK_SECONDS)
                silent_ticks += 1
                if ping.done():
                    ping, silent_ticks = self.launch(self.request(address, "ping")), 0
                elif look is None or look.done():
                    if look is not None and look.result() - used > LEAST_BUSY_SHARE * self.timeout:
                        used, silent_ticks = look.result(), 0
                    look = self.launch(self._processor_seconds(address))
        finally:
            ping.cancel()

    async def _watch(self, workers: Collection[str]) -> NoReturn:
        """Raise once a worker is dead or frozen."""
        watches = {address: self.launch(self._until_frozen(address)) for address in workers}
        try:
            while True:
                await self._check_members(workers)
                if frozen := [address for address, watch in watches.items() if watch.done()]:
                    reason = f"the worker at {frozen[0]} has not answered for {self.timeout:g} s (`timeout`)"
                    raise Frozen(reason, frozen)
                await asyncio.sleep(TICK_SECONDS)
        finally:
            for watch in watches.values():
                watch.cancel()

    def on_answer(self, address: str, callback: Callable[[], None]) -> None:
        """Call back if a silent worker ever answers."""

        async def listen() -> None:
            await self.request(address, "ping")
            callback()

        self._loop.call_soon_threadsafe(self.launch, listen())

    async def _await_verdict(self, workers: Collection[str], seconds: float) -> None:
        """Raise if the scheduler reports a death within `seconds`."""
        for _ in range(1 + round(seconds / 0.05)):
            await self._check_members(workers)
            await asyncio.sleep(0.05)

    def close(self) -> None:
        if self.client.asynchronous:  # The garbage collector has called, on the loop that closing waits for.
            threading.Thread(target=self.close).start()
            return
        self._closed = True
        try:
            if not self._connected.done():
                self._loop.call_soon_threadsafe(self._closing.set)
                wait([self._connected], self.timeout)
            if self._owned:
                self.client.close()
        finally:
            if self.local is not None:
                self.local.close()
