"""What forests are made of, and the two kernels that read the data where it lies."""

from typing import NamedTuple

import numpy as np

from gpudds_kernels.arrays import Array, namespace
from gpudds_kernels.dispatch import kernels_for

BYTE_BINS = 255
"""The most bins of a feature that takes one byte. One more code stands for a missing value."""

NODE = np.dtype([("threshold", "f8"), ("left", "i4"), ("question", "i4")], align=True)
"""`question` is twice the feature, plus 1 if a missing value goes right. The right child follows the left.

A value above the threshold goes right. A leaf is its own left child, and sends everything there.
"""

FACTS = np.dtype([("loss", "f8"), ("weight", "f8"), ("rows", "i8")], align=True)
"""What a node's training rows came to. `loss` is their impurity, summed over rows and outputs."""


class Binning(NamedTuple):
    """Feature f has bins `first_bin[f]` to `first_bin[f + 1]`, and one or two planes of bytes likewise.

    A value's code is the number of the feature's cuts below it; a missing value's is the number of bins.
    """

    first_bin: np.ndarray
    first_plane: np.ndarray
    lows: np.ndarray
    highs: np.ndarray
    """The least and the greatest value that was seen in each bin."""
    cuts: np.ndarray
    """The upper edge of each bin. That of a feature's last bin is infinity."""


class Tree(NamedTuple):
    """Node i predicts `values[e]` for column `slots[e]`, for e from `starts[i]` to `starts[i + 1]`.

    The columns are the classes or the outputs. A class that the node's rows lack has no entry.
    """

    nodes: Array
    starts: Array
    slots: Array
    values: Array


def _as_floats(x: Array) -> Array:
    return x if x.dtype in (np.float32, np.float64) else x.astype(np.float64)


def bin_rows(x: Array, binning: Binning) -> Array:
    """The codes of a tile's rows: uint8 (planes, rows), beside `x`."""
    out = namespace(x).empty((int(binning.first_plane[-1]), len(x)), np.uint8)
    kernels_for(x, "bins").bin_rows(_as_floats(x), binning, out)
    return out


def packed(tree: Tree) -> Tree:
    """`tree` in plain types, which any device can hold. The two functions below take it so."""
    return tree._replace(nodes=tree.nodes.view(np.int32))


def find_leaves(x: Array, trees: list[Tree]) -> Array:
    """The leaf that each row reaches in each tree: int32 (trees, rows), beside `x`, as the trees are."""
    x, out = _as_floats(x), namespace(x).empty((len(trees), len(x)), np.int32)
    for number, tree in enumerate(trees):
        kernels_for(x, "forest").find_leaves(x, tree.nodes, out[number])
    return out


def add_predictions(x: Array, trees: list[Tree], wanted: Array | None, out: Array) -> None:
    """Add each tree's prediction, in order, to `out`: float64 (rows, columns), C-ordered, beside `x`.

    `wanted`, uint8 (trees, rows), limits each tree to the rows where it is not 0.
    """
    x, kernels, xp = _as_floats(x), kernels_for(x, "forest"), namespace(x)
    leaves, everything = xp.empty(len(x), np.int32), xp.ones(len(x), np.uint8)
    for number, tree in enumerate(trees):
        kernels.find_leaves(x, tree.nodes, leaves)
        kernels.add_leaves(leaves, everything if wanted is None else wanted[number], *tree[1:], out)
