"""What travels between the driver and the workers, and how a pickle's frames ride in a Dask message."""

from collections.abc import Sequence
from pickle import PickleBuffer
from typing import Any

import numpy as np
from distributed.protocol.serialize import ToPickle

from gpudds.runtime.pickling import Failure

RUN, KEEP, PEERS = "run", "keep", "peers"
"""The kinds of job."""

Reply = dict[str, Any]

MOST_INLINE_BYTES = 1 << 16
ALIGNMENT = 16


def packed(frames: Sequence[Any]) -> Any:
    """`frames` as part of a message, with no copy of the large ones."""
    if len(frames) == 1 and len(frames[0]) <= MOST_INLINE_BYTES:
        return frames
    # Dask reads a message's first buffer in with its header, at any alignment, so that one is a spacer.
    return ToPickle([PickleBuffer(frame) for frame in (bytearray(1), *frames)])


def _aligned(frame: Any) -> Any:
    view = np.frombuffer(frame, np.uint8)
    # Bytes come by way of the scheduler. A worker in the driver's process is handed the sender's own buffer.
    borrowed = isinstance(frame, bytes | PickleBuffer)
    return view.copy().data if borrowed or view.ctypes.data % ALIGNMENT else frame


def unpacked(part: Any) -> Sequence[Any]:
    """The frames again. Kernels read only aligned arrays in place."""
    part = part.data if isinstance(part, ToPickle) else part
    return part if len(part) == 1 else [part[1], *map(_aligned, part[2:])]


class Disrupted(Exception):
    """A job met lost workers, missing keys or a broken connection. It may be tried again."""

    def __init__(self, reason: str, workers: Sequence[str] = (), *, missing: bool = False) -> None:
        super().__init__(reason)
        self.workers, self.missing = workers, missing


def reply_for(error: BaseException) -> Reply:
    if isinstance(error, Disrupted):
        return {"disrupted": str(error), "missing": error.missing}
    return {"failure": tuple(Failure.of(error))}


def failure_in(reply: Reply) -> Failure | None:
    """A task's own exception. A disruption is raised at once."""
    if "disrupted" in reply:
        raise Disrupted(reply["disrupted"], missing=reply["missing"])
    return Failure(*reply["failure"]) if "failure" in reply else None
