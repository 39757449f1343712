"""Sparse matrices as AnnData stores them: a group with the arrays data, indices and indptr."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from gpudds.containers.files.stored import Stored
from gpudds.containers.lazy import blocks, overlaps
from gpudds.runtime.sparse_tiles import COPIED_ENTRIES


class StoredSparse:
    """With `by_columns` (CSC), any run of rows takes a scan of the whole matrix."""

    def __init__(self, data: Stored, indices: Stored, indptr: Stored, shape: Any, by_columns: bool) -> None:
        self._data, self._indices, self._indptr, self.by_columns = data, indices, indptr, by_columns
        self.file, self.shape, self.nnz = data.file, tuple(map(int, shape)), data.shape[0]
        self.dtype = np.dtype(np.float32) if data.dtype == np.float16 else data.dtype
        if indptr.shape != (self.shape[by_columns] + 1,) or indices.shape != data.shape:
            raise ValueError(f"its sparse arrays do not fit the shape {self.shape}")

    def _lines(self, start: int, stop: int) -> Any:
        from scipy.sparse import csr_array

        with self.file.reading():
            ends = self._indptr.read(start, stop + 1).astype(np.int64)
            if ends[0] < 0 or ends[-1] > self.nnz or (np.diff(ends) < 0).any():
                raise ValueError("its sparse indptr is out of order")
            data, indices = (each.read(int(ends[0]), int(ends[-1])) for each in (self._data, self._indices))
            shape = stop - start, self.shape[not self.by_columns]
            lines = csr_array((data.astype(self.dtype, copy=False), indices, ends - ends[0]), shape)
            lines.check_format()
        return lines

    def read(self, start: int, stop: int) -> Any:
        from scipy.sparse import vstack

        if not self.by_columns:
            return self._lines(start, stop)
        step = max(COPIED_ENTRIES * self.shape[1] // max(self.nnz, 1), 1)
        return vstack([self._lines(a, b)[:, start:stop] for a, b in blocks(0, self.shape[1], step)]).T.tocsr()


class SparseRows:
    """A lazy sparse shard: a run of rows from each of some stored matrices."""

    def __init__(self, runs: Sequence[tuple[Any, int, int]], columns: int, dtype: np.dtype) -> None:
        self._runs, self._stops = runs, list(accumulate(stop - start for _, start, stop in runs))
        self.shape, self.dtype = (self._stops[-1] if runs else 0, columns), dtype
        self.nnz = sum(stored.nnz * (stop - start) // stored.shape[0] for stored, start, stop in runs)

    def __getitem__(self, rows: slice) -> Any:
        from scipy.sparse import csr_array, vstack

        start, stop, step = rows.indices(self.shape[0])
        if step != 1:
            return self[:][rows]
        pieces = [
            self._runs[k][0].read(self._runs[k][1] + a, self._runs[k][1] + b).astype(self.dtype, copy=False)
            for k, a, b in overlaps(self._stops, start, stop)
        ] or [csr_array((0, self.shape[1]), dtype=self.dtype)]
        return pieces[0] if len(pieces) == 1 else vstack(pieces, "csr")
