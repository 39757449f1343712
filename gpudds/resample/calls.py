"""Call a user's function many times, on all the workers once that pays."""

import time
from collections.abc import Callable, Iterator, Mapping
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

Job = Callable[[np.ndarray], np.ndarray]
"""Like `Outputs`, but gives all the results at once, a row for each number."""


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


def failure(where: str, error: Exception) -> StatisticError:
    return StatisticError(f"the statistic failed on {where}: {type(error).__name__}: {error}")


def wrong_length(where: str, length: int, width: int) -> StatisticError:
    return StatisticError(f"the statistic gave {length} values on {where}, but {width} on the data")


def _one_by_one(outputs: Outputs, width: int, place: str, numbers: np.ndarray) -> np.ndarray:
    results, each = np.empty((len(numbers), width)), outputs(numbers)
    for k in range(len(numbers)):
        check_cancelled()
        try:
            output = next(each)
            if width == 1 and isinstance(output, float):
                results[k, 0] = output
                continue
            vector = as_vector(output)
        except Exception as error:
            raise failure(place.format(numbers[k]), error) from error
        if len(vector) != width:
            raise wrong_length(place.format(numbers[k]), len(vector), width)
        results[k] = vector
    return results


def _run_part(numbers: np.ndarray, job: Job) -> np.ndarray:
    return job(numbers)


def _can_travel(job: Job, backend: Backend) -> bool:
    """On this machine, a function that cannot be pickled can still run where it is."""
    try:
        dumps(job, "the statistic")
    except TypeError:
        if not backend.shares_memory:
            raise
        return False
    return True


def _split(numbers: np.ndarray, parts: int, step: int) -> list[np.ndarray]:
    steps = -(-len(numbers) // step)
    return np.split(numbers, [step * (steps * k // parts) for k in range(1, parts)])


def run_job(job: Job, count: int, *, step: int = 1, share: bool = True) -> np.ndarray:
    """`job(np.arange(count))`, in parts that start at multiples of `step`. No process runs two at once."""
    backend, results = current_backend(), []
    done, start = 0, time.perf_counter()
    while done < count and time.perf_counter() - start < TRIAL_SECONDS:
        results.append(job(np.arange(done, min(4 * done + step, count))))
        done += len(results[-1])
    # Ranks that run the script in step must decide alike, so they take the first one's figures.
    done, seconds, results = backend.agree((done, (time.perf_counter() - start) / max(done, 1), results))
    if done == count:
        return np.concatenate(results)
    rest, steps = np.arange(done, count), -(-(count - done) // step)
    seconds *= len(rest)
    shared = share and backend.workers > 1 and seconds > LEAST_SHARED_SECONDS and _can_travel(job, backend)
    workers = min(backend.workers, steps) if shared else 1
    rounds = max(min(int(seconds / workers / ROUND_SECONDS), steps // workers, MOST_ROUNDS), 1)
    refs = backend.put([job] * workers, range(workers), resident=False) if shared else []
    for numbers in with_progress(_split(rest, rounds, step), done):
        if shared:
            parts = enumerate(_split(numbers, workers, step))
            results += backend.run_python(
                [Task(k, partial(_run_part, part), (refs[k],)) for k, part in parts]
            )
        else:
            results.append(job(numbers))
    return np.concatenate(results)


def call_each(outputs: Outputs, count: int, width: int, place: str, *, share: bool = True) -> np.ndarray:
    """(count, width): the results for `range(count)`. `place.format(number)` names a call in an error."""
    return run_job(partial(_one_by_one, outputs, width, place), count, share=share)
