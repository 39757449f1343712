"""A few leading axes from products with the data alone, with no columns x columns matrix."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpudds.bsp.mapping import map_merge, merge_tiles
from gpudds.containers.observations import Observations
from gpudds.containers.weights import weighted_shards
from gpudds.linalg.axes import Axes, Standard, right_pairs, settle_signs
from gpudds.linalg.scatter import LEAST_EIGENVALUE, UnitGram, column_norms
from gpudds.runtime.errors import GpuddsError
from gpudds.summaries.centre import Centre
from gpudds.summaries.moments import add_sums
from gpudds.summaries.weighted import weighted_tiles
from gpudds_kernels.arrays import namespace
from gpudds_kernels.operations import cross_product, project, shifted_gram

LARGEST_DIRECT = 2000
"""Up to this length, the short side's Gram matrix and its eigenvalues cost less than a slow iteration."""

RESIDUAL = 1e-10
"""A residual below this share of its eigenvalue proves that eigenvalue right to the same share."""

ROUNDING = 5e-14
"""No residual can be asked to fall below this share of the products that it is made from."""

BASIS_VALUES = 1 << 24
"""The basis restarts at about this many values, but holds between 4 and 16 blocks."""

MOST_PASSES = 2000

Operator = Callable[[np.ndarray], np.ndarray]


class Search(NamedTuple):
    seed: int = 0
    oversamples: int = 10
    iterations: int = 7
    """The randomized method's power steps."""
    residual: float = RESIDUAL


def _block(count: int) -> int:
    """Whole vectors of the kernels. A block wider than `count` finds every copy of a repeated value."""
    return (count + 10) // 8 * 8


def can_iterate(rows: Observations, count: int) -> bool:
    return 6 * _block(count) <= rows.p


def worth_iterating(rows: Observations, count: int) -> bool:
    short = min(rows.n, rows.p)
    if rows.sparse and rows.p > max(rows.n, LARGEST_DIRECT):  # The direct route would work on every zero.
        return short > LARGEST_DIRECT // 4 and 10 * count <= short
    return short > LARGEST_DIRECT and 40 * count <= short


def _shard_product(centre: Centre, matrix: np.ndarray, back: bool, shard: Any, first_row: int) -> Any:
    """With Y the centred rows times `matrix`: the centred rows' transpose times Y if `back`, else Y'Y."""

    def product(tile: Any, weights: Any) -> np.ndarray:
        scores = namespace(tile).empty((len(tile), matrix.shape[1]))
        project(tile, centre.origin, centre.offset, matrix, scores)
        if not back:
            return shifted_gram(scores, np.zeros(matrix.shape[1]), weights)[1]
        if weights is not None:
            scores *= weights[:, None]
        return cross_product(tile, centre.origin, centre.offset, scores)

    pieces = weighted_tiles(shard, scratch_columns=matrix.shape[1], min_rows=4 * matrix.shape[1])
    return merge_tiles((product(*piece) for piece in pieces), add_sums)


def _less(vectors: np.ndarray, *bases: np.ndarray) -> np.ndarray:
    for basis in bases:
        vectors = vectors - basis @ (basis.T @ vectors)
    return vectors


def orthonormal(vectors: np.ndarray, random: np.random.Generator, *bases: np.ndarray) -> np.ndarray:
    """Orthonormal columns, in order, orthogonal to the `bases` too. Random ones replace dependent ones."""
    vectors = np.linalg.qr(_less(vectors, *bases))[0]
    while bases:
        vectors, r = np.linalg.qr(_less(vectors, *bases))
        if (np.abs(r.diagonal()) > 0.5).all():
            break
        lost = np.abs(r.diagonal()) < 1e-8
        vectors[:, lost] = random.standard_normal((len(vectors), int(lost.sum())))
    return vectors


def _converge(
    times: Operator, start: np.ndarray, locked: np.ndarray, count: int, largest: float, search: Search
) -> tuple[np.ndarray, np.ndarray, float]:
    """Block Lanczos with thick restarts, in the complement of `locked`, whose top eigenvalue is `largest`.

    Of the first `count` pairs, it converges those that rounding lets it see beside the first. It returns
    their vectors, guesses for the next ones, and the largest eigenvalue so far.
    """
    (p, block), random = start.shape, np.random.default_rng(search.seed + 1)
    most = min(min(max(BASIS_VALUES // p, 4 * block), 16 * block), p - locked.shape[1])
    basis, images, small = (
        np.empty((p, most), order="F"),
        np.empty((p, most), order="F"),
        np.empty((most, most)),
    )
    size, fresh = 0, orthonormal(start, random, locked)
    for passes in range(MOST_PASSES):
        new = slice(size, size := size + fresh.shape[1])
        basis[:, new], images[:, new] = fresh, _less(times(fresh), locked)
        small[new, :size] = images[:, new].T @ basis[:, :size]
        values, turn = np.linalg.eigh(small[:size, :size])
        values, turn = values[::-1], turn[:, ::-1].copy()
        vectors, products = basis[:, :size] @ turn[:, :block], images[:, :size] @ turn[:, :block]
        residuals = products - vectors * values[:block]
        largest = max(largest, values[0])
        noise = 1e-28 * largest
        floor = ROUNDING * np.sqrt(largest) * np.sqrt(max(values[0], noise))
        # One pass says little: random vectors hardly touch the leading axes.
        open_ = (column_norms(residuals) > np.maximum(search.residual * values[:block], floor)) | (
            passes == 0
        )
        if values[0] <= noise and passes:
            return vectors[:, :count], vectors[:, count:], largest
        visible = int((values[:count] > LEAST_EIGENVALUE * values[0]).sum())
        if passes and not open_[:visible].any():
            # The products are a power step on, which clears the far smaller directions out of them.
            return orthonormal(products[:, :visible], random, locked), vectors[:, visible:], largest
        if size + block > most:
            kept = max(most // 3, block)
            basis[:, :kept], images[:, :kept] = (
                basis[:, :size] @ turn[:, :kept],
                images[:, :size] @ turn[:, :kept],
            )
            size, small[:kept, :kept] = kept, np.diag(values[:kept])
        fresh = orthonormal(residuals[:, open_], random, locked, basis[:, :size])
    raise GpuddsError(
        f"the leading {count} components did not settle in {MOST_PASSES} passes, because their variances are "
        'nearly tied with many others; svd_solver="full" needs no iteration'
    )


def _leading_subspace(times: Operator, p: int, count: int, search: Search) -> np.ndarray:
    """Each stage locks the axes that it can see, so that the next works at the scale of the smaller ones."""
    random, block = np.random.default_rng(search.seed), _block(count)
    locked, guesses, largest = np.empty((p, 0)), np.empty((p, 0)), 0.0
    while (left := count - locked.shape[1]) > 0:
        start = np.hstack([guesses, random.standard_normal((p, block - guesses.shape[1]))])
        found, guesses, largest = _converge(times, start, locked, left, largest, search)
        locked = np.hstack([locked, found])
    return locked


def _random_subspace(times: Operator, p: int, width: int, search: Search) -> np.ndarray:
    """Subspace iteration from a random start (Halko, Martinsson and Tropp 2011)."""
    vectors = np.random.default_rng(search.seed).standard_normal((p, width))
    for _ in range(search.iterations + 1):
        vectors = np.linalg.qr(times(vectors))[0]
    return vectors


def iterated_axes(
    rows: Observations, standard: Standard, size: float, count: int, method: str, search: Search
) -> Axes:
    """The first `count` axes, by the method "iterative" or "randomized". `size` is the data's norm."""
    sharded = weighted_shards(rows)

    def product(vectors: np.ndarray, back: bool) -> np.ndarray:
        matrix = np.ascontiguousarray(standard.divided(vectors / size))
        total = map_merge(sharded, partial(_shard_product, standard.centre, matrix, back), add_sums)
        assert total is not None
        return total

    def times(vectors: np.ndarray) -> np.ndarray:
        return standard.divided(product(vectors, True)) / size

    if method == "randomized":
        subspace = _random_subspace(times, rows.p, min(count + search.oversamples, rows.n, rows.p), search)
    else:
        subspace = _leading_subspace(times, rows.p, count, search)
    # The data's own SVD within the subspace. Each column has its own size, so the small ones survive.
    values, turn = right_pairs(UnitGram(product(subspace, False)).factor(), count)
    return Axes(size * values[:count], settle_signs(subspace @ turn[:, :count]), standard, method, size)
