"""Rearrange sparse rows, by SciPy."""

import numpy as np

from gpudds_kernels.csr import Csr


def take_rows(x: Csr, rows: np.ndarray) -> Csr:
    return Csr.of(x.matrix()[rows])


def take_columns(x: Csr, columns: np.ndarray) -> Csr:
    taken = x.matrix()[:, columns]
    if (np.diff(columns) < 0).any():
        taken.has_sorted_indices = False
        taken.sort_indices()
    return Csr.of(taken)


def transposed(x: Csr) -> Csr:
    return Csr.of(x.matrix().tocsc().T)


def expanded(x: Csr) -> np.ndarray:
    return x.matrix().toarray()


def entry_rows(x: Csr) -> np.ndarray:
    return np.repeat(np.arange(len(x)), np.diff(x.indptr))


def per_entry(x: Csr, axis: int, vector: np.ndarray) -> np.ndarray:
    return np.repeat(vector, np.diff(x.indptr)) if axis else vector.take(x.indices, mode="wrap")
