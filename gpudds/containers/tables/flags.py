"""Compare an Arrow array with values exactly, and give a NumPy flag for each row.

Arrow casts integers to floats, and refuses those that the cast would round. A null's flag may be anything.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from gpudds.containers.tables import texts
from gpudds.containers.tables.arrow import decoded, own_values, pa, pc, plain_dtypes, unpacked


def is_real(value: Any) -> bool:
    return isinstance(value, int | float | np.integer | np.floating) and not isinstance(
        value, bool | np.timedelta64 | np.longdouble
    )


def _neighbours(dtype: np.dtype, value: Any) -> tuple[Any, Any]:
    """The values of `dtype` next below and next above a real number, or else infinities or NaN."""
    value = value.item() if isinstance(value, np.generic) else value  # Python's comparisons are exact.
    if value != value:
        return value, value
    if dtype.kind != "f":
        limits = np.iinfo(dtype)
        if not limits.min <= value <= limits.max:
            return (limits.max, math.inf) if value > 0 else (-math.inf, limits.min)
        return math.floor(value), math.ceil(value)
    if abs(value) > float(np.finfo(dtype).max):
        near = dtype.type(math.inf if value > 0 else -math.inf)
    else:
        near = dtype.type(float(value))
    if float(near) == value:
        return near, near
    with np.errstate(all="ignore"):
        return tuple(
            sorted([near, np.nextafter(near, dtype.type(-math.inf if float(near) > value else math.inf))])
        )


def bound(dtype: np.dtype, function: str, value: Any) -> Any:
    """What to compare with in place of a real number, so that NumPy's `function` rounds nothing."""
    below, above = _neighbours(dtype, value)
    if function in ("equal", "not_equal"):
        return below if below == above else math.nan
    return above if function in ("less", "greater_equal") else below


def _exactly(compare: np.ufunc, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Where large integers equal floats once they are rounded, Python has the last word."""
    found = compare(a, b)
    if (a.dtype.kind == "f") != (b.dtype.kind == "f"):
        doubted = np.flatnonzero((a == b) & (np.abs(a, dtype=float) >= 2.0**53))
        found[doubted] = compare(a[doubted].astype(object), b[doubted].astype(object))
    return found


def members(kind: Any, values: Any) -> Any:
    """Those real numbers that a column can hold, as an array of its type; None if there are other values."""
    dtype = plain_dtypes()[kind.id]
    if type(values) is list and len(types := set(map(type, values))) == 1 and types < {int, float}:
        with suppress(OverflowError):
            values = np.array(values, *types)
    if type(values) is np.ndarray and values.dtype.kind in "iuf":
        with np.errstate(all="ignore"):
            cast = values.astype(dtype)
        own = cast[_exactly(np.equal, cast, values) | (cast != cast)]
    elif all(value is None or is_real(value) for value in values):
        pairs = [(bound(dtype, "equal", value), value) for value in values if value is not None]
        own = np.array(
            [near for near, value in pairs if near == near or (value != value and dtype.kind == "f")], dtype
        )
    else:
        return None
    return pa.array(np.append(own, -own[own == 0]))  # Arrow tells -0.0 from 0.0.


def _numbers(array: Any) -> np.ndarray:
    return own_values(array, plain_dtypes()[array.type.id])


def of_numbers(function: str, value: Any, array: Any) -> np.ndarray:
    """`value` is a `bound`."""
    return getattr(np, function)(_numbers(array), value)


def of_two(function: str, left: Any, right: Any) -> np.ndarray:
    return _exactly(getattr(np, function), _numbers(left), _numbers(right))


def among_texts(values: Sequence[bytes], array: Any) -> np.ndarray:
    return texts.kernels().among(*texts.offsets_and_bytes(array), values)


def filled(found: Any, missing: bool) -> np.ndarray:
    """Arrow's flags, with `missing` for null."""
    return unpacked(found.fill_null(missing) if found.null_count else found)


def by_arrow(function: str, argument: Any, missing: bool, array: Any) -> np.ndarray:
    return filled(getattr(pc, function)(array, argument), missing)


def negated(flags: Callable[[Any], np.ndarray], given: Any) -> np.ndarray:
    return ~flags(given)


def of_labels(flags: Callable[[Any], np.ndarray], array: Any) -> np.ndarray:
    """A categorical array's flags are those of its labels."""
    if not 0 < len(array.dictionary) <= len(array):
        return flags(decoded(array))
    return flags(array.dictionary).take(own_values(array.indices, np.int32), mode="clip")
