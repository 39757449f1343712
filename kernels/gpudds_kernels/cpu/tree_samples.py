"""The rows that a tree draws, and the pruning and scoring of a grown tree."""

from typing import Any

import numpy as np
from numba import types

from gpudds_kernels.common.philox import Key, random_words
from gpudds_kernels.common.samplers import uniform
from gpudds_kernels.cpu.compiler import KEY, kernel, reads, writes
from gpudds_kernels.cpu.tree_state import BAG
from gpudds_kernels.forest_operations import FACTS, NODE


@kernel(writes("f8"), types.int64, KEY, types.int64, reads("u4"), reads("f8"), reads("i8"))
def count_draws(counts: Any, draws: int, key: Key, tree: int, order: Any, ends: Any, guide: Any) -> None:
    """Add each of a tree's draws to its row's count. A draw is a point on a line that holds `order`'s rows.

    Row `order[i]` ends at `ends[i]`, and `guide[k]` rows end before the k-th of `len(guide)` even parts of
    the line. With no `ends`, the rows are equally long.
    """
    last = len(order) - 1
    for call in range((draws + 1) // 2):
        words = random_words(key, BAG, tree, 0, call)
        for half in range(min(2, draws - 2 * call)):
            point = uniform(words[1] if half else words[0])
            place = min(np.int64(point * len(order)), last)
            if len(ends):
                place, point = guide[place], point * ends[last]
                while place < last and ends[place] <= point:
                    place += 1
            counts[order[place]] += 1


@kernel(reads(NODE), reads(FACTS), writes("f8"))
def add_gains(nodes: Any, facts: Any, gains: Any) -> None:
    """Add each split's fall in loss to its feature's total."""
    for node in range(len(nodes)):
        left = nodes[node].left
        if left != node:
            gain = facts[node].loss - facts[left].loss - facts[left + 1].loss
            gains[nodes[node].question >> 1] += max(gain, 0.0)


@kernel(reads("i4", 1, "A"), writes("f8"), types.float64, writes("?"))
def mark_pruned(lefts: Any, costs: Any, price: float, splits: Any) -> None:
    """Mark the splits of the least subtree that minimises its leaves' losses plus `price` for each leaf.

    `costs` holds the nodes' losses, and is overwritten. A child always comes after its parent.
    """
    for node in range(len(lefts) - 1, -1, -1):
        left = lefts[node]
        costs[node] += price
        splits[node] = left != node and costs[left] + costs[left + 1] < costs[node]
        if splits[node]:
            costs[node] = costs[left] + costs[left + 1]
    for node in range(len(lefts)):
        if lefts[node] != node and not splits[node]:
            splits[lefts[node]] = splits[lefts[node] + 1] = False
