"""Where CuPy's source departs from NumPy. The stand-in gives the same wrong value, or refuses the call.

Each function takes NumPy's version, and then the call's arguments with NumPy arrays in place of CuPy's.
"""

import numpy as np

DIFFERENCES = {}

INTEGER_PRODUCT_ROWS = 65535 * 128

_KEEP_THEIR_ORDER = {"asfortranarray", "astype", "copy", "empty", "eye", "full", "ones", "zeros"}
_ALONG_A_LAST_AXIS = {"argsort", "cumprod", "cumsum"}


class Unreliable(AssertionError):
    """CuPy would raise nothing, and give a result that is wrong or varies between runs."""


def differs(*names):
    def register(function):
        DIFFERENCES.update(dict.fromkeys(names, function))
        return function

    return register


def laid_out(name, result, axis):
    """A new array in CuPy's order of memory. NumPy would follow the operands'."""
    if name in _KEEP_THEIR_ORDER or name.endswith("_like") or result.ndim < 2:
        return result
    if name in _ALONG_A_LAST_AXIS and axis is not None:
        return np.moveaxis(np.ascontiguousarray(np.moveaxis(result, axis, -1)), -1, axis)
    return np.asarray(result, order="F" if name == "qr" else "C")


def _has_positions(index):
    parts = index if isinstance(index, tuple) else (index,)
    return any(np.ndim(part) and np.asarray(part).dtype.kind in "iu" for part in parts)


def read(array, index):
    try:
        return array[index]
    except IndexError as error:
        if _has_positions(index) and "out of bounds" in str(error) and array.size:
            raise Unreliable(f"CuPy would wrap around: {error}") from None
        raise


def write(array, index, value):
    if _has_positions(index):  # Of several values for one place, any may stay. Here it is the first.
        places = read(np.arange(array.size).reshape(array.shape), index)
        values = np.empty(places.shape, array.dtype)
        values[...] = value
        array[np.unravel_index(places.ravel()[::-1], array.shape)] = values.ravel()[::-1]
        return
    target = array[index]
    if isinstance(target, np.ndarray) and np.may_share_memory(target, array):
        if isinstance(value, list | tuple):
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        _check_overlap(target, value)
    array[index] = value


def _check_overlap(target, value):
    alike = isinstance(value, np.ndarray) and (value.shape, value.dtype) == (target.shape, target.dtype)
    packed = alike and value.flags.c_contiguous and target.flags.c_contiguous
    if packed and value.ctypes.data != target.ctypes.data and np.may_share_memory(target, value):
        raise Unreliable("CuPy would copy between overlapping memory with memcpy")


@differs("copyto")
def _copyto(numpy, target, value, **options):
    _check_overlap(target, value)
    return numpy(target, value, **options)


@differs("fill")
def _fill(numpy, a, value):
    return numpy(a, 0 if value == 0 and a.flags.c_contiguous else value)


@differs("take", "take_along_axis")
def _take(numpy, *arguments, **options):
    try:
        return numpy(*arguments, **options)
    except IndexError as error:
        raise Unreliable(f"CuPy would wrap around: {error}") from None


@differs("astype")
def _astype(numpy, *arguments, **options):
    if "casting" in options:
        raise TypeError("casting is not supported yet")
    return numpy(*arguments, **options)


@differs("sort", "argsort")
def _sort(numpy, a, *arguments, kind=None, **options):
    if kind not in (None, "stable"):
        raise ValueError("kind can only be None or 'stable'")
    if numpy is np.ndarray.sort and not a.flags.c_contiguous:
        raise NotImplementedError("Sorting non-contiguous array is not supported.")
    return numpy(a, *arguments, kind="stable", **options)


@differs("partition")
def _partition(numpy, a, *arguments, **options):
    if np.isnan(a).any():
        raise Unreliable("CuPy's partition can misplace values when there is a NaN")
    return numpy(a, *arguments, **options)


@differs("searchsorted", "digitize", "isin")
def _search(numpy, a, b, *arguments, **options):
    if isinstance(b, np.generic) and not isinstance(b, float):
        raise NotImplementedError("Only python scalars or ndarrays are supported for v")
    if {np.asarray(x).dtype.name for x in (a, b)} == {"int64", "uint64"}:
        raise Unreliable("CuPy would compare signed values as unsigned")
    return numpy(a, b, *arguments, **options)


@differs("dot", "matmul")
def _product(numpy, a, b, **options):
    dtype, out = np.result_type(a, b), options.get("out")
    if numpy is np.dot and out is not None and not (out.flags.c_contiguous and out.dtype == dtype):
        raise ValueError("Output array must be C-contiguous, and of the product's type")
    if dtype.kind in "biu" and a.ndim == 2 and len(a) > INTEGER_PRODUCT_ROWS:
        raise RuntimeError("CUDA_ERROR_INVALID_VALUE: the grid is too tall")
    return numpy(a, b, **options)


@differs("bincount")
def _bincount(numpy, x, weights=None, minlength=0):
    if weights is not None:
        raise Unreliable("CuPy adds the weights atomically")
    return numpy(x, minlength=minlength)


@differs("clip")
def _clip(numpy, a, low=None, high=None):
    if a.dtype.kind == "c" or (a.dtype == bool and (low is None or high is None)):
        raise TypeError("Wrong type of arguments for cupy_clip")
    if a.dtype.kind in "iu":  # An integer bound must fit the type.
        np.array([bound for bound in (low, high) if type(bound) is int], a.dtype)
    clipped = numpy(a, low, high)
    return np.where(np.isnan(clipped), a, clipped).astype(clipped.dtype)


@differs("round", "around")
def _round(numpy, a, decimals=0):
    if a.dtype.kind in "iu" and decimals < -7:
        raise Unreliable("CuPy's rounding of integers overflows")
    return (
        numpy(a.astype(np.float64), decimals).astype(a.dtype) if a.dtype.kind == "f" else numpy(a, decimals)
    )


@differs("sinc")
def _sinc(numpy, x):
    return np.where(np.isnan(x), 1, numpy(x)).astype(np.sin(x).dtype)


@differs("angle")
def _angle(numpy, z, deg=False):
    return numpy(z if z.dtype.kind == "c" else np.where(z >= 0, 1, -1).astype(z.dtype), deg)


@differs("isclose")
def _isclose(numpy, a, b, *arguments, **options):
    return numpy(np.asarray(a), np.asarray(b), *arguments, **options)


def _divided(pick):
    def divide(numpy, a, b, **options):
        if np.result_type(a, b).kind != "f":
            return numpy(a, b, **options)
        quotient = np.floor(np.divide(a, b))
        values, result = pick((quotient, a - quotient * b)), numpy(a, b, **options)
        if isinstance(result, np.ndarray):
            result[...] = values
            return result
        return values

    return divide


differs("floor_divide", "floordiv", "ifloordiv")(_divided(lambda both: both[0]))
differs("remainder", "mod", "imod")(_divided(lambda both: both[1]))
differs("divmod")(_divided(tuple))


@differs("fmod")
def _fmod(numpy, a, b, **options):
    if (dtype := np.result_type(a, b)).kind in "iu":
        a, b = (np.asarray(x, np.float64).astype(dtype) for x in (a, b))
    return numpy(a, b, **options)


@differs("power", "pow", "ipow")
def _power(numpy, a, b, **options):
    if np.result_type(a, b).kind == "i" and np.any(np.less(b, 0)):
        raise Unreliable("CuPy gives 0 for an integer's negative power")
    return numpy(a, b, **options)


@differs("logical_and", "logical_or", "logical_xor", "logical_not")
def _logical(numpy, *inputs, **options):
    if any(map(np.iscomplexobj, inputs)):
        raise TypeError(f"Wrong type of arguments for cupy_{numpy.__name__}")
    return numpy(*inputs, **options)


@differs("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
def _compare(numpy, *inputs, **options):
    if options.get("dtype") is not None:
        inputs = [np.asarray(x, bool) for x in inputs]
    return numpy(*inputs, **options)


@differs("argmin", "argmax")
def _locate(numpy, a, axis=None, **options):
    if a.dtype == bool and axis is None and a.flags.fnc and numpy.__name__ == "argmin":
        return numpy(a.T, **options)
    if a.dtype.kind in "fc" and (np.isnan(a).sum(axis) > 1).any():
        nan = np.isnan(a)
        a = np.where(nan & (nan.cumsum(axis).reshape(a.shape) < nan.sum(axis, keepdims=True)), 0, a)
    return numpy(a, axis, **options)


@differs("cumsum", "cumprod")
def _scan(numpy, a, axis=None, dtype=None):
    result = numpy(a, axis, dtype)
    if result.ndim == 1 and result.dtype.kind in "fc":
        raise Unreliable("the order of a flat scan's operations varies between runs")
    return result
