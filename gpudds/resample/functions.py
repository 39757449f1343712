"""A user's own statistic, called as in R: with the data and a replicate's indices, frequencies or weights."""

import copy
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain
from threading import get_ident
from typing import Any

import numpy as np

from gpudds.containers.dask_arrays import is_dask_array
from gpudds.containers.frames import is_frame
from gpudds.resample.design import Units
from gpudds.resample.schemes import Scheme
from gpudds.resample.sharing import drawn_ahead
from gpudds.runtime.backend import Task
from gpudds.runtime.caching import cached_property
from gpudds.runtime.in_step import read_only
from gpudds.runtime.selection import current_backend
from gpudds.runtime.sharded import Distributed
from gpudds_kernels.arrays import is_array, is_cuda, to_host

STYPES = ("i", "f", "w")

INDICES_AT_ONCE = 1 << 16
"""A batch of replicates' indices stays in the cache until the function reads it."""

ALWAYS_FITS = 1 << 26


def _memory_here() -> tuple[str, int]:
    import socket

    import psutil

    return socket.gethostname(), psutil.virtual_memory().total


def check_fits(rows: int, data_bytes: int) -> None:
    """Refuse data that a worker cannot hold, with one resample of it and that one's indices."""
    needed, backend = 2 * data_bytes + 8 * rows, current_backend()
    if needed <= ALWAYS_FITS:
        return
    hosts = backend.run([Task(worker, _memory_here) for worker in range(backend.workers)])
    room = min(
        backend.agree(_memory_here()[1]), *(total // hosts.count((name, total)) for name, total in hosts)
    )
    if needed > room:
        raise ValueError(
            f"a function of your own needs the whole sample on each worker: {needed / 1e9:,.1f} GB here, "
            f"and a worker has {room / 1e9:,.1f} GB; the statistics in gd.stats work on shards"
        )


def whole_sample(data: Any) -> Any:
    """A private copy of all the data. Arrays become read-only NumPy arrays; tables keep their kind."""
    if not hasattr(data, "shape") and not is_frame(data):
        data = np.from_dlpack(data) if hasattr(data, "__dlpack__") else np.asarray(data)
    shape = getattr(data, "shape", None) or (len(data),) * hasattr(data, "__len__") * (
        getattr(data, "ndim", 1) > 0
    )
    if not shape:
        raise TypeError(f"the data must be an array, a list or a table, not {data!r}")
    if np.isfinite(shape).all():
        check_fits(shape[0], int(getattr(data, "nbytes", 8 * np.prod(shape, dtype=float))))
    if isinstance(data, Distributed) or is_dask_array(data):
        data = data.compute() if is_dask_array(data) else data.collect()
    elif is_frame(data) or isinstance(data, np.ndarray) or hasattr(data, "tocsr"):
        data = data.copy() if hasattr(data, "copy") else data
    else:
        data = to_host(data) if is_cuda(data) else np.array(data)
    return read_only(data) if is_array(data) else data


def own_view(data: Any) -> Any:
    """What one call gets. A pandas table cannot be made read-only, so each call has its own."""
    if type(data) is np.ndarray:
        return data
    if hasattr(data, "iloc"):  # From version 3, pandas copies on a write.
        return data.copy(deep=sys.modules["pandas"].__version__.startswith("2."))
    return data if is_array(data) else copy.copy(data)


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(getattr(function, "py_func", function)).parameters
    except ValueError:  # Some functions written in C have no signature.
        return {}


@dataclass(frozen=True)
class Function:
    """The statistic with its data. Its methods take units, and pass it rows."""

    statistic: Callable[..., Any]
    data: Any
    stype: str
    options: Mapping[str, Any]
    units: Units
    predictions: np.ndarray | None = None
    """R's `m`: how many more rows to draw from each stratum, for a third argument."""

    @cached_property
    def takes_draw(self) -> bool:
        return self.units.of_clusters is not None and "draw" in parameters_of(self.statistic)

    def _call(self, second: np.ndarray, more: tuple[np.ndarray, ...], **extra: Any) -> Any:
        return self.statistic(own_view(self.data), second, *more, **self.options, **extra)

    def _predicted(self, random: np.random.Generator | None) -> tuple[np.ndarray, ...]:
        if self.predictions is None:
            return ()
        strata = np.repeat(np.arange(len(self.predictions)), self.predictions)
        first, stop = self.units.offsets[strata], self.units.offsets[strata + 1]
        return (
            self.units.rows(first if random is None else random.integers(first, stop), in_place=False)[0],
        )

    @cached_property
    def _strata_of_rows(self) -> np.ndarray:
        sizes = np.diff(self.units.offsets)
        return self.units.by_row(np.repeat(np.arange(len(sizes)), sizes))

    def row_weights(self, weights: np.ndarray, whole: bool) -> np.ndarray:
        """(replicates, rows): the second argument, from the units' weights. `whole` says they are counts."""
        of_rows, starts = self.units.of_rows, self.units.offsets[:-1]
        by_row = weights if of_rows is None else weights.take(of_rows, axis=1)
        if self.stype == "f":
            return by_row.astype(np.int64) if whole else by_row
        if self.units.of_clusters is not None:
            weights = weights * self.units.sizes
        totals = np.add.reduceat(weights, starts, axis=1)
        totals[totals == 0] = 1.0
        return by_row / (totals if len(starts) == 1 else totals.take(self._strata_of_rows, axis=1))

    def of_subset(self, kept: np.ndarray) -> Any:
        """The statistic of the units that a mask keeps, in the data's own order."""
        if self.stype != "i":
            return self._call(self.row_weights(kept[None].astype(np.float64), True)[0], self._predicted(None))
        rows, extra = self.units.by_row(kept).nonzero()[0], {}
        if self.takes_draw:
            extra["draw"] = self.units.by_row(kept.cumsum() - 1)[rows]
        return self._call(rows, self._predicted(None), **extra)

    def of_sample(self) -> Any:
        return self.of_subset(np.ones(self.units.offsets[-1], bool))

    def _drawn(self, scheme: Scheme, numbers: np.ndarray) -> Any:
        if self.stype == "i":
            return scheme.indices(numbers)
        return self.row_weights(scheme.all_weights(numbers), scheme.name != "bayesian")

    def of_replicates(self, scheme: Scheme, numbers: np.ndarray) -> Iterator[Any]:
        of_rows, generators = self.units.of_rows, Generators(scheme.key)
        step = max(INDICES_AT_ONCE // (int(scheme.offsets[-1]) if of_rows is None else len(of_rows)), 1)
        batches = [numbers[first : first + step] for first in range(0, len(numbers), step)]
        drawn = chain.from_iterable(drawn_ahead(partial(self._drawn, scheme), batches))
        if self.predictions is None and (self.stype != "i" or of_rows is None):
            statistic, data, options = self.statistic, self.data, self.options
            yield from (statistic(own_view(data), second, **options) for second in drawn)
            return
        for number, second in zip(numbers.tolist(), drawn, strict=True):
            more, extra = self._predicted(None if self.predictions is None else generators.of(number)), {}
            if self.stype == "i":
                second, draw = self.units.rows(second, in_place=scheme.keeps_sizes)
                extra = {"draw": draw} if self.takes_draw else {}
            yield self._call(second, more, **extra)


class Generators:
    """NumPy's generator, on a stream of each replicate's own. A reset is far quicker than a new one."""

    def __init__(self, key: tuple[int, int]) -> None:
        self._key = key
        self._by_thread: dict[int, tuple[np.random.Generator, Any]] = {}
        """A forked child has no pool of processes, so there the workers' threads share this object."""

    def _new(self) -> tuple[np.random.Generator, Any]:
        bits = np.random.Philox(key=self._key[0] << 96 | self._key[1] << 64)
        fresh: Any = bits.state
        # The reset reads lists more quickly than arrays.
        counters = {name: words.tolist() for name, words in fresh["state"].items()}
        return np.random.Generator(bits), {**fresh, "state": counters, "buffer": fresh["buffer"].tolist()}

    def of(self, replicate: int) -> np.random.Generator:
        """It serves until this thread's next call."""
        if (thread := get_ident()) not in self._by_thread:
            self._by_thread[thread] = self._new()
        generator, fresh = self._by_thread[thread]
        fresh["state"]["key"][0] = replicate
        generator.bit_generator.state = fresh
        return generator
