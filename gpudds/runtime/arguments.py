"""Checks of scalar arguments, with errors that quote the bad value and the allowed ones."""

from collections.abc import Collection
from math import inf, isfinite
from numbers import Real
from operator import index
from typing import Any

import numpy as np


def checked_integer(name: str, value: Any, least: int, most: float = inf) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if not least <= value <= most:
        allowed = f"at least {least}" if most == inf else f"from {least} to {most}"
        raise ValueError(f"{name} must be {allowed}, not {value}")
    return index(value)


def checked_number(name: str, value: Any, least: float = -inf) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not isfinite(value) or float(value) < least:
        raise ValueError(f"{name} must be finite{f' and at least {least}' * (least > -inf)}, not {value}")
    return float(value)


def checked_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def checked_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value
