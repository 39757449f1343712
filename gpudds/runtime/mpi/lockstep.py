"""Every rank runs the script, so each already has its tasks. Only loans and results travel."""

import hashlib
import os
import sys
import weakref
from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass
from functools import cache, partial
from itertools import count
from math import inf
from types import MethodType
from typing import Any, TypeVar

import numpy as np
from mpi4py import MPI
from mpi4py.run import set_abort_status

from gpudds.runtime.backend import Ref, Task
from gpudds.runtime.devices import own_device
from gpudds.runtime.errors import BackendError
from gpudds.runtime.in_step import InStep
from gpudds.runtime.mpi.driver import has_followers
from gpudds.runtime.mpi.interrupts import Interrupts
from gpudds.runtime.mpi.job import GRACE_SECONDS, Job, Share
from gpudds.runtime.mpi.post import Post
from gpudds.runtime.mpi.ranks import RanksBackend, Turns, before_mpi_ends, check_mpi_usable
from gpudds.runtime.pickling import dumps, loads
from gpudds.runtime.tiles import as_array
from gpudds_kernels.arrays import CPU, Compressed, activated, device_of, is_array, to_host

T = TypeVar("T")

SAMPLED_VALUES = 1 << 10
"""About this many values of each shard are compared, to see that the ranks passed the same data."""

_open: "weakref.WeakSet[LockstepBackend]" = weakref.WeakSet()


def _outline(value: Any, depth: int = 10) -> Any:
    """What must be equal on every rank: names, shapes and integers, which include the seed's key."""
    if isinstance(value, partial):
        value = value.func, *value.args, *value.keywords.values()
    elif isinstance(value, MethodType):
        value = value.__func__, value.__self__
    elif is_dataclass(value) and not isinstance(value, type):
        value = type(value), *(getattr(value, field.name, None) for field in fields(value))
    if isinstance(value, tuple):
        return depth and [_outline(item, depth - 1) for item in value]
    if isinstance(value, int):
        return value
    return value.shape if is_array(value) else getattr(value, "__qualname__", None)


def _digest(value: Any) -> bytes:
    return hashlib.blake2b(repr(value).encode(), digest_size=16).digest()


def _sample(value: Any) -> Any:
    if not (shape := getattr(value, "shape", ())):
        return None
    if isinstance(value, Compressed):
        return shape, _sample(value.data)
    rows = as_array(value[:: max(value.shape[0] // 32, 1)])
    with activated(device_of(rows)):
        flat = to_host(rows.reshape(-1)[:: max(rows.size // SAMPLED_VALUES, 1) | 1])
    return value.shape, flat.dtype.str, np.asarray(flat).tolist()


class _Own:
    """A task that differs from rank to rank by design."""

    def __init__(self, function: Callable[[], Any]) -> None:
        self._function = function

    def __call__(self) -> Any:
        return self._function()


class LockstepBackend(RanksBackend, InStep):
    def __init__(self, post: Post, device: str | None) -> None:
        super().__init__(Turns())
        self._post, self._jobs, self.rank = post, count(1), post.rank
        self._close_seconds = inf
        _open.add(self)
        self.devices = (CPU,) * post.size
        self.devices = tuple(self.run_own(partial(own_device, device, post.rank_in_host)))

    def run_own(self, function: Callable[[], Any]) -> list[Any]:
        return self.run([Task(rank, _Own(function)) for rank in range(self.workers)])

    def keep_own(self, function: Callable[[], Any]) -> list[Ref]:
        return self.keep([Task(rank, _Own(function)) for rank in range(self.workers)])

    def value(self, ref: Ref) -> Any:
        return self._store[ref.key]

    def agree(self, value: T) -> T:
        return self.run([Task(0, _Own(lambda: value))])[0]

    def put(self, values: Sequence[Any], owners: Sequence[int], *, resident: bool = True) -> list[Ref]:
        if len(set(self.run_own(lambda: _digest([_sample(value) for value in values])))) > 1:
            raise ValueError(
                "the ranks passed different data; inside gd.spmd an ordinary array must be the same on every "
                "rank, and gd.from_local(part) joins the parts that they hold"
            )
        return super().put(values, owners, resident=resident)

    def _checked_share(self, job: Job, shares: dict[int, Share]) -> Share:
        """Ranks that make different calls would wait for each other for ever, or mix their results."""
        outline = [
            (rank, arguments, result, share.peers or _outline(function))
            for rank, share in shares.items()
            for function, arguments, result in share.calls
        ]
        digest = _digest(outline)
        job.tell(job.others, "outline", [digest])
        for rank, (theirs,) in zip(job.others, job.receive(job.others, "outline"), strict=True):
            if theirs != digest:
                raise BackendError(
                    f"ranks {self.rank} and {rank} made different calls; inside gd.spmd every rank must make "
                    "the same gpudds calls in the same order, with the same arguments and seeds"
                )
        return shares[self.rank]

    def _perform(self, shares: dict[int, Share]) -> dict[int, list[Any]]:
        post, number = self._post, next(self._jobs)
        self._keys = count(number << 32)  # They agree again after ranks have made different calls.
        with Interrupts() as interrupts, Job(post, number, range(post.size), interrupts) as job:
            read_share = partial(self._checked_share, job, shares)
            results = job.work(read_share, self._store, self.devices[self.rank], report_to=job.others)
            gathered = job.gather(patient=True)
        # Pickling may change an array's order, and so the last bits of what is computed from it.
        return {self.rank: loads(dumps(results, "the result of a task")), **gathered}

    def hurry(self) -> None:
        """The other ranks may never come to `close`, so it must not wait long for them."""
        self._close_seconds = GRACE_SECONDS

    def close(self) -> None:
        if self.closed:
            return
        with self._turns.take():
            super().close()
            self._store.clear()
            self._post.close(self._close_seconds)

    def __exit__(self, *exception: object) -> None:
        if exception[1] is not None:
            self.hurry()
        if isinstance(exception[1], SystemExit):
            set_abort_status(exception[1])
        super().__exit__(*exception)


def _close_all() -> bool:
    """A rank that is late is no failure: it may still come to `MPI_Finalize`."""
    for backend in list(_open):
        backend.hurry()
        backend.close()
    return True


def _disown() -> None:
    for backend in _open:
        backend.closed = True


@cache
def _guard_exit() -> None:
    """A rank that ends by an error would wait in MPI_Finalize while the others wait for it elsewhere."""
    report = sys.excepthook

    def abort_at_exit(kind: Any, error: Any, traceback: Any) -> None:
        set_abort_status(error)
        report(kind, error, traceback)

    sys.excepthook = abort_at_exit
    before_mpi_ends(_close_all)
    os.register_at_fork(after_in_child=_disown)


def start_lockstep(comm: Any, device: str | None) -> LockstepBackend:
    check_mpi_usable()
    comm = MPI.COMM_WORLD if comm is None else comm
    if not isinstance(comm, MPI.Comm) or comm == MPI.COMM_NULL or comm.Is_inter():
        raise TypeError(f"comm must be an mpi4py intracommunicator that includes this rank, not {comm!r}")
    if comm.size > 1 and has_followers():
        raise BackendError(
            'gd.spmd needs every rank, but the "mpi" backend has left only rank 0 in the script'
        )
    _guard_exit()
    return LockstepBackend(Post(MPI.Intracomm(comm)), device)
