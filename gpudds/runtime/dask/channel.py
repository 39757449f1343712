"""Messages between peers, over one kept Dask connection from each worker to each other."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from queue import SimpleQueue
from typing import Any

from distributed.comm import connect

from gpudds.runtime.cancellation import Cancellation
from gpudds.runtime.dask.wire import Disrupted, packed, unpacked
from gpudds.runtime.errors import BackendError, Cancelled
from gpudds.runtime.pickling import dumps, loads

REMEMBERED_SHARES = 10_000
CLEAR_PROTOCOLS = ("tcp://", "ucx://", "ucxx://", "ws://", "inproc://")


class Share(Cancellation):
    """One worker's part in a job: its flag of cancellation, and what each peer has sent it."""

    def __init__(self) -> None:
        super().__init__()
        self.inboxes: defaultdict[int, SimpleQueue[Any]] = defaultdict(SimpleQueue)
        self.peers: Sequence[str] = ()

    def cancel(self, reason: BaseException) -> None:
        super().cancel(reason)
        for sender in range(len(self.peers)):
            self.inboxes[sender].put(None)


class Post:
    """A worker's shares, by job and rank, and its connections. It lives on the worker's event loop."""

    def __init__(self, worker: Any) -> None:
        self.worker = worker
        self.loop = asyncio.get_running_loop()
        self._shares: defaultdict[tuple[str, int], Share] = defaultdict(Share)
        self._ended: dict[tuple[str, int], None] = {}
        self._outboxes: dict[str, tuple[asyncio.Queue[Any], asyncio.Task[None]]] = {}

    def share(self, job: str, rank: int) -> Share | None:
        """A message can come before its job does, or after it has ended, which gives None."""
        return None if (job, rank) in self._ended else self._shares[job, rank]

    def end(self, job: str, rank: int) -> None:
        if share := self._shares.pop((job, rank), None):
            share.cancel(Cancelled())
        self._ended[job, rank] = None
        if len(self._ended) > REMEMBERED_SHARES:
            del self._ended[next(iter(self._ended))]

    def send(self, letters: Sequence[tuple[str, Any]]) -> None:
        for address, letter in letters:
            if address not in self._outboxes:
                outbox: asyncio.Queue[Any] = asyncio.Queue()
                self._outboxes[address] = outbox, self.loop.create_task(self._write(address, outbox))
            self._outboxes[address][0].put_nowait(letter)

    def close(self) -> None:
        for _, writer in self._outboxes.values():
            writer.cancel()

    async def _connect(self, address: str) -> Any:
        comm = await connect(address, **self.worker.connection_args)
        comm.allow_offload = False
        await comm.write({"op": "gpudds_post", "reply": False, "source": self.worker.contact_address})
        return comm

    async def _write(self, address: str, outbox: asyncio.Queue[Any]) -> None:
        comm = None
        try:
            while True:
                letter = await outbox.get()
                if comm is None or comm.closed():  # A worker may be restarted at its address.
                    comm = await self._connect(address)
                await comm.write(letter)
                del letter
        except Exception as error:
            self._broken(address, error)
        finally:
            del self._outboxes[address]
            if comm is not None:
                comm.abort()

    async def receive(self, comm: Any, source: str) -> None:
        comm.allow_offload = False
        try:
            while True:
                self._deliver(*await comm.read())
        except OSError as error:
            self._broken(source, error)

    def _deliver(self, job: str, rank: int, sender: int, message: Any) -> None:
        if share := self.share(job, rank):
            share.inboxes[sender].put(message)

    def _broken(self, address: str, error: Exception) -> None:
        for share in self._shares.values():
            if address in share.peers:
                share.cancel(
                    Disrupted(f"{self.worker.contact_address} lost its connection to {address}: {error}")
                )


class DaskChannel:
    """See `Channel`. Its methods run in the peer's thread."""

    shares_memory = False

    def __init__(self, post: Post, share: Share, job: str, rank: int) -> None:
        self.rank, self.size = rank, len(share.peers)
        self.encrypted = not all(address.startswith(CLEAR_PROTOCOLS) for address in share.peers)
        self._post, self._share, self._job = post, share, job
        self._others = {other: share.inboxes[other] for other in range(self.size) if other != rank}

    def _send(self, messages: Sequence[Any]) -> None:
        letters = [
            (self._share.peers[other], (self._job, other, self.rank, message))
            for other, message in zip(self._others, messages, strict=True)
        ]
        if letters:
            self._post.loop.call_soon_threadsafe(self._post.send, letters)

    def _check(self) -> None:
        if self._share.is_set():
            raise Cancelled

    def exchange(self, outgoing: Sequence[Any]) -> list[Any]:
        self._check()
        values = list(outgoing)
        distinct = {id(values[other]): values[other] for other in self._others}
        pickles = {identity: packed(dumps(value, "a message")) for identity, value in distinct.items()}
        self._send([pickles[id(values[other])] for other in self._others])
        for sender, inbox in self._others.items():
            message = inbox.get()
            self._check()
            if message is None:
                raise BackendError(f"peer {sender} returned while peer {self.rank} waited at a barrier")
            values[sender] = loads(unpacked(message))
        return values

    def leave(self) -> None:
        """Tell the others that no more messages will come."""
        self._send([None] * len(self._others))
