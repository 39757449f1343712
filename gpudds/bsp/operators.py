"""The named operations of reductions, scans and combiners."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from gpudds.runtime.arguments import checked_choice
from gpudds_kernels.arrays import device_of, is_array, is_cuda, namespace, to_device

Op: TypeAlias = str | Callable[[Any, Any], Any]

_PYTHON_NUMBERS = (bool, int, float, complex)


def _extreme(dtype: np.dtype, greatest: bool) -> Any:
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if greatest else np.iinfo(dtype).min
    return greatest if dtype.kind == "b" else np.inf if greatest else -np.inf


@dataclass(frozen=True)
class Operator:
    """Combines numbers or arrays, and tuples, lists or dicts of them item by item."""

    name: str
    ufunc: np.ufunc
    on_numbers: Callable[[Any, Any], Any]
    """For Python's own numbers, whose integers never overflow."""
    neutral: Any

    def prepared(self, value: Any) -> Any:
        """`value` in the type of the result: flags are counted by sums, and truth is taken by any and all."""
        if isinstance(value, dict):
            return {key: self.prepared(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return _like(value, [self.prepared(item) for item in value])
        if isinstance(value, str | bytes) or value is None:
            raise TypeError(f"{self.name!r} takes numbers and arrays, not {value!r}; pass a function instead")
        typed = is_array(value) or isinstance(value, np.generic)
        if self.name in ("any", "all"):
            return value.astype(bool, copy=False) if typed else bool(value)
        if self.name in ("sum", "prod") and (value.dtype.kind == "b" if typed else type(value) is bool):
            return value.astype(np.int64) if typed else int(value)
        return value

    def __call__(self, a: Any, b: Any) -> Any:
        if type(a) in _PYTHON_NUMBERS and type(b) in _PYTHON_NUMBERS:
            return self.on_numbers(a, b)
        if isinstance(a, dict):
            # `a` is always a private copy, and a new dict for each message would take quadratic time.
            a.update({key: self(a[key], item) if key in a else item for key, item in b.items()})
            return a
        if isinstance(a, list | tuple):
            if len(a) != len(b):
                raise ValueError(f"{self.name!r} needs sequences of one length, not {len(a)} and {len(b)}")
            return _like(a, list(map(self, a, b)))
        if is_array(a) and is_array(b) and is_cuda(a) != is_cuda(b):
            device = device_of(a if is_cuda(a) else b)
            a, b = to_device(a, device), to_device(b, device)
        return self.ufunc(a, b)

    def identity(self, like: Any) -> Any:
        """What a reduction of no values gives, in the form of the prepared value `like`."""
        if isinstance(like, dict):
            return {key: self.identity(item) for key, item in like.items()}
        if isinstance(like, list | tuple):
            return _like(like, [self.identity(item) for item in like])
        unbounded = self.name in ("min", "max")
        if not (is_array(like) or isinstance(like, np.generic)):
            return (
                type(like)(self.neutral) if type(like) in _PYTHON_NUMBERS and not unbounded else self.neutral
            )
        neutral = _extreme(like.dtype, self.neutral > 0) if unbounded else self.neutral
        return namespace(like).full_like(like, neutral) if is_array(like) else like.dtype.type(neutral)


def _like(sequence: Any, items: list[Any]) -> Any:
    return getattr(sequence, "_make", type(sequence))(items)


# As in NumPy, a NaN on either side wins.
def _least(a: Any, b: Any) -> Any:
    return a if a <= b or a != a else b


def _greatest(a: Any, b: Any) -> Any:
    return a if a >= b or a != a else b


OPERATORS = {
    op.name: op
    for op in (
        Operator("sum", np.add, operator.add, 0),
        Operator("prod", np.multiply, operator.mul, 1),
        Operator("min", np.minimum, _least, np.inf),
        Operator("max", np.maximum, _greatest, -np.inf),
        Operator("any", np.logical_or, operator.or_, False),
        Operator("all", np.logical_and, operator.and_, True),
    )
}


def checked_op(name: str, op: Op) -> Callable[[Any, Any], Any]:
    return op if callable(op) else OPERATORS[checked_choice(f"{name}, unless a function,", op, OPERATORS)]
