"""Let Ctrl-C break into a task, but never into the middle of a message."""

import signal
import threading
from types import FrameType
from typing import Any, Self


class Interrupts:
    """The exception from Ctrl-C waits in `error` until this context ends, unless it is `allowed` at once."""

    def __init__(self) -> None:
        self.error: BaseException | None = None
        self.allowed = False
        self._handler: Any = None

    def _handle(self, number: int, frame: FrameType | None) -> None:
        try:
            self._handler(number, frame)
        except BaseException as error:
            self.error = error
            if self.allowed:
                self.allowed = False
                raise

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._handler = signal.getsignal(signal.SIGINT)
            if callable(self._handler):
                signal.signal(signal.SIGINT, self._handle)
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            if callable(self._handler):
                signal.signal(signal.SIGINT, self._handler)
            if self.error and self.error is not exception[1]:
                raise self.error
        finally:
            self.error = None  # Its traceback leads back here, and would keep the caller's shards alive.
