"""A peer's channel, with what every exchange needs: agreement on its purpose, and a record of its cost."""

from array import array
from collections.abc import Sequence
from itertools import repeat
from time import perf_counter
from typing import Any

from gpudds.bsp.errors import SuperstepError
from gpudds.bsp.packing import SCALAR_BYTES, Packer
from gpudds.runtime.arguments import checked_integer
from gpudds.runtime.backend import Channel
from gpudds.runtime.errors import Cancelled
from gpudds.runtime.worker import check_cancelled, current_device
from gpudds_kernels.arrays import CPU, activated


def _disagreement(calls: Sequence[str], superstep: int) -> SuperstepError:
    ranks: dict[str, list[str]] = {}
    for rank, call in enumerate(calls):
        ranks.setdefault(call, []).append(str(rank))
    parts = [f"peer{'s' * (len(who) > 1)} {', '.join(who)} reached {call}" for call, who in ranks.items()]
    return SuperstepError(
        f"the peers disagree at a barrier in superstep {superstep}: {'; '.join(parts)}. "
        "Every peer must make the same calls of sync and of the collectives, in the same order"
    )


class Solitary:
    """The channel of a peer that has no others."""

    rank, size, shares_memory, encrypted = 0, 1, True, False

    def exchange(self, outgoing: Sequence[Any]) -> list[Any]:
        check_cancelled()
        return list(outgoing)


class Link:
    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.rank, self.size = channel.rank, channel.size
        self.device = current_device()
        self.packer = Packer(stage=not channel.shares_memory)
        self.superstep = 0
        self.failed = False
        self.costs = array("d")
        """Four numbers a superstep: seconds of work, seconds of waiting, bytes sent, bytes received."""
        self._unsent = [0] * self.size
        self.start_clock()

    def start_clock(self) -> None:
        self._started, self._wait, self._sent, self._received = perf_counter(), 0.0, 0, 0

    def checked_rank(self, rank: Any, name: str = "rank") -> int:
        if type(rank) is int and 0 <= rank < self.size:
            return rank
        return checked_integer(name, rank, 0, self.size - 1)

    def charge(self, rank: int, nbytes: int) -> None:
        self._unsent[rank] += nbytes

    def capture(self, rank: int, value: Any, what: str) -> Any:
        if (nbytes := SCALAR_BYTES.get(type(value))) is not None:
            self._unsent[rank] += nbytes
            return value
        self.packer.nbytes = 0
        captured = self.packer.capture(value, what)
        self.charge(rank, self.packer.nbytes)
        return captured

    def finish_device_work(self) -> None:
        with activated(self.device):
            pass

    def exchange(self, call: str, payloads: Sequence[Any]) -> list[Any]:
        """Trade captured payloads with peers that are all at the same `call`."""
        if self.failed:
            raise Cancelled
        if self.device != CPU:
            self.finish_device_work()
        unsent, self._unsent = self._unsent, [0] * self.size
        unsent[self.rank] = 0  # What a peer sends itself is free.
        outgoing = [*zip(repeat(call), unsent, payloads)]
        start = perf_counter()
        incoming = self.channel.exchange(outgoing)
        self._wait += perf_counter() - start
        self._sent += sum(unsent)
        received = []
        for their_call, nbytes, payload in incoming:
            if their_call != call:
                raise _disagreement([envelope[0] for envelope in incoming], self.superstep)
            self._received += nbytes
            received.append(payload)
        return received

    def share(self, call: str, payload: Any = None) -> list[Any]:
        """Give every peer the same payload, which none will change."""
        return self.exchange(call, [payload] * self.size)

    def pass_alone(self, count: int = 1) -> None:
        """The only peer ends a superstep with nothing to deliver, or `count` that took equally long."""
        if self.failed:
            raise Cancelled
        if self.device != CPU:
            self.finish_device_work()
        check_cancelled()
        self.end_superstep()
        if count > 1:
            self.costs[-4:] = array("d", [cost / count for cost in self.costs[-4:]]) * count
            self.superstep += count - 1

    def waited(self, seconds: float) -> None:
        self._wait += seconds

    def end_superstep(self) -> None:
        now = perf_counter()
        self.costs.fromlist([now - self._started - self._wait, self._wait, self._sent, self._received])
        self._started, self._wait, self._sent, self._received = now, 0.0, 0, 0
        self.superstep += 1
