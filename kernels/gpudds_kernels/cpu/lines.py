"""Find the weighted ranks of entries that are already in order."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from gpudds_kernels.cpu.compiler import kernel, reads, writes


@register_jitable(forceinline=True)
def _first_above(ends: Any, level: float) -> int:
    """Or the last place, if none is. The halving takes no branch that depends on the values."""
    first, size = 0, len(ends)
    while size > 1:
        half = size >> 1
        first += half * (ends[np.uint64(first + half - 1)] <= level)
        size -= half
    return first


@kernel(reads("f8", 2), reads("i8", 2), reads("f8", 2), reads("f8", 2), writes("i8", 3), writes("f8", 2))
def _read_lines(weights: Any, sources: Any, ranks: Any, terms: Any, found: Any, sums: Any) -> None:
    ends = np.empty(sources.shape[1])
    for r in range(len(weights)):
        for line in range(len(sources)):
            total = 0.0
            for i in range(len(ends)):
                total += weights[r, np.uint64(sources[line, i])]
                ends[i] = total
            for k in range(ranks.shape[1]):
                found[r, line, k] = _first_above(ends, ranks[r, k] + 0.5)
            if len(terms):
                reached, high, total = ranks[r, 0], ranks[r, -1] + 1, 0.0
                for i in range(_first_above(ends, reached), _first_above(ends, high) + 1):
                    end = max(min(ends[np.uint64(i)], high), ranks[r, 0])
                    total += (end - reached) * terms[line, np.uint64(i)]
                    reached = end
                sums[r, line] = total


def read_lines(
    weights: np.ndarray, sources: np.ndarray, ranks: np.ndarray, terms: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    found = np.empty((len(weights), len(sources), ranks.shape[1]), np.int64)
    sums, terms = np.zeros(found.shape[:2]), np.empty((0, 0)) if terms is None else terms
    _read_lines(np.ascontiguousarray(weights), sources, ranks, terms, found, sums)
    return found, sums
