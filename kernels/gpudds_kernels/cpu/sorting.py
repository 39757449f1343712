"""Sorts, made of NumPy's sort of plain values, which uses vector registers."""

import numpy as np

LEAST_VALUES = 1 << 11
LEAST_LANE = 16


def sorted_along(x: np.ndarray, axis: int) -> np.ndarray:
    lanes = x.copy("C" if axis else "F")  # NumPy would copy a strided lane out, and back again.
    lanes.sort(axis)
    return lanes


def _keys(lanes: np.ndarray) -> np.ndarray:
    """New integers in the values' order. The two zeros are equal, and so are the NaNs, which come last."""
    if lanes.dtype.kind != "f":
        return lanes.astype(lanes.dtype.newbyteorder("="))
    with np.errstate(invalid="ignore"):
        keys = (lanes + 0.0).view(f"i{lanes.itemsize}")
    most, signs = np.iinfo(keys.dtype).max, keys >> (8 * keys.itemsize - 1)
    signs &= most
    keys ^= signs
    if (missing := np.isnan(lanes)).any():
        keys[missing] = most
    return keys


def _settle(lanes: np.ndarray, order: np.ndarray, alike: np.ndarray) -> None:
    """Sort the places that are `alike` with a neighbour by their values. They are nearly in order already."""
    doubtful = np.append(alike, False)
    doubtful[1:] |= alike
    slots, flat = np.flatnonzero(doubtful), order.reshape(-1)
    places, starts = flat[slots], slots // order.shape[-1] * order.shape[-1]
    flat[slots] = places[np.lexsort((lanes.reshape(-1)[starts + places], starts))]


def stable_order(x: np.ndarray, axis: int) -> np.ndarray:
    """Each value's leading bits and its position share one word, and the words are sorted."""
    length = x.shape[axis]
    if x.itemsize not in (4, 8) or x.dtype.kind == "c" or x.size < LEAST_VALUES or length < LEAST_LANE:
        return x.argsort(axis, kind="stable")
    lanes = np.ascontiguousarray(x.swapaxes(axis, -1))
    keys, place_bits = _keys(lanes), (length - 1).bit_length()
    keys -= keys.min()  # It may wrap around, and is then right as an unsigned number.
    words = keys.view(f"u{keys.itemsize}")
    bits = int(words.max()).bit_length() + place_bits
    words = words.astype(np.uint32 if bits <= 32 else np.uint64, copy=False)
    if bits > 64:
        words >>= bits - 64
    words <<= place_bits
    words |= np.arange(length, dtype=words.dtype)
    words.sort()
    if bits > 64:
        alike = (words.reshape(-1)[1:] ^ words.reshape(-1)[:-1]) < 1 << place_bits
    words &= (1 << place_bits) - 1
    order = words.view(np.int64) if bits > 32 else words.astype(np.int64)
    if bits > 64:
        _settle(lanes, order, alike)
    return order.swapaxes(axis, -1)
