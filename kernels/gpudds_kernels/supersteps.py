"""A generated superstep, in the form that both `cpu.supersteps` and `cuda.supersteps` run."""

import linecache
from collections.abc import Callable, Iterable, Mapping, Sequence
from hashlib import sha256
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpudds_kernels.arrays import KERNEL_DTYPES, Array

MATH = {
    **{name: name for name in ("sqrt", "exp", "expm1", "log", "log2", "log10", "log1p", "fabs", "hypot")},
    **{name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "floor", "ceil", "trunc")},
    **{name: name for name in ("copysign", "isnan", "isinf", "isfinite", "erf", "erfc", "gamma", "lgamma")},
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
}
"""The functions of `math` that a body may call, with the names that NumPy has, or would have, for them."""

CASTS = {dtype.name: dtype.type for dtype in KERNEL_DTYPES if dtype.kind != "b"}


class Fold(NamedTuple):
    """A reduction, in `dtype`, of an expression's value at the end of the body."""

    op: str
    dtype: str
    value: str = ""

    def identity(self) -> Any:
        dtype = np.dtype(self.dtype)
        if self.op not in ("min", "max"):
            return dtype.type(self.op == "prod")
        limits = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return dtype.type(limits[self.op == "min"])


class Pack(NamedTuple):
    """A store to consecutive places, by the threads whose byte in `flags` has the truth `wanted`.

    An interior leaves the values for its k-th pack in `stage{k}[rank - start]`.
    """

    target: str
    slot: str
    """The place of the first such thread from `rank` on."""
    flags: str
    wanted: bool
    room: str = "size"
    """The length of `target`. The interior runs only where the scan stays within it."""


class Source(NamedTuple):
    """What one thread does, as lines of Python.

    They may use `rank`, `size`, the parameters, `CASTS`, `MATH`, `round` and these:

    `return fail(fault, code, rank, value)`    end the run, with a nonzero code
    `swap(pointer, index, old, new)`           compare and swap an int64, and give what was there
    `store_if(flag, pointer, index, value)`    a conditional store that is not a branch
    """

    parameters: tuple[tuple[str, str], ...]
    """Names and dtypes, starred for pointers. Booleans are uint8 in memory."""
    body: tuple[str, ...]
    interior: tuple[str, ...] = ()
    """A quicker equal of `body`, for a range of ranks that is given with each run."""
    scanned: Fold | None = None
    """If set, `prefix` is the sum of its value over the lower ranks, and a parameter is named `sums`."""
    fold: Fold | None = None
    packs: tuple[Pack, ...] = ()


class Fault(NamedTuple):
    code: int
    rank: int
    value: int


class Device(Protocol):
    """One call's use of a device."""

    folds: bool
    """Whether `run` folds. If so, `total` and `sums` read its result; if not, they read the saved operand."""

    def run(self, source: Source, size: int, arguments: Sequence[Any], interior: range = ...) -> Any: ...

    def total(self, fold: Fold, operand: Array, folded: Any) -> Any: ...

    def sums(self, fold: Fold, operand: Array, folded: Any) -> Array:
        """Inclusive sums over runs of threads; the last is the total."""

    def fault(self, *, wait: bool) -> Fault | None:
        """The first failure. Without `wait`, only one that is known already."""


def indented(lines: Iterable[str], levels: int = 1) -> list[str]:
    return ["    " * levels + line for line in lines]


def defined(lines: Sequence[str], names: Mapping[str, Any]) -> Callable[..., None]:
    """The function `superstep` that `lines` define, with source that tracebacks can show."""
    text = "\n".join(lines) + "\n"
    file = f"<superstep {sha256(text.encode()).hexdigest()[:12]}>"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    namespace = {"__name__": __name__, "inf": np.inf, "nan": np.nan, **CASTS, **names}
    exec(compile(text, file, "exec"), namespace)
    return namespace["superstep"]
