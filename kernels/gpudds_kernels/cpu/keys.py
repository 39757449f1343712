"""Number the groups of rows that have equal keys. Text is the bytes `data[offsets[i]:offsets[i + 1]]`."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic, register_jitable

from gpudds_kernels.cpu.compiler import kernel, reads, writes
from gpudds_kernels.cpu.simd import I64, address, pointer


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


@intrinsic
def _load(typing: Any, place: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(pointer(builder, arguments[0], I64), align=1)

    return types.int64(types.int64), build


@register_jitable(forceinline=True)
def _tail(base: int, stop: int, count: int) -> Any:
    """The `count` bytes before `stop`, which are fewer than eight, and their number."""
    if stop >= 8:
        word = np.uint64(_load(base + stop - 8))
    else:  # The eight bytes must lie within the data.
        word = np.uint64(_load(base)) << np.uint64(8 * (8 - max(stop, 1)))
    return np.int64((word >> np.uint64(8)) >> np.uint64(56 - 8 * count)) | (count << 56)


@kernel(reads("i8"), reads("u1"), writes("i8"))
def _fingerprints(offsets: Any, data: Any, out: Any) -> int:
    base, longest = address(data), 0
    for i in range(len(out)):
        start, stop, mixed = offsets[i], offsets[i + 1], 0
        longest = max(longest, stop - start)
        while start + 8 <= stop:
            mixed = (mixed + _load(base + start) + 1) * 0x2545F4914F6CDD1D
            mixed, start = mixed ^ np.int64(np.uint64(mixed) >> np.uint64(29)), start + 8
        out[i] = mixed + _tail(base, stop, stop - start)
    return longest


def fingerprints(offsets: np.ndarray, data: np.ndarray) -> tuple[np.ndarray, bool]:
    """An int64 for each text, and whether it is certain that different texts have different ones."""
    out = np.empty(len(offsets) - 1, np.int64)
    return out, _fingerprints(offsets, data if len(data) >= 8 else np.resize(data, 8), out) < 8


@kernel(reads("i8"), reads("u1"), reads("i4"), reads("i8"))
def match_examples(offsets: Any, data: Any, codes: Any, examples: Any) -> bool:
    """Whether texts of equal fingerprints are equal. With equal whole words, so are their tails."""
    base, differ = address(data), 0
    for i in range(len(codes)):
        example = np.uint64(examples[np.uint32(codes[i])])
        start, other, length = offsets[i], offsets[example], offsets[i + 1] - offsets[i]
        if length != offsets[example + np.uint64(1)] - other:
            return False
        for k in range(0, length - 7, 8):
            differ |= _load(base + start + k) ^ _load(base + other + k)
    return differ == 0
