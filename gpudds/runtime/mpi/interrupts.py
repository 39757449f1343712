"""Let Ctrl-C break into a task, but never into the middle of a message."""

import signal
import threading
from types import FrameType
from typing import Any, Self


class Interrupts:
    """In this context, the exception from Ctrl-C is kept in `error`, and raised only if `allowed`."""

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
        if callable(self._handler):
            signal.signal(signal.SIGINT, self._handler)
