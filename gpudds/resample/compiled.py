"""A Numba-compiled statistic: its replicates run on every worker's own thread or GPU, with no Python each."""

import inspect
import sys
import time
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gpudds.resample.calls import TRIAL_SECONDS, call_each, failure, wrong_length
from gpudds.resample.functions import INDICES_AT_ONCE, Function
from gpudds.resample.schemes import Ordinary, Scheme
from gpudds.resample.sharing import ALIGNMENT, LEAST_DRAWS_PER_WORKER, divide_replicates
from gpudds.runtime.selection import current_backend
from gpudds.runtime.worker import check_cancelled, current_device
from gpudds_kernels import statistic as kernels
from gpudds_kernels.statistic import Arguments, Call


def is_compiled(statistic: Any) -> bool:
    return "numba" in sys.modules and isinstance(statistic, sys.modules["numba"].core.registry.CPUDispatcher)


def data_for(statistic: Any, data: Any) -> Any:
    """A function that was compiled for given signatures refuses the usual read-only array."""
    fixed = is_compiled(statistic) and not statistic._can_compile and isinstance(data, np.ndarray)
    return data.copy(order="K") if fixed else data


def _call_of(function: Function, output: Any, width: int) -> Call:
    """Compiled code passes arguments by position."""
    draw = np.empty(0, np.int64)
    options = {**function.options, **({"draw": draw} if function.takes_draw else {})}
    bound = inspect.signature(function.statistic.py_func).bind(None, None, **options)  # type: ignore[attr-defined]
    bound.apply_defaults()
    more = (*bound.args[2:], *bound.kwargs.values())
    at = next((k for k, value in enumerate(more) if value is draw), len(more))
    form = kernels.form_of(output)
    return Call(function.statistic, function.data, more[:at], more[at + 1 :], at < len(more), form, width)


@dataclass(frozen=True)
class _Job:
    function: Function
    scheme: Scheme
    call: Call
    place: str

    @property
    def dtype(self) -> np.dtype:
        """The type of the statistic's second argument."""
        counts = self.function.stype == "f" and self.scheme.name != "bayesian"
        return np.dtype(np.int64 if counts or self.function.stype == "i" else np.float64)

    def _arguments(self, numbers: np.ndarray) -> Arguments:
        function, scheme, units = self.function, self.scheme, self.function.units
        starts, draw = np.arange(len(numbers) + 1) * len(function.data), np.empty(0, np.int64)
        if function.stype != "i":
            weights = function.row_weights(scheme.all_weights(numbers), scheme.name != "bayesian")
            return Arguments(weights.ravel(), starts, draw)
        drawn = scheme.indices(numbers)
        if isinstance(drawn, list):
            starts, drawn = np.r_[0, np.cumsum(list(map(len, drawn)))], np.concatenate(drawn)
        elif units.of_clusters is not None:
            starts = np.arange(len(numbers) + 1) * drawn.shape[1]
        elif units.of_rows is not None:
            drawn = drawn.take(units.of_rows, axis=1)
        rows, draws = units.rows(drawn.ravel(), in_place=False)
        if draws is None:
            return Arguments(rows, starts, draw)
        row_starts = np.searchsorted(draws, starts)
        if self.call.takes_draw:
            draw = draws - starts[:-1].repeat(np.diff(row_starts))
        return Arguments(rows, row_starts, draw)

    def _on_host(self, numbers: np.ndarray) -> np.ndarray:
        results, done = np.empty((len(numbers), self.call.width)), 0
        step, most = 1, max(INDICES_AT_ONCE // len(self.function.data), 1)
        while done < len(numbers):
            check_cancelled()
            batch, state, start = numbers[done : done + step], np.zeros(2, np.int64), time.perf_counter()
            arguments = self._arguments(batch)
            try:
                kernels.apply(self.call, arguments, results[done : done + step], state)
            except Exception as error:
                raise failure(self.place.format(batch[state[0]]), error) from error
            if state[0] < len(batch):
                raise wrong_length(self.place.format(batch[state[0]]), state[1], self.call.width)
            # Compiled code cannot be interrupted, so batches grow only while they are quick.
            done += step
            step = min(8 * step, most) if time.perf_counter() - start < TRIAL_SECONDS else step
        return results

    def run(self, numbers: np.ndarray) -> np.ndarray:
        device = kernels.accelerated(self.call, self.dtype, current_device())
        if device is None:
            return self._on_host(numbers)
        function, parts = self.function, []
        plain = isinstance(self.scheme, Ordinary) and function.stype == "i" and function.units.of_rows is None
        for batch in np.array_split(numbers, -(-len(numbers) // device.replicates_at_once)):
            check_cancelled()
            parts.append(
                device.apply_to_ordinary(self.scheme.key, batch)
                if plain
                else device.apply(self._arguments(batch))
            )
        # A device cannot raise, so the host repeats each doubtful replicate, and raises if it fails.
        results = np.concatenate(parts)
        doubtful = ~np.isfinite(results).all(axis=1)
        results[doubtful] = self._on_host(numbers[doubtful])
        return results


def function_replicates(
    function: Function, scheme: Scheme, count: int, width: int, output: Any, place: str
) -> np.ndarray:
    """(count, width): any function's replicates. `output` is what it gave on the data."""
    if (
        is_compiled(function.statistic)
        and isinstance(function.data, np.ndarray)
        and function.predictions is None
    ):
        job, backend = _Job(function, scheme, _call_of(function, output, width), place), current_backend()
        if kernels.compiles(job.call, job.dtype):
            if backend.shares_memory and not kernels.is_thread_safe():
                return job.run(np.arange(count))
            # The cost of a call is unknown, so even a small sample's replicates are divided.
            draws = max(len(function.data), LEAST_DRAWS_PER_WORKER // ALIGNMENT)
            return divide_replicates(backend, lambda part: partial(job.run, part), count, draws)
    return call_each(partial(function.of_replicates, scheme), count, width, place)
