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


def with_progress(
    rounds: Sequence[np.ndarray], done: int = 0, unit: str = " replicates", always: bool = False
) -> Iterator[np.ndarray]:
    """Yield the rounds. At a terminal or in a notebook, a bar appears once they have taken a while.

    With `always`, it appears anywhere and at once, and stays.
    """
    if not always and (len(rounds) < 2 or not _is_watched()):
        yield from rounds
        return
    from tqdm.auto import tqdm

    total = done + sum(map(len, rounds))
    delay = 0 if always else QUIET_SECONDS
    with tqdm(total=total, initial=done, unit=unit, delay=delay, leave=always) as bar:
        for part in rounds:
            yield part
            bar.update(len(part))


class Progress:
    """`with_progress`, for steps whose number is not known. A short run pays nothing for the bar."""

    def __init__(self, unit: str) -> None:
        self._unit, self._steps, self._due = unit, 0, monotonic() + QUIET_SECONDS
        self._bar: Any = None

    def update(self) -> None:
        self._steps += 1
        if self._bar is not None:
            self._bar.update()
        elif monotonic() >= self._due and _is_watched():
            from tqdm.auto import tqdm

            self._bar = tqdm(initial=self._steps, unit=self._unit, leave=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()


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
