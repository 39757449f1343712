"""One rank's part in one call of the backend: lend, borrow, run the tasks and report.

A rank that fails tells the others itself. They stop at their next tile or exchange.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

from gpudds.runtime.device_memory import call_within_memory
from gpudds.runtime.errors import BackendError, Cancelled
from gpudds.runtime.mpi.interrupts import Interrupts
from gpudds.runtime.mpi.post import Frames, Post
from gpudds.runtime.mpi.watchdog import watching
from gpudds.runtime.pickling import Failure, dumps, loads
from gpudds.runtime.worker import check_cancelled, execute
from gpudds_kernels.arrays import is_cuda, to_host

GRACE_SECONDS = 2.0
"""How long a caller with an error to raise waits for the other ranks to stop."""

QUICK_POLLS = 16
"""Peers that keep pace meet within this many polls, which cost less than setting up a wait."""

Call = tuple[Callable[..., Any], list[int], int | None]
"""A function, and the keys in a rank's store of its arguments and, if that is to be kept, of its result."""


class Share(NamedTuple):
    """What one rank has to do. `lend` and `borrow` list keys by the rank at the other end."""

    calls: list[Call]
    lend: dict[int, list[int]]
    borrow: dict[int, list[int]]
    peers: bool


def on_host(value: Any) -> Any:
    """MPI is given host memory only, so any build of it will do."""
    return to_host(value) if is_cuda(value) else value


class Job:
    """Also the `Channel` of this rank's peer, and the flag that cancels its tasks."""

    shares_memory = False
    encrypted = False

    def __init__(self, post: Post, number: int, ranks: Sequence[int], interrupts: Interrupts) -> None:
        self.rank, self.size = post.rank, len(ranks)
        self.others = [rank for rank in ranks if rank != post.rank]
        self.error: BaseException | None = None
        self._post, self._number, self._interrupts = post, number, interrupts
        self._told = False
        self._mailbox = post.mailbox(number)
        self._failures, self._reports = self._mailbox["failure"], self._mailbox["report"]
        self._exchanged = [self._mailbox["exchange"][rank] for rank in self.others]

    def tell(self, ranks: Sequence[int], kind: str, frames: Frames = (b"",)) -> None:
        for rank in ranks:
            self._post.send(rank, self._number, kind, frames)

    def is_set(self) -> bool:
        interrupts = self._interrupts
        allowed, interrupts.allowed = interrupts.allowed, False
        while self._post.poll():
            pass
        interrupts.allowed = allowed
        self._told = bool(self._failures or interrupts.error)
        return self._told

    def has_news(self) -> bool:
        return self._interrupts.allowed and not self._told and (bool(self._failures) or self._post.has_mail())

    def break_in(self) -> None:
        # A task that has been told is cleaning up.
        if self._interrupts.allowed and not self._told and self.is_set():
            self._interrupts.allowed = False
            raise Cancelled

    def receive(self, ranks: Sequence[int], kind: str) -> list[Frames]:
        """The next message from each rank, once this rank's own have left too."""
        queues = [self._mailbox[kind][rank] for rank in ranks]
        self._await(ranks, queues)
        return [queue.popleft() for queue in queues]

    def _await(self, ranks: Sequence[int], queues: list[deque[Frames]]) -> None:
        post, finished = self._post, self._mailbox["finished"]

        def done() -> bool:
            if all(queues) and post.sent() and not self._interrupts.error:
                return True
            if self._failures or self._interrupts.error:
                self._told = True
                raise Cancelled
            if finished or post.departed:
                self._check_present([rank for rank, queue in zip(ranks, queues, strict=True) if not queue])
            return False

        post.wait(done)

    def _check_present(self, awaited: list[int]) -> None:
        for rank in awaited:
            if rank in self._mailbox["finished"]:
                raise BackendError(
                    f"peer {rank} has finished, but peer {self.rank} waits for it at a barrier"
                )
            if rank in self._post.departed:
                raise BackendError(
                    f"rank {rank} has closed the backend, or left its `with` block, and cannot join this call"
                )

    def exchange(self, outgoing: Sequence[Any]) -> list[Any]:
        post, interrupts, queues = self._post, self._interrupts, self._exchanged
        # All or none: a peer may catch the error from one that cannot be pickled.
        parcels = {rank: dumps(outgoing[rank], "a message") for rank in self.others}
        interrupts.allowed = False
        try:
            for rank in self.others:
                post.send(rank, self._number, "exchange", parcels[rank])
            for _ in range(QUICK_POLLS):
                if all(queues) and post.sent():
                    break
                post.poll()
            else:
                self._await(self.others, queues)
        finally:
            interrupts.allowed = True
        if interrupts.error:
            raise Cancelled
        received = [queue.popleft() for queue in queues]
        incoming = list(map(loads, received))
        incoming.insert(self.rank, outgoing[self.rank])
        return incoming

    def _borrow(self, share: Share, store: dict[int, Any]) -> dict[int, Any]:
        for rank, keys in share.lend.items():
            self.tell([rank], "loan", dumps([on_host(store[key]) for key in keys], "a shard"))
        loans = zip(share.borrow.values(), self.receive(list(share.borrow), "loan"), strict=True)
        return {key: value for keys, loan in loans for key, value in zip(keys, loads(loan), strict=True)}

    def _run_calls(self, read_share: Callable[[], Share], store: dict[int, Any]) -> list[Any]:
        share = read_share()
        borrowed = self._borrow(share, store)
        results = []
        try:
            for function, keys, result_key in share.calls:
                self._interrupts.allowed = True
                check_cancelled()
                held = [borrowed[key] if key in borrowed else store[key] for key in keys]
                result = function(self, *held) if share.peers else call_within_memory(function, *held)
                if result_key is not None:
                    store[result_key], result = result, None
                results.append(on_host(result))
        finally:
            self._interrupts.allowed = False
        if share.peers:
            self.tell(self.others, "finished")
        return results

    def work(
        self, read_share: Callable[[], Share], store: dict[int, Any], device: str, report_to: Sequence[int]
    ) -> list[Any]:
        """Do this rank's share, and send either a report or a failure."""
        results, report = [], None
        try:
            try:
                with watching(self):
                    results = execute(device, self._run_calls, (read_share, store), self)
            except Cancelled:
                if self._interrupts.error:
                    raise self._interrupts.error from None
                if not self._failures:
                    raise BackendError("a task cancelled itself") from None
            if report_to:
                report = dumps(results, "the result of a task")
        except BaseException as error:
            self.fail(error)
        if report:
            self.tell(report_to, "report", report)
        return results

    def fail(self, error: BaseException) -> None:
        self.error = error
        pickled, text = Failure.of(error)
        self.tell(
            self.others, "failure", dumps(Failure(pickled, f"On MPI rank {self.rank}:\n{text}"), "an error")
        )

    def gather(self, *, patient: bool) -> dict[int, list[Any]]:
        """The other ranks' results. If any failed, raise the error of the lowest.

        With `patient`, wait for all even then, so that every rank that gathers raises the same error.
        """
        post, interrupts = self._post, self._interrupts

        def all_in() -> bool:
            heard = self._reports, self._failures, post.departed
            return all(any(rank in kind for kind in heard) for rank in self.others) and post.sent()

        def give_up() -> Any:
            return interrupts.error or (not patient and (self.error or self._failures))

        post.wait(lambda: all_in() or give_up())
        if interrupts.error and not (self.error or patient):
            self.fail(interrupts.error)
        post.wait(all_in, GRACE_SECONDS)
        if interrupts.error:
            raise interrupts.error
        first = min(self._failures, default=None)
        if self.error and (first is None or self.rank < first):
            raise self.error
        if first is not None:
            raise loads(self._failures[first][0]).exception()
        self._check_present([rank for rank in self.others if rank not in self._reports])
        return {rank: loads(self._reports[rank][0]) for rank in self.others}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._post.end(self._number)
        # A traceback that names this job must not keep its messages, nor be kept by it.
        for messages in self._mailbox.values():
            messages.clear()
        self.error = None
