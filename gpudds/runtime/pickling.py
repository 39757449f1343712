"""Carry functions, values and exceptions between processes. Arrays travel as buffers, outside the pickle."""

import pickle
import traceback
from collections.abc import Sequence
from typing import Any, NamedTuple

import cloudpickle

from gpudds.runtime.errors import GpuddsError

LEAST_BUFFER_BYTES = 1 << 14
"""A smaller buffer costs less to copy into the pickle than to send on its own."""


def dumps(value: Any, what: str) -> list[Any]:
    """The pickle, followed by views of the large buffers in `value`. `what` names it in the error."""
    frames: list[Any] = [b""]

    def keep_in_band(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < LEAST_BUFFER_BYTES:
            return True
        frames.append(buffer.raw())
        return False

    try:
        frames[0] = cloudpickle.dumps(value, protocol=5, buffer_callback=keep_in_band)
    except Exception as error:
        raise TypeError(f"{what} cannot be pickled, so it cannot go to another process: {error}") from error
    return frames


def loads(frames: Sequence[Any]) -> Any:
    return pickle.loads(frames[0], buffers=frames[1:])


class RemoteTraceback(Exception):
    """The cause of an exception that was raised in another process. It prints as that traceback."""


class Failure(NamedTuple):
    """An exception on its way to another process."""

    pickled: bytes | None
    text: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        try:
            pickled = cloudpickle.dumps(error)
        except Exception:
            pickled = None
        return cls(pickled, "".join(traceback.format_exception(error)))

    def exception(self) -> BaseException:
        """The original exception where it survives pickling, with the remote traceback as its cause."""
        try:
            error = pickle.loads(self.pickled or b"")
        except Exception:
            error = GpuddsError(f"a worker raised an exception that cannot be pickled:\n{self.text}")
        error.__cause__ = RemoteTraceback("\n" + self.text)
        return error
