"""Choose each feature's bins, and turn values into the codes of their bins."""

from typing import Any

import numpy as np

from gpudds_kernels.common.tree_steps import between
from gpudds_kernels.cpu.compiler import any_matrix, kernel, reads, writes
from gpudds_kernels.forest_operations import Binning

BY_ROWS, BY_TAILS, BY_WIDTH = 0.6, 0.25, 0.15
"""The shares of the cuts that fall evenly in rank, in the log of the rank from either end, and in value.

Quantiles alone would put the whole of a long tail into one bin.
"""

MOST_BINS_WORTH = 4.0
"""A common value or a wide gap counts for at most this many bins, since it can use only two cuts."""

RUN = 128
"""Rows whose searches advance together."""


@kernel(reads("f8", 2), reads("i8"), writes("f8"), writes("f8"), writes("f8"), writes("i8"))
def choose_bins(ordered: Any, most: Any, lows: Any, highs: Any, cuts: Any, first_bin: Any) -> None:
    """Row f of `ordered` is a feature's sorted values, NaNs last. It gets up to `most[f]` bins."""
    ranks, steps = np.empty(ordered.shape[1] + 1, np.int64), np.empty(ordered.shape[1])
    filled = 0
    for feature in range(len(ordered)):
        values = ordered[feature]
        n = len(values)
        while n and np.isnan(values[n - 1]):
            n -= 1
        ranks[0], distinct = 0, 1
        for i in range(1, n):
            ranks[distinct] = i
            distinct += values[i] != values[i - 1]
        ranks[distinct] = n
        spare = most[feature] - 1
        ahead = 0.0
        if distinct > most[feature]:
            cap = MOST_BINS_WORTH / most[feature]
            rows = tails = 0.0
            for k in range(1, distinct):
                steps[k] = min(ranks[k + 1] - ranks[k], cap * n) + min(ranks[k] - ranks[k - 1], cap * n)
                rows += steps[k]
                tails += 1 / min(ranks[k], n - ranks[k])
            per_row, per_tail = BY_ROWS / rows, BY_TAILS / tails
            per_width = 1 / max(values[n - 1] / 2 - values[0] / 2, 1e-300)
            for k in range(1, distinct):
                width = min((values[ranks[k]] / 2 - values[ranks[k] - 1] / 2) * per_width, cap)
                steps[k] = steps[k] * per_row + per_tail / min(ranks[k], n - ranks[k]) + BY_WIDTH * width
                ahead += steps[k]
        first_bin[feature] = filled
        lows[filled] = values[0] if n else 0.0
        passed = 0.0
        for k in range(1, distinct):
            if distinct - k > spare:
                passed += steps[k]
                if spare == 0 or passed * (spare + 1) < ahead:
                    continue
            highs[filled], lows[filled + 1] = values[ranks[k] - 1], values[ranks[k]]
            cuts[filled] = between(highs[filled], lows[filled + 1])
            filled, spare, ahead, passed = filled + 1, spare - 1, ahead - passed, 0.0
        highs[filled], cuts[filled] = values[n - 1] if n else 0.0, np.inf
        filled += 1
    first_bin[len(ordered)] = filled


@kernel(any_matrix, reads("i8"), reads("i8"), reads("f8"), writes("u1", 2))
def _write_codes(x: Any, first_bin: Any, first_plane: Any, cuts: Any, out: Any) -> None:
    values, codes = np.empty(RUN), np.empty(RUN, np.uint64)
    for first in range(0, len(x), RUN):
        count = min(RUN, len(x) - first)
        for feature in range(x.shape[1]):
            for i in range(count):
                values[i], codes[i] = x[first + i, feature], first_bin[feature]
            bins = size = first_bin[feature + 1] - first_bin[feature]
            while size > 1:
                half, last = np.uint64(size >> 1), np.uint64((size >> 1) - 1)
                for i in range(count):
                    codes[i] += half * np.uint64(values[i] > cuts[codes[i] + last])
                size -= size >> 1
            for plane in range(first_plane[feature], first_plane[feature + 1]):
                shift = 8 * (plane - first_plane[feature])
                for i in range(count):
                    code = bins if np.isnan(values[i]) else np.int64(codes[i]) - first_bin[feature]
                    out[plane, np.uint64(first + i)] = code >> shift


def bin_rows(x: np.ndarray, binning: Binning, out: np.ndarray) -> None:
    _write_codes(x, binning.first_bin, binning.first_plane, binning.cuts, out)


@kernel(reads("u1", 2), reads("u8", 2), writes("u8"))
def hash_rows(codes: Any, targets: Any, out: Any) -> None:
    """Mix each row's codes, (planes, rows), and the bits of its targets, (rows, outputs), into `out`."""
    odd, shift = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)
    for plane in range(len(codes)):
        for row in range(len(out)):
            out[row] = (out[row] ^ (out[row] >> shift) ^ np.uint64(codes[plane, row])) * odd
    for row in range(len(out)):
        for output in range(targets.shape[1]):
            bits = out[row] ^ targets[row, output]
            out[row] = (bits ^ (bits >> shift)) * odd
