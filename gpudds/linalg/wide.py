"""Data with no more rows than columns, worked on its short side: the transpose is tall, and split by rows."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpudds.bsp.mapping import map_keep, shard_tasks
from gpudds.containers.layout import shard_sizes, spans
from gpudds.containers.observations import Observations
from gpudds.containers.sparse.views import DenseByColumns
from gpudds.linalg.axes import Axes, Keep, Standard, right_pairs, settle_signs, trusted_eigenpairs
from gpudds.linalg.inputs import column_shards, local_rows
from gpudds.linalg.orthogonal import thin_qr
from gpudds.linalg.projection import project_rows
from gpudds.linalg.scatter import gram_factor, moments_about_zero, norm
from gpudds.linalg.standard import standardise
from gpudds.runtime.backend import Task
from gpudds.runtime.sharded import Sharded, contiguous_owners
from gpudds.runtime.sparse_tiles import is_sparse
from gpudds.runtime.tiles import as_array, tiles
from gpudds.runtime.worker import current_device, make_resident
from gpudds.summaries.centre import Centre
from gpudds.summaries.moments import Moments, tile_moments
from gpudds_kernels.arrays import Array, is_array, namespace, to_device
from gpudds_kernels.operations import shifted_gram

NEGLIGIBLE = 1e-14
"""A singular value below this share of the largest is rounding, and says nothing of its axis."""


class _Transposed:
    """Some columns, in pieces one below the other, as rows. They are joined a tile at a time."""

    def __init__(self, *pieces: Array) -> None:
        self._pieces = pieces
        self.shape = (pieces[0].shape[1], sum(map(len, pieces)))

    def __getitem__(self, columns: slice) -> Array:
        parts = [make_resident(piece[:, columns]) for piece in self._pieces]
        return (parts[0] if len(parts) == 1 else namespace(parts[0]).concatenate(parts)).T


class _Standardised:
    """A transposed shard, centred, scaled and weighted as it is read."""

    def __init__(
        self, centre: Centre, scale: np.ndarray | None, roots: np.ndarray | None, shard: Any
    ) -> None:
        self._centre, self._scale, self._roots, self._shard, self.shape = (
            centre,
            scale,
            roots,
            shard,
            shard.shape,
        )

    def __getitem__(self, columns: slice) -> Array:
        here = partial(to_device, device=current_device())
        block = self._shard[columns].T - here(self._centre.origin[columns])
        block -= here(self._centre.offset[columns])
        if self._scale is not None:
            block /= here(self._scale[columns])
        if self._roots is not None:
            block *= here(self._roots)[:, None]
        return block.T


def _cut(columns: slice, shard: Any) -> Array:
    if is_sparse(shard):
        return DenseByColumns(columns, shard)
    if is_array(shard):
        return shard.reshape(len(shard), -1)[:, columns]
    parts = [tile[:, columns].copy() for _, tile in tiles(shard)]
    return namespace(parts[0]).concatenate(parts)


def _transpose(shard: Any, start: int) -> _Transposed:
    return _Transposed(as_array(shard))


def transposed(rows: Observations) -> Observations:
    """The transpose, split by rows. Threads copy no array; processes exchange the pieces once."""
    old, backend = rows.sharded, rows.sharded.backend
    if by_columns := column_shards(rows):
        return Observations(map_keep(by_columns, _transpose), rows.p, rows.n, None, 2, None)
    sizes = shard_sizes(None, rows.p, rows.n * rows.p, backend.workers)
    owners = contiguous_owners(len(sizes), backend.workers)
    held = [(owner, ref) for owner, ref, size in zip(old.owners, old.refs, old.sizes, strict=True) if size]
    pieces = backend.keep([Task(o, partial(_cut, span), (ref,)) for span in spans(sizes) for o, ref in held])
    groups = spans([len(held)] * len(sizes))
    refs = backend.keep(
        [Task(owner, _Transposed, pieces[g]) for owner, g in zip(owners, groups, strict=True)]
    )
    return Observations(Sharded(backend, refs, sizes, owners), rows.p, rows.n, None, 2, None)


def _column_spreads(weights: np.ndarray | None, shard: Any, start: int) -> list[Moments]:
    beside = None if weights is None else to_device(weights, current_device())
    return [tile_moments(tile.T, beside, diagonal=True) for _, tile in tiles(shard)]


def _spreads(variables: Observations, weights: np.ndarray | None) -> Moments:
    found = variables.sharded.backend.run(shard_tasks(variables.sharded, partial(_column_spreads, weights)))
    parts = [part for shard in found for part in shard]
    origin, offset, squares = np.hstack([[m.centre.origin, m.centre.offset, m.squares] for m in parts])
    return Moments(Centre(parts[0].centre.rows, origin, offset), squares)


def _standardised(variables: Observations, standard: Standard, weights: np.ndarray | None) -> Observations:
    (count, origin, offset), scale = standard
    old, roots = variables.sharded, None if weights is None else np.sqrt(weights)

    def own_part(span: slice) -> Any:
        centre = Centre(count, origin[span], offset[span])
        return partial(_Standardised, centre, None if scale is None else scale[span], roots)

    shards = zip(old.owners, spans(old.sizes), old.refs, strict=True)
    refs = old.backend.keep([Task(owner, own_part(span), (ref,)) for owner, span, ref in shards])
    return replace(variables, sharded=replace(old, refs=refs))


def _right_vectors(variables: Observations, values: np.ndarray, left: np.ndarray) -> np.ndarray:
    """The data's transpose times its left vectors, made orthonormal in order of size."""
    known = values > NEGLIGIBLE * values[0]
    scaled = left * np.divide(1.0, values, out=np.zeros_like(values), where=known)
    vectors = project_rows(variables, Centre.at(np.zeros(variables.p)), scaled)
    if not known.all():
        others = np.random.default_rng(0).standard_normal((variables.n, int((~known).sum())))
        for _ in range(2):
            others -= vectors @ (vectors.T @ others)
        vectors[:, ~known] = np.linalg.qr(others)[0]
    gram = shifted_gram(vectors, np.zeros(len(values)))[1]
    return vectors if np.abs(gram - np.eye(len(values))).max() < 2e-14 else thin_qr(local_rows(vectors))[0]


def wide_axes(
    rows: Observations,
    point: np.ndarray | None,
    scale: np.ndarray | bool,
    count: int,
    refine: bool | None,
    keep: Keep | None,
) -> Axes | None:
    """The first `count` axes, from the rows x rows Gram matrix. None if the squares leave float64's range."""
    weights = None
    if rows.weights is not None:
        weights = replace(rows, sharded=rows.weights, p=1).sample(rows.n)[:, 0]
    variables = transposed(rows)
    spreads = _spreads(variables, weights)
    if not np.isfinite(spreads.squares).all():
        rows.check_finite()
    if (found := standardise(rows, spreads, point, scale)) is None:
        return None
    variables = _standardised(variables, found[0], weights)
    moments = moments_about_zero(variables)
    zeros = int(point is None)  # Centring takes one dimension away.
    rank = min(count, rows.n - zeros)
    pairs, method = None if refine else trusted_eigenpairs(moments.scatter, rank, zeros), "covariance"
    rest = 0.0 if rank == rows.n - zeros else None
    if pairs is None:
        factor, refined = gram_factor(variables, moments, refine=refine)
        pairs, method = right_pairs(factor, rank), "qr" if refined else method
        rest = norm(pairs[0][rank : rows.n - zeros])
    values, left = (
        np.pad(pairs[0][:rank], (0, count - rank)),
        np.pad(pairs[1][:, :rank], ((0, 0), (0, count - rank))),
    )
    kept = max(keep(values), 1) if keep else count
    vectors = _right_vectors(variables, values[:kept], left[:, :kept])
    return Axes(values, settle_signs(vectors), found[0], method, found[1], rest=rest)
