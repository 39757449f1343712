"""Cut and join the shards of lists and frames, which have rows but no other axis."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any, NoReturn

from gpudds.containers.brief import run_brief
from gpudds.containers.layout import spans
from gpudds.containers.lazy import overlaps
from gpudds.runtime.backend import Backend, Ref, Task
from gpudds.runtime.sharded import Distributed, Sharded, contiguous_owners


def recut(
    sharded: Sharded,
    wanted: Sequence[slice],
    cut: Callable[[int, int, Any], Any],
    join: Callable[..., Any],
    owners: Sequence[int] | None = None,
) -> Sharded:
    """A shard for each span of rows in `wanted`: `join` of the pieces `cut(start, stop, old shard)`.

    Pieces are cut where they are, and travel between workers directly.
    """
    backend, stops = sharded.backend, list(accumulate(sharded.sizes))
    sources = [list(overlaps(stops, span.start, span.stop)) or [(0, 0, 0)] for span in wanted]
    cuts = [
        Task(sharded.owners[number], partial(cut, start, stop), (sharded.refs[number],))
        for source in sources
        for number, start, stop in source
    ]
    pieces, groups = backend.keep(cuts), spans([len(source) for source in sources])
    owners = tuple(owners or contiguous_owners(len(wanted), backend.workers))
    refs = backend.keep([Task(owner, join, pieces[g]) for owner, g in zip(owners, groups, strict=True)])
    return Sharded(backend, refs, tuple(span.stop - span.start for span in wanted), owners)


def within(sizes: Sequence[int], rows: slice) -> list[slice]:
    """The part of each shard's span that lies in `rows`, so that no row changes its worker."""
    start, stop, step = rows.indices(sum(sizes))
    if step != 1:
        raise ValueError(f"a slice of a list or frame cannot have a step ({step})")
    stop = max(start, stop)
    return [slice(min(max(s.start, start), stop), min(max(s.stop, start), stop)) for s in spans(sizes)]


def placed(backend: Backend, values: Sequence[Any], sizes: Sequence[int]) -> Sharded:
    """Hand out shards that stay in host memory. `resident` says that the caller does not merely lend them."""
    owners = contiguous_owners(len(sizes), backend.workers)
    return Sharded(backend, backend.put(values, owners, resident=True), tuple(sizes), owners)


def on_each(
    backend: Backend, refs: Sequence[Ref], owners: Sequence[int], function: Any, *, brief: bool = False
) -> list[Any]:
    tasks = [Task(owner, function, (ref,)) for ref, owner in zip(refs, owners, strict=True)]
    return run_brief(backend, tasks) if brief else backend.run(tasks)


@dataclass(frozen=True, eq=False)
class Part:
    """A handle on one shard of a container. Its data stays on its worker."""

    container: Any
    index: int

    @property
    def ref(self) -> Ref:
        return self.container.sharded.refs[self.index]

    @property
    def worker(self) -> int:
        return self.container.sharded.owners[self.index]

    @property
    def length(self) -> int:
        """Along the axis by which the container is split."""
        return self.container.sharded.sizes[self.index]

    def collect(self) -> Any:
        """Bring this shard alone to the calling process."""
        from gpudds.containers.joining import from_parts

        return from_parts([self]).collect()

    def __repr__(self) -> str:
        return f"<part {self.index} of a {type(self.container).__name__}, length {self.length}>"


def parts(x: Any) -> list[Part]:
    """A handle on each shard of a distributed container, for `dmapply` and `from_parts`."""
    if not isinstance(x, Distributed):
        raise TypeError(f"parts takes a distributed container, not {type(x).__name__}")
    return [Part(x, index) for index in range(len(x.sharded.sizes))]


class HasParts:
    """What lists and frames have in common."""

    sharded: Sharded

    @property
    def shard_sizes(self) -> tuple[int, ...]:
        return self.sharded.sizes

    def __len__(self) -> int:
        return sum(self.sharded.sizes)

    def collect(self) -> Any:
        raise NotImplementedError

    def to_darray(self) -> Any:
        raise TypeError('a DList is not an array; gd.dmapply(fn, items, output="darray") makes one')

    def parts(self) -> list[Part]:
        """A handle on each shard, for `dmapply` and `from_parts`."""
        return parts(self)

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a {type(self).__name__} lives on its workers and cannot be pickled; collect() it")
