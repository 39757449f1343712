"""Carry functions, values and exceptions between processes. Arrays travel as buffers, outside the pickle."""

import pickle
import traceback
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from types import FunctionType, SimpleNamespace
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from gpudds.runtime.errors import GpuddsError
from gpudds_kernels.arrays import is_cuda, on_current_gpu, to_host

LEAST_BUFFER_BYTES = 1 << 14
"""A smaller buffer costs less to copy into the pickle than to send on its own."""


def _reduced(array: Any) -> Any:
    if not array.flags.forc:
        # NumPy would copy a strided array several times, and always by rows, which changes the bits of sums.
        writeable, array = array.flags.writeable, array.copy(order="K")
        array.flags.writeable = writeable
    flags, dtype = array.flags, array.dtype
    if not flags.forc:  # Its axes are permuted, which older NumPy's pickles forget.
        axes = np.argsort(array.strides)[::-1]
        return np.transpose, (array.transpose(axes), np.argsort(axes).tolist())
    if not (array.size and dtype.kind in "biufc" and dtype.isnative):
        return array.__reduce_ex__(5)
    order = "C" if flags.c_contiguous else "F"
    return np.ndarray, (array.shape, dtype, pickle.PickleBuffer(array), 0, None, order)


_CLOUDPICKLES, _REGISTERED = cloudpickle.Pickler.dispatch_table.maps


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Each shard brings a few objects, and a miss in cloudpickle's ChainMap costs more than the rest."""
        kind = type(value)
        if kind is np.ndarray:
            return _reduced(value)
        if is_cuda(value):  # CuPy's own pickle goes by way of GPU 0 in a thread that has not used CUDA.
            return on_current_gpu, (to_host(value),)
        if kind is FunctionType or issubclass(kind, type) or kind in _CLOUDPICKLES or kind in _REGISTERED:
            return super().reducer_override(value)
        return value.__reduce_ex__(5)


def dumps(value: Any, what: str) -> list[Any]:
    """The pickle, followed by views of the large buffers in `value`. `what` names it in the error."""
    chunks: list[bytes] = []  # A growing BytesIO would copy them again and again.
    buffers = []

    def keep_in_band(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < LEAST_BUFFER_BYTES:
            return True
        buffers.append(buffer.raw())
        return False

    try:
        _Pickler(SimpleNamespace(write=chunks.append), 5, keep_in_band).dump(value)
    except Exception as error:
        raise TypeError(f"{what} cannot be pickled, so it cannot go to another process: {error}") from error
    return [b"".join(chunks), *buffers]


def loads(frames: Sequence[Any]) -> Any:
    return pickle.loads(frames[0], buffers=frames[1:])


class RemoteTraceback(Exception):
    """The cause of an exception that was raised in another process. It prints as that traceback."""


def _portable(value: Any) -> bytes:
    try:
        return cloudpickle.dumps(value)
    except Exception:
        return cloudpickle.dumps(repr(value))


def _rebuilt(
    kind: type[BaseException], arguments: list[bytes], attributes: dict[str, bytes]
) -> BaseException:
    error = kind.__new__(kind)
    error.args = tuple(map(pickle.loads, arguments))
    vars(error).update({name: pickle.loads(value) for name, value in attributes.items()})
    return error


class _InParts:
    """Pickles an exception without its `__init__`, and with a repr for each part that cannot travel."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __reduce__(self) -> tuple[Any, ...]:
        error = self._error
        attributes = {name: _portable(value) for name, value in vars(error).items()}
        return _rebuilt, (type(error), list(map(_portable, error.args)), attributes)


def _pickled_error(error: BaseException) -> bytes | None:
    """Pickle calls an exception's class with its `args`, which fails or garbles them for many classes."""
    with suppress(Exception):
        twin = copy(error)
        if str(twin) == str(error) and vars(twin).keys() == vars(error).keys():
            return cloudpickle.dumps(error)
    with suppress(Exception):
        return cloudpickle.dumps(_InParts(error))
    return None


class Failure(NamedTuple):
    """An exception on its way to another process."""

    pickled: bytes | None
    text: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        return cls(_pickled_error(error), "".join(traceback.format_exception(error)))

    def exception(self) -> BaseException:
        """The original exception where it survives pickling, with the remote traceback as its cause."""
        try:
            error = pickle.loads(self.pickled or b"")
        except Exception:
            error = GpuddsError(f"a worker raised an exception that cannot be pickled:\n{self.text}")
        error.__cause__ = RemoteTraceback("\n" + self.text)
        try:
            return error
        finally:
            del error  # Dask has tracebacks pickled too. Theirs lead back here, in a cycle that holds shards.
