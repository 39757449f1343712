"""What a growing tree reads and writes. The grower allocates nothing, and so counts no references."""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from gpudds_kernels.cpu.compiler import reads, writes
from gpudds_kernels.forest_operations import FACTS, NODE

GINI, ENTROPY, SQUARED, POISSON, ABSOLUTE = range(5)

BAG, FEATURES = 64, 65
"""The purposes of a forest's draws, clear of those in `common.philox`. Stored seeds depend on them."""

WEIGHT, COUNT, CHANNELS = 0, 1, 2
"""A bin holds its rows' weight, their number, and then a sum for each channel.

The channels are the classes that the node's rows have, or the outputs.
"""

NARROW = 4
"""The size of a bin with one or two channels, which is filled by one vector addition for each row."""

SCREENED_ROWS = 64

PENDING = np.dtype(
    [(name, "i8") for name in ("node", "start", "stop", "depth", "feature", "last_bin", "next_bin")]
    + [("missing_left", "i8")]
    + [(name, "f8") for name in ("gain", "lower", "upper", "middle")],
    align=True,
)
"""A node's run of rows, the bounds on its value, and its best split, which is not yet made."""


class Rules(NamedTuple):
    criterion: int
    slots: int
    """The number of classes, over all outputs, or else of outputs."""
    max_features: int
    max_depth: int
    max_leaves: int
    """0 for any number."""
    least_split: int
    least_leaf: int
    bounded: int
    """Whether any feature has a monotonic constraint."""
    least_weight: float
    least_gain: float


class Training(NamedTuple):
    codes: Any
    first_plane: Any
    first_bin: Any
    lows: Any
    highs: Any
    targets: Any
    """(rows, outputs). A class is given by its slot."""
    directions: Any
    """Each feature's monotonic constraint."""


class Scratch(NamedTuple):
    """The first five have `NARROW` values, or a value, or one for each output, for each of a node's rows."""

    payloads: Any
    spare: Any
    links: Any
    amounts: Any
    channels: Any
    histogram: Any
    seen: Any
    occupied: Any
    heads: Any
    totals: Any
    left: Any
    terms: Any
    channel_of: Any
    slot_of: Any
    features: Any
    pending: Any
    few_codes: Any


class Grown(NamedTuple):
    nodes: Any
    facts: Any
    starts: Any
    slots: Any
    values: Any


class Summary(NamedTuple):
    """A node's rows in sum. Its channels' sums are in `Scratch.totals`."""

    size: int
    weight: float
    loss: float
    channels: int
    stride: int
    shift: float


RULES = types.NamedTuple([types.int64] * 8 + [types.float64] * 2, Rules)
TRAINING = types.NamedTuple(
    [reads("u1", 2), reads("i8"), reads("i8"), reads("f8"), reads("f8"), reads("f8", 2), reads("i8")],
    Training,
)
_SCRATCH: tuple[Any, ...] = (
    *("f8", "u4", "i4", "f8", "u4"),
    *("f8", "u1", "u4", "i4"),
    *("f8", "f8", "f8", "i4", "i4"),
    *("i4", PENDING, "f8"),
)
_GROWN: tuple[Any, ...] = (NODE, FACTS, "i8", "i4", "f8")
SCRATCH = types.NamedTuple([writes(dtype) for dtype in _SCRATCH], Scratch)
GROWN = types.NamedTuple([writes(dtype) for dtype in _GROWN], Grown)


def _aligned_zeros(size: int, dtype: Any) -> np.ndarray:
    raw = np.zeros(size * np.dtype(dtype).itemsize + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + len(raw) - 64].view(dtype)


def new_scratch(training: Training, rules: Rules, rows: int) -> Scratch:
    """Room to grow trees on up to `rows` distinct rows each. A tree leaves it ready for the next."""
    bins, cells = int(np.diff(training.first_bin).max()) + 1, rows * training.targets.shape[1]
    sizes = (
        *(NARROW * rows, rows, rows, cells, cells),
        *(bins * (rules.slots + NARROW), bins + 64, bins + 16, bins),
        *[rules.slots + 1] * 5,
        *(len(training.directions), rows + 2, SCREENED_ROWS),
    )
    return Scratch(*map(_aligned_zeros, sizes, _SCRATCH))


def new_grown(nodes: int, entries: int) -> Grown:
    sizes = nodes, nodes, nodes + 1, entries, entries
    return Grown(*(np.empty(size, dtype) for size, dtype in zip(sizes, _GROWN, strict=True)))
