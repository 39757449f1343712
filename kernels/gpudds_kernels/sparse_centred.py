"""The centred `operations`, for sparse rows on either device.

Full columns are taken out as a dense block, a run of rows at a time, and go to the dense kernels. The others
are centred implicitly, after their sums. That is safe while a column is at most half full: by Cauchy-Schwarz,
its mean then accounts for at most half of its sum of squares, so one bit cancels.
"""

from collections.abc import Iterator

import numpy as np

from gpudds_kernels import operations
from gpudds_kernels import sparse_operations as sparse
from gpudds_kernels.arrays import Array, device_of, namespace, to_device, to_host
from gpudds_kernels.csr import Csr

SAFE_SHARE = 0.5

GRAM_SHARE = 0.2
"""In a Gram matrix, a column that is fuller than this also costs less as a dense one."""

BLOCK_VALUES = {"cpu": 1 << 20, "cuda": 1 << 24}
"""The size of a dense block."""


def _runs(x: Csr, width: int, least_values: int) -> Iterator[slice]:
    """Runs of rows with a block's worth of values, or with as many as the result that each run adds to."""
    values = max(BLOCK_VALUES[device_of(x).partition(":")[0]], least_values)
    height = max(values // width, 1) if width else max(len(x), 1)
    return (slice(start, start + height) for start in range(0, len(x), height))


def _parts(x: Csr, full: np.ndarray, least_values: int) -> Iterator[tuple[slice, Csr, Array | None]]:
    """Runs of rows, each without its `full` columns, and with those as a dense block if there are any."""
    split = operations._kernels(x.data, "sparse_gram").split
    for rows in _runs(x, len(full), least_values):
        yield (rows, *split(x[rows], full)) if len(full) else (rows, x[rows], None)


def _column_sums(x: Csr, weights: Array | None) -> np.ndarray:
    if weights is None:
        return to_host(sparse.totals(x, 0, np.dtype(np.float64)))
    return to_host(sparse.multiply_transposed(x, weights[:, None]))[:, 0]


def _fuller_than(share: float, x: Csr, weights: Array | None = None) -> np.ndarray:
    full = to_host(sparse.lengths(x, 0)) > share * len(x)
    if weights is not None:
        stored = x.with_data(namespace(x).ones(x.nnz, bool))
        full |= _column_sums(stored, weights) > SAFE_SHARE * float(weights.sum())
    return np.flatnonzero(full)


def _to_centre_exactly(x: Csr, origin: np.ndarray) -> np.ndarray:
    """The full columns. A few with an origin join them: they may be full among the rows that have weight."""
    full, shifted = _fuller_than(SAFE_SHARE, x), np.flatnonzero(origin)
    return np.union1d(full, shifted) if len(shifted) <= 2 * x.nnz // len(x) + 8 else full


def _except(columns: np.ndarray, vector: np.ndarray) -> np.ndarray:
    rest = vector.astype(np.float64)
    rest[columns] = 0.0
    return rest


def _count(x: Csr, weights: Array | None) -> float:
    return len(x) if weights is None else float(weights.sum())


def shifted_gram(x: Csr, origin: np.ndarray, weights: Array | None) -> tuple[np.ndarray, np.ndarray]:
    xp, p, kernels = namespace(x), x.shape[1], operations._kernels(x.data, "sparse_gram")
    full = _fuller_than(GRAM_SHARE, x, weights)
    sums, gram, cross = xp.zeros(p), xp.zeros((p, p)), xp.zeros((p, len(full)))
    block_sums, block_gram = np.zeros(len(full)), np.zeros((len(full), len(full)))
    for rows, rest, block in _parts(x, full, p * len(full)):
        own = None if weights is None else weights[rows]
        if block is not None:
            more_sums, more_gram = operations.shifted_gram(block, origin[full], own)
            block_sums += more_sums
            block_gram += more_gram
        if rest.nnz:
            kernels.add_lower_gram(rest, own, sums, gram)
        if rest.nnz and block is not None:
            block -= to_device(origin[full], device_of(x))
            cross += sparse.multiply_transposed(rest, block if own is None else block * own[:, None])
    kernels.mirror_lower(gram)
    sums, gram, cross = map(to_host, (sums, gram, cross))
    sums[full], cross[full] = block_sums, block_gram
    gram[:, full], gram[full] = cross, cross.T
    if (shift := _except(full, origin)).any():
        half = np.outer(shift, sums - 0.5 * _count(x, weights) * shift)
        gram -= half + half.T
        sums -= _count(x, weights) * shift
    return sums, gram


def shifted_squares(x: Csr, origin: np.ndarray, weights: Array | None) -> tuple[np.ndarray, np.ndarray]:
    full = _fuller_than(SAFE_SHARE, x, weights)
    found = np.zeros((2, x.shape[1]))
    for rows, rest, block in _parts(x, full, x.shape[1]):
        own, values = None if weights is None else weights[rows], rest.data.astype(np.float64, copy=False)
        found[0] += _column_sums(rest, own)
        # Weighted first, so that a huge value of no weight does not overflow.
        squares = values * (values if own is None else values * sparse.per_entry(rest, 1, own))
        found[1] += _column_sums(rest.with_data(squares), None)
        if block is not None:
            found[:, full] += operations.shifted_squares(block, origin[full], own)
    (sums, squares), shift = found, _except(full, origin)
    moved = _count(x, weights) * shift
    return sums - moved, squares + shift * (moved - 2 * sums)


def project(x: Csr, origin: np.ndarray, offset: np.ndarray, matrix: np.ndarray, out: Array) -> None:
    if not out.size:
        return
    full = _to_centre_exactly(x, origin)
    right, shift = (to_device(a, device_of(x)) for a in (matrix, _except(full, origin + offset) @ matrix))
    with np.errstate(all="ignore"):
        for rows, rest, block in _parts(x, full, matrix.size):
            sparse.multiply(rest, right, scores := out[rows])
            scores -= shift
            if block is not None:
                more = namespace(x).empty(scores.shape)
                operations.project(block, origin[full], offset[full], matrix[full], more)
                scores += more


def cross_product(x: Csr, origin: np.ndarray, offset: np.ndarray, y: Array) -> np.ndarray:
    full, sums = _to_centre_exactly(x, origin), to_host(namespace(y).ones(len(y)) @ y)
    total = np.outer(-_except(full, origin + offset), sums)
    for rows, rest, block in _parts(x, full, total.size):
        total += to_host(sparse.multiply_transposed(rest, y[rows]))
        if block is not None:
            total[full] += operations.cross_product(block, origin[full], offset[full], y[rows])
    return total


def transformed_gram(
    x: Csr, origin: np.ndarray, offset: np.ndarray, matrix: np.ndarray, solve: bool, weights: Array | None
) -> np.ndarray:
    """The transformed rows are dense whatever the data, so this works on a block of them at a time."""
    p, k = matrix.shape
    gram = np.zeros((k, k))
    for rows in _runs(x, p, 2 * p * p):
        part, own = x[rows], None if weights is None else weights[rows]
        if solve:
            gram += operations.transformed_gram(sparse.expanded(part), origin, offset, matrix, True, own)
        else:
            project(part, origin, offset, matrix, scores := namespace(x).empty((len(part), k)))
            gram += operations.shifted_gram(scores, np.zeros(k), own)[1]
    return gram
