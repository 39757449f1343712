"""The driver's record of each shard: where it is, and how to make it again."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from gpudds.runtime.backend import Task
from gpudds.runtime.dask.roster import Entry, Roster
from gpudds.runtime.pickling import dumps

MOST_STEPS = 200
"""The longest chain of recipes that is kept. A loop that derives each array from the last adds to it."""

Place = tuple[Entry, int | None]
"""Where a value is, with its index if the entry is a pack."""


class Code(NamedTuple):
    """One of the functions in a pickled list. A worker's functions go together, to send shared data once."""

    bundle: list[Any]
    position: int


@dataclass(eq=False, slots=True)
class Origin:
    """How a value was made. It holds its inputs' origins but not their values, which stay free to go.

    `recipe` is a `Code`, a `dask.delayed`, or None for a value that cannot be made again.
    """

    roster: Roster
    owner: int
    description: "str | Sent"
    recipe: Any = None
    inputs: Sequence["Origin"] = ()
    steps: int = 0
    last_address: str | None = None
    live: "weakref.ref[Shard] | None" = None

    def shard(self) -> "Shard":
        """The value's handle if it has one, else a new one with no value behind it."""
        return (self.live and self.live()) or Shard(self)


class Shard:
    """The Dask backend's `Ref`. A `recipe` of its own lasts only as long as it does."""

    __slots__ = ("__weakref__", "origin", "place", "recipe")

    def __init__(self, origin: Origin, recipe: Any = None) -> None:
        self.origin, self.recipe = origin, origin.recipe if recipe is None else recipe
        self.place: Place | None = None
        origin.live = weakref.ref(self)

    def settle(self, place: Place) -> None:
        self.place, self.origin.last_address = place, place[0].address


class Call(NamedTuple):
    worker: int
    code: Code
    shards: Sequence[Shard]


def pickled_calls(tasks: Sequence[Task], what: str, *, snapshot: bool = False) -> list[Call]:
    """With `snapshot`, later changes to the arrays that the functions hold do not reach the pickles."""
    functions: dict[int, list[Any]] = {}
    positions = []
    for task in tasks:
        positions.append(len(functions.setdefault(task.worker, [])))
        functions[task.worker].append(task.function)
    bundles = {worker: dumps(listed, what) for worker, listed in functions.items()}
    if snapshot:
        bundles = {worker: [first, *map(bytearray, rest)] for worker, (first, *rest) in bundles.items()}
    return [
        Call(task.worker, Code(bundles[task.worker], position), task.refs)
        for task, position in zip(tasks, positions, strict=True)
    ]


def made_by(roster: Roster, call: Call) -> Shard:
    inputs = [shard.origin for shard in call.shards]
    steps = 1 + max([origin.steps for origin in inputs], default=0)
    if steps > MOST_STEPS:
        return Shard(Origin(roster, call.worker, f"a shard that took more than {MOST_STEPS} steps to derive"))
    return Shard(Origin(roster, call.worker, "a computed shard", call.code, inputs, steps))


class Sent(NamedTuple):
    """Describes a shard from the driver. The words take longer than sending a small one, so they wait."""

    number: int
    shards: int
    kind: Any
    shape: tuple[int, ...] | None

    @classmethod
    def of(cls, value: Any, number: int, shards: int) -> "Sent":
        if hasattr(value, "shape") and hasattr(value, "dtype"):
            return cls(number, shards, value.dtype, value.shape)
        return cls(number, shards, type(value).__name__, None)

    def __str__(self) -> str:
        kind = self.kind if self.shape is None else f"{self.kind}, shape {self.shape}"
        return f"shard {self.number} of {self.shards} ({kind}) of data that was sent from the driver"
