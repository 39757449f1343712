"""Wait for another thread without missing Ctrl-C."""

from queue import Empty, SimpleQueue
from typing import TypeVar

T = TypeVar("T")

WAKE_SECONDS = 0.1


def next_from(queue: SimpleQueue[T]) -> T:
    """A signal that comes just before a wait, or to another thread, is handled only when the wait ends."""
    while True:
        try:
            return queue.get(timeout=WAKE_SECONDS)
        except Empty:
            pass
