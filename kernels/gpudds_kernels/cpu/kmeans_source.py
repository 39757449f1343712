"""Describe a matrix by run-time values, so that one compiled kernel serves every type and layout.

A source is an int64 array with a row of FIELDS for each column. Columns of the same type and row stride are
listed together as a run, whose first row has its WIDTH. An array is one run.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import types
from numba.extending import register_jitable

from gpudds_kernels.cpu.compiler import kernel, writes

ADDRESS, POSITION, ROW_STRIDE, COLUMN_STRIDE, WIDTH, CODE = range(FIELDS := 6)
"""A table's column stride is 0."""

DTYPES = [np.dtype(code) for code in ("f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")]
SINGLE, DOUBLE = 0, 1

_CODES = {np.dtype(bool): DTYPES.index(np.dtype("u1"))} | {dtype: k for k, dtype in enumerate(DTYPES)}


def _address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


def _table_source(vectors: Sequence[np.ndarray]) -> np.ndarray:
    runs = defaultdict(list)
    for position, vector in enumerate(vectors):
        runs[vector.strides[0], _CODES[vector.dtype]].append((_address(vector), position))
    rows = [(*column, stride, 0, len(run), code) for (stride, code), run in runs.items() for column in run]
    return np.array(rows, np.int64)


class Columns:
    """Aligned vectors of `KERNEL_DTYPES`, which the k-means kernels read in place as one matrix."""

    def __init__(self, vectors: Sequence[np.ndarray], rows: range | None = None, source: Any = None) -> None:
        self._vectors, self._rows = vectors, range(len(vectors[0])) if rows is None else rows
        self.shape = len(self._rows), len(vectors)
        self._source = _table_source(vectors) if source is None else source

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, rows: slice | np.ndarray) -> Any:
        """Consecutive rows are a view, and listed ones a float64 copy."""
        if isinstance(rows, slice):
            return Columns(self._vectors, self._rows[rows], self._source)
        places = rows + self._rows.start
        return np.array([vector[places] for vector in self._vectors], np.float64).T

    def __reduce__(self) -> tuple[Any, ...]:
        """The addresses hold only in this process."""
        return Columns, (self._vectors, self._rows)

    def source(self) -> np.ndarray:
        source = self._source.copy()
        source[:, ADDRESS] += self._rows.start * source[:, ROW_STRIDE]
        return source


@register_jitable
def describe_array(source: Any, start: int, row_stride: int, column_stride: int, code: int) -> None:
    for j in range(len(source)):
        source[j, ADDRESS], source[j, POSITION], source[j, CODE] = start + j * column_stride, j, code
        source[j, ROW_STRIDE], source[j, COLUMN_STRIDE], source[j, WIDTH] = (
            row_stride,
            column_stride,
            len(source),
        )


_describe_array = kernel(writes("i8", 2), *[types.int64] * 4)(describe_array)


def source_of(x: np.ndarray | Columns) -> np.ndarray:
    """The caller must keep `x` alive."""
    if isinstance(x, Columns):
        return x.source()
    _describe_array(
        source := np.empty((x.shape[1], FIELDS), np.int64), _address(x), *x.strides, _CODES[x.dtype]
    )
    return source
