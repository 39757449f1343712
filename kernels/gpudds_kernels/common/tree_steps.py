"""One step down a tree, and the edge between two bins."""

from typing import Any

from numba.extending import register_jitable


@register_jitable(forceinline=True)
def child(value: float, threshold: float, left: Any, question: Any) -> Any:
    return left + ((value > threshold) | ((value != value) & question))


@register_jitable(forceinline=True)
def between(low: float, high: float) -> float:
    """The midpoint, as a threshold that sends `low` left and `high` right even if they are neighbours."""
    middle = low / 2 + high / 2
    return middle if low <= middle < high else low
