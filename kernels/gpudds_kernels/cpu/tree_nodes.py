"""Sum up a node's rows, and lay them out for the histograms."""

from math import log
from typing import Any

import numpy as np

from gpudds_kernels.cpu.emitting import step
from gpudds_kernels.cpu.tree_state import (
    ABSOLUTE,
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


@step
def x_log_x(x: float) -> float:
    return x * log(x) if x > 0 else 0.0


@step
def _sum_two_classes(rows: Any, weights: Any, targets: Any, work: Scratch) -> tuple[float, int]:
    payloads, zeros, ones = work.payloads, 0.0, 0.0
    for i in range(len(rows)):
        weight = weights[rows[i]]
        one = weight * targets[rows[i], 0]
        payloads[NARROW * i + WEIGHT], payloads[NARROW * i + COUNT] = weight, 1.0
        payloads[NARROW * i + CHANNELS], payloads[NARROW * i + CHANNELS + 1] = weight - one, one
        zeros += weight - one
        ones += one
    work.totals[0], work.totals[1], work.slot_of[0], work.slot_of[1] = zeros, ones, 0, 1
    return zeros + ones, 2


@step
def _sum_classes(rows: Any, weights: Any, targets: Any, work: Scratch) -> tuple[float, int]:
    """Only the classes that are present get channels, so deep nodes cost little however many there are."""
    payloads, outputs, total, channels = work.payloads, targets.shape[1], 0.0, 0
    for i in range(len(rows)):
        weight = weights[rows[i]]
        payloads[NARROW * i + WEIGHT], payloads[NARROW * i + COUNT] = weight, 1.0
        total += weight
        for output in range(outputs):
            slot = np.uint32(targets[rows[i], output])
            if not work.channel_of[slot]:
                work.slot_of[channels], work.totals[channels] = slot, 0.0
                channels += 1
                work.channel_of[slot] = channels
            channel, cell = np.uint32(work.channel_of[slot] - 1), np.uint64(i * outputs + output)
            work.totals[channel] += weight
            work.channels[cell], work.amounts[cell] = channel, weight
            payloads[NARROW * i + CHANNELS] = weight * (channel == 0)
            payloads[NARROW * i + CHANNELS + 1] = weight * (channel == 1)
    for k in range(channels):
        work.channel_of[work.slot_of[k]] = 0
    return total, channels


@step
def _class_loss(totals: Any, channels: int, weight: float, outputs: int, criterion: int) -> float:
    loss, present = 0.0, 0
    for k in range(channels):
        share = totals[k] / weight
        loss += share * (1 - share) if criterion == GINI else -x_log_x(share)
        present += share > 0
    return max(loss * weight, 1e-300) if present > outputs else 0.0


@step
def median(payloads: Any, count: int, weight: float) -> tuple[float, float]:
    """The median of rows that are in order of their targets, and the sum of their distances from it."""
    i, below = 0, payloads[WEIGHT]
    while 2 * below < weight and i + 1 < count:
        i += 1
        below += payloads[NARROW * i + WEIGHT]
    middle = payloads[NARROW * i + CHANNELS + 1]
    if 2 * below == weight and i + 1 < count:
        middle = (middle + payloads[NARROW * (i + 1) + CHANNELS + 1]) / 2
    loss = 0.0
    for i in range(count):
        loss += payloads[NARROW * i + WEIGHT] * abs(payloads[NARROW * i + CHANNELS + 1] - middle)
    return middle, loss


@step
def _sum_output(
    rows: Any, weights: Any, targets: Any, output: int, criterion: int, work: Scratch
) -> tuple[float, float, float]:
    """The weight, the loss and the shift. Sums are about the least target, so an offset costs no digits.

    The output's prediction is left in `work.terms`.
    """
    payloads, outputs, least, greatest = work.payloads, targets.shape[1], np.inf, -np.inf
    for i in range(len(rows)):
        target = targets[rows[i], output]
        payloads[NARROW * i + WEIGHT], payloads[NARROW * i + CHANNELS + 1] = weights[rows[i]], target
        least, greatest = target if target < least else least, target if target > greatest else greatest
    shift = 0.0 if criterion == POISSON else least
    total = sums = squares = 0.0
    for i in range(len(rows)):
        weight, target = payloads[NARROW * i + WEIGHT], payloads[NARROW * i + CHANNELS + 1] - shift
        amount = weight * target
        payloads[NARROW * i + COUNT], payloads[NARROW * i + CHANNELS] = 1.0, amount
        payloads[NARROW * i + CHANNELS + 1] = target
        total, sums, squares = total + weight, sums + amount, squares + amount * target
        if outputs > 1:
            work.channels[i * outputs + output], work.amounts[i * outputs + output] = output, amount
    centre = sums / total
    loss = squares - sums * centre
    if criterion == POISSON:
        loss = 0.0
        for i in range(len(rows)):
            loss += payloads[NARROW * i + WEIGHT] * centre * x_log_x(targets[rows[i], output] / centre)
    elif criterion == ABSOLUTE:
        centre, loss = median(payloads, len(rows), total)
    work.totals[output], work.slot_of[output] = sums, output
    work.terms[output] = least if least == greatest else shift + centre
    return total, 0.0 if least == greatest else max(loss, 1e-300), shift


@step
def summarise(rows: Any, weights: Any, targets: Any, rules: Rules, work: Scratch) -> Summary:
    """The loss is 0 only if the node is pure. Each channel's prediction is left in `work.terms`."""
    outputs, weight, loss, shift = targets.shape[1], 0.0, 0.0, 0.0
    if rules.criterion <= ENTROPY:
        if outputs == 1 and rules.slots == 2:
            weight, channels = _sum_two_classes(rows, weights, targets, work)
        else:
            weight, channels = _sum_classes(rows, weights, targets, work)
        loss = _class_loss(work.totals, channels, weight, outputs, rules.criterion)
        for k in range(channels):
            work.terms[k] = work.totals[k] / weight
    else:
        channels = outputs
        for output in range(outputs):
            weight, part, shift = _sum_output(rows, weights, targets, output, rules.criterion, work)
            loss += part
    stride = NARROW if outputs == 1 and channels <= 2 else max(CHANNELS + channels, NARROW + 1)
    return Summary(len(rows), weight, loss, channels, stride, shift)
