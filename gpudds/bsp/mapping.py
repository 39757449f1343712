"""Supersteps with no messages between peers: map over the shards, then keep or merge the results."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, Generic, NamedTuple, TypeVar

from gpudds.runtime.backend import Task
from gpudds.runtime.sharded import Sharded

S = TypeVar("S")


class _Subtree(NamedTuple, Generic[S]):
    """The merged summary of items `first` to `first + span`."""

    first: int
    span: int
    summary: S


def _merge_siblings(subtrees: Iterable[_Subtree[S]], merge: Callable[[S, S], S]) -> list[_Subtree[S]]:
    """Merge as far as the fixed binary tree over item numbers allows, holding a summary or two per level."""
    stack: list[_Subtree[S]] = []
    for node in subtrees:
        while stack and stack[-1].span == node.span and stack[-1].first % (2 * node.span) == 0:
            left = stack.pop()
            node = _Subtree(left.first, 2 * left.span, merge(left.summary, node.summary))
        stack.append(node)
    return stack


def _merge_to_root(subtrees: Iterable[_Subtree[S]], merge: Callable[[S, S], S]) -> S:
    stack = _merge_siblings(subtrees, merge)
    summary = stack.pop().summary
    while stack:
        summary = merge(stack.pop().summary, summary)
    return summary


def merge_tiles(summaries: Iterable[S | None], merge: Callable[[S | None, S | None], S | None]) -> S | None:
    """Merge a shard's summaries pairwise, as `map_merge` does. No tiles give None."""
    stack = _merge_siblings((_Subtree(number, 1, summary) for number, summary in enumerate(summaries)), merge)
    return _merge_to_root(stack, merge) if stack else None


def _summarise_run(
    summarise: Callable[[Any, int], S],
    merge: Callable[[S, S], S],
    first: int,
    starts: Sequence[int],
    *shards: Any,
) -> list[_Subtree[S]]:
    summaries = map(summarise, shards, starts)
    return _merge_siblings((_Subtree(first + k, 1, summary) for k, summary in enumerate(summaries)), merge)


def map_merge(sharded: Sharded, summarise: Callable[[Any, int], S], merge: Callable[[S, S], S]) -> S:
    """Merge `summarise(shard, its first row)` over all shards.

    The merges follow a fixed tree over shard numbers, so the bits do not depend on which worker holds what.
    Each worker merges the subtrees within its own run, and only their roots travel.
    """
    return map_merge_each(sharded, [summarise], merge)[0]


def map_merge_each(
    sharded: Sharded, summarisers: Sequence[Callable[[Any, int], S]], merge: Callable[[S, S], S]
) -> list[S]:
    """Several `map_merge` jobs at once. The later ones borrow the shards for workers that hold none."""
    starts, runs, backend = sharded.starts, list(sharded.runs()), sharded.backend
    tasks = [
        Task(
            (worker + job * len(runs)) % backend.workers,
            partial(_summarise_run, summarise, merge, run.start, starts[run]),
            sharded.refs[run],
        )
        for job, summarise in enumerate(summarisers)
        for worker, run in runs
    ]
    roots = backend.run(tasks)
    return [
        _merge_to_root(chain.from_iterable(roots[first : first + len(runs)]), merge)
        for first in range(0, len(roots), len(runs))
    ]


def _call_with_start(function: Callable[[Any, int], Any], start: int, shard: Any) -> Any:
    return function(shard, start)


def shard_tasks(sharded: Sharded, function: Callable[[Any, int], Any]) -> list[Task]:
    """A task for each shard that calls `function(shard, its first row)` where the shard is."""
    return [
        Task(owner, partial(_call_with_start, function, start), (ref,))
        for ref, start, owner in zip(sharded.refs, sharded.starts, sharded.owners, strict=True)
    ]


def map_keep(sharded: Sharded, function: Callable[[Any, int], Any]) -> Sharded:
    """New shards of the same lengths, `function(shard, its first row)`, left on the workers."""
    return replace(sharded, refs=sharded.backend.keep(shard_tasks(sharded, function)))
