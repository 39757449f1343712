"""Counts and total weights, by code or by bin. NumPy's own `bincount` holds the GIL for much of its time."""

from typing import Any

import numpy as np

from gpudds_kernels.cpu.compiler import kernel, reads, writes

_NONE = np.empty(0)


@kernel(reads("i8"), reads("f8"), writes("f8"))
def _add_by_code(codes: Any, weights: Any, totals: Any) -> None:
    for i in range(len(codes)):
        totals[np.uint64(codes[i])] += weights[i] if len(weights) else 1.0


@kernel(reads("f8"), reads("f8"), reads("f8"), writes("f8"))
def _add_by_bin(values: Any, edges: Any, weights: Any, totals: Any) -> None:
    """It searches only for a value that equal bins would misplace."""
    bins, low, high = len(totals), edges[0], edges[-1]
    scale = bins / (high - low)
    for i in range(len(values)):
        value = values[i]
        if low <= value <= high:
            guess = (value - low) * scale
            place = np.int64(guess) if 0 <= guess < bins else 0
            if not edges[np.uint64(place)] <= value < edges[np.uint64(place + 1)]:
                place, choices = 0, bins
                while choices > 1:
                    place += choices // 2 * (edges[np.uint64(place + choices // 2)] <= value)
                    choices -= choices // 2
            totals[np.uint64(place)] += weights[i] if len(weights) else 1.0


def _flat(x: np.ndarray | None) -> np.ndarray:
    return _NONE if x is None else np.require(x, np.float64, ["C", "A"]).reshape(-1)


def code_totals(codes: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    totals = np.zeros(int(codes.max()) + 1)
    _add_by_code(np.require(codes, np.int64, ["C", "A"]), _flat(weights), totals)
    return totals.astype(np.intp) if weights is None else totals


def bin_totals(values: np.ndarray, edges: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    totals = np.zeros(len(edges) - 1)
    _add_by_bin(_flat(values), _flat(edges), _flat(weights), totals)
    return totals.astype(np.intp) if weights is None else totals
