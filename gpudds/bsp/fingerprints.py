"""Digests of a program and its input that are the same in every process, which a pickle's bytes are not."""

import copyreg
import dis
import hashlib
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from inspect import ismodule
from itertools import pairwise
from math import prod
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from gpudds.bsp.packing import SCALAR_BYTES, is_plain_array
from gpudds.runtime.backend import Backend
from gpudds.runtime.worker import check_cancelled
from gpudds_kernels.arrays import is_cuda, to_host

_TILE_BYTES = 1 << 24
_APPARATUS = ("logging", "threading", "queue", "concurrent", "tqdm", "distributed", "mpi4py")
"""Objects from these packages are no input, and their state differs from run to run."""


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _setting(name: str, owner: Any, attribute: str) -> dict[str, Any]:
    """Data that is read from a module, as in `config.RATE`. The standard library's is no input."""
    if not ismodule(owner) or owner.__name__.partition(".")[0] in sys.stdlib_module_names:
        return {}
    value = vars(owner).get(attribute, owner)
    return {} if callable(value) or ismodule(value) else {f"{name}.{attribute}": value}


def _variables(function: FunctionType) -> dict[str, Any]:
    """The outer variables that `function` reads."""
    scope = function.__globals__
    steps = [step for code in _codes(function.__code__) for step in dis.get_instructions(code)]
    read = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
    found = {name: scope[name] for name in read & scope.keys()}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The cell is empty.
            found[name] = cell.cell_contents
    for first, second in pairwise(step for step in steps if step.opname != "EXTENDED_ARG"):
        if first.opname in ("LOAD_GLOBAL", "LOAD_DEREF") and second.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            found |= _setting(first.argval, found.get(first.argval), second.argval)
    return dict(sorted(found.items()))


def _members(kind: type) -> dict[str, Any]:
    """A class's methods and constants."""
    return {
        name: member
        for base in reversed(kind.__mro__[:-1])
        for name, member in vars(base).items()
        if isinstance(member, FunctionType) or not (name.startswith(("__", "_abc_")) or name.endswith("_"))
    }


def _is_atom(value: Any) -> bool:
    return type(value) in SCALAR_BYTES or type(value) in (str, bytes)


def _spelled(atom: Any) -> str:
    # NumPy's print options would shorten a repr.
    text = atom.tobytes() if isinstance(atom, np.generic) and atom.itemsize <= 8 else atom
    return hex(atom) if type(atom) is int else f"{getattr(atom, 'dtype', '')} {text!r}"


class _Digest:
    """Code in the modules `followed` counts by its contents, and any other code by its name."""

    def __init__(self, followed: set[str | None]) -> None:
        self._followed = followed
        self._hash = hashlib.sha256()
        self._seen: dict[int, tuple[Any, str]] = {}
        """Each object's digest by its id. Holding the object keeps another from taking that id."""

    def of(self, value: Any) -> str:
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "a cycle"
            outer, self._hash = self._hash, hashlib.sha256()
            self._add(value)
            self._seen[id(value)], self._hash = (value, self._hash.hexdigest()), outer
        return self._seen[id(value)][1]

    def _text(self, text: str) -> None:
        self._hash.update(f"{len(text)}:{text}".encode(errors="surrogatepass"))

    def _add(self, value: Any) -> None:
        if is_plain_array(value) or is_cuda(value):
            self._add_array(value)
        elif _is_atom(value):
            self._text(_spelled(value))
        else:
            self._text(type(value).__qualname__)
            for part in self._parts(value):
                self._text(_spelled(part) if _is_atom(part) else self.of(part))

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
        if isinstance(value, Backend) or str(type(value).__module__).partition(".")[0] in _APPARATUS:
            return ()
        if isinstance(value, property):
            return (value.fget,)
        if isinstance(value, MethodType):
            return value.__func__, value.__self__
        if hasattr(value, "__wrapped__"):
            return (value.__wrapped__,)
        if isinstance(value, FunctionType | BuiltinFunctionType | type):
            return value.__module__, value.__qualname__
        try:
            reducer = copyreg.dispatch_table.get(type(value))
            recipe = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:
            return (getattr(value, "__dict__", None),)
        if isinstance(recipe, str):
            return (recipe,)
        return [list(part) if isinstance(part, Iterator) else part for part in recipe]


class _Walk(_Digest):
    def _add_array(self, array: Any) -> None:
        pass

    def classes(self, value: Any) -> list[type]:
        self.of(value)
        return [found for found, _ in self._seen.values() if isinstance(found, type)]


def class_name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def classes_by_name(value: Any, module: str | None) -> dict[str, type]:
    """The classes that the code and data in `value` lead to, except any that share a name."""
    found = _Walk({"__main__", module}).classes(value)
    names = Counter(map(class_name, found))
    return {class_name(kind): kind for kind in found if names[class_name(kind)] == 1}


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
    """Digests by what they cover, the particular before the general, so that a refusal names the change."""
    module = program_module(program)
    variables = _variables(program) if isinstance(program, FunctionType) else {}
    prints = {f"the variable {name!r}": fingerprint(value, module) for name, value in variables.items()}
    return {**prints, "the program's code or attributes": fingerprint(program, module)}
