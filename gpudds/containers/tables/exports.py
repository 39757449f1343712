"""Arrow's tables as NumPy's matrices, and as the tables of other libraries."""

from functools import cache
from typing import Any

import numpy as np

from gpudds.containers.frames import pandas_columns
from gpudds.containers.tables.arrow import LEAST_THREADED_VALUES, Kinds, kinds_of, pa, plain_dtypes
from gpudds.runtime.errors import require


@cache
def _whole_ids() -> set[int]:
    return {pa.from_numpy_dtype(code).id for code in "?bhiqBHIQ"}


def _matrix_if_alike(table: Any, kinds: Kinds, small: bool) -> np.ndarray | None:
    """A copy, if all columns are integers or floats of one type, and Arrow's own would be no quicker."""
    if len(ids := {kind.id for kind in kinds.values()}) > 1 or (dtype := plain_dtypes().get(*ids)) is None:
        return None
    if not len(table) or not (small or table.column(0).num_chunks == 1):
        return None
    if not (small and dtype.kind == "f") and any(column.null_count for column in table.columns):
        return None
    return as_matrix(table, dtype)


def as_matrix(table: Any, dtype: np.dtype) -> np.ndarray:
    """Some rows of columns that all hold `dtype`. It takes one call, where a loop would hold the GIL."""
    batches = (table if table.column(0).num_chunks <= 2 else table.combine_chunks()).to_batches()
    pieces = [b.to_tensor(dtype.kind == "f", row_major=False).to_numpy().T for b in batches if len(b)]
    return (pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis=1)).T


def from_table(table: Any, library: str, kinds: Kinds | None = None) -> Any:
    """`kinds` saves looking into the table's schema."""
    if library == "pyarrow":
        return table
    if library == "polars":
        return require("polars", "dev").from_arrow(table)
    pandas, kinds = require("pandas", "io"), kinds or kinds_of(table.schema)
    small = len(table) * len(kinds) < LEAST_THREADED_VALUES
    if (values := _matrix_if_alike(table, kinds, small)) is not None:
        return pandas.DataFrame(values, columns=pandas_columns(tuple(kinds)), copy=False)
    frame = table.to_pandas(use_threads=not small)
    for name, kind in kinds.items():
        # By default these would become floats, which cannot hold 64-bit ids.
        if kind.id in _whole_ids() and (column := table[name]).null_count:
            nullable = pandas.array(np.empty(0, kind.to_pandas_dtype())).dtype
            frame[name] = nullable.__from_arrow__(column)
    return frame
