"""The best cut of a list of occupied bins, by each criterion.

A scan takes the best gain so far. It returns a better gain, the place in the list of the last bin on the
left, and the value midway between the two sides; or the place -1. A gain is a fall in the node's loss.
"""

from math import log
from typing import Any

import numpy as np
from numba.extending import register_jitable

from gpudds_kernels.cpu.emitting import step
from gpudds_kernels.cpu.tree_histograms import code_of
from gpudds_kernels.cpu.tree_nodes import x_log_x
from gpudds_kernels.cpu.tree_state import (
    CHANNELS,
    COUNT,
    ENTROPY,
    GINI,
    NARROW,
    POISSON,
    WEIGHT,
    Rules,
    Scratch,
    Summary,
)

Found = tuple[float, int, float]
Limits = tuple[int, float, float]
"""A feature's monotonic direction, and the bounds on the node's value."""

ROUNDING = 1e-12


@step
def _large_enough(weight: float, count: float, node: Summary, rules: Rules) -> bool:
    heavy = (weight >= rules.least_weight) & (node.weight - weight >= rules.least_weight)
    return heavy & (count >= rules.least_leaf) & (node.size - count >= rules.least_leaf)


@step
def _keeps_order(left: float, right: float, limits: Limits) -> bool:
    direction, lower, upper = limits
    inside = lower <= min(left, right) and max(left, right) <= upper
    return direction == 0 or (inside and direction * (right - left) >= 0)


@step
def gain_per_score(node: Summary, rules: Rules) -> float:
    """Gini's index of two classes is twice the squared error of either one's indicator."""
    return (2.0 if rules.criterion == GINI else 1.0) / node.weight


@step
def scan_one_sum(occupied: Any, node: Summary, rules: Rules, work: Scratch, best: float) -> Found:
    """Squared error of one output, or Gini's index of two classes."""
    histogram, total, place = work.histogram, work.totals[0], -1
    scale = gain_per_score(node, rules)
    top = best / scale
    weight = count = amount = 0.0
    for k in range(len(occupied) - 1):
        first = NARROW * np.int64(occupied[k])
        weight += histogram[first + WEIGHT]
        count += histogram[first + COUNT]
        amount += histogram[first + CHANNELS]
        excess = amount * node.weight - total * weight
        score = excess * excess / (weight * (node.weight - weight))
        if score > top * (1 + ROUNDING) and _large_enough(weight, count, node, rules):
            top, place = score, k
    return top * scale, place, 0.0


@register_jitable(_nrt=False, forceinline=True, fastmath={"reassoc"})
def _add_and_square(cells: Any, left: Any, totals: Any, channels: int, weight: float, whole: float) -> float:
    squares = 0.0
    for channel in range(channels):
        left[channel] += cells[channel]
        excess = left[channel] * whole - totals[channel] * weight
        squares += excess * excess
    return squares


@step
def _add_and_log(cells: Any, channels: int, work: Scratch) -> tuple[float, float, bool]:
    """Both sides' sum of x log x less the node's, the left sum, and whether a side lacks a channel."""
    terms, amount, lacking = 0.0, 0.0, False
    for channel in range(channels):
        left, total = work.left[channel] + cells[channel], work.totals[channel]
        if cells[channel]:
            work.left[channel] = left
            work.terms[channel] = total * (x_log_x(left / total) + x_log_x(1 - left / total))
        terms, amount = terms + work.terms[channel], amount + left
        lacking |= (total > 0) & (min(left, total - left) <= ROUNDING * total)
    return terms, amount, lacking


@step
def scan_channels(
    occupied: Any, node: Summary, rules: Rules, limits: Limits, work: Scratch, best: float
) -> Found:
    """Gini's index and squared error are one formula in the channels' sums, as are entropy and deviance."""
    place, middle, last = -1, 0.0, node.channels - 1
    weight = count = total = 0.0
    for channel in range(node.channels):
        work.left[channel] = work.terms[channel] = 0.0
        total += work.totals[channel]
    for k in range(len(occupied) - 1):
        cells = work.histogram[occupied[k] * node.stride :]
        weight, count, sums = weight + cells[WEIGHT], count + cells[COUNT], cells[CHANNELS:]
        rest = node.weight - weight
        if rules.criterion == ENTROPY or rules.criterion == POISSON:
            terms, amount, lacking = _add_and_log(sums, node.channels, work)
            if (lacking and rules.criterion == POISSON) or rest <= 0:
                continue
            gain = terms - amount * log(weight / node.weight) - (total - amount) * log(rest / node.weight)
        else:
            squares = _add_and_square(sums, work.left, work.totals, node.channels, weight, node.weight)
            gain = squares / (weight * rest * node.weight)
        if gain > best + ROUNDING * abs(best) and _large_enough(weight, count, node, rules):
            left = node.shift + work.left[last] / weight
            right = node.shift + (work.totals[last] - work.left[last]) / rest
            if _keeps_order(left, right, limits):
                best, place, middle = gain, k, (left + right) / 2
    return best, place, middle


@step
def _move_median(
    side: int, whole: float, total: float, place: int, weight: float, amount: float, count: int, work: Scratch
) -> tuple[int, float, float, float, float]:
    """Move `place` to one side's median. `weight` and `amount` are the sums of that side's rows before it.

    Returns those three, the median, and the side's loss.
    """
    payloads, sides = work.payloads, work.spare
    while 2 * weight >= whole and place:
        place -= 1
        member = sides[place] == side
        weight -= member * payloads[NARROW * place + WEIGHT]
        amount -= member * payloads[NARROW * place + CHANNELS]
    while place + 1 < count:
        member = sides[place] == side
        further = weight + member * payloads[NARROW * place + WEIGHT]
        if 2 * further >= whole:
            break
        place, weight, amount = place + 1, further, amount + member * payloads[NARROW * place + CHANNELS]
    median = payloads[NARROW * place + CHANNELS + 1]
    return place, weight, amount, median, median * (2 * weight - whole) + total - 2 * amount


@step
def scan_medians(
    occupied: Any,
    planes: Any,
    rows: Any,
    node: Summary,
    rules: Rules,
    limits: Limits,
    work: Scratch,
    best: float,
) -> Found:
    """Absolute error. The rows are in order of their targets, so each side's median is a moving place."""
    for k in range(len(occupied)):
        work.heads[occupied[k]] = -1
    for i in range(len(rows)):
        code = code_of(planes, rows[i])
        work.links[i], work.heads[code], work.spare[i] = work.heads[code], i, 1
    place, middle, left_place, right_place = -1, 0.0, 0, 0
    weight = count = amount = left_weight = left_amount = right_weight = right_amount = 0.0
    for k in range(len(occupied) - 1):
        i = work.heads[occupied[k]]
        while i >= 0:
            own, part = work.payloads[NARROW * i + WEIGHT], work.payloads[NARROW * i + CHANNELS]
            weight, count, amount, work.spare[i] = weight + own, count + 1, amount + part, 0
            left_weight += own * (i < left_place)
            left_amount += part * (i < left_place)
            right_weight -= own * (i < right_place)
            right_amount -= part * (i < right_place)
            i = work.links[i]
        if not _large_enough(weight, count, node, rules):
            continue
        left_place, left_weight, left_amount, left, left_loss = _move_median(
            0, weight, amount, left_place, left_weight, left_amount, len(rows), work
        )
        rest, remainder = node.weight - weight, work.totals[0] - amount
        right_place, right_weight, right_amount, right, right_loss = _move_median(
            1, rest, remainder, right_place, right_weight, right_amount, len(rows), work
        )
        gain = node.loss - left_loss - right_loss
        if gain > best + ROUNDING * abs(best) and _keeps_order(node.shift + left, node.shift + right, limits):
            best, place, middle = gain, k, node.shift + (left + right) / 2
    return best, place, middle
