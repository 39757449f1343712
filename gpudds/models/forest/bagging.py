"""Which rows each tree draws. Every draw is from all rows, whatever their shards."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from gpudds.models.forest.settings import count_or_share
from gpudds_kernels.cpu.bins import hash_rows
from gpudds_kernels.cpu.tree_samples import count_draws
from gpudds_kernels.operations import Key

MOST_REPEATS = 4
"""With more draws for each row than this, nearly every row would be in every tree."""


@dataclass(frozen=True)
class Bag:
    """See `count_draws`."""

    draws: int
    order: np.ndarray
    ends: np.ndarray
    guide: np.ndarray

    def counts(self, key: Key, tree: int) -> np.ndarray:
        counts = np.zeros(len(self.order))
        count_draws(counts, self.draws, key, tree, self.order, self.ends, self.guide)
        return counts


def number_of_draws(max_samples: Any, n: int, weights: np.ndarray | None) -> int:
    """Small whole weights count repeated rows. Any others are relative."""
    if weights is not None:
        total = weights.sum()
        repeats = total <= MOST_REPEATS * n and (weights == weights.round()).all()
        n = int(total if repeats else np.count_nonzero(weights))
    if max_samples is None:
        return n
    wanted = count_or_share("max_samples", max_samples, 1, most_share=np.inf)
    return int(wanted) if isinstance(max_samples, Integral) else max(int(wanted * n), 1)


def new_bag(codes: np.ndarray, targets: np.ndarray, chances: np.ndarray | None, draws: int) -> Bag:
    """Rows are lined up by their contents, so a row of weight 2 is drawn as two copies of it would be."""
    n, low = len(targets), np.uint64((1 << 30) - 1)
    hashes = np.zeros(n, np.uint64)
    hash_rows(codes, targets.view(np.uint64), hashes)
    order = (np.sort(hashes & ~low | np.arange(n, dtype=np.uint64)) & low).astype(np.uint32)
    if chances is None:
        return Bag(draws, order, np.empty(0), np.empty(0, np.int64))
    ends = chances[order].cumsum()
    return Bag(draws, order, ends, ends.searchsorted(np.arange(n) * (ends[-1] / n * (1 - 1e-15))))
