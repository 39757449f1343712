"""What travels between the driver and the workers, and how a pickle's frames ride in a Dask message."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pickle import PickleBuffer
from typing import Any, NamedTuple

import numpy as np
from distributed.protocol import Serialized, deserialize, serialize

from gpudds.runtime.pickling import Failure

RUN, KEEP, KEEP_APART, PEERS = "run", "keep", "keep apart", "peers"
"""The kinds of job. `KEEP` lets small results share a key, and `KEEP_APART` gives each its own."""

Reply = dict[str, Any]

Pick = tuple[int, int | None]
"""An argument: its number among an order's entries, and its index if that entry is a pack."""

MOST_INLINE_BYTES = 1 << 16
ALIGNMENT = 16


class Order(NamedTuple):
    """One worker's share of a job, but for the pickled functions."""

    job: str
    rank: int
    kind: str
    device: str
    client: str
    announce: bool
    """Whether the worker tells the scheduler what it keeps. The driver tells one in its own process."""
    peers: Sequence[str]
    entries: Sequence[tuple[Any, str]]
    """The key of each input, and the worker that holds it."""
    calls: Sequence[tuple[int, int, Sequence[Pick]]]
    """The number of a bundle of functions, a position in it, and the arguments."""

    def key(self, number: int) -> str:
        """Dask's key for one of the values that this order keeps."""
        return f"gpudds-{self.job}-{self.rank}-{number}"


def packed(frames: Sequence[Any]) -> Sequence[Any]:
    """`frames` as part of a message, with no copy of the large ones. A scheduler relays them unopened."""
    if len(frames) == 1 and len(frames[0]) <= MOST_INLINE_BYTES:
        return frames
    # Dask reads a message's first buffer in with its header, at any alignment, so that one is a spacer.
    buffers = [PickleBuffer(frame) for frame in (bytearray(1), *frames)]
    # `to_serialize` would cut large frames into pieces, which their receiver must copy to join.
    return (Serialized(*serialize(buffers, ["pickle"], "raise", iterate_collection=False)),)


def _aligned(frame: Any, borrowed: bool) -> Any:
    view = np.frombuffer(frame, np.uint8)
    return view.copy().data if borrowed or view.ctypes.data % ALIGNMENT else frame


def unpacked(part: Sequence[Any]) -> Sequence[Any]:
    """The frames again. Kernels read only aligned arrays in place."""
    (contents,) = part
    if isinstance(contents, bytes):
        return part
    # Within a process Dask opens nothing inside a tuple, and hands over the sender's own buffers.
    borrowed = isinstance(contents, Serialized)
    _, pickled, *buffers = deserialize(contents.header, contents.frames) if borrowed else contents
    return [pickled, *(_aligned(buffer, borrowed) for buffer in buffers)]


class Disrupted(Exception):
    """A job met lost workers, missing keys or a broken connection. It may be tried again."""

    def __init__(self, reason: str, workers: Sequence[str] = (), *, missing: bool = False) -> None:
        super().__init__(reason)
        self.workers, self.missing = workers, missing


@contextmanager
def registering(address: str) -> Iterator[None]:
    """Around the scheduler's `update_data`, which expects to know the worker."""
    try:
        yield
    except KeyError:
        raise Disrupted(f"the scheduler has removed the worker at {address}") from None


def reply_for(error: BaseException) -> Reply:
    if isinstance(error, Disrupted):
        return {"disrupted": str(error), "workers": error.workers, "missing": error.missing}
    return {"failure": tuple(Failure.of(error))}


def failure_in(reply: Reply | None, address: str) -> Failure | None:
    """A task's own exception. A disruption is raised at once."""
    if reply is None:  # Dask's answer where it has no handler. A nanny restarts a worker on its fixed port.
        raise Disrupted(f"the worker at {address} was restarted", [address], missing=True)
    if "disrupted" in reply:
        raise Disrupted(reply["disrupted"], reply["workers"], missing=reply["missing"])
    return Failure(*reply["failure"]) if "failure" in reply else None
