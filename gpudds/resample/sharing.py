"""Divide replicates among workers and into rounds, and show the progress of a long run."""

import sys
from collections.abc import Callable, Iterator, Sequence
from time import monotonic
from typing import Any, Self

import numpy as np

from gpudds.runtime.backend import Backend, Task

ALIGNMENT = 16
"""Replicates are divided in multiples of this, so a product has one shape for any number of workers."""

LEAST_DRAWS_PER_WORKER = 1 << 18
"""With fewer draws than this, handing replicates to another worker takes longer than drawing them."""

DRAWS_PER_ROUND = 1 << 32
LEAST_REPLICATES_PER_ROUND = 256
"""Each round reads the data again."""

MOST_ROUNDS = 50
QUIET_SECONDS = 2.0


def split_evenly(replicates: np.ndarray, parts: int) -> list[np.ndarray]:
    groups = -(-len(replicates) // ALIGNMENT)
    parts = max(min(parts, groups), 1)
    return np.split(replicates, [ALIGNMENT * (groups * k // parts) for k in range(1, parts)])


def split_for_workers(replicates: np.ndarray, draws_each: int, workers: int) -> list[np.ndarray]:
    return split_evenly(
        replicates, min(workers, max(draws_each, 256) * len(replicates) // LEAST_DRAWS_PER_WORKER)
    )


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
