"""Work on the matching shards of several containers that are laid out alike."""

from collections.abc import Callable
from typing import Any

from gpudds.runtime.backend import Task
from gpudds.runtime.sharded import Sharded


def zip_tasks(function: Callable[..., Any], *operands: Sharded) -> list[Task]:
    """A task for each set of matching shards, where the first operand's is."""
    groups = zip(operands[0].owners, *(operand.refs for operand in operands), strict=True)
    return [Task(owner, function, refs) for owner, *refs in groups]
