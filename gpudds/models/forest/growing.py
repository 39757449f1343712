"""Divide the trees among the workers. Each worker holds all the binned rows, and grows whole trees."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from math import log
from typing import Any

import numpy as np

from gpudds.containers import layout
from gpudds.models.forest.bagging import Bag
from gpudds.resample.sharing import with_progress
from gpudds.runtime import threads
from gpudds.runtime.backend import Backend, Task
from gpudds.runtime.in_step import read_only
from gpudds.runtime.selection import current_backend, inline_backend
from gpudds.runtime.worker import check_cancelled
from gpudds_kernels.arrays import CPU
from gpudds_kernels.cpu.tree_growth import grow_tree
from gpudds_kernels.cpu.tree_samples import add_gains, mark_pruned
from gpudds_kernels.cpu.tree_state import ABSOLUTE, ENTROPY, Rules, Training, new_grown, new_scratch
from gpudds_kernels.forest_operations import Tree
from gpudds_kernels.operations import Key

STEPS_PER_ROUND = 1 << 29
"""About a second of a worker's time. The progress bar moves between rounds."""


@dataclass(frozen=True)
class Member:
    """One tree, with `facts` for each node. A node's impurity is its loss over its weight and `unit`."""

    tree: Tree
    facts: np.ndarray
    unit: float
    key: Key

    def gains(self, p: int) -> np.ndarray:
        gains = np.zeros(p)
        add_gains(self.tree.nodes, self.facts, gains)
        return gains


def _pruned(tree: Tree, facts: np.ndarray, price: float) -> tuple[Tree, np.ndarray]:
    lefts, splits, kept = tree.nodes["left"], *np.zeros((2, len(facts)), bool)
    mark_pruned(lefts, facts["loss"].copy(), price, splits)
    kept[0] = kept[lefts[splits]] = kept[lefts[splits] + 1] = True
    nodes, splits, lengths = tree.nodes[kept], splits[kept], np.diff(tree.starts)
    nodes["left"] = np.where(splits, (kept.cumsum() - 1)[nodes["left"]], np.arange(len(nodes)))
    nodes["threshold"][~splits], nodes["question"][~splits] = np.inf, 0
    entries = kept.repeat(lengths)
    return Tree(nodes, np.r_[0, lengths[kept].cumsum()], tree.slots[entries], tree.values[entries]), facts[
        kept
    ]


def balancing_weights(slots: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Each row's factor that gives an output's classes equal weights, multiplied over the outputs."""
    factors = np.ones(len(slots))
    for column in slots.T.astype(np.int64):
        totals = np.bincount(column, weights)
        factors *= totals.sum() / np.count_nonzero(totals) / np.where(totals, totals, np.inf)[column]
    return factors


@dataclass(frozen=True)
class Plan:
    """All that a worker needs to grow any tree of a forest. Without a `bag`, every tree has `weights`."""

    training: Training
    rules: Rules
    key: Key
    bag: Bag | None
    weights: np.ndarray | None
    balance_each_tree: bool
    ccp_alpha: float

    @property
    def most_rows(self) -> int:
        n = len(self.training.targets)
        return min(self.bag.draws, n) if self.bag else n

    @property
    def steps_per_tree(self) -> int:
        return self.most_rows * (self.rules.max_features + 2) * self.most_rows.bit_length()

    def _weights(self, number: int) -> np.ndarray:
        if self.bag is None:
            return np.ones(len(self.training.targets)) if self.weights is None else self.weights
        counts = self.bag.counts(self.key, number)
        return counts * balancing_weights(self.training.targets, counts) if self.balance_each_tree else counts

    def grow(self, numbers: np.ndarray) -> list[Member]:
        targets, criterion, most_nodes = self.training.targets, self.rules.criterion, 2 * self.most_rows
        work = new_scratch(self.training, self.rules, self.most_rows)
        out = new_grown(most_nodes, 2 * most_nodes * targets.shape[1])
        by_target = targets[:, 0].argsort(kind="stable") if criterion == ABSOLUTE else None
        unit = targets.shape[1] * (log(2) if criterion == ENTROPY else 1.0)
        training, members = Training(*map(read_only, self.training)), []
        for number in numbers.tolist():
            check_cancelled()
            weights = self._weights(number)
            rows = np.flatnonzero(weights > 0) if by_target is None else by_target[weights[by_target] > 0]
            total = float(weights.sum())
            rules = self.rules._replace(
                least_weight=self.rules.least_weight * total, least_gain=self.rules.least_gain * total * unit
            )
            grow = partial(grow_tree, training, rules, self.key, number)
            while not (size := grow(rows.astype(np.uint32), weights, work, out)):
                out = new_grown(most_nodes, 4 * len(out.values) + rules.slots)
            entries, facts = slice(out.starts[size]), out.facts[:size].copy()
            parts = out.nodes[:size], out.starts[: size + 1], out.slots[entries], out.values[entries]
            tree = Tree(*map(np.copy, parts))
            if self.ccp_alpha:
                tree, facts = _pruned(tree, facts, self.ccp_alpha * total * unit)
            members.append(Member(tree, facts, unit, self.key))
        return members

    def left_out(self, keys: list[Key], numbers: np.ndarray) -> list[np.ndarray]:
        """For each tree, a bit for each row that it did not draw."""
        assert self.bag is not None
        return [np.packbits(self.bag.counts(keys[number], number) == 0) for number in numbers.tolist()]


@contextmanager
def processors() -> Iterator[tuple[Backend, Backend]]:
    """The workers that grow the trees, and those of this process. One with GPUs uses its cores."""
    backend = current_backend()
    if not backend.shares_memory:
        yield backend, inline_backend(CPU)
    elif CPU in backend.devices:
        yield backend, backend
    else:
        with threads.start(device=CPU) as cores:
            yield cores, cores


class Crew:
    """Up to `workers` workers that hold a plan: as many as `trees` trees repay."""

    def __init__(self, backend: Backend, workers: int, plan: Plan, trees: int) -> None:
        steps = trees * plan.steps_per_tree // (2 if backend.shares_memory else 256)
        self._workers = len(layout.shard_sizes(None, trees, steps, workers))
        self._backend = backend if self._workers > 1 else inline_backend(CPU)
        self._refs = self._backend.put([plan] * self._workers, range(self._workers), resident=False)
        self._round = self._workers * -(-STEPS_PER_ROUND // plan.steps_per_tree)

    def divide(self, job: Callable[..., list[Any]], numbers: np.ndarray) -> list[Any]:
        """Join `job(plan, numbers=some)` over parts of `numbers`."""
        parts = enumerate(np.array_split(numbers, self._workers))
        tasks = [Task(k, partial(job, numbers=part), (self._refs[k],)) for k, part in parts if len(part)]
        return [result for results in self._backend.run(tasks) for result in results]

    def grow(self, first: int, stop: int, verbose: bool) -> list[Member]:
        rounds = np.split(np.arange(first, stop), range(self._round, stop - first, self._round))
        shown = with_progress(rounds, first, unit=" trees", always=verbose)
        return [member for numbers in shown for member in self.divide(Plan.grow, numbers)]
