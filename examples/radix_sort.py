"""A radix sort: a stable `split` on each bit, from the lowest up."""

import numpy as np

import gpudds as gd


@gd.bsp.kernel
def sort_in_place(t, keys):
    key = keys[t.rank]
    assert key >= 0, "the keys must not be negative"
    remaining = t.reduce(key, "max")
    bit = 0
    while remaining > 0:
        t.split((key >> bit) & 1)
        remaining >>= 1
        bit += 1
    keys[t.rank] = key


def radix_sort(keys):
    """A sorted copy of a vector of integers, none of them negative."""
    keys = keys.copy()
    sort_in_place.spawn(len(keys))(keys)
    return keys


if __name__ == "__main__":
    print(radix_sort(np.array([170, 45, 75, 90, 2, 802, 2, 66])))
