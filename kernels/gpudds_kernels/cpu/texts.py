"""Hash, compare and copy texts. Text i is the bytes `data[offsets[i]:offsets[i + 1]]`.

`data` has at least eight bytes.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, register_jitable

from gpudds_kernels.cpu.compiler import kernel, reads, writes
from gpudds_kernels.cpu.simd import I64, address, pointer

MOVED_BYTES = 32
"""Texts are copied this many bytes at a time, so most need no loop. The next one overwrites the excess."""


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
    return out, _fingerprints(offsets, data, out) < 8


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


@kernel(reads("i8"), reads("u1"), reads("u1"), writes("?"))
def _mark_equal(offsets: Any, data: Any, padded: Any, out: Any) -> None:
    base, other, length = address(data), address(padded), len(padded) - 8
    tail = _tail(other, length, length & 7)
    for i in range(len(out)):
        start, stop = offsets[i], offsets[i + 1]
        same = (stop - start == length) & (_tail(base, stop, length & 7) == tail)
        if length >= 8 and same:
            for k in range(0, length - 7, 8):
                same &= _load(base + start + k) == _load(other + k)
        out[i] |= same


def among(offsets: np.ndarray, data: np.ndarray, texts: Sequence[bytes]) -> np.ndarray:
    """Which texts are among a few."""
    out = np.zeros(len(offsets) - 1, bool)
    for text in texts:
        _mark_equal(offsets, data, np.frombuffer(text + bytes(8), np.uint8), out)
    return out


@kernel(reads("i8"), reads("u1"), writes("u8"))
def _leading_words(offsets: Any, data: Any, out: Any) -> None:
    shared = offsets[1] - offsets[0]
    for i in range(len(out)):
        start, k = offsets[i], 0
        while k < min(shared, offsets[i + 1] - start) and data[start + k] == data[offsets[0] + k]:
            k += 1
        shared = k
    for i in range(len(out)):
        start, word = offsets[i] + shared, np.uint64(0)
        for k in range(start, start + 8):
            word = (word << np.uint64(8)) | np.uint64(data[k] if k < offsets[i + 1] else np.uint8(0))
        out[i] = word


def leading_words(offsets: np.ndarray, data: np.ndarray) -> np.ndarray:
    """The eight bytes after those that all texts, one at least, start with. They rise as the texts do."""
    out = np.empty(len(offsets) - 1, np.uint64)
    _leading_words(offsets, data, out)
    return out


@intrinsic
def _move(typing: Any, source: Any, target: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, target = (
            pointer(builder, place, ir.VectorType(I64, MOVED_BYTES // 8)) for place in arguments
        )
        builder.store(builder.load(source, align=1), target, align=1)

    return types.void(types.int64, types.int64), build


@kernel(reads("i8"), reads("i8"), writes("i8"))
def gather_offsets(offsets: Any, positions: Any, out: Any) -> None:
    """The offsets of the texts at `positions`, which are in range."""
    out[0] = total = 0
    for i in range(len(positions)):
        position = np.uint64(positions[i])
        total += offsets[position + np.uint64(1)] - offsets[position]
        out[i + 1] = total


@kernel(reads("i8"), reads("u1"), reads("i8"), reads("i8"), writes("u1"))
def gather_bytes(offsets: Any, data: Any, positions: Any, new_offsets: Any, out: Any) -> None:
    """Their bytes. `out` has `MOVED_BYTES` to spare."""
    source, target = address(data), address(out)
    for i in range(len(positions)):
        start, place = offsets[np.uint64(positions[i])], new_offsets[i]
        length = new_offsets[i + 1] - place
        if start + length + MOVED_BYTES <= len(data):
            _move(source + start, target + place)
            while length > MOVED_BYTES:
                start, place, length = start + MOVED_BYTES, place + MOVED_BYTES, length - MOVED_BYTES
                _move(source + start, target + place)
        else:
            for k in range(length):
                out[place + k] = data[start + k]
