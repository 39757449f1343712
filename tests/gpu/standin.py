"""A strict stand-in for CuPy's arrays and functions, with NumPy inside.

It refuses implicit conversion to the host, host operands, operands that are not on the current device, and
any name or keyword that the real CuPy lacks. Names that NumPy and CuPy share need no code here; for any
other, add it to `namespace` or to `tests.gpu.pretend`. `tests.gpu.differences` has the results that differ.
"""

import inspect
import operator
import re
import threading
import weakref
from functools import cache, partial
from types import ModuleType, SimpleNamespace

import cupy as real_cupy
import numpy as np
from cupy.random import Generator

from tests.gpu import differences
from tests.gpu.differences import DIFFERENCES

DEVICES = 2

_UPLOADS = {"array", "asarray", "asanyarray"}
_CREATORS = {"arange", "empty", "eye", "full", "identity", "indices", "linspace", "ones", "tri", "zeros"}
_VIEWS = {"atleast_1d", "atleast_2d", "broadcast_to", "squeeze", "swapaxes", "transpose", "view"}
"""These launch nothing, so their operand may be on any device."""

allocations = weakref.WeakValueDictionary()
"""Each live allocation, by the `ptr` of a view of it that has been asked for one."""

contexts = set()
"""The devices on which the process has a context. Making a device current creates one."""


class _Current(threading.local):
    device = 0
    has_context = False


_current = _Current()


class Device:
    compute_capability = "90"
    mem_info = (1 << 30, 1 << 30)

    def __init__(self, device=None):
        self.id = _current.device if device is None else int(device)
        self.attributes = {"MultiProcessorCount": 1}
        self._outer = []

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def use(self):
        if not 0 <= self.id < DEVICES:
            raise RuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
        _current.device, _current.has_context = self.id, True
        contexts.add(self.id)
        return self

    def __enter__(self):
        self._outer.append(_current.device)
        return self.use()

    def __exit__(self, *exception):
        Device(self._outer.pop()).use()

    def synchronize(self):
        pass


@cache
def _keywords(real):
    """The keywords that a real function takes. A compiled one gives its signature in its docstring."""
    if isinstance(real, real_cupy.ufunc):
        return {"out", "dtype", "casting"}
    try:
        return set(inspect.signature(real).parameters)
    except ValueError:
        return set(re.findall(r"(\w+)(?=[=,)])", real.__doc__.partition("\n")[0]))


def _check_keywords(real, options):
    if unknown := set(options) - _keywords(real):
        raise TypeError(f"CuPy's {getattr(real, '__name__', real)} takes no keyword {sorted(unknown)}")


def _unwrap(value, found, *, host_allowed=False):
    """`value` with NumPy arrays in place of device arrays, which go into `found`."""
    if isinstance(value, ndarray):
        found.append(value)
        return value.hidden
    if isinstance(value, np.ndarray) and not host_allowed:
        raise TypeError("Unsupported type <class 'numpy.ndarray'>: a host array met a device operation")
    if type(value) in (list, tuple):
        return type(value)(_unwrap(item, found, host_allowed=host_allowed) for item in value)
    return value


def _check_current(arrays):
    for array in arrays:
        if array.device.id != _current.device:
            raise ValueError(f"an array on device {array.device.id} was used on device {_current.device}")


def _wrap(result, device, operands=()):
    if isinstance(result, list | tuple):
        return tuple(_wrap(item, device, operands) for item in result)
    if not isinstance(result, np.ndarray | np.generic):
        return result
    same = (operand for operand in operands if operand.hidden is result)
    return next(same) if any(o.hidden is result for o in operands) else ndarray(np.asarray(result), device)


def _call(name, function, real, *arguments, **options):
    if real is not None:
        _check_keywords(real, options)
    if isinstance(function, np.ufunc) and any(isinstance(value, list | tuple) for value in arguments):
        raise TypeError("Unsupported type <class 'list'>")
    found = []
    arguments = _unwrap(arguments, found)
    options = {key: _unwrap(value, found) for key, value in options.items()}
    if not found and name not in _CREATORS and not isinstance(function, np.ufunc):
        raise TypeError(f"cupy.{name} needs a device array")
    with np.errstate(all="ignore"):
        result = DIFFERENCES.get(name, operator.call)(function, *arguments, **options)
    if name in ("empty", "empty_like"):
        result.reshape(-1, order="A").view(np.uint8)[:] = 0xFF  # NaN, for a float.
    if name in _VIEWS or (name in ("reshape", "ravel") and np.may_share_memory(result, found[0].hidden)):
        return _wrap(result, found[0].device.id, found)
    _check_current(found)
    axis = options.get("axis", arguments[1] if len(arguments) > 1 else None)
    return _wrap(_in_order(name, result, axis, found), _current.device, found)


def _in_order(name, result, axis, operands):
    if isinstance(result, tuple):
        return tuple(_in_order(name, item, axis, operands) for item in result)
    if not isinstance(result, np.ndarray) or any(np.may_share_memory(result, x.hidden) for x in operands):
        return result
    return differences.laid_out(name, result, axis) if result.size else result


class ndarray:
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, hidden, device):
        if hidden.dtype.char not in "?bhilqBHILQefdFD" or not hidden.dtype.isnative:
            raise ValueError(f"Unsupported dtype {hidden.dtype}")
        self.hidden, self._device = hidden, device

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        real, value = getattr(real_cupy.ndarray, name), getattr(self.hidden, name)
        if callable(value):
            return partial(_call, name, getattr(np.ndarray, name), real, self)
        return _wrap(value, self._device) if isinstance(value, np.ndarray) else value

    @property
    def device(self):
        return Device(self._device)

    @property
    def flags(self):
        names = "c_contiguous", "f_contiguous", "owndata", "fnc", "forc"
        return SimpleNamespace(**{name: getattr(self.hidden.flags, name) for name in names})

    @property
    def data(self):
        allocation = self.hidden
        while isinstance(base := getattr(allocation.base, "base", None), np.ndarray) or isinstance(
            base := allocation.base, np.ndarray
        ):
            allocation = base
        allocations[self.hidden.ctypes.data] = allocation
        return SimpleNamespace(ptr=self.hidden.ctypes.data)

    def __array__(self, *arguments, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        if method != "__call__":
            return NotImplemented
        options = {key: value[0] if key == "out" else value for key, value in options.items()}
        return getattr(cupy, ufunc.__name__)(*inputs, **options)

    def __array_function__(self, function, types, arguments, options):
        module = cupy.linalg if "linalg" in function.__module__ else cupy
        return getattr(module, function.__name__)(*arguments, **options)

    def __dlpack_device__(self):
        return 2, self._device

    def __dlpack__(self, **options):
        raise BufferError("Unsupported device in DLTensor.")

    def __len__(self):
        return len(self.hidden)

    def __iter__(self):
        return (self[row] for row in range(len(self)))

    def __getitem__(self, index):
        found = []
        result = differences.read(self.hidden, _unwrap(index, found, host_allowed=True))
        if isinstance(result, np.ndarray) and result.size and not np.may_share_memory(result, self.hidden):
            _check_current([self, *found])
            result = np.asarray(result, order="C")
        return _wrap(result, self._device)

    def __setitem__(self, index, value):
        found = [self]
        differences.write(self.hidden, _unwrap(index, found, host_allowed=True), _unwrap(value, found))
        _check_current(found)

    def __repr__(self):
        return f"<pretend cuda:{self._device} {self.hidden!r}>"

    def __reduce__(self):
        return _unpickled, (self.get("A"),)

    def get(self, order="C"):
        return self.hidden.copy(order)

    def item(self):
        return self.hidden.item()

    def tolist(self):
        return self.hidden.tolist()

    def set(self, arr):
        contiguous = self.flags.c_contiguous or self.flags.f_contiguous
        if not (
            isinstance(arr, np.ndarray) and contiguous and (arr.shape, arr.dtype) == (self.shape, self.dtype)
        ):
            raise ValueError("set needs a contiguous target, and a host array of its shape and type")
        self.hidden[...] = arr

    def copy(self, order="C"):
        return ndarray(self.hidden.copy(order), _current.device)


def _unpickled(values):
    return ndarray(values, Device().use().id)


def _add_operators():
    def method(function, reflected=False):
        def apply(*operands):
            return _call(function.__name__, function, None, *(operands[::-1] if reflected else operands))

        return apply

    arithmetic = "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"
    for name in (*arithmetic, "and", "or", "xor", "lshift", "rshift"):
        setattr(ndarray, f"__{name}__", method(getattr(operator, f"__{name}__")))
        setattr(ndarray, f"__r{name}__", method(getattr(operator, f"__{name}__"), reflected=True))
        setattr(ndarray, f"__i{name}__", method(getattr(operator, f"__i{name}__")))
    for name in ["eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "abs", "invert"]:
        setattr(ndarray, f"__{name}__", method(getattr(operator, name)))
    for kind in (bool, int, float):
        setattr(ndarray, f"__{kind.__name__}__", lambda self, kind=kind: kind(self.hidden))


_add_operators()


def _upload(name, a, dtype=None, **options):
    _check_keywords(getattr(real_cupy, name), options)
    copy = options.get("copy", name == "array")
    if isinstance(a, ndarray):
        same = a.device.id == _current.device and not copy
        result = np.array(a.hidden, dtype, copy=None if same else True, order=options.get("order") or "K")
        return _wrap(result, _current.device, [a])
    result = np.array(a, dtype, order=options.get("order") or "K")
    return ndarray(result.astype(result.dtype.newbyteorder("="), copy=False), _current.device)


def namespace(real, numpy, **own):
    """A module with `own`, and a strict version of each other name that both `real` and `numpy` have."""

    def look_up(name):
        if name.startswith("_"):
            raise AttributeError(name)
        original, value = getattr(real, name), getattr(numpy, name)
        if name in _UPLOADS:
            return partial(_upload, name)
        return value if original is value or not callable(value) else partial(_call, name, value, original)

    for name in own:
        getattr(real, name)
    module = ModuleType(real.__name__)
    vars(module).update(own, __getattr__=look_up)
    return module


def _generator(seed=None):
    source = np.random.default_rng(seed)

    def draw(name, *arguments, **options):
        _check_keywords(getattr(Generator, name), options)
        return ndarray(getattr(source, name)(*arguments, **options), _current.device)

    return SimpleNamespace(
        **{name: partial(draw, name) for name in ("integers", "random", "standard_normal")}
    )


def _asnumpy(a, order="C"):
    return a.get(order) if isinstance(a, ndarray) else np.asarray(a, order=order)


def _from_dlpack(array):
    """Another library's pretend tensor exports host memory, and says that it is on a GPU."""
    hidden = array.hidden if isinstance(array, ndarray) else np.from_dlpack(array)
    return ndarray(hidden, array.__dlpack_device__()[1])


_driver = namespace(
    real_cupy.cuda.driver, None, ctxGetCurrent=lambda: _current.has_context, get_build_version=lambda: 13000
)

cupy = namespace(
    real_cupy,
    np,
    ndarray=ndarray,
    asnumpy=_asnumpy,
    from_dlpack=_from_dlpack,
    get_default_memory_pool=lambda: SimpleNamespace(free_bytes=int, free_all_blocks=lambda: None),
    linalg=namespace(real_cupy.linalg, np.linalg),
    random=namespace(real_cupy.random, None, default_rng=_generator),
    cuda=namespace(real_cupy.cuda, None, Device=Device, memory=real_cupy.cuda.memory, driver=_driver),
    __version__=real_cupy.__version__,
)


def syrk(trans, a, out, alpha=1.0, beta=0.0):
    """`cupy.cublas.syrk`, which writes the upper triangle alone."""

    def update(a, out):
        assert a.flags.c_contiguous, "the real one would copy its input"
        assert out.flags.c_contiguous, "the real one would copy its input"
        upper = np.triu_indices(len(out))
        out[upper] = (alpha * (a.T @ a if trans == "T" else a @ a.T) + beta * out)[upper]
        return out

    return _call("syrk", update, None, a, out)
