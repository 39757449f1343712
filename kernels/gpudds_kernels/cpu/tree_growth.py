"""Grow one tree on binned rows, with scikit-learn's rules for choosing and stopping splits."""

from typing import Any

import numpy as np
from numba import types

from gpudds_kernels.common.philox import HALF, LOW, Key, random_words
from gpudds_kernels.common.tree_steps import between
from gpudds_kernels.cpu.compiler import KEY, kernel, reads, writes
from gpudds_kernels.cpu.emitting import step
from gpudds_kernels.cpu.tree_histograms import (
    clear_histogram,
    code_of,
    fill_histogram,
    list_occupied,
    planes_of,
)
from gpudds_kernels.cpu.tree_nodes import summarise
from gpudds_kernels.cpu.tree_scans import ROUNDING, gain_per_score, scan_channels, scan_medians, scan_one_sum
from gpudds_kernels.cpu.tree_screening import FEW_ROWS, may_beat
from gpudds_kernels.cpu.tree_state import (
    ABSOLUTE,
    ENTROPY,
    FEATURES,
    GINI,
    GROWN,
    NARROW,
    RULES,
    SCRATCH,
    SQUARED,
    TRAINING,
    Grown,
    Rules,
    Scratch,
    Summary,
    Training,
)


@step
def _try_feature(
    feature: int, rows: Any, node: Summary, data: Training, rules: Rules, work: Scratch, split: Any
) -> bool:
    """Put the feature's best split into `split`, if it beats that one. Returns whether the search may end."""
    planes, bins = planes_of(data, feature), data.first_bin[feature + 1] - data.first_bin[feature]
    one_sum = (rules.criterion == GINI or rules.criterion == SQUARED) and node.stride == NARROW
    if one_sum and len(rows) <= FEW_ROWS and split.feature >= 0:
        top = split.gain / gain_per_score(node, rules) * (1 + ROUNDING / 2)
        if not may_beat(planes, bins, rows, node, work, top):
            return True
    fill_histogram(planes, rows, data.targets.shape[1], node.stride, work)
    count = list_occupied(bins, work)
    # Missing values come last. Where there are any, a second scan takes them first.
    missing = work.occupied[count] == bins
    work.occupied[0] = bins
    for missing_left in range((count > 1) + (missing and count > 2)):
        occupied = work.occupied[1 - missing_left : count + 1 - missing_left]
        limits = data.directions[feature], split.lower, split.upper
        if one_sum and not limits[0]:
            gain, place, middle = scan_one_sum(occupied, node, rules, work, split.gain)
        elif rules.criterion == ABSOLUTE:
            gain, place, middle = scan_medians(occupied, planes, rows, node, rules, limits, work, split.gain)
        else:
            gain, place, middle = scan_channels(occupied, node, rules, limits, work, split.gain)
        if place >= missing_left:
            split.gain, split.middle, split.feature = gain, middle, feature
            split.last_bin, split.next_bin = occupied[place], occupied[place + 1]
            split.missing_left = missing_left if missing else -1
    clear_histogram(work.occupied[1 : count + 1], node, work)
    return count > 1


@step
def _find_split(
    rows: Any, node: Summary, data: Training, rules: Rules, key: Key, tree: int, work: Scratch, split: Any
) -> None:
    """Try `max_features` features in random order, and more if none of those varies."""
    features, varies = work.features, False
    first = second = np.uint64(0)
    for drawn in range(len(features)):
        if (drawn >= rules.max_features and varies) or split.gain >= node.loss * (1 - ROUNDING):
            break
        if drawn % 4 == 0:
            first, second = random_words(key, FEATURES, tree, split.node, drawn // 4)
        pick = drawn + np.int64((first & LOW) * np.uint64(len(features) - drawn) >> HALF)
        first, second = (first >> HALF) | (second << HALF), second >> HALF
        features[drawn], features[pick] = features[pick], features[drawn]
        varies |= _try_feature(features[drawn], rows, node, data, rules, work, split)


@step
def _record(node: Summary, split: Any, rules: Rules, work: Scratch, out: Grown) -> None:
    """Write a node as a leaf."""
    leaf, facts, entry = out.nodes[split.node], out.facts[split.node], out.starts[split.node]
    leaf.threshold, leaf.left, leaf.question = np.inf, split.node, 0
    facts.loss, facts.weight, facts.rows = node.loss, node.weight, node.size
    classes = rules.criterion <= ENTROPY
    if rules.bounded:
        work.terms[node.channels - 1] = min(max(work.terms[node.channels - 1], split.lower), split.upper)
        if node.channels == 2:
            work.terms[0] = 1 - work.terms[1]
    for channel in range(node.channels):
        out.slots[entry], out.values[entry] = work.slot_of[channel], work.terms[channel]
        entry += not classes or work.terms[channel] > 0
    out.starts[split.node + 1] = entry


@step
def _partition(rows: Any, data: Training, split: Any, spare: Any) -> Any:
    """Move the left child's rows to the front, keeping each side in order, and count them."""
    planes, last = planes_of(data, split.feature), split.last_bin
    bins = data.first_bin[split.feature + 1] - data.first_bin[split.feature]
    also = bins if split.missing_left == 1 else -1
    left = right = np.uint64(0)
    for i in range(len(rows)):
        row = rows[i]
        code = code_of(planes, row)
        goes_left = (code <= last) | (code == also)
        rows[left] = spare[right] = row
        left, right = left + np.uint64(goes_left), right + np.uint64(not goes_left)
    for i in range(np.int64(right)):
        rows[left + np.uint64(i)] = spare[i]
    return np.int64(left)


@step
def _divide(rows: Any, data: Training, split: Any, first_child: int, work: Scratch, out: Grown) -> int:
    """Make the split, and return where the right child's rows start."""
    middle = split.start + _partition(rows[split.start : split.stop], data, split, work.spare)
    first, parent = data.first_bin[split.feature], out.nodes[split.node]
    if first + split.next_bin < data.first_bin[split.feature + 1]:
        parent.threshold = between(data.highs[first + split.last_bin], data.lows[first + split.next_bin])
    # Where no value was missing, a missing one will follow the majority.
    fewer_left = middle - split.start <= split.stop - middle
    parent.left = first_child
    parent.question = 2 * split.feature + (fewer_left if split.missing_left < 0 else split.missing_left == 0)
    return middle


@step
def _swap(heap: Any, a: int, b: int) -> None:
    """The heap's last item is spare."""
    heap[-1] = heap[a]
    heap[a] = heap[b]
    heap[b] = heap[-1]


@step
def _sift_up(heap: Any, place: int) -> None:
    while place and heap[(place - 1) // 2].gain < heap[place].gain:
        _swap(heap, (place - 1) // 2, place)
        place = (place - 1) // 2


@step
def _move_best_last(heap: Any, size: int) -> None:
    _swap(heap, 0, size - 1)
    place = 0
    while 2 * place + 2 < size:
        left = 2 * place + 1
        larger = left + 1 if left + 2 < size and heap[left + 1].gain > heap[left].gain else left
        if heap[larger].gain <= heap[place].gain:
            break
        _swap(heap, place, larger)
        place = larger


@kernel(TRAINING, RULES, KEY, types.int64, writes("u4"), reads("f8"), SCRATCH, GROWN, _nrt=False)
def grow_tree(
    data: Training, rules: Rules, key: Key, tree: int, rows: Any, weights: Any, work: Scratch, out: Grown
) -> int:
    """Grow tree number `tree` on `rows`, which it reorders. `weights` has a weight for each row of the data.

    Returns the number of nodes, or 0 if `out` has too few entries. For absolute error, `rows` must be in
    order of their targets.
    """
    pending, waiting, nodes = work.pending, 0, 0
    for feature in range(len(work.features)):
        work.features[feature] = feature
    out.starts[0] = 0
    # The root is opened as the only child of a split that leaves everything on the left.
    start, middle, stop, depth, children = 0, len(rows), len(rows), 0, 1
    lower, upper, between_sides, direction = -np.inf, np.inf, 0.0, 0
    while True:
        for side in range(children):
            split = pending[waiting]
            split.node, split.depth, split.feature, split.gain = nodes, depth, -1, -1.0
            split.start, split.stop = (middle, stop) if side else (start, middle)
            rises = direction if side else -direction
            split.lower = between_sides if rises > 0 else lower
            split.upper = between_sides if rises < 0 else upper
            own = rows[split.start : split.stop]
            node = summarise(own, weights, data.targets, rules, work)
            if out.starts[nodes] + node.channels > len(out.values):
                return 0
            _record(node, split, rules, work, out)
            nodes += 1
            if node.loss > 0 and depth < rules.max_depth and node.size >= rules.least_split:
                _find_split(own, node, data, rules, key, tree, work, split)
            if split.feature >= 0 and split.gain + ROUNDING * node.loss >= rules.least_gain:
                if rules.max_leaves:
                    _sift_up(pending, waiting)
                waiting += 1
        if not waiting or nodes == 2 * rules.max_leaves - 1:
            return nodes
        if rules.max_leaves:
            _move_best_last(pending, waiting)
        waiting -= 1
        split = pending[waiting]
        start, middle, stop = split.start, _divide(rows, data, split, nodes, work, out), split.stop
        depth, children, direction = split.depth + 1, 2, data.directions[split.feature]
        lower, upper, between_sides = split.lower, split.upper, split.middle
