"""The columns of a stream of rows. The first batch sets their number, and the first table their names."""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from gpudds.containers.conversion import local_data
from gpudds.containers.darray import Names
from gpudds.containers.dask_arrays import is_dask_array
from gpudds.containers.dlist import DList
from gpudds.containers.frames import as_table, check_columns_exist, is_frame, is_pandas, is_plain
from gpudds.containers.sparse.shards import is_sparse_matrix
from gpudds.runtime.sharded import Distributed
from gpudds_kernels.arrays import is_array

WAITING_VALUES = 1 << 18

SAFE_VALUE = np.float64(1e50)
"""No statistic's sums can overflow on smaller values."""


class Columns(NamedTuple):
    width: int
    names: Names
    ndim: int


def _described(batch: Any) -> tuple[Any, tuple[int, ...], Names]:
    if isinstance(batch, DList):
        raise TypeError("a batch must be an array or a table, not a DList")
    if isinstance(batch, Distributed) or is_dask_array(batch) or is_sparse_matrix(batch):
        return batch, batch.shape, getattr(batch, "names", None)
    if is_pandas(batch):
        return batch, batch.shape, tuple(batch.columns.tolist())
    if not is_array(batch) and is_frame(batch):
        table, one_column = as_table(batch)
        named = not one_column or getattr(batch, "name", None)
        return batch, table.shape[: 2 - one_column], tuple(table.columns) if named else None
    array = local_data(batch)[0]
    return array, array.shape, None


def matched(known: Columns | None, batch: Any) -> tuple[Any, Columns | None, Names]:
    """The batch, the stream's columns (or None if the batch is empty), and the batch's own column names."""
    batch, shape, names = _described(batch)
    own = Columns(prod(shape[1:]), names, len(shape))
    if known and shape not in ((0,), (0, 0)):
        if own.width != known.width:
            hint = "; pass one row as [row]" * (shape == (known.width,))
            raise ValueError(f"the batch has {own.width} columns, but the sketch has {known.width}{hint}")
        if known.names and names:
            check_columns_exist(known.names, names)
        known = known._replace(names=known.names or names)
    return batch, (known or own) if shape[0] else None, names


def rows_to_wait_for(columns: Columns | None) -> int:
    return max(WAITING_VALUES // columns.width, 2 * columns.width) if columns else 0


def is_safe(values: np.ndarray) -> bool:
    return not values.size or bool(values.min() > -SAFE_VALUE and values.max() < SAFE_VALUE)


def small_rows(columns: Columns | None, batch: Any, most: int) -> np.ndarray | None:
    """A float64 copy of a batch of up to `most` rows, unless it has anything that may be refused."""
    local = isinstance(batch, list) or (type(batch) is np.ndarray and batch.ndim) or is_pandas(batch)
    if not (columns and local and len(batch) <= most):
        return None
    rows, _, names = matched(columns, batch)
    if is_pandas(rows):
        if names != columns.names or not all(map(is_plain, rows.dtypes.tolist())):
            return None
        rows = rows.to_numpy()
    if rows.dtype.kind not in "biuf" or rows.ndim > 2 or not is_safe(rows):
        return None
    return rows.astype(np.float64).reshape(-1, columns.width)


def common(a: Columns | None, b: Columns | None) -> Columns | None:
    """The columns of two sketches that are to be merged."""
    if a is None or b is None:
        return a or b
    if a.width != b.width:
        raise ValueError(f"merged sketches must have as many columns, not {a.width} and {b.width}")
    if a.names and b.names and a.names != b.names:
        raise ValueError(
            f"merged sketches must have the same columns in order, not {list(a.names)} and {list(b.names)}"
        )
    return a if a.names or not b.names else b


def stored_columns(columns: Columns | None) -> dict[str, Any] | None:
    return columns._asdict() if columns else None


def restored_columns(stored: dict[str, Any] | None) -> Columns | None:
    return Columns(**stored) if stored else None
