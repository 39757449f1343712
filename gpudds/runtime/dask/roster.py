"""Which Dask worker and device stand behind each worker number, and which worker holds each key."""

import time
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from gpudds.runtime.dask.link import Frozen, Link
from gpudds.runtime.dask.station import Profile, install, take_device
from gpudds.runtime.dask.wire import Disrupted
from gpudds.runtime.errors import BackendError, GpuddsError, WorkerLostError


class Seat(NamedTuple):
    address: str
    device: str
    turn: int
    """Its number among the workers that see the same GPUs."""


@dataclass(eq=False)
class Entry:
    """A key of Dask's, which lives as long as this does. In `epoch` it was on the worker at `address`."""

    key: Any
    address: str
    epoch: int | None


class Roster:
    """The number of seats never changes. A lost worker's goes to a spare worker, else to a survivor."""

    def __init__(self, link: Link, device: str) -> None:
        self.link, self._device = link, device
        self.seats: tuple[Seat, ...] = ()
        self.frozen: set[str] = set()
        self.epoch = 0
        """Counts the times that workers or keys went missing. An entry of an earlier epoch is in doubt."""
        self.futures: WeakKeyDictionary[Entry, Any] = WeakKeyDictionary()
        self._installed: dict[str, Profile] = {}

    def enter(self, future: Any, address: str = "", epoch: int | None = None) -> Entry:
        entry = Entry(future.key, address, epoch)
        self.futures[entry] = future
        return entry

    def serves(self, address: str | None) -> bool:
        """A worker that died may come back at its address, but then without the handlers."""
        return address in self._installed and address not in self.frozen

    def available(self, least: int) -> list[str]:
        """The cluster's workers, once there are `least` of them or the time-out has passed."""
        deadline = time.monotonic() + self.link.timeout
        while True:
            found = sorted(set(self.link.wait(partial(self.link.ask, "ncores"))) - self.frozen)
            if len(found) >= least or time.monotonic() > deadline:
                return found
            time.sleep(0.05)

    def _run(self, addresses: list[str], function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        run = partial(self.link.client.run, function, *arguments, workers=addresses)
        try:
            return self.link.wait(run, addresses)
        except (GpuddsError, Disrupted):
            raise
        except Exception as error:
            raise BackendError(f"every Dask worker needs this version of gpudds: {error!r}") from error

    def prepare(self, addresses: Collection[str]) -> None:
        """Add the handlers to the workers that lack them."""
        if new := [address for address in addresses if address not in self._installed]:
            self._installed.update(self._run(new, install))
            self.link.nannied.update(address for address in new if self._installed[address].nannied)

    def _new_seats(self, addresses: Collection[str], taken: Collection[Seat]) -> list[Seat]:
        self.prepare(addresses)
        used = {(self._installed[seat.address].neighbours, seat.turn) for seat in taken}
        turns = {}
        for address in addresses:
            neighbours = self._installed[address].neighbours
            turns[address] = next(turn for turn in count() if (neighbours, turn) not in used)
            used.add((neighbours, turns[address]))
        devices = self._run(list(turns), take_device, self._device, turns)
        return [Seat(address, devices[address], turn) for address, turn in turns.items()]

    def fill(self, addresses: Collection[str]) -> None:
        self.seats = tuple(self._new_seats(addresses, ()))

    def note(self, disruption: Disrupted) -> None:
        """A frozen worker of another's cluster is welcome back, with its shards, should it thaw."""
        for address in disruption.workers:
            if isinstance(disruption, Frozen):
                self.frozen.add(address)
            else:
                self._installed.pop(address, None)
            if self.link.local is not None:
                self.link.local.kill(address)
            elif isinstance(disruption, Frozen):
                self.link.on_answer(address, partial(self.frozen.discard, address))
        self.epoch += bool(disruption.workers or disruption.missing)

    @property
    def whole(self) -> bool:
        """Whether each seat has a live worker to itself."""
        return len({seat.address for seat in self.seats if self.serves(seat.address)}) == len(self.seats)

    def refill(self) -> None:
        if self.whole:
            return
        if self.link.local is not None:
            self.link.wait(partial(self.link.local.provide, len(self.seats)))
        found = self.available(1)
        if not found:
            raise WorkerLostError(f"every Dask worker is lost, and none came within {self.link.timeout:g} s")
        kept: dict[int, Seat] = {}
        for number, seat in enumerate(self.seats):
            if self.serves(seat.address) and seat not in kept.values():
                kept[number] = seat
        spares = [address for address in found if all(seat.address != address for seat in kept.values())]
        for number, seat in enumerate(self.seats):
            if number in kept:
                continue
            if spares:
                (kept[number],) = self._new_seats([spares.pop(0)], kept.values())
            else:
                least_busy = Counter(kept.values()).most_common()[-1][0]
                kept[number] = seat if seat in kept.values() else least_busy
        self.seats = tuple(kept[number] for number in range(len(kept)))
