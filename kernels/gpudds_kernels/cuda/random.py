"""Fill arrays from the counter-based streams. A thread makes one call of the generator: two elements."""

from typing import Any

import numpy as np

from gpudds_kernels.arrays import Array
from gpudds_kernels.common.philox import INTEGERS, NORMAL, UNIFORM, Word
from gpudds_kernels.common.samplers import integer, normal, stream_words, uniform
from gpudds_kernels.cuda import compiler as gpu
from gpudds_kernels.cuda.launch import Kernel, Pointer, ceil_div, kernel
from gpudds_kernels.operations import Key

THREADS = 256


@kernel(THREADS)
def write_floats(
    out: Pointer, stride: int, size: int, key0: Word, key1: Word, first: int, purpose: int
) -> None:
    pair = (first >> 1) + gpu.block() * THREADS + gpu.thread()
    if 2 * pair < first + size:
        words = stream_words((key0, key1), purpose, 0, pair)
        for half in range(2):
            place = 2 * pair + half - first
            if 0 <= place < size:
                word = words[1] if half else words[0]
                out[place * stride] = normal(word) if purpose == NORMAL else uniform(word)


@kernel(THREADS)
def write_integers(
    out: Pointer, stride: int, size: int, key0: Word, key1: Word, first: int, bound: Word
) -> None:
    pair = (first >> 1) + gpu.block() * THREADS + gpu.thread()
    if 2 * pair < first + size:
        words = stream_words((key0, key1), INTEGERS, 0, pair)
        for half in range(2):
            place = 2 * pair + half - first
            if 0 <= place < size:
                word = words[1] if half else words[0]
                out[place * stride] = integer(word, bound, (key0, key1), first + place)


def _fill(writer: Kernel, out: Array, key: Key, first: int, option: Any) -> None:
    if out.size:
        blocks = ceil_div(out.size // 2 + 1, THREADS)
        with out.device:
            stride = out.strides[0] // out.itemsize
            writer.launch(blocks, out, stride, out.size, *map(np.uint64, key), int(first), option)


def fill_uniform(out: Array, key: Key, first: int) -> None:
    _fill(write_floats, out, key, first, UNIFORM)


def fill_normal(out: Array, key: Key, first: int) -> None:
    _fill(write_floats, out, key, first, NORMAL)


def fill_below(out: Array, key: Key, first: int, bound: int) -> None:
    _fill(write_integers, out, key, first, np.uint64(bound))
