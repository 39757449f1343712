"""Call a user's function many times, on all the workers once that pays."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gpudds.containers.darray import Names
from gpudds.resample.errors import StatisticError
from gpudds.resample.sharing import MOST_ROUNDS, with_progress
from gpudds.runtime.backend import Backend, Task
from gpudds.runtime.pickling import dumps
from gpudds.runtime.selection import current_backend
from gpudds.runtime.worker import check_cancelled
from gpudds_kernels.arrays import to_host

TRIAL_SECONDS = 0.02
"""The first calls run in the caller's thread for this long, to learn what one costs."""

LEAST_SHARED_SECONDS = 1.0
"""Less work than this is done before other processes could start on it."""

ROUND_SECONDS = 2.0

Outputs = Callable[[np.ndarray], Iterator[Any]]
"""Yields the function's result for each of some numbers. It carries the data, and travels to the workers."""


def as_vector(output: Any) -> np.ndarray:
    """A statistic's result as flat float64. Masked entries become NaN."""
    if isinstance(output, Mapping):
        output = list(output.values())
    values = np.ma.filled(output.astype(float), np.nan) if hasattr(output, "filled") else to_host(output)
    if output is None or values.dtype.kind not in "biufO":
        raise TypeError(f"it returned {output!r}, not real numbers")
    return values.astype(np.float64, copy=False).ravel()


def output_names(output: Any) -> Names:
    """The labels of a dict, a named tuple or a pandas Series."""
    if isinstance(output, Mapping) or (hasattr(output, "keys") and np.ndim(output) == 1):
        names = tuple(output.keys())
        return names if len(names) == len(as_vector(output)) else None
    return getattr(output, "_fields", None)


def replicate_place(seed: int | None) -> str:
    """The `place` of `call_each` for bootstrap replicates."""
    return "replicate {}" + f" of seed {seed}" * (seed is not None)


def first_call(call: Callable[[], Any]) -> tuple[np.ndarray, Names]:
    """The statistic of the sample itself. Its own errors reach the caller unchanged."""
    output = call()
    try:
        vector = as_vector(output)
    except (TypeError, ValueError) as error:
        raise TypeError(f"the statistic must return a number or a sequence of numbers: {error}") from error
    if not vector.size:
        raise ValueError("the statistic returned no values")
    return vector, output_names(output)


@dataclass(frozen=True)
class _Job:
    outputs: Outputs
    width: int
    place: str

    def run(self, numbers: np.ndarray) -> np.ndarray:
        results, outputs = np.empty((len(numbers), self.width)), self.outputs(numbers)
        for k in range(len(numbers)):
            check_cancelled()
            try:
                output = next(outputs)
                if self.width == 1 and isinstance(output, float):
                    results[k, 0] = output
                    continue
                vector = as_vector(output)
            except Exception as error:
                where = self.place.format(numbers[k])
                raise StatisticError(
                    f"the statistic failed on {where}: {type(error).__name__}: {error}"
                ) from error
            if len(vector) != self.width:
                where = self.place.format(numbers[k])
                raise StatisticError(
                    f"the statistic gave {len(vector)} values on {where}, but {self.width} on the data"
                )
            results[k] = vector
        return results


def _run_part(numbers: np.ndarray, job: _Job) -> np.ndarray:
    return job.run(numbers)


def _can_travel(job: _Job, backend: Backend) -> bool:
    """On this machine, a function that cannot be pickled can still run where it is."""
    try:
        dumps(job, "the statistic")
    except TypeError:
        if not backend.shares_memory:
            raise
        return False
    return True


def call_each(outputs: Outputs, count: int, width: int, place: str, *, share: bool = True) -> np.ndarray:
    """(count, width): the results for `range(count)`. `place.format(number)` names a call in an error."""
    job, backend, results = _Job(outputs, width, place), current_backend(), [np.empty((0, width))]
    done, start = 0, time.perf_counter()
    while done < count and time.perf_counter() - start < TRIAL_SECONDS:
        results.append(job.run(np.arange(done, min(2 * done + 1, count))))
        done += len(results[-1])
    # Ranks that run the script in step must decide alike, so they take the first one's figures.
    done, seconds, results = backend.agree((done, (time.perf_counter() - start) / max(done, 1), results))
    rest = np.arange(done, count)
    seconds *= len(rest)
    shared = share and backend.workers > 1 and seconds > LEAST_SHARED_SECONDS and _can_travel(job, backend)
    workers = min(backend.workers, len(rest)) if shared else 1
    rounds = np.array_split(
        rest, max(min(int(seconds / workers / ROUND_SECONDS), len(rest) // workers, MOST_ROUNDS), 1)
    )
    refs = backend.put([job] * workers, range(workers), resident=False) if shared else []
    for numbers in with_progress(rounds, done):
        if shared:
            parts = enumerate(np.array_split(numbers, workers))
            results += backend.run_python(
                [Task(k, partial(_run_part, part), (refs[k],)) for k, part in parts]
            )
        else:
            results.append(job.run(numbers))
    return np.concatenate(results)
