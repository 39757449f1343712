"""Puts on their way. Of those for one thread, the highest sender's last one wins, on any device.

A thread's box has a word for each 32 bits of the value, with the sender's rank plus one above them. A sender
replaces a word unless a higher rank has, so every word ends up with the same winner's bits, without a lock.
"""

from functools import cache

import numpy as np

from gpudds.bsp.kernels.numbers import FLOATS, Typed, stored
from gpudds_kernels.supersteps import Source

MOST_SENDERS = 2**31 - 1


def words(kind: str) -> int:
    return 2 if kind in FLOATS or np.dtype(stored(kind)).itemsize == 8 else 1


def posting(box: str, value: Typed) -> list[str]:
    """Lines that send `value` to thread `other`."""
    count = words(value.type)
    bits = f"float64({value.text}).view(int64)" if value.type in FLOATS else f"int64({value.text})"
    return [
        f"bits = {bits}",
        f"for half in range({count}):",
        f"    place = {count} * other + half",
        "    word = (rank + 1) << 32 | (bits >> 32 * half) & 0xFFFFFFFF",
        f"    found, expected = {box}[place], -1",
        "    while found != expected and found >> 32 <= rank + 1:",
        "        expected = found",
        f"        found = swap({box}, place, expected, word)",
    ]


@cache
def landing(dtype: str) -> Source:
    """Move what is in each thread's box into its local."""
    count = words(dtype)
    bits = f"int64(box[{count} * rank] & 0xFFFFFFFF)" + " | int64(box[2 * rank + 1]) << 32" * (count == 2)
    value = f"int64({bits}).view(float64)" if dtype in FLOATS else bits
    body = f"if box[{count} * rank] != 0:", f"    local[rank] = {dtype}({value})"
    return Source((("box", "int64*"), ("local", f"{dtype}*")), body)
