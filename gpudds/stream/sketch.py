"""What every sketch shares: updates that are all or nothing, snapshots, merging and a stored form."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np

from gpudds.runtime.worker import execute
from gpudds_kernels.arrays import CPU

S = TypeVar("S")

FORMAT = 1
"""The version of what `_stored` gives. Raise it with any change to that, and go on reading the old ones."""

MOST_WAITING = 1 << 14


class _Held(NamedTuple):
    state: Any
    waiting: tuple[np.ndarray, Any] | None = None
    """Small batches that `state` has yet to take in, as a linked list with the latest first."""
    rows: int = 0
    batches: int = 0


class Sketch(ABC, Generic[S]):
    """A summary of a stream, of bounded size. It can be merged, copied and pickled.

    Its state is a value that is replaced and never changed. So a call that raises leaves the sketch as it
    was, and a query from another thread sees whole batches only, without making an update wait.
    """

    _may_differ: ClassVar[tuple[str, ...]] = ()
    """The options that merged sketches need not share."""

    def __init__(self, state: S, **options: Any) -> None:
        self._held, self._options, self._lock = _Held(state), options, threading.Lock()

    @abstractmethod
    def _added(self, state: S, batch: Any) -> S: ...

    @abstractmethod
    def _merged(self, state: S, other: S) -> S: ...

    @abstractmethod
    def _stored(self, state: S) -> dict[str, Any]:
        """The state as Python's own types and NumPy arrays, so that a pickle outlives our classes."""

    @abstractmethod
    def _restored(self, stored: dict[str, Any]) -> S: ...

    @abstractmethod
    def _patience(self, state: S) -> int:
        """Small batches wait until they have this many rows, so that the cost of each row stays constant."""

    @abstractmethod
    def _small(self, state: S, batch: Any) -> np.ndarray | None:
        """A copy of the batch, if it is short and certain to be accepted."""

    def _can_wait(self, state: S) -> bool:
        """Whether the state is certain to take in what `_small` accepts."""
        return True

    def _settled_with(self, state: S, batches: list[np.ndarray]) -> S:
        return self._added(state, np.concatenate(batches))

    def _settled(self, held: _Held) -> S:
        batches, link = [], held.waiting
        while link is not None:
            batch, link = link
            batches.append(batch)
        return execute(CPU, self._settled_with, (held.state, batches[::-1])) if batches else held.state

    @property
    def _state(self) -> S:
        held = self._held
        state = self._settled(held)
        if held.rows and self._lock.acquire(blocking=False):
            try:
                if self._held is held:
                    self._held = _Held(state)
            finally:
                self._lock.release()
        return state

    def _replace(self, change: Callable[[S], S]) -> Self:
        with self._lock:
            self._held = _Held(change(self._settled(self._held)))
        return self

    @property
    def count(self) -> float:
        """The number of rows or items so far."""
        held = self._held
        return held.state.count + held.rows

    def update(self, batch: Any) -> Self:
        """Add a batch, in place. A distributed batch is summarised where its shards are."""
        with self._lock:
            held = self._held
            small = self._small(held.state, batch) if held.rows or self._can_wait(held.state) else None
            if small is None:
                held = _Held(self._added(self._settled(held), batch))
            elif len(small):
                held = _Held(held.state, (small, held.waiting), held.rows + len(small), held.batches + 1)
                if held.rows >= self._patience(held.state) or held.batches >= MOST_WAITING:
                    held = _Held(self._settled(held))
            self._held = held
        return self

    def merge(self, other: Self) -> Self:
        """Add all that `other` has seen, in place. It must be of the same kind, with the same options."""
        if type(other) is not type(self):
            raise TypeError(f"a {type(self).__name__} cannot be merged with a {type(other).__name__}")
        for name, own in self._options.items():
            if name not in self._may_differ and own != other._options[name]:
                raise ValueError(
                    f"merged sketches must have the same {name}, not {own!r} and {other._options[name]!r}"
                )
        theirs = other._state
        return self._replace(lambda state: self._merged(state, theirs))

    def copy(self) -> Self:
        """A snapshot, which later updates leave alone. It costs nothing, whatever the sketch's size."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _lock=threading.Lock())
        return twin

    __copy__ = copy

    def __getstate__(self) -> dict[str, Any]:
        return {"format": FORMAT, "options": self._options, "state": self._stored(self._state)}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        if saved["format"] != FORMAT:
            raise ValueError(
                f"this {type(self).__name__} was stored in format {saved['format']}, "
                f"but this version of gpudds reads format {FORMAT}; upgrade gpudds"
            )
        self._options = saved["options"]
        Sketch.__init__(self, self._restored(saved["state"]), **self._options)

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in self._options.items())
        return f"<{type(self).__name__}({options}), count {self.count:,}>"


def option(name: str) -> Any:
    """A read-only attribute for one of a sketch's options."""
    return property(lambda sketch: sketch._options[name])


def check_not_empty(count: float, least: int = 1) -> None:
    if count < least:
        raise ValueError(f"the sketch has seen {count:g} rows; this needs at least {least}")
