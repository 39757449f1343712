"""A kernel's failures, each with the user's line."""

from typing import NamedTuple

from gpudds.runtime.errors import GpuddsError


class Place(NamedTuple):
    file: str
    line: int
    text: str

    def __str__(self) -> str:
        return f'  File "{self.file}", line {self.line}\n    {self.text}'


class _Placed(GpuddsError):
    def __init__(self, problem: str, place: Place) -> None:
        super().__init__(problem, place)
        self.filename, self.lineno, self.text = place

    def __str__(self) -> str:
        return "{}\n{}".format(*self.args)


class CompileError(_Placed):
    """A kernel uses something that cannot be compiled."""


class UndefinedNameError(CompileError):
    """A kernel reads a global that does not exist yet."""


class KernelError(_Placed):
    """A kernel's thread failed."""


class KernelIndexError(KernelError, IndexError):
    """An array index, or the rank of a get or put, is out of range."""
