"""QR, SVD and least squares, with the arguments and results of their NumPy namesakes. All work in float64."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpudds.containers import layout
from gpudds.containers.grouping import grouped
from gpudds.containers.observations import Observations
from gpudds.containers.seeds import Seed, resolve_seed
from gpudds.containers.weights import aligned, side_by_side
from gpudds.linalg.axes import about, axis_signs
from gpudds.linalg.inputs import column_shards, read_rows
from gpudds.linalg.iterative import Search
from gpudds.linalg.orthogonal import diagonal_signs, implicit_qr, thin_qr
from gpudds.linalg.projection import like_rows, numbered, projected
from gpudds.linalg.routes import principal_axes
from gpudds.linalg.scatter import column_norms, factor_of, too_large
from gpudds.linalg.wide import transposed
from gpudds.runtime.arguments import checked_choice, checked_flag, checked_integer, checked_number
from gpudds.runtime.blas import one_blas_thread
from gpudds.runtime.tiles import as_array
from gpudds_kernels.arrays import to_host
from gpudds_kernels.operations import triangular_factor


class QRResult(NamedTuple):
    Q: Any
    R: np.ndarray


class SVDResult(NamedTuple):
    U: Any
    S: np.ndarray
    Vh: np.ndarray


def _matrix(x: Any, *, sparse: bool = False) -> Observations:
    rows = read_rows(x, least_rows=1, sparse=sparse)
    if rows.ndim != 2:
        raise ValueError(
            f"the data must be a matrix, not a vector of {rows.n}; pass x[:, None] for one column"
        )
    return rows


def _small(rows: Observations) -> np.ndarray | None:
    """The data, if it is at hand, finite, and so small that one LAPACK call is quicker than the passes."""
    sharded = rows.sharded
    at_hand = len(sharded.sizes) == 1 and sharded.backend.shares_memory and column_shards(rows) is None
    if not at_hand or rows.n * rows.p > layout.LEAST_SHARD_VALUES // 4:
        return None
    x = to_host(as_array(sharded.refs[0])).astype(np.float64, copy=False).reshape(rows.n, rows.p)
    return x if np.abs(x).max() < 1e300 else None


def _per_row(rows: Observations, values: np.ndarray, prefix: str) -> Any:
    return like_rows(rows, values, numbered(prefix, values.shape[1]))


def r_factor(rows: Observations) -> np.ndarray:
    """The R of the rows with their weights, at any rank: (p, p) unless wide, with no negative diagonal.

    The mean is taken out and put back as one more row, so a large one costs the other directions no digits.
    """
    with one_blas_thread, np.errstate(over="ignore", invalid="ignore"):
        centre, factor = factor_of(rows, refine=True)
        padding = np.zeros((max(min(rows.n, rows.p) - len(factor) - 1, 0), rows.p))
        stacked = np.vstack([about(centre, np.zeros(rows.p))[1], factor, padding])
        r = triangular_factor(stacked)
    if not np.isfinite(r).all():
        raise too_large(rows, r)
    return r * diagonal_signs(r)[:, None]


def qr(x: Any, mode: str = "reduced") -> Any:
    """The thin QR of `x`, (n, p): `(Q, R)`, or with `mode="r"` R alone. With k = min(n, p), R is (k, p).

    Q, (n, k), comes in the input's kind, in the same shards, and is orthonormal to 1e-13 at any rank. R is a
    NumPy array with no negative diagonal entry. R takes two passes, and Q a third. Past a condition number of
    about 1e7, Q comes from Householder reflections, which hold a second array of its size meanwhile.
    The R of wide data is as large as the data.
    """
    mode = checked_choice("mode", mode, ("reduced", "r"))
    rows = _matrix(x)
    with one_blas_thread:
        if (small := _small(rows)) is not None:
            q, r = (None, triangular_factor(small)) if mode == "r" else np.linalg.qr(small)
            signs = diagonal_signs(r)
            r *= signs[:, None]
            return r if q is None else QRResult(_per_row(rows, q * signs, "Q"), r)
        if mode == "r":
            return r_factor(rows) if rows.n > rows.p else implicit_qr(rows).r
        return QRResult(*thin_qr(rows))


def _tall_svd(rows: Observations, right: np.ndarray | None = None) -> SVDResult:
    """The SVD of `rows @ right.T`, where `right` has orthonormal columns."""
    r, times = implicit_qr(rows)
    u, values, vh = np.linalg.svd(r, full_matrices=False)
    vh = vh if right is None else vh @ right.T
    signs = axis_signs(vh.T)
    return SVDResult(times(u * signs, "U"), values, vh * signs[:, None])


def _small_svd(rows: Observations, small: np.ndarray, count: int | None = None) -> SVDResult:
    u, values, vh = np.linalg.svd(small, full_matrices=False)
    signs = axis_signs(vh[:count].T)
    return SVDResult(_per_row(rows, u[:, :count] * signs, "U"), values[:count], vh[:count] * signs[:, None])


def svd(x: Any, compute_uv: bool = True, *, full_matrices: bool = False) -> Any:
    """The thin SVD of `x`, (n, p): `(U, S, Vh)`, or S alone without `compute_uv`.

    U comes in the input's kind, in the same shards; S and Vh are NumPy arrays. Each row of Vh has its largest
    entry positive. Wide data is worked on its short side, and its Vh is as large as the data.
    """
    compute_uv = checked_flag("compute_uv", compute_uv)
    rows = _matrix(x)
    if checked_flag("full_matrices", full_matrices) and compute_uv and rows.n != rows.p:
        raise ValueError("only the thin SVD is computed; pass full_matrices=False")
    with one_blas_thread:
        if (small := _small(rows)) is not None:
            return _small_svd(rows, small) if compute_uv else np.linalg.svd(small, compute_uv=False)
        if rows.n >= rows.p:
            return _tall_svd(rows) if compute_uv else np.linalg.svd(r_factor(rows), compute_uv=False)
        try:
            if not compute_uv:
                return np.linalg.svd(r_factor(transposed(rows)), compute_uv=False)
            v, values, uh = _tall_svd(transposed(rows))
        except ValueError:
            rows.check_finite()  # Name the place in the data, and not in its transpose.
            raise
        signs = axis_signs(v)
        v *= signs
        return SVDResult(_per_row(rows, uh.T * signs, "U"), values, v.T)


def randomized_svd(
    x: Any, k: int, seed: Seed = None, *, n_oversamples: int = 10, n_iter: int = 7
) -> SVDResult:
    """An approximation to the first `k` triplets of `svd(x)`, by subspace iteration from a random start.

    It takes `n_iter + 4` passes of about 4 n p (k + n_oversamples) operations, and makes no p x p matrix.
    No singular value exceeds the true one; they are close where the spectrum falls away after them.
    Where `k + n_oversamples` reaches p, there is nothing to search for, and the answer is exact.
    """
    rows = _matrix(x, sparse=True)
    k = checked_integer("k", k, 1, min(rows.n, rows.p))
    search = Search(
        resolve_seed(seed),
        checked_integer("n_oversamples", n_oversamples, 0),
        checked_integer("n_iter", n_iter, 0),
    )
    exact = k + search.oversamples >= rows.p
    with one_blas_thread:
        if exact and not rows.sparse and (small := _small(rows)) is not None:
            return _small_svd(rows, small, k)
        method = "direct" if exact else "randomized"
        vectors = principal_axes(rows, np.zeros(rows.p), False, method, k, search).vectors
        return _tall_svd(projected(rows, vectors), vectors)


def solve_factor(left: np.ndarray, right: np.ndarray, rcond: float) -> np.ndarray:
    """The shortest least-squares solution of `left @ b = right`. The rank is judged on unit columns."""
    p = left.shape[1]
    norms = column_norms(left)
    norms[norms == 0] = 1.0
    unit = left / norms
    values = np.linalg.svd(unit, compute_uv=False)
    if (rank := int((values > rcond * values[0]).sum())) == p:
        return np.linalg.solve(unit[:p], right[:p]) / norms[:, None]  # Triangular: this only substitutes.
    u, values, vh = np.linalg.svd(unit, full_matrices=False)
    # Every solution has the same product with these directions, and the shortest lies in their span.
    directions, order = vh[:rank].T * norms[:, None], np.argsort(-norms)
    q, r = np.linalg.qr(directions[order])
    solution = np.empty((p, right.shape[1]))
    solution[order] = q @ np.linalg.solve(r.T, u[:, :rank].T @ right / values[:rank, None])
    return solution


def _joint_factor(rows: Observations, response: Observations) -> np.ndarray:
    """The R of the two side by side."""
    if (left := _small(rows)) is not None and (right := _small(response)) is not None:
        return triangular_factor(np.hstack([left, right]))
    try:
        width = rows.p + response.p
        together = (replace(part, sharded=grouped(part.sharded, width)) for part in (rows, response))
        return r_factor(side_by_side(*together))
    except ValueError:
        rows.check_finite()
        try:
            response.check_finite()
        except ValueError as error:
            raise ValueError(f"y: {error}") from None
        raise


def lstsq(x: Any, y: Any, rcond: float | None = None) -> np.ndarray:
    """The coefficients that minimise `|x @ b - y|`: (p,) for a vector `y`, else (p, m). Adds no intercept.

    Two passes, for the R factor of `x` and `y` side by side. Of several solutions, it gives the shortest. The
    columns count as dependent where, scaled to unit length, a singular value is at most `rcond` (by default
    1e-13) times the largest. Wide data is gathered: it is no larger than its own R.
    """
    rcond = 1e-13 if rcond is None else checked_number("rcond", rcond, 0)
    rows = read_rows(x, least_rows=1)
    response = aligned(rows, y, "y")
    with one_blas_thread:
        r = _joint_factor(rows, response)
        solution = solve_factor(r[:, : rows.p], r[:, rows.p :], rcond)
    return solution[:, 0] if response.ndim == 1 else solution
