"""Divide replicates among workers and into rounds, and show the progress of a long run."""

import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, pairwise
from time import monotonic
from typing import Any, Self

import numpy as np

from gpudds.runtime.backend import Backend, Task
from gpudds.runtime.selection import current_backend
from gpudds.runtime.sharded import Sharded
from gpudds.runtime.worker import inside_worker
from gpudds_kernels.arrays import Array, to_host

ALIGNMENT = 16
"""Replicates are divided in multiples of this, so a product has one shape for any number of workers."""

LEAST_DRAWS_PER_WORKER = 1 << 18
"""With fewer draws than this, handing replicates to another worker takes longer than drawing them."""

LEAST_VALUES_PER_THREAD = 1 << 15
MOST_SPARE_VALUES = 1 << 24
"""A user's function's resamples are drawn side by side, up to this much memory."""

DRAWS_PER_ROUND = 1 << 32
LEAST_REPLICATES_PER_ROUND = 256
"""Each round reads the data again."""

MOST_BORROWED_VALUES = 1 << 21
"""Idle workers in other processes may each take a copy of data up to this size."""

MOST_ROUNDS = 50
QUIET_SECONDS = 2.0


def aligned_product(weights: Array, values: Array) -> np.ndarray:
    """`weights @ values`, `ALIGNMENT` replicates at a time."""
    whole = len(weights) // ALIGNMENT * ALIGNMENT
    product = np.empty((len(weights), values.shape[1]))
    if whole:
        groups = weights[:whole].reshape(-1, ALIGNMENT, len(values))
        product[:whole] = to_host(groups @ values).reshape(whole, -1)
    if whole < len(weights):
        product[whole:] = to_host(weights[whole:] @ values)
    return product


def workers_to_a_shard(sharded: Sharded, values: int) -> int:
    """Workers that hold no shard borrow them, where that is cheap, and take some of the replicates."""
    borrow = sharded.backend.shares_memory or values <= MOST_BORROWED_VALUES
    return sharded.backend.workers // len(set(sharded.owners)) if borrow else 1


def split_evenly(replicates: np.ndarray, parts: int) -> list[np.ndarray]:
    groups = -(-len(replicates) // ALIGNMENT)
    parts = max(min(parts, groups), 1)
    cuts = [ALIGNMENT * (groups * k // parts) for k in range(parts + 1)]
    return [replicates[start:stop] for start, stop in pairwise(cuts)]


def split_for_workers(replicates: np.ndarray, draws_each: int, workers: int) -> list[np.ndarray]:
    return split_evenly(
        replicates, min(workers, max(draws_each, 256) * len(replicates) // LEAST_DRAWS_PER_WORKER)
    )


def drawing_threads(values_each: int) -> int:
    """How many of the workers' threads can draw resamples of this size for the caller's own thread."""
    if inside_worker() or not (backend := current_backend()).shares_memory:
        return 1
    return max(min(backend.workers, MOST_SPARE_VALUES // values_each), 1)


def even_runs(length: int, parts: int) -> list[slice]:
    parts = min(parts, length)
    return [slice(length * k // parts, length * (k + 1) // parts) for k in range(parts)]


def side_by_side(draw: Callable[[slice], Any], count: int, values_each: int) -> list[Any]:
    """`draw` for runs of `range(count)`. The threads are idle again before a user's function is called."""
    threads = min(drawing_threads(values_each), count * values_each // LEAST_VALUES_PER_THREAD)
    runs = even_runs(count, max(threads, 1))
    if len(runs) < 2:
        return list(map(draw, runs))
    return current_backend().run([Task(k, partial(draw, run)) for k, run in enumerate(runs)])


def in_row_runs(work: Callable[[slice], Any], matrix: np.ndarray) -> list[Any]:
    """`work` for runs of a matrix's rows, side by side. The runs do not depend on the number of workers."""
    runs = even_runs(len(matrix), min(-(-matrix.size // (4 * LEAST_VALUES_PER_THREAD)), MOST_ROUNDS))
    if len(runs) == 1:
        return [work(runs[0])]
    found = side_by_side(lambda some: [*map(work, runs[some])], len(runs), matrix.size // len(runs))
    return [*chain.from_iterable(found)]


def drawn_ahead(draw: Callable[[np.ndarray], Any], batches: Sequence[np.ndarray]) -> Iterator[Any]:
    """`map(draw, batches)`. Unless the workers fill the cores, a thread makes each while the last is used."""
    if len(batches) < 2 or inside_worker():
        yield from map(draw, batches)
        return
    with ThreadPoolExecutor(1, "gpudds-draws") as drawer:
        following = drawer.submit(draw, batches[0])
        for batch in batches[1:]:
            drawn, following = following.result(), drawer.submit(draw, batch)
            yield drawn
        yield following.result()


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


class Progress:
    """At a terminal or in a notebook, a bar that appears once the work has taken a while.

    With `always`, it appears anywhere and at once, and stays. A short run pays nothing for it.
    """

    def __init__(self, unit: str, total: int | None = None, done: int = 0, always: bool = False) -> None:
        self._options = {"unit": unit, "total": total, "leave": always}
        self._steps, self._due = done, monotonic() + QUIET_SECONDS
        self._bar: Any = self._shown() if always else None

    def _shown(self) -> Any:
        from tqdm.auto import tqdm

        return tqdm(initial=self._steps, **self._options)

    def update(self, steps: int = 1) -> None:
        self._steps += steps
        if self._bar is not None:
            self._bar.update(steps)
        elif monotonic() >= self._due and self._steps != self._options["total"] and _is_watched():
            self._bar = self._shown()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()


def with_progress(
    rounds: Sequence[np.ndarray], done: int = 0, unit: str = " replicates", always: bool = False
) -> Iterator[np.ndarray]:
    """Yield the rounds, and count their items with a `Progress`."""
    with Progress(unit, done + sum(map(len, rounds)), done, always) as progress:
        for part in rounds:
            yield part
            progress.update(len(part))


def in_rounds(replicates: np.ndarray, draws_each: int, workers: int) -> Iterator[np.ndarray]:
    rounds = len(replicates) * draws_each // (DRAWS_PER_ROUND * workers)
    rounds = min(rounds, len(replicates) // LEAST_REPLICATES_PER_ROUND, MOST_ROUNDS)
    return with_progress(split_evenly(replicates, rounds))


def divide_replicates(
    backend: Backend, job: Callable[[np.ndarray], Callable[[], Any]], count: int, draws_each: int
) -> np.ndarray:
    """Run `job(numbers)()` for parts of `range(count)`, on as many workers as pays, and join the results."""
    results = []
    for numbers in in_rounds(np.arange(count), draws_each, backend.workers):
        parts = split_for_workers(numbers, draws_each, backend.workers)
        results += backend.run([Task(worker, job(part)) for worker, part in enumerate(parts)])
    return np.concatenate(results)
