"""The handle on a value that is cut into shards."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby

from gpudds.runtime.backend import Backend, Ref
from gpudds.runtime.errors import BackendError
from gpudds.runtime.selection import current_backend
from gpudds.runtime.worker import inside_worker


def contiguous_owners(shards: int, workers: int) -> tuple[int, ...]:
    """Give the first workers an even, contiguous run of shards each."""
    used = min(shards, workers)
    return tuple(shard * used // shards for shard in range(shards))


@dataclass(frozen=True, eq=False)
class Sharded:
    """For each shard in order: its ref, its length along the split axis, and the worker that holds it."""

    backend: Backend
    refs: Sequence[Ref]
    sizes: tuple[int, ...]
    owners: tuple[int, ...]

    @property
    def starts(self) -> list[int]:
        return [0, *accumulate(self.sizes[:-1])]

    def runs(self) -> Iterator[tuple[int, slice]]:
        """Each worker that holds shards, with their numbers."""
        first = 0
        for worker, group in groupby(self.owners):
            stop = first + len(list(group))
            yield worker, slice(first, stop)
            first = stop

    def check_current(self) -> None:
        self.backend.check_open()
        if not inside_worker() and self.backend is not current_backend():
            raise BackendError(
                f"this array lives on a different backend, {self.backend!r}, from the current one, "
                f"{current_backend()!r}; move it with gd.asarray(x.collect())"
            )


class Distributed:
    """The base of the containers. It lets the layers below them find their shards."""

    sharded: Sharded
    axis: int
