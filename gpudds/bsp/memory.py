"""BSPlib's remote memory: arrays that peers register by name, and the puts and gets on them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from gpudds.bsp.errors import CheckpointError, SuperstepError
from gpudds.bsp.link import Link
from gpudds.bsp.packing import opened
from gpudds_kernels.arrays import Array, device_of, is_array, is_cuda, to_device

_PENDING = object()


class Fetch:
    """The answer to a `get`. It has a `value` from the next `sync` on."""

    __slots__ = ("_value",)

    def __init__(self) -> None:
        self._value: Any = _PENDING

    @property
    def value(self) -> Any:
        if self._value is _PENDING:
            raise SuperstepError("a get has no value until the next sync")
        return self._value


def _checked_name(name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"the name of a registered array must be a string, not {type(name).__name__}")
    return name


def _beside(array: Array, operand: Any) -> Any:
    """An index or value in the memory of `array`."""
    if type(operand) is tuple:
        return tuple(_beside(array, item) for item in operand)
    return to_device(operand, device_of(array)) if is_array(operand) else operand


def _assign(array: Array, index: Any, value: Any) -> None:
    if is_cuda(array) and isinstance(value, list | tuple):
        value = np.asarray(value)
    array[_beside(array, index)] = _beside(array, value)


def _check_bounds(array: Array, index: Any) -> None:
    """CuPy wraps an index array around, where NumPy raises."""
    parts = index if type(index) is tuple else (index,)
    if is_cuda(array) and any(is_array(part) or isinstance(part, list) for part in parts):
        shadow = np.broadcast_to(False, array.shape)
        shadow[_beside(shadow, parts)]


class Memory:
    def __init__(self, link: Link) -> None:
        self._link = link
        self.arrays: dict[str, Array] = {}
        self.restored: dict[str, Array] = {}
        """A checkpoint's contents for the names that have not been registered again yet."""
        self.pending = False
        self._puts: dict[int, list[Any]] = {}
        self._gets: dict[int, list[tuple[str, Any, Fetch]]] = {}

    def register(self, name: str, array: Array) -> None:
        _checked_name(name)
        if not is_array(array):
            raise TypeError(f"register takes a NumPy or CuPy array, not {type(array).__name__}")
        if (saved := self.restored.pop(name, None)) is not None:
            if (saved.shape, saved.dtype) != (array.shape, array.dtype):
                raise CheckpointError(
                    f"the checkpoint holds {name!r} as {saved.dtype} {saved.shape}, "
                    f"but it is now registered as {array.dtype} {array.shape}"
                )
            _assign(array, ..., saved)
        self.arrays[name] = array

    def deregister(self, name: str) -> None:
        if self.arrays.pop(name, None) is None:
            raise ValueError(f"no array is registered as {name!r}; there are {list(self.arrays)}")

    def writable_arrays(self) -> dict[str, Array]:
        return {name: array for name, array in self.arrays.items() if is_cuda(array) or array.flags.writeable}

    def _capture_index(self, rank: int, index: Any) -> Any:
        if index is ... or (
            type(index) is slice and {type(index.start), type(index.stop)} <= {int, type(None)}
        ):
            return index
        return self._link.capture(rank, index, "an index")

    def put(self, rank: int, name: str, value: Any, index: Any) -> None:
        put = _checked_name(name), self._capture_index(rank, index), self._link.capture(rank, value, "a put")
        self._puts.setdefault(rank, []).append(put)
        self.pending = True

    def get(self, rank: int, name: str, index: Any) -> Fetch:
        get = _checked_name(name), self._capture_index(rank, index), Fetch()
        self._gets.setdefault(rank, []).append(get)
        self.pending = True
        return get[2]

    def requests(self, rank: int) -> Any:
        """Whether this peer awaits answers from anyone, and its gets and puts for `rank`."""
        return bool(self._gets), [get[:2] for get in self._gets.get(rank, ())], self._puts.get(rank, ())

    @contextmanager
    def _accessed(self, sender: int, verb: str, name: str, index: Any) -> Iterator[Array]:
        access = f"peer {sender}'s {verb} of {name!r} on peer {self._link.rank}"
        if name not in self.arrays:
            raise SuperstepError(f"{access} failed: the arrays registered there are {list(self.arrays)}")
        try:
            _check_bounds(self.arrays[name], index)
            yield self.arrays[name]
        except (IndexError, OverflowError, TypeError, ValueError) as error:
            raise SuperstepError(f"{access} failed: {error}") from error

    def _read(self, sender: int, name: str, index: Any) -> Any:
        with self._accessed(sender, "get", name, index) as array:
            return self._link.capture(sender, array[_beside(array, index)], "a get")

    def serve(self, requests: Sequence[Any]) -> None:
        """Answer every peer's gets, and only then land their puts, by rank and in the order of the calls."""
        asked, self._gets, self._puts, self.pending = self._gets, {}, {}, False
        requests = [request or (False, (), ()) for request in requests]
        if any(awaits for awaits, _, _ in requests):
            answers = [
                [self._read(sender, name, opened(index)) for name, index in gets]
                for sender, (_, gets, _) in enumerate(requests)
            ]
            for rank, values in enumerate(self._link.exchange("the answers to gets", answers)):
                for (_, _, fetch), value in zip(asked.get(rank, ()), values, strict=True):
                    fetch._value = opened(value)
        for sender, (_, _, puts) in enumerate(requests):
            for name, captured_index, value in puts:
                index = opened(captured_index)
                with self._accessed(sender, "put", name, index) as array:
                    _assign(array, index, opened(value))
