"""Cut a chain of steps into stages."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from gpudds.runtime.arguments import checked_choice, checked_integer, checked_number

METHODS = ("optimal", "pairs")


class Stage(NamedTuple):
    """Neighbouring functions that share a thread. `cost` is their mean time for an item, in seconds."""

    functions: list[str]
    cost: float
    spread: float
    """The standard deviation of that time."""


def _whole_numbers(costs: Iterable[float]) -> list[int]:
    """The costs in a unit that makes them integers, so that no sum is rounded."""
    exact = []
    for cost in costs:
        rounded = checked_number("a cost", cost, 0)
        exact.append(Fraction(int(cost) if isinstance(cost, int | np.integer) else rounded))
    if not exact:
        raise ValueError("there are no costs to balance")
    unit = max(cost.denominator for cost in exact)
    return [int(cost * unit) for cost in exact]


def _filled(totals: Sequence[int], stages: int, limit: int) -> list[int]:
    """Each stage takes all the steps that fit within `limit`, but leaves one for each later stage."""
    cuts = [0]
    for later in reversed(range(stages)):
        cuts.append(min(bisect_right(totals, totals[cuts[-1]] + limit), len(totals) - later) - 1)
    return cuts


def _optimal(totals: Sequence[int], stages: int) -> list[int]:
    low, high = max(b - a for a, b in pairwise(totals)), totals[-1]
    while low < high:
        middle = (low + high) // 2
        fits = _filled(totals, stages, middle)[-1] == len(totals) - 1
        low, high = (low, middle) if fits else (middle + 1, high)
    return _filled(totals, stages, low)


def _by_pairs(totals: Sequence[int], stages: int) -> list[int]:
    cuts = list(range(len(totals)))
    while len(cuts) > stages + 1:
        del cuts[min(range(1, len(cuts) - 1), key=lambda j: totals[cuts[j + 1]] - totals[cuts[j - 1]])]
    return cuts


def balance(costs: Iterable[float], stages: int, method: str = "optimal") -> list[int]:
    """The index at which each stage starts, such that the slowest stage is as fast as it can be.

    No stage is empty, so there are at most as many as costs. `method="pairs"` is Akioka's rule instead: join
    the cheapest adjacent pair until few enough are left. On 3, 2, 2, 3 it makes a stage of 7, not 5.
    """
    cut = _optimal if checked_choice("method", method, METHODS) == "optimal" else _by_pairs
    stages, totals = checked_integer("stages", stages, 1), [0, *accumulate(_whole_numbers(costs))]
    return cut(totals, min(stages, len(totals) - 1))[:-1]


def spans_of(starts: Sequence[int], steps: int) -> list[range]:
    return [range(start, stop) for start, stop in pairwise([*starts, steps])]
