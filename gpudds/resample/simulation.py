"""Bootstraps in which the statistic takes a whole new data set, rather than the data and indices."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpudds.containers.darray import Names
from gpudds.resample.calls import call_each, first_call, replicate_place
from gpudds.resample.functions import Generators, own_view, parameters_of
from gpudds_kernels.operations import Key


@dataclass(frozen=True)
class Generator:
    """A user's `ran_gen`. It takes R's arguments and then, if it has room for one, a NumPy Generator."""

    function: Callable[..., Any]
    generators: Generators
    seeded: bool

    @classmethod
    def of(cls, ran_gen: Any, arguments: str, key: Key, seed_given: bool) -> "Generator":
        if not callable(ran_gen):
            raise ValueError(f"this needs ran_gen, a function of ({arguments}, rng), not {ran_gen!r}")
        parameters = parameters_of(ran_gen).values()
        seeded = len(parameters) > len(arguments.split(",")) or any(
            p.kind is p.VAR_POSITIONAL for p in parameters
        )
        if seed_given and not seeded:
            raise ValueError(f"seed cannot reach a ran_gen of ({arguments}); add rng, a NumPy Generator")
        return cls(ran_gen, Generators(key), seeded)

    def __call__(self, replicate: int, *arguments: Any) -> Any:
        if self.seeded:
            return self.function(*arguments, self.generators.of(replicate))
        return self.function(*arguments)


@dataclass(frozen=True)
class Simulation:
    statistic: Callable[..., Any]
    options: Mapping[str, Any]
    data: Any
    simulate: Callable[[Any, int], Any]
    """From the data and a replicate's number to that replicate's data."""

    def _outputs(self, numbers: np.ndarray) -> Iterator[Any]:
        for number in numbers.tolist():
            yield self.statistic(self.simulate(own_view(self.data), number), **self.options)

    def run(self, count: int, seed: int | None) -> tuple[np.ndarray, np.ndarray, Names]:
        """The statistic of the data and of each replicate, and its outputs' names.

        No `seed` means a generator of the user's own. It stays here: copies would all make the same draws.
        """
        t0, names = first_call(lambda: self.statistic(own_view(self.data), **self.options))
        return (
            t0,
            call_each(self._outputs, count, len(t0), replicate_place(seed), share=seed is not None),
            names,
        )


def take_rows(data: Any, rows: np.ndarray) -> Any:
    """Some rows, in the data's own kind. A pandas table is numbered afresh, since its labels would repeat."""
    if type(data) is np.ndarray and data.flags.c_contiguous:
        return data.take(rows, axis=0)
    if hasattr(data, "iloc"):
        return data.take(rows).reset_index(drop=True)
    return data.take(rows) if type(data).__module__.startswith("pyarrow") else data[rows]
