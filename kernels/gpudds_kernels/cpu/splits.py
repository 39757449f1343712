"""Split a node's draws for many replicates at once, with the very results of `right_draws`.

A small sample spends most of its time on these binomials. Here the generator runs in vectors across the
replicates, and for small nodes tables replace the logarithms. A draw that these leave in doubt, marked -1,
goes to the scalar sampler.
"""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

from gpudds_kernels.common.draws import left_size
from gpudds_kernels.common.philox import SPLIT, Key, random_words
from gpudds_kernels.common.samplers import LEAST_REJECTION_MEAN, binomial, log_mass_ratio, proposal, uniform

MOST_TABLED_ROWS = 256
LEAST_REPLICATES = 256
"""Fewer replicates would not repay the tables, except the small ones of a node of a few rows."""

TERMS = 32
DOUBT = 1e-9


@register_jitable
def fill_distribution_functions(p: float, least: int, most: int, terms: int, table: Any) -> None:
    """The first terms of the binomial law's, with a row for each number of trials."""
    odds, none = p / (1.0 - p), (1.0 - p) ** least
    for trials in range(least, most + 1):
        mass, total = none, 0.0
        for k in range(terms):
            total += mass
            table[trials - least, k] = total if k < trials else 2.0
            mass *= odds * (trials - k) / (k + 1)
        none *= 1.0 - p


@register_jitable
def _extremes(draws: Any) -> tuple[int, int]:
    """NumPy's `min` and `max` take most of a second to compile."""
    least = most = draws[0]
    for r in range(len(draws)):
        least, most = min(least, draws[r]), max(most, draws[r])
    return least, most


@register_jitable
def _by_inversion(draws: Any, p: float, key: Key, node: int, replicates: Any, out: Any) -> None:
    least, most = _extremes(draws)
    most = min(most, int(LEAST_REJECTION_MEAN / p) + 1)
    if least > most:
        return
    table, uniforms = np.zeros((most - least + 1, TERMS)), np.empty(len(draws))
    fill_distribution_functions(p, least, most, TERMS, table)
    for r in range(len(draws)):
        uniforms[r] = uniform(random_words(key, SPLIT, replicates[r], node, 0)[0])
    for r in range(len(draws)):
        row, u, k = np.uint64(min(draws[r], most) - least), uniforms[r], np.uint64(0)
        for step in (16, 8, 4, 2, 1):
            k += np.uint64(step) * np.uint64(u - DOUBT > table[row, k + np.uint64(step - 1)])
        sure = (u + DOUBT < table[row, k]) & (draws[r] * p < LEAST_REJECTION_MEAN)
        out[r] = np.int64(k) if sure else -1


@register_jitable
def _by_squeeze(draws: Any, p: float, key: Key, node: int, replicates: Any, out: Any) -> None:
    """The first try, which in a large node is mostly accepted with no logarithm."""
    for r in range(len(draws)):
        first, second = random_words(key, SPLIT, replicates[r], node, 0)
        trials = float(draws[r])
        real, _, squeezed = proposal(trials, p, first, second)
        sure = squeezed & (trials * p >= LEAST_REJECTION_MEAN) & (real >= 0.0) & (real < trials + 1.0)
        out[r] = np.int64(real if sure else -1.0)


@register_jitable
def _by_rejection(draws: Any, p: float, key: Key, node: int, replicates: Any, out: Any) -> None:
    least, most = _extremes(draws)
    waiting, count = np.empty(len(draws) + 1, np.uint64), 0
    for r in range(len(draws)):
        waiting[count] = r
        count += draws[r] * p >= LEAST_REJECTION_MEAN
    if not count:
        return
    # Column k + 1 is P(k) / P(mode), once it is known. A proposal out of range meets the 0 in column 0.
    ratios = np.zeros((most - least + 1, most + 2))
    numbers, trials = np.empty(count, np.int64), np.empty(count)
    columns, heights, call = np.empty(count, np.uint64), np.empty(count), 0
    while count:
        for j in range(count):
            numbers[j], trials[j] = replicates[waiting[j]], draws[waiting[j]]
        for j in range(count):
            first, second = random_words(key, SPLIT, numbers[j], node, call)
            real, height, squeezed = proposal(trials[j], p, first, second)
            inside = (real >= 0.0) & (real < trials[j] + 1.0)
            columns[j] = np.int64(real if inside else -1.0) + 1
            heights[j] = (0.0 if squeezed else height) if inside else 1.0
        left = 0
        for j in range(count):
            n, r = trials[j], waiting[j]
            row, k = np.uint64(np.int64(n) - least), np.int64(columns[j]) - 1
            if k >= 0 and ratios[row, columns[j]] == 0:
                mode, odds = float(int((n + 1.0) * p)), p / (1.0 - p)
                ratios[row, columns[j]] = math.exp(log_mass_ratio(float(k), mode, n, odds))
            ratio = ratios[row, columns[j]]
            out[r] = k if heights[j] < ratio * (1 - DOUBT) else -1
            waiting[np.uint64(left)] = r
            left += heights[j] > ratio * (1 + DOUBT)
        count, call = left, call + 1


@register_jitable
def split_node(draws: Any, start: int, size: int, key: Key, replicates: Any, right: Any) -> None:
    """Set `right` to each replicate's `right_draws`."""
    left = left_size(size)
    p, node = (size - left) / size, start + left
    if size < MOST_TABLED_ROWS and len(draws) >= min(LEAST_REPLICATES, size * size // 2 + 8):
        for r in range(len(draws)):
            right[r] = -1
        _by_inversion(draws, p, key, node, replicates, right)
        _by_rejection(draws, p, key, node, replicates, right)
    else:
        _by_squeeze(draws, p, key, node, replicates, right)
    for r in range(len(draws)):
        if right[r] < 0:
            right[r] = binomial(draws[r], p, key, replicates[r], node)
