"""The operators and methods of `DArray`. Each calls its NumPy namesake, which comes back to `OVERRIDES`."""

import operator
from collections.abc import Callable
from inspect import signature
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

F = TypeVar("F", bound=Callable[..., Any])

OVERRIDES: dict[Any, Callable[..., Any]] = {}
"""What runs in place of each NumPy function. The entry for `np.ufunc` serves the elementwise ones."""


def implements(*functions: Any) -> Callable[[F], F]:
    def register(override: F) -> F:
        OVERRIDES.update(dict.fromkeys(functions, override))
        return override

    return register


def unsupported(what: str) -> TypeError:
    return TypeError(f"{what} does not take a DArray; collect() gathers it into NumPy")


def _checked(name: str, options: dict[str, Any]) -> dict[str, Any]:
    if options.pop("out", None) is not None:
        raise TypeError(f"{name} takes no `out` with a DArray, nor works in place; use its result")
    if options.pop("where", True) is not True:
        raise TypeError(f"{name} takes no `where` with a DArray; use np.where or a mask")
    return options


def _call(name: str, override: Callable[..., Any], arguments: Any, options: dict[str, Any]) -> Any:
    options = _checked(name, options)
    try:
        return override(*arguments, **options)
    except TypeError:
        try:  # Python's own message would name the template.
            signature(override).bind(*arguments, **options)
        except TypeError as error:
            raise TypeError(f"{name} does not take all of NumPy's arguments with a DArray: {error}") from None
        raise


def _method(function: Any) -> Callable[..., Any]:
    def method(self: Any, *arguments: Any, **options: Any) -> Any:
        return function(self, *arguments, **options)

    method.__name__, method.__doc__ = function.__name__, f"See `numpy.{function.__name__}`."
    return method


def _comparison(ufunc: np.ufunc) -> Callable[..., Any]:
    """Code that compares an argument with None or a keyword expects a plain answer."""
    return lambda self, other: NotImplemented if isinstance(other, str | None) else ufunc(self, other)


def _rebind(self: Any, other: Any) -> Any:
    """Arrays are immutable, so `x += y` falls back on `x = x + y`."""
    return NotImplemented


def _astype(self: Any, dtype: Any, *, casting: str = "unsafe", copy: bool = True) -> Any:
    """See `numpy.ndarray.astype`."""
    return OVERRIDES[np.astype](self, dtype, casting=casting, copy=copy)


class NumPyProtocol(NDArrayOperatorsMixin):
    shape: tuple[int, ...]
    dtype: np.dtype

    __pandas_priority__ = 5000  # Otherwise `series + x` would gather x.
    __hash__ = None  # type: ignore[assignment]
    __eq__, __ne__ = _comparison(np.equal), _comparison(np.not_equal)
    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ifloordiv__ = __imod__ = __ipow__ = _rebind
    __imatmul__ = __iand__ = __ior__ = __ixor__ = __ilshift__ = __irshift__ = _rebind

    sum, prod, mean, var, std = map(_method, (np.sum, np.prod, np.mean, np.var, np.std))
    min, max, argmin, argmax = map(_method, (np.min, np.max, np.argmin, np.argmax))
    any, all, cumsum, cumprod = map(_method, (np.any, np.all, np.cumsum, np.cumprod))
    round, conj, copy, dot = map(_method, (np.round, np.conjugate, np.copy, np.dot))
    take, nonzero, argsort = map(_method, (np.take, np.nonzero, np.argsort))
    ravel, squeeze, swapaxes = map(_method, (np.ravel, np.squeeze, np.swapaxes))
    astype: Callable[..., Any] = _astype
    T, real, imag = (property(_method(function)) for function in (np.transpose, np.real, np.imag))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        plain = method == "__call__"
        name = ufunc.__name__ if plain else f"{ufunc.__name__}.{method}"
        if plain and ufunc.signature is None:
            return OVERRIDES[np.ufunc](ufunc, *inputs, **_checked(name, options))
        if (override := OVERRIDES.get(ufunc if plain else (ufunc, method))) is None:
            raise unsupported(name)
        return _call(name, override, inputs, options if plain else {"axis": 0, **options})

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function not in OVERRIDES:
            raise unsupported(function.__name__)
        return _call(function.__name__, OVERRIDES[function], arguments, dict(options))

    def __pow__(self, exponent: Any) -> Any:
        """With the shortcuts that NumPy's own operator takes."""
        if type(exponent) is int and exponent == 2 and self.dtype.kind != "b":
            return np.square(self)
        if type(exponent) is float and exponent == 0.5 and self.dtype.kind == "f":
            return np.sqrt(self)
        return super().__pow__(exponent)

    def __getitem__(self, key: Any) -> Any:
        return OVERRIDES[operator.getitem](self, key)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise TypeError("a DArray is immutable; np.where(mask, value, x) makes a changed one")

    def __iter__(self) -> NoReturn:
        raise TypeError("iterating would gather a DArray a row at a time; use collect() or parts()")

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def __bool__(self) -> bool:
        return bool(self.item())

    def item(self) -> Any:
        """The only element, as a Python scalar."""
        if set(self.shape) != {1}:
            raise ValueError(f"a DArray of shape {self.shape} has no single value; use any() or all()")
        return self[(0,) * len(self.shape)].item()

    def clip(self, min: Any = None, max: Any = None) -> Any:
        """See `numpy.clip`."""
        return _method(np.clip)(self, min, max)

    def flatten(self) -> Any:
        """See `numpy.ndarray.flatten`."""
        return self.ravel().copy()

    def reshape(self, *shape: Any) -> Any:
        """See `numpy.reshape`."""
        return _method(np.reshape)(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Any:
        """See `numpy.transpose`. No data moves."""
        return _method(np.transpose)(self, axes[0] if len(axes) == 1 else axes or None)
