"""Follow objects from the calls that return or change them to the calls that receive them."""

import pickle
import zlib
from collections.abc import Iterator
from itertools import chain
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from gpudds.runtime.sharded import Distributed
from gpudds.stream.sketch import Sketch

MOST_MEMBERS = 64
"""The members of a container up to this long are followed too, since callers unpack them."""

MOST_READ_BYTES = 1 << 25
"""A larger array, such as the mapped file that each item is a view of, is known by a sample of its values."""

_CODE = (type, FunctionType, BuiltinFunctionType, ModuleType)
_IMMUTABLE = (int, float, complex, str, bytes, frozenset, range, np.generic, Distributed)


def _stand_in(*parts: Any) -> None:
    """It names, in a pickle that is never loaded, an object that is known by its identity."""


class _Checksum:
    value = 0

    def write(self, data: Any) -> None:
        self.value = zlib.crc32(pickle.PickleBuffer(data).raw(), self.value)


class _Fingerprinter(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if value is _stand_in:
            return NotImplemented
        if isinstance(value, Sketch):
            return _stand_in, (id(value), value.count)
        if isinstance(value, np.ndarray) and value.nbytes > MOST_READ_BYTES:
            return _stand_in, (np.asarray(value).flat[:: value.size >> 12 | 1].tolist(),)
        if not isinstance(value, (*_CODE, Distributed)):
            try:
                if not isinstance(parts := value.__reduce_ex__(5), str):
                    return parts
            except Exception:  # A file, a lock or a generator, whose changes cannot be seen.
                pass
        return _stand_in, (id(value),)


def fingerprint(value: Any) -> int | None:
    """A number that changes when the value's contents do. None if they cannot change, or cannot be read."""
    if isinstance(value, _IMMUTABLE):
        return None
    checksum = _Checksum()
    try:
        _Fingerprinter(checksum, 5).dump(value)
    except Exception:
        return None
    return checksum.value


def is_shared(value: Any) -> bool:
    """Whether Python may give unrelated results this very object."""
    if type(value) is int:
        return -5 <= value <= 256
    return isinstance(value, bool | np.bool_) or (type(value) in (str, bytes) and len(value) <= 1)


def _is_data(value: Any) -> bool:
    return value is not None and not isinstance(value, _CODE) and not (type(value) is tuple and not value)


def with_members(value: Any) -> Iterator[Any]:
    """The value, the array that it views, and the members of a short container."""
    members = []
    if isinstance(value, tuple | list | dict) and len(value) <= MOST_MEMBERS:
        members = list(value.values() if isinstance(value, dict) else value)
        members = [each for each in members if isinstance(value, tuple) or not is_shared(each)]
    for each in filter(_is_data, [value, *members]):
        yield each
        if isinstance(each, np.ndarray) and isinstance(each.base, np.ndarray):
            yield each.base


def _global_names(code: CodeType) -> Iterator[str]:
    inner = (_global_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return chain(code.co_names, *inner)


def received(frame: FrameType) -> list[Any]:
    """What a call starts with: its arguments, the variables that it closes over, and the globals it names."""
    named = [frame.f_globals.get(name) for name in _global_names(frame.f_code)]
    values = [*frame.f_locals.values(), *(each for each in named if not isinstance(each, _IMMUTABLE))]
    return list({id(each): each for value in values for each in with_members(value)}.values())
