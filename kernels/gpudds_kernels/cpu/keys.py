"""Number the groups of rows that have equal keys."""

from typing import Any

import numpy as np
from numba import types

from gpudds_kernels.cpu.compiler import kernel, reads, writes


@kernel(reads("i8"), types.int64, writes("i4"), writes("i8"), writes("i8"))
def _tally(labels: Any, least: int, codes: Any, sizes: Any, examples: Any) -> None:
    for i in range(len(labels)):
        code = np.uint32(labels[i] - least)
        codes[i], examples[code] = code, i
        sizes[code] += 1


def tally(labels: np.ndarray, least: int, span: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For labels in `range(least, least + span)`: each row's code, and each group's size and last row."""
    codes, sizes, examples = np.empty(len(labels), np.int32), np.zeros(span, int), np.empty(span, int)
    _tally(labels, least, codes, sizes, examples)
    if not (used := sizes > 0).all():
        return (used.cumsum(dtype=np.int32) - 1).take(codes), sizes[used], examples[used]
    return codes, sizes, examples


@kernel(reads("i8"), types.int64, writes("i8"))
def _merged_ranks(labels: Any, split: int, out: Any) -> None:
    i, j, rank = 0, split, 0
    while i < split and j < len(labels):
        out[i] = out[j] = rank  # The greater one is written again later, which saves a branch.
        a, b = labels[i], labels[j]
        i, j, rank = i + (a <= b), j + (b <= a), rank + 1
    for k in range(i, split):
        out[k] = rank + k - i
    for k in range(j, len(labels)):
        out[k] = rank + k - j


def merged_ranks(labels: np.ndarray, split: int) -> np.ndarray:
    """Each label's place among the distinct ones. They rise strictly before `split`, and from there on."""
    out = np.empty(len(labels), np.int64)
    _merged_ranks(labels, split, out)
    return out
