"""Digests of a program and its input that are the same in every process, which a pickle's bytes are not."""

import copyreg
import dis
import hashlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from math import prod
from pathlib import PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from gpudds.bsp.packing import SCALAR_BYTES, is_plain_array
from gpudds.runtime.worker import check_cancelled
from gpudds_kernels.arrays import is_cuda, to_host

_TILE_BYTES = 1 << 24
_DATA = (str, bytes, bytearray, range, PurePath, tuple, list, set, frozenset, dict, np.ndarray, *SCALAR_BYTES)
_CODE = (FunctionType, MethodType, partial, type)
_TABLES = ("pandas", "polars", "pyarrow", "scipy")


def _globals_read(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _globals_read(constant)


def _variables(function: FunctionType) -> dict[str, Any]:
    """The outer variables that `function` reads, but for objects such as loggers, which are not input."""
    scope = function.__globals__
    found = {name: scope[name] for name in _globals_read(function.__code__) if name in scope}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The cell is empty.
            found[name] = cell.cell_contents
    return {
        name: value
        for name, value in sorted(found.items())
        if isinstance(value, _DATA + _CODE)
        or is_cuda(value)
        or hasattr(value, "__wrapped__")
        or hasattr(value, "__dataclass_fields__")
        or type(value).__module__.partition(".")[0] in _TABLES
    }


def _members(kind: type) -> dict[str, Any]:
    """A class's methods and constants."""
    return {
        name: member
        for base in reversed(kind.__mro__[:-1])
        for name, member in vars(base).items()
        if isinstance(member, FunctionType | staticmethod | classmethod)
        or (isinstance(member, _DATA) and not (name.startswith("_") and name.endswith("_")))
    }


class _Digest:
    """Code in the modules `followed` counts by its contents, and any other code by its name."""

    def __init__(self, followed: set[str | None]) -> None:
        self._followed = followed
        self._hash = hashlib.sha256()
        self._enclosing: list[int] = []

    def of(self, value: Any) -> str:
        outer, self._hash = self._hash, hashlib.sha256()
        self._add(value)
        inner, self._hash = self._hash, outer
        return inner.hexdigest()

    def _text(self, text: str) -> None:
        self._hash.update(f"{len(text)}:{text}".encode(errors="surrogatepass"))

    def _add(self, value: Any) -> None:
        kind = type(value)
        if kind in SCALAR_BYTES or kind is str or kind is bytes:
            self._text(hex(value) if kind is int else f"{kind.__name__} {value!r}")
        elif is_plain_array(value) or is_cuda(value):
            self._add_array(value)
        elif id(value) in self._enclosing:
            self._text(f"cycle {self._enclosing.index(id(value))}")
        else:
            self._enclosing.append(id(value))
            parts = self._parts(value)
            self._text(f"{kind.__qualname__} of {len(parts)}")
            for part in parts:
                self._add(part)
            self._enclosing.pop()

    def _add_array(self, array: Any) -> None:
        self._text(f"array {array.dtype} {array.shape}")
        rows = array if array.ndim else array.reshape(1)
        step = max(_TILE_BYTES // max(prod(rows.shape[1:]) * rows.itemsize, 1), 1)
        for start in range(0, len(rows), step):
            check_cancelled()
            tile = np.ascontiguousarray(to_host(rows[start : start + step]))
            self._hash.update(tile.reshape(-1).view(np.uint8).data)

    def _parts(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return value
        if type(value) is dict:
            return [part for item in value.items() for part in item]
        if isinstance(value, set | frozenset):
            return sorted(map(self.of, value))
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names
        if isinstance(value, FunctionType | type) and value.__module__ in self._followed:
            if isinstance(value, type):
                return value.__qualname__, _members(value)
            return value.__code__, value.__defaults__, value.__kwdefaults__, _variables(value)
        if isinstance(value, ModuleType):
            return (value.__name__,)
        if isinstance(value, MethodType):
            return value.__func__, value.__self__
        if hasattr(value, "__wrapped__"):
            return (value.__wrapped__,)
        if isinstance(value, FunctionType | BuiltinFunctionType | type):
            return value.__module__, value.__qualname__
        try:
            reducer = copyreg.dispatch_table.get(type(value))
            recipe = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:  # A lock or a file in a container: its type is all that can be compared.
            return ()
        if isinstance(recipe, str):
            return (recipe,)
        return [list(part) if isinstance(part, Iterator) else part for part in recipe]


def _innermost(program: Any) -> Any:
    while isinstance(program, partial):
        program = program.func
    return program if hasattr(program, "__qualname__") else type(program)


def program_name(program: Any) -> str:
    return _innermost(program).__qualname__


def fingerprint(value: Any, module: str | None = None) -> str:
    """A digest of data, and of the code in it that a script or `module` defines."""
    return _Digest({"__main__", module}).of(value)


def program_module(program: Any) -> str | None:
    return getattr(_innermost(program), "__module__", None)


def program_fingerprints(program: Any) -> dict[str, str]:
    """Digests by what they cover, the particular before the general, so that a refusal can name the change."""
    module = program_module(program)
    variables = _variables(program) if isinstance(program, FunctionType) else {}
    prints = {f"the variable {name!r}": fingerprint(value, module) for name, value in variables.items()}
    return {**prints, "the program's code or attributes": fingerprint(program, module)}
