"""Compile kernels on first use, and keep them on disk."""

import hashlib
import inspect
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

TARGET: tuple[str, str, str] = cpu_target.target_context.codegen().magic_tuple()
"""The triple, name and features of the processor that Numba compiles for."""

_IMPORT = re.compile(r"^from (gpudds_kernels[\w.]*) import (\w*)", re.MULTILINE)

KEY = types.UniTuple(types.int64, 2)


def reads(dtype: Any, ndim: int = 1, layout: str = "C") -> Any:
    """The type of an array argument that is only read. Layout "A" takes any strides."""
    return types.Array(numba.from_dtype(np.dtype(dtype)), ndim, layout, readonly=True)


def writes(dtype: Any, ndim: int = 1) -> Any:
    return types.Array(numba.from_dtype(np.dtype(dtype)), ndim, "C")


@cache
def _source_digest(module: str) -> str:
    """A hash of a module's source, and of every module of this package that it reaches by imports."""
    sources, waiting = {}, [module]
    while waiting:
        if (name := waiting.pop()) not in sources:
            sources[name] = Path(inspect.getfile(sys.modules[name])).read_bytes()
            for parent, first in _IMPORT.findall(sources[name].decode()):
                waiting += [each for each in (parent, f"{parent}.{first}") if each in sys.modules]
    return hashlib.sha256(b"".join(sources.values())).hexdigest()


class _Cache(FunctionCache):
    """One file for each signature and processor, stamped with all the source that goes into it.

    Numba's own cache misses edits to helpers in other files, and numbers its files in order of arrival, so
    processes that compile different signatures at once can swap them.
    """

    def __init__(self, function: Callable[..., Any], signature: tuple[Any, ...]) -> None:
        super().__init__(function)
        variant = hashlib.sha256(repr((signature, TARGET, numba.__version__)).encode()).hexdigest()[:16]
        name = f"{self._impl.filename_base}-{variant}"
        self._cache_file = IndexDataCacheFile(self.cache_path, name, _source_digest(function.__module__))


def _compile(function: Callable[..., Any], signature: tuple[Any, ...], options: dict[str, Any]) -> Any:
    dispatcher = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    with suppress(RuntimeError):  # With no writable folder, each process compiles for itself.
        dispatcher._cache = _Cache(function, signature)
    dispatcher.compile(signature)
    dispatcher.disable_compile()
    return dispatcher


def kernel(*argument_types: Any, **options: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile a function for fixed argument types, so that strides and flags make no new variants.

    The first type may be a function of the first argument's dtype; each dtype then has its own variant.
    `options` are Numba's.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        first, *rest = argument_types
        generic = not isinstance(first, types.Type)
        variants: dict[Any, Any] = {}

        @wraps(function)
        def call(*arguments: Any) -> Any:
            dtype = arguments[0].dtype if generic else None
            if dtype not in variants:
                with global_compiler_lock:
                    if dtype not in variants:
                        signature = (first(dtype) if generic else first, *rest)
                        variants[dtype] = _compile(function, signature, options)
            return variants[dtype](*arguments)

        return call

    return decorate


def any_matrix(dtype: np.dtype) -> Any:
    return reads(dtype, 2, "A")
