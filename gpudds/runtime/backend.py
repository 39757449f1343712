"""The protocol that every backend implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, Self, TypeAlias, TypeVar

from gpudds.runtime.errors import BackendError

T = TypeVar("T")

Ref: TypeAlias = Any
"""A backend's handle on a value that a worker holds. Dropping the last reference frees the value."""


class Task(NamedTuple):
    """A call of `function` on one worker, with the values of `refs` as its arguments.

    A ref may belong to another worker: its value then travels straight from there, for this call only.
    Tasks are pure, so a backend may run one again.
    """

    worker: int
    function: Callable[..., Any]
    refs: Sequence[Ref] = ()


class Channel(Protocol):
    """One peer's link to the others in a `run_peers` job."""

    rank: int
    size: int
    shares_memory: bool
    """Whether a receiver gets the very objects that were sent, device arrays included."""
    encrypted: bool
    """Whether traffic between hosts is encrypted. If so, no library may carry it in the clear instead."""

    def exchange(self, outgoing: Sequence[Any]) -> list[Any]:
        """Send `outgoing[r]` to each peer r and return what each sent here: an all-to-all and a barrier.

        The sender must not change a value after passing it. Raises `Cancelled` once the job has failed.
        """


class Backend(ABC):
    """Workers that each own one device. As a context manager it closes on exit and restores the previous one.

    Every method returns once its work is done. When a task raises, the others are cancelled, the caller gets
    the original exception, and the backend stays usable.
    """

    name: str
    devices: tuple[str, ...]
    """Each worker's device, as its own process names it: "cpu" or "cuda:<index>"."""

    shares_memory = False
    """Whether tasks run in the caller's process, and so can write into its arrays."""

    closed = False
    on_exit: Callable[[], None] | None = None
    entered = False

    @property
    def workers(self) -> int:
        return len(self.devices)

    @abstractmethod
    def put(self, values: Sequence[Any], owners: Sequence[int], *, resident: bool = True) -> list[Ref]:
        """Hand each value to its owner. With `resident`, arrays move on to the owner's device."""

    @abstractmethod
    def keep(self, tasks: Sequence[Task]) -> list[Ref]:
        """Run tasks and leave each result on its worker."""

    @abstractmethod
    def run(self, tasks: Sequence[Task]) -> list[Any]:
        """Run tasks and bring their results back."""

    @abstractmethod
    def run_peers(self, tasks: Sequence[Task]) -> list[Any]:
        """Run one task per worker, all at once, each with a `Channel` before its other arguments."""

    def run_python(self, tasks: Sequence[Task]) -> list[Any]:
        """`run`, for functions that hold the GIL."""
        return self.run(tasks)

    def agree(self, value: T) -> T:
        """The first driver's `value`, where several processes run the script in step."""
        return value

    def close(self) -> None:
        """Stop the workers and drop what they hold."""
        self.closed = True

    def check_open(self) -> None:
        if self.closed:
            raise BackendError(
                f"this {self.name!r} backend is closed, and its arrays went with it; "
                "collect an array before leaving the `with` block that made it"
            )

    def __enter__(self) -> Self:
        self.entered = True
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self.close()
        finally:
            if self.on_exit is not None:
                self.on_exit()

    def __repr__(self) -> str:
        state = "closed" if self.closed else ", ".join(self.devices)
        return f"<{self.name} backend, {self.workers} worker{'s' * (self.workers != 1)}: {state}>"
