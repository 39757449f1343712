"""Send rows down a tree."""

from typing import Any

import numpy as np

from gpudds_kernels.common.tree_steps import child
from gpudds_kernels.cpu.compiler import any_matrix, kernel, reads, writes
from gpudds_kernels.cpu.simd import LINE, address, prefetch

GROUP = 128
"""Rows that go down together, a level at a time. No step branches, so their cache misses overlap."""

LEVELS = 4
"""How far they go before those that have arrived drop out."""

CACHED_NODES = 1 << 11
"""A tree this small stays in the first cache, and fetching its nodes ahead would only cost time."""

MOST_FETCHED_BYTES = 8 * LINE
"""Rows up to this long are fetched a group ahead. A tree reads too little of a longer one."""


@kernel(any_matrix, reads("i4"), writes("i4"))
def find_leaves(x: Any, nodes: Any, leaves: Any) -> None:
    thresholds = nodes.view(np.float64)
    walking, places, moved = (
        np.empty(GROUP, np.uint32),
        np.empty(GROUP, np.uint32),
        np.empty(GROUP, np.uint32),
    )
    one, two, three = np.uint64(1), np.uint64(2), np.uint64(3)
    large, stride = len(nodes) > 4 * CACHED_NODES, x.strides[0]
    fetched = GROUP * stride if stride <= MOST_FETCHED_BYTES else 0
    for first in range(0, len(x), GROUP):
        for offset in range(0, fetched, LINE):
            prefetch(address(x) + (first + GROUP) * stride + offset)
        count = min(GROUP, len(x) - first)
        for i in range(count):
            walking[i], places[i] = first + i, 0
        while count:
            for _ in range(LEVELS):
                for i in range(count):
                    place = np.uint64(places[i])
                    left, question = nodes[(place << two) + two], nodes[(place << two) + three]
                    value = x[walking[i], np.uint32(question >> 1)]
                    after = np.uint32(child(value, thresholds[place << one], left, question))
                    places[i], moved[i] = after, after != place
                    if large:
                        prefetch(address(nodes) + 16 * np.int64(after))
            kept = np.uint64(0)
            for i in range(count):
                row, reached = walking[i], places[i]
                leaves[row], walking[kept], places[kept] = reached, row, reached
                kept += moved[i]
            count = int(np.int64(kept))


@kernel(reads("i4"), reads("u1"), reads("i8"), reads("i4"), reads("f8"), writes("f8", 2))
def add_leaves(leaves: Any, wanted: Any, starts: Any, slots: Any, values: Any, out: Any) -> None:
    for row in range(len(leaves)):
        if wanted[row]:
            for entry in range(starts[leaves[row]], starts[leaves[row] + 1]):
                out[row, slots[entry]] += values[entry]
