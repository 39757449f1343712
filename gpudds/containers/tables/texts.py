"""Arrow's arrays of text or bytes, as the kernels read them."""

from typing import Any

import numpy as np

from gpudds.containers.tables.arrow import own_values, pa, packed, pc, plain_dtypes, unpacked
from gpudds_kernels.dispatch import kernels_on

LEAST_OWN_TEXTS = 256
"""Arrow is the slower by the text, and the quicker to start."""


def kernels() -> Any:
    return kernels_on("cpu", "texts")


def is_text(kind: Any) -> bool:
    return pa.types.is_large_string(kind) or pa.types.is_large_binary(kind)


def offsets_and_bytes(array: Any) -> tuple[np.ndarray, np.ndarray]:
    """The array has at least one row."""
    offsets, data = own_values(array, np.int64, 1), np.frombuffer(array.buffers()[2] or b"", np.uint8)
    return offsets if offsets.flags.aligned else offsets.copy(), data if len(data) >= 8 else np.resize(
        data, 8
    )


def taken(array: Any, positions: np.ndarray) -> Any:
    """The values of an array of any type at int64 `positions`, which are in range."""
    if array.type.id in plain_dtypes() and not array.null_count:
        return pa.array(array.to_numpy().take(positions))
    if len(positions) < LEAST_OWN_TEXTS or not is_text(array.type):
        return array.take(positions)
    offsets, data = offsets_and_bytes(array)
    new_offsets = pa.allocate_buffer(8 * len(positions) + 8)
    kernels().gather_offsets(offsets, positions, ends := np.frombuffer(new_offsets, np.int64))
    new_data = pa.allocate_buffer(int(ends[-1]) + kernels().MOVED_BYTES)
    kernels().gather_bytes(offsets, data, positions, ends, np.frombuffer(new_data, np.uint8))
    valid = packed(unpacked(array.is_valid()).take(positions)).buffers()[1] if array.null_count else None
    return pa.Array.from_buffers(array.type, len(positions), [valid, new_offsets, new_data[: int(ends[-1])]])


def text_order(array: Any) -> np.ndarray:
    """The positions of texts, none of them null, in sorted order. Most differ soon after a common start."""
    if len(array) < LEAST_OWN_TEXTS:
        return pc.array_sort_indices(array).to_numpy().view(np.int64)
    words = kernels().leading_words(*offsets_and_bytes(array))
    ordered = words.take(order := words.argsort())
    if (ties := ordered[1:] == ordered[:-1]).any():
        positions = order[tied := np.append(ties, False) | np.append(False, ties)]
        order[tied] = positions.take(pc.array_sort_indices(taken(array, positions)).to_numpy().view(np.int64))
    return order
