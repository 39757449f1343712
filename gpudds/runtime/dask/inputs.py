"""The arguments of one worker's calls, from its own keys or borrowed from other workers."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from gpudds.runtime.dask.packs import picked
from gpudds.runtime.dask.wire import Order, Pick

Fetch = Callable[[str, Sequence[tuple[Any, int | None]]], list[Any]]
"""Takes a worker's address, and the key and index of each value to copy from it."""


class Inputs:
    """One request borrows all that the job needs of a pack. Each copy is dropped after its last use."""

    def __init__(self, order: Order, held: dict[int, Any], fetch: Fetch) -> None:
        self._entries, self._held, self._fetch = order.entries, held, fetch
        self._uses = Counter(pick for _, _, picks in order.calls for pick in picks if pick[0] not in held)
        self._unfetched: dict[int, list[Pick]] = defaultdict(list)
        for pick in self._uses:
            self._unfetched[pick[0]].append(pick)
        self._borrowed: dict[Pick, Any] = {}

    def _borrow(self, picks: Sequence[Pick]) -> None:
        by_address: dict[str, list[Pick]] = defaultdict(list)
        for entry, _ in picks:
            if entry in self._unfetched:
                by_address[self._entries[entry][1]] += self._unfetched.pop(entry)
        for address, wanted in by_address.items():
            values = self._fetch(address, [(self._entries[entry][0], index) for entry, index in wanted])
            self._borrowed.update(zip(wanted, values, strict=True))

    def _use(self, pick: Pick) -> Any:
        entry, index = pick
        if entry in self._held:
            return picked(self._held[entry], index)
        self._uses[pick] -= 1
        return self._borrowed[pick] if self._uses[pick] else self._borrowed.pop(pick)

    def take(self, picks: Sequence[Pick]) -> list[Any]:
        if self._unfetched:
            self._borrow(picks)
        return list(map(self._use, picks))
