"""Call a user's Numba-compiled statistic and store what it returns, on either target."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from numba.extending import register_jitable

Store = Callable[[Any, Any, int, int], int]
"""`store(output, results, place, stop)` writes the values that fit from `place` on, and gives their end."""


def form_of(output: Any) -> Hashable:
    """All that the code that stores an output must know of it."""
    if isinstance(output, tuple):
        alike = len({type(item) for item in output}) == 1 and np.ndim(output[0]) == 0
        return "sequence" if alike else tuple(map(form_of, output))
    return "array" if isinstance(output, np.ndarray) else "sequence" if np.ndim(output) else "scalar"


@register_jitable
def _store_scalar(output: Any, results: Any, place: int, stop: int) -> int:
    if place < stop:
        results[place] = output
    return place + 1


@register_jitable
def _store_sequence(output: Any, results: Any, place: int, stop: int) -> int:
    for value in output:
        place = _store_scalar(value, results, place, stop)
    return place


@register_jitable
def _store_array(output: Any, results: Any, place: int, stop: int) -> int:
    return _store_sequence(output.flat, results, place, stop)


@register_jitable
def _store_nothing(output: Any, results: Any, place: int, stop: int) -> int:
    return place


def _storer(form: Any) -> Store:
    if not isinstance(form, tuple):
        return {"scalar": _store_scalar, "sequence": _store_sequence, "array": _store_array}[form]
    if not form:
        return _store_nothing
    # Numba indexes a tuple of mixed types only by constants, so each item has a function of its own.
    earlier, own, last = _storer(form[:-1]), _storer(form[-1]), len(form) - 1

    @register_jitable
    def store(output: Any, results: Any, place: int, stop: int) -> int:
        return own(output[last], results, earlier(output, results, place, stop), stop)

    return store


def caller(function: Any, form: Hashable, takes_draw: bool) -> Callable[..., int]:
    """`call(data, second, draw, before, after, results, place, stop)`, which gives the number of outputs.

    The statistic gets `data`, `second`, the tuple `before`, then `draw` if it takes that, and `after`.
    """
    store = _storer(form)

    @register_jitable
    def plain(data: Any, second: Any, draw: Any, before: Any, after: Any) -> Any:
        return function(data, second, *before)

    @register_jitable
    def with_draw(data: Any, second: Any, draw: Any, before: Any, after: Any) -> Any:
        return function(data, second, *(before + (draw,) + after))  # noqa: RUF005

    evaluate = with_draw if takes_draw else plain

    @register_jitable
    def call(
        data: Any, second: Any, draw: Any, before: Any, after: Any, results: Any, place: int, stop: int
    ) -> int:
        return store(evaluate(data, second, draw, before, after), results, place, stop) - place

    return call
