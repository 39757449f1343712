"""Stream compaction: keep the elements above a threshold, in order."""

import numpy as np

import gpudds as gd


@gd.bsp.kernel
def compact(t, x, threshold, out, count):
    keep = x[t.rank] > threshold
    slot = t.scan(keep)
    if keep:
        out[slot] = x[t.rank]
    if t.rank == t.size - 1:
        count[0] = slot + keep


def above(x, threshold):
    """`x[x > threshold]`, for a NumPy or CuPy vector."""
    out, count = np.empty_like(x), np.zeros_like(x, np.int64, shape=1)
    compact.spawn(len(x))(x, threshold, out, count)
    return out[: int(count[0])]


if __name__ == "__main__":
    print(above(np.array([3, -1, 4, -1, 5]), 0))
    compact.explain()
