"""Turn what users pass into a numeric array in this process, or say what is wrong with it."""

import sys
from collections.abc import Hashable, Sequence
from numbers import Number
from typing import Any

import numpy as np

from gpudds.containers.darray import Names
from gpudds.containers.dlpack import from_tensor, like_tensor
from gpudds.containers.frames import frame_rows, is_frame, like_frame
from gpudds_kernels.arrays import Array, device_of, is_array, is_cuda, to_device


def describe_place(index: Sequence[int], names: Names = None) -> str:
    """Words for an element's position. Rows count from 0."""
    if len(index) > 2:
        return f"index {tuple(map(int, index))}"
    column = int(index[1]) if len(index) == 2 else 0
    return f"row {index[0]}, column {names[column] if names else column!r}"


def _unmasked(data: Any) -> np.ndarray:
    if np.ma.is_masked(data):
        place = describe_place(np.unravel_index(data.mask.argmax(), data.shape or (1,)))
        raise ValueError(f"the data has a masked value at {place}; fill or drop the masked rows first")
    return np.asarray(data)


def _numbers_from_objects(objects: np.ndarray) -> np.ndarray:
    for index, value in np.ndenumerate(objects):
        if isinstance(value, list | tuple | np.ndarray):
            raise ValueError(f"the data is ragged: it has a sequence at {describe_place(index)}")
        if value is not None and (not isinstance(value, Number | np.bool_) or isinstance(value, complex)):
            raise TypeError(f"the data is not real and numeric: it has {value!r} at {describe_place(index)}")
    return objects.astype(np.float64)


def _from_sequence(data: Any) -> np.ndarray:
    masked = sys.modules.get("numpy.ma")
    listed = isinstance(data, list | tuple)
    if masked and listed and any(issubclass(kind, masked.MaskedArray) for kind in set(map(type, data))):
        return _unmasked(masked.array(data))
    try:
        return np.asarray(data)
    except ValueError as error:
        if "inhomogeneous" not in str(error):
            raise
        raise ValueError("the data is ragged: its rows do not all have the same length") from error


def _as_local_array(data: Any) -> Array:
    if hasattr(data, "__dask_graph__"):  # Its `__array__` would drop a mask.
        data = data.compute()
    if type(data) is np.ndarray or is_cuda(data):
        return data
    if isinstance(data, np.ndarray):
        return _unmasked(data)
    if hasattr(data, "__dlpack_device__"):
        return from_tensor(data)
    if hasattr(data, "tocsr"):
        raise TypeError(
            "this function does not take sparse data; data.toarray() makes it dense, if that fits"
        )
    return _from_sequence(data)


def local_data(data: Any, columns: Sequence[Hashable] | None = None) -> tuple[Any, Names]:
    """`data` as an array or a table's lazy rows, with no copy where possible, and its column names.

    `columns` picks a table's columns by name; it is ignored for data that has no names.
    """
    if not is_array(data) and is_frame(data):
        return frame_rows(data, columns)
    array = _as_local_array(data)
    if array.ndim == 0:
        raise TypeError(f"the data must be an array, a list or a table, not {type(data).__name__}")
    if array.dtype.kind in "OSUT":
        # A list with one text column becomes all text in NumPy, so look at the original values.
        array = _numbers_from_objects(np.asarray(data, object))
    if array.dtype.kind not in "biufc":
        raise TypeError(f"the data is not numeric: it holds {array.dtype}")
    return array, None


def like_input(original: Any, values: Array, names: Sequence[str]) -> Any:
    """A per-row result, as the kind of thing that the user passed."""
    if is_array(original):
        return to_device(values, device_of(original))
    if hasattr(type(original), "tocsr"):
        return to_device(values, device_of(getattr(original, "data", None)))
    if is_frame(original):
        return like_frame(original, values, names)
    return like_tensor(original, values) if hasattr(original, "__dlpack_device__") else values
