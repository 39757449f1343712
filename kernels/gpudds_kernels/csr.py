"""Sparse rows on one device.

SciPy's and CuPy's own classes copy when rows are sliced, and CuPy's hold no integers, so shards keep the
three CSR arrays in this class, and users get them back in their library's.
"""

from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

import numpy as np

from gpudds_kernels.arrays import Array, Compressed, activated, device_of, is_cuda, namespace, to_device

MOST_COLUMNS = 2**31 - 1

SUM, LEAST, MOST = range(3)
"""The ways to fold a row or column into one value."""


class Csr(Compressed):
    """Row i has the values `data[indptr[i]:indptr[i + 1]]`, in the columns that `indices` gives.

    The arrays are contiguous and never written. `indices` is int32 and rises strictly within a row, and
    `indptr` is int64 and runs from 0 to `nnz`. Kernels rely on this: see `sparse_operations.canonical`.
    """

    ndim = 2

    def __init__(self, data: Array, indices: Array, indptr: Array, columns: int) -> None:
        self.data, self.indices, self.indptr = data, indices, indptr
        self.shape = (len(indptr) - 1, int(columns))
        self.dtype: np.dtype = data.dtype
        self.nnz = len(data)

    @classmethod
    def of(cls, matrix: Any) -> "Csr":
        """The arrays of a SciPy or CuPy CSR matrix, unchecked, and with no copy where their types allow."""
        xp = namespace(matrix.data)
        with activated(device_of(matrix.data)):
            stop = int(matrix.indptr[-1])
            indices = matrix.indices[:stop]
            if indices.dtype != np.int32:
                indices = indices.clip(-1, MOST_COLUMNS)  # So that a wild index does not wrap into range.
            return cls(
                xp.ascontiguousarray(matrix.data[:stop], matrix.dtype.newbyteorder("=")),
                xp.ascontiguousarray(indices, np.int32),
                xp.ascontiguousarray(matrix.indptr, np.int64),
                matrix.shape[1],
            )

    @classmethod
    def zeros(cls, shape: tuple[int, ...], dtype: Any) -> "Csr":
        return cls(np.empty(0, dtype), np.empty(0, np.int32), np.zeros(shape[0] + 1, np.int64), shape[1])

    @classmethod
    def stacked(cls, pieces: Sequence["Csr"]) -> "Csr":
        """The rows of `pieces`, which are on the current device, one after another."""
        if len(pieces) == 1:
            return pieces[0]
        join = namespace(pieces[0]).concatenate
        starts = np.cumsum([0, *(piece.nnz for piece in pieces)]).tolist()
        stops = [piece.indptr[1:] + start for piece, start in zip(pieces, starts, strict=False)]
        return cls(
            join([piece.data for piece in pieces]),
            join([piece.indices for piece in pieces]),
            join([pieces[0].indptr[:1], *stops]),
            pieces[0].shape[1],
        )

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> "Csr":
        """A run of rows, as a view."""
        start, stop, step = rows.indices(len(self))
        if step != 1:
            raise ValueError("only a run of sparse rows can be viewed; use sparse_operations.take_rows")
        if (start, stop) == (0, len(self)):
            return self
        with activated(device_of(self)):
            indptr = self.indptr[start : max(start, stop) + 1]
            entries = slice(int(indptr[0]), int(indptr[-1]))
            indptr = indptr - entries.start if entries.start else indptr
            return Csr(self.data[entries], self.indices[entries], indptr, self.shape[1])

    def __array__(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError("this operation takes dense arrays only; toarray() makes a sparse one dense")

    def with_data(self, data: Array) -> "Csr":
        """Other values in the same places."""
        return Csr(data, self.indices, self.indptr, self.shape[1])

    def on(self, device: str) -> "Csr":
        """These rows if `device` holds them, else a copy there."""
        if device_of(self) == device:
            return self
        data, indices, indptr = (to_device(array, device) for array in (self.data, self.indices, self.indptr))
        return Csr(data, indices, indptr, self.shape[1])

    def copy(self) -> "Csr":
        with activated(device_of(self)):
            return Csr(self.data.copy(), self.indices.copy(), self.indptr.copy(), self.shape[1])

    def matrix(self) -> Any:
        """A SciPy or CuPy CSR array that shares this memory. For CuPy, integers become float64."""
        indices, indptr = self.indices, self.indptr
        with activated(device_of(self)):
            if max(self.nnz, len(self)) > MOST_COLUMNS:
                indices = indices.astype(np.int64)
            indptr = indptr.astype(indices.dtype)
            if is_cuda(self.data):
                data = self.data.astype(np.float64) if self.dtype.kind in "iu" else self.data
                matrix = import_module("cupyx.scipy.sparse").csr_array(
                    (data, indices, indptr), shape=self.shape
                )
            else:
                # SciPy's constructor would copy a view of a much larger array.
                matrix = import_module("scipy.sparse").csr_array(self.shape, dtype=self.dtype)
                matrix.data, matrix.indices, matrix.indptr = self.data, indices, indptr
        matrix.has_canonical_format = True
        return matrix
