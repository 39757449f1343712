"""The `kernel` decorator."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial, update_wrapper
from types import FunctionType
from typing import Any

from gpudds.bsp.kernels import arguments
from gpudds.bsp.kernels.errors import UndefinedNameError
from gpudds.bsp.kernels.execution import Execution
from gpudds.bsp.kernels.explaining import explanation
from gpudds.bsp.kernels.inference import Types
from gpudds.bsp.kernels.lowering import lower
from gpudds.bsp.kernels.plans import Planner
from gpudds.bsp.kernels.scopes import Capture
from gpudds.bsp.kernels.splitting import Program
from gpudds.bsp.kernels.tree import Function
from gpudds.runtime.arguments import checked_integer
from gpudds_kernels.arrays import activated, device_namespace

MOST_THREADS = 2**38
"""Within what a CUDA grid can hold."""


class _Compiled:
    def __init__(self, function: Function, captures: list[Capture]) -> None:
        self.program, self.captures = Program(function), captures
        self.planners: dict[Any, Planner] = {}


class Kernel:
    """A function of logical threads that meet at barriers. `kernel.spawn(n)(*arguments)` runs it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not isinstance(function, FunctionType):
            raise TypeError(f"a kernel must be a Python function, not {function!r}")
        update_wrapper(self, function)
        self.py_func: FunctionType | None = function
        self._compiled: _Compiled | None = None
        parameters = list(inspect.signature(function, follow_wrapped=False).parameters.values())[1:]
        self._signature = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
        with suppress(UndefinedNameError):  # A helper may be defined further down.
            self._current()

    def _current(self) -> _Compiled:
        compiled = self._compiled
        if compiled is None or not all(capture.is_current() for capture in compiled.captures):
            assert self.py_func is not None
            compiled = self._compiled = _Compiled(*lower(self.py_func))
        return compiled

    def spawn(self, size: int) -> Callable[..., Any]:
        """A function that runs the kernel with `size` threads, on the device that holds its arrays.

        It takes the kernel's arguments after the first, and returns what the kernel returns.
        """
        return partial(self._run, checked_integer("size", size, 0, MOST_THREADS))

    def explain(self) -> None:
        """Print the supersteps, and the locals that each one saves."""
        print(explanation(self._current().program))

    def _run(self, size: int, /, *positional: Any, **named: Any) -> Any:
        compiled = self._current()
        program, function = compiled.program, compiled.program.function
        try:
            bound = self._signature.bind(*positional, **named)
        except TypeError as error:
            raise TypeError(f"{function.name}: {error}") from None
        bound.apply_defaults()
        given = dict(zip(function.parameters, bound.arguments.values(), strict=True))
        given = arguments.checked(given, program.written)
        device = arguments.device_for(given)
        types = arguments.types_for(given, program.written)
        if types not in compiled.planners:
            compiled.planners[types] = Planner(program, Types(program, types))
        with activated(device):
            xp = device_namespace(device)
            results = Execution(compiled.planners[types], arguments.opened(device), xp, size, given).run()
        return tuple(results) if function.returns_tuple else next(iter(results), None)

    def __call__(self, *given: Any, **named: Any) -> None:
        name = self._current().program.function.name
        raise TypeError(f"a kernel needs its number of threads: call {name}.spawn(n)(...)")

    def __getstate__(self) -> tuple[Function, inspect.Signature]:
        """Another process gets the tree, since it cannot read the source of a notebook's cell."""
        return self._current().program.function, self._signature

    def __setstate__(self, state: tuple[Function, inspect.Signature]) -> None:
        self.py_func, self._compiled, self._signature = None, _Compiled(state[0], []), state[1]

    def __repr__(self) -> str:
        function = self._compiled.program.function.name if self._compiled else vars(self)["__name__"]
        return f"<kernel {function}{self._signature}>"


def kernel(function: Callable[..., Any]) -> Kernel:
    """Compile `function(t, *arguments)`, which one logical thread runs, into supersteps.

    `t` has `rank`, `size`, `barrier()`, `get(rank, local)`, `put(rank, local, value)`,
    `reduce(value, op="sum")`, `scan(value)`, `sort_by(key)`, `split(flag)`, `kill(flag)` and `fork(count)`.
    """
    return Kernel(function)
