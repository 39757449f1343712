"""A stable argsort made of NumPy's unstable sorts, which use vector registers and are five times as fast."""

import numpy as np

LEAST_VALUES = 1 << 11
LEAST_LANE = 16


def stable_order(x: np.ndarray, axis: int) -> np.ndarray:
    length = x.shape[axis]
    by_radix = x.itemsize <= 2
    if by_radix or x.dtype.kind == "c" or x.size < LEAST_VALUES or not LEAST_LANE <= length < 1 << 31:
        return x.argsort(axis, kind="stable")
    lanes = np.ascontiguousarray(x.swapaxes(axis, -1))
    order, ordered = lanes.argsort(), np.sort(lanes)
    before, after = ordered[..., :-1], ordered[..., 1:]
    rises = (before != after) & (before == before)  # The NaNs, which sort last, are one run.
    if not rises.all():
        # With its run's number in the high bits, each position sorts within its run of equal values.
        runs = rises.astype(np.int64)
        np.cumsum(runs, axis=-1, out=runs)
        order[..., 1:] |= np.left_shift(runs, 32, out=runs)
        order.sort()
        order &= (1 << 32) - 1
    return order.swapaxes(axis, -1)
