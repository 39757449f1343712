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
from gpudds_kernels.dispatch import kernels_for

SAFE_SHARE = 0.5

GRAM_SHARE = 0.2
"""In a Gram matrix, a column that is fuller than this also costs less as a dense one."""

BLOCK_VALUES = {"cpu": 1 << 20, "cuda": 1 << 24}
"""The size of a dense block."""


def _runs(x: Csr, width: int, least_values: int) -> Iterator[slice]:
    """Runs of rows with a block's worth of values, or with as many as the result that each run adds to."""
    values = max(BLOCK_VALUES[device_of(x).partition(":")[0]], least_values)
    height = max(values // width, 1)
    return (slice(start, start + height) for start in range(0, len(x), height))


def _blocks(x: Csr, full: np.ndarray, least_values: int = 0) -> Iterator[tuple[slice, Array]]:
    """Runs of rows, each with its `full` columns as a dense float64 block. No columns give no runs."""
    if len(full):
        slots = np.full(x.shape[1], len(full), np.int32)  # The others go to a spare column.
        slots[full] = np.arange(len(full))
        for rows in _runs(x, len(full), least_values):
            yield rows, kernels_for(x.data, "sparse_gram").dense_block(x[rows], slots, len(full))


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
    """The columns whose origin is not zero. Where those are too many to be medians, the full ones among them.

    An offset is of the size of its column's spread, so it never needs this.
    """
    shifted = np.flatnonzero(origin)
    if len(shifted) <= 2 * x.nnz // len(x) + 8:
        return shifted
    return np.intersect1d(shifted, _fuller_than(SAFE_SHARE, x))


def _except(columns: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A copy of `values`, which has an item or a row for each column, with zeros for `columns`."""
    rest = values.astype(np.float64)
    rest[columns] = 0.0
    return rest


def _count(x: Csr, weights: Array | None) -> float:
    return len(x) if weights is None else float(weights.sum())


def shifted_gram(x: Csr, origin: np.ndarray, weights: Array | None) -> tuple[np.ndarray, np.ndarray]:
    xp, p, kernels = namespace(x), x.shape[1], kernels_for(x.data, "sparse_gram")
    full = _fuller_than(GRAM_SHARE, x, weights)
    sums, gram, cross = xp.zeros(p), xp.zeros((p, p)), xp.zeros((p, len(full)))
    block_sums, block_gram = np.zeros(len(full)), np.zeros((len(full), len(full)))
    others = _except(full, np.ones(p)) > 0
    if not len(full) and x.nnz:
        kernels.add_lower_gram(x, weights, sums, gram)
    for rows, block in _blocks(x, full, p * len(full)):
        own = None if weights is None else weights[rows]
        more_sums, more_gram = operations.shifted_gram(block, origin[full], own)
        block_sums += more_sums
        block_gram += more_gram
        if (rest := kernels.only_columns(x[rows], others)).nnz:
            kernels.add_lower_gram(rest, own, sums, gram)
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


def _stored_squares(x: Csr, weights: Array | None) -> tuple[np.ndarray, np.ndarray]:
    if weights is None:
        found = kernels_for(x.data, "sparse_folds").deviations(x, 0, namespace(x).zeros(x.shape[1]))
        return to_host(found[1]), to_host(found[2])
    # Weighted first, so that a huge value of no weight does not overflow.
    weighted = x.data * sparse.per_entry(x, 1, weights)
    return _column_sums(x.with_data(weighted), None), _column_sums(x.with_data(weighted * x.data), None)


def shifted_squares(x: Csr, origin: np.ndarray, weights: Array | None) -> tuple[np.ndarray, np.ndarray]:
    full, moved = _fuller_than(SAFE_SHARE, x, weights), _count(x, weights) * origin
    sums, squares = _stored_squares(x, weights)
    found = np.stack([sums - moved, squares + origin * (moved - 2 * sums)])
    found[:, full] = 0.0
    for rows, block in _blocks(x, full):
        found[:, full] += operations.shifted_squares(
            block, origin[full], None if weights is None else weights[rows]
        )
    return found[0], found[1]


def project(x: Csr, origin: np.ndarray, offset: np.ndarray, matrix: np.ndarray, out: Array) -> None:
    if not out.size:
        return
    full = _to_centre_exactly(x, origin)
    rest = _except(full, matrix) if len(full) else matrix
    with np.errstate(all="ignore"):
        sparse.multiply(x, to_device(rest, device_of(x)), out)
        out -= to_device((origin + offset) @ rest, device_of(x))
        for rows, block in _blocks(x, full):
            more = namespace(x).empty((len(block), matrix.shape[1]))
            operations.project(block, origin[full], offset[full], matrix[full], more)
            out[rows] += more


def cross_product(x: Csr, origin: np.ndarray, offset: np.ndarray, y: Array) -> np.ndarray:
    full, total = _to_centre_exactly(x, origin), to_host(sparse.multiply_transposed(x, y))
    total -= np.outer(origin + offset, to_host(namespace(y).ones(len(y)) @ y))
    total[full] = 0.0
    for rows, block in _blocks(x, full):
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
