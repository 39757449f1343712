"""CuPy, with NumPy's results where its own differ, and a fixed order for its floating-point sums.

Each docstring says what CuPy does instead. Any other name is CuPy's. Its array methods and operators keep
their faults, so call these as functions of `arrays.namespace`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import cupy
import numpy as np

from gpudds_kernels.arrays import Array
from gpudds_kernels.csr import SUM
from gpudds_kernels.dispatch import kernels_on


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    ufunc = vars(np).get(name)
    if isinstance(ufunc, np.ufunc) and ufunc.__name__ in _CORRECTED:
        return partial(call_ufunc, ufunc)
    return getattr(cupy, name)


def _first_extreme(name: str, a: Array, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """CuPy finds any of the NaNs, and may count Fortran-ordered booleans in the order of their memory."""
    a = cupy.ascontiguousarray(a) if axis is None else a
    places = getattr(a, name)(axis=axis, keepdims=keepdims)
    if a.dtype.kind not in "fc":
        return places
    nan = cupy.isnan(a)
    return cupy.where(nan.any(axis=axis, keepdims=keepdims), nan.argmax(axis=axis, keepdims=keepdims), places)


argmin, argmax = partial(_first_extreme, "argmin"), partial(_first_extreme, "argmax")


def _scan(name: str, a: Array, axis: int | None = None, dtype: Any = None) -> Array:
    """A flat scan goes to CUB, whose order of operations varies between runs."""
    if (axis is None or a.ndim == 1) and np.dtype(a.dtype if dtype is None else dtype).kind in "fc":
        return getattr(a.reshape(1, a.size), name)(axis=1, dtype=dtype)[0]
    return getattr(a, name)(axis=axis, dtype=dtype)


cumsum, cumprod = partial(_scan, "cumsum"), partial(_scan, "cumprod")


def bincount(x: Array, weights: Array | None = None, minlength: int = 0) -> Array:
    """CuPy adds weights atomically, in an order that varies between runs."""
    counts = cupy.bincount(x, minlength=minlength)
    if weights is None or not len(x):
        return counts
    fold = kernels_on("cuda", "graph_messages").folded_groups
    return fold(weights.astype(np.float64, copy=False), x.astype(np.int32), len(counts), SUM)


def clip(a: Array, low: Any, high: Any) -> Array:
    """CuPy ignores a NaN bound, and refuses complex values and an integer bound beyond the type's range."""
    if a.dtype.kind in "iu":
        limits = np.iinfo(a.dtype)
        low = None if type(low) is int and low <= limits.min else low
        high = None if type(high) is int and high >= limits.max else high
    raised = a.copy() if low is None else cupy.maximum(a, low)
    return raised if high is None else cupy.minimum(raised, high)


def round(a: Array, decimals: int = 0) -> Array:
    """CuPy scales short floats in float64, which breaks other ties, and its integer version overflows."""
    if not decimals or a.dtype.kind in "bc" or (decimals > 0 and a.dtype.kind in "iu"):
        return a.round(decimals)
    scale = 10.0 ** abs(int(decimals))
    with np.errstate(over="ignore"):
        rounded = cupy.rint(a * scale) / scale if decimals > 0 else cupy.rint(a / scale) * scale
    return rounded.astype(a.dtype, copy=False)


around = round


def sinc(x: Array) -> Array:
    """CuPy gives 1 for NaN, and float16 for small integers."""
    angles = x * np.pi
    return cupy.where(angles == 0, 1, cupy.sin(angles) / angles)


def angle(z: Array, deg: bool = False) -> Array:
    """CuPy gives pi for a real NaN, and 0 for -0."""
    radians = cupy.arctan2(z.imag, z.real) if z.dtype.kind == "c" else cupy.arctan2(0, z)
    return radians * (180 / np.pi) if deg else radians


def isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Array:
    """CuPy compares small integers in float16, and float32 with a Python number in float64."""
    if hasattr(b, "dtype"):
        b = b.astype(np.result_type(b.dtype, 1.0), copy=False)
    elif isinstance(b, int):
        b = float(b)
    close = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | ((a != a) & (b != b)) if equal_nan else close


def _float_divmod(a: Array, b: Array) -> tuple[Array, Array]:
    """CuPy floors the rounded quotient, so that 1 // 0.1 is 10, 1e17 % 3 is 0 and 1 % inf is NaN."""
    if a.dtype == np.float16:
        quotient, rest = _float_divmod(a.astype(np.float32), b.astype(np.float32))
        return quotient.astype(np.float16), rest.astype(np.float16)
    rest = cupy.fmod(a, b)
    wrong_side = (rest != 0) & ((rest < 0) != (b < 0))
    nearly_whole = (a - rest) / b - wrong_side
    quotient = cupy.floor(nearly_whole)
    quotient += nearly_whole - quotient > 0.5
    return (
        cupy.where(b == 0, a / b, cupy.copysign(quotient, a / b)),
        cupy.copysign(cupy.where(wrong_side, rest + b, rest), b),
    )


def _integer_fmod(a: Array, b: Array) -> Array:
    """CuPy goes through float64."""
    rest = a % b
    return cupy.where((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)


def _integer_power(a: Array, b: Array) -> Array:
    """CuPy gives 0 for a negative power."""
    if (b < 0).any():
        raise ValueError("Integers to negative integer powers are not allowed.")
    return cupy.power(a, b)


def _on_flags(name: str, *inputs: Array) -> Array:
    """CuPy takes no complex values, and reads a negative integer beside a uint64 wrongly."""
    return getattr(cupy, name)(*(x.astype(bool, copy=False) for x in inputs))


_CORRECTED: dict[str, tuple[str, Callable[..., Any]]] = {
    "divmod": ("f", _float_divmod),
    "floor_divide": ("f", lambda a, b: _float_divmod(a, b)[0]),
    "remainder": ("f", lambda a, b: _float_divmod(a, b)[1]),
    "fmod": ("iu", _integer_fmod),
    "power": ("i", _integer_power),
    **{f"logical_{op}": ("b", partial(_on_flags, f"logical_{op}")) for op in ("and", "or", "xor", "not")},
}
"""By ufunc: the kinds of result that CuPy gets wrong, and a function of arrays of the loop's types."""


def _loop(ufunc: np.ufunc, inputs: tuple[Any, ...], dtype: Any, casting: Any) -> tuple[np.dtype, ...]:
    """The types of the inputs and results with which NumPy would run the call."""
    types = [
        type(x) if type(x) in (int, float, complex) else np.dtype(getattr(x, "dtype", bool)) for x in inputs
    ]
    signature = (None,) * ufunc.nin + (None if dtype is None else np.dtype(dtype),) * ufunc.nout
    return ufunc.resolve_dtypes((*types, *[None] * ufunc.nout), signature=signature, casting=casting)


def _typed(value: Any, dtype: np.dtype) -> Array:
    """`cupy.asarray` would drop the sign of a scalar -0."""
    return value.astype(dtype, copy=False) if isinstance(value, cupy.ndarray) else cupy.full((), value, dtype)


def call_ufunc(
    ufunc: np.ufunc, *inputs: Any, out: Array = None, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    """Given a `dtype`, CuPy takes the first loop with that result: `less` would compare truth values."""
    kinds, corrected = _CORRECTED.get(ufunc.__name__, ("", ufunc))
    options = {} if out is None else {"out": out, "casting": casting}
    if not kinds and dtype is None:
        return ufunc(*inputs, **options)
    loop = _loop(ufunc, inputs, dtype, casting)
    typed = list(zip(inputs, loop, strict=False))
    if loop[-1].kind not in kinds:
        return ufunc(*(x if type(x) is int else _typed(x, own) for x, own in typed), **options)
    result = corrected(*(_typed(x, own) for x, own in typed))
    if out is None:
        return result
    cupy.copyto(out, result, casting=casting)
    return out
