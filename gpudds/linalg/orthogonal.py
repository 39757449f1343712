"""The thin QR of sharded rows with its Q: CholeskyQR2 where that holds, else Householder reflections."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from gpudds.bsp.mapping import map_keep, shard_tasks
from gpudds.containers.layout import spans
from gpudds.containers.observations import Observations
from gpudds.linalg.projection import numbered
from gpudds.linalg.scatter import (
    UnitGram,
    moments_about_zero,
    squares_are_safe,
    too_large,
    transformed_scatter,
)
from gpudds.runtime.backend import Task
from gpudds.runtime.tiles import tiles
from gpudds.runtime.worker import current_device
from gpudds_kernels.arrays import Array, device_namespace
from gpudds_kernels.operations import orthogonalise, project, solve_and_multiply

LEAST_FIRST, LEAST_SECOND = 1e-15, 0.05
"""The first Cholesky factor need only exist. Q is as orthonormal as the second Gram matrix is well
conditioned, so that one must keep its eigenvalues above the second share of the largest."""


class ImplicitQ(NamedTuple):
    r: np.ndarray
    """Upper triangular, with no negative diagonal entry."""
    times: Callable[[np.ndarray, str], Any]
    """Forms Q times a square matrix, in the input's kind. The string starts its columns' names."""


def diagonal_signs(r: np.ndarray) -> np.ndarray:
    return np.where(r.diagonal() < 0, -1.0, 1.0)


def _multiply(tile: Array, matrix: np.ndarray, out: Array) -> None:
    zeros = np.zeros(len(matrix))
    project(tile, zeros, zeros, matrix, out)


def _solve_and_multiply(unit: np.ndarray, matrix: np.ndarray, tile: Array, out: Array) -> None:
    """The solve repeats the second pass's bits, so these are the rows that `matrix` makes orthonormal."""
    solve_and_multiply(tile, unit, matrix, out)


def _by_cholesky(rows: Observations) -> ImplicitQ | None:
    moments = moments_about_zero(rows)
    if not (
        squares_are_safe(moments.squares, each=True)
        and (first := UnitGram(moments.scatter)).exceeds(LEAST_FIRST)
    ):
        return None
    unit = first.unit_triangle()
    second = UnitGram(transformed_scatter(rows, moments.centre, unit, solve=True))
    if not (second.varying.all() and second.exceeds(LEAST_SECOND)):
        return None
    factor = second.factor()

    def times(small: np.ndarray, prefix: str) -> Any:
        matrix = np.linalg.solve(factor / second.norms, small) / second.norms[:, None]
        return rows.map_rows(partial(_solve_and_multiply, unit, matrix), numbered(prefix, small.shape[1]))

    return ImplicitQ(factor @ unit, times)


def _stacked(factors: list[np.ndarray]) -> tuple[list[np.ndarray], np.ndarray]:
    """The QR of factors one below the other, with Q cut into a block for each."""
    with np.errstate(all="ignore"):
        q, r = np.linalg.qr(np.vstack(factors))
    return [q[span] for span in spans([len(factor) for factor in factors])], r


class _ShardQR:
    """One shard's Q, as each tile's own Q and a small block that follows it."""

    def __init__(self, shard: Any, first_row: int) -> None:
        columns = prod(shard.shape[1:])
        pieces = tiles(shard, scratch_columns=3 * columns, min_rows=8 * columns)
        self.r: np.ndarray
        pairs = [orthogonalise(tile.astype(np.float64)) for _, tile in pieces]
        self.qs = [q for q, _ in pairs]
        self.blocks, self.r = _stacked([r for _, r in pairs]) if pairs else ([], np.empty((0, columns)))


class _Product:
    """A shard's Q times a small matrix, made as it is read."""

    def __init__(self, matrix: np.ndarray, shard: _ShardQR) -> None:
        self._qs, self._matrices = shard.qs, [block @ matrix for block in shard.blocks]
        self._spans = spans([len(q) for q in shard.qs])
        self.shape = (sum(map(len, shard.qs)), matrix.shape[1])

    def __getitem__(self, rows: slice) -> Array:
        rows = slice(*rows.indices(self.shape[0]))
        out = device_namespace(current_device()).empty((rows.stop - rows.start, self.shape[1]))
        for q, matrix, span in zip(self._qs, self._matrices, self._spans, strict=True):
            if (start := max(span.start, rows.start)) < (stop := min(span.stop, rows.stop)):
                part = q[start - span.start : stop - span.start]
                _multiply(part, matrix, out[start - rows.start : stop - rows.start])
        return out


def _own_r(shard: _ShardQR, first_row: int) -> np.ndarray:
    return shard.r


def _copy(tile: Array, out: Array) -> None:
    out[...] = tile


def _by_householder(rows: Observations) -> ImplicitQ:
    """Tall-skinny QR. The tiles' own Qs, as large as the result, are held until it is formed."""
    local = map_keep(rows.sharded, _ShardQR)
    blocks, r = _stacked(local.backend.run(shard_tasks(local, _own_r)))
    if not np.isfinite(r).all():
        rows.check_finite()
        raise too_large(rows, r)
    signs = diagonal_signs(r)

    def times(small: np.ndarray, prefix: str) -> Any:
        shards = zip(local.owners, blocks, local.refs, strict=True)
        tasks = [
            Task(owner, partial(_Product, block * signs @ small), (ref,)) for owner, block, ref in shards
        ]
        product = replace(rows, sharded=replace(local, refs=local.backend.keep(tasks)), p=small.shape[1])
        return product.map_rows(_copy, numbered(prefix, small.shape[1]))

    return ImplicitQ(r * signs[:, None], times)


def implicit_qr(rows: Observations) -> ImplicitQ:
    return (_by_cholesky(rows) if rows.n >= rows.p else None) or _by_householder(rows)


def thin_qr(rows: Observations) -> tuple[Any, np.ndarray]:
    r, times = implicit_qr(rows)
    return times(np.eye(len(r)), "Q"), r
