"""Pickled messages between ranks. Nothing blocks inside MPI, so any wait can sleep or be given up."""

import os
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from math import inf
from typing import Any, TypeAlias

import numpy as np
from mpi4py import MPI

Frames: TypeAlias = Sequence[Any]
"""What `pickling.dumps` returns."""

Mailbox: TypeAlias = defaultdict[str, defaultdict[int, deque[Frames]]]
"""The messages of one job, by kind and sender, in the order of sending."""

NO_JOB = inf
"""The mailbox that stays open."""

MOST_INLINE_BYTES = 3900
"""Up to 4,096 bytes with its headers, Open MPI sends an envelope without waiting for its receiver."""

MOST_PIECE_BYTES = 1 << 30
"""Before MPI 4, a message's length is a 32-bit integer."""

SPIN_SECONDS = 2e-3
LONGEST_SLEEP_SECONDS = 2e-3

SLOW_BYTES_PER_SECOND = 1e8
"""A transfer advances only while its ranks poll. They stay awake for as long as this rate needs."""

LEAST_WAKING_BYTES = 1 << 18
"""The receiver of a message this large tells the sender when the transfer can begin."""

_ENVELOPE = 0
_TAGS = 32767  # The most that every MPI allows.


def _pieces(frames: Frames) -> list[memoryview]:
    views = [memoryview(frame) for frame in frames]
    return [
        view[at : at + MOST_PIECE_BYTES] for view in views for at in range(0, len(view), MOST_PIECE_BYTES)
    ]


class Post:
    """One rank's end of a private duplicate of `comm`, for one thread at a time. Making it is collective."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        self._comm = comm.Dup()
        self.rank, self.size = comm.rank, comm.size
        # Host names do not tell containers or network namespaces apart.
        host = self._comm.Split_type(MPI.COMM_TYPE_SHARED, self.rank)
        self.rank_in_host = host.rank
        host.Free()
        self._mailboxes: defaultdict[float, Mailbox] = defaultdict(
            lambda: defaultdict(lambda: defaultdict(deque))
        )
        self._last_ended = 0
        self._closing = False
        self._tag = 0
        self._sending: list[MPI.Request] = []
        self._arriving: dict[int, deque[tuple[float, str, Frames, list[MPI.Request]]]] = {}
        self._awake_until = 0.0
        self.departed = self.mailbox(NO_JOB)["goodbye"]
        """Has a key for each rank that has called `close`."""

    def mailbox(self, job: float) -> Mailbox:
        return self._mailboxes[job]

    def end(self, job: int) -> None:
        """Drop what has come, and what will still come, for jobs up to this one."""
        self._last_ended = job
        for ended in [number for number in self._mailboxes if number <= job]:
            del self._mailboxes[ended]

    def send(self, rank: int, job: float, kind: str, frames: Frames = (b"",)) -> None:
        """Start a message on its way. `sent` says when it has left."""
        if len(frames) == 1 and len(frames[0]) <= MOST_INLINE_BYTES:
            self._sending.append(self._comm.isend((self.rank, job, kind, 0, frames), rank, _ENVELOPE))
            return
        tag = self._tag = self._tag % _TAGS + 1
        envelope = self.rank, job, kind, tag, [len(frame) for frame in frames]
        self._sending.append(self._comm.isend(envelope, rank, _ENVELOPE))
        self._sending += [self._comm.Isend((piece, MPI.BYTE), rank, tag) for piece in _pieces(frames)]

    def sent(self) -> bool:
        if self._sending and MPI.Request.Testall(self._sending):
            self._sending.clear()
        return not self._sending

    def has_mail(self) -> bool:
        """Whether `poll` has work to do. Unlike the other methods, any thread may call it at any time."""
        # A probe that finds nothing may only then take in what has arrived.
        return bool(self._arriving) or any(self._comm.Iprobe(MPI.ANY_SOURCE, _ENVELOPE) for _ in range(2))

    def poll(self) -> bool:
        """Move a message that has arrived to its mailbox, if there is one."""
        message = self._comm.improbe(MPI.ANY_SOURCE, _ENVELOPE)
        if message is None:
            return self._deliver_arrived() if self._arriving else False
        source, job, kind, tag, contents = message.recv()
        if kind == "wake":
            self._stay_awake(contents)
        elif tag or source in self._arriving:
            self._begin_receiving(source, job, kind, tag, contents)
        elif job > self._last_ended:
            self._mailboxes[job][kind][source].append(contents)
        return True

    def _stay_awake(self, nbytes: int) -> None:
        self._awake_until = max(self._awake_until, time.monotonic() + nbytes / SLOW_BYTES_PER_SECOND)

    def _begin_receiving(self, source: int, job: float, kind: str, tag: int, contents: Any) -> None:
        frames, requests = contents, []
        if tag:
            frames = [np.empty(length, np.uint8) for length in contents]
            requests = [self._comm.Irecv((piece, MPI.BYTE), source, tag) for piece in _pieces(frames)]
            nbytes = sum(contents)
            self._stay_awake(nbytes)
            if nbytes >= LEAST_WAKING_BYTES and not self._closing:
                self._sending.append(
                    self._comm.isend((self.rank, NO_JOB, "wake", 0, nbytes), source, _ENVELOPE)
                )
        self._arriving.setdefault(source, deque()).append((job, kind, frames, requests))

    def _deliver_arrived(self) -> bool:
        for source, queue in self._arriving.items():
            if MPI.Request.Testall(queue[0][-1]):
                job, kind, frames, _ = queue.popleft()
                if job > self._last_ended:
                    self._mailboxes[job][kind][source].append(frames)
                if not queue:
                    del self._arriving[source]
                return True
        return False

    def wait(self, done: Callable[[], Any], seconds: float = inf) -> bool:
        """Poll until `done()` or the time is up.

        MPI's own waits spin, which takes a core from the ranks that have work. This one sleeps for a
        twentieth of the time that it has been idle.
        """
        start = idle_since = time.monotonic()
        while not done():
            if self.poll():
                idle_since = time.monotonic()
                continue
            now = time.monotonic()
            if now - start > seconds:
                return False
            moving = not self.sent() or self._arriving
            if now - idle_since < SPIN_SECONDS or (moving and now < self._awake_until):
                os.sched_yield()
            else:
                time.sleep(min((now - idle_since) / 20, LONGEST_SLEEP_SECONDS))
        return True

    def close(self, seconds: float = inf) -> bool:
        """Say goodbye, and free the communicator if every rank does so in time.

        A goodbye comes after all its sender's messages, so none is left to turn up in a later communicator.
        """
        self._closing = True
        for rank in range(self.size):
            self.send(rank, NO_JOB, "goodbye")
        if not self.wait(lambda: len(self.departed) == self.size and self.sent(), seconds):
            _unfinished.append(self)
            return False
        self._comm.Free()
        return True


_unfinished: list[Post] = []
"""MPI may still read and write their buffers."""
