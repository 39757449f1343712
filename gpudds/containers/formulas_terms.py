"""A design's terms are products of a few narrow columns. They are multiplied out a tile at a time.

Pickled fits name this module, so it stays outside the package `formulas`.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpudds.containers.observations import Observations
from gpudds.containers.weights import map_pairs
from gpudds.runtime.tiles import as_array
from gpudds.runtime.worker import make_resident
from gpudds_kernels.arrays import Array, namespace


class Coding(NamedTuple):
    """The columns that a factor brings to a term."""

    factor: Any
    names: Sequence[str]
    contrasts: np.ndarray | None = None
    """For a category: the level that each column marks, or else a matrix of columns by levels."""
    spec: Any = None
    """For an expression that is no plain vector: formulaic's `ModelSpec`, whose last columns these are."""

    @classmethod
    def of_category(cls, factor: Any, state: Any, reduced: bool) -> "Coding":
        """`state` is formulaic's `ContrastsState`."""
        if reduced and len(state.levels) == 1:
            return cls(factor, (), np.empty(0))
        table, form = (
            state.get_coding_matrix(reduced),
            state.contrasts.get_factor_format(state.levels, reduced),
        )
        names = [form.format(name=factor.expr, field=field) for field in table.columns]
        matrix = np.ascontiguousarray(table.to_numpy(np.float64).T)
        marks = (np.count_nonzero(matrix, axis=1) == 1).all() and (matrix.max(axis=1) == 1).all()
        return cls(factor, names, matrix.argmax(axis=1).astype(np.float64) if marks else matrix)

    @property
    def stored(self) -> int:
        """The number of values for each row from which the columns follow."""
        return len(self.names) if self.contrasts is None else 1


class Term(NamedTuple):
    scale: float
    codings: Sequence[int]
    """Positions in the design's list of codings. The columns of the first vary fastest."""


def column_names(terms: Sequence[Term], codings: Sequence[Coding]) -> list[str]:
    found: list[str] = []
    for term in terms:
        names, *others = (codings[k].names for k in term.codings)
        for other in others:
            names = [f"{a}:{b}" for b in other for a in names]
        found += names
    return found


class Place(NamedTuple):
    """Where a coding's values are: some columns of the table's own numbers, or of the computed ones."""

    computed: bool
    columns: slice
    contrasts: Array | None


def _columns(place: Place, values: Array) -> Array:
    own = values[place.columns]
    if place.contrasts is None:
        return own
    if place.contrasts.ndim == 1:
        return own == place.contrasts[:, None]
    return place.contrasts.take(namespace(own).nan_to_num(own[0]).astype(np.intp), axis=1)


class _Expanded:
    """A shard of a design of `width` columns. With `omit`, a row that has no computed value is all NaN."""

    dtype = np.dtype(np.float64)

    def __init__(
        self, terms: Sequence[Term], places: Sequence[Place], width: int, omit: bool, *shards: Any
    ) -> None:
        self._terms, self._omit = terms, omit and any(place.computed for place in places)
        self._shards = {place.computed: shards[place.computed] for place in places}
        self._places = [
            place if place.contrasts is None else place._replace(contrasts=make_resident(place.contrasts))
            for place in places
        ]
        self.shape = (shards[0].shape[0], width)

    def __getitem__(self, rows: slice) -> Array:
        read = {key: make_resident(as_array(shard[rows])).T for key, shard in self._shards.items()}
        tiles = {key: tile if tile.ndim == 2 else tile[None] for key, tile in read.items()}
        xp, count, start = namespace(next(iter(tiles.values()))), len(range(self.shape[0])[rows]), 0
        out, factors = (
            xp.empty((self.shape[1], count)),
            [_columns(p, tiles[p.computed]) for p in self._places],
        )
        with np.errstate(all="ignore"):
            for scale, codings in self._terms:
                block, *others = (factors[k] for k in codings)
                for other in others:
                    block = xp.multiply(other[:, None], block, dtype=np.float64)
                    block = block.reshape(block.shape[0] * block.shape[1], count)
                columns = out[start : (start := start + len(block))]
                columns[...] = block
                if scale != 1:
                    columns *= scale
        if self._omit:
            out[:, xp.flatnonzero(xp.isnan(tiles[True]).all(axis=0))] = np.nan
        return out.T


def expanded(
    terms: Sequence[Term],
    places: Sequence[Place],
    names: Sequence[str],
    omit: bool,
    numbers: Observations | None,
    computed: Observations | None,
) -> Observations:
    """The design, from the table's own numbers and the computed ones. Either may be absent."""
    first, second = numbers or computed, computed or numbers
    assert first is not None
    assert second is not None
    sharded = map_pairs(partial(_Expanded, terms, places, len(names), omit), first.sharded, second.sharded)
    return replace(first, sharded=sharded, p=len(names), names=tuple(names))
