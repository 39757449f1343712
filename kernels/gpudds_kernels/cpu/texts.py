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

_ODD = 0x2545F4914F6CDD1D
_ADDRESS, _LENGTH, _TAIL, _ROW, _SIZE = range(5)


@intrinsic
def load_word(typing: Any, place: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(pointer(builder, arguments[0], I64), align=1)

    return types.int64(types.int64), build


@register_jitable(forceinline=True)
def _tail(base: int, stop: int, count: int) -> Any:
    """The `count` bytes before `stop`, which are fewer than eight, and their number."""
    if stop >= 8:
        word = np.uint64(load_word(base + stop - 8))
    else:  # The eight bytes must lie within the data.
        word = np.uint64(load_word(base)) << np.uint64(8 * (8 - max(stop, 1)))
    return np.int64((word >> np.uint64(8)) >> np.uint64(56 - 8 * count)) | (count << 56)


@register_jitable(forceinline=True)
def _same_words(first: int, second: int, length: int) -> bool:
    """Whether the texts at two addresses are equal up to their tails."""
    differ, k = 0, 0
    while k + 8 <= length and not differ:
        differ, k = load_word(first + k) ^ load_word(second + k), k + 8
    return differ == 0


@register_jitable(forceinline=True)
def _slot(first: int, length: int, tail: Any, slots: int) -> Any:
    mixed, k = tail, 0
    while k + 8 <= length:
        mixed = (mixed ^ np.int64(np.uint64(mixed) >> np.uint64(29))) * _ODD + load_word(first + k)
        k += 8
    for _ in range(2):
        mixed = (mixed ^ np.int64(np.uint64(mixed) >> np.uint64(32))) * _ODD
    return np.uint64((mixed >> 28) & (slots - 1))


@kernel(reads("i8"), reads("u1"), writes("i4"), writes("u4"), writes("i8", 2), types.int64, types.int64)
def _encode(offsets: Any, data: Any, codes: Any, table: Any, groups: Any, row: int, found: int) -> Any:
    """Go on from `row` until `groups` is full. `table` starts empty, and takes each group's code plus one."""
    base, one, last = address(data), np.uint64(1), np.uint64(len(table) - 1)
    for code in range(found):
        slot = _slot(groups[code, _ADDRESS], groups[code, _LENGTH], groups[code, _TAIL], len(table))
        while table[slot]:
            slot = (slot + one) & last
        table[slot] = code + 1
    while row < len(codes) and found < len(groups):
        start, stop = offsets[np.uint64(row)], offsets[np.uint64(row) + one]
        first, length = base + start, stop - start
        tail = _tail(base, stop, length & 7)
        slot = _slot(first, length, tail, len(table))
        while table[slot]:
            own = np.uint64(table[slot]) - one
            alike = (groups[own, _TAIL] == tail) & (groups[own, _LENGTH] == length)
            if alike and _same_words(first, groups[own, _ADDRESS], length):
                break
            slot = (slot + one) & last
        else:
            own, found = np.uint64(found), found + 1
            groups[own, _ADDRESS], groups[own, _LENGTH], groups[own, _TAIL] = first, length, tail
            table[slot], groups[own, _ROW], groups[own, _SIZE] = found, row, 0
        groups[own, _SIZE] += 1
        codes[np.uint64(row)], row = own, row + 1
    return row, found


def tally(offsets: np.ndarray, data: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each text's code, and each group's size and first row."""
    codes, groups, row, found = np.empty(len(offsets) - 1, np.int32), np.empty((0, 5), int), 0, 0
    while row < len(codes):
        room = min(max(8 * found, 1024), len(codes))
        earlier, groups = groups, np.empty((room, 5), int)
        groups[:found] = earlier
        table = np.zeros(4 << (room - 1).bit_length(), np.uint32)
        row, found = _encode(offsets, data, codes, table, groups, row, found)
    return codes, groups[:found, _SIZE].copy(), groups[:found, _ROW].copy()


@kernel(reads("i8"), reads("u1"), reads("u1"), writes("?"))
def _mark_equal(offsets: Any, data: Any, padded: Any, out: Any) -> None:
    base, other, length = address(data), address(padded), len(padded) - 8
    tail = _tail(other, length, length & 7)
    for i in range(len(out)):
        start, stop = offsets[i], offsets[i + 1]
        same = (stop - start == length) & (_tail(base, stop, length & 7) == tail)
        if length >= 8 and same:
            same = _same_words(base + start, other, length)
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
