"""Capture a value, so that neither its sender nor its receiver can change what the other holds.

Immutable values, arrays and short containers of them are captured as plain copies. Anything else becomes a
`Parcel`, which its receiver opens.
"""

import io
import operator
import pickle
import sys
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from gpudds.runtime.worker import current_device, make_resident
from gpudds_kernels.arrays import Array, activated, device_of, is_cuda, to_host

SCALAR_BYTES: dict[type, int] = {
    type(None): 0,
    bool: 1,
    int: 8,
    float: 8,
    complex: 16,
    **{np.dtype(code).type: np.dtype(code).itemsize for code in "?bhilqBHILQefdgFDGMm"},
}

LONGEST_PLAIN = 8
"""Pickle walks a longer container faster than Python does."""

DEEPEST_PLAIN = 3

LEAST_RECYCLED_BYTES = 1 << 20
"""From here on, faulting in fresh pages costs more than the copy into them."""


def is_plain_array(value: Any) -> bool:
    return type(value) is np.ndarray and not value.dtype.hasobject


class Staged(NamedTuple):
    """A device array on its way through host memory."""

    values: np.ndarray


class Surrendered(NamedTuple):
    """An array that its sender will never touch again. It arrives bare, and on the host without a copy."""

    array: Array

    def __reduce__(self) -> Any:
        return operator.getitem, ([self.array], 0)


def writable(array: np.ndarray) -> np.ndarray:
    return array if array.flags.writeable else array.copy("K")


def own_copy(array: Array) -> Array:
    """A copy of a host array on the host, or of a device array on this worker's device."""
    if is_cuda(array) and device_of(array) != current_device():
        return make_resident(array)
    return array.copy(order="K")


class _Unpickler(pickle.Unpickler):
    attachments: list[Any]

    def persistent_load(self, number: int) -> Any:
        return self.attachments[number]


def _arrive(attachment: Any, copy: bool) -> Any:
    if type(attachment) is Staged:
        attachment = make_resident(attachment.values)
        if is_cuda(attachment):
            return attachment
    if is_cuda(attachment):
        return own_copy(attachment) if copy else make_resident(attachment)
    if type(attachment) is np.ndarray:
        return own_copy(attachment) if copy else writable(attachment)
    return attachment


class Parcel(NamedTuple):
    """A pickle, and beside it the arrays, functions and classes that it refers to."""

    pickled: bytes
    attachments: list[Any]

    def open(self, *, copy: bool = False) -> Any:
        """The value, with its device arrays on this worker's device. `copy` leaves the parcel for others."""
        unpickler = _Unpickler(io.BytesIO(self.pickled))
        unpickler.attachments = [_arrive(attachment, copy) for attachment in self.attachments]
        return unpickler.load()


def opened(captured: Any) -> Any:
    return captured.open() if type(captured) is Parcel else captured


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=5)
        self.attachments: list[Any] = []
        self._numbers: dict[int, int] = {}

    def persistent_id(self, value: Any) -> int | None:
        if type(value) in SCALAR_BYTES or type(value) is str:
            return None
        # Within a process code goes by identity: cloudpickle's copy of a class would redefine the original.
        if isinstance(value, type | FunctionType | ModuleType) or is_plain_array(value) or is_cuda(value):
            if id(value) not in self._numbers:
                self._numbers[id(value)] = len(self.attachments)
                self.attachments.append(value)
            return self._numbers[id(value)]
        return None


def wrap(value: Any, what: str, keep: Callable[[Array], Any]) -> Parcel:
    """A parcel that holds `keep(array)` for each array in `value`. `what` names the value in the error."""
    file = io.BytesIO()
    pickler = _Pickler(file)
    try:
        pickler.dump(value)
    except Exception as error:
        raise TypeError(f"{what} cannot be pickled, so it cannot be copied: {error}") from error
    attachments = [keep(a) if type(a) is np.ndarray or is_cuda(a) else a for a in pickler.attachments]
    return Parcel(file.getvalue(), attachments)


def staged(array: Array) -> Any:
    return Staged(to_host(array)) if is_cuda(array) else array


class _NotPlain(Exception):
    pass


class Packer:
    """Captures one peer's values, and adds up their sizes in `nbytes`."""

    def __init__(self, *, stage: bool) -> None:
        self.nbytes = 0
        self._stage = stage
        self._blocks: list[np.ndarray] = []

    def capture(self, value: Any, what: str) -> Any:
        before = self.nbytes
        try:
            return self._plain(value, DEEPEST_PLAIN)
        except _NotPlain:
            self.nbytes = before
        parcel = wrap(value, what, self._copy)
        self.nbytes += len(parcel.pickled)
        return parcel

    def _plain(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind in SCALAR_BYTES:
            self.nbytes += SCALAR_BYTES[kind]
            return value
        if kind is str or kind is bytes:
            self.nbytes += len(value)
            return value
        if is_plain_array(value):
            return self._copy(value)
        if kind is Surrendered:
            if not is_plain_array(value.array):
                raise _NotPlain
            self.nbytes += value.array.nbytes
            return value.array
        if kind is list or kind is tuple:
            if depth and len(value) <= LONGEST_PLAIN:
                return kind([self._plain(item, depth - 1) for item in value])
            if len(kinds := set(map(type, value))) == 1 and kinds <= {int, float}:
                self.nbytes += 8 * len(value)
                return value[:]
        elif kind is dict and depth and len(value) <= LONGEST_PLAIN:
            return {self._plain(key, depth - 1): self._plain(item, depth - 1) for key, item in value.items()}
        raise _NotPlain

    def _copy(self, array: Array) -> Any:
        self.nbytes += array.nbytes
        if type(array) is not np.ndarray:
            with activated(device_of(array)):
                return staged(array) if self._stage else array.copy(order="K")
        if array.nbytes < LEAST_RECYCLED_BYTES:
            return array.copy("A")
        order: Any = "F" if array.flags.fnc else "C"
        copy = np.ndarray(array.shape, array.dtype, self._block(array.nbytes), order=order)
        copy[...] = array
        return copy

    def _block(self, nbytes: int) -> np.ndarray:
        """Memory that no earlier capture still uses. Every view of a block holds a reference to it."""
        blocks = self._blocks
        # The list and the argument make two references.
        idle = [number for number in range(len(blocks)) if sys.getrefcount(blocks[number]) == 2]
        for number in idle:
            if nbytes <= len(blocks[number]) <= 2 * nbytes:
                return blocks[number]
        for number in reversed(idle):
            del blocks[number]
        blocks.append(np.empty(nbytes, np.uint8))
        return blocks[-1]
